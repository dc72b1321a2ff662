//! Aggregates that list their values, join them, or count how often each comes.

use std::ops::Range;

use arrow::compute::SortOptions;
use arrow::row::Rows;
use firesteel_expr::aggregate;
use firesteel_expr::prelude::*;
use firesteel_types::arrow::value_at;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::binding::{bound, first_only, flag, only_key, whole_number, wrong_key_count};
use crate::gather::{each_group, gathering};
use crate::{comparable_rows, normalize};

const MOST_TOP_VALUES: i64 = 100_000;
const MOST_TRACKED_ITEMS: i64 = 1_000_000;

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        aggregate("collect_list")
            .aliases(&["array_agg"])
            .doc("An array of the values.")
            .titled("collect_list")
            .arity(1..=1)
            .bind(|call| collect(&call, false)),
        aggregate("collect_set")
            .doc("An array of the different values.")
            .arity(1..=1)
            .bind(|call| collect(&call, true)),
        aggregate("collect_union")
            .doc("An array of the different elements of the arrays.")
            .takes([ARRAY])
            .bind(collect_union),
        aggregate("collect_top_k").takes([ANY, INT, BOOLEAN]).bind(|call| {
            let count = whole_number(&call, 1, "count", 1..=i32::MAX.into())?;
            top(&call, vec![call.args[0].clone(); 2], count, !flag(&call, 2)?)
        }),
        aggregate("listagg")
            .aliases(&["string_agg"])
            .doc("The values joined by a delimiter, in the order of WITHIN GROUP.")
            .title(|name, args| format!("{name}({}{})", args.join(", "), if args.len() == 1 { ", NULL" } else { "" }))
            .arity(1..=2)
            .bind(listagg),
        aggregate("mode")
            .doc("The most frequent value; if asked to be deterministic, the least of those that tie.")
            .title(|name, args| match args {
                [value, deterministic] if deterministic == "true" => {
                    format!("{name}() WITHIN GROUP (ORDER BY {value} DESC)")
                }
                _ => first_only(name, args),
            })
            .arity(0..=2)
            .bind(mode),
        aggregate("pandas_mode").takes([ANY, BOOLEAN]).bind(pandas_mode),
        aggregate("approx_top_k")
            .doc("The k most frequent values, with their counts.")
            .takes([ANY, INT, INT])
            .defaults([5.into(), 10_000.into()])
            .bind(most_frequent),
    ]
}

fn collect(call: &Call, distinct: bool) -> Result<Expr> {
    if distinct && call.type_of(0).contains(&|part| matches!(part, DataType::Map(..) | DataType::Variant)) {
        return Err(call.mismatch("UNSUPPORTED_INPUT_TYPE"));
    }
    let mut aggregate =
        gathering(&call.args, (!call.respect_nulls).then_some(0), |mut lists| Ok(lists.swap_remove(0))).ordered(true);
    aggregate.distinct = distinct;
    Ok(bound(call, call.args.clone(), DataType::array(call.type_of(0).clone(), call.respect_nulls), aggregate)?
        .with_nullable(false))
}

fn collect_union(call: Call) -> Result<Expr> {
    let DataType::Array(element, _) = call.type_of(0) else { return Err(call.wrong_type(0, "ARRAY")) };
    let (result, keeps_null) = (DataType::Array(element.clone(), call.respect_nulls), call.respect_nulls);
    let finish = each_group(&result, move |columns| {
        Ok(move |rows: Range<usize>| {
            let elements = rows.flat_map(|row| value_at(&columns[0], row).as_items().unwrap_or_default().to_vec());
            Ok(Value::Array(elements.filter(|element| keeps_null || !element.is_null()).unique().collect()))
        })
    });
    let mut aggregate = gathering(&call.args, Some(0), finish).ordered(true);
    aggregate.distinct = true;
    Ok(bound(&call, call.args.clone(), result, aggregate)?.with_nullable(false))
}

fn in_order(keys: &Rows, rows: Range<usize>) -> impl Iterator<Item = usize> {
    rows.sorted_by_key(|row| keys.row(*row))
}

/// `max_by` and `min_by` with a count.
pub(crate) fn top_values(call: &Call, descending: bool) -> Result<Expr> {
    top(call, call.args[..2].to_vec(), whole_number(call, 2, "count", 1..=MOST_TOP_VALUES)?, descending)
}

fn top(call: &Call, args: Vec<Expr>, count: usize, descending: bool) -> Result<Expr> {
    let result = DataType::array(call.type_of(0).clone(), true);
    let finish = each_group(&result, move |columns| {
        let keys = comparable_rows(&columns[1..], &[SortOptions { descending, nulls_first: !descending }])?;
        Ok(move |rows: Range<usize>| {
            let values: Vec<Value> = in_order(&keys, rows).take(count).map(|row| value_at(&columns[0], row)).collect();
            Ok(if values.is_empty() { Value::Null } else { Value::Array(values) })
        })
    });
    let aggregate = gathering(&args, Some(1), finish).ordered(true);
    bound(call, args, result, aggregate)
}

fn listagg(mut call: Call) -> Result<Expr> {
    if call.distinct && call.order.iter().any(|key| key.expr != call.args[0]) {
        bail!(
            Analysis,
            "INVALID_WITHIN_GROUP_EXPRESSION.MISMATCH_WITH_DISTINCT_INPUT",
            "With DISTINCT, `listagg` can be ordered only by its own value."
        );
    }
    if call.args.len() == 2 && *call.type_of(1) == DataType::Null {
        call.args.pop();
    }
    call.expect_all(&[STRING_OR_BINARY])?;
    let result = call.type_of(0).clone();
    if call.args.iter().any(|arg| *arg.data_type() != result) {
        return Err(call.mismatch("DATA_DIFF_TYPES"));
    }
    let delimiter = call.constant(1)?;
    let delimiter: Arc<[u8]> =
        delimiter.as_str().map(str::as_bytes).or(delimiter.as_bytes()).unwrap_or_default().into();
    let options: Vec<_> =
        call.order.iter().map(|key| SortOptions { descending: key.descending, nulls_first: key.nulls_first }).collect();
    let finish = each_group(&result, move |columns| {
        let keys = (!options.is_empty()).then(|| comparable_rows(&columns[1..], &options)).transpose()?;
        let text = columns[0].as_string_view_opt().cloned();
        let (is_text, delimiter) = (text.is_some(), delimiter.clone());
        let values = text.map_or_else(|| columns[0].as_binary_view().clone(), |text| text.to_binary_view());
        Ok(move |rows: Range<usize>| {
            let rows: Vec<usize> =
                keys.as_ref().map_or_else(|| rows.clone().collect(), |keys| in_order(keys, rows.clone()).collect());
            let joined = rows.iter().map(|row| values.value(*row)).collect_vec().join(&*delimiter);
            Ok(match is_text {
                _ if rows.is_empty() => Value::Null,
                true => Value::String(String::from_utf8_lossy(&joined).into()),
                false => Value::Binary(joined.into()),
            })
        })
    });
    let args: Vec<Expr> = call.args[..1].iter().chain(call.order.iter().map(|key| &key.expr)).cloned().collect();
    let aggregate = gathering(&args, Some(0), finish).ordered(true);
    bound(&call, args, result, aggregate)
}

/// An aggregate of how often each value comes, given in the order that they first do.
fn of_frequencies(
    call: &Call,
    value: Expr,
    skips_nulls: bool,
    result: DataType,
    compute: impl Fn(Vec<(Value, i64)>) -> Value + Clone + Send + Sync + 'static,
) -> Result<Expr> {
    let finish = each_group(&result, move |columns| {
        let (values, compute) = (normalize(&columns[0])?, compute.clone());
        Ok(move |rows: Range<usize>| {
            let mut counts = IndexMap::<Value, i64, foldhash::fast::RandomState>::default();
            rows.for_each(|row| *counts.entry(value_at(&values, row)).or_default() += 1);
            Ok(compute(counts.into_iter().collect()))
        })
    });
    let args = vec![value];
    let aggregate = gathering(&args, skips_nulls.then_some(0), finish).ordered(true);
    bound(call, args, result, aggregate)
}

fn mode(call: Call) -> Result<Expr> {
    let (value, greatest) = match (call.args.first(), call.order.is_empty()) {
        (Some(value), true) => flag(&call, 1).map(|_| (value.clone(), false))?,
        (Some(_), false) => return Err(wrong_key_count(&call)),
        (None, _) => only_key(&call).map(|key| (key.expr, key.descending))?,
    };
    of_frequencies(&call, value.clone(), true, value.data_type().clone(), move |counts| {
        let best = counts
            .into_iter()
            .max_by(|a, b| a.1.cmp(&b.1).then_with(|| if greatest { a.0.cmp(&b.0) } else { b.0.cmp(&a.0) }));
        best.map(|(value, _)| value).unwrap_or_default()
    })
}

fn pandas_mode(call: Call) -> Result<Expr> {
    of_frequencies(
        &call,
        call.args[0].clone(),
        flag(&call, 1)?,
        DataType::array(call.type_of(0).clone(), true),
        |counts| {
            Value::Array(
                counts.into_iter().max_set_by_key(|(_, count)| *count).into_iter().map(|(value, _)| value).collect(),
            )
        },
    )
}

/// The counts are exact, which is within what the function promises.
fn most_frequent(call: Call) -> Result<Expr> {
    let number = |argument: usize, name: &str| match call.constant(argument)?.as_int() {
        None => bail!(Runtime, "APPROX_TOP_K_NULL_ARG", "`{name}` of `approx_top_k` cannot be null."),
        Some(..=0) if argument == 1 => {
            bail!(Runtime, "APPROX_TOP_K_NON_POSITIVE_ARG", "`{name}` of `approx_top_k` must be positive.")
        }
        Some(number) => Ok(number),
    };
    let (wanted, tracked) = (number(1, "k")?, number(2, "maxItemsTracked")?);
    if tracked < wanted {
        bail!(
            Runtime,
            "APPROX_TOP_K_MAX_ITEMS_TRACKED_LESS_THAN_K",
            "`approx_top_k` must track at least {wanted} items."
        );
    }
    if tracked > MOST_TRACKED_ITEMS {
        bail!(
            Runtime,
            "APPROX_TOP_K_MAX_ITEMS_TRACKED_EXCEEDS_LIMIT",
            "`approx_top_k` tracks at most {MOST_TRACKED_ITEMS} items."
        );
    }
    let entry = DataType::structure([
        Field::new("item", call.type_of(0).clone(), true),
        Field::new("count", DataType::Long, false),
    ]);
    let top = of_frequencies(&call, call.args[0].clone(), false, DataType::array(entry, false), move |counts| {
        let top = counts.into_iter().sorted_by_key(|(_, count)| -count).take(wanted as usize);
        Value::Array(top.map(|(item, count)| Value::Struct(vec![item, Value::Int(count)])).collect())
    });
    Ok(top?.with_nullable(false))
}
