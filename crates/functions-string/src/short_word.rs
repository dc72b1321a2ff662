//! Finds a short word in short strings, 16 bytes at a time. Strings inside their views are done first and the
//! others after, so that no branch depends on a length.

use arrow::array::{Array, StringViewArray};
use arrow::buffer::BooleanBuffer;

const ONES: u128 = u128::MAX / 0xFF;

/// Each of the word's bytes, repeated to fill a register.
pub(crate) struct ShortWord(Vec<u128>);

/// A bit for each byte in which the two are equal.
#[inline]
fn equal_bytes(a: u128, b: u128) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and any 16 bytes are a valid vector.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8};
        let [a, b] = [a, b].map(|bytes| std::mem::transmute::<u128, __m128i>(bytes));
        _mm_movemask_epi8(_mm_cmpeq_epi8(a, b)) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    (a ^ b).to_le_bytes().iter().enumerate().fold(0, |bits, (place, byte)| bits | u32::from(*byte == 0) << place)
}

impl ShortWord {
    pub fn new(word: &[u8]) -> Option<Self> {
        (1..=8).contains(&word.len()).then(|| Self(word.iter().map(|byte| ONES * u128::from(*byte)).collect()))
    }

    /// `slowly` answers for a row whose string is too long.
    pub fn search(&self, texts: &StringViewArray, slowly: &dyn Fn(usize) -> bool) -> BooleanBuffer {
        let by_length =
            [search::<1>, search::<2>, search::<3>, search::<4>, search::<5>, search::<6>, search::<7>, search::<8>];
        by_length[self.0.len() - 1](&self.0, texts, slowly)
    }
}

fn search<const LENGTH: usize>(
    word: &[u128],
    texts: &StringViewArray,
    slowly: &dyn Fn(usize) -> bool,
) -> BooleanBuffer {
    let word: [u128; LENGTH] = std::array::from_fn(|place| word[place]);
    let is_within = |bytes: u128, start: u32, length: u32| {
        let ends = word.iter().fold(u32::MAX << start, |places, byte| (places & equal_bytes(bytes, *byte)) << 1);
        ends & ((2 << (start + length)) - 1) != 0
    };
    let sixty_four = |(index, views): (usize, &[u128])| {
        let (mut found, mut apart) = (0u64, 0u64);
        for (row, view) in views.iter().enumerate() {
            found |= u64::from(is_within(*view, 4, *view as u32 & 15)) << row;
            apart |= u64::from(*view as u32 > 12) << row;
        }
        found &= !apart;
        while apart != 0 {
            let row = apart.trailing_zeros() as usize;
            let (view, length) = (views[row], views[row] as u32);
            let bytes = texts.data_buffers()[(view >> 64) as u32 as usize][(view >> 96) as usize..].first_chunk();
            let is_found = match bytes.filter(|_| length <= 16) {
                Some(bytes) => is_within(u128::from_le_bytes(*bytes), 0, length),
                None => slowly(64 * index + row),
            };
            found |= u64::from(is_found) << row;
            apart &= apart - 1;
        }
        found
    };
    BooleanBuffer::new(
        texts.views().chunks(64).enumerate().map(sixty_four).collect::<Vec<u64>>().into(),
        0,
        texts.len(),
    )
}
