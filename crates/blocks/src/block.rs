//! Some rows of one partition, column by column, in memory or on disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use firesteel_operators::{Runtime, Segment, SpillFile, Stored};
use firesteel_types::Result;
use parking_lot::Mutex;

use crate::encode::{bytes_of, encode};
use crate::summary::{ColumnSummary, Summary};

#[derive(Clone)]
enum Part {
    Ready(ArrayRef),
    Compressed(Buffer),
    Disk(Segment),
}

impl Part {
    fn load(&self) -> Result<ArrayRef> {
        match self {
            Self::Ready(array) => Ok(array.clone()),
            Self::Compressed(bytes) => Segment::decode(bytes.clone()).map(|batch| batch.column(0).clone()),
            Self::Disk(segment) => segment.read().map(|batch| batch.column(0).clone()),
        }
    }

    fn bytes(&self, compress: bool) -> Result<Buffer> {
        match self {
            Self::Compressed(bytes) => Ok(bytes.clone()),
            _ => self.load().and_then(|array| Segment::encode(vec![array.clone()], array.len(), compress)).map(
                |mut bytes| {
                    bytes.shrink_to_fit();
                    Buffer::from_vec(bytes)
                },
            ),
        }
    }
}

/// A [`Stored`] column whose arrays may be elsewhere.
#[derive(Clone)]
struct Kept {
    values: Part,
    dictionary: Option<Part>,
    /// What the values are, when there is no dictionary.
    form: fn(ArrayRef) -> Stored,
}

/// One form of a block's rows. Whoever holds it can read it, whatever becomes of the block.
#[derive(Clone)]
pub(crate) struct Contents {
    pub rows: usize,
    columns: Arc<[Kept]>,
    /// In memory. None for contents on disk.
    pub bytes: Option<usize>,
}

impl Contents {
    pub fn of(batch: &RecordBatch) -> Result<(Self, Vec<ColumnSummary>)> {
        let (columns, summaries): (Vec<Stored>, _) = batch.columns().iter().map(encode).collect::<Result<_>>()?;
        let bytes = Some(columns.iter().map(bytes_of).sum());
        let kept = |column: Stored| {
            let (values, dictionary, form): (_, _, fn(ArrayRef) -> Stored) = match column {
                Stored::Plain(values) => (values, None, Stored::Plain),
                Stored::Narrow(values) => (values, None, Stored::Narrow),
                Stored::Packed(values) => (values, None, Stored::Packed),
                Stored::Coded { codes, dictionary } => (codes, Some(dictionary), Stored::Plain),
            };
            Kept { values: Part::Ready(values), dictionary: dictionary.map(Part::Ready), form }
        };
        Ok((Self { rows: batch.num_rows(), columns: columns.into_iter().map(kept).collect(), bytes }, summaries))
    }

    pub fn column(&self, field: usize) -> Result<Stored> {
        let Kept { values, dictionary, form } = &self.columns[field];
        Ok(match dictionary {
            Some(dictionary) => Stored::Coded { codes: values.load()?, dictionary: dictionary.load()? },
            None => form(values.load()?),
        })
    }

    fn map(&self, mut change: impl FnMut(&Part) -> Result<Part>) -> Result<Arc<[Kept]>> {
        let column = |kept: &Kept| {
            Ok(Kept {
                values: change(&kept.values)?,
                dictionary: kept.dictionary.as_ref().map(&mut change).transpose()?,
                ..*kept
            })
        };
        self.columns.iter().map(column).collect()
    }

    pub fn compressed(&self) -> Result<Self> {
        let mut total = 0;
        let columns = self.map(|part| part.bytes(true).inspect(|bytes| total += bytes.len()).map(Part::Compressed))?;
        Ok(Self { rows: self.rows, columns, bytes: Some(total) })
    }

    pub fn written(&self, file: &Arc<SpillFile>) -> Result<Self> {
        Ok(Self {
            rows: self.rows,
            columns: self.map(|part| file.append(&part.bytes(false)?).map(Part::Disk))?,
            bytes: None,
        })
    }

    fn damage(&self) -> Result<()> {
        self.columns
            .iter()
            .try_for_each(|kept| if let Part::Disk(segment) = &kept.values { segment.damage() } else { Ok(()) })
    }
}

/// What a dataset's blocks have in common.
pub(crate) struct Family {
    /// Whether a block that leaves memory goes to disk, rather than being dropped.
    pub spills: bool,
    pub file: Mutex<Option<Arc<SpillFile>>>,
    /// The bytes of all the store's blocks that are in memory.
    pub in_memory: Arc<AtomicUsize>,
    pub runtime: Arc<Runtime>,
}

impl Family {
    pub fn write(&self, contents: &Contents) -> Result<Contents> {
        let known = self.file.lock().clone();
        let file = known.map_or_else(|| SpillFile::create(&self.runtime), Ok)?;
        *self.file.lock() = Some(file.clone());
        contents.written(&file)
    }
}

pub(crate) struct Block {
    pub summary: Summary,
    pub family: Arc<Family>,
    pub last_used: AtomicU64,
    /// Nothing once it has been dropped.
    contents: Mutex<Option<Contents>>,
}

impl Block {
    pub fn new(contents: Option<Contents>, summary: Summary, family: &Arc<Family>) -> Self {
        family.in_memory.fetch_add(contents.as_ref().and_then(|contents| contents.bytes).unwrap_or(0), Relaxed);
        Self { summary, family: family.clone(), last_used: AtomicU64::new(0), contents: Mutex::new(contents) }
    }

    pub fn contents(&self) -> Option<Contents> {
        self.contents.lock().clone()
    }

    /// Gives the bytes freed. A block that can go nowhere else stays.
    pub fn evict(&self) -> usize {
        let mut contents = self.contents.lock();
        let Some((held, bytes)) = contents.as_ref().and_then(|held| Some((held, held.bytes?))) else { return 0 };
        let Ok(elsewhere) = self.family.spills.then(|| self.family.write(held)).transpose() else { return 0 };
        *contents = elsewhere;
        self.family.in_memory.fetch_sub(bytes, Relaxed);
        bytes
    }

    pub fn damage(&self) -> Result<()> {
        self.contents().map_or(Ok(()), |contents| contents.damage())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.family
            .in_memory
            .fetch_sub(self.contents.get_mut().as_ref().and_then(|contents| contents.bytes).unwrap_or(0), Relaxed);
    }
}
