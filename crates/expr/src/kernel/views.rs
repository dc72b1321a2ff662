//! Builds string and binary arrays, sharing the bytes of the array that they were cut from.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};

use crate::Vector;

const MAX_INLINE: usize = 12;
const MAX_BLOCK: usize = 1 << 30;

pub trait Viewed: AsRef<[u8]> {
    const IS_TEXT: bool;
}

impl Viewed for str {
    const IS_TEXT: bool = true;
}

impl Viewed for [u8] {
    const IS_TEXT: bool = false;
}

/// A string or binary array as binary, without a copy.
pub fn as_binary(array: &dyn Array) -> Option<BinaryViewArray> {
    array.as_string_view_opt().map(|text| text.clone().to_binary_view()).or(array.as_binary_view_opt().cloned())
}

pub struct ViewBuilder<T: Viewed + ?Sized> {
    views: Vec<u128>,
    /// The source's buffers, then the full blocks of our own.
    buffers: Vec<Buffer>,
    block: Vec<u8>,
    source_views: ScalarBuffer<u128>,
    source_buffers: usize,
    shares: bool,
    target: PhantomData<T>,
}

/// Loads up to 12 bytes with a few overlapping reads, which is much faster than a copy of unknown length.
#[inline(always)]
fn inline_view(bytes: &[u8]) -> u128 {
    let length = bytes.len();
    let word =
        |at: usize| u128::from(bytes[at..].first_chunk().map_or(0, |word| u32::from_le_bytes(*word))) << (8 * at);
    let byte = |at: usize| u128::from(bytes[at]) << (8 * at);
    let content = match length {
        0 => 0,
        1..4 => byte(0) | byte(length / 2) | byte(length - 1),
        4..8 => word(0) | word(length - 4),
        _ => word(0) | word(4) | word(length - 4),
    };
    content << 32 | length as u128
}

#[inline(always)]
fn long_view(bytes: &[u8], buffer: usize, offset: usize) -> u128 {
    let prefix = bytes.first_chunk().map_or(0, |prefix| u32::from_le_bytes(*prefix));
    bytes.len() as u128 | u128::from(prefix) << 32 | (buffer as u128) << 64 | (offset as u128) << 96
}

impl<T: Viewed + ?Sized> ViewBuilder<T> {
    pub fn new(capacity: usize) -> Self {
        Self::sharing(capacity, None)
    }

    pub fn sharing(capacity: usize, source: Option<&Vector>) -> Self {
        let source = source.filter(|vector| !vector.constant).and_then(|vector| as_binary(&vector.array));
        let buffers = source.as_ref().map_or(Vec::new(), |array| array.data_buffers().to_vec());
        Self {
            views: Vec::with_capacity(capacity),
            source_views: source.map_or(Vec::new().into(), |array| array.views().clone()),
            source_buffers: buffers.len(),
            buffers,
            block: Vec::new(),
            shares: false,
            target: PhantomData,
        }
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    pub fn truncate(&mut self, length: usize) {
        self.views.truncate(length);
    }

    #[inline(always)]
    pub fn push_empty(&mut self) {
        self.views.push(0);
    }

    #[inline(always)]
    pub fn push(&mut self, value: &T) {
        let bytes = value.as_ref();
        if bytes.len() <= MAX_INLINE {
            return self.views.push(inline_view(bytes));
        }
        if self.block.len() > MAX_BLOCK {
            self.buffers.push(Buffer::from_vec(std::mem::take(&mut self.block)));
        }
        self.views.push(long_view(bytes, self.buffers.len(), self.block.len()));
        self.block.extend_from_slice(bytes);
    }

    /// Points into the source if the value lies in the buffer of that row, and copies it otherwise.
    #[inline(always)]
    pub fn push_part_of(&mut self, row: usize, value: &T) {
        let bytes = value.as_ref();
        if bytes.len() > MAX_INLINE
            && let Some(index) = self.source_views.get(row).map(|view| (view >> 64) as u32 as usize)
            && let Some(buffer) = self.buffers[..self.source_buffers].get(index)
            && let Some(offset) = (bytes.as_ptr() as usize).checked_sub(buffer.as_ptr() as usize)
            && offset + bytes.len() <= buffer.len()
        {
            self.shares = true;
            return self.views.push(long_view(bytes, index, offset));
        }
        self.push(value);
    }

    pub fn finish(mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        if !self.shares {
            self.buffers[..self.source_buffers].fill(Buffer::default());
        }
        if !self.block.is_empty() {
            self.buffers.push(Buffer::from_vec(self.block));
        } else if !self.shares && self.buffers.len() == self.source_buffers {
            self.buffers.clear();
        }
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.views.len()));
        // SAFETY: each view was made from a whole `T` that lies at the place it names, so text is valid UTF-8.
        unsafe {
            match T::IS_TEXT {
                true => Arc::new(StringViewArray::new_unchecked(self.views.into(), self.buffers, nulls)),
                false => Arc::new(BinaryViewArray::new_unchecked(self.views.into(), self.buffers, nulls)),
            }
        }
    }
}
