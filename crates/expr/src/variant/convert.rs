//! Casts to and from `VARIANT`.

use arrow::array::{Array, ArrayRef};
use firesteel_types::arrow::{array_of, value_at};
use firesteel_types::{DataType, Literal, Result, Value, Zone, bail};

use super::{Variant, View, Views};
use crate::{CastMode, Caster, can_cast};

impl Variant {
    /// Structs and maps become objects.
    pub fn of(value: &Value, data_type: &DataType) -> Result<Self> {
        Ok(match (value, data_type) {
            (Value::Null, _) => Self::NULL,
            (_, DataType::Variant) => Views::of(&array_of([value], data_type)?).at(0).decode()?,
            (Value::Array(items), DataType::Array(element, _)) => {
                Self::Array(items.iter().map(|item| Self::of(item, element)).collect::<Result<_>>()?)
            }
            (Value::Map(entries), DataType::Map(_, kind, _)) => {
                let field = |(key, value): &(Value, Value)| {
                    Ok((key.as_str().unwrap_or_default().into(), Self::of(value, kind)?))
                };
                Self::Object(entries.iter().map(field).collect::<Result<_>>()?)
            }
            (Value::Struct(values), DataType::Struct(fields)) => {
                let pairs = fields
                    .iter()
                    .zip(values)
                    .map(|(field, value)| Ok((field.name.to_string(), Self::of(value, &field.data_type)?)));
                Self::Object(pairs.collect::<Result<_>>()?)
            }
            _ => Self::Scalar(Literal::new(
                value.clone(),
                if data_type.is_integral() { DataType::Long } else { data_type.clone() },
            )),
        })
    }

    /// A part that cannot be converted is an error if `fails`, and else null.
    pub fn convert(&self, to: &DataType, fails: bool, zone: &Zone) -> Result<Value> {
        let inner = |part: &Self, to: &DataType| part.convert(to, fails, zone);
        let json = || {
            let mut out = String::new();
            self.write_json(zone, &mut out).map(|()| out)
        };
        let converted = match (self, to) {
            (_, DataType::Variant) => self.encode(),
            _ if self.is_null() => return Ok(Value::Null),
            (Self::Scalar(Literal { value, data_type }), _) if data_type == to => value.clone(),
            (Self::Scalar(Literal { value: Value::Int(int), data_type: DataType::Long }), DataType::Int) => {
                i32::try_from(*int).map_or(Value::Null, |_| Value::Int(*int))
            }
            (Self::Scalar(Literal { value, data_type }), _) if can_cast(data_type, to, CastMode::Try) => {
                let caster = Caster { mode: CastMode::Try, zone: zone.clone() };
                value_at(&caster.cast(&array_of([value], data_type)?, data_type, to)?, 0)
            }
            (_, DataType::String) => Value::String(json()?.into()),
            (Self::Array(items), DataType::Array(element, _)) => {
                Value::Array(items.iter().map(|item| inner(item, element)).collect::<Result<_>>()?)
            }
            (Self::Object(fields), DataType::Map(_, kind, _)) => {
                let entries =
                    fields.iter().map(|(name, value)| Ok((Value::String(name.as_str().into()), inner(value, kind)?)));
                Value::Map(entries.collect::<Result<_>>()?)
            }
            (Self::Object(found), DataType::Struct(fields)) => {
                let values = fields.iter().map(|field| {
                    found.get(&*field.name).map_or(Ok(Value::Null), |value| inner(value, &field.data_type))
                });
                Value::Struct(values.collect::<Result<_>>()?)
            }
            _ => Value::Null,
        };
        if fails && converted.is_null() {
            bail!(
                Runtime,
                "INVALID_VARIANT_CAST",
                "The VARIANT {} is no {}. Use `try_variant_get` to get NULL instead.",
                json()?,
                to.sql()
            );
        }
        Ok(converted)
    }
}

pub fn to_variants(array: &ArrayRef, from: &DataType) -> Result<ArrayRef> {
    let encode = |row| match value_at(array, row) {
        Value::Null => Ok(Value::Null),
        value => Ok(Variant::of(&value, from)?.encode()),
    };
    array_of(&(0..array.len()).map(encode).collect::<Result<Vec<_>>>()?, &DataType::Variant)
}

/// Converts the part of each variant that `select` finds.
pub fn from_variants(
    array: &ArrayRef,
    to: &DataType,
    fails: bool,
    zone: &Zone,
    select: impl Fn(usize, View<'_>) -> Result<Option<View<'_>>>,
) -> Result<ArrayRef> {
    let views = Views::of(array);
    let convert = |row| match array.is_valid(row).then(|| select(row, views.at(row))).transpose()?.flatten() {
        Some(part) => part.decode()?.convert(to, fails, zone),
        None => Ok(Value::Null),
    };
    array_of(&(0..array.len()).map(convert).collect::<Result<Vec<_>>>()?, to)
}
