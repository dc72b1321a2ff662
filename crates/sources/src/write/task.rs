//! Writes one partition's rows, to one file or to one for each value of the partition columns.

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use firesteel_expr::text::{Style, value_to_string};
use firesteel_functions_aggregate::order_by_group;
use firesteel_operators::{BATCH_ROWS, Batches, KeyTable, Runtime};
use firesteel_types::arrow::value_at;
use firesteel_types::{Field, Result, Zone};
use futures::TryStreamExt;

use super::staging::Staging;
use crate::format::{Format, Writer};
use crate::partitions::partition_folder;

/// Rows dealt out at a time, so that each file gets a worthwhile share.
const DEALT_ROWS: usize = 8 * BATCH_ROWS;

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
    targets: Vec<Target>,
    files: usize,
}

impl Task {
    /// Gives the number of rows.
    pub async fn run(job: Arc<Job>, partition: usize, mut batches: Batches) -> Result<usize> {
        let key_types: Vec<_> = job.keys.iter().map(|(_, field)| field.data_type.to_arrow()).collect();
        let mut task =
            Self { job: job.clone(), partition, keys: KeyTable::new(&key_types)?, targets: Vec::new(), files: 0 };
        let failed = |cause: firesteel_types::Error| job.staging.failure(&cause.message());
        let (budget, mut held, mut rows) = (job.runtime.budget(), Vec::<RecordBatch>::new(), 0);
        let room = budget.reservation("files being written");
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            held.push(batch);
            if job.keys.is_empty() || held.iter().map(RecordBatch::num_rows).sum::<usize>() >= DEALT_ROWS {
                task.write(std::mem::take(&mut held)).map_err(failed)?;
                room.resize(task.shed(budget.limit() / (8 * job.runtime.cores())).map_err(failed)?);
            }
        }
        task.write(held).and_then(|()| task.finish()).map_err(failed)?;
        Ok(rows)
    }

    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let batch = match &batches[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            [first, ..] => concat_batches(first.schema_ref(), &batches)?,
        };
        let (keys, mut ids): (Vec<ArrayRef>, _) =
            (self.job.keys.iter().map(|(place, _)| batch.column(*place).clone()).collect(), Vec::new());
        self.keys.intern(&keys, batch.num_rows(), &mut ids)?;
        let (starts, order) = order_by_group(&ids, self.keys.count());
        let (mut stored, order) = (batch.project(&self.job.stored)?, UInt32Array::from(order));
        if !ids.is_sorted() {
            stored = take_record_batch(&stored, &order)?;
        }
        for (id, ends) in starts.windows(2).enumerate().filter(|(_, ends)| ends[0] < ends[1]) {
            if id == self.targets.len() {
                self.targets.push(Target {
                    folder: self.folder_for(&keys, order.value(ends[0] as usize) as usize)?,
                    writer: None,
                    rows: 0,
                });
            }
            self.append(id, stored.slice(ends[0] as usize, (ends[1] - ends[0]) as usize))?;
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
        let buffered = if self.files < 256 { 128 << 10 } else { 8 << 10 };
        job.format.writer(Box::new(BufWriter::with_capacity(buffered, Appended(path))), &job.fields)
    }

    fn append(&mut self, id: usize, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            let mut writer =
                self.targets[id].writer.take().map_or_else(|| self.create(self.targets[id].folder.clone()), Ok)?;
            let target = &mut self.targets[id];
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
            .iter_mut()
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

    /// As in Spark, the first partition leaves a file even when it has no rows, to carry the schema.
    fn finish(mut self) -> Result<()> {
        if self.partition == 0 && self.files == 0 && self.job.keys.is_empty() {
            return self.create(self.job.staging.new_files())?.finish();
        }
        self.targets.into_iter().filter_map(|target| target.writer).try_for_each(|writer| writer.finish())
    }
}
