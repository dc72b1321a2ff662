//! Triangles, with edges taken as undirected and once each.
//!
//! Each edge is kept only at its end of lower degree. No vertex then has more than about the square root of the edges,
//! and each triangle is found once. Any task may need any vertex's edges, so all of them are broadcast.

use firesteel_expr::Column;
use firesteel_logical::{Logical, Node};
use firesteel_operators::take_turns;
use firesteel_types::{DataType, Result};
use futures::future::try_join_all;

use crate::block::{Block, Blocks};
use crate::kernel::Kernel;
use crate::{Graph, Neighbours, Vertex};

/// Tasks take runs of this many vertices in turn, since hubs are often numbered together.
const RUN: usize = 256;

pub(crate) async fn count(forward: &Blocks, task: usize, tasks: usize) -> Vec<u64> {
    let vertices = forward.vertices().len();
    let (mut counts, mut is_marked) = (vec![0; vertices], vec![0u64; vertices.div_ceil(64)]);
    let mut lists: Vec<&[Vertex]> = Vec::new();
    for first in (task * RUN..vertices).step_by(tasks * RUN) {
        for a in first..vertices.min(first + RUN) {
            let own = forward.of(a as Vertex);
            // All of them are looked up first, so that the processor waits for their memory together.
            lists.clear();
            lists.extend(own.iter().map(|b| forward.of(*b)));
            own.iter().for_each(|b| is_marked[*b as usize / 64] |= 1 << (b % 64));
            for (b, list) in own.iter().zip(&lists) {
                for c in list.iter().filter(|c| is_marked[**c as usize / 64] >> (**c % 64) & 1 == 1) {
                    [a, *b as usize, *c as usize].into_iter().for_each(|corner| counts[corner] += 1);
                }
            }
            own.iter().for_each(|b| is_marked[*b as usize / 64] = 0);
        }
        take_turns().await;
    }
    counts
}

impl Graph {
    /// How many triangles each vertex is a corner of.
    pub async fn triangles(&self) -> Result<Vec<u64>> {
        let (all, tasks) = (self.in_hand(Neighbours::Distinct).await?, self.runtime.parallelism());
        let degrees: std::sync::Arc<[u32]> = all.vertices().map(|vertex| all.of(vertex).len() as u32).collect();
        let orient = |block: Block| {
            let degrees = degrees.clone();
            self.runtime.spawn(async move {
                let rank = |vertex: Vertex| (degrees[vertex as usize], vertex);
                Ok(block.thinned(|vertex, all, kept| kept.extend(all.iter().filter(|it| rank(**it) > rank(vertex)))))
            })
        };
        let forward = Blocks { shift: all.shift, blocks: try_join_all(all.blocks.into_iter().map(orient)).await? };
        let (column, partitions) = (Column::fresh(DataType::Long, false), Some(tasks));
        let one_each = Logical::new(Node::Range { start: 0, end: 0, step: 1, partitions, column }, Vec::new());
        self.summed(&Kernel::Triangles { forward, tasks }.over(one_each)).await
    }
}
