//! Cuts a plan into stages, from the leaves up, and runs each as soon as it is cut.
//!
//! Each node gives a [`Part`], which is either spread over executors or left to the driver. What is left of the whole
//! plan in the end is a plan for the driver, which reads the last stages' outputs.

mod exchanges;
mod grouping;
mod joins;
mod leaves;
mod ordering;
mod part;
mod reuse;

use std::sync::Arc;

use firesteel_expr::{ColumnId, ColumnSet};
use firesteel_logical::{Logical, Named, Node, Routine, Scheme};
use firesteel_operators::{Batches, Distributor, JobContext, Observations, Partitions, Runtime, resolve_file_names};
use firesteel_types::{Result, Settings, descend};
use foldhash::HashMap;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use part::Part;

use crate::driver::{Driver, Place};

/// What the nodes above want of a part.
#[derive(Clone, Default)]
struct Want {
    needed: ColumnSet,
    /// Whether users can tell how the rows are partitioned.
    observed: bool,
    /// Whether users' code will run on the rows, so that even few of them are much work.
    heavy: bool,
    /// Only this many rows, from the first on.
    first: Option<usize>,
}

impl Want {
    /// Of the inputs of a node, whose expressions read their columns.
    fn below(&self, node: &Node) -> Self {
        let passes_columns = !matches!(node, Node::Project(_) | Node::Aggregate { .. } | Node::Expand { .. });
        let mut needed = if passes_columns { self.needed.clone() } else { ColumnSet::default() };
        node.exprs().iter().for_each(|expr| expr.add_columns_to(&mut needed));
        Self { needed, observed: self.observed || node.is_volatile(), heavy: self.heavy, first: None }
    }

    /// The same for a node that deals the rows out anew.
    fn below_exchange(&self, node: &Node) -> Self {
        Self { observed: node.is_volatile(), ..self.below(node) }
    }
}

pub(crate) struct Planner {
    driver: Arc<Driver>,
    settings: Arc<Settings>,
    observations: Observations,
    parallelism: usize,
    /// Work on no more rows than this stays on the driver.
    few_rows: usize,
    /// What each `Shared` and `Previous` node stands for.
    reused: Mutex<HashMap<ColumnId, Arc<OnceCell<Part>>>>,
}

impl Planner {
    pub fn new(driver: Arc<Driver>, observations: Observations) -> Self {
        let settings = JobContext::current().settings.clone().unwrap_or_default();
        let few_rows = settings.number("spark.firesteel.cluster.driverRows").unwrap_or_default().max(0) as usize;
        Self { parallelism: driver.parallelism(), driver, settings, observations, few_rows, reused: Mutex::default() }
    }

    fn runtime(&self) -> &Arc<Runtime> {
        &self.driver.node.runtime
    }

    pub async fn rows_of(&self, plan: &Logical) -> Result<Batches> {
        self.rows_in(self.plan_whole(plan, &Want::default()).await?).await
    }

    async fn rows_in(&self, part: Part) -> Result<Batches> {
        self.runtime().execute_here(&self.gather(part, false).await?.plan, &self.observations)
    }

    /// With just the columns that are needed, in any order.
    fn plan<'a>(&'a self, plan: &'a Logical, want: Want) -> BoxFuture<'a, Result<Part>> {
        let mut work = Box::pin(async move {
            let resolved = resolve_file_names(plan)?;
            Ok(self.plan_node(resolved.as_ref().unwrap_or(plan), &want).await?.with_only(&want.needed))
        });
        std::future::poll_fn(move |context| descend(|| work.as_mut().poll(context))).boxed()
    }

    /// Each arm is boxed, so that a deep plan takes little memory for each level.
    fn plan_node<'a>(&'a self, plan: &'a Logical, want: &'a Want) -> BoxFuture<'a, Result<Part>> {
        let (node, input) = (plan.node(), plan.inputs().first().unwrap_or(plan));
        match node {
            Node::Scan { .. } | Node::Values { .. } | Node::Range { .. } => self.leaf(plan, &[], want).boxed(),
            Node::Filter(condition) if matches!(input.node(), Node::Scan { .. }) && !condition.is_volatile() => {
                async { Ok(self.leaf(input, condition.conjuncts(), want).await?.under(node.clone())) }.boxed()
            }
            Node::Project(outputs) => self.project(outputs, input, want).boxed(),
            Node::Filter(_)
            | Node::Expand { .. }
            | Node::Generate { .. }
            | Node::Sample { .. }
            | Node::Sort { global: false, .. }
            | Node::Call { .. } => self.narrow(node, input, want).boxed(),
            Node::Repartition { scheme: Scheme::Broadcast, .. } => {
                async { Ok(Part { is_hinted: true, ..self.plan(input, want.clone()).await? }) }.boxed()
            }
            Node::Repartition { scheme, count } => self.repartition(plan, scheme, *count, want).boxed(),
            Node::Join(join) => self.join(join, plan, want).boxed(),
            Node::Aggregate { .. } | Node::Window { .. } => self.group(node, input, want).boxed(),
            Node::Sort { .. } => self.sort(node, input, want).boxed(),
            Node::Limit { .. } | Node::Tail(_) => self.limit(node, input, want).boxed(),
            Node::Union(_) => self.union(plan, want).boxed(),
            Node::MapPartitions { routine, .. } => self.map_partitions(plan, routine).boxed(),
            Node::Observe { .. } => self.observe(plan, want).boxed(),
            Node::Recursive { .. } => self.recurse(plan).boxed(),
            Node::Shared { id, .. } | Node::Previous { id, .. } => self.reuse(*id, plan, want).boxed(),
        }
    }

    async fn project(&self, outputs: &[Named], input: &Logical, want: &Want) -> Result<Part> {
        let node = Node::Project(outputs.iter().filter(|named| want.needed.contains(&named.id)).cloned().collect());
        let below = Want { first: want.first.filter(|_| !node.is_volatile()), ..want.below(&node) };
        Ok(self.plan(input, below).await?.under(node))
    }

    async fn narrow(&self, node: &Node, input: &Logical, want: &Want) -> Result<Part> {
        let mut below = want.below(node);
        below.observed |= matches!(node, Node::Sample { .. } | Node::Sort { .. });
        let Node::Call { routine, .. } = node else { return Ok(self.plan(input, below).await?.under(node.clone())) };
        let (is_portable, observed) = (routine.pack()?.is_some(), below.observed);
        let part = self.plan(input, Want { heavy: below.heavy || is_portable, ..below }).await?;
        Ok(if is_portable { self.spread(part).await? } else { self.gather(part, observed).await? }.under(node.clone()))
    }

    /// With the plan's columns in their order.
    async fn plan_whole(&self, plan: &Logical, want: &Want) -> Result<Part> {
        Ok(self.plan(plan, Want { needed: plan.id_set(), first: None, ..*want }).await?.with_columns_of(plan))
    }

    async fn union(&self, plan: &Logical, want: &Want) -> Result<Part> {
        let mut parts = try_join_all(plan.inputs().iter().map(|input| self.plan_whole(input, want))).await?;
        if !parts.iter().all(Part::is_here) {
            parts = try_join_all(parts.into_iter().map(|part| self.spread(part))).await?;
        }
        let places = parts.iter().flat_map(|part| part.places.clone()).collect();
        Ok(Part { places, ..Part::over(plan.node().clone(), parts) })
    }

    /// With as many partitions as users were told, which is what an engine with no cluster would have.
    async fn observed(&self, plan: &Logical, on_executors: bool) -> Result<Part> {
        let mut part = self.plan_whole(plan, &Want { observed: true, heavy: on_executors, ..Want::default() }).await?;
        if part.is_recut {
            let count = self.runtime().prepare(plan, Partitions::Grouped)?.groups().len();
            part = self.spread(part).await?.with_partitions(count);
        }
        if on_executors { self.spread(part).await } else { self.gather(part, true).await }
    }

    async fn map_partitions(&self, plan: &Logical, routine: &Arc<dyn Routine>) -> Result<Part> {
        let is_portable = routine.pack()?.is_some();
        let parts = try_join_all(plan.inputs().iter().map(|input| self.observed(input, is_portable))).await?;
        let mut mapped = Part { is_recut: false, ..Part::over(plan.node().clone(), parts) };
        if let Some(home) = routine.home() {
            mapped.places = (0..mapped.places.len()).map(|partition| Place::Home(home, partition)).collect();
        }
        Ok(mapped)
    }
}
