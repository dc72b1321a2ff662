//! The integer keys that a join's table holds, as a set that scans below the other input can test.

use std::sync::{Arc, OnceLock};

use arrow::array::Array;
use arrow::buffer::ScalarBuffer;
use firesteel_types::DataType;

const BLOOM_BITS_PER_KEY: usize = 16;

/// Filled before the other input starts. It stays empty when the table did not fit in memory.
pub(crate) type KeyFilter = OnceLock<Arc<KeySet>>;

pub(crate) fn is_integer(data_type: &DataType) -> bool {
    data_type.is_integral() || data_type.is_timestamp() || *data_type == DataType::Date
}

/// The values of a column of a type that [`is_integer`], whether they are null or not.
pub(crate) fn integers(column: &dyn Array) -> ScalarBuffer<i64> {
    let (data, rows) = (column.to_data(), column.len());
    match column.data_type().primitive_width() {
        Some(1) => data.buffer::<i8>(0)[..rows].iter().map(|value| i64::from(*value)).collect(),
        Some(2) => data.buffer::<i16>(0)[..rows].iter().map(|value| i64::from(*value)).collect(),
        Some(4) => data.buffer::<i32>(0)[..rows].iter().map(|value| i64::from(*value)).collect(),
        _ => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), rows),
    }
}

/// A bit for each value in the keys' range when that is small, and a Bloom filter when it is not.
pub(crate) struct KeySet {
    pub least: i64,
    pub most: i64,
    pub exact: bool,
    /// When exact, a last word of zeros stands for everything out of range.
    pub words: Vec<u64>,
}

fn bloom_bits(key: i64, words: usize) -> (usize, u64) {
    let hash = (key as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mixed = (hash ^ (hash >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (
        (((hash >> 32) * words as u64) >> 32) as usize,
        1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63),
    )
}

impl KeySet {
    pub fn new(column: &dyn Array) -> Self {
        let mut keys = integers(column);
        if let Some(valid) = column.nulls().filter(|valid| valid.null_count() > 0) {
            keys = valid.valid_indices().map(|row| keys[row]).collect();
        }
        let (least, most) = keys.iter().fold((i64::MAX, i64::MIN), |(low, high), key| (low.min(*key), high.max(*key)));
        let (span, count) = (if keys.is_empty() { 0 } else { most.abs_diff(least) }, keys.len() as u64);
        let exact = span <= (128 * count).max((4096 * count).min(1 << 24));
        let words = if exact { span as usize / 64 + 2 } else { (keys.len() * BLOOM_BITS_PER_KEY / 64).max(512) };
        let mut set = Self { least, most, exact, words: vec![0; words] };
        for key in keys.iter() {
            let (word, bits) = if exact { set.exact_bit(*key) } else { bloom_bits(*key, words) };
            set.words[word] |= bits;
        }
        set
    }

    #[inline]
    pub fn exact_bit(&self, key: i64) -> (usize, u64) {
        let offset = key.wrapping_sub(self.least) as u64;
        (((offset / 64) as usize).min(self.words.len() - 1), 1 << (offset % 64))
    }

    /// The rows whose keys may be in the set. The column holds signed integers of any width.
    pub fn select(&self, column: &dyn Array) -> Vec<u32> {
        let (data, length) = (column.to_data(), column.len());
        let mut rows = match column.data_type().primitive_width() {
            Some(2) => self.holding(&data.buffer::<i16>(0)[..length]),
            Some(4) => self.holding(&data.buffer::<i32>(0)[..length]),
            _ => self.holding(&integers(column)),
        };
        if let Some(valid) = column.nulls().filter(|valid| valid.null_count() > 0) {
            keep_rows(&mut rows, |row| valid.is_valid(row));
        }
        rows
    }

    fn holding<T: Copy + Into<i64>>(&self, keys: &[T]) -> Vec<u32> {
        let (words, least) = (&self.words[..], self.least);
        let Some(last) = words.len().checked_sub(1) else { return Vec::new() };
        let keys = keys.iter().map(|key| (*key).into());
        if self.exact {
            let offsets = keys.map(|key: i64| key.wrapping_sub(least) as u64);
            return rows_where(
                offsets.map(|offset| words[((offset / 64) as usize).min(last)] >> (offset % 64) & 1 == 1),
            );
        }
        rows_where(keys.map(|key| bloom_bits(key, words.len())).map(|(word, bits)| words[word] & bits == bits))
    }
}

/// `retain`, without a branch.
#[inline]
pub(crate) fn keep_rows(rows: &mut Vec<u32>, passes: impl Fn(usize) -> bool) {
    let mut count = 0;
    for place in 0..rows.len() {
        rows[count] = rows[place];
        count += usize::from(passes(rows[place] as usize));
    }
    rows.truncate(count);
}

/// The places of the true values, found without a branch.
#[inline]
pub(crate) fn rows_where(passes: impl ExactSizeIterator<Item = bool>) -> Vec<u32> {
    let mut rows = Vec::with_capacity(passes.len());
    let (spare, mut count) = (rows.spare_capacity_mut(), 0);
    for (row, passes) in (0..spare.len() as u32).zip(passes) {
        // SAFETY: `count` is at most `row`, which is below the capacity.
        unsafe { spare.get_unchecked_mut(count).write(row) };
        count += usize::from(passes);
    }
    // SAFETY: each place below `count` was written before `count` passed it.
    unsafe { rows.set_len(count) };
    rows
}
