//! Moves dates and timestamps, and measures between them.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_expr::calendar::{self, *};
use firesteel_expr::kernel::{collect, natives, total};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::list_array;

use crate::{in_range, null_unless, to_utc_near, zone_of};

/// The most elements that `sequence` makes for one batch.
const MAX_SEQUENCE: usize = i32::MAX as usize / 8;

/// Months and days move the wall clock; microseconds move the instant.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Step {
    pub fn of_micros(micros: i64) -> Self {
        Self { months: 0, days: (micros / MICROS_PER_DAY) as i32, micros: micros % MICROS_PER_DAY }
    }

    pub fn of_months(months: i32) -> Self {
        Self { months, ..Self::default() }
    }

    pub fn of_interval(interval: IntervalMonthDayNano) -> Self {
        Self { months: interval.months, days: interval.days, micros: interval.nanoseconds }
    }

    pub fn of_value(value: &Value, data_type: &DataType) -> Self {
        match (value, data_type) {
            (&Value::Interval(months, days, micros), _) => Self { months, days, micros },
            (_, DataType::YearMonth(..)) => Self::of_months(value.as_int().unwrap_or(0) as i32),
            _ => Self::of_micros(value.as_int().unwrap_or(0)),
        }
    }

    pub fn times(self, count: i64) -> Option<Self> {
        let scale = |part: i32| i32::try_from(i64::from(part).checked_mul(count)?).ok();
        Some(Self { months: scale(self.months)?, days: scale(self.days)?, micros: self.micros.checked_mul(count)? })
    }

    /// Its length in microseconds, if months have `days_per_month`.
    pub fn rough_length(self, days_per_month: i128) -> i128 {
        (i128::from(self.months) * days_per_month + i128::from(self.days)) * i128::from(MICROS_PER_DAY)
            + i128::from(self.micros)
    }

    #[inline]
    pub fn after(self, instant: i64, zone: &Zone) -> Option<i64> {
        if self.months == 0 && self.days == 0 {
            return instant.checked_add(self.micros);
        }
        let (days, time) = calendar::split(zone.to_local(instant));
        let days = if self.months == 0 { days } else { add_months(days, self.months)? };
        to_utc_near(zone, calendar::join(days.checked_add(self.days)?, time)?, instant).checked_add(self.micros)
    }
}

fn day_shift(name: &'static str, shift: fn(i32, i32) -> i32) -> Definition {
    scalar(name).arity(2..=2).bind(move |mut call| {
        if !matches!(
            call.type_of(1),
            DataType::Byte | DataType::Short | DataType::Int | DataType::Null | DataType::String
        ) {
            return Err(call.wrong_type(1, "INT, SMALLINT or TINYINT"));
        }
        if !call.settings.ansi
            && call
                .known(1)
                .as_ref()
                .and_then(Value::as_str)
                .is_some_and(|days| firesteel_expr::text::parse_integer(days).is_none())
        {
            bail!(Analysis, "SECOND_FUNCTION_ARGUMENT_NOT_INTEGER", "The days of `{name}` must be a whole number.");
        }
        call.expect_all(&[DATE, INT])?;
        Ok(call.strict(DATE, total(shift)))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        day_shift("date_add", i32::wrapping_add)
            .aliases(&["dateadd"])
            .titled("date_add")
            .doc("The date so many days later."),
        day_shift("date_sub", i32::wrapping_sub).doc("The date so many days earlier."),
        scalar("datediff")
            .aliases(&["date_diff"])
            .doc("The days from the second date to the first.")
            .takes([DATE, DATE])
            .returns(INT)
            .kernel(total(i32::wrapping_sub)),
        scalar("add_months")
            .doc("The date so many months later.")
            .takes([DATE, INT])
            .returns(DATE)
            .kernel(kernel!(|days: i32, months: i32| in_range(add_months(days, months))?)),
        scalar("last_day").doc("The last day of a date's month.").takes([DATE]).returns(DATE).kernel(kernel!(
            |days: i32| {
                let date = Date::of(days);
                days.wrapping_add(days_in_month(date.year, date.month) - date.day)
            }
        )),
        scalar("next_day")
            .doc("The first later date that falls on the named weekday.")
            .takes([DATE, STRING])
            .returns(DATE)
            .nullable()
            .prepare(|call| {
                let ansi = call.settings.ansi;
                Ok(kernel!(|days: i32, name: &str| null_unless(ansi, next_day(days, name))?))
            }),
        scalar("months_between")
            .doc("The months from the second timestamp to the first, counting a month as 31 days.")
            .takes([TIMESTAMP, TIMESTAMP, BOOLEAN])
            .defaults([true.into()])
            .returns(DOUBLE)
            .prepare(|call| {
                let zone = zone_of(call, 0);
                Ok(kernel!(|end: i64, start: i64, rounded: bool| {
                    let months = months_between(end, start, &zone);
                    if rounded { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
                }))
            }),
        scalar("timestampadd")
            .aliases(&["timestamp_add"])
            .titled("timestampadd")
            .doc("The timestamp so many of the named unit later.")
            .takes([STRING, LONG, Param::OneOf(&[TIMESTAMP, TIMESTAMP_NTZ])])
            .bind(|call| {
                let (unit, zone) = (unit_step(&call)?, zone_of(&call, 2));
                let kernel = kernel!(|_unit: &str, count: i64, start: i64| {
                    in_range(unit.times(count).and_then(|step| step.after(start, &zone)))?
                });
                Ok(call.strict(call.type_of(2).clone(), kernel))
            }),
        scalar("timestampdiff")
            .aliases(&["timestamp_diff", "timediff"])
            .titled("timestampdiff")
            .doc("How many whole units lie between two timestamps.")
            .takes([STRING, TIMESTAMP, TIMESTAMP])
            .returns(LONG)
            .prepare(|call| {
                let (unit, zone) = (unit_step(call)?, zone_of(call, 2));
                Ok(kernel!(|_unit: &str, start: i64, end: i64| whole_units(
                    unit,
                    zone.to_local(start),
                    zone.to_local(end)
                )))
            }),
        scalar("datetime_sequence").arity(2..=3).bind(sequence),
    ]
}

fn next_day(days: i32, name: &str) -> Result<i32> {
    let is_named = |day: &&str| [&day[..2], &day[..3], day].iter().any(|form| form.eq_ignore_ascii_case(name));
    match WEEKDAYS.iter().position(is_named) {
        Some(wanted) => Ok(days.wrapping_add((wanted as i32 - calendar::weekday(days) + 6) % 7 + 1)),
        None => bail!(IllegalArgument, "ILLEGAL_DAY_OF_WEEK", "'{name}' is no day of the week."),
    }
}

fn months_between(end: i64, start: i64, zone: &Zone) -> f64 {
    let [(end, end_seconds), (start, start_seconds)] = [end, start].map(|instant| {
        let (days, _) = calendar::split(zone.to_local(instant));
        (
            Date::of(days),
            instant.wrapping_sub(zone.to_utc(i64::from(days).wrapping_mul(MICROS_PER_DAY))) / MICROS_PER_SECOND,
        )
    });
    let months = f64::from((end.year - start.year) * 12 + end.month - start.month);
    let is_last = |date: Date| date.day == days_in_month(date.year, date.month);
    if end.day == start.day || (is_last(end) && is_last(start)) {
        return months;
    }
    months + (i64::from(end.day - start.day) * 86_400 + end_seconds - start_seconds) as f64 / (31.0 * 86_400.0)
}

/// The unit that the first argument names.
fn unit_step(call: &Call) -> Result<Step> {
    let name = call.constant(0)?.as_str().unwrap_or_default().to_lowercase();
    let (months, days, micros) = match name.as_str() {
        "year" => (12, 0, 0),
        "quarter" => (3, 0, 0),
        "month" => (1, 0, 0),
        "week" => (0, 7, 0),
        "day" | "dayofyear" => (0, 1, 0),
        _ => match clock_unit(&name) {
            Some(micros) => (0, 0, micros),
            None => bail!(Analysis, "INVALID_PARAMETER_VALUE.DATETIME_UNIT", "`{}` has no unit `{name}`.", call.name),
        },
    };
    Ok(Step { months, days, micros })
}

/// The microseconds in an hour or a smaller unit.
pub(crate) fn clock_unit(name: &str) -> Option<i64> {
    let units = [
        ("hour", MICROS_PER_HOUR),
        ("minute", MICROS_PER_MINUTE),
        ("second", MICROS_PER_SECOND),
        ("millisecond", 1000),
        ("microsecond", 1),
    ];
    units.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(name)).map(|(_, micros)| *micros)
}

fn whole_units(unit: Step, start: i64, end: i64) -> i64 {
    if unit.months == 0 {
        return ((i128::from(end) - i128::from(start)) / unit.rough_length(0)) as i64;
    }
    let ((first, start_time), (last, end_time)) = (calendar::split(start), calendar::split(end));
    let last =
        last - i32::from(last > first && end_time < start_time) + i32::from(last < first && end_time > start_time);
    let packed = |days| {
        let date = Date::of(days);
        (i64::from(date.year) * 12 + i64::from(date.month)) * 32 + i64::from(date.day)
    };
    (packed(last) - packed(first)) / 32 / i64::from(unit.months)
}

/// `sequence` over dates or timestamps of one type.
fn sequence(mut call: Call) -> Result<Expr> {
    let element = call.type_of(0).clone();
    let step_type = call.args.get(2).map_or(DataType::Null, |step| step.data_type().clone());
    (0..2).try_for_each(|bound| call.expect(bound, Param::OneOf(&[TIMESTAMP, TIMESTAMP_NTZ])))?;
    let (zone, is_date, arrow_type) = (zone_of(&call, 0), element == DataType::Date, element.to_arrow());
    let kernel = Kernel::rows(move |arguments| {
        let (starts, stops, nulls) = (arguments.array(0)?, arguments.array(1)?, arguments.nulls());
        let (mut instants, mut lengths) = (Vec::new(), vec![0; arguments.rows]);
        for row in (0..arguments.rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
            let (start, stop, before) = (natives::<i64>(&starts)?[row], natives::<i64>(&stops)?[row], instants.len());
            let day = Step { days: if start <= stop { 1 } else { -1 }, ..Step::default() };
            let step = arguments.vectors.get(2).map_or(day, |step| Step::of_value(&step.value(row), &step_type));
            if is_date && step.months == 0 && step.days == 0 {
                bail!(
                    IllegalArgument,
                    "INVALID_PARAMETER_VALUE.STEP",
                    "A sequence of dates must step by a day or more."
                );
            }
            extend_sequence(start, stop, step, &zone, &mut instants)?;
            lengths[row] = instants.len() - before;
        }
        let elements = match is_date {
            true => collect(instants.len(), None, None, |at| Ok(calendar::split(zone.to_local(instants[at])).0))?,
            false => firesteel_expr::kernel::primitives(instants, None),
        };
        list_array(
            arrow::buffer::OffsetBuffer::from_lengths(lengths),
            firesteel_expr::kernel::retype(elements, &arrow_type)?,
            nulls,
        )
    });
    Ok(call.strict(DataType::array(element, false), kernel))
}

fn extend_sequence(start: i64, stop: i64, step: Step, zone: &Zone, instants: &mut Vec<i64>) -> Result<()> {
    let (distance, length) = (i128::from(stop) - i128::from(start), step.rough_length(28));
    if distance == 0 {
        instants.push(start);
    } else if distance.signum() != length.signum() {
        bail!(
            IllegalArgument,
            "_LEGACY_ERROR_TEMP_3243",
            "The step of a sequence must lead from its start to its end."
        );
    } else if instants.len() as i128 + distance / length > MAX_SEQUENCE as i128 {
        bail!(Runtime, "COLLECTION_SIZE_LIMIT_EXCEEDED.PARAMETER", "A sequence has over {MAX_SEQUENCE} elements.");
    } else {
        let all = (0..).map_while(|count| step.times(count)?.after(start, zone));
        instants.extend(all.take_while(|instant| if length > 0 { *instant <= stop } else { *instant >= stop }));
    }
    Ok(())
}
