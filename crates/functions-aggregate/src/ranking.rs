//! The functions that exist only over windows: ranks, and values of other rows.

use std::ops::Range;

use arrow::array::{Float64Array, Int32Array, UInt32Array};
use arrow::compute::{interleave, take};
use firesteel_expr::prelude::*;
use firesteel_expr::window;
use firesteel_types::arrow::{array_of, value_at};

use crate::binding::{flag, whole_number};
use crate::{Outside, WindowFunction, WindowRows};

const USE_PEERS: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];

pub(crate) fn definitions() -> Vec<Definition> {
    let rank = |name, doc, value: fn(&Place) -> u64| {
        window(name).doc(doc).arity(0..=0).bind(move |call| Ok(ranking(&call, value)))
    };
    let share = |name, doc, value: fn(&Place) -> f64| {
        window(name).doc(doc).arity(0..=0).bind(move |call| {
            let kernel = move |_: &[ArrayRef], rows: &WindowRows| {
                Ok(Arc::new(Float64Array::from(by_place(rows, value))) as ArrayRef)
            };
            Ok(bound(&call, Vec::new(), DataType::Double, (false, Some(0)), kernel))
        })
    };
    let offset = |name, doc, direction| {
        let defaults = [1.into(), Literal::null(DataType::Null)];
        let shown = |name: &str, args: &[String]| format!("{name}({})", args[..args.len().min(3)].join(", "));
        window(name)
            .doc(doc)
            .title(shown)
            .takes([ANY, INT, ANY, BOOLEAN])
            .defaults([&defaults[..], &[false.into()]].concat())
            .bind(move |call| shifted(call, direction))
    };
    let upper_case = |name: &str, _: &[String]| format!("{}()", name.to_uppercase());
    vec![
        rank("row_number", "The row's number in its partition, from 1.", |place| place.row + 1),
        rank("rank", "One more than the number of rows that come before the row's peers.", |place| {
            place.peers.start + 1
        })
        .title(upper_case),
        rank("dense_rank", "The row's rank, with no gaps after ties.", |place| place.run + 1).title(upper_case),
        share("percent_rank", "The row's rank, from 0 to 1.", |place| {
            place.peers.start as f64 / (place.rows.max(2) - 1) as f64
        })
        .title(upper_case),
        share("cume_dist", "The share of the partition up to the row's last peer.", |place| {
            place.peers.end as f64 / place.rows as f64
        }),
        window("ntile")
            .doc("Which of this many even groups the row is in, from 1.")
            .takes([INT])
            .defaults([1.into()])
            .bind(ntile),
        offset("lag", "The value this many rows before, or a default.", -1),
        offset("lead", "The value this many rows after, or a default.", 1),
        window("nth_value")
            .doc("The value in the frame's row with this number, from 1.")
            .title(|name, args| format!("{name}({})", args[..args.len().min(2)].join(", ")))
            .takes([ANY, INT, BOOLEAN])
            .optional(1)
            .bind(nth_value),
        window("counter_diff")
            .doc("How much a cumulative counter grew since the row before, or null where it was reset.")
            .takes([NUMERIC, ANY_TIMESTAMP])
            .optional(1)
            .bind(counter_diff),
        window("null_index").takes([ANY]).bind(|call| Ok(null_index(&call))),
        window("ewm").takes([DOUBLE, DOUBLE, BOOLEAN]).bind(weighted_mean),
    ]
}

fn bound(
    call: &Call,
    args: Vec<Expr>,
    result: DataType,
    (nullable, reach): (bool, Option<usize>),
    kernel: impl Fn(&[ArrayRef], &WindowRows) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    call.function(Kernel::Window(Arc::new(WindowFunction {
        kernel: Box::new(kernel),
        reach,
        uses_peers: USE_PEERS.contains(&call.name),
    })))
    .apply(args, result)
    .with_nullable(nullable)
}

/// Where a row is in its partition, counted from 0.
struct Place {
    row: u64,
    rows: u64,
    peers: Range<u64>,
    /// Which run of peers it is in.
    run: u64,
}

fn by_place<T>(window: &WindowRows, value: impl Fn(&Place) -> T) -> Vec<T> {
    let (mut values, mut runs) = (Vec::with_capacity(window.rows), window.peers.windows(2).peekable());
    for ends in window.partitions.windows(2) {
        let Outside { rows_before, runs_before, rows_after } = window.outside;
        let place_of = |row: u32| rows_before + u64::from(row - ends[0]);
        let rows = place_of(ends[1]) + rows_after;
        for (run, peers) in (runs_before..).zip(std::iter::from_fn(|| runs.next_if(|peers| peers[0] < ends[1]))) {
            let peers = place_of(peers[0])..place_of(peers[1]);
            values.extend(peers.clone().map(|row| value(&Place { row, rows, peers: peers.clone(), run })));
        }
    }
    values
}

fn ranking(call: &Call, value: impl Fn(&Place) -> u64 + Send + Sync + 'static) -> Expr {
    bound(call, Vec::new(), DataType::Int, (false, Some(0)), move |_, rows| {
        Ok(Arc::new(Int32Array::from(by_place(rows, |place| value(place) as i32))))
    })
}

fn ntile(call: Call) -> Result<Expr> {
    let groups = whole_number(&call, 0, "number of groups", 1..=i32::MAX.into())? as u64;
    Ok(ranking(&call, move |place| {
        let (size, larger) = (place.rows / groups, place.rows % groups);
        1 + if place.row < larger * (size + 1) { place.row / (size + 1) } else { (place.row - larger) / size }
    }))
}

/// The rows that count, and how many of them come before each row and the end.
fn counted_rows(values: &ArrayRef, skips_nulls: bool) -> Option<(Vec<u32>, Vec<u32>)> {
    let valid = values.logical_nulls().filter(|valid| skips_nulls && valid.null_count() > 0)?;
    let before =
        valid.iter().chain([false]).scan(0, |count, valid| Some(std::mem::replace(count, *count + u32::from(valid))));
    Some((valid.inner().set_indices_u32().collect(), before.collect()))
}

fn shifted(mut call: Call, direction: i64) -> Result<Expr> {
    let (result, skips_nulls) = (call.type_of(0).clone(), call.ignore_nulls || flag(&call, 3)?);
    let offset = direction * call.constant(1)?.as_int().unwrap_or(0);
    let is_castable = call.type_of(2).same_as(&result)
        || [call.type_of(2), &result].iter().all(|side| !side.is_nested())
        || *call.type_of(2) == DataType::Null;
    if !is_castable {
        return Err(call.wrong_type(2, &result.sql()));
    }
    call.cast_argument(2, &result)?;
    let has_default = call.known(2) != Some(Value::Null);
    let args = call.args.iter().step_by(2).take(1 + usize::from(has_default)).cloned().collect();
    let nullable = call.args[0].nullable() || call.args[2].nullable();
    Ok(bound(
        &call,
        args,
        result,
        (nullable, (!skips_nulls).then_some(offset.unsigned_abs() as usize)),
        move |args, window| {
            let counted = counted_rows(&args[0], skips_nulls && offset != 0);
            let source = |row: u32| match &counted {
                None => u32::try_from(i64::from(row) + offset).ok(),
                Some((rows, before)) => {
                    let rank = if offset < 0 {
                        i64::from(before[row as usize])
                    } else {
                        i64::from(before[row as usize + 1]) - 1
                    };
                    rows.get(usize::try_from(rank + offset).ok()?).copied()
                }
            };
            let mut sources = Vec::with_capacity(window.rows);
            for partition in window.partitions.windows(2).map(|ends| ends[0]..ends[1]) {
                sources.extend(partition.clone().map(|row| source(row).filter(|source| partition.contains(source))));
            }
            let Some(default) = args.get(1) else { return Ok(take(&args[0], &UInt32Array::from(sources), None)?) };
            let places: Vec<_> = sources
                .iter()
                .enumerate()
                .map(|(row, source)| source.map_or((1, row), |source| (0, source as usize)))
                .collect();
            Ok(interleave(&[&args[0], default], &places)?)
        },
    ))
}

fn nth_value(call: Call) -> Result<Expr> {
    let (index, skips_nulls) =
        (whole_number(&call, 1, "offset", 1..=i32::MAX.into())? as u32 - 1, call.ignore_nulls || flag(&call, 2)?);
    Ok(bound(&call, call.args[..1].to_vec(), call.type_of(0).clone(), (true, None), move |args, window| {
        let counted = counted_rows(&args[0], skips_nulls);
        let source = |frame: Range<u32>| match &counted {
            None => frame.start.checked_add(index).filter(|row| *row < frame.end),
            Some((rows, before)) => {
                rows.get(before[frame.start as usize] as usize + index as usize).copied().filter(|row| *row < frame.end)
            }
        };
        Ok(take(&args[0], &(window.frames)()?.into_iter().map(source).collect::<UInt32Array>(), None)?)
    }))
}

fn counter_diff(call: Call) -> Result<Expr> {
    let result = call.type_of(0).clone();
    Ok(bound(&call, call.args.clone(), result.clone(), (true, None), move |args, window| {
        let mut differences = Vec::with_capacity(window.rows);
        for ends in window.partitions.windows(2) {
            let mut last = (Value::Null, Value::Null);
            for row in ends[0] as usize..ends[1] as usize {
                let current = (value_at(&args[0], row), args.get(1).map_or(Value::Null, |start| value_at(start, row)));
                differences.push(growth(&last, &current)?);
                last = if current.0.is_null() { last } else { current };
            }
        }
        array_of(&differences, &result)
    }))
}

/// From one reading, a counter and its start time, to the next.
fn growth((before, started): &(Value, Value), (now, restarted): &(Value, Value)) -> Result<Value> {
    if matches!(now, Value::Int(..0) | Value::Decimal(..0)) || now.as_float().is_some_and(|now| now < 0.0) {
        bail!(Runtime, "COUNTER_DIFF_NEGATIVE_COUNTER_VALUE", "A counter of `counter_diff` is negative.");
    }
    if !now.is_null() && !restarted.is_null() && restarted < started {
        bail!(
            Runtime,
            "COUNTER_DIFF_START_TIME_DECREASED",
            "A start time of `counter_diff` is before the one in the row before."
        );
    }
    Ok(match (before, now) {
        _ if now < before || (!started.is_null() && restarted > started) => Value::Null,
        (Value::Int(before), Value::Int(now)) => Value::Int(now - before),
        (Value::Float(before), Value::Float(now)) => Value::Float(now - before),
        (Value::Decimal(before), Value::Decimal(now)) => Value::Decimal(now - before),
        _ => Value::Null,
    })
}

/// For `pyspark.pandas`: how many nulls in a row end at this one.
fn null_index(call: &Call) -> Expr {
    bound(call, call.args.clone(), DataType::Int, (false, None), |args, window| {
        let (nulls, mut counts) = (args[0].logical_nulls(), Vec::with_capacity(window.rows));
        for ends in window.partitions.windows(2) {
            counts.extend((ends[0]..ends[1]).scan(0, |count, row| {
                *count = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row as usize)) { *count + 1 } else { 0 };
                Some(*count)
            }));
        }
        Ok(Arc::new(Int32Array::from(counts)))
    })
}

/// For `pyspark.pandas`: the mean of the rows so far, in which each step back weighs `1 - alpha` times as much.
fn weighted_mean(call: Call) -> Result<Expr> {
    let (decay, skips_nulls) = (1.0 - call.constant(1)?.as_float().unwrap_or_default(), flag(&call, 2)?);
    Ok(bound(&call, call.args[..1].to_vec(), DataType::Double, (true, None), move |args, window| {
        let (values, mut means) = (args[0].as_primitive::<arrow::datatypes::Float64Type>(), Vec::new());
        for ends in window.partitions.windows(2) {
            let (mut total, mut weight) = (0.0, 0.0);
            for value in &values.slice(ends[0] as usize, (ends[1] - ends[0]) as usize) {
                if value.is_some() || !skips_nulls {
                    (total, weight) =
                        (total * decay + value.unwrap_or(0.0), weight * decay + f64::from(value.is_some()));
                }
                means.push((weight != 0.0).then(|| total / weight));
            }
        }
        Ok(Arc::new(Float64Array::from(means)))
    }))
}
