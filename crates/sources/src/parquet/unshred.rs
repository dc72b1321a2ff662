//! Puts shredded variants together again.
//!
//! At each level a writer may have moved a value, an array's elements or some of an object's fields out of the binary
//! `value`, and into ordinary columns under `typed_value`.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Field as ArrowField;
use firesteel_expr::variant::{Variant, View, Writer};
use firesteel_types::arrow::{import, import_field, value_at};
use firesteel_types::{DataType, Literal, Result, Value};

pub(super) const TYPED: &str = "typed_value";

fn part<'a>(group: &'a Value, data_type: &'a DataType, name: &str) -> Option<(&'a Value, &'a DataType)> {
    let DataType::Struct(fields) = data_type else { return None };
    let (field, value) = fields.iter().zip(group.as_items()?).find(|(field, _)| &*field.name == name)?;
    (!value.is_null()).then_some((value, &field.data_type))
}

fn null() -> Variant {
    Variant::Scalar(Literal::null(DataType::Null))
}

/// Nothing for a field that its object does not have.
fn rebuild(group: &Value, data_type: &DataType, metadata: &Value) -> Result<Option<Variant>> {
    let decode = |(bytes, _): (&Value, _)| View::of(&Value::Struct(vec![bytes.clone(), metadata.clone()])).decode();
    let rest = part(group, data_type, "value").map(decode).transpose()?;
    Ok(Some(match part(group, data_type, TYPED) {
        None => return Ok(rest),
        Some((Value::Array(items), DataType::Array(element, _))) => {
            let item = |item| Ok(rebuild(item, element, metadata)?.unwrap_or_else(null));
            Variant::Array(items.iter().map(item).collect::<Result<_>>()?)
        }
        Some((Value::Struct(groups), DataType::Struct(fields))) => {
            let mut object = if let Some(Variant::Object(others)) = rest { others } else { BTreeMap::new() };
            for (field, group) in fields.iter().zip(groups) {
                object.extend(rebuild(group, &field.data_type, metadata)?.map(|value| (field.name.to_string(), value)));
            }
            Variant::Object(object)
        }
        Some((value, data_type)) => Variant::Scalar(Literal { value: value.clone(), data_type: data_type.clone() }),
    }))
}

pub(super) fn unshred(array: &ArrayRef) -> Result<ArrayRef> {
    let data_type = import_field(&ArrowField::new("", array.data_type().clone(), true))?.data_type;
    let groups = import(array, &data_type)?;
    Writer::collect(groups.len(), |row, writer| {
        let group = value_at(&groups, row);
        let Some((metadata, _)) = part(&group, &data_type, "metadata") else { return Ok(false) };
        writer.tree(&rebuild(&group, &data_type, metadata)?.unwrap_or_else(null));
        Ok(true)
    })
}
