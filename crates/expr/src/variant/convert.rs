//! Casts to and from `VARIANT`.

use arrow::array::{Array, ArrayRef, AsArray};
use firesteel_types::arrow::{array_of, value_at};
use firesteel_types::{DataType, Literal, Result, Value, Zone, bail, error};

use super::{Variant, View, Views, Writer};
use crate::{CastMode, Caster, can_cast};

impl Variant {
    /// A part that cannot be converted is an error if `fails`, and else null.
    pub fn convert(&self, to: &DataType, fails: bool, zone: &Zone) -> Result<Value> {
        let inner = |part: &Self, to: &DataType| part.convert(to, fails, zone);
        let json = || {
            let mut out = String::new();
            View::of(&self.encode()).write_json(zone, &mut out).map(|()| out)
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

/// Structs and maps become objects.
pub fn to_variants(array: &ArrayRef, from: &DataType) -> Result<ArrayRef> {
    let nulls = array.logical_nulls();
    Writer::collect(array.len(), |row, writer| {
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| write_row(array, row, from, writer)).transpose().map(|_| is_valid)
    })
}

fn write_row(array: &ArrayRef, row: usize, data_type: &DataType, writer: &mut Writer) -> Result<()> {
    let (opening, range) = (writer.open(), |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize);
    let repeated = || error!(Runtime, "VARIANT_DUPLICATE_KEY", "The fields of a VARIANT must have different names.");
    match data_type {
        _ if array.is_null(row) => writer.scalar(&Value::Null, data_type),
        DataType::String => writer.string(array.as_string_view().value(row)),
        DataType::Variant => writer.tree(&Views::of(array).at(row).decode()?),
        DataType::Array(element, _) => {
            let lists = array.as_list::<i32>();
            for at in range(lists.offsets()) {
                writer.element();
                write_row(lists.values(), at, element, writer)?;
            }
            writer.close_array(opening);
        }
        DataType::Map(_, value, _) => {
            let maps = array.as_map();
            for at in range(maps.offsets()) {
                writer.field(maps.keys().as_string_view().value(at));
                write_row(maps.values(), at, value, writer)?;
            }
            writer.close_object(opening).ok_or_else(repeated)?;
        }
        DataType::Struct(fields) => {
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                writer.field(&field.name);
                write_row(column, row, &field.data_type, writer)?;
            }
            writer.close_object(opening).ok_or_else(repeated)?;
        }
        _ => writer.scalar(&value_at(array, row), data_type),
    }
    Ok(())
}

/// Converts the part of each variant that `select` finds.
pub fn from_variants(
    array: &ArrayRef,
    to: &DataType,
    fails: bool,
    zone: &Zone,
    select: impl Fn(usize, View<'_>) -> Result<Option<View<'_>>>,
) -> Result<ArrayRef> {
    let (views, mut json) = (Views::of(array), String::new());
    let convert = |row| match array.is_valid(row).then(|| select(row, views.at(row))).transpose()?.flatten() {
        Some(part) if *to == DataType::String && part.is_container() => {
            json.clear();
            part.write_json(zone, &mut json).map(|()| Value::String(json.as_str().into()))
        }
        Some(part) => part.decode()?.convert(to, fails, zone),
        None => Ok(Value::Null),
    };
    array_of(&(0..array.len()).map(convert).collect::<Result<Vec<_>>>()?, to)
}
