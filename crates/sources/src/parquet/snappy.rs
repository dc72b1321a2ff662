//! Snappy, the codec of most Parquet files, and a third of the time of a scan.
//!
//! Columns compress to literals and copies of a few bytes each, in an order that no processor can predict. So the
//! common elements take one path with no branch on their kind: a move of fixed width, from the input or from the output
//! so far, of which only the element's length counts.

use std::hint::select_unpredictable;
use std::ptr;

use bytes::Bytes;

/// Half of the longest common element.
const MOVE: usize = 16;
/// How many bytes of input are prepared at a time.
const STRIP: usize = 2048;
/// No element gives more bytes than this for each of its own.
const MOST_GROWTH: usize = 22;

/// By tag: the length in the low byte, and above it what the tag holds of the offset. Zero for an uncommon element.
const ELEMENTS: [u16; 256] = {
    let (mut elements, mut tag) = ([0; 256], 0);
    while tag < 256 {
        elements[tag] = match (tag & 3, (tag >> 2) + 1) {
            (1, _) => (tag >> 5 << 8 | ((tag >> 2 & 7) + 4)) as u16,
            (0 | 2, length) if length <= 2 * MOVE => length as u16,
            _ => 0,
        };
        tag += 1;
    }
    elements
};

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | usize::from(*byte))
}

/// The bytes of the literal at the start of `input`, and what follows it.
fn literal(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (tag, rest) = input.split_first().filter(|(tag, _)| *tag & 3 == 0)?;
    let short = usize::from(tag >> 2);
    let (long, rest) = rest.split_at_checked(short.saturating_sub(59))?;
    rest.split_at_checked(if long.is_empty() { short } else { little_endian(long) } + 1)
}

/// Appends one element of any kind, unless it is invalid or would end past `length`. Gives the input that follows.
fn any_element<'a>(input: &'a [u8], out: &mut Vec<u8>, length: usize) -> Option<&'a [u8]> {
    let tag = usize::from(*input.first()?);
    if tag & 3 == 0 {
        let (bytes, rest) = literal(input).filter(|(bytes, _)| out.len() + bytes.len() <= length)?;
        out.extend_from_slice(bytes);
        return Some(rest);
    }
    let (offset, rest) = input[1..].split_at_checked(1 << ((tag & 3) - 1))?;
    let (count, high) = if tag & 3 == 1 { ((tag >> 2 & 7) + 4, tag >> 5 << 8) } else { ((tag >> 2) + 1, 0) };
    let start = out.len().checked_sub(high | little_endian(offset)).filter(|start| *start < out.len())?;
    let end = Some(out.len() + count).filter(|end| *end <= length)?;
    while out.len() < end {
        out.extend_from_within(start..out.len().min(start + end - out.len()));
    }
    Some(rest)
}

/// Appends elements from `read` on, until one is uncommon or an end is near, and says where that one starts.
/// `steps` has the size of the element that would start at each byte.
fn common_elements(input: &[u8], steps: &[u8], mut read: usize, out: &mut Vec<u8>) -> usize {
    let input_end = steps.len().min(input.len().saturating_sub(2 * MOVE + 1));
    let (output_end, mut written) = (out.capacity().saturating_sub(2 * MOVE), out.len());
    let (source, target) = (input.as_ptr(), out.as_mut_ptr());
    // SAFETY: the loop's condition leaves a tag and two moves to read, and capacity for two moves to write. A copy
    // lies within the output so far, so each byte that counts was written before. The others are only moved.
    unsafe {
        while read < input_end && written < output_end {
            let word = u32::from_le(source.add(read).cast::<u32>().read_unaligned()) as usize;
            let (kind, element) = (word & 3, usize::from(ELEMENTS[word & 255]));
            let (count, offset) = (element & 255, element & !255 | word >> 8 & [0, 0xFF, 0xFFFF, 0][kind]);
            let reach = select_unpredictable(kind == 0, written, offset);
            if element == 0 || reach < count || reach > written {
                break;
            }
            let from = select_unpredictable(kind == 0, source.add(read + 1), target.add(written - offset).cast_const());
            ptr::copy(from, target.add(written), MOVE);
            if count > MOVE {
                ptr::copy(from.add(MOVE), target.add(written + MOVE), MOVE);
            }
            (read, written) = (read + usize::from(steps[read]), written + count);
        }
        out.set_len(written);
    }
    read
}

/// Nothing if the input is damaged. What did not compress at all is not copied.
pub(super) fn decompress(input: &Bytes) -> Option<Bytes> {
    let digits = input.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    let length = input[..digits].iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7F));
    let mut rest = Some(&input[digits..]).filter(|rest| length <= MOST_GROWTH * rest.len())?;
    if let Some((whole, [])) = literal(rest) {
        return (whole.len() == length).then(|| input.slice_ref(whole));
    }
    let (mut out, mut steps) = (Vec::with_capacity(length), [0; STRIP]);
    while !rest.is_empty() {
        // Worked out for many bytes at once, a step is one load on the path from each element to the next.
        let steps = &mut steps[..rest.len().min(STRIP)];
        let size = |tag: u8| if tag & 3 == 0 { (tag >> 2) + 2 } else { (tag & 3) + 1 };
        steps.iter_mut().zip(rest).for_each(|(step, tag)| *step = size(*tag));
        let mut read = 0;
        while read < steps.len() {
            read = common_elements(rest, steps, read, &mut out);
            read = rest.len() - any_element(&rest[read..], &mut out, length)?.len();
        }
        rest = &rest[read..];
    }
    (out.len() == length).then(|| out.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_the_reference_on_sound_and_damaged_input() {
        let mut state = 1u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for round in 0..3000 {
            let (mut plain, length) = (vec![0u8], below(if round % 100 == 0 { 200_000 } else { 3000 }));
            let (longest, reach) = (1 + below(100), 1 + below(3000));
            while plain.len() < length {
                let (back, is_copy) = (1 + below(plain.len().min(reach)), below(2) == 0);
                (0..below(longest + 1))
                    .for_each(|_| plain.push(if is_copy { plain[plain.len() - back] } else { below(256) as u8 }));
            }
            let mut packed = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
            for _ in 0..4 {
                let expected = snap::raw::Decoder::new().decompress_vec(&packed).ok();
                assert_eq!(super::decompress(&packed.clone().into()).map(Vec::from), expected);
                let place = below(packed.len());
                packed[place] = below(256) as u8;
            }
        }
    }
}
