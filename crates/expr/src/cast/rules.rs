//! Which types can be cast to which.

use firesteel_types::DataType::{self, *};

use super::CastMode;
use crate::coerce::is_datetime;
use crate::decimal;

/// Whether `test` holds for each pair of parts, or `None` if the types are not nested alike.
fn all_parts(from: &DataType, to: &DataType, test: &dyn Fn(&DataType, &DataType) -> bool) -> Option<bool> {
    match (from, to) {
        (Array(a, _), Array(b, _)) => Some(test(a, b)),
        (Map(j, a, _), Map(k, b, _)) => Some(test(j, k) && test(a, b)),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            Some(a.iter().zip(b.iter()).all(|(a, b)| test(&a.data_type, &b.data_type)))
        }
        _ => None,
    }
}

/// Whether only names and nullability differ.
pub(super) fn is_relabel(from: &DataType, to: &DataType) -> bool {
    all_parts(from, to, &is_relabel).unwrap_or_else(|| from == to)
}

fn is_exact(number: &DataType) -> bool {
    number.is_numeric() && !number.is_floating()
}

fn fits_variant(data_type: &DataType) -> bool {
    !data_type.contains(&|part| match part {
        Map(key, ..) => **key != String,
        other => other.is_ansi_interval() || matches!(other, CalendarInterval | Time(_) | UserDefined(_)),
    })
}

pub fn can_cast(from: &DataType, to: &DataType, mode: CastMode) -> bool {
    let legacy = mode == CastMode::Legacy;
    let keeps_nulls_out = |from: &DataType, had_nulls: bool, to: &DataType, takes_nulls: bool| {
        takes_nulls || !(had_nulls || (legacy && may_give_null(from, to, mode)))
    };
    let nulls_fit = match (from, to) {
        (Array(a, x), Array(b, y)) => keeps_nulls_out(a, *x, b, *y),
        (Map(j, a, x), Map(k, b, y)) => {
            keeps_nulls_out(a, *x, b, *y) && (mode == CastMode::Ansi || !may_give_null(j, k, mode))
        }
        (Struct(a), Struct(b)) => {
            a.iter().zip(b.iter()).all(|(a, b)| keeps_nulls_out(&a.data_type, a.nullable, &b.data_type, b.nullable))
        }
        _ => true,
    };
    if let Some(parts_fit) = all_parts(from, to, &|from, to| can_cast(from, to, mode)) {
        return parts_fit && nulls_fit;
    }
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (_, String) => true,
        (Variant, _) => fits_variant(to),
        (_, Variant) => fits_variant(from) && !from.contains(&|part| matches!(part, Map(..) | Struct(_))),
        (String, _) => !to.is_nested() && *to != Null,
        (_, Binary) => legacy && from.is_integral(),
        (Timestamp | Date, Boolean) | (Boolean, Timestamp) => legacy,
        (Date, _) if to.is_numeric() => legacy,
        (Boolean | Timestamp, number) | (number, Boolean | Timestamp) if number.is_numeric() => true,
        (YearMonth(..), YearMonth(..)) | (DayTime(..), DayTime(..)) | (Time(_), Time(_)) => true,
        (YearMonth(..) | DayTime(..) | Time(_), number) | (number, YearMonth(..) | DayTime(..)) => is_exact(number),
        _ => (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(to)),
    }
}

/// Whether every value of `from` keeps its meaning in `to`.
pub fn can_up_cast(from: &DataType, to: &DataType) -> bool {
    let rank = |number: &DataType| [Byte, Short, Int, Long, Float, Double].iter().position(|known| known == number);
    all_parts(from, to, &can_up_cast).unwrap_or_else(|| match (from, to) {
        _ if from == to => true,
        (Null, _) | (Date | TimestampNtz, Timestamp) | (Date | Timestamp, TimestampNtz) => true,
        (Timestamp, Long) | (Long, Timestamp) | (YearMonth(..), YearMonth(..)) | (DayTime(..), DayTime(..)) => true,
        (_, String) => !from.is_nested(),
        (_, Decimal(precision, scale)) => {
            decimal::digits_of(from).is_some_and(|(p, s)| s <= *scale && p as i8 - s <= *precision as i8 - scale)
        }
        (Decimal(precision, 0), _) => to.is_integral() && decimal::digits_of(to).is_some_and(|(p, _)| *precision < p),
        _ => rank(from).zip(rank(to)).is_some_and(|(from, to)| from < to),
    })
}

/// Whether Spark holds that the cast may turn a value into null.
pub(crate) fn may_give_null(from: &DataType, to: &DataType, mode: CastMode) -> bool {
    match (from, to) {
        _ if from == to => false,
        (Null, _) => false,
        (Variant, _) => true,
        (String, Binary) | (_, String) => false,
        (String, _) | (Float | Double, Timestamp) => true,
        (Timestamp, Byte | Short | Int) | (Time(_), Byte | Short) => true,
        (Timestamp, Date) | (Date, Timestamp) => false,
        (_, Date) | (Date, _) => true,
        (Boolean, Decimal(precision, scale)) => *precision as i8 - scale < 1,
        (Decimal(p, s), Decimal(q, t)) if *q as i8 - t > *p as i8 - s => false,
        (_, Decimal(..)) => !can_up_cast(from, to),
        _ if from.is_numeric() && to.is_integral() => {
            !from.is_integral() || (mode == CastMode::Try && !can_up_cast(from, to))
        }
        _ => false,
    }
}

/// Whether a value may be stored in a column without an explicit cast.
pub(super) fn can_store(from: &DataType, to: &DataType) -> bool {
    all_parts(from, to, &can_store).unwrap_or_else(|| match (from, to) {
        (Null, _) | (YearMonth(..), YearMonth(..)) | (DayTime(..), DayTime(..)) | (Time(_), Time(_)) => true,
        (_, String) => !from.is_nested(),
        _ => from == to || (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(to)),
    })
}
