//! Plans a window: how its rows are brought together and sorted, and which of them need not be.

use firesteel_expr::{Expr, SortKey};
use firesteel_logical::{Logical, Named, Node};
use firesteel_types::{Result, internal};

use super::Window;
use crate::lower::{Demand, Lowering};
use crate::physical::{Physical, schema_for};

/// The aggregate that gives the plan's rows, and which of its keys these are.
fn as_keys_of_aggregate<'a>(plan: &'a Logical, exprs: &[Expr]) -> Option<(&'a Logical, Vec<usize>)> {
    let is_narrow = |plan: &&Logical| matches!(plan.node(), Node::Project(_) | Node::Filter(_));
    let aggregate = std::iter::successors(Some(plan), |plan| plan.inputs().first()).find(|plan| !is_narrow(plan))?;
    let Node::Aggregate { keys, .. } = aggregate.node() else { return None };
    let place = |expr: &Expr| keys.iter().position(|key| expr.as_column() == Some(key.id));
    Some((aggregate, exprs.iter().map(place).collect::<Option<_>>()?))
}

impl Lowering {
    /// Rows that rank after `most_rank` may be left out, and need not be.
    pub fn window(&mut self, plan: &Logical, most_rank: Option<usize>, demand: Demand) -> Result<Physical> {
        let (Node::Window { partition, order, calls }, [input]) = (plan.node(), plan.inputs()) else {
            return Err(internal!("{:?} is no window.", plan.node()));
        };
        let mut below = Demand { observed: false, ..demand.clone() };
        below.filters.retain(|(id, _)| partition.iter().any(|key| key.as_column() == Some(*id)));
        self.dealt_by.extend(as_keys_of_aggregate(input, partition).map(|(plan, keys)| (plan.address(), keys)));
        let rows = self.input_for(input, below, &plan.node().exprs())?;

        let contest = order.first().zip(most_rank).filter(|_| !plan.node().is_volatile());
        let sift = |rows: Physical| match contest {
            Some((first, places)) if !rows.is_tiny() => rows.leaders(partition, first, places),
            _ => rows,
        };
        let ascending = |key: &Expr| SortKey { expr: key.clone(), descending: false, nulls_first: true };
        let keys: Vec<SortKey> = partition.iter().map(ascending).chain(order.iter().cloned()).collect();
        let sorted = match (partition.is_empty(), order.is_empty(), rows.is_clustered_by(partition)) {
            (true, true, _) if rows.partitions() > 1 => rows.limit(0, None),
            (true, ..) => sift(rows).sort(&keys, true, None),
            (false, _, true) if rows.sorted.starts_with(&keys) => rows,
            (false, _, true) => sift(rows.cluster_by(partition)).sort(&keys, false, None),
            (false, _, false) => sift(sift(rows).cluster_by(partition)).sort(&keys, false, None),
        };
        let (kept, mut columns) = sorted.choose(&demand.needed);
        columns.extend(calls.iter().map(|call| Named { id: call.id, expr: call.call.clone() }.column()));
        let window = Window {
            program: sorted.program(calls.iter().flat_map(|call| call.call.args().to_vec()).collect()),
            partition: partition.to_vec(),
            order: order.to_vec(),
            calls: calls.to_vec(),
            kept,
            schema: schema_for(&columns),
            runtime: sorted.input.runtime.clone(),
        };
        Ok(sorted.transform("Window", columns, window, Window::run))
    }
}
