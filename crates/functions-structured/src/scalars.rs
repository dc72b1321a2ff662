//! Plain values as the text formats spell them, with the options for dates and times that those share.

use std::sync::Arc;

use firesteel_expr::calendar::{self, MICROS_PER_DAY};
use firesteel_expr::kernel::natives;
use firesteel_expr::pattern::{Pattern, is_lenient};
use firesteel_expr::prelude::*;
use firesteel_expr::text::{self, Printer, Style};
use firesteel_types::Settings;

use crate::Options;
use crate::columns::{Column, Store};

/// One option's pattern. It may serve for just one direction, so each keeps its own error.
#[derive(Debug)]
struct Spelling {
    reading: Option<Result<Pattern>>,
    writing: Result<Pattern>,
}

#[derive(Clone, Debug)]
pub(crate) struct Scalars {
    pub zone: Zone,
    utc: Zone,
    /// For dates, timestamps, timestamps without a zone, and times.
    spellings: Arc<[Spelling; 4]>,
    /// Whether text that misses a given pattern is still read as a cast would.
    falls_back: bool,
    timestamp_type: DataType,
}

fn spelling_index(data_type: &DataType) -> Option<usize> {
    [DATE, TIMESTAMP, TIMESTAMP_NTZ, TIME].iter().position(|param| param.accepts(data_type))
}

impl Scalars {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        if let Some(locale) =
            options.get("locale").filter(|locale| !["en", "en-us"].contains(&locale.to_lowercase().as_str()))
        {
            return Err(unsupported!("the locale `{locale}`"));
        }
        let lenient = is_lenient(settings);
        let defaults = [
            ("dateFormat", "yyyy-MM-dd"),
            ("timestampFormat", "yyyy-MM-dd'T'HH:mm:ss[.SSS][XXX]"),
            ("timestampNTZFormat", "yyyy-MM-dd'T'HH:mm:ss[.SSS]"),
            ("timeFormat", "HH:mm:ss"),
        ];
        let spellings = defaults.map(|(name, default)| Spelling {
            reading: options.get(name).map(|pattern| Pattern::for_parsing(pattern, lenient)),
            writing: Pattern::for_formatting(
                options.get(name).unwrap_or(default),
                lenient && options.get(name).is_some(),
            ),
        });
        Ok(Self {
            zone: options.get("timeZone").map_or(Ok(settings.zone.clone()), Zone::parse)?,
            utc: Zone::utc(),
            spellings: Arc::new(spellings),
            falls_back: options.flag("enableDateTimeParsingFallback")?.unwrap_or(lenient),
            timestamp_type: settings.timestamp_type(),
        })
    }

    /// Fails if the type needs a pattern that cannot parse.
    pub fn check_reading(&self, data_type: &DataType) -> Result<()> {
        let is_used = |index: &usize| data_type.contains(&|part| spelling_index(part) == Some(*index));
        (0..4)
            .filter(is_used)
            .find_map(|index| self.spellings[index].reading.as_ref()?.as_ref().err().cloned())
            .map_or(Ok(()), Err)
    }

    #[inline]
    fn by_pattern<T>(
        &self,
        index: usize,
        given: impl FnOnce(&Pattern) -> Option<T>,
        plain: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        match &self.spellings[index].reading {
            Some(Ok(pattern)) => given(pattern).or_else(|| self.falls_back.then(plain)?),
            _ => plain(),
        }
    }

    /// A value of a type that is stored as an integer.
    #[inline(always)]
    pub fn integer(&self, text: &str, data_type: &DataType) -> Option<i64> {
        let bits = match data_type {
            DataType::Long => 64,
            DataType::Int => 32,
            DataType::Short => 16,
            DataType::Byte => 8,
            _ => return self.other_integer(text, data_type),
        };
        text::parse_digits(text.as_bytes()).filter(|value| matches!(value >> (bits - 1), 0 | -1))
    }

    fn other_integer(&self, text: &str, data_type: &DataType) -> Option<i64> {
        match data_type {
            DataType::Boolean => {
                ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|at| at as i64)
            }
            DataType::Date => {
                self.by_pattern(0, |pattern| pattern.parse_date(text), || text::parse_date(text)).map(i64::from)
            }
            DataType::Timestamp => self.by_pattern(
                1,
                |pattern| pattern.parse_timestamp(text, &self.zone),
                || text::parse_timestamp(text, &self.zone),
            ),
            DataType::TimestampNtz => self.by_pattern(
                2,
                |pattern| pattern.parse_wall_clock(text),
                || {
                    text::parse_wall_clock(text).filter(|_| {
                        text.len() <= 19 || text::parse_moment(text).is_some_and(|moment| moment.zone.is_none())
                    })
                },
            ),
            DataType::Time(digits) => self
                .by_pattern(3, |pattern| Some(pattern.parse(text)?.nanos_of_day), || text::parse_time(text))
                .map(|nanos| calendar::truncate_time(nanos, *digits)),
            _ => text::parse_interval(text, data_type).ok(),
        }
    }

    /// Appends the value that text spells, and tells whether it spells one.
    #[inline(always)]
    pub fn read(&self, text: &str, column: &mut Column) -> bool {
        let stored = match (&mut column.store, &column.data_type) {
            (Store::Strings(strings), _) => {
                strings.push(text);
                Some(())
            }
            (Store::Integers(values), data_type) => self.integer(text, data_type).map(|value| values.push(value)),
            (Store::Floats(values), DataType::Float) => {
                java_float(text, text::parse_float).map(|value| values.push(value.into()))
            }
            (Store::Floats(values), _) => java_float(text, text::parse_double).map(|value| values.push(value)),
            (Store::Decimals(values), DataType::Decimal(precision, scale)) => {
                let parse = |text: &str| text::parse_decimal(text, *precision, *scale);
                parse(text).or_else(|| parse(&text.replace(',', ""))).flatten().map(|value| values.push(value))
            }
            (Store::Values(values), data_type) => rare_value(text, data_type).map(|value| values.push(value)),
            _ => None,
        };
        stored.map(|()| column.commit()).is_some()
    }

    /// The type of the date or the timestamp that text spells.
    pub fn datetime_type(&self, text: &str, prefers_date: bool) -> Option<DataType> {
        let is_plain_date =
            || text::parse_date(text).filter(|_| text.len() == 10 && text.ends_with(|c: char| c.is_ascii_digit()));
        if prefers_date && self.by_pattern(0, |pattern| pattern.parse_date(text), is_plain_date).is_some() {
            return Some(DataType::Date);
        }
        [&self.timestamp_type, &DataType::Timestamp]
            .into_iter()
            .find(|kind| self.integer(text, kind).is_some())
            .cloned()
    }

    /// Prints the values that are not null.
    pub fn printer<'a>(&'a self, array: &'a dyn Array, data_type: &'a DataType) -> Result<Printer<'a>> {
        let Some(index) = spelling_index(data_type) else {
            return text::printer(array, data_type, Style::Legacy, &self.zone);
        };
        let pattern = self.spellings[index].writing.as_ref().map_err(Clone::clone)?;
        let zone = if *data_type == DataType::Timestamp { &self.zone } else { &self.utc };
        // Only a zone's name can fail to print, so one try tells.
        pattern.format(0, zone, &mut String::new())?;
        Ok(if *data_type == DataType::Date {
            let days = natives::<i32>(array)?;
            Box::new(move |row, out| _ = pattern.format(i64::from(days[row]).saturating_mul(MICROS_PER_DAY), zone, out))
        } else {
            let (stored, per_micro) = (natives::<i64>(array)?, if TIME.accepts(data_type) { 1000 } else { 1 });
            Box::new(move |row, out| _ = pattern.format(stored[row] / per_micro, zone, out))
        })
    }
}

/// Unlike a cast, Java's parser knows just one spelling of each special value.
#[inline]
pub(crate) fn java_float<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let is_word = !text.bytes().any(|byte| byte.is_ascii_digit());
    parse(text).filter(|_| !is_word || matches!(text.trim().trim_start_matches(['+', '-']), "NaN" | "Infinity"))
}

fn rare_value(text: &str, data_type: &DataType) -> Option<Value> {
    match data_type {
        DataType::Binary => Some(Value::Binary(text.as_bytes().into())),
        DataType::CalendarInterval => {
            text::parse_calendar_interval(text).ok().map(|(months, days, micros)| Value::Interval(months, days, micros))
        }
        _ => None,
    }
}

/// The type of a sign and digits, too many for a `BIGINT`.
pub(crate) fn huge_integer_type(text: &str) -> DataType {
    match text.trim_start_matches(['+', '-']).trim_start_matches('0').len() {
        digits @ ..=38 => DataType::Decimal(digits.max(1) as u8, 0),
        _ => DataType::Double,
    }
}

/// The type for a column in which both were seen. Text is the last resort.
pub(crate) fn merge_inferred(a: &DataType, b: &DataType) -> DataType {
    use DataType::*;
    match (a, b, firesteel_expr::decimal::digits_of(a).zip(firesteel_expr::decimal::digits_of(b))) {
        _ if a == b => a.clone(),
        (Null, other, _) | (other, Null, _) => other.clone(),
        (Int, Long, _) | (Long, Int, _) => Long,
        (_, _, Some(((p, s), (q, t)))) if (p as i8 - s).max(q as i8 - t) + s.max(t) <= 38 => {
            firesteel_expr::decimal::wider((p, s), (q, t))
        }
        _ if a.is_numeric() && b.is_numeric() => Double,
        (Date, TimestampNtz, _) | (TimestampNtz, Date, _) => TimestampNtz,
        (Timestamp, Date | TimestampNtz, _) | (Date | TimestampNtz, Timestamp, _) => Timestamp,
        _ => String,
    }
}
