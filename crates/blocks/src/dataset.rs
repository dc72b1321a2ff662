//! A cached plan as a source. Its blocks are freed when the last plan that scans it is dropped, or on request.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use firesteel_events::Dataset as Record;
use firesteel_expr::ColumnId;
use firesteel_logical::{Logical, Source, Statistics};
use firesteel_operators::{Arrangement, Bounds, Readers, Runtime, Scannable, Splits, Table};
use firesteel_types::{Error, Field, Result, descend, error};
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::block::Block;
use crate::generation::{Generation, Lineage, Reads};
use crate::{BlockStore, StorageLevel, Summary};

const SAMPLE_ROWS: usize = 4096;
const SAMPLED_BLOCKS: usize = 64;

/// A dataset's partitions on a cluster's executors.
pub trait Elsewhere: Any + Send + Sync {
    /// Nothing until every partition has been computed.
    fn summary(&self) -> Option<Summary>;

    /// Its partitions, who holds them, and how often they were found.
    fn record(&self) -> Record;
}

/// Nothing for a dataset that this process keeps.
type Placed = Option<Arc<dyn Elsewhere>>;

pub struct Dataset {
    identity: u64,
    lineage: Arc<Lineage>,
    generation: Mutex<Option<Arc<Generation>>>,
    elsewhere: Mutex<Arc<OnceCell<Placed>>>,
    statistics: OnceLock<Statistics>,
    samples: Vec<OnceLock<ArrayRef>>,
}

/// Where a dataset's blocks are, of those in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub memory_bytes: usize,
    pub blocks_in_memory: usize,
    pub blocks_on_disk: usize,
}

pub fn lost_checkpoint() -> Error {
    error!(
        Execution,
        "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND",
        "A block of a local checkpoint is lost, and there is no lineage to compute it from. \
         Use `checkpoint`, whose rows outlive any executor."
    )
}

impl BlockStore {
    /// Caches an optimized plan, whose columns are `fields`. Nothing is computed yet.
    pub fn persist(self: &Arc<Self>, plan: Logical, fields: Vec<Field>, level: StorageLevel) -> Arc<Dataset> {
        Dataset::new(Lineage {
            plan: Some(plan).into(),
            is_checkpoint: false,
            fields,
            level,
            store: self.clone(),
            reads: Reads::default(),
        })
    }

    /// Like [`BlockStore::persist`], but the plan is forgotten once it has run, and so no block is ever dropped.
    pub fn checkpoint(self: &Arc<Self>, plan: Logical, fields: Vec<Field>, level: StorageLevel) -> Arc<Dataset> {
        let level = StorageLevel { use_disk: true, ..level };
        Dataset::new(Lineage {
            plan: Some(plan).into(),
            is_checkpoint: true,
            fields,
            level,
            store: self.clone(),
            reads: Reads::default(),
        })
    }
}

impl Dataset {
    fn new(lineage: Lineage) -> Arc<Self> {
        Arc::new(Self {
            identity: ColumnId::fresh().0,
            samples: lineage.fields.iter().map(|_| OnceLock::new()).collect(),
            lineage: Arc::new(lineage),
            generation: Mutex::default(),
            elsewhere: Mutex::default(),
            statistics: OnceLock::new(),
        })
    }

    pub fn source(self: &Arc<Self>) -> Arc<dyn Source> {
        Arc::new(Table(self.clone()))
    }

    pub fn level(&self) -> StorageLevel {
        self.lineage.level
    }

    pub fn is_checkpoint(&self) -> bool {
        self.lineage.is_checkpoint
    }

    /// Where a cluster keeps it. Unless that is settled, `place` is given the lineage and the number of partitions
    /// that users can observe. It may leave the dataset to this process, and must compute a checkpoint that it takes.
    pub async fn elsewhere<F>(&self, place: impl FnOnce(Logical, usize) -> F) -> Result<Placed>
    where
        F: Future<Output = Result<Placed>>,
    {
        let settle = || async {
            let partitions = self.generation()?.groups.len();
            let Some(plan) = self.lineage.plan.lock().clone() else { return Ok(None) };
            let placed = place(plan, partitions).await?;
            if placed.is_some() && self.is_checkpoint() {
                *self.lineage.plan.lock() = None;
            }
            Ok(placed)
        };
        let cell = self.elsewhere.lock().clone();
        cell.get_or_try_init(settle).await.cloned()
    }

    /// Frees the blocks, once running queries are done with them. A later scan computes them again.
    pub fn release(&self) {
        *self.generation.lock() = None;
        *self.elsewhere.lock() = Arc::default();
    }

    pub fn usage(&self) -> Usage {
        let sizes =
            self.blocks().iter().filter_map(|block| block.contents()).map(|contents| contents.bytes).collect_vec();
        let blocks_in_memory = sizes.iter().flatten().count();
        Usage {
            memory_bytes: sizes.iter().flatten().sum(),
            blocks_in_memory,
            blocks_on_disk: sizes.len() - blocks_in_memory,
        }
    }

    pub fn record(&self) -> Record {
        let here = || {
            let shelf = self.generation.lock().as_ref().map(|known| known.shelf.clone());
            let partitions = shelf.as_ref().map_or(0, |shelf| shelf.partitions());
            let is_whole = |blocks: &Arc<[Arc<Block>]>| blocks.iter().all(|block| block.contents().is_some());
            let cached = (0..partitions).filter_map(|partition| shelf.as_ref()?.blocks(partition)).filter(is_whole);
            let ([hits, misses], usage) = (self.lineage.reads.hits_and_misses(), self.usage());
            let (cached_partitions, Usage { memory_bytes, blocks_on_disk, .. }) = (cached.count(), usage);
            Record { partitions, cached_partitions, memory_bytes, blocks_on_disk, hits, misses, ..Record::default() }
        };
        let placed = self.elsewhere.lock().get().cloned().flatten();
        let name = self.fields().iter().map(|field| &field.name).join(", ");
        Record {
            id: self.identity,
            name,
            level: self.level().to_string(),
            ..placed.map_or_else(here, |it| it.record())
        }
    }

    /// Corrupts one block if it is on disk, for tests of recovery.
    pub fn damage(&self, block: usize) -> Result<()> {
        let blocks = self.blocks();
        blocks.get(block % blocks.len().max(1)).map_or(Ok(()), |block| block.damage())
    }

    fn blocks(&self) -> Vec<Arc<Block>> {
        let Some(shelf) = self.generation.lock().as_ref().map(|known| known.shelf.clone()) else { return Vec::new() };
        (0..shelf.partitions()).filter_map(|partition| shelf.blocks(partition)).collect_vec().concat()
    }

    fn generation(&self) -> Result<Arc<Generation>> {
        let mut current = self.generation.lock();
        let generation = match current.take().filter(|generation| !generation.is_lost.load(Relaxed)) {
            Some(generation) => generation,
            None => Arc::new(Generation::new(&self.lineage)?),
        };
        Ok(current.insert(generation).clone())
    }

    fn summary(&self) -> Option<Summary> {
        if let Some(Some(elsewhere)) = self.elsewhere.lock().get() {
            return elsewhere.summary();
        }
        let blocks = self.generation().ok()?.all_blocks()?;
        Some(Summary::of_all(blocks.iter().map(|block| &block.summary), self.fields().len()))
    }

    fn take_sample(&self, field: usize) -> Option<ArrayRef> {
        let (blocks, data_type) = (self.generation().ok()?.all_blocks()?, self.fields()[field].data_type.to_arrow());
        let blocks = blocks.iter().step_by(blocks.len().div_ceil(SAMPLED_BLOCKS).max(1));
        let stride = blocks.clone().map(|block| block.summary.rows).sum::<usize>().div_ceil(SAMPLE_ROWS).max(1);
        let part = |block: &Arc<Block>| {
            let rows = UInt32Array::from_iter_values((0..block.summary.rows as u32).step_by(stride));
            let contents = block.contents().filter(|contents| contents.bytes.is_some())?;
            contents.column(field).ok()?.decode(Some(&rows), &data_type).ok()
        };
        let parts: Vec<ArrayRef> = blocks.map(part).collect::<Option<_>>()?;
        let sample = arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect_vec()).ok()?;
        firesteel_functions_aggregate::compact(&sample).ok()
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        descend(|| self.release());
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Source for Dataset {
    fn describe(&self) -> String {
        if self.is_checkpoint() { "checkpoint" } else { "cache (InMemoryRelation)" }.into()
    }

    fn fields(&self) -> &[Field] {
        &self.lineage.fields
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    fn statistics(&self) -> Statistics {
        let measure = || self.summary().map(|summary| self.statistics.get_or_init(|| summary.statistics()));
        self.statistics.get().or_else(measure).cloned().unwrap_or_else(|| {
            let rows = self.generation().map_or(0, |generation| generation.estimated_rows);
            Statistics { rows: rows as f64, columns: Vec::new() }
        })
    }

    fn sample(&self, field: usize) -> Option<ArrayRef> {
        let kept = self.samples.get(field)?;
        kept.get().cloned().or_else(|| self.take_sample(field).map(|sample| kept.get_or_init(|| sample).clone()))
    }
}

impl Scannable for Dataset {
    fn splits(self: Arc<Self>, fields: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        let generation = self.generation()?;
        let rows = self.statistics.get().map_or(generation.estimated_rows, |known| known.rows as usize);
        Ok(Arc::new(CachedSplits { generation, fields: fields.to_vec(), rows }))
    }
}

struct CachedSplits {
    generation: Arc<Generation>,
    fields: Vec<usize>,
    rows: usize,
}

impl Splits for CachedSplits {
    fn groups(&self) -> Vec<usize> {
        self.generation.groups.clone()
    }

    fn rows(&self) -> usize {
        self.rows
    }

    fn arrangement(&self) -> Arrangement {
        self.generation.arrangement.get().cloned().unwrap_or_default()
    }

    fn bounds(&self, split: usize, field: usize) -> Option<Bounds> {
        Summary::bounds_of(self.generation.shelf.blocks(split)?.iter().map(|block| &block.summary), field)
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        async move { self.generation.read(split, &self.fields).await }.into_stream().boxed()
    }
}
