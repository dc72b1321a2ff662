//! Makes dates and timestamps from their fields.

use firesteel_expr::calendar::{self, Date, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use firesteel_expr::prelude::*;

use crate::{in_range, null_unless};

pub(crate) fn out_of_bounds(what: std::fmt::Arguments) -> Error {
    error!(DateTime, "DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION", "There is no {what}.")
}

fn make_date(year: i32, month: i32, day: i32) -> Result<i32> {
    Date { year, month, day }.days().ok_or_else(|| out_of_bounds(format_args!("date {year}-{month}-{day}")))
}

/// Microseconds since midnight. Second 60 is the next minute's first.
pub(crate) fn make_time(hour: i32, minute: i32, micros: i128) -> Result<i64> {
    let micros = micros as i64;
    if micros > MICROS_PER_MINUTE && micros / MICROS_PER_SECOND == 60 {
        bail!(DateTime, "INVALID_FRACTION_OF_SECOND", "Second 60 cannot have a fraction.");
    }
    let start =
        calendar::time_of_day(hour.into(), minute.into(), 0).filter(|_| (0..=MICROS_PER_MINUTE).contains(&micros));
    let second = micros.div_euclid(MICROS_PER_SECOND);
    Ok(start.ok_or_else(|| out_of_bounds(format_args!("time {hour}:{minute}:{second}")))? + micros)
}

pub(crate) fn definitions() -> Vec<Definition> {
    let timestamp = |name, result: Option<DataType>, fails: bool| {
        let doc = match fails {
            true => "A timestamp from its six fields or from a date and a time, in a zone if one is given.",
            false => "Like the function without `try_`, but null for fields that are out of range.",
        };
        let most = if result == Some(DataType::TimestampNtz) { 6 } else { 7 };
        scalar(name).doc(doc).arity(1..=most).bind(move |call| {
            let (result, ansi) =
                (result.clone().unwrap_or(call.settings.timestamp_type()), fails && call.settings.ansi);
            make_timestamp(call, result, ansi)
        })
    };
    vec![
        scalar("make_date").doc("A date from a year, a month and a day.").takes([INT; 3]).bind(|call| {
            let ansi = call.settings.ansi;
            let kernel = kernel!(|year: i32, month: i32, day: i32| null_unless(ansi, make_date(year, month, day))?);
            Ok(call.strict(DATE, kernel).with_nullable(!ansi || call.any_nullable()))
        }),
        timestamp("make_timestamp", None, true),
        timestamp("make_timestamp_ltz", Some(DataType::Timestamp), true).title(from_date_title),
        timestamp("make_timestamp_ntz", Some(DataType::TimestampNtz), true),
        timestamp("try_make_timestamp", None, false)
            .title(|name, args| format!("{name}({})", args[..args.len().min(6)].join(", "))),
        timestamp("try_make_timestamp_ltz", Some(DataType::Timestamp), false).title(from_date_title),
        timestamp("try_make_timestamp_ntz", Some(DataType::TimestampNtz), false).title(|name, args| match args.len() {
            2 => format!("{name}(make_timestamp_ntz({}))", args.join(", ")),
            _ => format!("{name}({})", args.join(", ")),
        }),
    ]
}

fn from_date_title(name: &str, args: &[String]) -> String {
    format!("{}({})", if args.len() <= 3 { "make_timestamp" } else { name }, args.join(", "))
}

fn make_timestamp(mut call: Call, result: DataType, ansi: bool) -> Result<Expr> {
    let from_date = call.args.len() <= 3;
    let count = if from_date { 2 } else { 6 };
    let result = if from_date && call.name.ends_with("timestamp") { DataType::Timestamp } else { result };
    if call.args.len() == 1 {
        call.args.push(Expr::literal(Literal::new(Value::Int(0), DataType::Time(6))));
    }
    if call.args.len() < count {
        bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`{}` takes six fields, or a date and a time.", call.name);
    }
    if from_date && !matches!(call.type_of(0), DataType::Date | DataType::Null) {
        return Err(call.wrong_type(0, "DATE"));
    }
    if from_date && *call.type_of(1) == DataType::String {
        return Err(call.wrong_type(1, "TIME"));
    }
    call.expect_all(if from_date { &[DATE, TIME, STRING] } else { &[INT, INT, INT, INT, INT, NUMERIC, STRING] })?;
    let zone = call.args.split_off(count).pop().unwrap_or_else(|| Expr::literal(call.settings.zone.name()));
    let kernel = if from_date {
        kernel!(|days: i32, nanos: i64| in_range(calendar::join(days, nanos / 1000))?)
    } else {
        call.cast_argument(5, &DataType::Decimal(16, 6))?;
        kernel!(|year: i32, month: i32, day: i32, hour: i32, minute: i32, micros: i128| {
            let time = make_time(hour, minute, micros);
            null_unless(ansi, time.and_then(|time| in_range(calendar::join(make_date(year, month, day)?, time))))?
        })
    };
    let wall_clock = call.strict(TIMESTAMP_NTZ, kernel).with_nullable(call.any_nullable() || !(ansi || from_date));
    if result == DataType::TimestampNtz {
        return Ok(wall_clock);
    }
    call.invoke("to_utc_timestamp", vec![wall_clock.relabel(result, wall_clock.nullable()), zone])
}
