//! A checkpoint that outlives every process: a folder on any file system, with a file for each partition.
//!
//! A file is [`HEADER`] and then Arrow IPC streams of one compressed batch each, in the inside form.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, BinaryViewArray, RecordBatch};
use arrow::buffer::Buffer;
use firesteel_expr::{Column, ColumnId, pack, unpack};
use firesteel_logical::{Logical, Node, Packed, Routine, Source, Statistics};
use firesteel_operators::{
    BATCH_ROWS, BatchReader, Batches, Reader, Readers, Runtime, Scannable, Segment, Splits, Table, coalesce, produce,
};
use firesteel_storage::{Entry, Location};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Field, Result, bail, internal};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The format's name and version.
const HEADER: &[u8] = b"firesteel checkpoint 1\n\0";
const RUN_ROWS: usize = 8 * BATCH_ROWS;

#[derive(Clone, Serialize, Deserialize)]
struct Run {
    bytes: std::ops::Range<u64>,
    checksum: u32,
    rows: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct File {
    name: String,
    length: u64,
    runs: Vec<Run>,
}

pub struct Checkpoint {
    folder: Location,
    fields: Vec<Field>,
    identity: u64,
    /// Nothing once it is written.
    lineage: Mutex<Option<Logical>>,
    files: OnceLock<Vec<File>>,
    goes_with_its_last_reader: bool,
}

impl Checkpoint {
    pub const KIND: &str = "checkpoint";
    pub const WRITER_KIND: &str = "checkpoint writer";

    /// Of an optimized plan, in a new folder below `parent`. It cannot be scanned before it is written.
    pub fn source(plan: Logical, fields: Vec<Field>, parent: &Location, cleans_up: bool) -> Arc<dyn Source> {
        Arc::new(Table(Arc::new(Self {
            folder: parent.join(uuid::Uuid::new_v4().to_string()),
            identity: ColumnId::fresh().0,
            lineage: Mutex::new(Some(plan)),
            files: OnceLock::new(),
            goes_with_its_last_reader: cleans_up,
            fields,
        })))
    }

    /// Does nothing if it is written already.
    pub async fn write(&self, runtime: &Arc<Runtime>) -> Result<()> {
        let Some(plan) = self.lineage.lock().clone() else { return Ok(()) };
        self.folder.create_folder()?;
        let columns = vec![Column::fresh(DataType::Binary, false)];
        let plan = plan.under(Node::MapPartitions { routine: Arc::new(Writer(self.folder.clone())), columns });
        let receipts: Vec<RecordBatch> = runtime.execute(&plan)?.try_collect().await?;
        let receipts = receipts.iter().flat_map(|batch| batch.column(0).as_binary_view().iter().flatten());
        self.folder.sync()?;
        _ = self.files.set(receipts.map(unpack).collect::<Result<_>>()?);
        *self.lineage.lock() = None;
        Ok(())
    }

    pub fn unpack(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Source>> {
        let (folder, fields, files): (Location, Vec<Field>, Vec<File>) = packed.open()?;
        let (lineage, files) = (Mutex::default(), files.into());
        let checkpoint = Self { folder, fields, identity: 0, lineage, files, goes_with_its_last_reader: false };
        Ok(Arc::new(Table(Arc::new(checkpoint))))
    }

    pub fn unpack_writer(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
        Ok(Arc::new(Writer(packed.open()?)))
    }

    fn written(&self) -> Result<&[File]> {
        self.files.get().map(Vec::as_slice).ok_or_else(|| internal!("A checkpoint was read before it was written."))
    }

    fn rows(&self) -> usize {
        self.written().unwrap_or_default().iter().flat_map(|file| &file.runs).map(|run| run.rows).sum()
    }

    fn read(&self, (file, run): (usize, usize)) -> Result<Box<dyn Reader>> {
        let File { name, length, runs } = &self.written()?[file];
        let location = self.folder.join(name);
        let bytes = Entry::immutable(location.clone(), *length, 0).open()?.read(runs[run].bytes.clone())?;
        if crc32fast::hash(&bytes) != runs[run].checksum {
            bail!(Execution, "IO_ERROR", "The checkpoint file {location} is damaged.");
        }
        Ok(BatchReader::of(Segment::decode(Buffer::from(bytes))?, (0..self.fields.len()).collect()))
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        if self.goes_with_its_last_reader {
            // On a thread of its own, since the network's may not wait for the network.
            _ = std::thread::scope(|scope| scope.spawn(|| self.folder.delete_all()).join());
        }
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Source for Checkpoint {
    fn describe(&self) -> String {
        format!("checkpoint {}", self.folder)
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    fn statistics(&self) -> Statistics {
        Statistics { rows: self.rows() as f64, columns: Vec::new() }
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(Self::KIND, &(&self.folder, &self.fields, self.written()?)).map(Some)
    }
}

impl Scannable for Checkpoint {
    fn splits(self: Arc<Self>, _: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        let files = self.written()?.iter().enumerate();
        let runs = files.flat_map(|(place, file)| (0..file.runs.len()).map(move |run| (place, run))).collect();
        Ok(Arc::new(Runs(self, runs)))
    }
}

/// Each split as a file and a run in it.
struct Runs(Arc<Checkpoint>, Vec<(usize, usize)>);

impl Splits for Runs {
    fn groups(&self) -> Vec<usize> {
        self.0.written().unwrap_or_default().iter().map(|file| file.runs.len()).collect()
    }

    fn rows(&self) -> usize {
        self.0.rows()
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        async move { self.0.read(self.1[split]) }.into_stream().boxed()
    }
}

/// Gives one row for each partition, which describes its file.
#[derive(Debug)]
struct Writer(Location);

impl Routine for Writer {
    fn name(&self) -> &str {
        "checkpoint"
    }

    fn identity(&self) -> u64 {
        ColumnId::fresh().0
    }

    fn is_volatile(&self) -> bool {
        true
    }

    fn run(&self, input: Batches, partition: usize) -> Batches {
        // A task that was given up may still be writing, so each has a name of its own.
        let name = format!("part-{partition:05}-{}", uuid::Uuid::new_v4().simple());
        let (location, mut input) = (self.0.join(&name), coalesce(input, RUN_ROWS));
        produce(move |mut out| async move {
            let (mut file, mut runs, mut end) = (location.create()?, Vec::new(), HEADER.len() as u64);
            file.write_all(HEADER)?;
            while let Some(batch) = input.try_next().await? {
                if let rows @ 1.. = batch.num_rows() {
                    let (start, bytes) = (end, Segment::encode(batch.columns().to_vec(), rows, true)?);
                    file.write_all(&bytes)?;
                    end += bytes.len() as u64;
                    runs.push(Run { bytes: start..end, checksum: crc32fast::hash(&bytes), rows });
                }
            }
            let receipt = BinaryViewArray::from_iter_values([pack(&File { name, length: file.finish()?, runs })?]);
            location.sync()?;
            out.emit(batch_of(&schema_of([&DataType::Binary]), vec![Arc::new(receipt)], 1)?).await;
            Ok(())
        })
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(Checkpoint::WRITER_KIND, &self.0).map(Some)
    }
}
