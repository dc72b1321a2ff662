//! Spark's data types and their names.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const MAX_PRECISION: u8 = 38;

pub type Fields = Arc<[Field]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, i8),
    String,
    /// A string that does not compare by its bytes.
    Collated(crate::Collation),
    /// Only in declared schemas: an expression's type is [`DataType::without_length_limits`].
    Char(u32),
    /// Only in declared schemas, like `Char`.
    Varchar(u32),
    Binary,
    /// Days since 1970.
    Date,
    /// Microseconds since 1970 in UTC.
    Timestamp,
    /// Microseconds since 1970 on a wall clock.
    TimestampNtz,
    /// Nanoseconds since midnight, with this many digits of a second.
    Time(u8),
    /// Months, with the first and last unit.
    YearMonth(YearMonthUnit, YearMonthUnit),
    /// Microseconds, with the first and last unit.
    DayTime(DayTimeUnit, DayTimeUnit),
    CalendarInterval,
    Variant,
    /// The element, and whether one may be null.
    Array(Arc<DataType>, bool),
    /// The key, the value, and whether a value may be null.
    Map(Arc<DataType>, Arc<DataType>, bool),
    Struct(Fields),
    UserDefined(Arc<crate::UserType>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum YearMonthUnit {
    Year,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DayTimeUnit {
    Day,
    Hour,
    Minute,
    Second,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: Arc<str>,
    pub data_type: DataType,
    pub nullable: bool,
    /// A JSON object.
    pub metadata: Option<Arc<str>>,
}

impl Field {
    pub fn new(name: impl Into<Arc<str>>, data_type: DataType, nullable: bool) -> Self {
        Self { name: name.into(), data_type, nullable, metadata: None }
    }
}

impl YearMonthUnit {
    pub const ALL: [Self; 2] = [Self::Year, Self::Month];

    pub fn name(self) -> &'static str {
        ["year", "month"][self as usize]
    }
}

impl DayTimeUnit {
    pub const ALL: [Self; 4] = [Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub fn name(self) -> &'static str {
        ["day", "hour", "minute", "second"][self as usize]
    }

    pub fn micros(self) -> i64 {
        [86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000][self as usize]
    }
}

impl DataType {
    pub const YEAR_TO_MONTH: Self = Self::YearMonth(YearMonthUnit::Year, YearMonthUnit::Month);
    pub const DAY_TO_SECOND: Self = Self::DayTime(DayTimeUnit::Day, DayTimeUnit::Second);

    pub fn array(element: DataType, contains_null: bool) -> Self {
        Self::Array(Arc::new(element), contains_null)
    }

    pub fn map(key: DataType, value: DataType, contains_null: bool) -> Self {
        Self::Map(Arc::new(key), Arc::new(value), contains_null)
    }

    pub fn structure(fields: impl IntoIterator<Item = Field>) -> Self {
        Self::Struct(fields.into_iter().collect())
    }

    #[inline]
    pub fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    #[inline]
    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    #[inline]
    pub fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_floating() || matches!(self, Self::Decimal(..))
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampNtz)
    }

    pub fn is_ansi_interval(&self) -> bool {
        matches!(self, Self::YearMonth(..) | Self::DayTime(..))
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(..) | Self::Map(..) | Self::Struct(_) | Self::UserDefined(_))
    }

    pub fn is_orderable(&self) -> bool {
        !self.contains(&|part| matches!(part, Self::Map(..) | Self::Variant | Self::CalendarInterval))
    }

    /// Whether this type, or any type inside it, passes the test.
    pub fn contains(&self, test: &dyn Fn(&DataType) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element, _) => element.contains(test),
                Self::Map(key, value, _) => key.contains(test) || value.contains(test),
                Self::Struct(fields) => fields.iter().any(|field| field.data_type.contains(test)),
                Self::UserDefined(user) => user.stored.contains(test),
                _ => false,
            }
    }

    /// The same shape, with every element, value and field nullable.
    pub fn as_nullable(&self) -> Self {
        self.rebuild(true, &Clone::clone)
    }

    /// The same shape, with `STRING` for `CHAR` and `VARCHAR`.
    pub fn without_length_limits(&self) -> Self {
        self.rebuild(false, &|leaf| match leaf {
            Self::Char(_) | Self::Varchar(_) => Self::String,
            other => other.clone(),
        })
    }

    pub(crate) fn rebuild(&self, nullable: bool, leaf: &dyn Fn(&DataType) -> DataType) -> Self {
        let inner = |part: &DataType| part.rebuild(nullable, leaf);
        match self {
            Self::Array(element, nulls) => Self::array(inner(element), nullable || *nulls),
            Self::Map(key, value, nulls) => Self::map(inner(key), inner(value), nullable || *nulls),
            Self::Struct(fields) => Self::structure(fields.iter().map(|field| Field {
                data_type: inner(&field.data_type),
                nullable: nullable || field.nullable,
                ..field.clone()
            })),
            other => leaf(other),
        }
    }

    /// Equal but for nullability, metadata and the letter case of field names.
    pub fn same_as(&self, other: &DataType) -> bool {
        match (self, other) {
            (Self::Array(a, _), Self::Array(b, _)) => a.same_as(b),
            (Self::Map(a, x, _), Self::Map(b, y, _)) => a.same_as(b) && x.same_as(y),
            (Self::Struct(a), Self::Struct(b)) => {
                let same = |(a, b): (&Field, &Field)| {
                    a.name.eq_ignore_ascii_case(&b.name) && a.data_type.same_as(&b.data_type)
                };
                a.len() == b.len() && a.iter().zip(b.iter()).all(same)
            }
            _ => self == other,
        }
    }

    /// The name in SQL and in messages, such as `ARRAY<BIGINT>`.
    pub fn sql(&self) -> String {
        match self {
            Self::Array(element, _) => format!("ARRAY<{}>", element.sql()),
            Self::Map(key, value, _) => format!("MAP<{}, {}>", key.sql(), value.sql()),
            Self::Struct(fields) => {
                let describe = |field: &Field| {
                    let constraint = if field.nullable { "" } else { " NOT NULL" };
                    format!("{}: {}{constraint}", quote_if_needed(&field.name), field.data_type.sql())
                };
                format!("STRUCT<{}>", fields.iter().map(describe).collect::<Vec<_>>().join(", "))
            }
            Self::UserDefined(user) => user.stored.sql(),
            other => other.to_string().to_uppercase(),
        }
    }

    /// The name in JSON schemas and `printSchema`, such as `long` or `array`.
    pub fn type_name(&self) -> String {
        match self {
            Self::Byte => "byte".into(),
            Self::Short => "short".into(),
            Self::Int => "integer".into(),
            Self::Long => "long".into(),
            Self::Array(..) => "array".into(),
            Self::Map(..) => "map".into(),
            Self::Struct(_) => "struct".into(),
            other => other.to_string(),
        }
    }
}

/// Spark's `simpleString`, such as `array<bigint>`.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let interval = |f: &mut fmt::Formatter<'_>, first: &str, last: &str| match first == last {
            true => write!(f, "interval {first}"),
            false => write!(f, "interval {first} to {last}"),
        };
        match self {
            Self::Null => f.write_str("void"),
            Self::Boolean => f.write_str("boolean"),
            Self::Byte => f.write_str("tinyint"),
            Self::Short => f.write_str("smallint"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("bigint"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::String => f.write_str("string"),
            Self::Collated(collation) => write!(f, "string collate {collation}"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Binary => f.write_str("binary"),
            Self::Date => f.write_str("date"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::TimestampNtz => f.write_str("timestamp_ntz"),
            Self::Time(precision) => write!(f, "time({precision})"),
            Self::YearMonth(first, last) => interval(f, first.name(), last.name()),
            Self::DayTime(first, last) => interval(f, first.name(), last.name()),
            Self::CalendarInterval => f.write_str("interval"),
            Self::Variant => f.write_str("variant"),
            Self::UserDefined(user) => f.write_str(&user.name()),
            Self::Array(element, _) => write!(f, "array<{element}>"),
            Self::Map(key, value, _) => write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{}:{}", field.name, field.data_type)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
        }
    }
}

/// The name as SQL would spell it: in backticks, unless it is a plain word.
pub fn quote_if_needed(name: &str) -> Cow<'_, str> {
    let plain =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain { name.into() } else { format!("`{}`", name.replace('`', "``")).into() }
}
