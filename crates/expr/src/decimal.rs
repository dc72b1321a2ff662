//! Unscaled decimals: their types, rounding, and conversion to and from floats.

use firesteel_types::{DataType, Error, MAX_PRECISION, error};

use crate::text;

pub const POWERS: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < 39 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The precision and scale that hold every value of a decimal or integral type.
pub fn digits_of(data_type: &DataType) -> Option<(u8, i8)> {
    match data_type {
        DataType::Byte => Some((3, 0)),
        DataType::Short => Some((5, 0)),
        DataType::Int => Some((10, 0)),
        DataType::Long => Some((20, 0)),
        DataType::Decimal(precision, scale) => Some((*precision, *scale)),
        _ => None,
    }
}

/// The decimal type that a number is implicitly cast to.
pub fn type_for(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Float => Some(DataType::Decimal(14, 7)),
        DataType::Double => Some(DataType::Decimal(30, 15)),
        other => digits_of(other).map(|(precision, scale)| DataType::Decimal(precision, scale)),
    }
}

pub fn bounded(precision: i32, scale: i32) -> DataType {
    let most = i32::from(MAX_PRECISION);
    DataType::Decimal(precision.clamp(1, most) as u8, scale.min(most) as i8)
}

/// The type that holds both, giving up digits of the fraction when there are too many.
pub fn wider((p, s): (u8, i8), (q, t): (u8, i8)) -> DataType {
    let whole = (i32::from(p) - i32::from(s)).max(i32::from(q) - i32::from(t));
    let scale = i32::from(s.max(t)).min((i32::from(MAX_PRECISION) - whole).max(0));
    bounded(whole + scale, scale)
}

/// The type of an arithmetic result, which keeps at least six digits of its fraction.
pub fn adjusted(precision: i32, scale: i32) -> DataType {
    let excess = (precision - i32::from(MAX_PRECISION)).max(0);
    bounded(precision, (scale - excess).max(scale.min(6)))
}

#[inline]
pub fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < POWERS[usize::from(precision)] as u128
}

/// Rounds halves away from zero.
#[inline]
pub fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let (top, bottom) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let (quotient, remainder) = match (u64::try_from(top), u64::try_from(bottom)) {
        (Ok(top), Ok(bottom)) => (u128::from(top / bottom), u128::from(top % bottom)),
        _ => (top / bottom, top % bottom),
    };
    let magnitude = (quotient + u128::from(remainder >= bottom - remainder)) as i128;
    if (dividend < 0) == (divisor < 0) { magnitude } else { -magnitude }
}

/// Adds digits to the fraction, or rounds some away when `digits` is negative.
#[inline]
pub fn shift(value: i128, digits: i32) -> Option<i128> {
    match POWERS.get(digits.unsigned_abs() as usize) {
        _ if digits == 0 => Some(value),
        Some(power) if digits > 0 => match (i64::try_from(value), i64::try_from(*power)) {
            (Ok(value), Ok(power)) => Some(i128::from(value) * i128::from(power)),
            _ => value.checked_mul(*power),
        },
        Some(power) => Some(divide_rounding(value, *power)),
        None => (digits < 0 || value == 0).then_some(0),
    }
}

#[inline]
pub fn rescale(value: i128, from_scale: i8, precision: u8, scale: i8) -> Option<i128> {
    shift(value, i32::from(scale) - i32::from(from_scale)).filter(|shifted| fits(*shifted, precision))
}

/// The nearest double.
#[inline]
pub fn to_double(value: i128, scale: i8) -> f64 {
    const EXACT_POWERS: [f64; 23] = {
        let (mut powers, mut exponent) = ([1.0; 23], 0);
        while exponent < 23 {
            powers[exponent] = POWERS[exponent] as f64;
            exponent += 1;
        }
        powers
    };
    match EXACT_POWERS.get(scale as usize) {
        Some(power) if value.unsigned_abs() < 1 << 53 => value as i64 as f64 / power,
        _ => format!("{value}e{}", -i32::from(scale)).parse().unwrap_or(f64::NAN),
    }
}

/// Rounds the digits that the double prints as.
pub fn from_double(value: f64, precision: u8, scale: i8) -> Option<i128> {
    text::parse_decimal(ryu::Buffer::new().format(value), precision, scale)?
}

pub fn out_of_range(what: &str, to: &DataType) -> Error {
    error!(
        Arithmetic,
        "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION",
        "{what} does not fit in {}. With spark.sql.ansi.enabled set to false it would be NULL.",
        to.sql()
    )
}
