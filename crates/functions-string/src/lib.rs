//! Functions on strings and bytes: patterns, formats, codes and ciphers.
//!
//! Positions count characters from 1. A result that is a part of its input shares the input's bytes.

mod charsets;
mod ciphers;
mod codes;
mod compose;
mod digests;
mod letters;
mod like;
mod number_format;
mod printf;
mod regexp;
mod search;
mod short_word;
mod slices;
mod urls;

use firesteel_expr::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [
        charsets::definitions(),
        ciphers::definitions(),
        codes::definitions(),
        compose::definitions(),
        digests::definitions(),
        letters::definitions(),
        like::definitions(),
        number_format::definitions(),
        printf::definitions(),
        regexp::definitions(),
        search::definitions(),
        slices::definitions(),
        urls::definitions(),
    ];
    families.into_iter().flatten().collect()
}

/// The most bytes in one string that a function builds by repeating.
const MAX_LENGTH: usize = 1 << 30;

fn check_length(bytes: usize) -> Result<usize> {
    if bytes > MAX_LENGTH {
        bail!(Runtime, "EXCEED_LIMIT_LENGTH", "A string of over {MAX_LENGTH} bytes cannot be made.");
    }
    Ok(bytes)
}

#[inline]
fn char_count(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// Where the character with this index starts, or the end of the text.
#[inline]
fn byte_offset(text: &str, index: usize) -> usize {
    let at = index.min(text.len());
    match text.as_bytes()[..at].is_ascii() {
        true => at,
        false => text.char_indices().nth(index).map_or(text.len(), |(offset, _)| offset),
    }
}

fn is_binary(call: &Call, argument: usize) -> bool {
    *call.type_of(argument) == DataType::Binary
}
