//! Rows that wait for their reader: in memory while the budget has room, and on disk after that.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion_execution::memory_pool::MemoryReservation;
use firesteel_functions_aggregate::order_by_group;
use firesteel_types::{Error, Result, error, internal};
use futures::{StreamExt, TryStreamExt, stream};

use crate::batches::{batch_bytes, compact_batch, loose_batch, take_rows};
use crate::meter::Meter;
use crate::{Batches, Runtime};

/// A file that goes when its last segment does.
pub struct SpillFile {
    file: File,
    end: AtomicU64,
}

/// One batch in a spill file.
#[derive(Clone)]
pub struct Segment {
    file: Arc<SpillFile>,
    offset: u64,
    length: usize,
    checksum: u32,
}

fn cannot_spill(cause: std::io::Error) -> Error {
    error!(
        Execution,
        "SPILL_FAILED",
        "Rows that do not fit in memory could not be written to disk: {cause}. \
         Free some space, point `spark.local.dir` at a larger disk, or raise `--driver-memory`."
    )
}

impl SpillFile {
    /// A file with no name.
    pub fn create(runtime: &Runtime) -> Result<Arc<Self>> {
        std::fs::create_dir_all(runtime.spill_folder()).map_err(cannot_spill)?;
        let file = tempfile::tempfile_in(runtime.spill_folder()).map_err(cannot_spill)?;
        Ok(Arc::new(Self { file, end: AtomicU64::new(0) }))
    }

    pub fn append(self: &Arc<Self>, bytes: &[u8]) -> Result<Segment> {
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(cannot_spill)?;
        Ok(Segment { file: self.clone(), offset, length: bytes.len(), checksum: crc32fast::hash(bytes) })
    }
}

impl Segment {
    /// Columns as bytes for [`SpillFile::append`].
    pub fn encode(columns: Vec<ArrayRef>, rows: usize, compress: bool) -> Result<Vec<u8>> {
        let batch = compact_batch(&loose_batch(columns, rows)?)?;
        let options =
            IpcWriteOptions::default().try_with_compression(compress.then_some(CompressionType::LZ4_FRAME))?;
        let bytes = Vec::with_capacity(if compress { 0 } else { batch_bytes(&batch) + 4096 });
        let mut writer = StreamWriter::try_new_with_options(bytes, batch.schema_ref(), options)?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?)
    }

    pub fn decode(mut bytes: Buffer) -> Result<RecordBatch> {
        StreamDecoder::new().decode(&mut bytes)?.ok_or_else(|| internal!("Stored bytes hold no batch."))
    }

    pub fn read(&self) -> Result<RecordBatch> {
        Self::decode(self.bytes()?)
    }

    pub fn bytes(&self) -> Result<Buffer> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.length);
        self.file.file.read_exact_at(&mut bytes, self.offset)?;
        if crc32fast::hash(&bytes) != self.checksum {
            return Err(error!(Execution, "SPILL_FAILED", "Rows that were written to disk came back damaged."));
        }
        Ok(bytes.into())
    }

    /// Some of the bytes as they were appended. Only a read of all of them is checked.
    pub fn read_part(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.file.file.read_exact_at(bytes, self.offset + start as u64)?;
        if bytes.len() == self.length && crc32fast::hash(bytes) != self.checksum {
            return Err(error!(Execution, "SPILL_FAILED", "Bytes that were written to disk came back damaged."));
        }
        Ok(())
    }

    /// Overwrites a byte, for tests of recovery.
    pub fn damage(&self) -> Result<()> {
        let (mut byte, offset) = ([0], self.offset + self.length as u64 / 2);
        self.file.file.read_exact_at(&mut byte, offset)?;
        Ok(self.file.file.write_all_at(&[byte[0].wrapping_add(1)], offset)?)
    }
}

#[derive(Clone)]
enum Piece {
    Memory { batch: RecordBatch, _room: Arc<MemoryReservation> },
    Disk(Segment),
}

impl Piece {
    fn written(batch: &RecordBatch, file: &Arc<SpillFile>) -> Result<Self> {
        let bytes = Segment::encode(batch.columns().to_vec(), batch.num_rows(), false)?;
        Meter::count_spill(bytes.len());
        file.append(&bytes).map(Self::Disk)
    }
}

/// Batches in order. A clone shares them.
#[derive(Clone, Default)]
pub struct Spool {
    pieces: Vec<Piece>,
    pub rows: usize,
    /// What the rows need when they are in memory.
    pub bytes: usize,
}

impl Spool {
    pub async fn of(mut batches: Batches, runtime: Arc<Runtime>) -> Result<Self> {
        let mut writer = SpoolWriter::new(&runtime, 1);
        while let Some(batch) = batches.try_next().await? {
            writer.push(0, &batch)?;
        }
        Ok(writer.spools.swap_remove(0))
    }

    pub fn chain(spools: impl IntoIterator<Item = Spool>) -> Self {
        spools.into_iter().fold(Self::default(), |mut all, next| {
            all.pieces.extend(next.pieces);
            Self { rows: all.rows + next.rows, bytes: all.bytes + next.bytes, ..all }
        })
    }

    /// Joins each bucket's spools from several writers.
    pub fn chain_buckets(mut writers: Vec<Vec<Spool>>, buckets: usize) -> Vec<Spool> {
        let mut bucket =
            |index: usize| Self::chain(writers.iter_mut().map(|spools| std::mem::take(&mut spools[index])));
        (0..buckets).map(&mut bucket).collect()
    }

    /// The same rows, with none in memory.
    pub fn written(&self, file: &Arc<SpillFile>) -> Result<Self> {
        let write = |piece: &Piece| match piece {
            Piece::Memory { batch, .. } => Piece::written(batch, file),
            Piece::Disk(_) => Ok(piece.clone()),
        };
        Ok(Self { pieces: self.pieces.iter().map(write).collect::<Result<_>>()?, ..*self })
    }

    pub fn batches(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.pieces.into_iter().map(|piece| match piece {
            Piece::Memory { batch, .. } => Ok(batch),
            Piece::Disk(segment) => segment.read(),
        })
    }

    pub fn stream(self) -> Batches {
        stream::iter(self.batches()).boxed()
    }

    /// At most this many streams, which follow each other.
    pub fn streams(self, count: usize) -> Vec<Batches> {
        let part = |pieces: &[Piece]| Self { pieces: pieces.to_vec(), ..Self::default() }.stream();
        self.pieces.chunks(self.pieces.len().div_ceil(count).max(1)).map(part).collect()
    }
}

/// Fills a spool for each of some buckets.
pub struct SpoolWriter {
    runtime: Arc<Runtime>,
    file: Option<Arc<SpillFile>>,
    pub spools: Vec<Spool>,
}

impl SpoolWriter {
    pub fn new(runtime: &Arc<Runtime>, buckets: usize) -> Self {
        Self { runtime: runtime.clone(), file: None, spools: vec![Spool::default(); buckets] }
    }

    pub fn push(&mut self, bucket: usize, batch: &RecordBatch) -> Result<()> {
        self.store(batch, [(bucket, 0, batch.num_rows())].into_iter())
    }

    /// Sends each row to its bucket. A row for a bucket that does not exist is left out.
    pub fn scatter(&mut self, batch: &RecordBatch, buckets: &[u32]) -> Result<()> {
        let (starts, order) = order_by_group(buckets, self.spools.len());
        let parts = starts.windows(2).enumerate();
        let parts = parts.map(|(bucket, ends)| (bucket, ends[0] as usize, (ends[1] - ends[0]) as usize));
        self.store(&take_rows(batch, &order.into())?, parts)
    }

    fn store(&mut self, batch: &RecordBatch, parts: impl Iterator<Item = (usize, usize, usize)>) -> Result<()> {
        let bytes = batch_bytes(batch);
        let room = self.runtime.budget().try_hold(bytes).map(Arc::new);
        let batch = if room.is_some() { &compact_batch(batch)? } else { batch };
        for (bucket, start, rows) in parts.filter(|part| part.2 > 0) {
            let part = batch.slice(start, rows);
            let piece = match &room {
                Some(room) => Piece::Memory { batch: part, _room: room.clone() },
                None => {
                    let file = self.file.take().map_or_else(|| SpillFile::create(&self.runtime), Ok)?;
                    Piece::written(&part, self.file.insert(file))?
                }
            };
            let spool = &mut self.spools[bucket];
            spool.pieces.push(piece);
            spool.rows += rows;
            spool.bytes += bytes * rows / batch.num_rows();
        }
        Ok(())
    }
}
