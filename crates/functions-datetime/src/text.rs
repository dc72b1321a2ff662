//! Datetimes to and from text, by a pattern.

use firesteel_expr::calendar::MICROS_PER_SECOND;
use firesteel_expr::pattern::{Pattern, is_lenient, refuses_changed_meaning};
use firesteel_expr::prelude::*;
use firesteel_expr::{CastMode, cast};

use crate::{in_range, null_unless};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(crate) fn definitions() -> Vec<Definition> {
    let parser = |name, doc, result: Option<DataType>, fails: bool| {
        scalar(name).doc(doc).arity(1..=2).bind(move |call| {
            let (result, ansi) =
                (result.clone().unwrap_or(call.settings.timestamp_type()), fails && call.settings.ansi);
            convert(call, result, ansi)
        })
    };
    vec![
        parser("to_timestamp", "Reads a timestamp, by a pattern if one is given.", None, true),
        parser("to_timestamp_ltz", "Reads a timestamp with a time zone.", Some(DataType::Timestamp), true),
        parser("to_timestamp_ntz", "Reads a timestamp without a time zone.", Some(DataType::TimestampNtz), true),
        parser("to_date", "Reads a date, by a pattern if one is given.", Some(DataType::Date), true),
        parser("try_to_timestamp", "Like `to_timestamp`, but null for text that does not fit.", None, false),
        parser("try_to_date", "Like `to_date`, but null for text that does not fit.", Some(DataType::Date), false),
        scalar("to_unix_timestamp")
            .doc("The seconds since 1970 of a datetime, or of text in a pattern.")
            .takes([ANY, STRING])
            .defaults([DEFAULT_PATTERN.into()])
            .bind(unix_seconds),
        scalar("unix_timestamp")
            .doc("Like `to_unix_timestamp`; without arguments, of the present.")
            .title(|name, args| {
                let shown = |at: usize, default| args.get(at).map_or(default, String::as_str);
                format!("{name}({}, {})", shown(0, "current_timestamp()"), shown(1, DEFAULT_PATTERN))
            })
            .arity(0..=2)
            .bind(|call| match call.args.is_empty() {
                true => Ok(call.of_clock(DataType::Long, |now| now.div_euclid(MICROS_PER_SECOND))),
                false => call.invoke("to_unix_timestamp", call.args.clone()),
            }),
        scalar("date_format")
            .doc("Writes a datetime by a pattern.")
            .takes([Param::OneOf(&[TIMESTAMP, TIME]), STRING])
            .returns(STRING)
            .prepare(|call| match call.type_of(0) {
                DataType::Time(_) => Ok(formatter(call, Zone::utc(), |nanos| Some(nanos / 1000))),
                _ => Ok(formatter(call, call.settings.zone.clone(), Some)),
            }),
        scalar("from_unixtime")
            .doc("Writes the timestamp so many seconds after 1970.")
            .takes([LONG, STRING])
            .defaults([DEFAULT_PATTERN.into()])
            .returns(STRING)
            .nullable()
            .prepare(|call| {
                Ok(formatter(call, call.settings.zone.clone(), |seconds| seconds.checked_mul(MICROS_PER_SECOND)))
            }),
    ]
}

fn formatter(call: &Call, zone: Zone, to_micros: fn(i64) -> Option<i64>) -> Kernel {
    let lenient = is_lenient(call.settings);
    let patterns = call.prepared(1, move |pattern| Pattern::for_formatting(pattern, lenient));
    writer!(|out: &mut String, value: i64, pattern: &str| patterns.get(pattern)?.format(
        in_range(to_micros(value))?,
        &zone,
        out
    )?)
}

const READABLE: Param = Param::OneOf(&[STRING, DATE, TIMESTAMP, TIMESTAMP_NTZ]);

fn convert(mut call: Call, result: DataType, ansi: bool) -> Result<Expr> {
    let takes_number = call.args.len() == 1 && result == DataType::Timestamp && call.type_of(0).is_numeric();
    if !takes_number {
        call.expect_all(&[READABLE, STRING])?;
    }
    let (mode, settings) = (if ansi { CastMode::Ansi } else { CastMode::Legacy }, call.settings);
    if call.args.len() == 2 && *call.type_of(0) != DataType::String {
        // With a pattern, Spark takes a timestamp's count of microseconds as it is, whichever kind it asks for.
        call.expect(0, Param::OneOf(&[TIMESTAMP, TIMESTAMP_NTZ]))?;
        let kind = if result == DataType::Date { DataType::Timestamp } else { result.clone() };
        call.args[0] =
            Expr::strict("same_micros", (), call.args[..1].to_vec(), kind, Kernel::unary(|array| Ok(array.clone())));
    }
    if call.args.len() == 1 || *call.type_of(0) != DataType::String {
        let converted = cast(call.args[0].clone(), &result, mode, settings)?;
        return Ok(converted.with_nullable(converted.nullable() || (call.args.len() == 2 && !ansi)));
    }
    let (lenient, zone, wall_clock) = (is_lenient(settings), settings.zone.clone(), result == DataType::TimestampNtz);
    let patterns = call.prepared(1, move |pattern| {
        Pattern::for_parsing(pattern, lenient).map_err(|cause| match wall_clock {
            // Spark 2 had no such type, so no pattern has changed its meaning for it.
            true => error!(Runtime, "INVALID_DATETIME_PATTERN.WITH_SUGGESTION", "{}", cause.message()),
            false => cause,
        })
    });
    let compares = refuses_changed_meaning(settings) && !wall_clock;
    let kernel = kernel!(|text: &str, pattern: &str| {
        let compiled = patterns.get(pattern)?;
        match if wall_clock { compiled.parse_wall_clock(text) } else { compiled.parse_timestamp(text, &zone) } {
            None if compares && Pattern::for_parsing(pattern, true).is_ok_and(|old| old.parse(text).is_some()) => {
                bail!(
                    Upgrade,
                    "INCONSISTENT_BEHAVIOR_CROSS_VERSION.PARSE_DATETIME_BY_NEW_PARSER",
                    "Only Spark 2 reads '{text}' by '{pattern}'. Set spark.sql.legacy.timeParserPolicy to LEGACY or CORRECTED."
                )
            }
            None => null_unless(ansi, Err(unreadable(text, pattern)))?,
            parsed => parsed,
        }
    });
    let parsed = if wall_clock { DataType::TimestampNtz } else { DataType::Timestamp };
    let variant = (ansi, lenient, compares, settings.zone.name());
    let parsed = Expr::strict("parse_timestamp", variant, call.args.clone(), parsed, kernel);
    cast(parsed.with_nullable(!ansi || call.any_nullable()), &result, mode, settings)
}

fn unreadable(text: &str, pattern: &str) -> Error {
    let advice = "Use `try_to_timestamp` or `try_to_date` to get NULL instead";
    error!(DateTime, "CANNOT_PARSE_TIMESTAMP", "'{text}' could not be parsed by the pattern '{pattern}'. {advice}.")
}

fn unix_seconds(call: Call) -> Result<Expr> {
    if !READABLE.accepts(call.type_of(0)) && *call.type_of(0) != DataType::Null {
        return Err(call.wrong_type(0, &READABLE.to_string()));
    }
    let result = if *call.type_of(0) == DataType::TimestampNtz { DataType::TimestampNtz } else { DataType::Timestamp };
    let ansi = call.settings.ansi;
    let instant = convert(call, result, ansi)?;
    Ok(Expr::strict(
        "whole_seconds",
        (),
        vec![instant],
        DataType::Long,
        kernel!(|micros: i64| micros / MICROS_PER_SECOND),
    ))
}
