//! A graph, and its edges laid out in each way that an algorithm has asked for.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use firesteel_blocks::{BlockStore, StorageLevel};
use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Node, Scheme};
use firesteel_operators::Runtime;
use firesteel_types::{Field, Result, Settings};
use foldhash::HashMap;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::Vertex;
use crate::block::{Block, Blocks};
use crate::kernel::{BlockKernel, Kernel};

/// A block of about this many vertices is sorted within the processor's cache.
const BLOCK_VERTICES: usize = 1 << 15;
const BLOCKS_PER_CORE: usize = 8;
const MOST_BLOCKS_PER_CORE: usize = 64;
const LEAST_BLOCK_VERTICES: usize = 1 << 10;

/// Which vertices count as a vertex's neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Neighbours {
    /// The sources of its incoming edges.
    Sources,
    Targets,
    Both,
    /// Both, but each once, and never the vertex itself.
    Distinct,
}

impl Neighbours {
    pub(crate) fn reversed(self) -> Self {
        match self {
            Self::Sources => Self::Targets,
            Self::Targets => Self::Sources,
            symmetric => symmetric,
        }
    }
}

pub struct Graph {
    pub(crate) runtime: Arc<Runtime>,
    store: Arc<BlockStore>,
    pub(crate) edges: Logical,
    pub(crate) vertices: Vertex,
    /// A vertex's block is its number shifted right by this.
    shift: u32,
    /// A scan of each layout's blocks.
    layouts: Mutex<HashMap<Neighbours, Logical>>,
    out_degrees: OnceCell<Vec<u64>>,
}

impl Graph {
    /// `edges` is an optimized plan of two `INT`s below `vertices`, the source and the target, and perhaps a `DOUBLE`
    /// weight. A null in it fails the algorithm that meets it. Nothing is computed yet.
    pub fn new(runtime: &Arc<Runtime>, store: &Arc<BlockStore>, edges: Logical, vertices: Vertex) -> Self {
        let (count, cores) = (vertices as usize, runtime.parallelism());
        let span = BLOCK_VERTICES.clamp(count / (MOST_BLOCKS_PER_CORE * cores), count / (BLOCKS_PER_CORE * cores));
        let shift = span.max(LEAST_BLOCK_VERTICES).next_power_of_two().ilog2();
        Self {
            runtime: runtime.clone(),
            store: store.clone(),
            edges,
            vertices,
            shift,
            layouts: Mutex::default(),
            out_degrees: OnceCell::new(),
        }
    }

    pub fn vertices(&self) -> usize {
        self.vertices as usize
    }

    fn layout(&self, neighbours: Neighbours) -> Result<Logical> {
        let mut layouts = self.layouts.lock();
        let scan = layouts.remove(&neighbours).map_or_else(|| self.lay_out(neighbours), Ok)?;
        Ok(layouts.entry(neighbours).or_insert(scan).clone())
    }

    fn lay_out(&self, neighbours: Neighbours) -> Result<Logical> {
        let forward: Vec<Expr> = self.edges.columns().iter().map(Column::expr).collect();
        let mut backward = forward.clone();
        backward.swap(0, 1);
        let rows = match neighbours {
            Neighbours::Targets => vec![forward],
            Neighbours::Sources => vec![backward],
            Neighbours::Both | Neighbours::Distinct => vec![forward, backward],
        };
        let columns: Vec<Column> = rows[0].iter().map(|end| Column::fresh(end.data_type().clone(), true)).collect();
        let shifted = vec![columns[0].expr(), Expr::literal(self.shift as i32)];
        let scheme = Scheme::ByValue(firesteel_functions::call("shiftright", shifted, &Settings::default())?);
        let count = Some(self.vertices().div_ceil(1 << self.shift).max(1));
        let dealt = self.edges.clone().under(Node::Expand { rows, columns }).under(Node::Repartition { scheme, count });
        let build = Kernel::Build {
            vertices: self.vertices,
            shift: self.shift,
            is_distinct: neighbours == Neighbours::Distinct,
        };
        let fields = Block::types().map(|data_type| Field::new("", data_type, false)).to_vec();
        let source = self.store.persist(build.over(dealt), fields, StorageLevel::default()).source();
        let fields = Block::types().into_iter().map(|data_type| Column::fresh(data_type, false)).enumerate().collect();
        Ok(Logical::new(Node::Scan { source, fields }, Vec::new()))
    }

    /// Gives `take` the words of a kernel's plan, in order.
    async fn each_word(&self, plan: &Logical, mut take: impl FnMut(&[i64])) -> Result<()> {
        let mut batches = self.runtime.execute(plan)?;
        while let Some(batch) = batches.try_next().await? {
            take(batch.column(0).as_primitive::<Int64Type>().values());
        }
        Ok(())
    }

    pub(crate) async fn on_each_block(&self, neighbours: Neighbours, kernel: BlockKernel) -> Result<Vec<u64>> {
        let (plan, mut words) = (Kernel::EachBlock(kernel).over(self.layout(neighbours)?), Vec::new());
        self.each_word(&plan, |more| words.extend(more.iter().map(|word| *word as u64))).await.map(|()| words)
    }

    /// For what cannot be done block by block. In an embedded engine it copies nothing.
    pub(crate) async fn in_hand(&self, neighbours: Neighbours) -> Result<Blocks> {
        let rows: Vec<_> = self.runtime.execute(&self.layout(neighbours)?)?.try_collect().await?;
        Ok(Blocks { blocks: rows.iter().flat_map(Block::all_in).collect(), shift: self.shift })
    }

    /// The sums of a word for each vertex that each task of a kernel's plan gives.
    pub(crate) async fn summed(&self, plan: &Logical) -> Result<Vec<u64>> {
        let mut sums = vec![0; self.vertices()];
        self.each_vertex_word(plan, |vertex, word| sums[vertex as usize] += word).await.map(|()| sums)
    }

    /// For a kernel whose every task gives a word for each vertex.
    pub(crate) async fn each_vertex_word(&self, plan: &Logical, mut take: impl FnMut(Vertex, u64)) -> Result<()> {
        let mut vertices = (0..self.vertices).cycle();
        self.each_word(plan, |words| {
            words.iter().zip(&mut vertices).for_each(|(word, vertex)| take(vertex, *word as u64))
        })
        .await
    }

    /// With one partition for each core at most, for kernels that keep something for every vertex.
    pub(crate) fn in_few_partitions(&self, plan: Logical) -> Logical {
        plan.under(Node::Repartition { scheme: Scheme::Coalesce, count: Some(self.runtime.parallelism()) })
    }

    /// Counted from the incoming edges, which PageRank needs anyway.
    pub(crate) async fn out_degrees(&self) -> Result<&[u64]> {
        let count = || async {
            let blocks = self.in_few_partitions(self.layout(Neighbours::Sources)?);
            self.summed(&Kernel::Mentions { vertices: self.vertices }.over(blocks)).await
        };
        Ok(self.out_degrees.get_or_try_init(count).await?)
    }
}
