//! Writes one partition's rows, to one file or to one for each value of the partition columns and each bucket.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use firesteel_expr::text::{Style, value_to_string};
use firesteel_functions_aggregate::order_by_group;
use firesteel_functions_structured::Options;
use firesteel_logical::{Packed, Routine};
use firesteel_operators::{BATCH_ROWS, Batches, KeyTable, Runtime, SpoolWriter, coalesce};
use firesteel_storage::{Location, NewFile};
use firesteel_types::arrow::{batch_of, schema_of, value_at};
use firesteel_types::{DataType, Error, Field, Result, Settings, Value, internal};
use foldhash::HashMap;
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::WrittenFile;
use crate::format::{Format, Writer, format_of};
use crate::partitions::partition_folder;

/// The kind of a packed write.
pub const WRITE_FILES: &str = "write files";
/// Rows dealt out at a time, so that each file gets a worthwhile share.
const DEALT_ROWS: usize = 8 * BATCH_ROWS;
/// The rows of keys after this many wait in as many spools, so that few files are being filled at a time.
const OPEN_FILES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub id: String,
    pub format: String,
    pub options: Vec<(String, String)>,
    pub settings: Settings,
    pub suffix: String,
    pub folder: Location,
    /// Where files wait for their commit. Without it they go straight to their folders.
    pub staging: Option<Location>,
    /// The partition columns, each with its place in a batch.
    pub keys: Vec<(usize, Field)>,
    pub bucket: Option<usize>,
    /// The places of the columns that go in the files, which are `fields`.
    pub stored: Vec<usize>,
    pub fields: Vec<Field>,
    pub most_rows: usize,
}

impl Job {
    fn failure(&self, cause: &Error) -> Error {
        super::commit::failure(&self.folder, cause)
    }
}

/// Gives a row for each file, with its packed [`WrittenFile`]. With no job it gives one, which only counts the rows.
pub(super) struct WriteFiles {
    job: Option<(Arc<Job>, Arc<dyn Format>)>,
    identity: u64,
    runtime: Arc<Runtime>,
}

pub fn unpack_write(packed: &Packed, runtime: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
    WriteFiles::routine(packed.open()?, runtime)
}

impl WriteFiles {
    pub fn routine(job: Option<Job>, runtime: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
        let format = job.as_ref().map(|job| format_of(&job.format, &Options::new(&job.options), &job.settings));
        let (job, identity) = (job.map(Arc::new).zip(format.transpose()?), uuid::Uuid::new_v4().as_u64_pair().0);
        Ok(Arc::new(Self { job, identity, runtime: runtime.clone() }))
    }
}

impl std::fmt::Debug for WriteFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(WRITE_FILES)
    }
}

impl Routine for WriteFiles {
    fn name(&self) -> &str {
        WRITE_FILES
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    fn is_volatile(&self) -> bool {
        true
    }

    fn run(&self, input: Batches, partition: usize) -> Batches {
        let (job, runtime) = (self.job.clone(), self.runtime.clone());
        let work = async move {
            let files = match job {
                Some((job, format)) => Task::run(job, format, runtime, partition, input).await?,
                None => {
                    let rows = input.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await?;
                    vec![WrittenFile { rows, ..WrittenFile::default() }]
                }
            };
            let packed: Vec<_> = files.iter().map(firesteel_expr::pack).try_collect()?;
            batch_of(
                &schema_of([&DataType::Binary]),
                vec![Arc::new(BinaryViewArray::from_iter_values(packed))],
                files.len(),
            )
        };
        work.into_stream().boxed()
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(WRITE_FILES, &self.job.as_ref().map(|(job, _)| job)).map(Some)
    }
}

/// A file that a format's writer fills, and that the task finishes.
#[derive(Clone)]
struct Lent(Arc<Mutex<Option<NewFile>>>);

impl Write for Lent {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().as_mut().map_or(Ok(0), |file| file.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Filling {
    writer: Box<dyn Writer>,
    file: Lent,
    written: WrittenFile,
}

/// Where one key's rows go.
#[derive(Default)]
struct Target {
    /// Empty, or with a slash at its end.
    folder: String,
    partition: Vec<Value>,
    bucket: Option<i64>,
    open: Option<Filling>,
}

struct Task {
    job: Arc<Job>,
    format: Arc<dyn Format>,
    runtime: Arc<Runtime>,
    partition: usize,
    /// Tells this run of the partition from any other.
    attempt: String,
    keys: KeyTable,
    /// By the id of their key.
    targets: HashMap<usize, Target>,
    /// How many files each folder and bucket has. Two keys may share one, as null and the empty string do.
    counts: HashMap<(String, Option<i64>), usize>,
    started: usize,
    finished: Vec<WrittenFile>,
}

impl Task {
    async fn run(
        job: Arc<Job>,
        format: Arc<dyn Format>,
        runtime: Arc<Runtime>,
        partition: usize,
        batches: Batches,
    ) -> Result<Vec<WrittenFile>> {
        let key_types = job.keys.iter().map(|(_, field)| &field.data_type).chain(job.bucket.map(|_| &DataType::Int));
        let key_types = key_types.map(DataType::to_arrow).collect_vec();
        let mut later = SpoolWriter::new(&runtime, OPEN_FILES);
        let mut task = Self {
            job: job.clone(),
            format,
            runtime,
            partition,
            attempt: uuid::Uuid::new_v4().to_string(),
            keys: KeyTable::new(&key_types)?,
            targets: HashMap::default(),
            counts: HashMap::default(),
            started: 0,
            finished: Vec::new(),
        };
        task.write_all(coalesce(batches, if key_types.is_empty() { 1 } else { DEALT_ROWS }), Some(&mut later)).await?;
        for spool in later.spools.into_iter().filter(|spool| spool.rows > 0) {
            task.write_all(coalesce(spool.stream(), DEALT_ROWS), None).await?;
        }
        // As in Spark, the first partition leaves a file even when it has no rows, to carry the schema.
        if partition == 0 && task.started == 0 && key_types.is_empty() && job.staging.is_some() {
            task.create(&Target::default()).and_then(|file| task.finish(file)).map_err(|cause| job.failure(&cause))?;
        }
        Ok(task.finished)
    }

    async fn write_all(&mut self, mut batches: Batches, mut later: Option<&mut SpoolWriter>) -> Result<()> {
        let (job, room) = (self.job.clone(), self.runtime.budget().reservation("files being written"));
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                let written =
                    self.write(&batch, later.as_deref_mut()).and_then(|()| self.shed(self.runtime.worker_bytes()));
                room.resize(written.map_err(|cause| job.failure(&cause))?);
            }
        }
        let open = std::mem::take(&mut self.targets).into_iter().sorted_by_key(|(id, _)| *id);
        open.filter_map(|(_, target)| target.open)
            .try_for_each(|file| self.finish(file))
            .map_err(|cause| job.failure(&cause))
    }

    fn write(&mut self, batch: &RecordBatch, later: Option<&mut SpoolWriter>) -> Result<()> {
        let places = self.job.keys.iter().map(|(place, _)| *place).chain(self.job.bucket);
        let (keys, mut ids) = (places.map(|place| batch.column(place).clone()).collect_vec(), Vec::new());
        self.keys.intern(&keys, batch.num_rows(), &mut ids)?;
        let mut written = self.keys.count();
        if let Some(later) = later.filter(|_| written > OPEN_FILES) {
            written = OPEN_FILES;
            let spool = |id: &u32| if (*id as usize) < OPEN_FILES { u32::MAX } else { id % OPEN_FILES as u32 };
            later.scatter(batch, &ids.iter().map(spool).collect::<Vec<_>>())?;
        }
        let (starts, order) = order_by_group(&ids, written);
        let (mut stored, order) = (batch.project(&self.job.stored)?, UInt32Array::from(order));
        if !ids.is_sorted() {
            stored = take_record_batch(&stored, &order)?;
        }
        for (id, ends) in starts.windows(2).enumerate().filter(|(_, ends)| ends[0] < ends[1]) {
            let mut target = match self.targets.remove(&id) {
                Some(target) => target,
                None => self.target_for(&keys, order.value(ends[0] as usize) as usize)?,
            };
            self.append(&mut target, stored.slice(ends[0] as usize, (ends[1] - ends[0]) as usize))?;
            self.targets.insert(id, target);
        }
        Ok(())
    }

    fn target_for(&self, keys: &[ArrayRef], row: usize) -> Result<Target> {
        let mut partition = keys.iter().map(|key| value_at(key, row)).collect_vec();
        let (bucket, mut folder) = (self.job.bucket.and_then(|_| partition.pop()?.as_int()), String::new());
        for (value, (_, field)) in partition.iter().zip(&self.job.keys) {
            let text = |value| value_to_string(value, &field.data_type, Style::Ansi, &self.job.settings.zone);
            let text = Some(value).filter(|value| !value.is_null()).map(text).transpose()?;
            folder.extend([&partition_folder(&field.name, text.as_deref()), "/"]);
        }
        Ok(Target { folder, partition, bucket, open: None })
    }

    fn create(&mut self, target: &Target) -> Result<Filling> {
        let (job, count) = (&self.job, self.counts.entry((target.folder.clone(), target.bucket)).or_default());
        let separator = match target.bucket {
            Some(bucket) => format!("_{bucket:05}."),
            None => if job.keys.is_empty() { "-" } else { "." }.into(),
        };
        let id = if job.staging.is_some() { &job.id } else { &self.attempt };
        let path = format!("{}part-{:05}-{id}{separator}c{count:03}{}", target.folder, self.partition, job.suffix);
        let staged = format!("{}-{}", self.attempt, self.started);
        let file = match &job.staging {
            Some(staging) => staging.join(&staged).create()?,
            None => job.folder.join(&target.folder).create_folder().and_then(|()| job.folder.join(&path).create())?,
        };
        (*count, self.started) = (*count + 1, self.started + 1);
        let file = Lent(Arc::new(Mutex::new(Some(file))));
        let written = WrittenFile { path, staged, partition: target.partition.clone(), ..WrittenFile::default() };
        Ok(Filling { writer: self.format.writer(Box::new(file.clone()), &job.fields)?, file, written })
    }

    fn finish(&mut self, Filling { mut writer, file, mut written }: Filling) -> Result<()> {
        if self.job.staging.is_none() {
            written.columns = writer.summaries()?;
        }
        writer.finish()?;
        written.length = file.0.lock().take().ok_or_else(|| internal!("A file was finished twice."))?.finish()?;
        self.finished.push(written);
        Ok(())
    }

    fn append(&mut self, target: &mut Target, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            let mut file = target.open.take().map_or_else(|| self.create(target), Ok)?;
            let rows = batch.num_rows().min(self.job.most_rows - file.written.rows);
            file.writer.write(&batch.slice(0, rows))?;
            (batch, file.written.rows) = (batch.slice(rows, batch.num_rows() - rows), file.written.rows + rows);
            if file.written.rows == self.job.most_rows {
                self.finish(file)?;
            } else {
                target.open = Some(file);
            }
        }
        Ok(())
    }

    /// Flushes the fullest files if they hold more than `most` bytes, and says how many they still hold.
    fn shed(&mut self, most: usize) -> Result<usize> {
        let mut writers: Vec<_> = self
            .targets
            .values_mut()
            .filter_map(|target| Some(&mut target.open.as_mut()?.writer))
            .map(|writer| (writer.held_bytes(), writer))
            .collect();
        let mut held: usize = writers.iter().map(|(bytes, _)| bytes).sum();
        if held > most {
            writers.sort_by_key(|(bytes, _)| *bytes);
            while held > most / 2
                && let Some((bytes, writer)) = writers.pop()
            {
                writer.flush()?;
                held -= bytes;
            }
        }
        Ok(held)
    }
}
