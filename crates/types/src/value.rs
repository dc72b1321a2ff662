//! Single values, for literals and for work that is not worth a vectorised kernel.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::DataType;

/// A value in its stored form. What it means is told by a [`DataType`] kept beside it.
///
/// Equality and order are Spark's: nulls first, NaN equal to itself and last, -0.0 equal to 0.0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    /// Any integer, date, timestamp, time or ANSI interval.
    Int(i64),
    /// A `FLOAT` or a `DOUBLE`.
    Float(f64),
    /// Unscaled.
    Decimal(i128),
    String(Arc<str>),
    Binary(Arc<[u8]>),
    /// Months, days and microseconds.
    Interval(i32, i32, i64),
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// A struct's fields, or a variant's value and metadata.
    Struct(Vec<Value>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Literal {
    pub value: Value,
    pub data_type: DataType,
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(*value) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { None }
    }

    pub fn as_decimal(&self) -> Option<i128> {
        if let Self::Decimal(value) = self { Some(*value) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(value) = self { Some(value) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Binary(value) = self { Some(value) } else { None }
    }

    /// An array's elements or a struct's fields.
    pub fn as_items(&self) -> Option<&[Value]> {
        if let Self::Array(items) | Self::Struct(items) = self { Some(items) } else { None }
    }

    pub fn as_entries(&self) -> Option<&[(Value, Value)]> {
        if let Self::Map(entries) = self { Some(entries) } else { None }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Boolean(_) => 1,
            Self::Int(_) => 2,
            Self::Float(_) => 3,
            Self::Decimal(_) => 4,
            Self::String(_) => 5,
            Self::Binary(_) => 6,
            Self::Interval(..) => 7,
            Self::Array(_) => 8,
            Self::Map(_) => 9,
            Self::Struct(_) => 10,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
            (Self::Decimal(a), Self::Decimal(b)) => a.cmp(b),
            (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::Binary(a), Self::Binary(b)) => a.cmp(b),
            (Self::Interval(a, b, c), Self::Interval(x, y, z)) => (a, b, c).cmp(&(x, y, z)),
            (Self::Array(a), Self::Array(b)) | (Self::Struct(a), Self::Struct(b)) => a.cmp(b),
            (Self::Map(a), Self::Map(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => state.write_u8(0xA5),
            Self::Boolean(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => (if value.is_nan() { f64::NAN } else { value + 0.0 }).to_bits().hash(state),
            Self::Decimal(value) => value.hash(state),
            Self::String(value) => value.hash(state),
            Self::Binary(value) => value.hash(state),
            Self::Interval(months, days, micros) => (months, days, micros).hash(state),
            Self::Array(items) | Self::Struct(items) => items.hash(state),
            Self::Map(entries) => entries.hash(state),
        }
    }
}

impl Literal {
    pub fn new(value: Value, data_type: DataType) -> Self {
        Self { value, data_type }
    }

    pub fn null(data_type: DataType) -> Self {
        Self::new(Value::Null, data_type)
    }
}

macro_rules! literal_from {
    ($($native:ty => $value:ident as $data_type:ident),+) => {$(
        impl From<$native> for Literal {
            fn from(value: $native) -> Self {
                Self::new(Value::$value(value.into()), DataType::$data_type)
            }
        }
    )+};
}

literal_from!(bool => Boolean as Boolean, i32 => Int as Int, i64 => Int as Long, f64 => Float as Double);
literal_from!(&str => String as String, String => String as String);
