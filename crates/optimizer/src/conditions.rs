//! What can be told about conditions and plans without running them.

use firesteel_expr::{ColumnId, ColumnSet, Expr, Op};
use firesteel_logical::{JoinKey, JoinKind, Logical, Node};
use firesteel_types::descend;

pub fn uses_only(expr: &Expr, columns: &ColumnSet) -> bool {
    let mut within = true;
    expr.each_column(&mut |id, _| within &= columns.contains(&id));
    within
}

pub fn uses_any(expr: &Expr, columns: &ColumnSet) -> bool {
    let mut found = false;
    expr.each_column(&mut |id, _| found |= columns.contains(&id));
    found
}

/// The condition as an equality of something of the left columns with something of the right.
pub fn as_key(condition: &Expr, left: &ColumnSet, right: &ColumnSet) -> Option<JoinKey> {
    let (name @ ("=" | "<=>"), [a, b]) = condition.as_call()? else { return None };
    let of = |expr: &Expr, side: &ColumnSet| uses_any(expr, side) && uses_only(expr, side);
    let (a, b) = [(a, b), (b, a)].into_iter().find(|(a, b)| of(a, left) && of(b, right))?;
    let comparable = !condition.is_volatile() && a.data_type().to_arrow() == b.data_type().to_arrow();
    comparable.then(|| JoinKey { left: a.clone(), right: b.clone(), nulls_match: name == "<=>" })
}

/// Whether the condition cannot be true when all of these columns are null.
pub fn rejects_nulls(condition: &Expr, columns: &ColumnSet) -> bool {
    match (condition.op(), condition.as_call()) {
        (Op::And, _) => descend(|| condition.args().iter().any(|part| rejects_nulls(part, columns))),
        (Op::Or, _) => descend(|| condition.args().iter().all(|part| rejects_nulls(part, columns))),
        (_, Some(("isnotnull", [value]))) => is_null_with(value, columns),
        (_, Some(("not", [negated]))) if let Some(("isnull", [value])) = negated.as_call() => {
            is_null_with(value, columns)
        }
        _ => is_null_with(condition, columns),
    }
}

fn is_null_with(expr: &Expr, columns: &ColumnSet) -> bool {
    match expr.op() {
        Op::Column(id) => columns.contains(id),
        Op::Function(function) if function.strict => {
            descend(|| expr.args().iter().any(|arg| is_null_with(arg, columns)))
        }
        _ => false,
    }
}

/// Whether an outer join in the plan gives this column as null for rows that have no partner.
pub fn is_padded(mut plan: &Logical, id: ColumnId) -> bool {
    while matches!(plan.node(), Node::Project(_) | Node::Filter(_) | Node::Join(_))
        && let Some(side) = plan.inputs().iter().position(|input| input.ids().any(|own| own == id))
    {
        if let Node::Join(join) = plan.node()
            && matches!((join.kind, side), (JoinKind::Left, 1) | (JoinKind::Right, 0) | (JoinKind::Full, _))
        {
            return true;
        }
        plan = &plan.inputs()[side];
    }
    false
}

/// For an `OR` whose every branch says something about these columns alone, the `OR` of those parts.
pub fn implied_for(condition: &Expr, columns: &ColumnSet) -> Option<Expr> {
    if *condition.op() != Op::Or || condition.is_volatile() {
        return None;
    }
    let part = |branch: &Expr| {
        let own: Vec<Expr> = branch.conjuncts().iter().filter(|part| uses_only(part, columns)).cloned().collect();
        (!own.is_empty()).then(|| Expr::all(own))
    };
    Some(Expr::any(condition.args().iter().map(part).collect::<Option<Vec<_>>>()?))
}

pub fn exactly_one_row(plan: &Logical) -> bool {
    match plan.node() {
        Node::Aggregate { keys, .. } => keys.is_empty(),
        Node::Range { start: 0, end: 1, step: 1, .. } => true,
        Node::Join(join) if join.kind == JoinKind::Single => descend(|| exactly_one_row(&plan.inputs()[0])),
        Node::Values { batch, .. } => batch.num_rows() == 1,
        Node::Project(_) | Node::Sort { .. } => descend(|| exactly_one_row(&plan.inputs()[0])),
        _ => false,
    }
}

pub fn at_most_one_row(plan: &Logical) -> bool {
    match plan.node() {
        Node::Limit { fetch: Some(0 | 1), .. } => true,
        Node::Project(_) | Node::Sort { .. } | Node::Filter(_) | Node::Limit { .. } => {
            descend(|| at_most_one_row(&plan.inputs()[0]))
        }
        _ => exactly_one_row(plan),
    }
}
