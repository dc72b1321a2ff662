//! A cached plan as a source. Its blocks are freed when the last plan that scans it is dropped, or on request.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use firesteel_expr::ColumnId;
use firesteel_logical::{ColumnStatistics, Logical, Source, Statistics};
use firesteel_operators::{Arrangement, Bounds, Reader, Runtime, Scannable, SpillFile, Splits, Table};
use firesteel_types::{Field, Result, descend};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::block::Block;
use crate::fill::Generation;
use crate::{BlockStore, StorageLevel};

const SAMPLE_ROWS: usize = 4096;
const SAMPLED_BLOCKS: usize = 64;

pub struct Dataset {
    identity: u64,
    fields: Vec<Field>,
    level: StorageLevel,
    lineage: Arc<Mutex<Option<Logical>>>,
    cuts_lineage: bool,
    /// Where blocks go on disk, if not to a spill file.
    file: Option<Arc<SpillFile>>,
    store: Arc<BlockStore>,
    generation: Mutex<Option<Arc<Generation>>>,
    statistics: OnceLock<Statistics>,
    samples: Vec<OnceLock<ArrayRef>>,
}

/// Where a dataset's blocks are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub memory_bytes: usize,
    pub blocks_in_memory: usize,
    pub blocks_on_disk: usize,
}

impl BlockStore {
    /// Caches an optimized plan, whose columns are `fields`. Nothing is computed yet.
    pub fn persist(self: &Arc<Self>, plan: Logical, fields: Vec<Field>, level: StorageLevel) -> Arc<Dataset> {
        self.dataset(plan, fields, level, false, None)
    }

    /// Like [`BlockStore::persist`], but the plan is forgotten once it has run. With a file, all rows go there.
    pub fn checkpoint(
        self: &Arc<Self>,
        plan: Logical,
        fields: Vec<Field>,
        file: Option<Arc<SpillFile>>,
    ) -> Arc<Dataset> {
        let level = StorageLevel { use_memory: file.is_none(), ..StorageLevel::default() };
        self.dataset(plan, fields, level, true, file)
    }

    fn dataset(
        self: &Arc<Self>,
        plan: Logical,
        fields: Vec<Field>,
        level: StorageLevel,
        cuts_lineage: bool,
        file: Option<Arc<SpillFile>>,
    ) -> Arc<Dataset> {
        Arc::new(Dataset {
            identity: ColumnId::fresh().0,
            samples: fields.iter().map(|_| OnceLock::new()).collect(),
            lineage: Arc::new(Mutex::new(Some(plan))),
            store: self.clone(),
            generation: Mutex::default(),
            statistics: OnceLock::new(),
            fields,
            level,
            cuts_lineage,
            file,
        })
    }
}

impl Dataset {
    pub fn source(self: &Arc<Self>) -> Arc<dyn Source> {
        Arc::new(Table(self.clone()))
    }

    pub fn level(&self) -> StorageLevel {
        self.level
    }

    /// Computes every partition that is not kept.
    pub async fn fill(&self) -> Result<()> {
        let (generation, runtime) = (self.generation()?, &self.store.runtime);
        let read = |partition| {
            let generation = generation.clone();
            runtime.spawn(async move { generation.read(partition, &[]).await.map(drop) })
        };
        futures::stream::iter(0..generation.slots.len()).map(read).buffer_unordered(runtime.cores()).try_collect().await
    }

    /// Frees the blocks, once running queries are done with them. A later scan computes them again.
    pub fn release(&self) {
        *self.generation.lock() = None;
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

    /// Corrupts one block if it is on disk, for tests of recovery.
    pub fn damage(&self, block: usize) -> Result<()> {
        let blocks = self.blocks();
        blocks.get(block % blocks.len().max(1)).map_or(Ok(()), |block| block.damage())
    }

    fn blocks(&self) -> Vec<Arc<Block>> {
        let generation = self.generation.lock().clone();
        generation
            .iter()
            .flat_map(|generation| &generation.slots)
            .filter_map(|slot| slot.blocks.lock().clone())
            .collect_vec()
            .concat()
    }

    fn generation(&self) -> Result<Arc<Generation>> {
        let mut current = self.generation.lock();
        let generation = match current.take().filter(|generation| !generation.is_lost.load(Relaxed)) {
            Some(generation) => generation,
            None => {
                Arc::new(Generation::new(&self.lineage, self.cuts_lineage, self.level, self.file.clone(), &self.store)?)
            }
        };
        Ok(current.insert(generation).clone())
    }

    fn take_sample(&self, field: usize) -> Option<ArrayRef> {
        let (blocks, data_type) = (self.generation().ok()?.all_blocks()?, self.fields[field].data_type.to_arrow());
        let blocks = blocks.iter().step_by(blocks.len().div_ceil(SAMPLED_BLOCKS).max(1));
        let stride = blocks.clone().map(|block| block.rows).sum::<usize>().div_ceil(SAMPLE_ROWS).max(1);
        let part = |block: &Arc<Block>| {
            let rows = UInt32Array::from_iter_values((0..block.rows as u32).step_by(stride));
            block
                .contents()
                .filter(|contents| contents.bytes.is_some())?
                .column(field)
                .ok()?
                .decode(Some(&rows), &data_type)
                .ok()
        };
        let parts: Vec<ArrayRef> = blocks.map(part).collect::<Option<_>>()?;
        firesteel_functions_aggregate::compact(
            &arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect_vec()).ok()?,
        )
        .ok()
    }
}

fn bounds_of(blocks: &[Arc<Block>], field: usize) -> Option<Bounds> {
    let all: Vec<&Bounds> = blocks.iter().map(|block| block.summaries[field].bounds.as_ref()).collect::<Option<_>>()?;
    Some(Bounds {
        least: all.iter().map(|bounds| &bounds.least).min()?.clone(),
        most: all.iter().map(|bounds| &bounds.most).max()?.clone(),
    })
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
        if self.cuts_lineage { "checkpoint" } else { "cache (InMemoryRelation)" }.into()
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    fn statistics(&self) -> Statistics {
        if let Some(known) = self.statistics.get() {
            return known.clone();
        }
        let Ok(generation) = self.generation() else { return Statistics::default() };
        let Some(blocks) = generation.all_blocks() else {
            return Statistics { rows: generation.estimated_rows as f64, columns: Vec::new() };
        };
        let column = |field: usize| {
            // Values that repeat this much within each block are likely the same in all.
            let repeated = |block: &Arc<Block>| {
                block.summaries[field].distinct.filter(|count| *count * 16 <= block.rows || blocks.len() == 1)
            };
            let distinct = blocks.iter().filter_map(repeated).max().map(|count| count as f64);
            ColumnStatistics { range: bounds_of(&blocks, field).map(|bounds| (bounds.least, bounds.most)), distinct }
        };
        let rows = blocks.iter().map(|block| block.rows as f64).sum();
        self.statistics
            .get_or_init(|| Statistics { rows, columns: (0..self.fields.len()).map(column).collect() })
            .clone()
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
        bounds_of(&self.generation.slots[split].blocks.lock().clone()?, field)
    }

    fn open(self: Arc<Self>, split: usize) -> BoxFuture<'static, Result<Box<dyn Reader>>> {
        async move { Ok(Box::new(self.generation.clone().read(split, &self.fields).await?) as Box<dyn Reader>) }.boxed()
    }
}
