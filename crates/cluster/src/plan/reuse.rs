//! Rows that are read more than once: shared subplans, observed metrics and recursion.

use std::sync::Arc;

use firesteel_expr::ColumnId;
use firesteel_logical::{Logical, Node};
use firesteel_operators::Observation;
use firesteel_types::{Result, internal};
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::exchanges::{read_here, read_partitions};
use super::{Part, Planner, Want};

impl Planner {
    /// Runs a part that is on executors, so that reading it again costs nothing.
    async fn settle(&self, part: Part, want: &Want) -> Result<Part> {
        if part.is_here() {
            return Ok(part);
        }
        let (routes, is_recut) = (part.routes.clone(), part.is_recut);
        let stage = self.run_in_place(part).await?;
        Ok(match self.is_few(&stage, want) && !want.observed {
            true => read_here(&stage, stage.partitions()),
            false => Part { routes, is_recut, ..read_partitions(&stage) },
        })
    }

    pub(super) async fn reuse(&self, id: ColumnId, plan: &Logical, want: &Want) -> Result<Part> {
        let known = self.reused.lock().entry(id).or_default().clone();
        let first_use = || async {
            let input = plan.inputs().first().ok_or_else(|| internal!("Nothing feeds the rows of {id}."))?;
            self.settle(self.plan_whole(input, want).await?, want).await
        };
        let part = known.get_or_try_init(first_use).await?.clone();
        let is_computed_here = part.is_here() && !plan.inputs().is_empty();
        Ok(if is_computed_here { part.under(plan.node().clone()) } else { part.renamed(plan.columns()) })
    }

    pub(super) async fn observe(&self, plan: &Logical, want: &Want) -> Result<Part> {
        let (Node::Observe { id, name, metrics, plan_id }, [input, aggregate]) = (plan.node(), plan.inputs()) else {
            return Err(internal!("{:?} observes nothing.", plan.node()));
        };
        let part = self.plan_whole(input, want).await?;
        if self.stays(&part) {
            return Ok(Part { plan: plan.with_inputs(vec![part.plan, aggregate.clone()]), ..part });
        }
        let part = self.settle(self.spread(part).await?, want).await?;
        self.reused.lock().insert(*id, Arc::new(OnceCell::from(part.clone())));
        let mut observation = Observation { name: name.clone(), plan_id: *plan_id, metrics: Vec::new() };
        let mut measured = self.rows_of(aggregate).await?;
        while let Some(row) = measured.try_next().await? {
            observation.measure(metrics, aggregate.columns(), &row);
        }
        self.observations.report(observation);
        Ok(part)
    }

    /// The rounds run on the driver. What no round changes is computed on the cluster first.
    pub(super) async fn recurse(&self, plan: &Logical) -> Result<Part> {
        let inputs = try_join_all(plan.inputs().iter().map(|input| self.around_rounds(input))).await?;
        Ok(Part { is_recut: true, ..Part::new(plan.with_inputs(inputs), Vec::new(), 0) })
    }

    fn around_rounds<'a>(&'a self, plan: &'a Logical) -> BoxFuture<'a, Result<Logical>> {
        async move {
            if !plan.contains(&mut |part| matches!(part.node(), Node::Previous { .. })) {
                return Ok(self.gather(self.plan_whole(plan, &Want::default()).await?, false).await?.plan);
            }
            Ok(plan.with_inputs(try_join_all(plan.inputs().iter().map(|input| self.around_rounds(input))).await?))
        }
        .boxed()
    }
}
