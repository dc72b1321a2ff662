//! The operators that keep state. Each is a routine over fixed hash partitions, so it runs wherever plans run.
//!
//! A task opens the version of its partition that the last batch committed, and saves a new one under a name of its
//! own. Its last row reports that name in an extra column. The driver commits the names that it is told, so a task
//! that fails or runs twice leaves nothing but a file that is later removed.

mod accumulators;
mod aggregate;
mod deduplicate;
mod join;
mod keyed;
mod sessions;

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType as ArrowType, SchemaRef, TimestampMicrosecondType};
use firesteel_logical::{Clock, Packed, Routine, RoutineBatches};
use firesteel_operators::{BATCH_ROWS, Batches, KeyTable, Output, Runtime, coalesce, produce};
use firesteel_state::{NEVER, RowReader, RowWriter, Store};
use firesteel_storage::Location;
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Result, internal};
use futures::{StreamExt, TryStreamExt, future};
use serde::{Deserialize, Serialize};

pub(crate) use accumulators::{Accumulators, StoredCall};
pub(crate) use aggregate::Aggregation;
pub(crate) use deduplicate::Deduplication;
pub(crate) use join::{JoinSide, StreamJoin};
pub(crate) use keyed::KeyedState;

/// Rows are taken this many at a time, so that a key that repeats among them is looked up once.
const CHUNK_ROWS: usize = 8 * BATCH_ROWS;

type Unpack = fn(&Packed, &Arc<Runtime>) -> Result<Arc<dyn Routine>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    Aggregate(Aggregation),
    Deduplicate(Deduplication),
    Limit(u64),
    Join(StreamJoin),
    Keyed(KeyedState),
}

impl Operation {
    /// As Spark's progress reports name it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Aggregate(Aggregation { session: Some(_), .. }) => "sessionWindowStateStoreSaveExec",
            Self::Aggregate(_) => "stateStoreSave",
            Self::Deduplicate(Deduplication { lifetime: Some(1..), .. }) => "dedupeWithinWatermark",
            Self::Deduplicate(_) => "dedupe",
            Self::Limit(_) => "globalLimit",
            Self::Join(_) => "symmetricHashJoin",
            Self::Keyed(_) => "applyInPandasWithState",
        }
    }

    /// The clock whose passing may give it something to do in a batch with no rows.
    pub fn clock(&self) -> Clock {
        let expires = match self {
            Self::Aggregate(aggregation) => aggregation.time.is_some(),
            Self::Deduplicate(deduplication) => deduplication.time.is_some(),
            Self::Limit(_) => false,
            Self::Join(join) => join.sides.iter().any(|side| side.expiry.is_some()),
            Self::Keyed(keyed) => return keyed.clock,
        };
        if expires { Clock::EventTime } else { Clock::None }
    }
}

/// A batch as an operator sees it. Times are microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub batch: u64,
    /// Rows no later than this are dropped. It is the last batch's watermark, so what an operator below gives in
    /// this batch is never late.
    pub late: i64,
    /// State no later than this is finished.
    pub watermark: i64,
    pub now: i64,
}

/// What one partition did in one batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub partition: usize,
    pub version: Option<String>,
    pub rows: u64,
    pub updated: u64,
    pub removed: u64,
    pub late: u64,
    pub memory_bytes: u64,
    pub save_millis: u64,
    /// No key expires before this.
    pub next_expiry: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub operation: Arc<Operation>,
    /// The last is the report's.
    pub output: Vec<DataType>,
    pub folder: Location,
    /// For each partition, the version to build on.
    pub versions: Vec<Option<String>>,
    pub moment: Moment,
}

#[derive(Clone, Debug)]
pub struct Stateful {
    /// Its place among the query's stateful operators.
    pub(crate) number: usize,
    pub(crate) assignment: Assignment,
    /// The user's, if there is one.
    pub(crate) function: Option<Arc<dyn Routine>>,
    pub(crate) runtime: Arc<Runtime>,
}

impl Stateful {
    pub const KIND: &str = "stream state";

    pub fn unpack(packed: &Packed, runtime: &Arc<Runtime>, unpack_function: Unpack) -> Result<Arc<dyn Routine>> {
        let (number, assignment, function): (usize, Assignment, Option<Packed>) = packed.open()?;
        let unpack = |mut function: Packed| {
            function.attachments.clone_from(&packed.attachments);
            unpack_function(&function, runtime)
        };
        Ok(Arc::new(Self { number, assignment, function: function.map(unpack).transpose()?, runtime: runtime.clone() }))
    }

    async fn work(self, inputs: Vec<Batches>, partition: usize, out: Output) -> Result<()> {
        let Assignment { operation, output, folder, versions, moment } = self.assignment;
        let version =
            versions.get(partition).ok_or_else(|| internal!("A stream's state has no partition {partition}."))?;
        let store = Store::open(&folder.join(partition.to_string()), version.as_deref(), &self.runtime)?;
        let mut task =
            Task { store, moment, report: Report { partition, ..Report::default() }, schema: schema_of(&output), out };
        let has_rows = |batch: &RecordBatch| future::ready(batch.num_rows() > 0);
        let mut inputs = inputs.into_iter().map(|input| coalesce(input, CHUNK_ROWS).try_filter(has_rows).boxed());
        let mut input = || inputs.next().ok_or_else(|| internal!("`{}` lacks an input.", operation.name()));
        let mut rows = None;
        match &*operation {
            Operation::Aggregate(aggregation) => aggregation.run(input()?, &mut task).await?,
            Operation::Deduplicate(deduplication) => deduplication.run(input()?, &mut task).await?,
            Operation::Limit(most) => deduplicate::limit(*most, input()?, &mut task).await?,
            Operation::Join(join) => rows = Some(join.run([input()?, input()?], &mut task).await?),
            Operation::Keyed(keyed) => {
                let function = self.function.ok_or_else(|| internal!("A keyed operator has no function."))?;
                keyed.run(input()?, input().ok(), &*function, &self.runtime, &mut task).await?;
            }
        }
        task.finish(rows).await
    }
}

impl Routine for Stateful {
    fn name(&self) -> &str {
        self.assignment.operation.name()
    }

    fn identity(&self) -> u64 {
        let Assignment { folder, versions, moment, .. } = &self.assignment;
        foldhash::quality::FixedState::default().hash_one((folder, versions, moment.batch, moment.now))
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, input: RoutineBatches, partition: usize) -> RoutineBatches {
        self.zip(vec![input], partition)
    }

    fn zip(&self, inputs: Vec<RoutineBatches>, partition: usize) -> RoutineBatches {
        let routine = self.clone();
        produce(move |out| routine.work(inputs, partition, out))
    }

    fn pack(&self) -> Result<Option<Packed>> {
        let function = match self.function.as_ref().map(|function| function.pack()).transpose()? {
            Some(None) => return Ok(None),
            function => function.flatten(),
        };
        let mut packed = Packed::new(Self::KIND, &(self.number, &self.assignment, &function))?;
        packed.attachments = function.map(|function| function.attachments).unwrap_or_default();
        Ok(Some(packed))
    }

    fn home(&self) -> Option<u64> {
        Some(foldhash::quality::FixedState::default().hash_one(&self.assignment.folder))
    }
}

/// One partition's work in one batch.
struct Task {
    store: Store,
    moment: Moment,
    report: Report,
    schema: SchemaRef,
    out: Output,
}

impl Task {
    async fn emit(&mut self, mut columns: Vec<ArrayRef>, rows: usize) -> Result<()> {
        if rows > 0 {
            columns.push(new_null_array(&ArrowType::Utf8View, rows));
            self.out.emit(batch_of(&self.schema, columns, rows)?).await;
        }
        Ok(())
    }

    /// Without the rows whose event time, in the column at this place, is late.
    fn drop_late(&mut self, batch: RecordBatch, place: Option<usize>) -> Result<RecordBatch> {
        let Some(place) = place else { return Ok(batch) };
        let kept: Vec<bool> = times_of(batch.column(place)).iter().map(|time| *time > self.moment.late).collect();
        let kept = filter_record_batch(&batch, &BooleanArray::from(kept))?;
        self.report.late += (batch.num_rows() - kept.num_rows()) as u64;
        Ok(kept)
    }

    fn forget_expired(&mut self) -> Result<()> {
        while self.store.take_expired(self.moment.watermark)?.is_some() {
            self.report.removed += 1;
        }
        Ok(())
    }

    /// `rows` is how many the state holds, if that is not the number of its keys.
    async fn finish(mut self, rows: Option<u64>) -> Result<()> {
        let started = std::time::Instant::now();
        let saved = self.store.save(self.moment.batch)?;
        let report = Report {
            version: saved.name,
            rows: rows.unwrap_or(saved.keys as u64),
            memory_bytes: saved.memory_bytes as u64,
            save_millis: started.elapsed().as_millis() as u64,
            next_expiry: saved.next_expiry,
            ..self.report
        };
        let mut columns: Vec<_> =
            self.schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        columns.pop();
        columns
            .push(Arc::new(StringViewArray::from(vec![serde_json::to_string(&report).map_err(std::io::Error::from)?])));
        self.out.emit(batch_of(&self.schema, columns, 1)?).await;
        Ok(())
    }
}

/// Each row's event time: a timestamp, or a window's end. One that is null is never reached.
fn times_of(column: &ArrayRef) -> Vec<i64> {
    let times =
        column.as_struct_opt().map_or(column, |window| window.column(1)).as_primitive::<TimestampMicrosecondType>();
    (0..column.len())
        .map(|row| if column.is_valid(row) && times.is_valid(row) { times.value(row) } else { NEVER })
        .collect()
}

fn take_all(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(take(column, rows, None)?)).collect()
}

fn reader_for(types: &[DataType]) -> Result<RowReader> {
    RowReader::new(&types.iter().map(DataType::to_arrow).collect::<Vec<_>>())
}

/// Writes keys so that equal ones have equal bytes.
fn key_writer(columns: &[ArrayRef]) -> Result<RowWriter> {
    RowWriter::new(&columns.iter().map(firesteel_functions_aggregate::normalize).collect::<Result<Vec<_>>>()?)
}

/// The different keys among some rows.
struct Keys {
    /// Each row's.
    ids: Vec<u32>,
    count: usize,
    /// A row for each key.
    columns: Vec<ArrayRef>,
    writer: RowWriter,
}

impl Keys {
    /// With no columns there is one key, even for no rows.
    fn of(columns: &[ArrayRef], rows: usize) -> Result<Self> {
        let (mut ids, mut count, mut distinct) = (vec![0; rows], 1, Vec::new());
        if !columns.is_empty() {
            let mut table = KeyTable::new(columns.iter().map(|column| column.data_type()))?;
            table.intern(columns, rows, &mut ids)?;
            (count, distinct) = (table.count(), table.finish()?);
        }
        Ok(Self { ids, count, writer: key_writer(&distinct)?, columns: distinct })
    }
}
