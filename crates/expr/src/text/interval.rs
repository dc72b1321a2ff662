//! Intervals as text: SQL's fixed layouts such as `1 02:03:04`, and lists of units such as `1 day 2 hours`.

use firesteel_types::{DataType, DayTimeUnit, Error, Literal, Result, Value, YearMonthUnit, bail, error};

use super::datetime::write_fraction;
use super::{parse_digits, trim, write_decimal, write_integer, write_padded};
use crate::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

/// The fields of an ANSI interval type: each one's size in the stored unit, and what is written before it.
fn layout(data_type: &DataType) -> &'static [(i64, char)] {
    const DAY_TIME: [(i64, char); 4] =
        [(MICROS_PER_DAY, ' '), (MICROS_PER_HOUR, ' '), (MICROS_PER_MINUTE, ':'), (MICROS_PER_SECOND, ':')];
    match data_type {
        DataType::YearMonth(first, last) => &[(12, ' '), (1, '-')][*first as usize..=*last as usize],
        DataType::DayTime(first, last) => &DAY_TIME[*first as usize..=*last as usize],
        _ => &[],
    }
}

fn invalid(kind: &str, text: &str, reason: &str) -> Error {
    error!(IllegalArgument, format!("INVALID_INTERVAL_FORMAT.{kind}"), "'{text}' is no valid interval: {reason}.")
}

fn strip_sign(text: &str) -> (i128, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

fn strip_keyword(text: &str) -> Option<&str> {
    text.split_at_checked(8).filter(|(word, _)| word.eq_ignore_ascii_case("interval")).map(|(_, rest)| rest)
}

/// The microseconds in up to nine digits after a point.
fn fraction_micros(digits: &str) -> Option<i128> {
    let valid = digits.len() <= 9 && digits.bytes().all(|byte| byte.is_ascii_digit());
    valid.then(|| digits.bytes().chain([b'0'; 6]).take(6).fold(0, |micros, byte| micros * 10 + i128::from(byte - b'0')))
}

/// Months or microseconds, from the fields alone or from a whole literal of exactly that type.
pub fn parse_interval(text: &str, data_type: &DataType) -> Result<i64> {
    let is_months = matches!(data_type, DataType::YearMonth(..));
    let kind = if is_months { "UNMATCHED_FORMAT_STRING" } else { "UNMATCHED_FORMAT_STRING_WITH_NOTICE" };
    let unmatched = || invalid(kind, text, &format!("it does not have the form of {}", data_type.sql()));
    let (mut outer_sign, mut body) = (1, trim(text));
    if let Some(literal) = strip_keyword(body) {
        let (sign, quoted) = strip_sign(literal.trim_start());
        let (inner, units) = quoted.strip_prefix('\'').and_then(|rest| rest.split_once('\'')).ok_or_else(unmatched)?;
        let (written, expected) = (units.to_lowercase(), data_type.to_string());
        written.split_whitespace().eq(expected.split(' ').skip(1)).then_some(()).ok_or_else(unmatched)?;
        (outer_sign, body) = (sign, inner);
    }
    let (sign, mut rest) = strip_sign(body);
    let (fields, mut total) = (layout(data_type), 0);
    for (index, (size, separator)) in fields.iter().enumerate() {
        let digits = if index == 0 { rest } else { rest.strip_prefix(*separator).ok_or_else(unmatched)? };
        let width = digits.bytes().take_while(u8::is_ascii_digit).count();
        let widest = if is_months {
            18
        } else if index == 0 {
            (i64::MAX / size).ilog10() as usize + 1
        } else {
            2
        };
        let count = parse_digits(&digits.as_bytes()[..width]).filter(|_| width <= widest).ok_or_else(unmatched)?;
        if index > 0 && count >= fields[index - 1].0 / size {
            return Err(invalid("INTERVAL_PARSING", text, &format!("{count} is too large for its place")));
        }
        (total, rest) = (total + i128::from(count) * i128::from(*size), &digits[width..]);
    }
    if !rest.is_empty() {
        let ends_in_seconds = matches!(data_type, DataType::DayTime(_, DayTimeUnit::Second));
        let fraction = rest.strip_prefix('.').filter(|digits| ends_in_seconds && !digits.is_empty());
        total += fraction.and_then(fraction_micros).ok_or_else(unmatched)?;
    }
    let total =
        i64::try_from(total * sign * outer_sign).ok().filter(|total| !is_months || i32::try_from(*total).is_ok());
    total.ok_or_else(|| match is_months {
        true => invalid("INTERVAL_PARSING", text, "it is out of range"),
        false => error!(Arithmetic, "_LEGACY_ERROR_TEMP_0063", "'{text}' is too long for an interval."),
    })
}

/// A list of units, added up.
#[derive(Default)]
struct Units {
    months: i128,
    days: i128,
    micros: i128,
    year_month: Vec<YearMonthUnit>,
    day_time: Vec<DayTimeUnit>,
}

impl Units {
    fn parse(text: &str) -> Result<Self> {
        let lower = trim(text).to_lowercase();
        let mut words = strip_keyword(&lower).unwrap_or(&lower).split_whitespace().peekable();
        if words.peek().is_none() {
            return Err(invalid("INPUT_IS_EMPTY", text, "it is empty"));
        }
        let mut units = Self::default();
        while let Some(word) = words.next() {
            let (sign, number) = strip_sign(word);
            let number = if number.is_empty() { words.next().unwrap_or_default() } else { number };
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let is_number = whole.bytes().all(|byte| byte.is_ascii_digit()) && !matches!(number, "" | ".");
            let micros = fraction_micros(fraction).filter(|_| is_number);
            let micros = micros.ok_or_else(|| invalid("INVALID_VALUE", text, &format!("`{number}` is no number")))?;
            let count = if whole.is_empty() { Some(0) } else { whole.parse::<u64>().ok() };
            let count = count.ok_or_else(|| invalid("ARITHMETIC_EXCEPTION", text, "it is out of range"))?;
            let unit = words.next().ok_or_else(|| invalid("MISSING_UNIT", text, "a unit is missing"))?;
            let unit = unit.strip_suffix('s').unwrap_or(unit);
            units
                .add(unit, sign * i128::from(count))
                .ok_or_else(|| invalid("INVALID_UNIT", text, &format!("`{unit}` is no unit")))?;
            if !fraction.is_empty() && unit != "second" {
                return Err(invalid("INVALID_FRACTION", text, "only seconds may have a fraction"));
            }
            units.micros += sign * micros;
        }
        Ok(units)
    }

    fn add(&mut self, unit: &str, count: i128) -> Option<()> {
        let (total, size, field) = match unit {
            "year" | "month" => {
                let is_year = unit == "year";
                self.months += if is_year { 12 * count } else { count };
                self.year_month.push(if is_year { YearMonthUnit::Year } else { YearMonthUnit::Month });
                return Some(());
            }
            "week" => (&mut self.days, 7, DayTimeUnit::Day),
            "day" => (&mut self.days, 1, DayTimeUnit::Day),
            "hour" => (&mut self.micros, MICROS_PER_HOUR, DayTimeUnit::Hour),
            "minute" => (&mut self.micros, MICROS_PER_MINUTE, DayTimeUnit::Minute),
            "second" => (&mut self.micros, MICROS_PER_SECOND, DayTimeUnit::Second),
            "millisecond" => (&mut self.micros, 1000, DayTimeUnit::Second),
            "microsecond" => (&mut self.micros, 1, DayTimeUnit::Second),
            _ => return None,
        };
        *total += count * i128::from(size);
        self.day_time.push(field);
        Some(())
    }
}

fn narrow<T: TryFrom<i128>>(value: i128, text: &str) -> Result<T> {
    T::try_from(value).map_err(|_| invalid("ARITHMETIC_EXCEPTION", text, "it is out of range"))
}

/// Months, days and microseconds, from a list of units.
pub fn parse_calendar_interval(text: &str) -> Result<(i32, i32, i64)> {
    let units = Units::parse(text)?;
    Ok((narrow(units.months, text)?, narrow(units.days, text)?, narrow(units.micros, text)?))
}

/// A list of units as a literal of the ANSI interval type that spans them.
pub fn interval_literal(text: &str) -> Result<Literal> {
    fn span<T: Ord + Copy>(units: &[T]) -> Option<(T, T)> {
        Some((*units.iter().min()?, *units.iter().max()?))
    }
    let units = Units::parse(text).map_err(|cause| match cause.condition() {
        "INVALID_INTERVAL_FORMAT.INVALID_UNIT" => cause,
        _ => error!(Parse, "INVALID_TYPED_LITERAL", "{}", cause.message()),
    })?;
    let (value, data_type) = match (span(&units.year_month), span(&units.day_time)) {
        (Some((first, last)), None) => (narrow::<i32>(units.months, text)?.into(), DataType::YearMonth(first, last)),
        (None, Some((first, last))) => {
            let too_long = |_| {
                error!(
                    Parse,
                    "INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION", "'{text}' is too long for an interval."
                )
            };
            (
                i64::try_from(units.days * i128::from(MICROS_PER_DAY) + units.micros).map_err(too_long)?,
                DataType::DayTime(first, last),
            )
        }
        _ => bail!(Parse, "_LEGACY_ERROR_TEMP_0029", "'{text}' mixes years or months with days or smaller units."),
    };
    Ok(Literal::new(Value::Int(value), data_type))
}

/// As a literal: `INTERVAL '1 02' DAY TO HOUR`.
pub fn write_interval(value: i64, data_type: &DataType, out: &mut String) {
    out.push_str(if value < 0 { "INTERVAL '-" } else { "INTERVAL '" });
    let mut rest = value.unsigned_abs();
    for (index, (size, separator)) in layout(data_type).iter().enumerate() {
        if index > 0 {
            out.push(*separator);
        }
        let width = if (MICROS_PER_SECOND..MICROS_PER_DAY).contains(size) { 2 } else { 1 };
        write_padded(rest / *size as u64, width, out);
        rest %= *size as u64;
    }
    if matches!(data_type, DataType::DayTime(_, DayTimeUnit::Second)) {
        write_fraction(rest * 1000, out);
    }
    out.push('\'');
    out.push_str(data_type.sql().trim_start_matches("INTERVAL"));
}

pub fn write_calendar_interval(months: i32, days: i32, micros: i64, out: &mut String) {
    let start = out.len();
    let parts = [
        (i64::from(months / 12), " years "),
        (i64::from(months % 12), " months "),
        (i64::from(days), " days "),
        (micros / MICROS_PER_HOUR, " hours "),
        (micros / MICROS_PER_MINUTE % 60, " minutes "),
    ];
    for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
        write_integer(count, out);
        out.push_str(unit);
    }
    if micros % MICROS_PER_MINUTE != 0 || out.len() == start {
        write_decimal((micros % MICROS_PER_MINUTE).into(), 6, out);
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
        out.push_str(" seconds ");
    }
    out.pop();
}
