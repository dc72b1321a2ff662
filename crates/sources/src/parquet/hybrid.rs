//! Parquet's mix of repeated and bit-packed runs, in which dictionary codes and null flags are stored.

use std::hint::select_unpredictable;

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ArrowNativeType;
use firesteel_types::{Error, Result, internal};

pub(super) fn truncated() -> Error {
    internal!("A page ends too early.")
}

/// Eight values take `WIDTH` bytes. Each is cut out of a word that is read whole, so `bytes` may be read past them.
fn unpack<const WIDTH: usize>(bytes: &[u8], groups: usize, out: &mut Vec<u32>) {
    const WINDOW: usize = 40;
    let eight = |window: &[u8; WINDOW]| -> [u32; 8] {
        std::array::from_fn(|index| {
            let word = window[index * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            (word >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32
        })
    };
    out.extend((0..groups).flat_map(|group| {
        let rest = bytes.get(group * WIDTH..).unwrap_or_default();
        match rest.first_chunk() {
            Some(window) => eight(window),
            None => eight(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0))),
        }
    }));
}

type Unpack = fn(&[u8], usize, &mut Vec<u32>);

fn unpacker(width: u8) -> Option<Unpack> {
    macro_rules! by_width {
        ($($width:literal)+) => {
            match width {
                $($width => Some(unpack::<$width>),)+
                _ => None,
            }
        };
    }
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
}

/// The eight bytes at the start, with zeros for those that are missing.
#[inline]
fn word_at(bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}

#[inline]
fn run_header(bytes: &mut &[u8]) -> Result<usize> {
    if let Some((short @ ..0x80, rest)) = bytes.split_first() {
        *bytes = rest;
        return Ok(usize::from(*short));
    }
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80).ok_or_else(truncated)? + 1;
    let header = bytes[..length].iter().rev().fold(0, |header, byte| header << 7 | usize::from(byte & 0x7F));
    *bytes = &bytes[length..];
    Ok(header)
}

/// Values of one bit, as a bitmap. Runs are mostly short, and both kinds are appended with no branch between them.
pub(super) fn decode_flags(mut bytes: &[u8], count: usize) -> Result<BooleanBuffer> {
    /// What fits in a word beside the bits of an unfinished byte.
    const STEP: usize = 56;
    let (mut flags, mut done, mut unfinished) = (vec![0u8; count / 8 + 8], 0, 0u64);
    while done < count {
        let header = run_header(&mut bytes)?;
        let is_packed = header % 2 == 1;
        let (length, stored) = select_unpredictable(is_packed, (header / 2 * 8, header / 2), (header / 2, 1));
        let length = length.min(count - done);
        if bytes.len() < stored.min(length.div_ceil(8)) {
            return Err(truncated());
        }
        let (repeated, end) = ((word_at(bytes) & 1).wrapping_neg(), done + length);
        let mut run = bytes;
        while done < end {
            let taken = STEP.min(end - done);
            unfinished |= (select_unpredictable(is_packed, word_at(run), repeated) & ((1 << taken) - 1)) << (done % 8);
            flags[done / 8..][..8].copy_from_slice(&unfinished.to_le_bytes());
            unfinished >>= (done % 8 + taken) & !7;
            (done, run) = (done + taken, run.get(STEP / 8..).unwrap_or_default());
        }
        bytes = bytes.get(stored..).unwrap_or_default();
    }
    Ok(BooleanBuffer::new(Buffer::from_vec(flags), 0, count))
}

pub(super) fn decode(mut bytes: &[u8], width: u8, count: usize) -> Result<Vec<u32>> {
    const SHORT_RUN: usize = 32;
    let unpack = unpacker(width).ok_or_else(|| internal!("A page has codes of {width} bits."))?;
    let (mut values, width) = (Vec::with_capacity(count + SHORT_RUN), usize::from(width));
    while values.len() < count {
        let (header, wanted) = (run_header(&mut bytes)?, count - values.len());
        let length = if header % 2 == 1 {
            let groups = (header / 2).min(wanted.div_ceil(8));
            if bytes.len() * 8 < wanted.min(groups * 8) * width {
                return Err(truncated());
            }
            unpack(bytes, groups, &mut values);
            groups * width
        } else {
            let stored = Some(width.div_ceil(8)).filter(|stored| *stored <= bytes.len()).ok_or_else(truncated)?;
            let value = (word_at(bytes) & ((1 << (8 * stored)) - 1)) as u32;
            // Writing too many and taking some back costs less than a loop whose end cannot be predicted.
            let end = values.len() + wanted.min(header / 2);
            values.extend_from_slice(&[value; SHORT_RUN]);
            values.resize(end, value);
            stored
        };
        bytes = bytes.get(length..).unwrap_or_default();
    }
    values.truncate(count);
    Ok(values)
}

/// By eight flags, how many of those before each one are set.
const RANKS: [[u8; 8]; 256] = {
    let (mut ranks, mut place) = ([[0; 8]; 256], 0);
    while place < 256 * 8 {
        ranks[place / 8][place % 8] = ((place / 8) & ((1 << (place % 8)) - 1)).count_ones() as u8;
        place += 1;
    }
    ranks
};

#[inline(always)]
fn spread_by<T: ArrowNativeType>(
    values: &[T],
    flags: &BooleanBuffer,
    pick: impl Fn(&[T; 8], [u8; 8]) -> [T; 8],
) -> Vec<T> {
    let (mut all, mut next) = (Vec::with_capacity(flags.len() + 8), 0);
    for byte in &flags.values()[..flags.len().div_ceil(8)] {
        let ranks = RANKS[usize::from(*byte)];
        all.extend_from_slice(&match values[next..].first_chunk() {
            Some(window) => pick(window, ranks),
            None => pick(&std::array::from_fn(|index| values.get(next + index).copied().unwrap_or_default()), ranks),
        });
        next += byte.count_ones() as usize;
    }
    all.truncate(flags.len());
    all
}

/// Moves the values to the places of the set flags, which start at a whole byte. The other places get a neighbour's.
pub(super) fn spread<T: ArrowNativeType>(values: &[T], flags: &BooleanBuffer) -> Vec<T> {
    spread_by(values, flags, |window, ranks| ranks.map(|rank| window[usize::from(rank % 8)]))
}

/// [`spread`] for codes and other values of four bytes, eight of which a processor with AVX2 moves at once.
pub(super) fn spread_words(values: &[u32], flags: &BooleanBuffer) -> Vec<u32> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn at_once(values: &[u32], flags: &BooleanBuffer) -> Vec<u32> {
            use std::arch::x86_64::{__m256i, _mm_cvtsi64_si128, _mm256_cvtepu8_epi32, _mm256_permutevar8x32_epi32};
            spread_by(values, flags, |window, ranks| {
                let ranks = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(ranks)));
                // SAFETY: both types are 32 bytes of plain integers.
                let window = unsafe { std::mem::transmute::<[u32; 8], __m256i>(*window) };
                unsafe { std::mem::transmute::<__m256i, [u32; 8]>(_mm256_permutevar8x32_epi32(window, ranks)) }
            })
        }
        // SAFETY: the processor was just found to have the feature.
        return unsafe { at_once(values, flags) };
    }
    spread(values, flags)
}
