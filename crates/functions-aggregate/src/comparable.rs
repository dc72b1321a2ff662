//! Values in a form whose bits are equal, and ordered, just as Spark holds the values to be.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use firesteel_types::Result;
use firesteel_types::arrow::{list_array, struct_array};

/// The same values with one NaN and one zero.
pub fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        ArrowType::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
        }
        ArrowType::Float64 => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
        }
        ArrowType::List(_) => {
            let list = array.as_list::<i32>();
            list_array(list.offsets().clone(), normalize(list.values())?, list.nulls().cloned())?
        }
        ArrowType::Struct(_) => {
            let columns = array.as_struct().columns().iter().map(normalize).collect::<Result<_>>()?;
            struct_array(columns, array.nulls().cloned(), array.len())?
        }
        _ => array.clone(),
    })
}

/// Each row's keys as bytes that compare as the keys do. Keys with no options are ascending, with nulls first.
pub fn comparable_rows(keys: &[ArrayRef], options: &[SortOptions]) -> Result<Rows> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, key) in keys.iter().enumerate() {
        let mut options = options.get(index).copied().unwrap_or_default();
        // Arrow places the nulls inside a nested value as it does a null value; Spark holds them to be least.
        if key.data_type().is_nested() && options.nulls_first == options.descending {
            let present: ArrayRef = Arc::new(arrow::compute::is_not_null(key)?);
            let nulls_last = SortOptions { descending: !options.nulls_first, nulls_first: true };
            fields.push(SortField::new_with_options(ArrowType::Boolean, nulls_last));
            columns.push(present);
            options.nulls_first = !options.descending;
        }
        fields.push(SortField::new_with_options(key.data_type().clone(), options));
        columns.push(normalize(key)?);
    }
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}
