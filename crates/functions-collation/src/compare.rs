//! Compares collated strings by their keys, which are plain strings that are equal and ordered as they are.

use std::cmp::Reverse;

use firesteel_expr::Function;
use firesteel_expr::prelude::*;
use firesteel_types::Collation;
use itertools::Itertools;

use crate::icu::Collator;
use crate::{plain, with_type};

type Compute = Box<dyn Fn(&[Value]) -> Value + Send + Sync>;

/// Character by character, so that a final sigma is like any other.
pub(crate) fn fold_case(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase).map(|letter| if letter == 'ς' { 'σ' } else { letter })
}

pub(crate) fn key_text(text: &str, collation: Collation) -> String {
    let text = if collation.ignores_trailing_spaces { text.trim_end_matches(' ') } else { text };
    if let Some(collator) = Collator::of(collation) {
        return collator.key(text);
    }
    match collation.ignores_case {
        true if text.is_ascii() => text.to_ascii_lowercase(),
        true => fold_case(text).collect(),
        false => text.into(),
    }
}

fn key_value(value: &Value, data_type: &DataType) -> Value {
    match (value, data_type) {
        (Value::String(text), DataType::Collated(collation)) => Value::String(key_text(text, *collation).into()),
        (Value::Array(items), DataType::Array(element, _)) => {
            Value::Array(items.iter().map(|item| key_value(item, element)).collect())
        }
        (Value::Struct(items), DataType::Struct(fields)) => Value::Struct(
            items.iter().zip(fields.iter()).map(|(item, field)| key_value(item, &field.data_type)).collect(),
        ),
        (Value::Map(entries), DataType::Map(key, value, _)) => {
            Value::Map(entries.iter().map(|entry| (key_value(&entry.0, key), key_value(&entry.1, value))).collect())
        }
        _ => value.clone(),
    }
}

/// For a string, or arrays of them to any depth.
fn key_of_strings(value: &Value, collation: Collation) -> Value {
    match value {
        Value::Array(items) => Value::Array(items.iter().map(|item| key_of_strings(item, collation)).collect()),
        _ => key_value(value, &DataType::Collated(collation)),
    }
}

pub(crate) fn key(expr: &Expr) -> Expr {
    let (from, to) = (expr.data_type().clone(), expr.data_type().with_strings(&DataType::String));
    let kernel = match from.clone() {
        same if same == to => return expr.clone(),
        DataType::Collated(collation) => Kernel::unary(move |strings| {
            let keys = strings.as_string_view().iter().map(|text| text.map(|text| key_text(text, collation)));
            Ok(Arc::new(keys.collect::<arrow::array::StringViewArray>()))
        }),
        nested => Kernel::values(to.clone(), move |row| Ok(key_value(&row[0], &nested))),
    };
    Function::new("collation_key", from, kernel).strict().apply(vec![expr.clone()], to)
}

/// `listagg(DISTINCT ..)`, whose order is already by keys.
fn join_distinct(call: &Call) -> Result<Expr> {
    call.invoke("listagg", call.args.iter().map(plain).collect())?;
    let mut values = call.invoke("collect_set", call.args[..1].to_vec())?;
    if call.order.iter().any(|order| order.expr != key(&call.args[0])) {
        bail!(
            Analysis,
            "INVALID_WITHIN_GROUP_EXPRESSION.MISMATCH_WITH_DISTINCT_INPUT",
            "With DISTINCT, `listagg` can be ordered only by its own value, in its own collation."
        );
    }
    if let Some(order) = call.order.first() {
        values = call.invoke("sort_array", vec![values, Expr::literal(!order.descending)])?;
    }
    let delimiter = Expr::literal(call.constant(1)?.as_str().unwrap_or_default());
    let any = call.invoke(">", vec![call.invoke("size", vec![plain(&values)])?, Expr::literal(0)])?;
    Ok(Expr::case([(any, call.invoke("array_join", vec![plain(&values), delimiter])?)], Expr::null(DataType::String)))
}

pub(crate) fn bind(call: &Call, collation: Collation) -> Result<Option<Expr>> {
    let keys = || call.args.iter().map(key).collect_vec();
    let of = move |value: &Value| key_of_strings(value, collation);
    let items = |value: &Value| value.as_items().unwrap_or_default().to_vec();
    let by_value = |name: &'static str, compute: Compute| {
        let checked = call.invoke(name, call.args.iter().map(plain).collect())?;
        let kernel = Kernel::values(checked.data_type().clone(), move |row| Ok(compute(&row)));
        Ok::<_, Error>(call.lenient(checked.data_type().clone(), checked.nullable(), kernel))
    };
    let of_arrays = |keeps: fn(bool) -> bool| {
        let compute = move |row: &[Value]| {
            let others = row.get(1).map(items).unwrap_or_default().iter().map(of).collect_vec();
            let kept = items(&row[0]).into_iter().filter(|item| keeps(others.contains(&of(item))));
            if row.iter().any(Value::is_null) { Value::Null } else { Value::Array(kept.unique_by(of).collect()) }
        };
        by_value(call.name, Box::new(compute))
    };
    let present = |row: &[Value]| row.iter().filter(|value| !value.is_null()).cloned().collect_vec();
    Ok(Some(match call.name {
        "="
        | "<=>"
        | "<"
        | "<="
        | ">"
        | ">="
        | "in"
        | "between"
        | "equal_null"
        | "identical"
        | "array_contains"
        | "array_position"
        | "arrays_overlap"
        | "approx_count_distinct" => call.invoke(call.name, keys())?,
        "min" | "max" => call.invoke(
            if call.name == "min" { "min_by" } else { "max_by" },
            vec![plain(&call.args[0]), key(&call.args[0])],
        )?,
        "nullif" => Expr::case([(call.invoke("=", keys())?, Expr::null(DataType::String))], plain(&call.args[0])),
        "least" => by_value("least", Box::new(move |row| present(row).into_iter().min_by_key(of).unwrap_or_default()))?,
        "greatest" => by_value(
            "greatest",
            Box::new(move |row| present(row).into_iter().rev().max_by_key(of).unwrap_or_default()),
        )?,
        "array_min" | "array_max" => {
            let is_least = call.name == "array_min";
            let compute = move |row: &[Value]| {
                let all = present(&items(&row[0])).into_iter();
                if is_least { all.min_by_key(of) } else { all.rev().max_by_key(of) }.unwrap_or_default()
            };
            by_value(call.name, Box::new(compute))?
        }
        "sort_array" => {
            let compute = move |row: &[Value]| {
                let Value::Array(items) = &row[0] else { return Value::Null };
                let (mut items, key) = (items.to_vec(), |item: &Value| (!item.is_null()).then(|| of(item)));
                match row.get(1) {
                    Some(Value::Boolean(false)) => items.sort_by_cached_key(|item| Reverse(key(item))),
                    _ => items.sort_by_cached_key(key),
                }
                Value::Array(items.into_iter().collect())
            };
            by_value("sort_array", Box::new(compute))?
        }
        "collect_set" => {
            let spellings = call.invoke("collect_set", vec![plain(&call.args[0])])?;
            call.invoke("array_distinct", vec![with_type(spellings, &DataType::Collated(collation))])?
        }
        "listagg" => join_distinct(call)?,
        "array_distinct" => of_arrays(|_| true)?,
        "array_intersect" => of_arrays(|shared| shared)?,
        "array_except" => of_arrays(|shared| !shared)?,
        "array_union" => call.invoke("array_distinct", vec![call.invoke("concat", call.args.clone())?])?,
        _ => return Ok(None),
    }))
}
