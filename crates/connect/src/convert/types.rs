//! Data types, in both directions.

use firesteel_types::{
    DataType, DayTimeUnit, Field, MAX_PRECISION, Result, UserType, YearMonthUnit, bail, unsupported,
};

use super::Converter;
use crate::decode::required;
use crate::proto;
use crate::proto::data_type::{self as kinds, Kind};

impl Converter<'_> {
    pub fn data_type(&self, message: proto::DataType) -> Result<DataType> {
        let inner = |part: Option<Box<proto::DataType>>| self.data_type(*required(part, "type")?);
        Ok(match required(message.kind, "type")? {
            Kind::Null(_) => DataType::Null,
            Kind::Binary(_) => DataType::Binary,
            Kind::Boolean(_) => DataType::Boolean,
            Kind::Byte(_) => DataType::Byte,
            Kind::Short(_) => DataType::Short,
            Kind::Integer(_) => DataType::Int,
            Kind::Long(_) => DataType::Long,
            Kind::Float(_) => DataType::Float,
            Kind::Double(_) => DataType::Double,
            Kind::Decimal(it) => decimal_type(it.precision.unwrap_or(10), it.scale.unwrap_or(0))?,
            Kind::String(it) if it.collation.is_empty() => DataType::String,
            Kind::String(it) => DataType::collated(&it.collation)?,
            Kind::Char(it) => DataType::Char(it.length.unsigned_abs()),
            Kind::VarChar(it) => DataType::Varchar(it.length.unsigned_abs()),
            Kind::Date(_) => DataType::Date,
            Kind::Time(it) => DataType::Time(it.precision.unwrap_or(6).clamp(0, 9) as u8),
            Kind::Timestamp(_) => DataType::Timestamp,
            Kind::TimestampNtz(_) => DataType::TimestampNtz,
            Kind::CalendarInterval(_) => DataType::CalendarInterval,
            Kind::YearMonthInterval(it) => {
                units(&YearMonthUnit::ALL, it.start_field, it.end_field, DataType::YearMonth)?
            }
            Kind::DayTimeInterval(it) => units(&DayTimeUnit::ALL, it.start_field, it.end_field, DataType::DayTime)?,
            Kind::Variant(_) => DataType::Variant,
            Kind::Array(it) => DataType::array(inner(it.element_type)?, it.contains_null),
            Kind::Map(it) => DataType::map(inner(it.key_type)?, inner(it.value_type)?, it.value_contains_null),
            Kind::Struct(it) => {
                DataType::Struct(it.fields.into_iter().map(|field| self.field(field)).collect::<Result<_>>()?)
            }
            Kind::Unparsed(it) => self.type_from_text(&it.data_type_string)?,
            Kind::Udt(it) => DataType::user_defined(UserType {
                jvm_class: it.jvm_class,
                python_class: it.python_class,
                pickled_class: it.serialized_python_class,
                stored: it.sql_type.map_or(Ok(DataType::Null), |stored| self.data_type(*stored))?,
            }),
            Kind::Geometry(_) | Kind::Geography(_) => return Err(unsupported!("geospatial types")),
            Kind::TimestampNtzNanos(_) | Kind::TimestampLtzNanos(_) => {
                return Err(unsupported!("timestamps with nanoseconds"));
            }
        })
    }

    fn field(&self, field: kinds::StructField) -> Result<Field> {
        let data_type = self.data_type(required(field.data_type, "type")?)?;
        let metadata = field.metadata.filter(|json| !matches!(json.as_str(), "" | "{}")).map(Into::into);
        Ok(Field { metadata, ..Field::new(field.name, data_type, field.nullable) })
    }

    pub fn schema(&self, message: proto::DataType) -> Result<Vec<Field>> {
        self.data_type(message).map(fields_of)
    }

    /// From JSON or from DDL.
    pub fn type_from_text(&self, text: &str) -> Result<DataType> {
        match serde_json::from_str(text) {
            Ok(json) => DataType::from_json(&json),
            Err(_) => firesteel_sql::parse_type_or_schema(text, &self.settings),
        }
    }

    pub fn schema_from_text(&self, text: &str) -> Result<Vec<Field>> {
        self.type_from_text(text).map(fields_of)
    }
}

/// Any type but a struct stands for one column.
fn fields_of(schema: DataType) -> Vec<Field> {
    match schema {
        DataType::Struct(fields) => fields.to_vec(),
        single => vec![Field::new("value", single, true)],
    }
}

pub(super) fn decimal_type(precision: i32, scale: i32) -> Result<DataType> {
    if !(1..=MAX_PRECISION.into()).contains(&precision) || !(0..=precision).contains(&scale) {
        bail!(Arithmetic, "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", "There is no type DECIMAL({precision},{scale}).");
    }
    Ok(DataType::Decimal(precision as u8, scale as i8))
}

fn units<U: Copy>(all: &[U], first: Option<i32>, last: Option<i32>, make: fn(U, U) -> DataType) -> Result<DataType> {
    let unit = |index: i32| required(all.get(index as usize).copied(), "unit of time");
    Ok(make(unit(first.unwrap_or(0))?, unit(last.or(first).unwrap_or(all.len() as i32 - 1))?))
}

pub(crate) fn export_type(data_type: &DataType) -> proto::DataType {
    let inner = |part: &DataType| Some(Box::new(export_type(part)));
    let type_variation_reference = 0;
    let kind = match data_type {
        DataType::Null => Kind::Null(Default::default()),
        DataType::Boolean => Kind::Boolean(Default::default()),
        DataType::Byte => Kind::Byte(Default::default()),
        DataType::Short => Kind::Short(Default::default()),
        DataType::Int => Kind::Integer(Default::default()),
        DataType::Long => Kind::Long(Default::default()),
        DataType::Float => Kind::Float(Default::default()),
        DataType::Double => Kind::Double(Default::default()),
        DataType::Decimal(precision, scale) => Kind::Decimal(kinds::Decimal {
            precision: Some((*precision).into()),
            scale: Some((*scale).into()),
            type_variation_reference,
        }),
        DataType::String => Kind::String(kinds::String { collation: "UTF8_BINARY".into(), type_variation_reference }),
        DataType::Char(length) => Kind::Char(kinds::Char { length: *length as i32, type_variation_reference }),
        DataType::Collated(collation) => {
            Kind::String(kinds::String { collation: collation.to_string(), type_variation_reference })
        }
        DataType::Varchar(length) => Kind::VarChar(kinds::VarChar { length: *length as i32, type_variation_reference }),
        DataType::Binary => Kind::Binary(Default::default()),
        DataType::Date => Kind::Date(Default::default()),
        DataType::Timestamp => Kind::Timestamp(Default::default()),
        DataType::TimestampNtz => Kind::TimestampNtz(Default::default()),
        DataType::Time(precision) => {
            Kind::Time(kinds::Time { precision: Some((*precision).into()), type_variation_reference })
        }
        DataType::YearMonth(first, last) => Kind::YearMonthInterval(kinds::YearMonthInterval {
            start_field: Some(*first as i32),
            end_field: Some(*last as i32),
            type_variation_reference,
        }),
        DataType::DayTime(first, last) => Kind::DayTimeInterval(kinds::DayTimeInterval {
            start_field: Some(*first as i32),
            end_field: Some(*last as i32),
            type_variation_reference,
        }),
        DataType::CalendarInterval => Kind::CalendarInterval(Default::default()),
        DataType::Variant => Kind::Variant(Default::default()),
        DataType::UserDefined(user) => Kind::Udt(Box::new(kinds::Udt {
            r#type: "udt".into(),
            jvm_class: user.jvm_class.clone(),
            python_class: user.python_class.clone(),
            serialized_python_class: user.pickled_class.clone(),
            sql_type: inner(&user.stored),
        })),
        DataType::Array(element, nulls) => Kind::Array(Box::new(kinds::Array {
            element_type: inner(element),
            contains_null: *nulls,
            type_variation_reference,
        })),
        DataType::Map(key, value, nulls) => Kind::Map(Box::new(kinds::Map {
            key_type: inner(key),
            value_type: inner(value),
            value_contains_null: *nulls,
            type_variation_reference,
        })),
        DataType::Struct(fields) => {
            Kind::Struct(kinds::Struct { fields: fields.iter().map(export_field).collect(), type_variation_reference })
        }
    };
    proto::DataType { kind: Some(kind) }
}

fn export_field(field: &Field) -> kinds::StructField {
    kinds::StructField {
        name: field.name.to_string(),
        data_type: Some(export_type(&field.data_type)),
        nullable: field.nullable,
        metadata: field.metadata.as_deref().map(Into::into),
    }
}
