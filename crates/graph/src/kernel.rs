//! All that runs beside the edges, as one routine. Most kernels give a column of 64-bit words.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::Buffer;
use firesteel_expr::{Column, ColumnId};
use firesteel_logical::{Logical, Node, Packed, Routine};
use firesteel_operators::{Batches, Runtime};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Result};
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::block::{Block, Blocks, Edges, Numbers};
use crate::components::Forest;
use crate::{Combiner, Vertex, association, pregel, triangles};

pub const KIND: &str = "graph";

#[derive(Serialize, Deserialize)]
pub(crate) enum Kernel {
    /// From edges to the block of the partition's vertices.
    Build {
        vertices: Vertex,
        shift: u32,
        is_distinct: bool,
    },
    /// From edges to each vertex's root in a forest that spans them.
    Span {
        vertices: Vertex,
    },
    /// From blocks to how often each vertex is a neighbour in them.
    Mentions {
        vertices: Vertex,
    },
    /// The triangles at each vertex, of those that this one of `tasks` finds. It takes no rows.
    Triangles {
        forward: Blocks,
        tasks: usize,
    },
    EachBlock(BlockKernel),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum BlockKernel {
    /// For each vertex, its neighbours' messages combined.
    Pull(Combiner, Numbers<u64>),
    /// For each edge of these vertices, which are in order, the vertex's place among them and the neighbour.
    Push(Numbers<Vertex>),
    /// One hop from these origins, or the first.
    Associate { top: usize, known: Option<Block> },
}

impl BlockKernel {
    fn run(&self, block: &Block) -> Vec<u64> {
        match self {
            Self::Pull(combiner, messages) => pregel::pull(block, *combiner, messages),
            Self::Push(senders) => {
                let mut words = Vec::new();
                pregel::push(block, senders, |sender, to| words.push((sender as u64) << 32 | u64::from(to)));
                words
            }
            Self::Associate { top, known } => association::hop(block, *top, known.as_ref()),
        }
    }
}

fn column_of(words: Vec<u64>) -> Result<RecordBatch> {
    let (rows, words) = (words.len(), Int64Array::new(Buffer::from_vec(words).into(), None));
    batch_of(&schema_of([&DataType::Long]), vec![Arc::new(words)], rows)
}

impl Kernel {
    /// The plan that runs it on each of the input's partitions.
    pub fn over(self, input: Logical) -> Logical {
        let types = if matches!(self, Self::Build { .. }) { Block::types().to_vec() } else { vec![DataType::Long] };
        let columns = types.into_iter().map(|data_type| Column::fresh(data_type, false)).collect();
        input.under(Node::MapPartitions { routine: Arc::new(Running(Arc::new(self), ColumnId::fresh())), columns })
    }

    async fn run(&self, mut input: Batches, partition: usize) -> Result<RecordBatch> {
        match self {
            Self::Build { vertices, shift, is_distinct } => {
                let edges: Vec<Edges> = input.and_then(async |batch| Edges::of(&batch)).try_collect().await?;
                let first = (partition as Vertex) << shift;
                let block = Block::build(first..first.saturating_add(1 << shift).min(*vertices), &edges)?;
                drop(edges);
                if *is_distinct { block.thinned(distinct_others) } else { block }.to_row()
            }
            Self::Span { vertices } => {
                let mut forest = Forest::new(*vertices);
                while let Some(batch) = input.try_next().await? {
                    let Edges { owners, neighbours, .. } = Edges::of(&batch)?;
                    owners.iter().zip(neighbours.iter()).for_each(|(a, b)| forest.join(*a, *b));
                }
                column_of(forest.roots().into_iter().map(u64::from).collect())
            }
            Self::Mentions { vertices } => {
                let mut counts = vec![0; *vertices as usize];
                while let Some(batch) = input.try_next().await? {
                    for block in Block::all_in(&batch) {
                        block.neighbours.iter().for_each(|neighbour| counts[*neighbour as usize] += 1);
                    }
                }
                column_of(counts)
            }
            Self::Triangles { forward, tasks } => column_of(triangles::count(forward, partition, *tasks).await),
            Self::EachBlock(kernel) => {
                let rows: Vec<RecordBatch> = input.try_collect().await?;
                column_of(rows.iter().flat_map(Block::all_in).map(|block| kernel.run(&block)).concat())
            }
        }
    }
}

fn distinct_others(vertex: Vertex, neighbours: &[Vertex], chosen: &mut Vec<Vertex>) {
    chosen.extend(neighbours.iter().filter(|neighbour| **neighbour != vertex));
    chosen.sort_unstable();
    chosen.dedup();
}

struct Running(Arc<Kernel>, ColumnId);

pub fn unpack(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
    Ok(Arc::new(Running(packed.open()?, ColumnId::fresh())))
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(KIND)
    }
}

impl Routine for Running {
    fn name(&self) -> &str {
        KIND
    }

    fn identity(&self) -> u64 {
        self.1.0
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, input: Batches, partition: usize) -> Batches {
        let kernel = self.0.clone();
        async move { kernel.run(input, partition).await }.into_stream().boxed()
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(KIND, &self.0).map(Some)
    }
}
