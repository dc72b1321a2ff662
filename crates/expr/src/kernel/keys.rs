//! Values of any orderable type as bytes that compare and hash as Spark's values do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use firesteel_types::Result;
use firesteel_types::arrow::struct_array;

use super::Lists;

/// With one NaN and one zero.
pub fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        ArrowType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        ArrowType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        ArrowType::List(_) => {
            let lists = Lists::of(array)?;
            lists.with_elements(normalize(&lists.items)?)?
        }
        ArrowType::Struct(_) => {
            let columns = array.as_struct().columns().iter().map(normalize).collect::<Result<_>>()?;
            struct_array(columns, array.nulls().cloned(), array.len())?
        }
        _ => array.clone(),
    })
}

/// Nulls come first. Keys from different arrays of one type may be compared.
pub struct Keys(Rows);

impl Keys {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())])?;
        Ok(Self(converter.convert_columns(&[normalize(array)?])?))
    }

    #[inline]
    pub fn at(&self, index: usize) -> &[u8] {
        self.0.row(index).data()
    }
}
