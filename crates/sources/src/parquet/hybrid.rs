//! Parquet's mix of repeated and bit-packed runs, in which dictionary codes and null flags are stored.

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

fn run_header(bytes: &mut &[u8]) -> Result<usize> {
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80).ok_or_else(truncated)? + 1;
    let header = bytes[..length].iter().rev().fold(0, |header, byte| header << 7 | usize::from(byte & 0x7F));
    *bytes = &bytes[length..];
    Ok(header)
}

/// Whether the first `count` one-bit values are a single run of ones.
pub(super) fn is_all_ones(mut bytes: &[u8], count: usize) -> bool {
    run_header(&mut bytes).is_ok_and(|header| header % 2 == 0 && header / 2 >= count && bytes.first() == Some(&1))
}

pub(super) fn decode(mut bytes: &[u8], width: u8, count: usize) -> Result<Vec<u32>> {
    let unpack = unpacker(width).ok_or_else(|| internal!("A page has codes of {width} bits."))?;
    let (mut values, width) = (Vec::with_capacity(count + 8), usize::from(width));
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
            let value = bytes
                .get(..width.div_ceil(8))
                .ok_or_else(truncated)?
                .iter()
                .rev()
                .fold(0, |value, byte| value << 8 | u32::from(*byte));
            values.resize(values.len() + wanted.min(header / 2), value);
            width.div_ceil(8)
        };
        bytes = bytes.get(length..).unwrap_or_default();
    }
    values.truncate(count);
    Ok(values)
}
