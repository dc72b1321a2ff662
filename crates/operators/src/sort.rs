//! Sorting: runs are sorted in memory, spooled when they outgrow a worker's share, and merged by DataFusion.
//!
//! When only the first rows are wanted, a run is cut down to them as it grows, and its last key turns later rows away.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch, Scalar, UInt32Array};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;
use arrow::datatypes::SchemaRef;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool};
use datafusion_physical_expr::expressions::Column as ColumnAt;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use firesteel_expr::{Partition, Program, SortKey};
use firesteel_functions_aggregate::{comparable_rows, normalize};
use firesteel_types::arrow::batch_of;
use firesteel_types::{Result, internal};
use futures::{StreamExt, TryStreamExt, stream};

use crate::batches::{batch_bytes, compact_batch, concatenate, loose_batch, map_batches, produce, set_rows, take_rows};
use crate::operator::{Input, Operator, from_datafusion, to_datafusion};
use crate::ordering::{options_of, sorted_rows};
use crate::physical::Physical;
use crate::spool::Spool;
use crate::{BATCH_ROWS, Batches, Runtime};

/// Runs longer than this sort no faster for each row, and need more memory at once.
const RUN_BYTES: usize = 48 << 20;
/// Runs with no more rows than this in all are sorted again rather than merged.
const RESORT_ROWS: usize = 1 << 16;
/// What a merge holds of each run.
const MERGED_RUN_BYTES: usize = 1 << 20;

pub(crate) struct Sort {
    keys: Program,
    options: Vec<SortOptions>,
    global: bool,
    fetch: usize,
    schema: SchemaRef,
    runtime: Arc<Runtime>,
}

impl Physical {
    pub fn sort(self, keys: &[SortKey], global: bool, fetch: Option<usize>) -> Physical {
        let sorted = !global || self.partitions() == 1;
        if keys.is_empty() || (sorted && self.sorted.starts_with(keys)) {
            return self;
        }
        let sort = Sort {
            keys: self.program(keys.iter().map(|key| key.expr.clone()).collect()),
            options: keys.iter().map(options_of).collect(),
            global,
            fetch: fetch.unwrap_or(usize::MAX),
            schema: self.input.schema(),
            runtime: self.input.runtime.clone(),
        };
        let (columns, sorted) = (self.columns.clone(), keys.to_vec());
        Physical { sorted, ..if global { self.wide(sort, columns, 1) } else { self.narrow(sort, columns) } }
    }
}

/// Rows in order. Each batch has the keys after the input's columns.
enum Run {
    Memory(RecordBatch, Vec<u32>, MemoryReservation),
    Spooled(Spool),
}

impl Run {
    fn rows(&self) -> usize {
        match self {
            Self::Memory(_, order, _) => order.len(),
            Self::Spooled(spool) => spool.rows,
        }
    }

    fn stream(self) -> Batches {
        match self {
            Self::Spooled(spool) => spool.stream(),
            Self::Memory(batch, order, room) => {
                let (rows, order) = (order.len(), UInt32Array::from(order));
                let piece = move |start| {
                    let _held_until_read = &room;
                    take_rows(&batch, &order.slice(start, BATCH_ROWS.min(rows - start)))
                };
                stream::iter((0..rows).step_by(BATCH_ROWS).map(piece)).boxed()
            }
        }
    }
}

impl Operator for Sort {
    fn name(&self) -> &'static str {
        if self.fetch == usize::MAX { "Sort" } else { "TopK" }
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let input = inputs[0].clone();
        produce(move |mut out| async move {
            let runs = match self.global {
                true => input.on_each_core(true, |batches| self.clone().runs(batches, 0)).await?,
                false => vec![self.clone().runs(input.run(partition), partition).await?],
            };
            let mut sorted = self.combine(runs.into_iter().flatten().collect()).await?;
            while let Some(batch) = sorted.try_next().await? {
                let columns = batch.columns()[..self.schema.fields().len()].to_vec();
                out.emit(batch_of(&self.schema, columns, batch.num_rows())?).await;
            }
            Ok(())
        })
    }
}

impl Sort {
    /// Computed keys are stored after the columns; a key that is a column is not stored twice.
    fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let (mut stored, partition) = (batch.columns()[self.schema.fields().len()..].iter(), Partition::default());
        let frame = self.keys.frame(batch.columns(), batch.num_rows(), &partition);
        let key = |key: &firesteel_expr::Expr| match key.as_column() {
            Some(_) => frame.array(key),
            None => stored.next().cloned().ok_or_else(|| internal!("A sort key was lost.")),
        };
        self.keys.exprs().iter().map(key).collect()
    }

    fn with_keys(&self, batch: &RecordBatch, partition: &Partition) -> Result<RecordBatch> {
        let frame = self.keys.frame(batch.columns(), batch.num_rows(), partition);
        let computed = self.keys.exprs().iter().filter(|key| key.as_column().is_none()).map(|key| frame.array(key));
        loose_batch(batch.columns().iter().cloned().map(Ok).chain(computed).collect::<Result<_>>()?, batch.num_rows())
    }

    fn sort(&self, batches: Vec<RecordBatch>) -> Result<Option<Run>> {
        let Some(batch) = concatenate(batches)? else { return Ok(None) };
        let room = self.runtime.budget().reservation("a sort");
        room.grow(batch_bytes(&batch));
        let order = sorted_rows(&self.keys_of(&batch)?, &self.options, self.fetch)?;
        Ok(Some(Run::Memory(batch, order, room)))
    }

    async fn runs(self: Arc<Self>, mut input: Batches, partition: usize) -> Result<Vec<Run>> {
        let (partition, room) = (Partition::new(partition), self.runtime.budget().reservation("a sort"));
        let (mut runs, mut held, mut rows, mut worst) = (Vec::new(), Vec::new(), 0, None);
        while let Some(batch) = input.try_next().await? {
            let batch = self.no_worse_than(worst.as_ref(), self.with_keys(&batch, &partition)?)?;
            rows += batch.num_rows();
            room.grow(batch_bytes(&batch) + 24 * batch.num_rows());
            held.push(compact_batch(&batch)?);
            let is_full = room.size() > self.runtime.worker_bytes().min(RUN_BYTES);
            if !is_full && rows < self.fetch.saturating_mul(2).max(BATCH_ROWS) {
                continue;
            }
            room.free();
            rows = 0;
            match self.sort(std::mem::take(&mut held))? {
                Some(Run::Memory(batch, order, _)) if !is_full && !order.is_empty() => {
                    let best = compact_batch(&take_rows(&batch, &order.into())?)?;
                    rows = best.num_rows();
                    room.grow(batch_bytes(&best));
                    worst = Some(self.keys_of(&best.slice(rows - 1, 1))?.swap_remove(0));
                    held.push(best);
                }
                Some(run) => runs.push(Run::Spooled(Spool::of(run.stream(), self.runtime.clone()).await?)),
                None => {}
            }
        }
        runs.extend(self.sort(held)?);
        Ok(runs)
    }

    fn no_worse_than(&self, worst: Option<&ArrayRef>, batch: RecordBatch) -> Result<RecordBatch> {
        let comparable = |worst: &&ArrayRef| worst.logical_null_count() == 0 && !worst.data_type().is_nested();
        let Some(worst) = worst.filter(comparable) else { return Ok(batch) };
        let compare = if self.options[0].descending { cmp::gt_eq } else { cmp::lt_eq };
        let (within, valid) =
            compare(&normalize(&self.keys_of(&batch)?[0])?, &Scalar::new(normalize(worst)?))?.into_parts();
        take_rows(&batch, &set_rows(&valid.map(|valid| &within | &!valid.inner()).unwrap_or(within)))
    }

    async fn combine(self: &Arc<Self>, mut runs: Vec<Run>) -> Result<Batches> {
        if runs.len() > 1 && runs.iter().map(Run::rows).sum::<usize>() <= RESORT_ROWS {
            let batches = stream::iter(runs).flat_map(Run::stream).try_collect().await?;
            runs = self.sort(batches)?.into_iter().collect();
        }
        let width = (self.runtime.worker_bytes() / MERGED_RUN_BYTES * 2).clamp(8, 256);
        while runs.len() > width {
            let mut longer = Vec::new();
            while !runs.is_empty() {
                let merged = self.merge(runs.drain(..width.min(runs.len())).collect()).await?;
                longer.push(Run::Spooled(Spool::of(merged, self.runtime.clone()).await?));
            }
            runs = longer;
        }
        self.merge(runs).await
    }

    /// Merges by one more column, which holds the keys as bytes in Spark's order.
    async fn merge(self: &Arc<Self>, mut runs: Vec<Run>) -> Result<Batches> {
        runs.retain(|run| run.rows() > 0);
        if runs.len() < 2 {
            return Ok(stream::iter(runs).flat_map(Run::stream).boxed());
        }
        let empty = self.with_keys(&RecordBatch::new_empty(self.schema.clone()), &Partition::default())?;
        let (schema, width) = (self.with_bytes(&empty)?.schema(), empty.num_columns());
        let keyed = |run: Run| {
            let sort = self.clone();
            to_datafusion(map_batches(run.stream(), move |batch| sort.with_bytes(&batch)), schema.clone())
        };
        let by_bytes = LexOrdering::from([PhysicalSortExpr::new_default(Arc::new(ColumnAt::new("key", width)))]);
        // A merge holds a batch or two of each run and cannot spill, so it is never refused.
        let unbounded: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merged = StreamingMergeBuilder::new()
            .with_streams(runs.into_iter().map(keyed).collect())
            .with_schema(schema.clone())
            .with_expressions(&by_bytes)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(BATCH_ROWS)
            .with_round_robin_tie_breaker(false)
            .with_reservation(MemoryConsumer::new("a merge").register(&unbounded))
            .build()
            .map_err(|cause| from_datafusion(&cause))?;
        let batches = merged.map_err(|cause| from_datafusion(&cause)).boxed();
        Ok(map_batches(batches, move |batch| loose_batch(batch.columns()[..width].to_vec(), batch.num_rows())))
    }

    fn with_bytes(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let bytes: BinaryArray = comparable_rows(&self.keys_of(batch)?, &self.options)?.try_into_binary()?;
        loose_batch(batch.columns().iter().cloned().chain([Arc::new(bytes) as ArrayRef]).collect(), batch.num_rows())
    }
}
