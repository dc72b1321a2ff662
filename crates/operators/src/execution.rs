//! Running a plan, as one stream of results or partition by partition.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_physical_plan::displayable;
use firesteel_events::Trace;
use firesteel_expr::{Column, ColumnId};
use firesteel_logical::Logical;
use firesteel_types::arrow::value_at;
use firesteel_types::{Literal, Result, internal};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::batches::produce;
use crate::leaves::Feed;
use crate::lower::Lowering;
use crate::physical::Physical;
use crate::runtime::panic_error;
use crate::traced::traced;
use crate::{Arrangement, Batches, JobContext, Meters, Runtime};

/// What an `Observe` node measured.
#[derive(Clone, Debug)]
pub struct Observation {
    pub name: Arc<str>,
    pub plan_id: Option<i64>,
    pub metrics: Vec<(Arc<str>, Literal)>,
}

impl Observation {
    /// Takes the metrics from the one row of an aggregate with these columns.
    pub fn measure(&mut self, names: &[Arc<str>], columns: &[Column], row: &RecordBatch) {
        let values = row.columns().iter().zip(columns);
        let values = values.map(|(array, column)| Literal::new(value_at(array, 0), column.data_type.clone()));
        self.metrics = names.iter().cloned().zip(values).collect();
    }
}

/// Fills while the plan runs.
#[derive(Clone, Debug, Default)]
pub struct Observations(Arc<Mutex<Vec<Observation>>>);

impl Observations {
    pub fn take(&self) -> Vec<Observation> {
        std::mem::take(&mut self.0.lock())
    }

    pub fn report(&self, observation: Observation) {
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
    pub trace: Arc<Trace>,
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

/// A cluster, as far as the runtime needs to know it.
pub trait Distributor: Send + Sync {
    fn parallelism(&self) -> usize;

    /// The plan's rows in order. No work starts before the first poll.
    fn execute(self: Arc<Self>, plan: &Logical, observations: &Observations) -> Batches;
}

/// The condition of a query that may succeed if it starts again, since what it read was lost and came back changed.
pub const INPUT_CHANGED: &str = "INPUT_LOST_AND_CHANGED";
const MOST_STARTS: usize = 4;

impl Runtime {
    /// Runs an optimized plan, on the cluster if there is one. No work starts before the first poll.
    pub fn execute(self: &Arc<Self>, plan: &Logical) -> Result<Execution> {
        let (runtime, plan, observations) = (self.clone(), plan.clone(), Observations::default());
        let reported = observations.clone();
        let start = move || match runtime.distributor() {
            Some(cluster) => Ok(cluster.execute(&plan, &reported)),
            None => runtime.execute_here(&plan, &reported),
        };
        let trace = Arc::<Trace>::default();
        let (mut batches, reported) = (JobContext::tracing(&trace).enter(&start)?, observations.clone());
        let restarting = produce(move |mut out| async move {
            let mut starts_left = MOST_STARTS - 1;
            loop {
                match batches.try_next().await {
                    Err(cause) if cause.condition() == INPUT_CHANGED && starts_left > 0 => {
                        reported.take();
                        (batches, starts_left) = (start()?, starts_left - 1);
                    }
                    next => {
                        let Some(batch) = next? else { return Ok(()) };
                        starts_left = 0;
                        out.emit(batch).await;
                    }
                }
            }
        });
        let caught = AssertUnwindSafe(restarting).catch_unwind();
        let batches = caught.map(|outcome| outcome.unwrap_or_else(|panic| Err(panic_error(panic)))).boxed();
        Ok(Execution { batches: traced(self.events().clone(), trace.clone(), batches), observations, trace })
    }

    pub fn execute_here(self: &Arc<Self>, plan: &Logical, observations: &Observations) -> Result<Batches> {
        let physical = Lowering::new(self, observations).whole(plan, false)?;
        let input = &physical.input;
        input.trace();
        // A tiny plan takes less time than waking another thread would.
        Ok(if physical.is_tiny() { input.run_all() } else { input.run_ahead(0..input.partitions()) })
    }

    /// Runs a plan on one core, with each of its `Previous` nodes standing for about `rows` rows of a stream.
    pub fn execute_over(
        self: &Arc<Self>,
        plan: &Logical,
        inputs: Vec<(ColumnId, Batches)>,
        rows: usize,
    ) -> Result<Batches> {
        let mut lowering = Lowering::new(self, &Observations::default());
        for (id, batches) in inputs {
            let (batches, twice) = (Mutex::new(Some(batches)), || Err(internal!("A stream was read twice.")));
            let open = move || batches.lock().take().unwrap_or_else(|| stream::iter([twice()]).boxed());
            lowering.previous.insert(id, Feed { rows, open: Arc::new(open) });
        }
        let input = lowering.whole(plan, false)?.input;
        Ok(input.run_each(0..input.partitions()))
    }

    /// For a plan whose partitions need nothing of each other, and whose scans are already pruned.
    /// They are those that users can observe, and each may be run any number of times.
    pub fn prepare_fragment(self: &Arc<Self>, plan: &Logical) -> Result<Prepared> {
        let mut lowering = Lowering::new(self, &Observations::default());
        lowering.is_fragment = true;
        Ok(Prepared { physical: lowering.whole(plan, true)?.observed(), observations: lowering.observations })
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
        input.trace();
        self.physical.input.runtime.spawn(async move { input.on_each_partition(work).await }).await
    }

    /// Measures all runs of its partitions from now on.
    pub fn meter(&self) -> Meters {
        self.physical.input.meter()
    }

    /// The tree of operators, for `EXPLAIN`.
    pub fn describe(&self) -> String {
        displayable(self.physical.input.plan.as_ref()).indent(false).to_string()
    }
}
