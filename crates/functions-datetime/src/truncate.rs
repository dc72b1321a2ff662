//! Cuts dates and timestamps down to the start of a period.

use firesteel_expr::calendar::{self, Date, MICROS_PER_DAY};
use firesteel_expr::prelude::*;

use crate::arithmetic::{Step, clock_unit};
use crate::{in_range, to_utc_near, zone_of};

#[derive(Clone, Copy)]
enum Period {
    Months(i32),
    Week,
    Day,
    Micros(i64),
}

impl Period {
    fn parse(name: &str) -> Result<Option<Self>> {
        Ok(match name.to_lowercase().as_str() {
            "year" | "yyyy" | "yy" => Some(Self::Months(12)),
            "quarter" => Some(Self::Months(3)),
            "month" | "mon" | "mm" => Some(Self::Months(1)),
            "week" => Some(Self::Week),
            "day" | "dd" => Some(Self::Day),
            other => clock_unit(other).map(Self::Micros),
        })
    }

    /// For weeks and longer periods.
    fn first_day(self, days: i32) -> Option<i32> {
        match self {
            Self::Months(months) => {
                let date = Date::of(days);
                Date { month: date.month - (date.month - 1) % months, day: 1, ..date }.days()
            }
            Self::Week => days.checked_sub(calendar::weekday(days)),
            _ => None,
        }
    }

    fn start(self, instant: i64, zone: &Zone) -> Option<i64> {
        let local = zone.to_local(instant);
        let cut = |unit: i64| Some(to_utc_near(zone, local.checked_sub(local.rem_euclid(unit))?, instant));
        match self {
            Self::Micros(unit) => cut(unit),
            Self::Day => cut(MICROS_PER_DAY),
            _ => Some(zone.to_utc(calendar::join(self.first_day(calendar::split(local).0)?, 0)?)),
        }
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("trunc")
            .doc("The first day of a date's year, quarter, month or week.")
            .takes([DATE, STRING])
            .returns(DATE)
            .nullable()
            .prepare(|call| {
                let periods = call.prepared(1, Period::parse);
                Ok(kernel!(|days: i32, period: &str| periods.get(period)?.and_then(|period| period.first_day(days))))
            }),
        scalar("date_trunc")
            .doc("The start of the named period that holds a timestamp.")
            .takes([STRING, TIMESTAMP])
            .returns(TIMESTAMP)
            .nullable()
            .prepare(|call| {
                let (periods, zone) = (call.prepared(0, Period::parse), zone_of(call, 1));
                Ok(kernel!(|period: &str, instant: i64| periods
                    .get(period)?
                    .and_then(|period| period.start(instant, &zone))))
            }),
        scalar("window_time").doc("The last instant of a time window.").takes([STRUCT]).bind(|call| {
            let DataType::Struct(fields) = call.type_of(0) else { return Err(call.wrong_type(0, "a time window")) };
            if fields.len() != 2 || !fields[1].data_type.is_timestamp() {
                return Err(call.wrong_type(0, "a time window"));
            }
            let end = call.invoke("get_field", vec![call.args[0].clone(), Expr::literal(1)])?;
            call.invoke("-", vec![end, Expr::literal(Literal::new(Value::Int(1), DataType::DAY_TO_SECOND))])
        }),
        scalar("time_bucket")
            .doc("The start of the bucket that holds a timestamp, among equal buckets laid out from an origin.")
            .typed_title(|args, types| match (args, types) {
                ([size, time], [_, kind]) => {
                    Some(format!("time_bucket({size}, {time}, {} '1970-01-01 00:00:00')", kind.sql()))
                }
                _ => None,
            })
            .takes([Param::OneOf(&[Param::DayTime, Param::YearMonth]), ANY_TIMESTAMP, ANY_TIMESTAMP])
            .exact()
            .optional(1)
            .bind(time_bucket),
    ]
}

fn time_bucket(mut call: Call) -> Result<Expr> {
    let (size, zone, result) = (call.constant(0)?, zone_of(&call, 1), call.type_of(1).clone());
    if size.as_int().is_some_and(|size| size <= 0) {
        return Err(call.mismatch("VALUE_OUT_OF_RANGE"));
    }
    if call.args.len() == 2 {
        call.args.push(Expr::literal(Literal::new(Value::Int(zone.to_utc(0)), result.clone())));
    }
    if *call.type_of(2) != result && !call.constant(2)?.is_null() {
        return Err(call.wrong_type(2, &result.sql()));
    }
    let (step, origin) = (Step::of_value(&size, call.type_of(0)), call.constant(2)?.as_int().unwrap_or(0));
    let length = (step.rough_length(30) + i128::from(step.months) * i128::from(MICROS_PER_DAY) * 437 / 1000).max(1);
    let kernel = kernel!(|_size: Value, instant: i64, _origin: i64| {
        // The whole days are those of the total, as in Spark.
        let offset = |count: i64| match step.months {
            0 => count.checked_mul(length as i64).map(Step::of_micros),
            _ => step.times(count),
        };
        let start = |count: i64| in_range(offset(count).and_then(|step| step.after(origin, &zone)));
        // The estimate is off by a bucket or so where months differ or clocks change.
        let mut count = (i128::from(instant) - i128::from(origin)).div_euclid(length) as i64;
        while start(count + 1)? <= instant {
            count += 1;
        }
        while start(count)? > instant {
            count -= 1;
        }
        start(count)?
    });
    Ok(call.strict(result, kernel))
}
