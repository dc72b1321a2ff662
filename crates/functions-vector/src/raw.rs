//! Many numbers as plain bytes, for another process of the same build: in a serde field, or as one cell of a row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use firesteel_types::{Result, internal};
use serde::{Deserialize, Deserializer, Serializer};

pub fn serialize<T: ArrowNativeType, S: Serializer>(numbers: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(numbers.to_byte_slice())
}

pub fn deserialize<'de, T: ArrowNativeType, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(|bytes| numbers(bytes).into_owned())
}

/// Copies them only if the bytes are not aligned.
fn numbers<T: ArrowNativeType>(bytes: &[u8]) -> Cow<'_, [T]> {
    // SAFETY: every pattern of bits is a value of an `ArrowNativeType`.
    if let ([], aligned, _) = unsafe { bytes.align_to::<T>() } {
        return aligned.into();
    }
    // SAFETY: as above, and each chunk is as long as a `T`.
    bytes.chunks_exact(size_of::<T>()).map(|chunk| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() }).collect()
}

/// A binary column of one row, which takes over the numbers' memory.
pub fn cell<T: ArrowNativeType>(mut numbers: Vec<T>) -> Result<ArrayRef> {
    numbers.shrink_to_fit();
    let (mut builder, bytes) = (BinaryViewBuilder::with_capacity(1), Buffer::from_vec(numbers));
    let length = i32::try_from(bytes.len()).map_err(|_| internal!("A block of numbers takes more than 2 GB."))?;
    let block = builder.append_block(bytes);
    if length == 0 {
        builder.append_value([])
    } else {
        builder.try_append_view(block, 0, length as u32)?
    }
    Ok(Arc::new(builder.finish()))
}

/// The inverse of [`cell`].
pub fn in_cell<T: ArrowNativeType>(column: &dyn Array, row: usize) -> Cow<'_, [T]> {
    numbers(column.as_binary_view().value(row))
}
