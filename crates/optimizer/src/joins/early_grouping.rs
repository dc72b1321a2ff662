//! Groups one side of a join before it is joined, where that leaves far fewer rows (Yan and Larson's eager aggregation).

use firesteel_expr::{ColumnSet, Expr, Op, can_up_cast};
use firesteel_logical::{AggregateCall, JoinKind, Logical, Named, Node};
use firesteel_types::{DataType, MAX_PRECISION, descend};

use super::{Planned, settle};
use crate::conditions::{uses_any, uses_only};
use crate::estimate::Estimate;
use crate::stages::{first_stage, inputs_of, split};

const LEAST_ROWS: f64 = 50_000.0;
const LEAST_SHRINKAGE: f64 = 4.0;

/// The first stage also sees rows that the join drops, so what it computes must never raise an error.
fn cannot_fail(expr: &Expr) -> bool {
    let has_room = expr.data_type().is_floating()
        || matches!(expr.data_type(), DataType::Decimal(digits, _) if *digits < MAX_PRECISION);
    let own = match expr.as_call() {
        None => !matches!(expr.op(), Op::Lambda(_)),
        Some(("=" | "<" | "<=" | ">" | ">=" | "in" | "not" | "isnull" | "isnotnull", _)) => true,
        Some(("+" | "-" | "*", _)) => has_room,
        Some(("/", [_, divisor])) => {
            has_room && divisor.as_literal().is_some_and(|value| value.as_decimal().is_some_and(|number| number != 0))
        }
        Some(("cast", [from])) => can_up_cast(from.data_type(), expr.data_type()),
        Some(_) => false,
    };
    own && descend(|| expr.args().iter().all(cannot_fail))
}

struct Push<'a> {
    calls: &'a [AggregateCall],
    /// Whether a row that an outer join pads with nulls adds nothing to any call.
    ignores_padding: bool,
}

/// The aggregate over `joined`, with its first stage below some join.
pub(super) fn group_early(
    keys: &[Named],
    calls: &[AggregateCall],
    joined: &Planned,
    is_present: &dyn Fn(&Expr) -> Option<Expr>,
) -> Option<Logical> {
    if joined.estimate.rows < LEAST_ROWS || calls.is_empty() || !inputs_of(calls).all(cannot_fail) {
        return None;
    }
    let (first, mut last) = split(calls)?;
    let ignores_padding = calls.iter().all(|call| matches!(call.call.args(), [only] if only.as_column().is_some()));
    let needed = keys.iter().flat_map(|key| key.expr.columns()).collect();
    let shrunk = Push { calls: &first, ignores_padding }.below(joined, needed, joined.estimate.rows)?;
    if shrunk.plan.contains(&mut |plan| matches!(plan.node(), Node::Join(join) if join.kind == JoinKind::Left)) {
        for call in &mut last {
            call.filter = Some(is_present(&call.call.args()[0])?);
        }
    }
    Some(shrunk.plan.under(Node::Aggregate { keys: keys.to_vec(), calls: last }))
}

impl Push<'_> {
    /// `needed` is what the operators above use besides the calls. `rows` is how many would reach them.
    fn below(&self, joined: &Planned, mut needed: ColumnSet, rows: f64) -> Option<Planned> {
        let (sides, join) = joined.joined.as_deref()?;
        Node::Join(join.clone()).exprs().iter().for_each(|expr| expr.add_columns_to(&mut needed));
        let holds_inputs = |side: &usize| {
            let own = sides[*side].plan.id_set();
            let is_open =
                join.kind == JoinKind::Inner || (join.kind == JoinKind::Left && *side == 1 && self.ignores_padding);
            is_open && inputs_of(self.calls).all(|input| uses_only(input, &own))
        };
        let chosen =
            (0..2).filter(holds_inputs).max_by(|a, b| sides[*a].estimate.rows.total_cmp(&sides[*b].estimate.rows))?;
        let (side, rows) = (&sides[chosen], rows.min(sides[chosen].estimate.rows));
        let keys = side
            .plan
            .columns()
            .iter()
            .map(|column| column.expr())
            .filter(|key| uses_any(key, &needed))
            .collect::<Vec<_>>();
        let groups = side.estimate.groups(&keys);
        let shrunk = if !keys.is_empty() && groups * LEAST_SHRINKAGE <= rows && rows >= LEAST_ROWS {
            Planned::of(
                first_stage(side.plan.clone(), &needed, self.calls.to_vec()),
                Estimate { rows: groups, ..side.estimate.clone() },
            )
        } else {
            descend(|| self.below(side, needed, rows))?
        };
        let rows = joined.estimate.rows * shrunk.estimate.rows / side.estimate.rows;
        let [left, right] = if chosen == 0 { [shrunk, sides[1].clone()] } else { [sides[0].clone(), shrunk] };
        Some(settle(left, right, join.clone(), rows))
    }
}
