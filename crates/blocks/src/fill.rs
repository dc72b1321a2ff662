//! Computes a dataset's partitions from its lineage, each once however many queries ask.
//!
//! When partitions can be computed alone, each is, and again whenever it has been dropped or damaged. Otherwise all
//! are computed together, and since one could not be replaced cheaply, they go to disk rather than being dropped.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use firesteel_functions_aggregate::footprint;
use firesteel_logical::Logical;
use firesteel_operators::{Arrangement, Batches, Evictor, Partitions, Prepared, SpillFile};
use firesteel_types::{Result, bail, error};
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::block::{Block, Contents, Family};
use crate::reader::BlockReader;
use crate::{BlockStore, StorageLevel};

const BLOCK_ROWS: usize = 1 << 19;
const BLOCK_BYTES: usize = 64 << 20;

pub(crate) type Blocks = Arc<[Arc<Block>]>;

#[derive(Default)]
pub(crate) struct Slot {
    pub blocks: Mutex<Option<Blocks>>,
    filling: tokio::sync::Mutex<()>,
}

/// One way of cutting a dataset into partitions, and what has been computed of them.
pub(crate) struct Generation {
    pub slots: Vec<Slot>,
    pub groups: Vec<usize>,
    pub estimated_rows: usize,
    /// Known once it is settled how the partitions are computed.
    pub arrangement: OnceLock<Arrangement>,
    /// Set when its partitions cannot be made whole again, so that the next query starts anew.
    pub is_lost: AtomicBool,
    lineage: Arc<Mutex<Option<Logical>>>,
    /// Whether the lineage is dropped once it has run.
    cuts_lineage: bool,
    independent: Option<Prepared>,
    level: StorageLevel,
    family: Arc<Family>,
    store: Arc<BlockStore>,
}

fn no_lineage() -> firesteel_types::Error {
    error!(
        Execution,
        "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND",
        "A block of a checkpoint is lost, and there is no lineage to compute it from."
    )
}

fn rows_in(blocks: &[Arc<Block>]) -> usize {
    blocks.iter().map(|block| block.rows).sum()
}

impl Generation {
    pub fn new(
        lineage: &Arc<Mutex<Option<Logical>>>,
        cuts_lineage: bool,
        level: StorageLevel,
        file: Option<Arc<SpillFile>>,
        store: &Arc<BlockStore>,
    ) -> Result<Self> {
        let plan = lineage.lock().clone().ok_or_else(no_lineage)?;
        let prepared = store.runtime.prepare(&plan, Partitions::Grouped)?;
        let is_independent = prepared.is_independent() && !cuts_lineage;
        Ok(Self {
            slots: (0..prepared.partitions()).map(|_| Slot::default()).collect(),
            groups: prepared.groups().to_vec(),
            estimated_rows: prepared.leaf_rows(),
            arrangement: if is_independent { prepared.arrangement().into() } else { OnceLock::new() },
            is_lost: AtomicBool::new(false),
            lineage: lineage.clone(),
            cuts_lineage,
            independent: is_independent.then_some(prepared),
            level,
            family: store.family(level.use_disk || !is_independent, file),
            store: store.clone(),
        })
    }

    /// All blocks, once every partition has been computed.
    pub fn all_blocks(&self) -> Option<Vec<Arc<Block>>> {
        Some(self.slots.iter().map(|slot| slot.blocks.lock().clone()).collect::<Option<Vec<_>>>()?.concat())
    }

    fn kept(&self, partition: usize, fields: &[usize]) -> Option<BlockReader> {
        let blocks = self.slots[partition].blocks.lock().clone()?;
        blocks.iter().for_each(|block| block.last_used.store(self.store.tick(), Relaxed));
        BlockReader::checked(blocks.iter().map(|block| block.contents()).collect::<Option<_>>()?, fields).ok()
    }

    pub async fn read(self: Arc<Self>, partition: usize, fields: &[usize]) -> Result<BlockReader> {
        if let Some(reader) = self.kept(partition, fields) {
            return Ok(reader);
        }
        let _filling = self.slots[if self.independent.is_some() { partition } else { 0 }].filling.lock().await;
        if let Some(reader) = self.kept(partition, fields) {
            return Ok(reader);
        }
        let Some(prepared) = &self.independent else {
            self.fill_all().await?;
            return self
                .kept(partition, fields)
                .ok_or_else(|| error!(Execution, "IO_ERROR", "A cached block was damaged as soon as it was written."));
        };
        let (blocks, contents): (Vec<_>, _) = self.store_all(prepared.run(partition)).await?.into_iter().unzip();
        *self.slots[partition].blocks.lock() = Some(blocks.into());
        BlockReader::checked(contents, fields)
    }

    async fn fill_all(self: &Arc<Self>) -> Result<()> {
        let plan = self.lineage.lock().clone().ok_or_else(no_lineage)?;
        let generation = self.clone();
        let store = move |_, batches| {
            let generation = generation.clone();
            async move { Ok(generation.store_all(batches).await?.into_iter().map(|(block, _)| block).collect::<Vec<_>>()) }
        };
        let prepared = self.store.runtime.prepare(&plan, Partitions::Grouped)?;
        let computed = prepared.for_each(store).await?;
        // Estimates may have changed since the slots were counted, and with them the number of partitions.
        let (count, mut filled) = (computed.len(), vec![Vec::new(); self.slots.len()]);
        computed
            .into_iter()
            .enumerate()
            .for_each(|(index, blocks)| filled[index * self.slots.len() / count].extend(blocks));
        let arrangement = if count == self.slots.len() { prepared.arrangement() } else { Arrangement::default() };
        // A running query has read some of the old partitions, so the new ones must be cut the same way.
        let differs =
            |(slot, new): (&Slot, &Vec<_>)| slot.blocks.lock().as_ref().is_some_and(|old| rows_in(old) != rows_in(new));
        if *self.arrangement.get_or_init(|| arrangement.clone()) != arrangement
            || self.slots.iter().zip(&filled).any(differs)
        {
            self.is_lost.store(true, Relaxed);
            bail!(
                Execution,
                "CACHED_BLOCK_LOST",
                "A cached block was damaged while this query read its dataset. Run the query again."
            );
        }
        self.slots.iter().zip(filled).for_each(|(slot, blocks)| *slot.blocks.lock() = Some(blocks.into()));
        if self.cuts_lineage {
            *self.lineage.lock() = None;
        }
        Ok(())
    }

    /// Each block, with its rows for the query that is waiting, since the block itself may not be kept.
    async fn store_all(&self, mut batches: Batches) -> Result<Vec<(Arc<Block>, Contents)>> {
        let (budget, cores) = (self.store.runtime.budget(), self.store.runtime.cores());
        let (room, most_bytes) =
            (budget.reservation("a block being filled"), BLOCK_BYTES.min(budget.limit() / (16 * cores)));
        let (mut stored, mut held, mut rows, mut scratch) =
            (Vec::<(Arc<Block>, Contents)>::new(), Vec::<RecordBatch>::new(), 0, None);
        loop {
            let next = batches.try_next().await?;
            let has_ended = next.is_none();
            if let Some(batch) = next {
                rows += batch.num_rows();
                room.grow(batch.columns().iter().map(|column| footprint(column)).sum());
                held.push(batch);
            }
            if rows > 0 && (has_ended || rows >= BLOCK_ROWS || room.size() >= most_bytes) {
                let batch = concat_batches(&held[0].schema(), &std::mem::take(&mut held))?;
                let (block, mut contents) = self.store_one(&batch)?;
                if block.contents().is_none() && !stored.is_empty() {
                    let file = scratch.take().map_or_else(|| SpillFile::create(&self.store.runtime), Ok)?;
                    contents = contents.written(scratch.insert(file))?;
                }
                stored.push((block, contents));
                (rows, _) = (0, room.free());
            }
            if has_ended {
                return Ok(stored);
            }
        }
    }

    fn store_one(&self, batch: &RecordBatch) -> Result<(Arc<Block>, Contents)> {
        let (mut contents, summaries) = Contents::of(batch)?;
        // PySpark's plain `MEMORY_ONLY` is a serialized level too, so speed is given up only once room is short.
        let is_crowded = self.store.bytes() + contents.bytes.unwrap_or(0) > self.store.runtime.budget().limit() / 4;
        if self.level.use_memory && !self.level.deserialized && is_crowded {
            contents = contents.compressed()?;
        }
        let fits = self.level.use_memory && self.store.make_room(contents.bytes.unwrap_or(0), &self.family);
        if !fits && self.family.spills {
            contents = self.family.write(&contents)?;
        }
        let block = Arc::new(Block::new(
            contents.rows,
            (fits || self.family.spills).then(|| contents.clone()),
            summaries,
            &self.family,
        ));
        if fits {
            self.store.admit(&block);
        }
        Ok((block, contents))
    }
}
