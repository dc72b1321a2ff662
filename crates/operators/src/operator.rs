//! The small trait that our operators implement, and the one adapter that makes each a DataFusion plan.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use firesteel_types::{Error, descend, error, internal};
use futures::{StreamExt, TryStreamExt, stream};

use crate::cores::is_turn_over;
use crate::meter::Meter;
use crate::{Batches, Meters, Runtime};

pub(crate) trait Operator: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Its source or its function, for users to read.
    fn detail(&self) -> String {
        String::new()
    }

    /// Does no work until the stream is polled. An empty batch stands for time spent, and is not passed on.
    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches;
}

/// A lowered plan, with the runtime that runs it.
#[derive(Clone)]
pub(crate) struct Input {
    pub plan: Arc<dyn ExecutionPlan>,
    pub runtime: Arc<Runtime>,
}

impl Input {
    pub fn new(
        operator: impl Operator,
        inputs: Vec<Input>,
        schema: SchemaRef,
        partitions: usize,
        runtime: &Arc<Runtime>,
    ) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        ));
        let step = Step { operator: Arc::new(operator), inputs, properties, meter: OnceLock::new() };
        Self { plan: Arc::new(step), runtime: runtime.clone() }
    }

    pub fn partitions(&self) -> usize {
        self.plan.properties().partitioning.partition_count()
    }

    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    pub fn run(&self, partition: usize) -> Batches {
        if let Some(step) = self.plan.downcast_ref::<Step>() {
            return step.run(partition);
        }
        match self.plan.execute(partition, self.runtime.context()) {
            Ok(batches) => batches.map_err(|cause| from_datafusion(&cause)).boxed(),
            Err(cause) => stream::iter([Err(from_datafusion(&cause))]).boxed(),
        }
    }

    /// Gives each operator a meter. Call it once, before the plan runs.
    pub fn meter(&self) -> Meters {
        let mut meters = Meters::default();
        self.add_meters(&mut meters);
        meters
    }

    /// The place of its own.
    fn add_meters(&self, meters: &mut Meters) -> Option<usize> {
        let step = self.plan.downcast_ref::<Step>()?;
        let add = || {
            let inputs = step.inputs.iter().filter_map(|input| descend(|| input.add_meters(meters))).collect();
            let meter = Arc::new(Meter::new(step.operator.name(), step.operator.detail(), inputs, self.partitions()));
            meters.0.push(meter.clone());
            (meters.0.len() - 1, meter)
        };
        Some(step.meter.get_or_init(add).0)
    }

    /// These partitions, one after another.
    pub fn run_each(&self, partitions: impl Iterator<Item = usize> + Send + 'static) -> Batches {
        let input = self.clone();
        stream::iter(partitions).flat_map(move |partition| input.run(partition)).boxed()
    }
}

struct Step {
    operator: Arc<dyn Operator>,
    inputs: Vec<Input>,
    properties: Arc<PlanProperties>,
    /// With its place among the plan's.
    meter: OnceLock<(usize, Arc<Meter>)>,
}

/// Drops a chain of streams of any length without running out of stack.
struct Nested(Option<Batches>);

impl Drop for Nested {
    fn drop(&mut self) {
        descend(|| self.0 = None);
    }
}

impl Step {
    fn run(&self, partition: usize) -> Batches {
        let mut batches = Nested(Some(descend(|| self.operator.clone().run(partition, &self.inputs))));
        let (meter, mut task) = (self.meter.get().map(|(_, meter)| meter.clone()), None);
        stream::poll_fn(move |context| {
            task.get_or_insert_with(|| meter.as_ref().and_then(|meter| meter.begin_task(partition)));
            let polled = Meter::charging(meter.as_ref(), || batches.poll(context));
            match &polled {
                Poll::Ready(Some(Ok(batch))) => meter.iter().for_each(|meter| meter.count_rows(batch.num_rows())),
                Poll::Ready(_) => task = Some(None),
                Poll::Pending => Meter::note_pending_input(),
            }
            polled
        })
        .boxed()
    }
}

impl Nested {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch, Error>>> {
        while let Some(running) = &mut self.0 {
            if is_turn_over() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            match descend(|| running.poll_next_unpin(context)) {
                Poll::Ready(Some(Ok(batch))) if batch.num_rows() == 0 => {}
                Poll::Ready(None) => self.0 = None,
                ready => return ready,
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        descend(|| self.inputs.clear());
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operator.name())
    }
}

impl DisplayAs for Step {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: partitions={}", self.operator.name(), self.properties.partitioning.partition_count())
    }
}

impl ExecutionPlan for Step {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().map(|input| &input.plan).collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion_common::Result<TreeNodeRecursion>,
    ) -> datafusion_common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion_common::Result<Arc<dyn ExecutionPlan>> {
        let inputs = children.into_iter().zip(&self.inputs).map(|(plan, old)| Input { plan, ..old.clone() }).collect();
        let (operator, properties) = (self.operator.clone(), self.properties.clone());
        Ok(Arc::new(Self { operator, inputs, properties, meter: OnceLock::new() }))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> datafusion_common::Result<SendableRecordBatchStream> {
        Ok(to_datafusion(self.run(partition), self.schema()))
    }
}

pub(crate) fn to_datafusion(batches: Batches, schema: SchemaRef) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.map_err(|ours| DataFusionError::External(Box::new(ours)))))
}

pub(crate) fn from_datafusion(cause: &DataFusionError) -> Error {
    let mut chain = std::iter::successors(Some(cause as &dyn std::error::Error), |link| link.source());
    match (chain.find_map(|link| link.downcast_ref::<Error>()), cause.find_root()) {
        (Some(ours), _) => ours.clone(),
        (None, DataFusionError::ResourcesExhausted(what)) => {
            error!(Execution, "UNABLE_TO_ACQUIRE_MEMORY", "{what} Raise `--driver-memory`.")
        }
        _ => internal!("{cause}"),
    }
}
