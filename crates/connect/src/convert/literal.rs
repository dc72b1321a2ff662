//! Literals, in both directions.
#![allow(deprecated, reason = "clients before 4.1 give a collection's type in its deprecated field")]

use arrow::datatypes::{Decimal128Type, DecimalType};
use firesteel_types::{DataType, Literal, Result, Value, unsupported};

use super::types::decimal_type;
use super::{Converter, export_type};
use crate::decode::required;
use crate::proto::expression::literal::specialized_array::ValueType;
use crate::proto::expression::literal::{self as parts, LiteralType};
use crate::proto::{self, expression};

impl Converter<'_> {
    pub fn literal(&self, message: expression::Literal) -> Result<Literal> {
        let declared = message.data_type.map(|it| self.data_type(it)).transpose()?;
        self.typed_literal(required(message.literal_type, "literal")?, declared)
    }

    /// A collection's elements may leave their types to it.
    fn typed_literal(&self, literal: LiteralType, declared: Option<DataType>) -> Result<Literal> {
        let int = |value: i64, data_type| Literal::new(Value::Int(value), data_type);
        Ok(match literal {
            LiteralType::Null(it) => {
                Literal::null(if it.kind.is_some() { self.data_type(it)? } else { DataType::Null })
            }
            LiteralType::Binary(it) => Literal::new(Value::Binary(it.as_ref().into()), DataType::Binary),
            LiteralType::Boolean(it) => it.into(),
            LiteralType::Byte(it) => int((it as i8).into(), DataType::Byte),
            LiteralType::Short(it) => int((it as i16).into(), DataType::Short),
            LiteralType::Integer(it) => it.into(),
            LiteralType::Long(it) => it.into(),
            LiteralType::Float(it) => Literal::new(Value::Float(it.into()), DataType::Float),
            LiteralType::Double(it) => it.into(),
            LiteralType::Decimal(it) => decimal(it, declared)?,
            LiteralType::String(it) => it.into(),
            LiteralType::Date(it) => int(it.into(), DataType::Date),
            LiteralType::Time(it) => int(it.nano, DataType::Time(it.precision.unwrap_or(6).clamp(0, 9) as u8)),
            LiteralType::Timestamp(it) => int(it, DataType::Timestamp),
            LiteralType::TimestampNtz(it) => int(it, DataType::TimestampNtz),
            LiteralType::YearMonthInterval(it) => int(it.into(), DataType::YEAR_TO_MONTH),
            LiteralType::DayTimeInterval(it) => int(it, DataType::DAY_TO_SECOND),
            LiteralType::CalendarInterval(it) => {
                Literal::new(Value::Interval(it.months, it.days, it.microseconds), DataType::CalendarInterval)
            }
            LiteralType::Array(it) => {
                let element = match declared {
                    Some(DataType::Array(element, _)) => DataType::clone(&element),
                    _ => self.data_type(required(it.element_type, "element type")?)?,
                };
                Literal::new(
                    Value::Array(self.values(it.elements, std::iter::repeat(&element))?),
                    DataType::array(element, true),
                )
            }
            LiteralType::Map(it) => {
                let (key, value) = match declared {
                    Some(DataType::Map(key, value, _)) => (DataType::clone(&key), DataType::clone(&value)),
                    _ => (
                        self.data_type(required(it.key_type, "key type")?)?,
                        self.data_type(required(it.value_type, "value type")?)?,
                    ),
                };
                let (keys, values) = (
                    self.values(it.keys, std::iter::repeat(&key))?,
                    self.values(it.values, std::iter::repeat(&value))?,
                );
                Literal::new(Value::Map(keys.into_iter().zip(values).collect()), DataType::map(key, value, true))
            }
            LiteralType::Struct(it) => {
                let data_type = match declared.filter(|declared| matches!(declared.stored(), DataType::Struct(_))) {
                    Some(declared) => declared,
                    None => self.data_type(required(it.struct_type, "struct type")?)?,
                };
                let DataType::Struct(fields) = data_type.stored() else {
                    return Err(unsupported!("a struct literal of the type {data_type}"));
                };
                let values = self.values(it.elements, fields.iter().map(|field| &field.data_type))?;
                Literal::new(Value::Struct(values), data_type)
            }
            LiteralType::SpecializedArray(it) => match required(it.value_type, "values")? {
                ValueType::Ints(it) => list_of(it.values, DataType::Int),
                ValueType::Doubles(it) => list_of(it.values, DataType::Double),
                _ => return Err(unsupported!("specialized array literals of other than integers and doubles")),
            },
            LiteralType::TimestampNtzNanos(_) | LiteralType::TimestampLtzNanos(_) => {
                return Err(unsupported!("timestamps with nanoseconds"));
            }
        })
    }

    fn values<'t>(
        &self,
        items: Vec<expression::Literal>,
        types: impl Iterator<Item = &'t DataType>,
    ) -> Result<Vec<Value>> {
        let value = |(item, data_type): (expression::Literal, &DataType)| {
            Ok(self.typed_literal(required(item.literal_type, "literal")?, Some(data_type.clone()))?.value)
        };
        items.into_iter().zip(types).map(value).collect()
    }
}

fn list_of(items: Vec<impl Into<Literal>>, element: DataType) -> Literal {
    Literal::new(
        Value::Array(items.into_iter().map(|item| item.into().value).collect()),
        DataType::array(element, false),
    )
}

/// A client reads the lists in a vector or a matrix only in this form.
fn export_part(value: &Value, data_type: &DataType) -> expression::Literal {
    let (Value::Array(items), DataType::Array(element, _)) = (value, data_type) else {
        return export_literal(value, data_type);
    };
    let values = match **element {
        DataType::Int => {
            ValueType::Ints(proto::Ints { values: items.iter().filter_map(|it| Some(it.as_int()? as i32)).collect() })
        }
        _ => ValueType::Doubles(proto::Doubles { values: items.iter().filter_map(Value::as_float).collect() }),
    };
    let list = parts::SpecializedArray { value_type: Some(values) };
    expression::Literal { data_type: None, literal_type: Some(LiteralType::SpecializedArray(list)) }
}

/// The type is widened to hold the digits, whatever the client declared.
fn decimal(message: parts::Decimal, declared: Option<DataType>) -> Result<Literal> {
    let exact = firesteel_sql::decimal_literal(&message.value)?;
    let (DataType::Decimal(precision, scale), Some(unscaled)) = (&exact.data_type, exact.value.as_decimal()) else {
        return Ok(exact);
    };
    let (least_precision, least_scale) = match declared {
        Some(DataType::Decimal(precision, scale)) => (precision.into(), scale.into()),
        _ => (message.precision.unwrap_or(0), message.scale.unwrap_or(0)),
    };
    let added = (least_scale - i32::from(*scale)).max(0);
    let data_type =
        decimal_type(least_precision.max(i32::from(*precision).saturating_add(added)), i32::from(*scale) + added)?;
    Ok(Literal::new(Value::Decimal(unscaled * 10_i128.pow(added as u32)), data_type))
}

pub(crate) fn export_literal(value: &Value, data_type: &DataType) -> expression::Literal {
    let all =
        |items: &mut dyn Iterator<Item = &Value>, of: &DataType| items.map(|item| export_literal(item, of)).collect();
    let declared = |of: &DataType| -> Option<proto::DataType> { Some(export_type(of)) };
    let literal = match (value, data_type) {
        (_, DataType::UserDefined(user)) if !value.is_null() && !user.is_vector() && !user.is_matrix() => {
            return export_literal(value, &user.stored);
        }
        (Value::Boolean(it), _) => LiteralType::Boolean(*it),
        (Value::Int(it), DataType::Byte) => LiteralType::Byte(*it as i32),
        (Value::Int(it), DataType::Short) => LiteralType::Short(*it as i32),
        (Value::Int(it), DataType::Int) => LiteralType::Integer(*it as i32),
        (Value::Int(it), DataType::Date) => LiteralType::Date(*it as i32),
        (Value::Int(it), DataType::Time(digits)) => {
            LiteralType::Time(parts::Time { nano: *it, precision: Some((*digits).into()) })
        }
        (Value::Int(it), DataType::Timestamp) => LiteralType::Timestamp(*it),
        (Value::Int(it), DataType::TimestampNtz) => LiteralType::TimestampNtz(*it),
        (Value::Int(it), DataType::YearMonth(..)) => LiteralType::YearMonthInterval(*it as i32),
        (Value::Int(it), DataType::DayTime(..)) => LiteralType::DayTimeInterval(*it),
        (Value::Int(it), _) => LiteralType::Long(*it),
        (Value::Float(it), DataType::Float) => LiteralType::Float(*it as f32),
        (Value::Float(it), _) => LiteralType::Double(*it),
        (Value::Decimal(it), &DataType::Decimal(precision, scale)) => LiteralType::Decimal(parts::Decimal {
            value: Decimal128Type::format_decimal(*it, precision, scale),
            precision: Some(precision.into()),
            scale: Some(scale.into()),
        }),
        (Value::String(it), _) => LiteralType::String(it.to_string()),
        (Value::Binary(it), _) => LiteralType::Binary(it.to_vec().into()),
        (&Value::Interval(months, days, microseconds), _) => {
            LiteralType::CalendarInterval(parts::CalendarInterval { months, days, microseconds })
        }
        (Value::Array(items), DataType::Array(element, _)) => LiteralType::Array(parts::Array {
            element_type: declared(element),
            elements: all(&mut items.iter(), element),
        }),
        (Value::Map(entries), DataType::Map(key, value, _)) => LiteralType::Map(parts::Map {
            key_type: declared(key),
            value_type: declared(value),
            keys: all(&mut entries.iter().map(|entry| &entry.0), key),
            values: all(&mut entries.iter().map(|entry| &entry.1), value),
        }),
        (Value::Struct(items), DataType::Struct(fields)) => LiteralType::Struct(parts::Struct {
            struct_type: declared(data_type),
            elements: items
                .iter()
                .zip(fields.iter())
                .map(|(item, field)| export_literal(item, &field.data_type))
                .collect(),
        }),
        (Value::Struct(items), DataType::UserDefined(user))
            if let DataType::Struct(fields) = &user.stored
                && (user.is_vector() || user.is_matrix()) =>
        {
            let elements = items.iter().zip(fields.iter()).map(|(item, field)| export_part(item, &field.data_type));
            LiteralType::Struct(parts::Struct { struct_type: declared(data_type), elements: elements.collect() })
        }
        _ => LiteralType::Null(export_type(data_type)),
    };
    expression::Literal { data_type: None, literal_type: Some(literal) }
}
