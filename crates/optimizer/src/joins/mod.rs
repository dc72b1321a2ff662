//! Chooses the order of joins, their keys, and which side each one holds in a table.

mod early_grouping;
mod graph;
mod search;

use std::rc::Rc;

use firesteel_logical::{Join, JoinKind, Logical, Node, Side};
use firesteel_types::descend;

use crate::Optimizer;
use crate::conditions::as_key;
use crate::estimate::Estimate;
use crate::projections::MAX_INLINED_SIZE;
use crate::rollups::level_by_level;
use graph::Graph;

/// A table this small costs nothing to build, so the left side's rows keep their order, as they do in Spark.
const TRIVIAL_ROWS: f64 = 2000.0;

/// A plan whose joins are settled.
#[derive(Clone)]
pub(crate) struct Planned {
    pub plan: Logical,
    estimate: Estimate,
    /// The sides and the join, if it is one.
    joined: Option<Rc<([Planned; 2], Join)>>,
}

impl Planned {
    fn of(plan: Logical, estimate: Estimate) -> Self {
        Self { plan, estimate, joined: None }
    }
}

impl Optimizer<'_> {
    pub(crate) fn plan_joins(&self, plan: &Logical) -> Planned {
        descend(|| match plan.node() {
            Node::Join(_) if let Some(graph) = Graph::of(plan, self) => {
                let ordered = search::cheapest(&graph);
                Planned { plan: ordered.plan.clone().select(plan.columns()), ..ordered }
            }
            Node::Join(join) => {
                let (left, right) = (self.plan_joins(&plan.inputs()[0]), self.plan_joins(&plan.inputs()[1]));
                let join = with_keys(join.clone(), &left.plan, &right.plan);
                let rows = joined_rows(&join, &left.estimate, &right.estimate);
                settle(left, right, join, rows)
            }
            Node::Aggregate { .. }
                if let Some((Node::Aggregate { keys, calls }, joins)) = directly_over_joins(plan) =>
            {
                let joined = self.plan_joins(joins);
                let early = early_grouping::group_early(&keys, &calls, &joined, &|state| {
                    self.call("isnotnull", [state.clone()]).ok()
                });
                let plan = early.unwrap_or_else(|| joined.plan.under(Node::Aggregate { keys, calls }));
                Planned::of(plan.clone(), Estimate::of(&plan, vec![joined.estimate]))
            }
            _ => {
                let inputs = plan.inputs().iter().map(|input| self.plan_joins(input));
                let (inputs, estimates): (_, Vec<_>) = inputs.map(|input| (input.plan, input.estimate)).unzip();
                let plan = plan.with_inputs(inputs);
                let by_levels = estimates.first().and_then(|input| level_by_level(&plan, input.rows));
                let estimate = Estimate::of(&plan, estimates);
                Planned::of(by_levels.unwrap_or(plan), estimate)
            }
        })
    }
}

/// The node in terms of the join that is below it and its projections, and that join.
fn directly_over_joins(plan: &Logical) -> Option<(Node, &Logical)> {
    let (mut node, mut below) = (plan.node().clone(), &plan.inputs()[0]);
    while let Node::Project(outputs) = below.node() {
        node = node.map_exprs(&mut |expr| {
            expr.substitute(&|id| outputs.iter().find(|named| named.id == id).map(|named| named.expr.clone()))
        });
        if below.node().is_volatile() || node.exprs().iter().any(|expr| expr.size() > MAX_INLINED_SIZE) {
            return None;
        }
        below = &below.inputs()[0];
    }
    matches!(below.node(), Node::Join(_)).then_some((node, below))
}

fn with_keys(mut join: Join, left: &Logical, right: &Logical) -> Join {
    let (left, right) = (left.id_set(), right.id_set());
    join.conditions.retain(|condition| as_key(condition, &left, &right).map(|key| join.keys.push(key)).is_none());
    join
}

/// For the joins that are not reordered.
fn joined_rows(join: &Join, left: &Estimate, right: &Estimate) -> f64 {
    if matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) | JoinKind::Single)
        || left.rows.max(right.rows) <= 20.0
    {
        return left.rows;
    }
    let values: f64 = join.keys.iter().map(|key| left.distinct(&key.left).min(right.distinct(&key.right))).product();
    let matches = left.rows * right.rows / values.min(left.unfiltered_rows.min(right.unfiltered_rows));
    match join.kind {
        JoinKind::Left => matches.max(left.rows),
        JoinKind::Right => matches.max(right.rows),
        JoinKind::Full => matches.max(left.rows).max(right.rows),
        _ => matches.max(1.0),
    }
}

fn build_side(kind: JoinKind, left_rows: f64, right_rows: f64) -> Side {
    let builds_left = match kind {
        JoinKind::Single => false,
        JoinKind::Right if left_rows <= TRIVIAL_ROWS => true,
        _ if right_rows <= TRIVIAL_ROWS => false,
        // Only keys are held of the right side, where the left would be held whole.
        JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => left_rows * 2.0 < right_rows,
        _ => left_rows < right_rows,
    };
    if builds_left { Side::Left } else { Side::Right }
}

fn settle(left: Planned, right: Planned, mut join: Join, rows: f64) -> Planned {
    join.build = build_side(join.kind, left.estimate.rows, right.estimate.rows);
    let unfiltered_rows = left.estimate.unfiltered_rows.max(right.estimate.unfiltered_rows).max(rows);
    let origins =
        left.estimate.origins.iter().chain(&right.estimate.origins).map(|(id, origin)| (*id, origin.clone())).collect();
    let plan = left.plan.clone().join(right.plan.clone(), join.clone());
    Planned {
        plan,
        estimate: Estimate { rows, unfiltered_rows, origins },
        joined: Some(Rc::new(([left, right], join))),
    }
}
