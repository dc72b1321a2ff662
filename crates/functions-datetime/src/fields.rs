//! Takes one field out of a date, a time or an interval.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_expr::calendar::{self, *};
use firesteel_expr::prelude::*;
use firesteel_types::{DayTimeUnit, YearMonthUnit};

use crate::zone_of;

const SECONDS: DataType = DataType::Decimal(8, 6);

fn of_date(
    name: &'static str,
    doc: &'static str,
    field: impl Fn(i32) -> i32 + Copy + Send + Sync + 'static,
) -> Definition {
    scalar(name).doc(doc).takes([DATE]).returns(INT).kernel(kernel!(|days: i32| field(days)))
}

/// A field of the microseconds since midnight.
fn of_clock<R: firesteel_expr::kernel::Native>(
    call: &Call,
    field: impl Fn(i64) -> R + Send + Sync + 'static,
) -> Kernel {
    let zone = zone_of(call, 0);
    match call.type_of(0) {
        DataType::Time(_) => kernel!(|nanos: i64| field(nanos / 1000)),
        _ => kernel!(|micros: i64| field(zone.to_local(micros).rem_euclid(MICROS_PER_DAY))),
    }
}

const CLOCK: Param = Param::OneOf(&[TIMESTAMP, TIMESTAMP_NTZ, TIME]);

fn clock_field<const UNIT: i64>(name: &'static str, doc: &'static str) -> Definition {
    scalar(name)
        .doc(doc)
        .takes([CLOCK])
        .returns(INT)
        .prepare(|call| Ok(of_clock(call, |micros| (micros / UNIT % 60) as i32)))
}

/// The Thursday of a day's week, which decides the week's year.
fn thursday(days: i32) -> Date {
    Date::of(days.wrapping_add(3 - calendar::weekday(days)))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let short_name = |name, doc, pick: fn(i32) -> &'static str| {
        scalar(name).doc(doc).takes([DATE]).returns(STRING).kernel(kernel!(|days: i32| &pick(days)[..3]))
    };
    vec![
        of_date("year", "The year.", |days| Date::of(days).year),
        of_date("quarter", "The quarter of the year, from 1 to 4.", |days| (Date::of(days).month + 2) / 3),
        of_date("month", "The month, from 1 to 12.", |days| Date::of(days).month),
        of_date("dayofmonth", "The day of the month.", |days| Date::of(days).day).aliases(&["day"]),
        of_date("dayofyear", "The day of the year.", |days| Date::of(days).day_of_year()),
        of_date("dayofweek", "The day of the week, with 1 for Sunday.", |days| (calendar::weekday(days) + 1) % 7 + 1),
        of_date("weekday", "The day of the week, with 0 for Monday.", calendar::weekday),
        of_date("weekofyear", "The ISO week of the year.", |days| (thursday(days).day_of_year() + 6) / 7),
        short_name("dayname", "The first three letters of the weekday.", |days| {
            WEEKDAYS[calendar::weekday(days) as usize]
        }),
        short_name("monthname", "The first three letters of the month.", |days| {
            MONTHS[Date::of(days).month as usize - 1]
        }),
        clock_field::<MICROS_PER_HOUR>("hour", "The hour, from 0 to 23."),
        clock_field::<MICROS_PER_MINUTE>("minute", "The minute of the hour."),
        clock_field::<MICROS_PER_SECOND>("second", "The second of the minute."),
        scalar("extract")
            .aliases(&["date_part", "datepart"])
            .doc("The named field of a date, a time or an interval.")
            .title(|name, args| format!("{name}({})", args.join(if name == "date_part" { ", " } else { " FROM " })))
            .arity(2..=2)
            .bind(extract),
    ]
}

fn canonical(field: &str) -> &str {
    match field {
        "y" | "years" | "yr" | "yrs" => "year",
        "qtr" => "quarter",
        "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "d" | "days" => "day",
        "dow" => "dayofweek",
        "dow_iso" => "dayofweek_iso",
        "doy" => "dayofyear",
        "h" | "hours" | "hr" | "hrs" => "hour",
        "m" | "min" | "mins" | "minutes" => "minute",
        "s" | "sec" | "seconds" | "secs" => "second",
        "dayofyear" | "weekofyear" => "",
        other => other,
    }
}

fn extract(mut call: Call) -> Result<Expr> {
    let field = match call.args.remove(0).constant()? {
        Some(Value::Null) => return Ok(Expr::null(DataType::Double)),
        Some(Value::String(field)) => field.to_lowercase(),
        _ => bail!(Analysis, "NON_FOLDABLE_ARGUMENT", "The field to extract must be a constant STRING."),
    };
    // The field is no longer among the arguments, so it must name the function.
    let field = canonical(&field);
    let source = call.type_of(0).clone();
    let named = |name, result, kernel| {
        Expr::strict(name, (field, call.settings.zone.name()), call.args.clone(), result, kernel)
    };
    let found = match (field, &source) {
        (_, DataType::YearMonth(..) | DataType::DayTime(..) | DataType::CalendarInterval) => {
            of_interval(field, &source).map(|(result, kernel)| named("interval_field", result, kernel))
        }
        ("second", _) => {
            call.name = "seconds_with_fraction";
            call.expect(0, CLOCK)?;
            Some(call.strict(SECONDS, of_clock(&call, |micros| i128::from(micros % MICROS_PER_MINUTE))))
        }
        ("hour" | "minute", _) => Some(call.invoke(field, call.args.clone())?),
        (_, DataType::Time(_)) => None,
        ("year" | "quarter" | "month" | "weekofyear" | "day" | "dayofweek" | "dayofyear", _) => {
            Some(call.invoke(field, call.args.clone())?)
        }
        ("dayofweek_iso", _) => {
            Some(call.invoke("+", vec![call.invoke("weekday", call.args.clone())?, Expr::literal(1)])?)
        }
        ("yearofweek", _) => {
            call.name = "yearofweek";
            call.expect(0, DATE)?;
            Some(call.strict(INT, kernel!(|days: i32| thursday(days).year)))
        }
        _ => None,
    };
    found.ok_or_else(|| error!(Analysis, "INVALID_EXTRACT_FIELD", "A {} has no field `{field}`.", source.sql()))
}

fn of_interval(field: &str, source: &DataType) -> Option<(DataType, Kernel)> {
    use DataType::{Byte, CalendarInterval, DayTime, Int, YearMonth};
    let unit = DayTimeUnit::ALL.into_iter().find(|unit| unit.name() == field);
    let within_larger = |micros: i64, unit: DayTimeUnit| {
        (micros / unit.micros() % if unit == DayTimeUnit::Hour { 24 } else { 60 }) as i8
    };
    Some(match (source, field, unit) {
        (YearMonth(YearMonthUnit::Year, _), "year", _) => (Int, kernel!(|months: i32| months / 12)),
        (YearMonth(_, YearMonthUnit::Month), "month", _) => (Byte, kernel!(|months: i32| (months % 12) as i8)),
        (DayTime(first, last), _, Some(unit)) if (*first..=*last).contains(&unit) => match unit {
            DayTimeUnit::Day => (Int, kernel!(|micros: i64| (micros / MICROS_PER_DAY) as i32)),
            DayTimeUnit::Second => (SECONDS, kernel!(|micros: i64| i128::from(micros % MICROS_PER_MINUTE))),
            _ => (Byte, kernel!(|micros: i64| within_larger(micros, unit))),
        },
        (CalendarInterval, "year", _) => (Int, kernel!(|span: IntervalMonthDayNano| span.months / 12)),
        (CalendarInterval, "month", _) => (Byte, kernel!(|span: IntervalMonthDayNano| (span.months % 12) as i8)),
        (CalendarInterval, "day", _) => (
            Int,
            kernel!(|span: IntervalMonthDayNano| span.days.wrapping_add((span.nanoseconds / MICROS_PER_DAY) as i32)),
        ),
        (CalendarInterval, "second", _) => {
            (SECONDS, kernel!(|span: IntervalMonthDayNano| i128::from(span.nanoseconds % MICROS_PER_MINUTE)))
        }
        (CalendarInterval, _, Some(unit)) => {
            (Byte, kernel!(|span: IntervalMonthDayNano| within_larger(span.nanoseconds, unit)))
        }
        _ => return None,
    })
}
