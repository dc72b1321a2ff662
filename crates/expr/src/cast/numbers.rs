//! Converts between numbers, and between numbers and the types that count something: seconds, months, truth.

use arrow::array::{Array, ArrayRef};
use firesteel_types::DataType::{self, *};
use firesteel_types::{DayTimeUnit, Result, YearMonthUnit, internal};
use num_traits::AsPrimitive;

use crate::calendar::MICROS_PER_SECOND;
use crate::decimal::{self, POWERS};
use crate::kernel::{Native, map_array, natives, primitives};

/// The size of an interval type's last unit, in its stored form.
pub(super) fn unit_of(interval: &DataType) -> i64 {
    match interval {
        YearMonth(_, YearMonthUnit::Year) => 12,
        DayTime(_, last) => last.micros(),
        _ => 1,
    }
}

/// For a conversion that cannot fail, and so need not look at nulls.
fn map_all<T: Native, R: Native>(array: &ArrayRef, map: impl Fn(T) -> R) -> Result<ArrayRef> {
    Ok(primitives(natives::<T>(array)?.iter().map(|value| map(*value)).collect(), array.nulls().cloned()))
}

/// Null where a value does not fit, unless `wrap` asks for Java's silent narrowing.
pub(super) fn convert(array: &ArrayRef, from: &DataType, to: &DataType, wrap: bool) -> Result<ArrayRef> {
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (Boolean, Timestamp) => map_array(array, |value: bool| i64::from(value)),
        (Boolean, _) => from_integer::<i8>(&map_array(array, |value: bool| i8::from(value))?, to, wrap),
        (Byte, _) => from_integer::<i8>(array, to, wrap),
        (Short, _) => from_integer::<i16>(array, to, wrap),
        (Int, _) => from_integer::<i32>(array, to, wrap),
        (Long, _) | (Timestamp, Boolean) => from_integer::<i64>(array, to, wrap),
        (Float, _) => convert(&map_all(array, |value: f32| f64::from(value))?, &Double, to, wrap),
        (Double, _) => from_double(array, to, wrap),
        (Decimal(precision, scale), _) => from_decimal(array, *precision, *scale, to, wrap),
        (Timestamp, _) if to.is_integral() => {
            from_integer::<i64>(&map_all(array, |micros: i64| micros.div_euclid(MICROS_PER_SECOND))?, to, false)
        }
        (Timestamp, _) => convert(&map_all(array, |micros: i64| micros as f64 / 1e6)?, &Double, to, wrap),
        (Time(_), _) => from_decimal(&map_all(array, |nanos: i64| i128::from(nanos))?, 14, 9, to, false),
        (YearMonth(..), _) => {
            from_integer::<i32>(&map_all(array, |months: i32| months / unit_of(from) as i32)?, to, false)
        }
        (DayTime(_, DayTimeUnit::Second), Decimal(..)) => {
            from_decimal(&map_all(array, |micros: i64| i128::from(micros))?, 19, 6, to, false)
        }
        (DayTime(_, last), _) => from_integer::<i64>(&map_all(array, |micros: i64| micros / last.micros())?, to, false),
        _ => Err(internal!("{from} was cast to {to}.")),
    }
}

fn from_integer<T: Native + Into<i64>>(array: &ArrayRef, to: &DataType, wrap: bool) -> Result<ArrayRef> {
    fn narrow<T: Native + Into<i64>, R: Native + TryFrom<i64>>(array: &ArrayRef, wrap: bool) -> Result<ArrayRef>
    where
        i64: AsPrimitive<R>,
    {
        match wrap || size_of::<R>() >= size_of::<T>() {
            true => map_all(array, |value: T| -> R { value.into().as_() }),
            false => map_array(array, |value: T| R::try_from(value.into()).ok()),
        }
    }
    match to {
        Boolean => map_array(array, |value: T| value.into() != 0),
        Byte => narrow::<T, i8>(array, wrap),
        Short => narrow::<T, i16>(array, wrap),
        Int => narrow::<T, i32>(array, wrap),
        Long => narrow::<T, i64>(array, wrap),
        Float => map_all(array, |value: T| value.into() as f32),
        Double => map_all(array, |value: T| value.into() as f64),
        Decimal(precision, scale) => {
            let digits = [3, 5, 10, 19][size_of::<T>().ilog2() as usize];
            from_decimal(
                &map_all(array, |value: T| i128::from(value.into()))?,
                digits,
                0,
                &Decimal(*precision, *scale),
                wrap,
            )
        }
        Timestamp => map_all(array, |seconds: T| seconds.into().saturating_mul(MICROS_PER_SECOND)),
        YearMonth(..) => map_array(array, |count: T| i32::try_from(count.into().checked_mul(unit_of(to))?).ok()),
        DayTime(_, last) => map_array(array, |count: T| count.into().checked_mul(last.micros())),
        Binary => map_array(array, |value: T| value.into().to_be_bytes()[8 - size_of::<T>()..].to_vec()),
        _ => Err(internal!("An integer was cast to {to}.")),
    }
}

fn from_double(array: &ArrayRef, to: &DataType, wrap: bool) -> Result<ArrayRef> {
    let exact = |value: f64| (i64::MIN as f64..=i64::MAX as f64).contains(&value).then_some(value as i64);
    match to {
        Boolean => map_array(array, |value: f64| value != 0.0),
        Float => map_all(array, |value: f64| value as f32),
        Decimal(precision, scale) => map_array(array, |value: f64| decimal::from_double(value, *precision, *scale)),
        Timestamp if wrap => map_array(array, |seconds: f64| seconds.is_finite().then_some((seconds * 1e6) as i64)),
        Timestamp => map_array(array, |seconds: f64| exact(seconds * 1e6)),
        Long if wrap => map_all(array, |value: f64| value as i64),
        _ if wrap => from_integer::<i32>(&map_all(array, |value: f64| value as i32)?, to, true),
        _ => from_integer::<i64>(&map_array(array, exact)?, to, false),
    }
}

fn from_decimal(array: &ArrayRef, precision: u8, scale: i8, to: &DataType, wrap: bool) -> Result<ArrayRef> {
    let truncate = |value: i128, digits: i32| match usize::try_from(-digits) {
        Ok(dropped) => Some(value / POWERS[dropped]),
        Err(_) => decimal::shift(value, digits),
    };
    let from_scale = i32::from(scale);
    match to {
        Boolean => map_array(array, |value: i128| value != 0),
        Double => map_array(array, |value: i128| decimal::to_double(value, scale)),
        Float => map_array(array, |value: i128| decimal::to_double(value, scale) as f32),
        Decimal(digits, places) if *places >= scale && *digits as i8 - places >= precision as i8 - scale => {
            match POWERS[(places - scale) as usize] {
                1 => Ok(array.clone()),
                factor => map_all(array, |value: i128| value.wrapping_mul(factor)),
            }
        }
        Decimal(digits, places) => map_array(array, |value: i128| decimal::rescale(value, scale, *digits, *places)),
        Timestamp => map_array(array, |seconds: i128| truncate(seconds, 6 - from_scale).map(|micros| micros as i64)),
        YearMonth(..) | DayTime(..) => {
            let stored =
                |value: i128| i64::try_from(decimal::shift(value.checked_mul(unit_of(to).into())?, -from_scale)?).ok();
            let stored_type = if matches!(to, YearMonth(..)) { Int } else { Long };
            from_integer::<i64>(&map_array(array, stored)?, &stored_type, false)
        }
        _ => {
            let whole = |value| truncate(value, -from_scale).filter(|whole| wrap || i64::try_from(*whole).is_ok());
            from_integer::<i64>(&map_array(array, |value: i128| whole(value).map(|whole| whole as i64))?, to, wrap)
        }
    }
}
