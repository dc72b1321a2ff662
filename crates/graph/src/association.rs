//! N-degree association: for each vertex, the origins that reach it most strongly in a given number of hops.
//!
//! A vertex gathers from its incoming edges and keeps only its strongest origins, so no message is ever stored.

use firesteel_types::{Result, bail};
use foldhash::HashMap;

use crate::block::Block;
use crate::kernel::BlockKernel;
use crate::{Graph, Neighbours, Vertex};

/// A table that a hub has grown is slow to clear for each small vertex after it.
const KEPT_CAPACITY: usize = 1 << 10;

/// Columns of equal length, in order of vertex.
#[derive(Default)]
pub struct Association {
    pub origins: Vec<Vertex>,
    pub vertices: Vec<Vertex>,
    pub weights: Vec<f64>,
}

/// Two words for each origin that a vertex keeps: the vertex with the origin, and the weight.
pub(crate) fn hop(block: &Block, top: usize, known: Option<&Block>) -> Vec<u64> {
    let (mut words, mut sums, mut candidates) = (Vec::new(), HashMap::<Vertex, f64>::default(), Vec::new());
    for vertex in block.vertices() {
        if let Some(known) = known {
            for (neighbour, edge) in block.weighted(vertex) {
                known
                    .weighted(neighbour)
                    .for_each(|(origin, weight)| *sums.entry(origin).or_default() += weight * edge);
            }
            candidates.extend(sums.drain().filter(|(origin, _)| *origin != vertex));
            sums.shrink_to(KEPT_CAPACITY);
        } else {
            candidates.extend(block.weighted(vertex));
        }
        // Adding 0 makes -0.0 tie with it, and the absolute value puts any NaN first, as Spark does.
        let strength = |weight: f64| if weight.is_nan() { weight.abs() } else { weight + 0.0 };
        let stronger =
            |a: &(Vertex, f64), b: &(Vertex, f64)| strength(b.1).total_cmp(&strength(a.1)).then(a.0.cmp(&b.0));
        if candidates.len() > top {
            candidates.select_nth_unstable_by(top, stronger);
            candidates.truncate(top);
        }
        candidates.sort_unstable_by(stronger);
        words.extend(
            candidates.drain(..).flat_map(|(origin, it)| [u64::from(vertex) << 32 | u64::from(origin), it.to_bits()]),
        );
    }
    words
}

impl Graph {
    /// The graph must have weights.
    pub async fn associate(&self, hops: usize, top: usize) -> Result<Association> {
        let mut found: Option<Association> = None;
        for _ in 0..hops {
            let known = found.take().map(|found| self.as_block(found)).transpose()?;
            let words = self.on_each_block(Neighbours::Sources, BlockKernel::Associate { top, known }).await?;
            let pairs = words.as_chunks().0.iter();
            let (origins, vertices, weights) = pairs
                .map(|[ends, weight]| (*ends as Vertex, (ends >> 32) as Vertex, f64::from_bits(*weight)))
                .collect();
            found = Some(Association { origins, vertices, weights });
        }
        Ok(found.unwrap_or_default())
    }

    fn as_block(&self, Association { origins, vertices, weights }: Association) -> Result<Block> {
        if u32::try_from(origins.len()).is_err() {
            bail!(
                IllegalArgument,
                "INVALID_GRAPH.TOO_LARGE",
                "Vertices keep over four billion origins. Lower `top_k`."
            );
        }
        let mut starts = vec![0; self.vertices() + 1];
        vertices.into_iter().for_each(|vertex| starts[vertex as usize + 1] += 1);
        (1..starts.len()).for_each(|vertex| starts[vertex] += starts[vertex - 1]);
        Ok(Block { first: 0, starts: starts.into(), neighbours: origins.into(), weights: weights.into() })
    }
}
