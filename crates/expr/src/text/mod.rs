//! Spark's rules for reading values from text and for printing them. Nothing here allocates for a plain value.

mod datetime;
mod interval;
mod java_digits;
mod linalg;
mod number;
mod print;

pub use datetime::{
    Moment, parse_date, parse_moment, parse_plain_timestamp, parse_time, parse_timestamp, parse_wall_clock, write_date,
    write_time, write_timestamp,
};
pub use interval::{
    interval_literal, parse_calendar_interval, parse_interval, write_calendar_interval, write_interval,
};
pub use number::{
    parse_boolean, parse_decimal, parse_digits, parse_double, parse_float, parse_integer, parse_truncated_integer,
    write_decimal, write_double, write_float, write_integer, write_padded, write_scientific_decimal,
};
pub use print::{Bytes, Printer, Style, printer, printer_with_null, value_to_string};

/// Without the spaces and control characters at either end.
#[inline]
pub fn trim(text: &str) -> &str {
    let is_blank = |byte: &u8| *byte <= b' ' || *byte == 0x7F;
    match text.as_bytes() {
        [first, .., last] if !is_blank(first) && !is_blank(last) => text,
        _ => text.trim_matches(|c: char| c <= ' ' || c == '\x7F'),
    }
}

/// In quotes, with the escapes that JSON needs.
pub fn write_json_string(text: &str, out: &mut String) {
    out.push('"');
    let mut done = 0;
    for (at, byte) in text.bytes().enumerate().filter(|(_, byte)| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.push_str(&text[done..at]);
        done = at + 1;
        match b"\"\\\x08\x0C\n\r\t".iter().position(|known| *known == byte) {
            Some(index) => out.extend(['\\', char::from(b"\"\\bfnrt"[index])]),
            None => out.push_str(&format!("\\u{byte:04X}")),
        }
    }
    out.push_str(&text[done..]);
    out.push('"');
}
