//! How much memory a column needs, and how to make it hold no more than that.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, UInt32Array};
use arrow::datatypes::{ByteViewType, DataType as ArrowType};
use firesteel_types::Result;
use firesteel_types::arrow::{list_array, map_array, struct_array};

/// The bytes of this array's own rows, whatever larger buffers it shares.
pub fn footprint(array: &dyn Array) -> usize {
    fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
        16 * array.len() + array.total_buffer_bytes_used().min(held_bytes(array))
    }
    let span = |offsets: &[i32], values: &dyn Array| {
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        4 * offsets.len() + footprint(&values.slice(first, last - first))
    };
    array.len() / 8
        + match array.data_type() {
            ArrowType::Utf8View => views(array.as_string_view()),
            ArrowType::BinaryView => views(array.as_binary_view()),
            ArrowType::List(_) => span(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
            ArrowType::Map(..) => span(array.as_map().offsets(), array.as_map().entries()),
            ArrowType::Struct(_) => array.as_struct().columns().iter().map(|column| footprint(column)).sum(),
            other => other.primitive_width().unwrap_or(0) * array.len(),
        }
}

fn held_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.data_buffers().iter().map(|buffer| buffer.capacity()).sum()
}

/// The same values, no longer keeping alive strings or elements that they mostly do not use.
pub fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> ArrayRef {
        let held = held_bytes(array);
        Arc::new(if held > 0 && array.total_buffer_bytes_used() < held / 4 * 3 { array.gc() } else { array.clone() })
    }
    let is_part = |offsets: &[i32], elements: usize| ((offsets[array.len()] - offsets[0]) as usize) < elements;
    let copy = || arrow::compute::take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None);
    Ok(match array.data_type() {
        ArrowType::Utf8View => views(array.as_string_view()),
        ArrowType::BinaryView => views(array.as_binary_view()),
        ArrowType::List(_) => {
            let list = array.as_list::<i32>();
            let whole = if is_part(list.offsets(), list.values().len()) { copy()? } else { array.clone() };
            let list = whole.as_list::<i32>();
            list_array(list.offsets().clone(), compact(list.values())?, list.nulls().cloned())?
        }
        ArrowType::Map(..) => {
            let map = array.as_map();
            let whole = if is_part(map.offsets(), map.keys().len()) { copy()? } else { array.clone() };
            let map = whole.as_map();
            map_array(map.offsets().clone(), compact(map.keys())?, compact(map.values())?, map.nulls().cloned())?
        }
        ArrowType::Struct(_) => {
            let columns = array.as_struct().columns().iter().map(compact).collect::<Result<_>>()?;
            struct_array(columns, array.nulls().cloned(), array.len())?
        }
        _ => array.clone(),
    })
}
