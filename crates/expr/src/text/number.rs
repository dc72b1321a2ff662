//! Numbers and booleans as text.

use super::java_digits::{Width, unusual_digits};
use super::trim;
use crate::decimal;

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(trim(text)));
    match is_among(["t", "true", "y", "yes", "1"]) {
        true => Some(true),
        false => is_among(["f", "false", "n", "no", "0"]).then_some(false),
    }
}

/// A sign and digits, with nothing around them.
#[inline(always)]
pub fn parse_digits(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    if digits.is_empty() || digits.len() > 18 {
        return std::str::from_utf8(text).ok()?.parse().ok();
    }
    let mut value = 0;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(if negative { -value } else { value })
}

#[inline]
pub fn parse_integer(text: &str) -> Option<i64> {
    parse_digits(trim(text).as_bytes())
}

/// Drops a fraction, as casts do without ANSI.
#[inline]
pub fn parse_truncated_integer(text: &str) -> Option<i64> {
    parse_integer(text).or_else(|| {
        let (whole, _) = trim(text).split_once('.').filter(|(_, rest)| rest.bytes().all(|b| b.is_ascii_digit()))?;
        if matches!(whole, "" | "+" | "-") { Some(0) } else { parse_digits(whole.as_bytes()) }
    })
}

/// Java also takes a suffix that names the type.
#[inline]
fn parse_floating<T: std::str::FromStr>(text: &str) -> Option<T> {
    let text = trim(text);
    if matches!(text.as_bytes(), [b'+' | b'-', b'n' | b'N', ..]) && &text[1..] != "NaN" {
        return None;
    }
    text.parse().ok().or_else(|| {
        text.strip_suffix(['d', 'D', 'f', 'F'])
            .filter(|rest| rest.ends_with(|c: char| !c.is_alphabetic()))?
            .parse()
            .ok()
    })
}

#[inline]
pub fn parse_double(text: &str) -> Option<f64> {
    parse_floating(text).or_else(|| parse_hexadecimal(text))
}

#[inline]
pub fn parse_float(text: &str) -> Option<f32> {
    parse_floating(text).or_else(|| parse_hexadecimal(text).map(|value| value as f32))
}

/// Such as `0x1.8p1`, which is 3.
#[cold]
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (negative, text) = split_sign(trim(text).as_bytes());
    let text = std::str::from_utf8(text).ok()?;
    let (mantissa, power) = text.strip_prefix("0x").or(text.strip_prefix("0X"))?.split_once(['p', 'P'])?;
    let power: i32 = power.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(power).parse().ok()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&[whole, fraction].concat(), 16).ok().filter(|_| !mantissa.contains('+'))?;
    let value = libm::scalbn(digits as f64, power.saturating_sub(4 * i32::try_from(fraction.len()).ok()?));
    Some(if negative { -value } else { value })
}

/// `None` if the text is no number, and `Some(None)` if the number does not fit. Halves round up.
pub fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<Option<i128>> {
    let (negative, text) = split_sign(trim(text).as_bytes());
    let (mantissa, exponent) = match text.iter().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], i64::from(i32::try_from(parse_digits(&text[at + 1..])?).ok()?)),
        None => (text, 0),
    };
    let (whole, fraction) = match mantissa.iter().position(|byte| *byte == b'.') {
        Some(at) => (&mantissa[..at], &mantissa[at + 1..]),
        None => (mantissa, &[][..]),
    };
    let count = (whole.len() + fraction.len()) as i64;
    if count == 0 || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
        return None;
    }
    let kept = whole.len() as i64 + exponent + i64::from(scale);
    let mut digits = whole.iter().chain(fraction).map(|byte| i128::from(byte - b'0'));
    let push = |value: i128, digit| (value < decimal::POWERS[37]).then(|| value * 10 + digit);
    let value = digits.by_ref().take(kept.max(0) as usize).try_fold(0, push);
    let rounds_up = kept >= 0 && digits.next().is_some_and(|digit| digit >= 5);
    let value =
        value.and_then(|value| decimal::shift(value + i128::from(rounds_up), (kept - count).clamp(0, 99) as i32));
    Some(value.filter(|value| decimal::fits(*value, precision)).map(|value| if negative { -value } else { value }))
}

#[inline]
pub fn write_integer(value: i64, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(value));
}

fn write_zeros(count: usize, out: &mut String) {
    (0..count).for_each(|_| out.push('0'));
}

/// With zeros in front, up to `width` digits.
#[inline]
pub fn write_padded(value: u64, width: usize, out: &mut String) {
    if width == 2 && value < 100 {
        out.push(char::from(b'0' + value as u8 / 10));
        return out.push(char::from(b'0' + value as u8 % 10));
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    write_zeros(width.saturating_sub(digits.len()), out);
    out.push_str(digits);
}

pub fn write_decimal(value: i128, scale: i8, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    if value < 0 {
        out.push('-');
    }
    if scale <= 0 {
        out.push_str(digits);
        return write_zeros(if value == 0 { 0 } else { scale.unsigned_abs().into() }, out);
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale as usize));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    out.push('.');
    write_zeros(scale as usize - fraction.len(), out);
    out.push_str(fraction);
}

/// As Java's `BigDecimal` prints: very small numbers take an exponent.
pub fn write_scientific_decimal(value: i128, scale: i8, out: &mut String) {
    let fraction = value.unsigned_abs().checked_ilog10().unwrap_or(0) as i8;
    let exponent = i64::from(fraction) - i64::from(scale);
    if scale >= 0 && exponent >= -6 {
        return write_decimal(value, scale, out);
    }
    write_decimal(value, fraction, out);
    out.push_str(if exponent < 0 { "E" } else { "E+" });
    write_integer(exponent, out);
}

pub fn write_double(value: f64, out: &mut String) {
    let width = Width { mantissa_bits: f64::MANTISSA_DIGITS, least_power: -1074 };
    write_floating(value, width, ryu::Buffer::new().format(value.abs()), out);
}

pub fn write_float(value: f32, out: &mut String) {
    let width = Width { mantissa_bits: f32::MANTISSA_DIGITS, least_power: -149 };
    write_floating(value.into(), width, ryu::Buffer::new().format(value.abs()), out);
}

/// Java's layout: plain from a thousandth up to ten million, and with an exponent otherwise.
fn write_floating(value: f64, width: Width, shortest: &str, out: &mut String) {
    if value.is_sign_negative() && !value.is_nan() {
        out.push('-');
    }
    let magnitude = value.abs();
    if !magnitude.is_finite() {
        return out.push_str(if value.is_nan() { "NaN" } else { "Infinity" });
    }
    if magnitude == 0.0 || (1e-3..1e7).contains(&magnitude) {
        return out.push_str(shortest);
    }
    let (mut digits, mut exponent) = match magnitude.fract() == 0.0 && magnitude < i64::MAX as f64 {
        true => whole_number_digits(magnitude as u64, width.mantissa_bits),
        false => unusual_digits(magnitude, width).unwrap_or_else(|| digits_and_exponent(shortest)),
    };
    while digits % 10 == 0 {
        (digits, exponent) = (digits / 10, exponent + 1);
    }
    let fraction = digits.ilog10();
    write_decimal(digits.into(), fraction as i8, out);
    out.push_str(if fraction == 0 { ".0E" } else { "E" });
    write_integer(exponent + i64::from(fraction), out);
}

/// Java 17 prints more than the shortest digits of a large whole number.
fn whole_number_digits(value: u64, mantissa_bits: u32) -> (u64, i64) {
    let dropped = (1u64 << value.ilog2().saturating_sub(mantissa_bits + 1)).ilog10();
    let unit = 10u64.pow(dropped);
    ((value + unit / 2) / unit, dropped.into())
}

fn digits_and_exponent(shortest: &str) -> (u64, i64) {
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let digits =
        mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |digits, byte| digits * 10 + u64::from(byte - b'0'));
    (digits, parse_digits(exponent.as_bytes()).unwrap_or(0) - fraction)
}
