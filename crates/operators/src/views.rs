//! Makes string views quickly.

use std::ops::Range;

/// The view of these bytes of `block`, which is to be buffer 0.
#[inline]
pub fn view_of(block: &[u8], range: Range<usize>) -> u128 {
    let length = block[range.clone()].len();
    let Some(head) = block[range.start..].first_chunk() else {
        return arrow::array::make_view(&block[range.clone()], 0, range.start as u32);
    };
    // One wide read serves both kinds of view, with no branch on the length to mispredict.
    let head = u128::from_le_bytes(*head);
    let inline = (head & ((1 << (8 * length.min(12))) - 1)) << 32;
    let apart = u128::from(head as u32) << 32 | (range.start as u128) << 96;
    std::hint::select_unpredictable(length <= 12, inline, apart) | length as u128
}
