//! What the definitions share when they turn a call into an expression.

use std::sync::Arc;
use std::sync::LazyLock;

use firesteel_expr::{Call, Definition, Expr, Kernel, SortKey};
use firesteel_types::Settings;
use firesteel_types::{DataType, Error, Result, Value, bail, error, internal};

use crate::Aggregate;

const TAKE_ORDER: [&str; 4] = ["listagg", "mode", "percentile_cont", "percentile_disc"];

/// The aggregate over `args`, nullable.
pub(crate) fn bound(call: &Call, args: Vec<Expr>, result: DataType, aggregate: Aggregate) -> Result<Expr> {
    if !call.order.is_empty() && !TAKE_ORDER.contains(&call.name) {
        bail!(
            Analysis,
            "INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX",
            "`{}` does not take WITHIN GROUP.",
            call.name
        );
    }
    Ok(call.function(Kernel::Aggregate(Arc::new(aggregate))).apply(args, result).with_nullable(true))
}

/// The one key of `WITHIN GROUP`, for the functions that take their values from it.
pub(crate) fn only_key(call: &Call) -> Result<SortKey> {
    let name = call.name;
    match &call.order[..] {
        [] => bail!(
            Analysis,
            "INVALID_WITHIN_GROUP_EXPRESSION.WITHIN_GROUP_MISSING",
            "`{name}` needs WITHIN GROUP (ORDER BY ...)."
        ),
        _ if call.distinct => {
            bail!(
                Analysis,
                "INVALID_WITHIN_GROUP_EXPRESSION.DISTINCT_UNSUPPORTED",
                "`{name}` does not take DISTINCT with WITHIN GROUP."
            )
        }
        [key] => Ok(key.clone()),
        _ => Err(wrong_key_count(call)),
    }
}

pub(crate) fn wrong_key_count(call: &Call) -> Error {
    error!(
        Analysis,
        "INVALID_WITHIN_GROUP_EXPRESSION.WRONG_NUM_ORDERINGS",
        "`{}` has the wrong number of keys in WITHIN GROUP.",
        call.name
    )
}

pub(crate) fn out_of_range(call: &Call, what: &str, range: &str) -> Error {
    error!(Analysis, "DATATYPE_MISMATCH.VALUE_OUT_OF_RANGE", "The {what} of `{}` must be {range}.", call.name)
}

/// A constant argument that may not be null.
pub(crate) fn given(call: &Call, argument: usize) -> Result<Value> {
    match call.constant(argument)? {
        Value::Null => bail!(
            Analysis,
            "DATATYPE_MISMATCH.UNEXPECTED_NULL",
            "Argument {} of `{}` cannot be null.",
            argument + 1,
            call.name
        ),
        value => Ok(value),
    }
}

/// A constant whole number within `range`.
pub(crate) fn whole_number(
    call: &Call,
    argument: usize,
    what: &str,
    range: std::ops::RangeInclusive<i64>,
) -> Result<usize> {
    match given(call, argument)?.as_int().filter(|number| range.contains(number)) {
        Some(number) => Ok(number as usize),
        None => Err(out_of_range(call, what, &format!("from {} to {}", range.start(), range.end()))),
    }
}

/// A constant flag, which is false when it is left out.
pub(crate) fn flag(call: &Call, argument: usize) -> Result<bool> {
    match call.args.get(argument) {
        None => Ok(false),
        Some(given) if *given.data_type() != DataType::Boolean => Err(call.wrong_type(argument, "BOOLEAN")),
        Some(given) if !given.is_foldable() => {
            bail!(Analysis, "NON_FOLDABLE_ARGUMENT", "Argument {} of `{}` must be a constant.", argument + 1, call.name)
        }
        Some(_) => Ok(call.constant(argument)?.as_bool() == Some(true)),
    }
}

/// A title that shows only the first argument.
pub(crate) fn first_only(name: &str, args: &[String]) -> String {
    format!("{name}({})", args.first().map_or("", String::as_str))
}

/// The function of a definition that no query names. Binding it, rather than making it, lets it be packed.
pub(crate) fn function_for_plans(definition: &Definition, args: Vec<Expr>) -> Result<firesteel_expr::Function> {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);
    let call = definition.apply(Call::new(definition, args, &SETTINGS, |_| None, 0))?;
    call.as_function().cloned().ok_or_else(|| internal!("`{}` bound to no function.", definition.name))
}
