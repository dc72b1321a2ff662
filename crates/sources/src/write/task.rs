//! Writes one partition's rows, to one file or to one for each value of the partition columns.

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use firesteel_expr::text::{Style, value_to_string};
use firesteel_functions_aggregate::order_by_group;
use firesteel_operators::{BATCH_ROWS, Batches, KeyTable, Runtime, SpoolWriter, coalesce};
use firesteel_types::arrow::value_at;
use firesteel_types::{Error, Field, Result, Zone};
use foldhash::HashMap;
use futures::TryStreamExt;

use super::staging::Staging;
use crate::format::{Format, Writer};
use crate::partitions::partition_folder;

/// Rows dealt out at a time, so that each file gets a worthwhile share.
const DEALT_ROWS: usize = 8 * BATCH_ROWS;
/// The rows of keys after this many wait in as many spools, so that few files are being filled at a time.
const OPEN_FILES: usize = 64;

pub(super) struct Job {
    pub format: Arc<dyn Format>,
    pub suffix: String,
    pub staging: Staging,
    /// The partition columns, each with its place in a batch.
    pub keys: Vec<(usize, Field)>,
    /// The places of the columns that go in the files, which are `fields`.
    pub stored: Vec<usize>,
    pub fields: Vec<Field>,
    pub most_rows: usize,
    pub zone: Zone,
    pub runtime: Arc<Runtime>,
}

impl Job {
    fn failure(&self, cause: &Error) -> Error {
        self.staging.failure(&cause.message())
    }
}

/// A file that is open only while it is written to, so that a task may have any number of them.
struct Appended(PathBuf);

impl Write for Appended {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        OpenOptions::new().append(true).open(&self.0)?.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// One folder's file, and how many rows it has.
struct Target {
    folder: PathBuf,
    writer: Option<Box<dyn Writer>>,
    rows: usize,
}

pub(super) struct Task {
    job: Arc<Job>,
    partition: usize,
    keys: KeyTable,
    /// By the id of their key.
    targets: HashMap<usize, Target>,
    files: usize,
}

impl Task {
    /// Gives the number of rows.
    pub async fn run(job: Arc<Job>, partition: usize, batches: Batches) -> Result<usize> {
        let key_types: Vec<_> = job.keys.iter().map(|(_, field)| field.data_type.to_arrow()).collect();
        let mut task = Self {
            job: job.clone(),
            partition,
            keys: KeyTable::new(&key_types)?,
            targets: HashMap::default(),
            files: 0,
        };
        let mut later = SpoolWriter::new(&job.runtime, OPEN_FILES);
        let rows = task.write_all(batches, Some(&mut later)).await?;
        for spool in later.spools.into_iter().filter(|spool| spool.rows > 0) {
            task.write_all(spool.stream(), None).await?;
        }
        // As in Spark, the first partition leaves a file even when it has no rows, to carry the schema.
        if partition == 0 && rows == 0 && job.keys.is_empty() {
            task.create(job.staging.new_files())
                .and_then(|writer| writer.finish())
                .map_err(|cause| job.failure(&cause))?;
        }
        Ok(rows)
    }

    async fn write_all(&mut self, batches: Batches, mut later: Option<&mut SpoolWriter>) -> Result<usize> {
        let job = self.job.clone();
        let (mut batches, mut rows) = (coalesce(batches, if job.keys.is_empty() { 1 } else { DEALT_ROWS }), 0);
        let room = job.runtime.budget().reservation("files being written");
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                rows += batch.num_rows();
                let written =
                    self.write(&batch, later.as_deref_mut()).and_then(|()| self.shed(job.runtime.worker_bytes()));
                room.resize(written.map_err(|cause| job.failure(&cause))?);
            }
        }
        let mut writers = self.targets.drain().filter_map(|(_, target)| target.writer);
        writers.try_for_each(|writer| writer.finish()).map_err(|cause| job.failure(&cause))?;
        Ok(rows)
    }

    fn write(&mut self, batch: &RecordBatch, later: Option<&mut SpoolWriter>) -> Result<()> {
        let (keys, mut ids): (Vec<ArrayRef>, _) =
            (self.job.keys.iter().map(|(place, _)| batch.column(*place).clone()).collect(), Vec::new());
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
                None => Target {
                    folder: self.folder_for(&keys, order.value(ends[0] as usize) as usize)?,
                    writer: None,
                    rows: 0,
                },
            };
            self.append(&mut target, stored.slice(ends[0] as usize, (ends[1] - ends[0]) as usize))?;
            self.targets.insert(id, target);
        }
        Ok(())
    }

    fn folder_for(&self, keys: &[ArrayRef], row: usize) -> Result<PathBuf> {
        let mut folder = self.job.staging.new_files();
        for (key, (_, field)) in keys.iter().zip(&self.job.keys) {
            let value = Some(value_at(key, row)).filter(|value| !value.is_null());
            let text = value
                .map(|value| value_to_string(&value, &field.data_type, Style::Ansi, &self.job.zone))
                .transpose()?;
            folder.push(partition_folder(&field.name, text.as_deref()));
        }
        Ok(folder)
    }

    fn create(&mut self, folder: PathBuf) -> Result<Box<dyn Writer>> {
        let (job, separator) = (&self.job, if self.job.keys.is_empty() { '-' } else { '.' });
        std::fs::create_dir_all(&folder)?;
        // Two keys may share a folder, as null and the empty string do, and a full file is followed by another.
        let first = if job.keys.is_empty() { self.files } else { 0 };
        let named = |number| {
            folder.join(format!("part-{:05}-{}{separator}c{number:03}{}", self.partition, job.staging.id, job.suffix))
        };
        let path = (first..).map(named).find(|path| !path.exists()).unwrap_or_default();
        File::create_new(&path)?;
        self.files += 1;

        job.format.writer(Box::new(BufWriter::with_capacity(64 << 10, Appended(path))), &job.fields)
    }

    fn append(&mut self, target: &mut Target, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            let mut writer = target.writer.take().map_or_else(|| self.create(target.folder.clone()), Ok)?;
            let rows = batch.num_rows().min(self.job.most_rows - target.rows);
            writer.write(&batch.slice(0, rows))?;
            (batch, target.rows) =
                (batch.slice(rows, batch.num_rows() - rows), (target.rows + rows) % self.job.most_rows);
            if target.rows == 0 {
                writer.finish()?;
            } else {
                target.writer = Some(writer);
            }
        }
        Ok(())
    }

    /// Flushes the fullest files if they hold more than `most` bytes, and says how many they still hold.
    fn shed(&mut self, most: usize) -> Result<usize> {
        let mut writers: Vec<_> = self
            .targets
            .values_mut()
            .filter_map(|target| target.writer.as_mut())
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
