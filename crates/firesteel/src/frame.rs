//! An analyzed query, and the ways to run it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use firesteel_analyzer::Relation;
use firesteel_logical::{Logical, Node};
use firesteel_operators::Execution;
use firesteel_plan::{Expr, Plan, PlanKind};
use firesteel_types::arrow::{export_batch, export_schema};
use firesteel_types::{DataType, Field, Result};
use futures::StreamExt;

use crate::engine::Shared;
use crate::{Job, Session, contain_panic};

/// It keeps the views and files that it was made from. Each run computes it again, unless it is persisted.
#[derive(Clone)]
pub struct Frame {
    pub(crate) session: Session,
    pub(crate) relation: Relation,
}

/// A result, computed as it is read. Dropping it stops the work.
pub struct Batches {
    inside: Running,
    schema: SchemaRef,
}

/// Batches in the engine's own form.
pub(crate) struct Running {
    pub trace: Arc<firesteel_events::Trace>,
    execution: Option<Execution>,
    job: Job,
}

impl Iterator for Running {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let execution = self.execution.as_mut()?;
        let next = self.job.wait(async { execution.next().await.transpose() }).transpose();
        if !matches!(next, Some(Ok(_))) {
            self.job.record(self.execution.take()?.observations.take());
        }
        next
    }
}

impl Batches {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.inside.next()?.and_then(|batch| export_batch(&batch, &self.schema)))
    }
}

impl Session {
    pub(crate) fn optimize(&self, plan: &Logical) -> Result<Logical> {
        let Shared { table_scans, runtime, cache, .. } = self.engine();
        crate::stream::refuse_stream(plan)?;
        self.write_checkpoints(plan)?;
        contain_panic(|| firesteel_optimizer::optimize(&table_scans.refresh(plan, runtime)?, &self.settings(), cache))
            .map(firesteel_jdbc::push_down)
    }

    pub(crate) fn execute(&self, plan: &Logical) -> Result<Running> {
        self.execute_optimized(&self.optimize(plan)?)
    }

    pub(crate) fn execute_optimized(&self, plan: &Logical) -> Result<Running> {
        let execution = contain_panic(|| self.engine().runtime.execute(plan))?;
        Ok(Running { trace: execution.trace.clone(), execution: Some(execution), job: self.job.clone() })
    }
}

impl Frame {
    pub(crate) fn new(session: Session, relation: Relation) -> Self {
        Self { session, relation }
    }

    pub fn fields(&self) -> Vec<Field> {
        self.relation.fields()
    }

    /// This frame as the input of a further plan.
    pub fn plan(&self) -> Arc<Plan> {
        self.relation.to_plan()
    }

    pub fn execute(&self) -> Result<Batches> {
        let schema = export_schema(&self.fields(), self.session.settings().zone.name());
        Ok(Batches { inside: self.session.execute(&self.relation.plan())?, schema })
    }

    /// Every column cast to a string.
    pub fn as_strings(&self) -> Result<Frame> {
        self.map_columns(&|column| column.cast(DataType::String))
    }

    /// One column, with each row as a JSON object.
    pub fn as_json(&self) -> Result<Frame> {
        let columns = vec![Expr::call("to_json", [Expr::call("struct", [Expr::star()])])];
        self.session.frame(&PlanKind::Project { input: self.plan(), columns }.plan())
    }

    pub(crate) fn map_columns(&self, change: &dyn Fn(Expr) -> Expr) -> Result<Frame> {
        let (input, columns) = self.by_position();
        self.session.frame(&PlanKind::Project { input, columns: columns.into_iter().map(change).collect() }.plan())
    }

    /// This frame with names that cannot be ambiguous, and a reference to each column.
    pub(crate) fn by_position(&self) -> (Arc<Plan>, Vec<Expr>) {
        let names: Vec<_> = (0..self.fields().len()).map(|index| format!("_{index}")).collect();
        let columns = names.iter().map(Expr::column).collect();
        (PlanKind::Rename { input: self.plan(), names }.plan(), columns)
    }

    /// How many partitions users can observe, found without running it.
    pub fn partition_count(&self) -> Result<usize> {
        let plan = self.session.optimize(&self.relation.plan())?;
        Ok(self.session.engine().runtime.prepare(&plan, firesteel_operators::Partitions::Grouped)?.groups().len())
    }

    /// Whether its rows are at hand, with nothing to compute.
    pub fn is_local(&self) -> bool {
        !self.relation.plan().contains(&mut |plan| !matches!(plan.node(), Node::Values { .. } | Node::Project(_)))
    }
}
