//! Deals rows out to new partitions. Each keeps the order that its rows had in the input.

use std::sync::Arc;

use firesteel_expr::{Column, Expr};
use firesteel_logical::Scheme;
use firesteel_types::{DataType, Result};
use futures::{StreamExt, TryFutureExt};
use parking_lot::Mutex;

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
        let router = |route| Arc::new(Router::new(route, &self.columns, count));
        if let Route::Range(keys, _) = &self.route {
            let all = Spool::chain(input.spool().await?);
            let ranges = Route::ranges(keys, &self.columns, all.clone(), count)?;
            return router(ranges).deal(all.stream(), 0, runtime).await;
        }
        let router = router(self.route.clone());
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
    fn exchange(self, route: Route, count: usize) -> Self {
        let columns = self.columns.clone();
        self.wide(Exchange { route, columns: columns.clone(), count, buckets: Once::new(count) }, columns, count)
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
        Self { clustered: keys.to_vec(), ..self.exchange(Route::Hash(keys.to_vec(), 0), count) }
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
        Self { groups: vec![1; count], clustered, ..input.exchange(route, count) }
    }
}
