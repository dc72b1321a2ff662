//! Converts whole arrays from one type to another.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::IntervalMonthDayNano;
use firesteel_types::DataType::{self, *};
use firesteel_types::arrow::{struct_array, value_at};
use firesteel_types::{Error, Result, Value, Zone, error, internal};

use super::{CastMode, numbers};
use crate::kernel::{Lists, collect_written, field_of, map_array, retype};
use crate::text::{self, Style};
use crate::variant::{from_variants, to_variants};
use crate::{calendar, decimal};

#[derive(Clone, Debug)]
pub struct Caster {
    pub mode: CastMode,
    pub zone: Zone,
}

impl Caster {
    /// The types must pass [`can_cast`](super::can_cast).
    pub fn cast(&self, array: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
        match (from, to) {
            _ if from == to => Ok(array.clone()),
            (Null, _) => Ok(new_null_array(&to.to_arrow(), array.len())),
            (Array(from, _), Array(to, _)) => {
                let lists = Lists::of(array)?;
                lists.with_elements(self.cast(&lists.items, from, to)?)
            }
            (Map(from_key, from, _), Map(to_key, to, _)) => {
                let maps = Lists::of(array)?;
                maps.with_entries(self.cast(&maps.items, from_key, to_key)?, self.cast(&maps.values, from, to)?)
            }
            (Struct(from), Struct(to)) => {
                let field =
                    |at: usize| self.cast(&field_of(array.as_struct(), at)?, &from[at].data_type, &to[at].data_type);
                struct_array((0..to.len()).map(field).collect::<Result<_>>()?, array.nulls().cloned(), array.len())
            }
            (Variant, _) => {
                from_variants(array, to, self.mode != CastMode::Try, &self.zone, |_, whole| Ok(Some(whole)))
            }
            (_, Variant) => to_variants(array, from),
            _ => {
                let result = retype(self.convert(array, from, to)?, &to.to_arrow())?;
                if result.null_count() > array.null_count() {
                    let failed = (0..array.len()).filter(|row| result.is_null(*row) && array.is_valid(*row));
                    let mut errors = failed.filter_map(|row| self.failure(&value_at(array, row), from, to));
                    if self.raises(from, to)
                        && let Some(error) = errors.next()
                    {
                        return Err(error);
                    }
                }
                Ok(result)
            }
        }
    }

    fn raises(&self, from: &DataType, to: &DataType) -> bool {
        self.mode == CastMode::Ansi
            || (self.mode == CastMode::Legacy && (from.is_ansi_interval() || to.is_ansi_interval()))
    }

    /// Null where a value cannot be converted.
    fn convert(&self, array: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
        let zone = &self.zone;
        match (from, to) {
            (String, _) => self.parse(array, to),
            (Binary, String) => map_array(array, |bytes: &[u8]| std::string::String::from_utf8_lossy(bytes)),
            (_, String) => {
                let style = if self.mode == CastMode::Ansi { Style::Ansi } else { Style::Legacy };
                let print = text::printer(array, from, style, zone)?;
                collect_written(array.len(), array.logical_nulls(), |row, out| {
                    print(row, out);
                    Ok(())
                })
            }
            (Date, Timestamp) => map_array(array, |days: i32| Some(zone.to_utc(calendar::join(days, 0)?))),
            (Date, TimestampNtz) => map_array(array, |days: i32| calendar::join(days, 0)),
            (Date, _) => Ok(new_null_array(&to.to_arrow(), array.len())),
            (Timestamp, Date) => map_array(array, |micros: i64| calendar::split(zone.to_local(micros)).0),
            (TimestampNtz, Date) => map_array(array, |micros: i64| calendar::split(micros).0),
            (Timestamp, TimestampNtz) => map_array(array, |micros: i64| zone.to_local(micros)),
            (TimestampNtz, Timestamp) => map_array(array, |micros: i64| zone.to_utc(micros)),
            (Time(_), Time(digits)) => map_array(array, |nanos: i64| calendar::truncate_time(nanos, *digits)),
            (YearMonth(..), YearMonth(..)) => {
                map_array(array, |months: i32| months - months % numbers::unit_of(to) as i32)
            }
            (DayTime(..), DayTime(_, firesteel_types::DayTimeUnit::Second)) => Ok(array.clone()),
            (DayTime(..), DayTime(_, last)) => map_array(array, |micros: i64| micros - micros % last.micros()),
            _ => numbers::convert(array, from, to, self.mode == CastMode::Legacy),
        }
    }

    fn parse(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        match to {
            Binary => Ok(Arc::new(array.as_string_view().clone().to_binary_view())),
            Boolean => map_array(array, text::parse_boolean),
            Byte | Short | Int | Long => {
                let longs = match self.mode {
                    CastMode::Legacy => map_array(array, text::parse_truncated_integer)?,
                    _ => map_array(array, text::parse_integer)?,
                };
                numbers::convert(&longs, &Long, to, false)
            }
            Float => map_array(array, text::parse_float),
            Double => map_array(array, text::parse_double),
            Decimal(precision, scale) => map_array(array, |text: &str| text::parse_decimal(text, *precision, *scale)?),
            Date => map_array(array, text::parse_date),
            Timestamp => map_array(array, |text: &str| text::parse_timestamp(text, &self.zone)),
            TimestampNtz => map_array(array, text::parse_wall_clock),
            Time(digits) => {
                map_array(array, |text: &str| Some(calendar::truncate_time(text::parse_time(text)?, *digits)))
            }
            YearMonth(..) => {
                map_array(array, |text: &str| text::parse_interval(text, to).ok().map(|months| months as i32))
            }
            DayTime(..) => map_array(array, |text: &str| text::parse_interval(text, to).ok()),
            CalendarInterval => map_array(array, |text: &str| {
                let (months, days, micros) = text::parse_calendar_interval(text).ok()?;
                Some(IntervalMonthDayNano::new(months, days, micros))
            }),
            _ => Err(internal!("Text was cast to {to}.")),
        }
    }

    /// Why a value could not be converted, unless Spark gives null for it even under ANSI.
    fn failure(&self, value: &Value, from: &DataType, to: &DataType) -> Option<Error> {
        let shown = text::value_to_string(value, from, Style::Ansi, &self.zone).unwrap_or_default();
        let (source, target) = (from.sql(), to.sql());
        let malformed = || {
            let advice = "Mend the value, or use `try_cast` to get NULL instead";
            error!(NumberFormat, "CAST_INVALID_INPUT", "The {source} '{shown}' is no valid {target}. {advice}.")
        };
        let is_special = value.as_float().is_some_and(|float| !float.is_finite());
        Some(match (from, to) {
            (_, CalendarInterval) => return None,
            (_, Decimal(..)) if is_special => return None,
            (String, YearMonth(..) | DayTime(..)) => text::parse_interval(&shown, to).err()?,
            (String, Decimal(..)) if text::parse_decimal(&shown, 38, 0) == Some(None) => {
                error!(Arithmetic, "NUMERIC_OUT_OF_SUPPORTED_RANGE", "{shown} has more than 38 digits.")
            }
            (_, Decimal(..)) if text::parse_decimal(&shown, 38, 0).is_some() || *from != String => {
                decimal::out_of_range(&shown, to)
            }
            (String, Boolean) => malformed().with_class(firesteel_types::ErrorClass::Runtime),
            (String, _) if to.is_numeric() => malformed(),
            _ if *from == String || (is_special && *to == Timestamp) => {
                malformed().with_class(firesteel_types::ErrorClass::DateTime)
            }
            _ => error!(
                Arithmetic,
                "CAST_OVERFLOW", "The {source} {shown} does not fit in {target}. Use `try_cast` to get NULL instead."
            ),
        })
    }
}
