//! The partitions of one dataset that this process keeps. Each is computed once however many queries ask, and again
//! whenever it has been dropped or damaged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use firesteel_functions_aggregate::footprint;
use firesteel_operators::{Batches, Evictor, Reader, SpillFile};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{Field, Result};
use futures::TryStreamExt;
use parking_lot::Mutex;

use crate::block::{Block, Contents, Family};
use crate::reader::BlockReader;
use crate::{BlockStore, StorageLevel, Summary};

const BLOCK_ROWS: usize = 1 << 19;
const BLOCK_BYTES: usize = 64 << 20;

pub(crate) type Blocks = Arc<[Arc<Block>]>;

#[derive(Default)]
struct Slot {
    blocks: Mutex<Option<Blocks>>,
    filling: tokio::sync::Mutex<()>,
}

pub struct Shelf {
    slots: Vec<Slot>,
    fields: Vec<Field>,
    level: StorageLevel,
    family: Arc<Family>,
    store: Arc<BlockStore>,
}

impl Shelf {
    pub fn new(store: &Arc<BlockStore>, fields: Vec<Field>, level: StorageLevel, partitions: usize) -> Self {
        let slots = (0..partitions).map(|_| Slot::default()).collect();
        Self { slots, fields, level, family: store.family(level.use_disk), store: store.clone() }
    }

    pub fn partitions(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn blocks(&self, partition: usize) -> Option<Blocks> {
        self.slots[partition].blocks.lock().clone()
    }

    pub(crate) fn put(&self, partition: usize, blocks: Vec<Arc<Block>>) {
        *self.slots[partition].blocks.lock() = Some(blocks.into());
    }

    /// Known once the partition has been computed, even if it is no longer kept.
    pub fn summary(&self, partition: usize) -> Option<Summary> {
        Some(Summary::of_all(self.blocks(partition)?.iter().map(|block| &block.summary), self.fields.len()))
    }

    /// Nothing unless these fields of the partition are here and whole.
    pub fn kept(&self, partition: usize, fields: &[usize]) -> Option<Box<dyn Reader>> {
        let blocks = self.blocks(partition)?;
        blocks.iter().for_each(|block| block.last_used.store(self.store.tick(), Relaxed));
        BlockReader::checked(blocks.iter().map(|block| block.contents()).collect::<Option<_>>()?, fields).ok()
    }

    /// A kept partition with all of its fields.
    pub fn batches(&self, partition: usize) -> Option<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let schema = schema_of(self.fields.iter().map(|field| &field.data_type));
        let mut reader = self.kept(partition, &Vec::from_iter(0..self.fields.len()))?;
        let mut next = move || {
            let Some(rows) = reader.advance()? else { return Ok(None) };
            let fields = schema.fields().iter().enumerate();
            let columns = fields.map(|(place, field)| reader.column(place)?.decode(None, field.data_type()));
            batch_of(&schema, columns.collect::<Result<_>>()?, rows).map(Some)
        };
        Some(std::iter::from_fn(move || next().transpose()))
    }

    /// Reads a partition, and first keeps the rows that `compute` gives if it is not here.
    pub async fn read(
        &self,
        partition: usize,
        fields: &[usize],
        compute: impl FnOnce() -> Batches + Send,
    ) -> Result<Box<dyn Reader>> {
        let _filling = self.slots[partition].filling.lock().await;
        if let Some(reader) = self.kept(partition, fields) {
            return Ok(reader);
        }
        let (blocks, contents) = self.store_all(compute()).await?.into_iter().unzip();
        self.put(partition, blocks);
        BlockReader::checked(contents, fields)
    }

    /// Each block, with its rows for the query that is waiting, since the block itself may not be kept.
    pub(crate) async fn store_all(&self, mut batches: Batches) -> Result<Vec<(Arc<Block>, Contents)>> {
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
        let (mut contents, columns) = Contents::of(batch)?;
        // PySpark's plain `MEMORY_ONLY` is a serialized level too, so speed is given up only once room is short.
        let is_crowded = self.store.bytes() + contents.bytes.unwrap_or(0) > self.store.runtime.budget().limit() / 4;
        if self.level.use_memory && !self.level.deserialized && is_crowded {
            contents = contents.compressed()?;
        }
        let fits = self.level.use_memory && self.store.make_room(contents.bytes.unwrap_or(0), &self.family);
        if !fits && self.family.spills {
            contents = self.family.write(&contents)?;
        }
        let kept = (fits || self.family.spills).then(|| contents.clone());
        let block = Arc::new(Block::new(kept, Summary::of_block(contents.rows, columns), &self.family));
        if fits {
            self.store.admit(&block);
        }
        Ok((block, contents))
    }
}
