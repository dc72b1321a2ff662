//! `DISTINCT` calls as two aggregates: the first also groups by their arguments. That finds the different values on
//! every core and spills like any grouping, even when there is just one group.

use firesteel_expr::{Column, ColumnId, Expr};
use firesteel_functions_aggregate::{Aggregate, first_of};
use firesteel_logical::{AggregateCall, Named, Node};
use firesteel_types::arrow::value_at;
use firesteel_types::{Literal, Result, internal};
use itertools::Itertools;

use crate::physical::Physical;

/// About what it costs to remember that a group has had a value.
const VALUE_BYTES: usize = 100;

fn is_plain_distinct(call: &AggregateCall) -> bool {
    call.distinct && Aggregate::of(&call.call).is_ok_and(|function| !function.ordered)
}

/// Whether the calls all want the same distinct values, so that no row is needed twice.
fn is_uniform(calls: &[AggregateCall]) -> bool {
    calls.iter().all(|call| is_plain_distinct(call) && call.filter.is_none())
        && calls.iter().map(|call| call.call.args()).all_equal_value().is_ok()
}

fn passed(keys: &[Named]) -> Vec<Named> {
    keys.iter().map(|key| Named::pass(&key.column())).collect()
}

/// The columns of an `Expand`, each of which has its value in one copy of a row, or in all, and else is null.
#[derive(Default)]
struct Copies(Vec<(Option<usize>, Named)>);

impl Copies {
    fn add(&mut self, copy: usize, expr: &Expr) -> Expr {
        let named = Named::fresh(expr.with_nullable(true));
        let column = named.column().expr();
        self.0.push((Some(copy), named));
        column
    }

    /// The call over new columns, which only this copy passes its filter with.
    fn rewire(&mut self, copy: usize, call: &AggregateCall) -> AggregateCall {
        let guarded = |arg: &Expr| {
            call.filter.clone().map_or_else(
                || arg.clone(),
                |filter| Expr::case([(filter, arg.clone())], Expr::null(arg.data_type().clone())),
            )
        };
        let args = call.call.args().iter().map(|arg| self.add(copy, &guarded(arg))).collect();
        let filter = self.add(copy, &call.filter.clone().unwrap_or_else(|| Expr::literal(true)));
        AggregateCall { call: call.call.with_args(args), filter: Some(filter), ..call.clone() }
    }

    fn expand(&self, copies: usize) -> Node {
        let value = |copy: usize, (own, named): &(Option<usize>, Named)| match own.is_none_or(|own| own == copy) {
            true => named.expr.clone(),
            false => Expr::null(named.expr.data_type().clone()),
        };
        let rows = (0..copies).map(|copy| self.0.iter().map(|column| value(copy, column)).collect()).collect();
        Node::Expand { rows, columns: self.0.iter().map(|(_, named)| named.column()).collect() }
    }
}

impl Physical {
    pub(super) fn should_group_distinct(&self, calls: &[AggregateCall]) -> bool {
        let may_not_fit = self.leaf_rows.saturating_mul(VALUE_BYTES) > self.input.runtime.budget().limit() / 4;
        is_uniform(calls) || (may_not_fit && calls.iter().any(is_plain_distinct))
    }

    pub(super) fn aggregate_distinct(self, keys: &[Named], calls: &[AggregateCall]) -> Result<Self> {
        distinct_in_two_levels(keys, calls)?.into_iter().try_fold(self, |input, node| match node {
            Node::Expand { rows, columns } => Ok(input.expand(rows.concat(), rows.len(), columns)),
            Node::Aggregate { keys, calls } => input.aggregate(&keys, &calls, Vec::new()),
            Node::Project(outputs) => Ok(input.project(outputs)),
            other => Err(internal!("{other:?} is no step of an aggregate.")),
        })
    }
}

/// The nodes that stand for an aggregate, from the lowest up. None if it has no call that they would help.
pub fn distinct_in_two_levels(keys: &[Named], calls: &[AggregateCall]) -> Result<Vec<Node>> {
    if !calls.iter().any(is_plain_distinct) {
        return Ok(Vec::new());
    } else if !is_uniform(calls) {
        return mixed_levels(keys, calls);
    }
    let values: Vec<Named> = calls[0].call.args().iter().cloned().map(Named::fresh).collect();
    let args: Vec<Expr> = values.iter().map(|value| value.column().expr()).collect();
    let plain = |call: &AggregateCall| AggregateCall {
        call: call.call.with_args(args.clone()),
        distinct: false,
        ..call.clone()
    };
    Ok(vec![
        Node::Aggregate { keys: [keys, &values].concat(), calls: Vec::new() },
        Node::Aggregate { keys: passed(keys), calls: calls.iter().map(plain).collect() },
    ])
}

/// Each row is copied once for each distinct call, and once more for all the others, which the first
/// aggregate computes and the second only passes on.
fn mixed_levels(keys: &[Named], calls: &[AggregateCall]) -> Result<Vec<Node>> {
    let (distinct, others): (Vec<_>, Vec<_>) = calls.iter().partition(|call| is_plain_distinct(call));
    let mut copies = Copies(keys.iter().map(|key| (None, key.clone())).collect());
    let counted =
        |(copy, call): (usize, &&AggregateCall)| AggregateCall { distinct: false, ..copies.rewire(copy, call) };
    let mut second: Vec<AggregateCall> = distinct.iter().enumerate().map(counted).collect();
    let is_rest = copies.add(distinct.len(), &Expr::literal(true));
    let first_keys = copies.0.iter().map(|(_, named)| Named::pass(&named.column())).collect_vec();
    let column = |id: ColumnId, call: &Expr| Column { id, data_type: call.data_type().clone(), nullable: true };
    let kept = second.iter().map(|call| Named::pass(&column(call.id, &call.call)));
    let (mut first, mut outputs) = (Vec::new(), passed(keys).into_iter().chain(kept).collect_vec());
    for call in &others {
        let (partial, whole) = (column(ColumnId::fresh(), &call.call), column(ColumnId::fresh(), &call.call));
        first.push(AggregateCall { id: partial.id, ..copies.rewire(distinct.len(), call) });
        second.push(AggregateCall {
            id: whole.id,
            call: first_of(partial.expr())?,
            distinct: false,
            filter: Some(is_rest.clone()),
        });
        let of_no_rows =
            Literal::new(value_at(&Aggregate::of(&call.call)?.start().finish(1)?, 0), whole.data_type.clone());
        outputs.push(Named { id: call.id, expr: Expr::coalesce(vec![whole.expr(), Expr::literal(of_no_rows)]) });
    }
    Ok(vec![
        copies.expand(distinct.len() + usize::from(!others.is_empty())),
        Node::Aggregate { keys: first_keys, calls: first },
        Node::Aggregate { keys: passed(keys), calls: second },
        Node::Project(outputs),
    ])
}
