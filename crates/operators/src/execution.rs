//! Running a plan, as one stream of results or partition by partition.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_physical_plan::displayable;
use firesteel_logical::Logical;
use firesteel_types::{Literal, Result};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

use crate::lower::Lowering;
use crate::physical::Physical;
use crate::runtime::panic_error;
use crate::{Arrangement, Batches, Runtime};

/// What an `Observe` node measured.
#[derive(Clone, Debug)]
pub struct Observation {
    pub name: Arc<str>,
    pub plan_id: Option<i64>,
    pub metrics: Vec<(Arc<str>, Literal)>,
}

/// Fills while the plan runs.
#[derive(Clone, Debug, Default)]
pub struct Observations(Arc<Mutex<Vec<Observation>>>);

impl Observations {
    pub fn take(&self) -> Vec<Observation> {
        std::mem::take(&mut self.0.lock())
    }

    pub(crate) fn report(&self, observation: Observation) {
        self.0.lock().push(observation);
    }
}

/// How a prepared plan is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitions {
    /// As Spark would, because users will see them.
    Observed,
    /// As is fastest, but so that [`Prepared::groups`] can tell how Spark would.
    Grouped,
    /// As is fastest.
    Any,
}

/// A plan's rows in order, in the inside form. Any executor may poll it. Dropping it stops all work.
pub struct Execution {
    batches: Batches,
    pub observations: Observations,
}

impl Stream for Execution {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

/// A lowered plan, each of whose partitions may be run once.
pub struct Prepared {
    physical: Physical,
    pub observations: Observations,
}

impl Runtime {
    /// Runs an optimized plan. No work starts before the first poll.
    pub fn execute(self: &Arc<Self>, plan: &Logical) -> Result<Execution> {
        let Prepared { physical, observations } = self.prepare(plan, Partitions::Any)?;
        let input = &physical.input;
        // A tiny plan takes less time than waking another thread would.
        let batches = if physical.is_tiny() { input.run_all() } else { input.run_ahead(0..input.partitions()) };
        let caught = AssertUnwindSafe(batches).catch_unwind();
        let batches = caught.map(|outcome| outcome.unwrap_or_else(|panic| Err(panic_error(panic)))).boxed();
        Ok(Execution { batches, observations })
    }

    pub fn prepare(self: &Arc<Self>, plan: &Logical, partitions: Partitions) -> Result<Prepared> {
        let observations = Observations::default();
        let physical = Lowering::new(self, &observations).whole(plan, partitions != Partitions::Any)?;
        let physical = if partitions == Partitions::Observed { physical.observed() } else { physical };
        Ok(Prepared { physical, observations })
    }
}

impl Prepared {
    pub fn partitions(&self) -> usize {
        self.physical.input.partitions()
    }

    /// How many neighbouring partitions make up each one that users can observe.
    pub fn groups(&self) -> &[usize] {
        &self.physical.groups
    }

    /// About how many rows the plan reads.
    pub fn leaf_rows(&self) -> usize {
        self.physical.leaf_rows
    }

    pub fn arrangement(&self) -> Arrangement {
        self.physical.arrangement()
    }

    pub fn schema(&self) -> SchemaRef {
        self.physical.input.schema()
    }

    /// Whether a partition can be run without the others, any number of times, and always has the same rows.
    pub fn is_independent(&self) -> bool {
        self.physical.independent
    }

    /// Computes on the thread that polls it, so poll it in a task of the runtime.
    pub fn run(&self, partition: usize) -> Batches {
        self.physical.input.run(partition)
    }

    /// Does `work` for each partition on the runtime's threads, and gives the results in order.
    pub async fn for_each<T, F>(&self, work: impl Fn(usize, Batches) -> F + Send + Sync + 'static) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let input = self.physical.input.clone();
        self.physical.input.runtime.spawn(async move { input.on_each_partition(work).await }).await
    }

    /// The tree of operators, for `EXPLAIN`.
    pub fn describe(&self) -> String {
        displayable(self.physical.input.plan.as_ref()).indent(false).to_string()
    }
}
