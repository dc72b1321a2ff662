//! Rows that are at hand, or counted out.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use firesteel_expr::Column;
use firesteel_types::arrow::batch_of;
use futures::{StreamExt, stream};

use crate::batches::{BATCH_ROWS, Batches, slices};
use crate::lower::Lowering;
use crate::operator::{Input, Operator};
use crate::physical::{Physical, even_groups, schema_for};
use crate::spool::Spool;

/// Partitions of about this size keep all cores busy to the end.
const PARTITION_ROWS: usize = 16 * BATCH_ROWS;
const MOST_PIECES: usize = 64;

pub(crate) struct Leaf<F>(pub &'static str, pub F);

impl<F: Fn(usize) -> Batches + Send + Sync + 'static> Operator for Leaf<F> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn run(self: Arc<Self>, partition: usize, _: &[Input]) -> Batches {
        self.1(partition)
    }
}

/// The rows of one of `parts` partitions, as Spark cuts them.
fn share_of(rows: i128, partition: usize, parts: usize) -> std::ops::Range<i128> {
    rows * partition as i128 / parts as i128..rows * (partition as i128 + 1) / parts as i128
}

impl Lowering {
    pub fn values(&self, batch: &RecordBatch, columns: &[Column], observed: bool) -> Physical {
        let (batch, rows) = (batch.clone(), batch.num_rows());
        let parts = if observed || rows > BATCH_ROWS { rows.clamp(1, self.runtime.parallelism()) } else { 1 };
        let run = move |partition| {
            let share = share_of(rows as i128, partition, parts);
            stream::iter(slices(batch.slice(share.start as usize, (share.end - share.start) as usize)).map(Ok)).boxed()
        };
        Physical::leaf(Leaf("Values", run), columns.to_vec(), vec![1; parts], rows, &self.runtime)
    }

    pub fn range(&self, start: i64, end: i64, step: i64, partitions: Option<usize>, column: &Column) -> Physical {
        let (span, stride) =
            ((i128::from(end) - i128::from(start)) * i128::from(step.signum()), i128::from(step).abs().max(1));
        let (rows, parts) =
            ((span.max(0) + stride - 1) / stride, partitions.unwrap_or(self.runtime.parallelism()).max(1));
        let count = usize::try_from(rows).unwrap_or(usize::MAX);
        let pieces = (count / parts / PARTITION_ROWS).clamp(1, MOST_PIECES);
        let schema = schema_for(std::slice::from_ref(column));
        let run = move |partition| {
            let (share, schema) = (share_of(rows, partition, parts * pieces), schema.clone());
            let batch = move |first: i128| {
                let length = (share.end - first).min(BATCH_ROWS as i128) as i64;
                let first = start.wrapping_add((first as i64).wrapping_mul(step));
                let values: Vec<i64> = (0..length).map(|index| first.wrapping_add(index.wrapping_mul(step))).collect();
                batch_of(&schema, vec![Arc::new(Int64Array::from(values))], length as usize)
            };
            stream::iter((share.start..share.end).step_by(BATCH_ROWS).map(batch)).boxed()
        };
        Physical::leaf(
            Leaf("Range", run),
            vec![column.clone()],
            even_groups(parts * pieces, parts),
            count,
            &self.runtime,
        )
    }

    pub fn fed(&self, feed: Feed, columns: &[Column]) -> Physical {
        let Feed { rows, open } = feed;
        Physical::leaf(Leaf("Previous", move |_| open()), columns.to_vec(), vec![1], rows, &self.runtime)
    }
}

/// The rows that a `Previous` node stands for.
#[derive(Clone)]
pub(crate) struct Feed {
    pub rows: usize,
    pub open: Arc<dyn Fn() -> Batches + Send + Sync>,
}

impl From<Spool> for Feed {
    fn from(spool: Spool) -> Self {
        Self { rows: spool.rows, open: Arc::new(move || spool.clone().stream()) }
    }
}
