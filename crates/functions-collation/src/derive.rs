//! Which collation a call uses: one that was asked for with `COLLATE`, or else a column's, or else the default.

use firesteel_expr::Op;
use firesteel_expr::prelude::*;
use firesteel_types::{Collation, descend};
use itertools::Itertools;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Default,
    Implicit,
    Explicit,
}

fn string_in(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::String | DataType::Collated(_) => Some(data_type),
        DataType::Array(element, _) => string_in(element),
        _ => None,
    }
}

fn strength(expr: &Expr) -> Strength {
    match (expr.op(), expr.as_call()) {
        (_, Some(("collate", _))) => Strength::Explicit,
        (Op::Column(_), _) | (_, Some(("get_field" | "get_item", _))) => Strength::Implicit,
        _ => {
            let strings = expr.args().iter().filter(|arg| string_in(arg.data_type()).is_some());
            let is_own = expr.data_type().has_collation() && !expr.is_foldable();
            let own = if is_own { Strength::Implicit } else { Strength::Default };
            descend(|| strings.map(strength).fold(own, Strength::max))
        }
    }
}

/// The string type that these arguments are compared in. `None` if they ask for different ones.
pub fn common_type_of(args: &[Expr]) -> Option<DataType> {
    // A view's default collation is on its literals, and holds for the plain strings that functions make too.
    let rank = |arg: &&Expr| match strength(arg) {
        Strength::Default => (Strength::Default, arg.data_type().has_collation()),
        stronger => (stronger, false),
    };
    let strongest = args.iter().filter(|arg| string_in(arg.data_type()).is_some()).max_set_by_key(rank);
    match strongest.iter().filter_map(|arg| string_in(arg.data_type())).all_equal_value() {
        Ok(string) => Some(string.clone()),
        Err(_) if strongest.first().is_some_and(|arg| strength(arg) == Strength::Explicit) => None,
        Err(_) => Some(DataType::Collated(Collation::INDETERMINATE)),
    }
}

pub(crate) fn common_string(call: &Call) -> Result<DataType> {
    if call.args.iter().any(|arg| arg.data_type().has_collation() && string_in(arg.data_type()).is_none())
        && !crate::listed(crate::READING, call)
    {
        return Err(unsupported!("`{}` on collated strings inside structs or maps", call.name));
    }
    // The others are counts and positions, though they may be given as strings.
    let strings = if matches!(call.name, "format_string" | "left" | "right" | "repeat" | "substring") {
        &call.args[..1]
    } else {
        &call.args
    };
    common_type_of(strings).ok_or_else(|| {
        error!(
            Analysis,
            "COLLATION_MISMATCH.EXPLICIT", "The arguments of `{}` ask for different collations.", call.name
        )
    })
}
