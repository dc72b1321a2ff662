//! Deals rows out to new partitions. Each keeps the order that its rows had in the input.

use std::sync::Arc;

use firesteel_expr::{Column, Expr, SortKey};
use firesteel_logical::Scheme;
use firesteel_types::{DataType, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt};
use parking_lot::Mutex;

use crate::Runtime;
use crate::batches::{BATCH_ROWS, Batches, coalesce};
use crate::operator::{Input, Operator};
use crate::physical::Physical;
use crate::route::{Route, Router};
use crate::spool::Spool;
use crate::workers::Once;

/// The rows in a bucket that sorts and groups within the processor's cache.
const BUCKET_ROWS: usize = 1 << 16;
const MOST_BUCKETS: usize = 256;
/// Past this many pairs of an input and an output partition, each core deals a run of inputs as one.
const MOST_SPOOLS: usize = 1 << 16;

struct Exchange {
    /// The limits of ranges are found once the rows are in.
    route: Route,
    columns: Vec<Column>,
    count: usize,
    /// Whether the ranges are the engine's own, and so may be fewer than the buckets.
    is_for_sort: bool,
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
        if let Route::Range(keys, _) = &self.route {
            return self.fill_ranges(keys, Spool::chain(input.spool().await?), &runtime).await;
        }
        let router = Arc::new(Router::new(self.route.clone(), &self.columns, count));
        let work = move |partition: usize, batches| router.clone().deal(batches, partition, runtime.clone());
        let writers = match self.route {
            Route::Hash(..) => input.on_each_core(true, |batches| work(0, batches)).await?,
            Route::Value(ref value) if input.partitions() * count > MOST_SPOOLS && !value.is_volatile() => {
                input.on_each_core(true, |batches| work(0, batches)).await?
            }
            _ => input.on_each_partition(work).await?,
        };
        Ok(Spool::chain_buckets(writers, count))
    }

    async fn fill_ranges(&self, keys: &[SortKey], rows: Spool, runtime: &Arc<Runtime>) -> Result<Vec<Spool>> {
        let ranges = if self.is_for_sort { (rows.rows / BUCKET_ROWS).clamp(1, self.count) } else { self.count };
        let mut buckets = vec![Spool::default(); self.count];
        if ranges == 1 {
            buckets[0] = rows;
            return Ok(buckets);
        }
        let cut = if self.is_for_sort { Route::steady_ranges } else { Route::ranges };
        let route = cut(keys, &self.columns, rows.clone(), ranges)?;
        let router = Arc::new(Router::new(route, &self.columns, ranges));
        let deal = |part| runtime.spawn(router.clone().deal(part, 0, runtime.clone()));
        let dealt = try_join_all(rows.streams(runtime.cores()).into_iter().map(deal)).await?;
        // Fewer ranges than buckets are spread over them, so that any run of buckets has its share.
        let dealt = Spool::chain_buckets(dealt, ranges).into_iter().enumerate();
        dealt.for_each(|(range, rows)| buckets[range * self.count / ranges] = rows);
        Ok(buckets)
    }
}

/// Columns such that rows which agree in them have the same value, or none. Equal floats need not: 0.0 and -0.0.
pub fn columns_that_settle(value: &Expr, columns: &[Column]) -> Vec<Expr> {
    let read = value.columns();
    let columns = columns.iter().filter(|column| read.contains(&column.id));
    let is_exact = |column: &Column| {
        !column.data_type.is_nested() && !matches!(column.data_type, DataType::Float | DataType::Double)
    };
    let settle = !value.is_volatile() && columns.clone().all(is_exact);
    if settle { columns.map(Column::expr).collect() } else { Vec::new() }
}

impl Physical {
    fn exchange(self, route: Route, count: usize, is_for_sort: bool) -> Self {
        let (columns, buckets) = (self.columns.clone(), Once::new(count));
        self.wide(Exchange { route, columns: columns.clone(), count, is_for_sort, buckets }, columns, count)
    }

    /// Sorts all rows, into partitions that follow each other. Many rows are first cut into ranges, which the cores
    /// sort apart, unless they may spill: runs that are merged go to disk only once.
    pub fn sort_in_ranges(self, keys: &[SortKey]) -> Self {
        let runtime = &self.input.runtime;
        let count = (self.leaf_rows / (2 * BUCKET_ROWS)).min(MOST_BUCKETS);
        let may_spill = self.leaf_rows.saturating_mul(32 * self.columns.len()) > runtime.budget().limit() / 4;
        if count < 2 || self.partitions() == 1 || runtime.cores() == 1 || may_spill || keys.is_empty() {
            return self.sort(keys, true, None);
        }
        self.exchange(Route::Range(keys.to_vec(), Vec::new()), count, true).sort(keys, false, None)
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
        Self { clustered: keys.to_vec(), ..self.exchange(Route::Hash(keys.to_vec(), 0), count, false) }
    }

    pub fn repartition(self, scheme: &Scheme, count: Option<usize>) -> Self {
        let count = count.unwrap_or(if self.is_tiny() { 1 } else { self.input.runtime.parallelism() }).max(1);
        let (route, clustered) = match scheme {
            _ if count == 1 => return self.coalesce(1),
            Scheme::ByValue(value) => (Route::Value(value.clone()), columns_that_settle(value, &self.columns)),
            Scheme::Range(keys) => (Route::Range(keys.clone(), Vec::new()), Vec::new()),
            Scheme::RoundRobin | Scheme::Coalesce | Scheme::Broadcast => (Route::RoundRobin, Vec::new()),
        };
        let input = if route == Route::RoundRobin { self.observed() } else { self };
        Self { groups: vec![1; count], clustered, ..input.exchange(route, count, false) }
    }
}
