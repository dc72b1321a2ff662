//! Reconciles a file's types with those that are wanted, and the schemas of several files with each other.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType as ArrowType, Field as ArrowField};
use firesteel_expr::decimal::digits_of;
use firesteel_types::arrow::{import, import_field, list_array, map_array, struct_array};
use firesteel_types::{DataType, Field, Result, bail};

use super::unshred::{TYPED, unshred};
use crate::batches::place_of;

/// A field with a number under this key of its metadata is found by that id, in files that have ids.
pub const FIELD_ID_KEY: &str = "firesteel.field.id";

/// Nothing unless ids decide.
pub(super) fn place_by_id(stored: &arrow::datatypes::Fields, wanted: &Field) -> Option<Option<usize>> {
    let metadata = wanted.metadata.as_ref().filter(|metadata| metadata.contains(FIELD_ID_KEY))?;
    let id = serde_json::from_str::<serde_json::Value>(metadata).ok()?.get(FIELD_ID_KEY)?.to_string();
    let mut ids = stored.iter().map(|field| field.metadata().get(parquet::arrow::PARQUET_FIELD_ID_META_KEY));
    ids.clone().any(|id| id.is_some()).then(|| ids.position(|known| known == Some(&id)))
}

/// Whether values stored as one type can be read as the other with no loss.
fn is_readable(found: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (found, wanted) {
        (Null, _) | (Byte | Short | Int, Byte | Short | Int | Long | Double) | (Float, Double) => true,
        (String | Binary, String | Binary)
        | (Timestamp | TimestampNtz, Timestamp | TimestampNtz)
        | (Date, TimestampNtz) => true,
        (Int | YearMonth(..), YearMonth(..)) | (Int, Date) | (Long | DayTime(..), DayTime(..)) | (Time(_), Time(_)) => {
            true
        }
        (_, Decimal(precision, scale)) => digits_of(found).is_some_and(|(digits, fraction)| {
            fraction <= *scale && digits as i8 - fraction <= *precision as i8 - scale
        }),
        _ => found == wanted,
    }
}

/// The inside form of what Arrow decoded. A struct's fields match by name, and one that is missing is null.
pub(crate) fn conform(array: &ArrayRef, wanted: &DataType, column: &str) -> Result<ArrayRef> {
    let (wanted, nulls) = (wanted.stored(), array.nulls().cloned());
    let field = |wanted: &Field| {
        let (fields, columns, data_type) = (array.as_struct().fields(), array.as_struct().columns(), &wanted.data_type);
        let by_name = || place_of(fields.iter().map(|field| field.name().as_str()), &wanted.name, false);
        let place = place_by_id(fields, wanted).unwrap_or_else(by_name);
        place.map_or_else(
            || Ok(new_null_array(&data_type.to_arrow(), array.len())),
            |place| conform(&columns[place], data_type, column),
        )
    };
    match (array.data_type(), wanted) {
        (ArrowType::Struct(_), DataType::Struct(fields)) => {
            struct_array(fields.iter().map(field).collect::<Result<_>>()?, nulls, array.len())
        }
        (ArrowType::Struct(fields), DataType::Variant) if fields.find(TYPED).is_some() => unshred(array),
        (ArrowType::Struct(fields), DataType::Variant) if fields.len() == 2 => struct_array(
            vec![
                field(&Field::new("value", DataType::Binary, true))?,
                field(&Field::new("metadata", DataType::Binary, true))?,
            ],
            nulls,
            array.len(),
        ),
        (ArrowType::List(_), DataType::Array(element, _)) => {
            let list = array.as_list::<i32>();
            list_array(list.offsets().clone(), conform(list.values(), element, column)?, nulls)
        }
        (ArrowType::Map(..), DataType::Map(key, value, _)) => {
            let map = array.as_map();
            map_array(
                map.offsets().clone(),
                conform(map.keys(), key, column)?,
                conform(map.values(), value, column)?,
                nulls,
            )
        }
        (stored, _) => match import_field(&ArrowField::new(column, stored.clone(), true))?.data_type {
            found if is_readable(&found, &wanted.with_strings(&DataType::String)) => import(array, wanted),
            found => bail!(
                Execution,
                "FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE_MISMATCH",
                "The column `{column}` is stored as {} in a file, and cannot be read as {}.",
                found.sql(),
                wanted.sql()
            ),
        },
    }
}

/// The fields of both, those of `known` first.
pub(crate) fn merge_fields(mut known: Vec<Field>, more: &[Field]) -> Result<Vec<Field>> {
    for field in more {
        match known.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&field.name)) {
            Some(known) => known.data_type = merge_types(&known.data_type, &field.data_type, &field.name)?,
            None => known.push(field.clone()),
        }
    }
    Ok(known)
}

fn merge_types(a: &DataType, b: &DataType, column: &str) -> Result<DataType> {
    use DataType::*;
    Ok(match (a, b) {
        (Struct(a), Struct(b)) => DataType::structure(merge_fields(a.to_vec(), b)?),
        (Array(a, _), Array(b, _)) => DataType::array(merge_types(a, b, column)?, true),
        (Map(a, x, _), Map(b, y, _)) => DataType::map(merge_types(a, b, column)?, merge_types(x, y, column)?, true),
        (Decimal(p, s), Decimal(q, t)) if s == t => Decimal(*p.max(q), *s),
        (Null, other) | (other, Null) => other.clone(),
        _ if a == b => a.clone(),
        _ => bail!(
            Execution,
            "CANNOT_MERGE_SCHEMAS",
            "`{column}` is {} in one file and {} in another.",
            a.sql(),
            b.sql()
        ),
    })
}
