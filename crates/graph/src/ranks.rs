//! PageRank, scaled as GraphFrames scales it: the ranks sum to the number of vertices, or to 1 for one source.

use firesteel_types::Result;

use crate::{Activity, Combiner, Graph, Neighbours, Program, Vertex};

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    After(usize),
    /// Once no vertex's rank has grown by more than this.
    Within(f64),
}

struct Ranking<'a> {
    ranks: Vec<f64>,
    degrees: &'a [u64],
    reset: f64,
    source: Option<Vertex>,
    stop: Stop,
}

impl Ranking<'_> {
    fn share(&self, vertex: Vertex, amount: f64) -> Option<f64> {
        // One with no edges still counts as sending, so that a fixed number of supersteps all run.
        Some(amount / self.degrees[vertex as usize].max(1) as f64)
    }

    fn reset_at(&self, vertex: Vertex) -> f64 {
        f64::from(self.source.is_none_or(|source| source == vertex))
    }

    /// To a tolerance, vertices send only by how much they have grown.
    fn grow(&mut self, vertex: Vertex, growth: f64, tolerance: f64) -> Option<f64> {
        self.ranks[vertex as usize] += growth;
        self.share(vertex, growth).filter(|_| growth > tolerance)
    }
}

impl Program for Ranking<'_> {
    type Message = f64;
    const COMBINER: Combiner = Combiner::Sum;
    const ACTIVITY: Activity = Activity::All;

    fn start(&mut self, vertex: Vertex) -> Option<f64> {
        let first = self.reset_at(vertex);
        if let Stop::Within(tolerance) = self.stop {
            return self.grow(vertex, if self.source.is_some() { first } else { self.reset }, tolerance);
        }
        self.ranks[vertex as usize] = first;
        self.share(vertex, first)
    }

    fn compute(&mut self, vertex: Vertex, sum: f64) -> Option<f64> {
        let followed = (1.0 - self.reset) * sum;
        if let Stop::Within(tolerance) = self.stop {
            return self.grow(vertex, followed, tolerance);
        }
        self.ranks[vertex as usize] = self.reset * self.reset_at(vertex) + followed;
        self.share(vertex, self.ranks[vertex as usize])
    }

    fn goes_on(&mut self, superstep: usize) -> bool {
        !matches!(self.stop, Stop::After(last) if superstep > last)
    }
}

impl Graph {
    /// With a source, every random jump goes there.
    pub async fn page_rank(&self, reset: f64, source: Option<Vertex>, stop: Stop) -> Result<Vec<f64>> {
        let degrees = self.out_degrees().await?;
        let mut ranking = Ranking { ranks: vec![0.0; self.vertices()], degrees, reset, source, stop };
        self.pregel(Neighbours::Targets, &mut ranking).await?;
        // Vertices with no edges lose rank, which this gives back to all.
        let scale = if source.is_some() { 1.0 } else { self.vertices() as f64 } / ranking.ranks.iter().sum::<f64>();
        Ok(ranking.ranks.into_iter().map(|rank| rank * scale).collect())
    }
}
