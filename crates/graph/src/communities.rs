//! Ways to group vertices: by the labels around them, by their cores, by power iteration, and apart from each other.

use firesteel_expr::XorShift;
use firesteel_operators::take_turns;
use firesteel_types::Result;
use itertools::Itertools;

use crate::{Activity, Combiner, Graph, Neighbours, Program, Vertex};

const MOST_ASSIGNMENTS: usize = 100;

struct Labelling {
    labels: Vec<Vertex>,
    supersteps: usize,
}

impl Program for Labelling {
    type Message = u64;
    const COMBINER: Combiner = Combiner::Commonest;
    const ACTIVITY: Activity = Activity::All;

    fn start(&mut self, vertex: Vertex) -> Option<u64> {
        Some(vertex.into())
    }

    fn compute(&mut self, vertex: Vertex, commonest: u64) -> Option<u64> {
        let label = &mut self.labels[vertex as usize];
        *label = commonest.try_into().unwrap_or(*label);
        Some((*label).into())
    }

    fn goes_on(&mut self, superstep: usize) -> bool {
        superstep <= self.supersteps
    }
}

/// The cluster of each value, by Lloyd's algorithm from the widest gaps between the values.
fn cluster_values(values: &[f64], clusters: usize) -> Vec<u32> {
    let sorted = values.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let gap = |cut: &usize| sorted[*cut] - sorted[cut - 1];
    let widest =
        (1..sorted.len()).filter(|cut| gap(cut) > 0.0).k_largest_by(clusters - 1, |a, b| gap(a).total_cmp(&gap(b)));
    let mut limits = widest.sorted().map(|cut| sorted[cut - 1]).collect_vec();
    for _ in 0..MOST_ASSIGNMENTS {
        let cuts = limits.iter().map(|limit| sorted.partition_point(|value| value <= limit));
        let parts = [0].into_iter().chain(cuts).chain([sorted.len()]).dedup().tuple_windows();
        let means = parts.map(|(start, end)| sorted[start..end].iter().sum::<f64>() / (end - start) as f64);
        let next = means.tuple_windows().map(|(low, high)| f64::midpoint(low, high)).collect_vec();
        if std::mem::replace(&mut limits, next) == limits {
            break;
        }
    }
    values.iter().map(|value| limits.partition_point(|limit| limit < value) as u32).collect()
}

impl Graph {
    /// Each vertex takes the commonest label among those that send to it, and the least of those that tie.
    pub async fn propagate_labels(&self, to: Neighbours, supersteps: usize) -> Result<Vec<Vertex>> {
        let mut labelling = Labelling { labels: (0..self.vertices).collect(), supersteps };
        self.pregel(to, &mut labelling).await.map(|()| labelling.labels)
    }

    /// The greatest k for which each vertex is in a subgraph whose vertices all have k neighbours there.
    pub async fn cores(&self) -> Result<Vec<u32>> {
        let all = self.in_hand(Neighbours::Distinct).await?;
        let mut degrees = all.vertices().map(|vertex| all.of(vertex).len() as u32).collect_vec();
        let mut left = all.vertices().collect_vec();
        while let Some(core) = left.iter().map(|vertex| degrees[*vertex as usize]).min() {
            let mut peeled = left.iter().copied().filter(|vertex| degrees[*vertex as usize] == core).collect_vec();
            while let Some(vertex) = peeled.pop() {
                for neighbour in all.of(vertex) {
                    let degree = &mut degrees[*neighbour as usize];
                    peeled.extend((*degree == core + 1).then_some(*neighbour));
                    *degree -= u32::from(*degree > core);
                }
            }
            left.retain(|vertex| degrees[*vertex as usize] > core);
            take_turns().await;
        }
        Ok(degrees)
    }

    /// Vertices of which no two are neighbours, and to which none can be added.
    pub async fn independent_set(&self, seed: i64) -> Result<Vec<bool>> {
        let (all, mut random) = (self.in_hand(Neighbours::Distinct).await?, XorShift::new(seed));
        let mut is_chosen = vec![false; self.vertices()];
        for vertex in all.vertices().sorted_by_cached_key(|_| random.next_below(1 << 30)) {
            is_chosen[vertex as usize] = !all.of(vertex).iter().any(|neighbour| is_chosen[*neighbour as usize]);
        }
        Ok(is_chosen)
    }

    /// Lin and Cohen's power iteration clustering, from random values, over weights that say how alike two vertices are.
    pub async fn power_iteration_clusters(&self, clusters: usize, iterations: usize) -> Result<Vec<u32>> {
        let (all, mut random) = (self.in_hand(Neighbours::Both).await?, XorShift::new(0));
        let mut values = all.vertices().map(|_| random.next_double() - 0.5).collect_vec();
        for _ in 0..iterations {
            let mean = |vertex: Vertex| {
                let others = all.holding(vertex).weighted(vertex).filter(move |(neighbour, _)| *neighbour != vertex);
                let total: f64 = others.clone().map(|(_, weight)| weight).sum();
                others.map(|(neighbour, weight)| weight * values[neighbour as usize]).sum::<f64>()
                    / total.max(f64::MIN_POSITIVE)
            };
            let means = all.vertices().map(mean).collect_vec();
            let norm = means.iter().map(|value| value.abs()).sum::<f64>().max(f64::MIN_POSITIVE);
            values = means.into_iter().map(|value| value / norm).collect();
            take_turns().await;
        }
        Ok(cluster_values(&values, clusters))
    }
}
