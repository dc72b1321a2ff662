//! Strings that stay where they were read: views into one block of bytes.

use std::ops::Range;

use arrow::array::{BinaryViewArray, StringViewArray};
use arrow::buffer::Buffer;
use bytes::Bytes;

pub(crate) struct Views {
    block: Bytes,
    views: Vec<u128>,
}

impl Views {
    pub fn new(block: Bytes, capacity: usize) -> Self {
        Self { block, views: Vec::with_capacity(capacity) }
    }

    #[inline]
    pub fn push(&mut self, range: Range<usize>) {
        self.views.push(firesteel_operators::view_of(&self.block, range));
    }

    pub fn into_binary(self) -> BinaryViewArray {
        // SAFETY: each view was made from a range inside the block, which is buffer 0.
        unsafe { BinaryViewArray::new_unchecked(self.views.into(), vec![Buffer::from(self.block)], None) }
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn into_strings(self) -> StringViewArray {
        let is_ascii = self.block.is_ascii();
        let values = self.into_binary();
        if is_ascii || values.iter().flatten().all(|value| simdutf8::basic::from_utf8(value).is_ok()) {
            // SAFETY: every value was just found to be UTF-8.
            return unsafe { values.to_string_view_unchecked() };
        }
        StringViewArray::from_iter_values(values.iter().flatten().map(String::from_utf8_lossy))
    }
}
