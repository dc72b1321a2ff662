//! Deals rows out to new partitions. Each keeps the order that its rows had in the input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::Int32Type;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use firesteel_expr::{Column, Expr, Partition, Program, XorShift};
use firesteel_functions_aggregate::{comparable_rows, normalize};
use firesteel_logical::Scheme;
use firesteel_types::{DataType, Result};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use crate::Runtime;
use crate::batches::{BATCH_ROWS, Batches, coalesce, take_rows};
use crate::lower::key_exprs;
use crate::operator::{Input, Operator, from_datafusion};
use crate::ordering::options_of;
use crate::physical::Physical;
use crate::spool::{Spool, SpoolWriter};
use crate::workers::Once;

/// Rows scattered at a time, so that each bucket's piece is worth its overhead.
pub(crate) const SCATTER_ROWS: usize = 8 * BATCH_ROWS;
/// The rows in a bucket that sorts and groups within the processor's cache.
const BUCKET_ROWS: usize = 1 << 16;
const MOST_BUCKETS: usize = 256;
const SAMPLES_PER_RANGE: usize = 200;

/// Each row's bucket. Buckets of one `level` are split evenly by those of another.
pub(crate) fn buckets_of(keys: &[ArrayRef], rows: usize, buckets: usize, level: u64) -> Result<Vec<u32>> {
    let (keys, mut hashes) = (keys.iter().map(normalize).collect::<Result<Vec<_>>>()?, vec![0; rows]);
    create_hashes(&keys, &RandomState::with_seed(level), &mut hashes).map_err(|cause| from_datafusion(&cause))?;
    let bucket = |hash: &u64| (((hash.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) * buckets as u64) >> 32) as u32;
    Ok(hashes.iter().map(bucket).collect())
}

/// Writes each row to the spool that `route` names.
pub(crate) async fn scatter(
    batches: Batches,
    buckets: usize,
    runtime: Arc<Runtime>,
    mut route: impl FnMut(&RecordBatch) -> Result<Vec<u32>>,
) -> Result<Vec<Spool>> {
    let (mut batches, mut writer) = (coalesce(batches, SCATTER_ROWS), SpoolWriter::new(&runtime, buckets));
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > 0 {
            writer.scatter(&batch, &route(&batch)?)?;
        }
    }
    Ok(writer.spools)
}

enum Route {
    Hash(Program),
    Value(Program),
    RoundRobin,
    Range(Program, Vec<SortOptions>),
}

struct Exchange {
    route: Route,
    count: usize,
    buckets: Once<Mutex<Vec<Spool>>>,
}

impl Operator for Exchange {
    fn name(&self) -> &'static str {
        "Exchange"
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let buckets = self.buckets.get(self.clone().fill(inputs[0].clone()).map_ok(Mutex::new));
        let mine = buckets.map_ok(move |buckets| std::mem::take(&mut buckets.lock()[partition]).stream());
        coalesce(mine.try_flatten_stream().boxed(), BATCH_ROWS / 16)
    }
}

impl Exchange {
    async fn fill(self: Arc<Self>, input: Input) -> Result<Vec<Spool>> {
        let (count, runtime) = (self.count, input.runtime.clone());
        if let Route::Range(keys, options) = &self.route {
            let all = Spool::chain(input.spool().await?);
            let encode = |batch: &RecordBatch| comparable_rows(&keys.evaluate(batch, &Partition::default())?, options);
            let limits = range_limits(all.clone(), count, &encode)?;
            let place = |key: &[u8]| limits.partition_point(|limit| limit.as_slice() < key) as u32;
            let route = |batch: &RecordBatch| Ok(encode(batch)?.iter().map(|key| place(key.data())).collect());
            return scatter(all.stream(), count, runtime, route).await;
        }
        let is_hash = matches!(self.route, Route::Hash(_));
        let work = move |index: usize, batches| {
            let (exchange, partition) = (self.clone(), Partition::new(index));
            let mut turn = XorShift::new(index as i64).next_below(count as u32) as usize;
            scatter(batches, count, runtime.clone(), move |batch| exchange.route(batch, &partition, &mut turn))
        };
        let writers = match is_hash {
            true => input.on_each_core(true, |batches| work(0, batches)).await?,
            false => input.on_each_partition(work).await?,
        };
        Ok(Spool::chain_buckets(writers, count))
    }

    fn route(&self, batch: &RecordBatch, partition: &Partition, turn: &mut usize) -> Result<Vec<u32>> {
        let rows = batch.num_rows();
        Ok(match &self.route {
            Route::Hash(keys) => buckets_of(&keys.evaluate(batch, partition)?, rows, self.count, 0)?,
            Route::Value(value) => {
                let values = value.evaluate(batch, partition)?.swap_remove(0);
                let place = |value: Option<i32>| value.unwrap_or(0).rem_euclid(self.count as i32) as u32;
                values.as_primitive::<Int32Type>().iter().map(place).collect()
            }
            Route::RoundRobin | Route::Range(..) => {
                *turn += rows;
                (*turn - rows + 1..=*turn).map(|turn| (turn % self.count) as u32).collect()
            }
        })
    }
}

/// The greatest key of each range but the last, from an even sample.
fn range_limits(
    rows: Spool,
    count: usize,
    encode: &dyn Fn(&RecordBatch) -> Result<arrow::row::Rows>,
) -> Result<Vec<Vec<u8>>> {
    let (stride, mut keys) = (rows.rows.div_ceil(SAMPLES_PER_RANGE * count).max(1), Vec::new());
    for batch in rows.batches() {
        let batch = batch?;
        let sample = take_rows(&batch, &UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(stride)))?;
        keys.extend(encode(&sample)?.iter().map(|key| key.data().to_vec()));
    }
    keys.sort_unstable();
    let (sampled, ranges, mut limits) = (keys.len(), count.min(keys.len()), Vec::new());
    for (index, key) in keys.into_iter().enumerate() {
        let is_due = limits.len() + 1 < ranges && (index + 1) * ranges >= (limits.len() + 1) * sampled;
        if is_due && limits.last() != Some(&key) {
            limits.push(key);
        }
    }
    Ok(limits)
}

impl Physical {
    fn exchange(self, route: Route, count: usize) -> Self {
        let columns = self.columns.clone();
        self.wide(Exchange { route, count, buckets: Once::new(count) }, columns, count)
    }

    /// Puts rows that agree in `keys` in the same partition.
    pub fn cluster_by(self, keys: &[Expr]) -> Self {
        if self.partitions() > 1 && self.is_clustered_by(keys) {
            return self;
        }
        if self.is_tiny() {
            return self.regroup(&[]);
        }
        let count = (self.leaf_rows / BUCKET_ROWS).clamp(1, MOST_BUCKETS).next_multiple_of(self.input.runtime.cores());
        let route = Route::Hash(self.program(keys.to_vec()));
        Self { clustered: keys.to_vec(), ..self.exchange(route, count) }
    }

    pub fn repartition(self, scheme: &Scheme, count: Option<usize>) -> Self {
        let count = count.unwrap_or(if self.is_tiny() { 1 } else { self.input.runtime.cores() }).max(1);
        let route = match scheme {
            _ if count == 1 => return self.coalesce(1),
            Scheme::ByValue(value) => Route::Value(self.program(vec![value.clone()])),
            Scheme::Range(keys) => {
                Route::Range(self.program(key_exprs(keys).cloned().collect()), keys.iter().map(options_of).collect())
            }
            Scheme::RoundRobin | Scheme::Coalesce => Route::RoundRobin,
        };
        let clustered = if let Scheme::ByValue(value) = scheme { self.columns_that_settle(value) } else { Vec::new() };
        let input = if matches!(route, Route::RoundRobin) { self.observed() } else { self };
        Self { groups: vec![1; count], clustered, ..input.exchange(route, count) }
    }

    /// Columns such that rows which agree in them have the same value, or none. Equal floats need not: 0.0 and -0.0.
    fn columns_that_settle(&self, value: &Expr) -> Vec<Expr> {
        let (_, columns) = self.choose(&value.columns());
        let is_exact = |column: &Column| {
            !column.data_type.is_nested() && !matches!(column.data_type, DataType::Float | DataType::Double)
        };
        let settle = !value.is_volatile() && columns.iter().all(is_exact);
        if settle { columns.iter().map(Column::expr).collect() } else { Vec::new() }
    }
}
