//! Makes intervals, adds them up and scales them.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_expr::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE};
use firesteel_expr::prelude::*;
use firesteel_expr::{Widening, common_type, decimal};

use crate::null_unless;

const SECONDS: DataType = DataType::Decimal(18, 6);

fn fitting<T: TryFrom<i128>>(value: Option<i128>) -> Result<T> {
    value.and_then(|value| T::try_from(value).ok()).ok_or_else(|| {
        error!(Arithmetic, "INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION", "The result is too long for an interval.")
    })
}

fn clock_micros(hours: i32, minutes: i32, micros: i128) -> i128 {
    i128::from(hours) * i128::from(MICROS_PER_HOUR) + i128::from(minutes) * i128::from(MICROS_PER_MINUTE) + micros
}

fn calendar_interval(months: i128, days: i128, micros: i128) -> Result<IntervalMonthDayNano> {
    let parts = (i32::try_from(months), i32::try_from(days), i64::try_from(micros));
    let (Ok(months), Ok(days), Ok(micros)) = parts else {
        bail!(Arithmetic, "ARITHMETIC_OVERFLOW", "The result is too long for an interval.")
    };
    Ok(IntervalMonthDayNano::new(months, days, micros))
}

/// Whole numbers, then seconds; all are zero when left out.
fn parts(definition: Definition, count: usize) -> firesteel_expr::Signature {
    let mut defaults = vec![Literal::from(0); count - 1];
    defaults.push(Literal::new(Value::Decimal(0), SECONDS));
    definition.takes([vec![INT; count - 1], vec![NUMERIC]].concat()).defaults(defaults)
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("interval_multiply").arity(2..=2).bind(|call| scale(call, false)),
        scalar("interval_divide").arity(2..=2).bind(|call| scale(call, true)),
        scalar("make_ym_interval")
            .doc("An interval of years and months.")
            .takes([INT, INT])
            .defaults([0.into(), 0.into()])
            .returns(DataType::YEAR_TO_MONTH)
            .kernel(kernel!(|years: i32, months: i32| fitting::<i32>(Some(
                i128::from(years) * 12 + i128::from(months)
            ))?)),
        parts(scalar("make_dt_interval").doc("An interval of days, hours, minutes and seconds."), 4).bind(
            |mut call| {
                call.cast_argument(3, &SECONDS)?;
                Ok(call.strict(
                    DataType::DAY_TO_SECOND,
                    kernel!(|days: i32, hours: i32, minutes: i32, micros: i128| {
                        fitting::<i64>(Some(
                            i128::from(days) * i128::from(MICROS_PER_DAY) + clock_micros(hours, minutes, micros),
                        ))?
                    }),
                ))
            },
        ),
        parts(scalar("make_interval").doc("An interval of years, months, weeks, days, hours, minutes and seconds."), 7)
            .bind(|call| make_interval(call.settings.ansi, call)),
        parts(scalar("try_make_interval").doc("Like `make_interval`, but null on overflow."), 7)
            .bind(|call| make_interval(false, call)),
    ]
}

fn make_interval(ansi: bool, mut call: Call) -> Result<Expr> {
    call.cast_argument(6, &SECONDS)?;
    let kernel = kernel!(|years: i32, months: i32, weeks: i32, days: i32, hours: i32, minutes: i32, micros: i128| {
        let (months, days) = (i128::from(years) * 12 + i128::from(months), i128::from(weeks) * 7 + i128::from(days));
        null_unless(ansi, calendar_interval(months, days, clock_micros(hours, minutes, micros)))?
    });
    Ok(call.strict(DataType::CalendarInterval, kernel).with_nullable(!ansi || call.any_nullable()))
}

/// The sum or the difference of two intervals of one kind.
pub(crate) fn combine(mut call: Call, subtract: bool) -> Result<Expr> {
    let widening = if call.settings.ansi { Widening::Strings } else { Widening::Tight };
    let common = common_type(call.type_of(0), call.type_of(1), widening, call.settings);
    let common = common.ok_or_else(|| call.mismatch("BINARY_OP_DIFF_TYPES"))?;
    let sum =
        move |a: i64, b: i64| if subtract { i128::from(a) - i128::from(b) } else { i128::from(a) + i128::from(b) };
    let kernel = match common {
        DataType::YearMonth(..) => kernel!(|a: i32, b: i32| fitting::<i32>(Some(sum(a.into(), b.into())))?),
        DataType::DayTime(..) => kernel!(|a: i64, b: i64| fitting::<i64>(Some(sum(a, b)))?),
        DataType::CalendarInterval => kernel!(|a: IntervalMonthDayNano, b: IntervalMonthDayNano| {
            calendar_interval(
                sum(a.months.into(), b.months.into()),
                sum(a.days.into(), b.days.into()),
                sum(a.nanoseconds, b.nanoseconds),
            )?
        }),
        _ => return Err(call.mismatch("BINARY_OP_WRONG_TYPE")),
    };
    (0..2).try_for_each(|side| call.cast_argument(side, &common))?;
    Ok(call.strict(common, kernel))
}

fn by_zero() -> Error {
    error!(
        Arithmetic,
        "INTERVAL_DIVIDED_BY_ZERO", "An interval was divided by zero. Use `try_divide` to get NULL instead."
    )
}

/// Months or microseconds times, or over, a number with `scale` digits in its fraction. Halves round up.
fn scaled(count: i64, number: &Value, scale: i8, divide: bool) -> Result<Option<i128>> {
    let count = i128::from(count);
    Ok(match (number.as_decimal().or(number.as_int().map(i128::from)), number.as_float().unwrap_or(1.0)) {
        (Some(0), _) | (_, 0.0) if divide => return Err(by_zero()),
        (Some(exact), _) if divide => {
            decimal::shift(count, scale.into()).map(|count| decimal::divide_rounding(count, exact))
        }
        (Some(exact), _) => count.checked_mul(exact).and_then(|product| decimal::shift(product, -i32::from(scale))),
        (None, float) => {
            let result = if divide { count as f64 / float } else { count as f64 * float };
            result.is_finite().then(|| result.round() as i128)
        }
    })
}

fn scale(mut call: Call, divide: bool) -> Result<Expr> {
    call.name = if divide { "/" } else { "*" };
    if !call.type_of(0).is_ansi_interval() && *call.type_of(0) != DataType::CalendarInterval {
        call.args.swap(0, 1);
    }
    let is_calendar = *call.type_of(0) == DataType::CalendarInterval;
    call.expect(1, if is_calendar { DOUBLE } else { NUMERIC })?;
    let (scale, ansi) = (decimal::digits_of(call.type_of(1)).map_or(0, |(_, scale)| scale), call.settings.ansi);
    Ok(match call.type_of(0) {
        DataType::YearMonth(..) => call.strict(
            DataType::YEAR_TO_MONTH,
            kernel!(|months: i32, number: Value| fitting::<i32>(scaled(months.into(), &number, scale, divide)?)?),
        ),
        DataType::DayTime(..) => call.strict(
            DataType::DAY_TO_SECOND,
            kernel!(|micros: i64, number: Value| fitting::<i64>(scaled(micros, &number, scale, divide)?)?),
        ),
        _ => {
            let kernel = kernel!(|span: IntervalMonthDayNano, number: f64| {
                let apply = |part: f64| if divide { part / number } else { part * number };
                let (months, days) = (apply(span.months.into()), apply(span.days.into()));
                let micros =
                    (apply(span.nanoseconds as f64) + (days - f64::from(days as i32)) * MICROS_PER_DAY as f64).round();
                let saturated = || Ok(IntervalMonthDayNano::new(months as i32, days as i32, micros as i64));
                let result =
                    if ansi { calendar_interval(months as i128, days as i128, micros as i128) } else { saturated() };
                null_unless(ansi, if divide && number == 0.0 { Err(by_zero()) } else { result })?
            });
            call.strict(DataType::CalendarInterval, kernel).with_nullable(true)
        }
    })
}
