//! Chooses the order of joins, their keys, and which side each one holds in a table.

mod graph;
mod search;

use firesteel_logical::{Join, JoinKind, Logical, Node, Side};
use firesteel_types::{Result, descend};

use crate::Optimizer;
use crate::conditions::as_key;
use crate::estimate::Estimate;
use graph::Graph;

/// A table this small costs nothing to build, so the left side's rows keep their order, as they do in Spark.
const TRIVIAL_ROWS: f64 = 2000.0;

/// A plan whose joins are settled.
#[derive(Clone)]
struct Planned {
    plan: Logical,
    estimate: Estimate,
}

impl Optimizer<'_> {
    pub(crate) fn order_joins(&self, plan: &Logical) -> Result<Logical> {
        Ok(plan_joins(plan).plan)
    }
}

fn plan_joins(plan: &Logical) -> Planned {
    descend(|| match plan.node() {
        Node::Join(_) if let Some(graph) = Graph::of(plan) => {
            let ordered = search::cheapest(&graph);
            Planned { plan: ordered.plan.select(plan.columns()), ..ordered }
        }
        Node::Join(join) => {
            let (left, right) = (plan_joins(&plan.inputs()[0]), plan_joins(&plan.inputs()[1]));
            let join = with_keys(join.clone(), &left.plan, &right.plan);
            let rows = joined_rows(&join, &left.estimate, &right.estimate);
            settle(left, right, join, rows)
        }
        _ => {
            let (inputs, estimates) =
                plan.inputs().iter().map(plan_joins).map(|input| (input.plan, input.estimate)).unzip();
            let plan = plan.with_inputs(inputs);
            Planned { estimate: Estimate::of(&plan, estimates), plan }
        }
    })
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
    let mut origins = left.estimate.origins;
    origins.extend(right.estimate.origins);
    Planned { plan: left.plan.join(right.plan, join), estimate: Estimate { rows, unfiltered_rows, origins } }
}
