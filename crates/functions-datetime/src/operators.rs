//! What `+` and `-` mean when an operand is a date, a time or an interval.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_expr::calendar::{self, MICROS_PER_DAY};
use firesteel_expr::prelude::*;
use firesteel_types::DataType::*;
use firesteel_types::DayTimeUnit::{Day, Hour, Second};

use crate::arithmetic::Step;
use crate::{in_range, intervals, zone_of};

pub(crate) fn definitions() -> Vec<Definition> {
    vec![scalar("datetime_add").arity(2..=2).bind(add), scalar("datetime_subtract").arity(2..=2).bind(subtract)]
}

fn is_datetime(data_type: &DataType) -> bool {
    data_type.is_timestamp() || *data_type == Date
}

/// Whether `step` is an interval that moves `start`, rather than one that adds up with it.
fn moves(start: &DataType, step: &DataType) -> bool {
    match (start, step) {
        (Null, _) | (DayTime(..), DayTime(..)) | (CalendarInterval, CalendarInterval) => false,
        (_, YearMonth(..)) => is_datetime(start),
        _ => matches!(step, DayTime(..) | CalendarInterval),
    }
}

fn add(mut call: Call) -> Result<Expr> {
    call.name = "+";
    for (side, other) in [(0, 1), (1, 0)] {
        if *call.type_of(side) == Null && (call.type_of(other).is_timestamp() || *call.type_of(other) == Date) {
            call.cast_argument(side, &if *call.type_of(other) == Date { Int } else { DataType::DAY_TO_SECOND })?;
        }
    }
    let (left, right) = (call.type_of(0), call.type_of(1));
    if !moves(left, right) && (moves(right, left) || (*right == Date && *left != Date)) {
        call.args.swap(0, 1);
    }
    match (call.type_of(0), call.type_of(1)) {
        (start, step) if moves(start, step) => shift(call),
        (Date, other) if *other != String => call.invoke("date_add", call.args.clone()),
        _ => intervals::combine(call, false),
    }
}

fn subtract(mut call: Call) -> Result<Expr> {
    call.name = "-";
    let (left, right, ansi) = (call.type_of(0), call.type_of(1), call.settings.ansi);
    match (left, right) {
        _ if moves(left, right) => {
            call.args[1] = call.invoke("negative", vec![call.args[1].clone()])?;
            call.name = "+";
            shift(call)
        }
        _ if left.is_timestamp() || right.is_timestamp() => {
            let common = if *left == Timestamp || *right == Timestamp { TIMESTAMP } else { TIMESTAMP_NTZ };
            if let Some(side) = (0..2).find(|side| *call.type_of(*side) == String && !ansi) {
                return Err(call.wrong_type(side, "TIMESTAMP"));
            }
            call.expect_all(&[common])?;
            let zone = zone_of(&call, 0);
            let kernel =
                kernel!(|end: i64, start: i64| in_range(zone.to_local(end).checked_sub(zone.to_local(start)))?);
            Ok(call.strict(DataType::DAY_TO_SECOND, kernel))
        }
        (Date, other) if !matches!(other, Date | Null | String) || (*other == String && !ansi) => match other {
            String => Err(call.wrong_type(1, "DATE")),
            _ => call.invoke("date_sub", call.args.clone()),
        },
        (Date, _) | (_, Date) => {
            call.expect_all(&[DATE])?;
            let kernel = kernel!(|end: i32, start: i32| in_range(
                (i64::from(end) - i64::from(start)).checked_mul(MICROS_PER_DAY)
            )?);
            Ok(call.strict(DayTime(Day, Day), kernel))
        }
        (Time(_), _) | (_, Time(_)) => {
            call.expect_all(&[TIME])?;
            Ok(call.strict(DayTime(Hour, Second), kernel!(|end: i64, start: i64| (end - start) / 1000)))
        }
        _ => intervals::combine(call, true),
    }
}

/// Moves the first argument by the interval that is the second.
fn shift(mut call: Call) -> Result<Expr> {
    let (start, ansi) = (call.type_of(0).clone(), call.settings.ansi);
    let kernel = match (&start, call.type_of(1)) {
        (Date, YearMonth(..)) => kernel!(|days: i32, months: i32| in_range(calendar::add_months(days, months))?),
        (Date, DayTime(_, Day)) => {
            kernel!(|days: i32, micros: i64| days.wrapping_add((micros / MICROS_PER_DAY) as i32))
        }
        (Date, CalendarInterval) => kernel!(|days: i32, interval: IntervalMonthDayNano| {
            if ansi && interval.nanoseconds != 0 {
                bail!(
                    IllegalArgument,
                    "INVALID_INTERVAL_WITH_MICROSECONDS_ADDITION",
                    "Only whole days can be added to a date."
                );
            }
            let whole_days = interval.days.checked_add(calendar::split(interval.nanoseconds).0);
            in_range(
                calendar::add_months(days, interval.months)
                    .zip(whole_days)
                    .and_then(|(days, more)| days.checked_add(more)),
            )?
        }),
        (Time(digits), DayTime(_, last)) => {
            let result = Time(if *last == Second { 6 } else { *digits });
            return Ok(call.strict(
                result,
                kernel!(|nanos: i64, micros: i64| {
                    let moved = (nanos / 1000).checked_add(micros).filter(|moved| (0..MICROS_PER_DAY).contains(moved));
                    in_range(moved)? * 1000
                }),
            ));
        }
        _ => {
            call.expect(0, Param::OneOf(&[TIMESTAMP, TIMESTAMP_NTZ]))?;
            let zone = zone_of(&call, 0);
            let kernel = match call.type_of(1) {
                YearMonth(..) => {
                    kernel!(|start: i64, months: i32| in_range(Step::of_months(months).after(start, &zone))?)
                }
                DayTime(..) => {
                    kernel!(|start: i64, micros: i64| in_range(Step::of_micros(micros).after(start, &zone))?)
                }
                _ => kernel!(|start: i64, span: IntervalMonthDayNano| in_range(
                    Step::of_interval(span).after(start, &zone)
                )?),
            };
            let moved = call.strict(call.type_of(0).clone(), kernel);
            return if start == String { call.cast(moved, &String) } else { Ok(moved) };
        }
    };
    Ok(call.strict(start, kernel))
}
