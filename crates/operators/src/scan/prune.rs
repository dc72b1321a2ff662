//! Rules out splits by what is known of them without reading. It may keep too many, and never too few.

use firesteel_expr::{ColumnId, Expr, Op, Partition, Program};
use firesteel_types::arrow::array_of;
use firesteel_types::{Value, descend};

use super::Bounds;
use crate::batches::loose_batch;

/// Whether a condition may be true for a row within these bounds.
pub(super) fn may_hold(condition: &Expr, bounds: &dyn Fn(ColumnId) -> Option<Bounds>) -> bool {
    let part_may_hold = |part| descend(|| may_hold(part, bounds));
    let (name, args) = match (condition.op(), condition.as_call()) {
        (Op::And, _) => return condition.args().iter().all(part_may_hold),
        (Op::Or, _) => return condition.args().iter().any(part_may_hold),
        (_, Some((name @ ("=" | "<" | "<=" | ">" | ">=" | "in"), args))) => (name, args),
        _ => return true,
    };
    let is_flipped = name != "in" && args[0].as_literal().is_some();
    let (column, others) = if is_flipped { (&args[1], &args[..1]) } else { (&args[0], &args[1..]) };
    let Some(Bounds { least, most }) = column.as_column().and_then(bounds) else { return true };
    let within = |value: &Value| match (name, is_flipped) {
        ("<", false) | (">", true) => least < *value,
        ("<=", false) | (">=", true) => least <= *value,
        (">", false) | ("<", true) => most > *value,
        (">=", false) | ("<=", true) => most >= *value,
        _ => least <= *value && *value <= most,
    };
    let is_comparable = |other: &Expr| other.data_type().to_arrow() == column.data_type().to_arrow();
    others.is_empty() || others.iter().any(|other| !is_comparable(other) || other.as_literal().is_none_or(within))
}

/// For each split, whether the condition holds, if it reads only columns that are constant in every split.
pub(super) fn holds_for_constants(
    condition: &Expr,
    splits: usize,
    constant: &dyn Fn(usize, ColumnId) -> Option<Value>,
) -> Option<Vec<bool>> {
    let mut columns = Vec::new();
    condition.each_column(&mut |id, column| columns.push((id, column.data_type().clone())));
    let array = |(id, data_type): &(ColumnId, _)| {
        let values: Vec<Value> = (0..splits).map(|split| constant(split, *id)).collect::<Option<_>>()?;
        array_of(&values, data_type).ok()
    };
    let batch = loose_batch(columns.iter().map(array).collect::<Option<_>>()?, splits).ok()?;
    let program = Program::new(vec![condition.clone()], columns.iter().map(|(id, _)| *id));
    // An error is left to be raised by a row, if there is one.
    Some(program.select(&batch, &Partition::default()).ok()?.iter().collect())
}
