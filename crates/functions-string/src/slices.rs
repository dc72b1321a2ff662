//! Functions that give a part of a string.

use std::ops::Range;

use firesteel_expr::prelude::*;

use crate::{byte_offset, char_count, is_binary};

/// The indices that SQL's position and length select. The size is needed only to count from the end.
#[inline]
pub(crate) fn span(position: i32, length: i32, size: impl FnOnce() -> usize) -> Range<usize> {
    let start = match i64::from(position) {
        back @ ..0 => size() as i64 + back,
        position => (position - 1).max(0),
    };
    start.max(0) as usize..(start + i64::from(length)).max(start).max(0) as usize
}

#[inline]
pub(crate) fn substring(text: &str, position: i32, length: i32) -> &str {
    let span = span(position, length, || char_count(text));
    let rest = &text[byte_offset(text, span.start)..];
    &rest[..byte_offset(rest, span.len())]
}

pub(crate) fn subbytes(bytes: &[u8], position: i32, length: i32) -> &[u8] {
    let span = span(position, length, || bytes.len());
    &bytes[span.start.min(bytes.len())..span.end.min(bytes.len())]
}

fn trim<const START: bool, const END: bool>(text: &str, unwanted: impl Fn(char) -> bool) -> &str {
    let text = if START { text.trim_start_matches(&unwanted) } else { text };
    if END { text.trim_end_matches(&unwanted) } else { text }
}

fn bind_trim<const START: bool, const END: bool>(call: &Call) -> Expr {
    call.strict(
        STRING,
        match call.args.len() {
            1 => kernel!(|text: &str| trim::<START, END>(text, |c| c == ' ')),
            _ => kernel!(|text: &str, unwanted: &str| trim::<START, END>(text, |c| unwanted.contains(c))),
        },
    )
}

/// With two arguments, the characters to remove come first.
fn trimmer<const START: bool, const END: bool>(name: &'static str, side: &'static str) -> Definition {
    let title = move |name: &str, args: &[String]| match args {
        [unwanted, text] => format!("TRIM({side} {unwanted} FROM {text})"),
        _ => format!("{name}({})", args.join(", ")),
    };
    scalar(name).title(title).takes([STRING, STRING]).optional(1).bind(|mut call| {
        call.args.reverse();
        Ok(bind_trim::<START, END>(&call))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("substring")
            .aliases(&["substr"])
            .doc("So many characters or bytes from a position, which may count back from the end.")
            .takes([STRING_OR_BINARY, INT, INT])
            .defaults([i32::MAX.into()])
            .bind(|call| match is_binary(&call, 0) {
                true => Ok(call.strict(
                    BINARY,
                    kernel!(|bytes: &[u8], position: i32, length: i32| subbytes(bytes, position, length)),
                )),
                false => Ok(call.strict(
                    STRING,
                    kernel!(|text: &str, position: i32, length: i32| substring(text, position, length)),
                )),
            }),
        scalar("left")
            .doc("The first so many characters or bytes.")
            .takes([STRING_OR_BINARY, INT])
            .bind(|call| call.invoke("substring", vec![call.args[0].clone(), Expr::literal(1), call.args[1].clone()])),
        scalar("right")
            .doc("The last so many characters.")
            .takes([STRING, INT])
            .returns(STRING)
            .nullable()
            .kernel(kernel!(|text: &str, count: i32| if count > 0 { substring(text, -count, i32::MAX) } else { "" })),
        trimmer::<true, true>("trim", "BOTH").doc("Removes spaces, or the given characters, from both ends."),
        trimmer::<true, false>("ltrim", "LEADING").doc("Removes spaces, or the given characters, from the start."),
        trimmer::<false, true>("rtrim", "TRAILING").doc("Removes spaces, or the given characters, from the end."),
        scalar("btrim")
            .doc("Removes spaces, or the characters of the second argument, from both ends.")
            .takes([STRING, STRING])
            .optional(1)
            .bind(|call| Ok(bind_trim::<true, true>(&call))),
        scalar("substring_index")
            .doc("All before the nth delimiter, or all after it when counting from the end.")
            .takes([STRING, STRING, INT])
            .returns(STRING)
            .kernel(kernel!(|text: &str, delimiter: &str, count: i32| substring_index(text, delimiter, count))),
        scalar("split_part")
            .doc("The nth part between delimiters, counted from 1 or back from -1.")
            .takes([STRING, STRING, INT])
            .returns(STRING)
            .nullable()
            .kernel(kernel!(|text: &str, delimiter: &str, part: i32| split_part(text, delimiter, part)?)),
    ]
}

fn substring_index<'a>(text: &'a str, delimiter: &str, count: i32) -> &'a str {
    if delimiter.is_empty() || count == 0 {
        return "";
    }
    // Occurrences may overlap.
    let mut starts = (0..text.len()).filter(|at| text.as_bytes()[*at..].starts_with(delimiter.as_bytes()));
    match count.unsigned_abs() as usize - 1 {
        skipped if count > 0 => starts.nth(skipped).map_or(text, |at| &text[..at]),
        skipped => starts.nth_back(skipped).map_or(text, |at| &text[at + delimiter.len()..]),
    }
}

fn split_part<'a>(text: &'a str, delimiter: &str, part: i32) -> Result<&'a str> {
    let Some(skipped) = (part.unsigned_abs() as usize).checked_sub(1) else {
        bail!(Runtime, "INVALID_INDEX_OF_ZERO", "There is no part 0: the first is 1, and the last is -1.")
    };
    let found = match delimiter.as_bytes() {
        [] => (skipped == 0).then_some(text),
        [byte] if part > 0 => text.split(char::from(*byte)).nth(skipped),
        [byte] => text.rsplit(char::from(*byte)).nth(skipped),
        _ if part > 0 => text.split(delimiter).nth(skipped),
        _ => (text.split(delimiter).count() - 1).checked_sub(skipped).and_then(|at| text.split(delimiter).nth(at)),
    };
    Ok(found.unwrap_or_default())
}
