//! Functions on `TIME`.

use firesteel_expr::calendar::{self, MICROS_PER_DAY, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use firesteel_expr::pattern::Pattern;
use firesteel_expr::prelude::*;
use firesteel_expr::text::parse_time;

use crate::arithmetic::clock_unit;
use crate::construct::{make_time, out_of_bounds};
use crate::null_unless;

fn unit_nanos(name: &str) -> Result<i64> {
    let micros = clock_unit(name)
        .ok_or_else(|| error!(IllegalArgument, "INVALID_PARAMETER_VALUE.TIME_UNIT", "A TIME has no unit '{name}'."))?;
    Ok(micros * 1000)
}

fn from_micros(micros: i128) -> Result<i64> {
    let within_day = i64::try_from(micros).ok().filter(|micros| (0..MICROS_PER_DAY).contains(micros));
    Ok(within_day.ok_or_else(|| out_of_bounds(format_args!("time {micros} microseconds after midnight")))? * 1000)
}

fn parser(name: &'static str, fails: bool) -> Definition {
    scalar(name).takes([STRING, STRING]).optional(1).returns(TIME).nullable().prepare(move |call| {
        let checked = move |text: &str, nanos: Option<i64>| {
            null_unless(
                fails,
                nanos
                    .map(|nanos| nanos / 1000 * 1000)
                    .ok_or_else(|| error!(DateTime, "CANNOT_PARSE_TIME", "'{text}' is no time of that form.")),
            )
        };
        let patterns = call.prepared(1, |pattern| Pattern::for_parsing(pattern, false));
        Ok(match call.args.len() {
            1 => kernel!(|text: &str| checked(text, parse_time(text))?),
            _ => kernel!(|text: &str, pattern: &str| {
                checked(text, patterns.get(pattern)?.parse(text).map(|moment| moment.nanos_of_day))?
            }),
        })
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let from_count = |name, doc, unit: i128| {
        scalar(name)
            .doc(doc)
            .takes([LONG])
            .returns(TIME)
            .nullable()
            .kernel(kernel!(|count: i64| from_micros(i128::from(count) * unit)?))
    };
    let to_count = |name, doc, unit: i64| {
        scalar(name).doc(doc).takes([TIME]).returns(LONG).nullable().kernel(kernel!(|nanos: i64| nanos / unit))
    };
    vec![
        scalar("current_time")
            .aliases(&["localtime"])
            .titled("current_time")
            .doc("The time of day when the query began, with so many digits of a second.")
            .takes([INT])
            .defaults([6.into()])
            .bind(|call| {
                let digits = call.constant(0)?.as_int().filter(|digits| (0..=6).contains(digits));
                let digits = digits.ok_or_else(|| call.mismatch("VALUE_OUT_OF_RANGE"))?;
                let (_, micros) = calendar::split(call.settings.zone.to_local(call.now));
                call.cast(
                    Expr::literal(Literal::new(Value::Int(micros * 1000), TIME.into())),
                    &DataType::Time(digits as u8),
                )
            }),
        scalar("make_time")
            .doc("A time from an hour, a minute and seconds.")
            .takes([INT, INT, NUMERIC])
            .nullable()
            .bind(|mut call| {
                call.cast_argument(2, &DataType::Decimal(16, 6))?;
                Ok(call.strict(
                    TIME,
                    kernel!(|hour: i32, minute: i32, micros: i128| match micros < MICROS_PER_MINUTE.into() {
                        true => make_time(hour, minute, micros)? * 1000,
                        false =>
                            return Err(out_of_bounds(format_args!("second {}", micros as i64 / MICROS_PER_SECOND))),
                    }),
                ))
            }),
        parser("to_time", true).doc("Reads a time, by a pattern if one is given."),
        parser("try_to_time", false).doc("Like `to_time`, but null for text that does not fit."),
        scalar("time_diff")
            .doc("How many whole units lie between two times.")
            .takes([STRING, TIME, TIME])
            .returns(LONG)
            .nullable()
            .kernel(kernel!(|unit: &str, start: i64, end: i64| (end - start) / unit_nanos(unit)?)),
        scalar("time_trunc").doc("A time, cut down to the named unit.").takes([STRING, TIME]).nullable().bind(|call| {
            Ok(call
                .strict(call.type_of(1).clone(), kernel!(|unit: &str, nanos: i64| nanos - nanos % unit_nanos(unit)?)))
        }),
        scalar("time_from_seconds").doc("The time so many seconds after midnight.").takes([NUMERIC]).nullable().bind(
            |mut call| {
                call.cast_argument(0, &DataType::Decimal(38, 6))?;
                Ok(call.strict(TIME, kernel!(|micros: i128| from_micros(micros)?)))
            },
        ),
        from_count("time_from_millis", "The time so many milliseconds after midnight.", 1000),
        from_count("time_from_micros", "The time so many microseconds after midnight.", 1),
        scalar("time_to_seconds")
            .doc("The seconds since midnight.")
            .takes([TIME])
            .returns(DataType::Decimal(14, 6))
            .nullable()
            .kernel(kernel!(|nanos: i64| i128::from(nanos / 1000))),
        to_count("time_to_millis", "The milliseconds since midnight.", 1_000_000),
        to_count("time_to_micros", "The microseconds since midnight.", 1000),
    ]
}
