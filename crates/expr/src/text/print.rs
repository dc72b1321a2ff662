//! Prints values of any type, for a cast to `STRING` or for a cell of `show()`.

use std::fmt::Write;

use arrow::array::{Array, AsArray};
use arrow::datatypes::IntervalMonthDayNano;
use base64::Engine;
use firesteel_types::arrow::{array_of, value_at};
use firesteel_types::{DataType, Result, Settings, Value, Zone};

use super::*;
use crate::kernel::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Style {
    /// A cast without ANSI, where a very small decimal takes an exponent.
    Legacy,
    Ansi,
    /// For people: `NULL` in capitals, and bytes in hexadecimal.
    Pretty,
    /// The same, with bytes spelt another way.
    PrettyWith(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bytes {
    Utf8,
    Numbers,
    Base64,
    Hex,
}

impl Style {
    pub fn for_people(settings: &Settings) -> Self {
        Self::PrettyWith(match settings.get("spark.sql.binaryOutputStyle").map(str::to_uppercase).as_deref() {
            Some("UTF-8") => Bytes::Utf8,
            Some("BASIC") => Bytes::Numbers,
            Some("BASE64") => Bytes::Base64,
            Some("HEX") => Bytes::Hex,
            _ => return Self::Pretty,
        })
    }
}

/// Appends one row's text.
pub type Printer<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

fn each<'a, T: Input<'a> + 'a>(array: &'a dyn Array, write: impl Fn(T, &mut String) + 'a) -> Result<Printer<'a>> {
    let source = T::source(array)?;
    Ok(Box::new(move |row, out| write(T::read(source, row), out)))
}

fn write_all<T>(
    brackets: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push_str(", ");
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

fn write_bytes(bytes: &[u8], style: Style, out: &mut String) {
    let hex = |separator: &str, out: &mut String| {
        for (index, byte) in bytes.iter().enumerate() {
            _ = write!(out, "{}{byte:02X}", if index == 0 { "" } else { separator });
        }
    };
    match style {
        Style::Pretty => {
            out.push('[');
            hex(" ", out);
            out.push(']');
        }
        Style::PrettyWith(Bytes::Hex) => hex("", out),
        Style::PrettyWith(Bytes::Base64) => base64::engine::general_purpose::STANDARD_NO_PAD.encode_string(bytes, out),
        Style::PrettyWith(Bytes::Numbers) => {
            write_all(['[', ']'], bytes, out, |byte, out| write_integer((*byte as i8).into(), out))
        }
        _ => out.push_str(&String::from_utf8_lossy(bytes)),
    }
}

pub fn printer<'a>(array: &'a dyn Array, data_type: &'a DataType, style: Style, zone: &'a Zone) -> Result<Printer<'a>> {
    printer_with_null(array, data_type, style, zone, None)
}

/// With a spelling of `null`, that takes the place of the space before it too, as in the cells of Spark's CSV.
pub fn printer_with_null<'a>(
    array: &'a dyn Array,
    data_type: &'a DataType,
    style: Style,
    zone: &'a Zone,
    null: Option<&'a str>,
) -> Result<Printer<'a>> {
    let print = print_present(array, data_type, style, zone, null)?;
    let Some(nulls) = array.logical_nulls() else { return Ok(print) };
    if let Some(null) = null {
        let write_null = move |out: &mut String| {
            out.truncate(out.strip_suffix(' ').map_or(out.len(), str::len));
            out.extend([" ", null].into_iter().filter(|_| !null.is_empty()));
        };
        return Ok(Box::new(move |row, out| if nulls.is_null(row) { write_null(out) } else { print(row, out) }));
    }
    let null = if matches!(style, Style::Legacy | Style::Ansi) { "null" } else { "NULL" };
    Ok(Box::new(move |row, out| if nulls.is_null(row) { out.push_str(null) } else { print(row, out) }))
}

fn print_present<'a>(
    array: &'a dyn Array,
    data_type: &'a DataType,
    style: Style,
    zone: &'a Zone,
    null: Option<&'a str>,
) -> Result<Printer<'a>> {
    let printer = |part: &'a dyn Array, data_type: &'a DataType| printer_with_null(part, data_type, style, zone, null);
    let range = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match data_type {
        DataType::Null => Ok(Box::new(|_, _| ())),
        DataType::Boolean => each(array, |value: bool, out| out.push_str(if value { "true" } else { "false" })),
        DataType::Byte => each(array, |value: i8, out| write_integer(value.into(), out)),
        DataType::Short => each(array, |value: i16, out| write_integer(value.into(), out)),
        DataType::Int => each(array, |value: i32, out| write_integer(value.into(), out)),
        DataType::Long => each(array, write_integer),
        DataType::Float => each(array, write_float),
        DataType::Double => each(array, write_double),
        DataType::Decimal(_, scale) if style == Style::Legacy => {
            each(array, |value, out| write_scientific_decimal(value, *scale, out))
        }
        DataType::Decimal(_, scale) => each(array, |value, out| write_decimal(value, *scale, out)),
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => {
            each(array, |text: &str, out| out.push_str(text))
        }
        DataType::Binary => each(array, move |bytes, out| write_bytes(bytes, style, out)),
        DataType::Date => each(array, write_date),
        DataType::Timestamp => each(array, |micros, out| write_timestamp(zone.to_local(micros), out)),
        DataType::TimestampNtz => each(array, write_timestamp),
        DataType::Time(_) => each(array, write_time),
        DataType::YearMonth(..) => each(array, |months: i32, out| write_interval(months.into(), data_type, out)),
        DataType::DayTime(..) => each(array, |micros, out| write_interval(micros, data_type, out)),
        DataType::CalendarInterval => each(array, |interval: IntervalMonthDayNano, out| {
            write_calendar_interval(interval.months, interval.days, interval.nanoseconds, out);
        }),
        DataType::Variant => {
            let views = crate::variant::Views::of(array);
            let zone = &if matches!(style, Style::Legacy | Style::Ansi) { zone.clone() } else { Zone::utc() };
            // Printing may fail, so it is done ahead.
            let (mut all, mut ends) = (String::new(), vec![0]);
            for row in 0..array.len() {
                array.is_valid(row).then(|| views.at(row).write_json(zone, &mut all)).transpose()?;
                ends.push(all.len());
            }
            Ok(Box::new(move |row, out| out.push_str(&all[ends[row]..ends[row + 1]])))
        }
        DataType::UserDefined(user) if user.is_vector() || user.is_matrix() => {
            let write = if user.is_vector() { linalg::write_vector } else { linalg::write_matrix };
            Ok(Box::new(move |row, out| write(&value_at(array, row), out)))
        }
        DataType::UserDefined(user) => print_present(array, &user.stored, style, zone, null),
        DataType::Array(element, _) => {
            let list = array.as_list::<i32>();
            let print = printer(list.values(), element)?;
            Ok(Box::new(move |row, out| write_all(['[', ']'], range(list.offsets(), row), out, &print)))
        }
        DataType::Map(key, value, _) => {
            let map = array.as_map();
            let (key, value) = (printer(map.keys(), key)?, printer(map.values(), value)?);
            let entry = move |index, out: &mut String| {
                key(index, out);
                out.push_str(" -> ");
                value(index, out);
            };
            Ok(Box::new(move |row, out| write_all(['{', '}'], range(map.offsets(), row), out, &entry)))
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields.iter());
            let printers =
                columns.map(|(column, field)| printer(column, &field.data_type)).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(move |row, out| write_all(['{', '}'], &printers, out, |print, out| print(row, out))))
        }
    }
}

pub fn value_to_string(value: &Value, data_type: &DataType, style: Style, zone: &Zone) -> Result<String> {
    let (array, mut out) = (array_of([value], data_type)?, String::new());
    printer(&array, data_type, style, zone)?(0, &mut out);
    Ok(out)
}
