//! Which type an argument is implicitly cast to, and which type several values share.

use std::fmt;

use firesteel_types::{DataType, Field, MAX_PRECISION, Settings};

use crate::cast::may_give_null;
use crate::{CastMode, decimal};

/// What a function takes in one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    Any,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal,
    Integral,
    Numeric,
    String,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    AnyTimestamp,
    Time,
    YearMonth,
    DayTime,
    CalendarInterval,
    Variant,
    Array,
    Map,
    Struct,
    /// One that fits as it is, or else the first that the argument can be cast to.
    OneOf(&'static [Param]),
}

pub const ANY: Param = Param::Any;
pub const BOOLEAN: Param = Param::Boolean;
pub const INT: Param = Param::Int;
pub const LONG: Param = Param::Long;
pub const DOUBLE: Param = Param::Double;
pub const DECIMAL: Param = Param::Decimal;
pub const INTEGRAL: Param = Param::Integral;
pub const NUMERIC: Param = Param::Numeric;
pub const STRING: Param = Param::String;
pub const BINARY: Param = Param::Binary;
pub const STRING_OR_BINARY: Param = Param::OneOf(&[STRING, BINARY]);
pub const DATE: Param = Param::Date;
pub const TIMESTAMP: Param = Param::Timestamp;
pub const TIMESTAMP_NTZ: Param = Param::TimestampNtz;
pub const ANY_TIMESTAMP: Param = Param::AnyTimestamp;
pub const TIME: Param = Param::Time;
pub const VARIANT: Param = Param::Variant;
pub const ARRAY: Param = Param::Array;
pub const MAP: Param = Param::Map;
pub const STRUCT: Param = Param::Struct;

/// The type that an untyped null takes.
impl From<Param> for DataType {
    fn from(param: Param) -> Self {
        match param {
            Param::Any => Self::Null,
            Param::Boolean => Self::Boolean,
            Param::Int | Param::Integral => Self::Int,
            Param::Long => Self::Long,
            Param::Float => Self::Float,
            Param::Double | Param::Numeric => Self::Double,
            Param::Decimal => Self::Decimal(MAX_PRECISION, 18),
            Param::String => Self::String,
            Param::Binary => Self::Binary,
            Param::Date => Self::Date,
            Param::Timestamp | Param::AnyTimestamp => Self::Timestamp,
            Param::TimestampNtz => Self::TimestampNtz,
            Param::Time => Self::Time(6),
            Param::YearMonth => Self::YEAR_TO_MONTH,
            Param::DayTime => Self::DAY_TO_SECOND,
            Param::CalendarInterval => Self::CalendarInterval,
            Param::Variant => Self::Variant,
            Param::Array => Self::array(Self::Null, true),
            Param::Map => Self::map(Self::Null, Self::Null, true),
            Param::Struct => Self::structure([]),
            Param::OneOf(params) => params[0].into(),
        }
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneOf(params) => f.write_str(&params.iter().map(Self::to_string).collect::<Vec<_>>().join(" or ")),
            Self::Any | Self::Decimal | Self::Integral | Self::Numeric | Self::Array | Self::Map | Self::Struct => {
                f.write_str(&format!("{self:?}").to_uppercase())
            }
            _ => f.write_str(&DataType::from(*self).sql()),
        }
    }
}

pub(crate) fn is_datetime(data_type: &DataType) -> bool {
    data_type.is_timestamp() || *data_type == DataType::Date
}

/// Spark's atomic types.
pub fn is_atomic(data_type: &DataType) -> bool {
    !data_type.is_nested() && !matches!(data_type, DataType::Null | DataType::CalendarInterval)
}

impl Param {
    pub fn accepts(self, data_type: &DataType) -> bool {
        match self {
            Self::Any => true,
            Self::Integral => data_type.is_integral(),
            Self::Numeric => data_type.is_numeric(),
            Self::AnyTimestamp => data_type.is_timestamp(),
            Self::OneOf(params) => params.iter().any(|param| param.accepts(data_type)),
            _ => std::mem::discriminant(data_type) == std::mem::discriminant(&self.into()),
        }
    }

    /// The type that an argument of type `from` has after the implicit cast, if there is one.
    pub fn implicit_type(self, from: &DataType, settings: &Settings) -> Option<DataType> {
        let to = if self == Self::AnyTimestamp { settings.timestamp_type() } else { self.into() };
        let allowed = match (from, self) {
            _ if self.accepts(from) => return Some(from.clone()),
            (_, Self::OneOf(params)) => return params.iter().find_map(|param| param.implicit_type(from, settings)),

            (_, Self::Integral) | (DataType::Null, _) => *from == DataType::Null,
            (_, Self::Decimal) if from.is_numeric() => return decimal::type_for(from),
            (_, Self::String) => is_atomic(from),
            (DataType::String, Self::Boolean) => settings.ansi,
            (DataType::String, _) => to.is_numeric() || is_datetime(&to) || matches!(self, Self::Binary | Self::Time),
            _ => (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(&to)),
        };
        allowed.then_some(to)
    }
}

/// The type that all of these can be cast to, as for the branches of a `CASE` or the sides of a union.
pub fn wider_type(types: &[DataType], settings: &Settings) -> Option<DataType> {
    // Without ANSI, a string absorbs types that have nothing in common with each other, so strings go first.
    let goes_first = |data_type: &&DataType| !settings.ansi && data_type.contains(&|part| *part == DataType::String);
    let mut ordered = types.iter().filter(goes_first).chain(types.iter().filter(|kind| !goes_first(kind)));
    ordered.try_fold(DataType::Null, |common, next| common_type(&common, next, Widening::Strings, settings))
}

/// How far two types may be stretched to meet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Widening {
    /// Spark's tightest common type.
    Tight,
    Decimals,
    Strings,
}

pub fn common_type(a: &DataType, b: &DataType, widening: Widening, settings: &Settings) -> Option<DataType> {
    use DataType::*;
    let inner = |a: &DataType, b: &DataType| common_type(a, b, widening, settings);
    let gains_nulls = |a: &DataType, b: &DataType, to: &DataType| {
        may_give_null(a, to, CastMode::Legacy) || may_give_null(b, to, CastMode::Legacy)
    };
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_numeric() && b.is_numeric() => common_number(a, b, widening, settings.ansi)?,
        (Timestamp, other) | (other, Timestamp) if is_datetime(other) => Timestamp,
        (TimestampNtz, Date) | (Date, TimestampNtz) => TimestampNtz,
        (Time(a), Time(b)) => Time(*a.max(b)),
        (YearMonth(a, x), YearMonth(b, y)) => YearMonth(*a.min(b), *x.max(y)),
        (DayTime(a, x), DayTime(b, y)) => DayTime(*a.min(b), *x.max(y)),
        (String, other) | (other, String) if widening == Widening::Strings && is_atomic(other) => match other {
            Binary | Boolean if !settings.ansi => return None,
            _ if !settings.ansi => String,
            _ if other.is_integral() => Long,
            _ if other.is_numeric() => Double,
            _ if other.is_ansi_interval() => return None,
            _ => other.clone(),
        },
        (Array(a, x), Array(b, y)) => {
            let element = inner(a, b)?;
            let nullable = *x || *y || gains_nulls(a, b, &element);
            DataType::array(element, nullable)
        }
        (Map(j, a, x), Map(k, b, y)) => {
            let (key, value) = (inner(j, k).filter(|key| !gains_nulls(j, k, key))?, inner(a, b)?);
            let nullable = *x || *y || gains_nulls(a, b, &value);
            DataType::map(key, value, nullable)
        }
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let merge = |(a, b): (&Field, &Field)| {
                let common = inner(&a.data_type, &b.data_type).filter(|_| settings.names_match(&a.name, &b.name))?;
                let nullable = a.nullable || b.nullable || gains_nulls(&a.data_type, &b.data_type, &common);
                Some(Field::new(a.name.clone(), common, nullable))
            };
            Struct(a.iter().zip(b.iter()).map(merge).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn common_number(a: &DataType, b: &DataType, widening: Widening, ansi: bool) -> Option<DataType> {
    use DataType::*;
    let rank = |number: &DataType| [Byte, Short, Int, Long, Float, Double].iter().position(|known| known == number);
    if let (Some(x), Some(y)) = (rank(a), rank(b)) {
        let wider = if x > y { a } else { b };
        return Some(if ansi && *wider == Float { Double } else { wider.clone() });
    }
    let wider = match (decimal::digits_of(a), decimal::digits_of(b)) {
        (Some(a), Some(b)) => decimal::wider(a, b),
        _ => Double,
    };
    let holds_integer = (a.is_integral() && wider == *b) || (b.is_integral() && wider == *a);
    (widening > Widening::Tight || holds_integer).then_some(wider)
}
