//! Finds one string in another, and measures how alike two are.

use firesteel_expr::prelude::*;
use memchr::memmem;

use crate::like::Wildcards;
use crate::{byte_offset, char_count, is_binary};

/// `before` and `after` tell where other text may stand.
fn containment(name: &'static str, before: bool, after: bool, test: fn(&[u8], &[u8]) -> bool) -> Definition {
    scalar(name).takes([STRING_OR_BINARY; 2]).bind(move |mut call| {
        if is_binary(&call, 0) && is_binary(&call, 1) {
            return Ok(call
                .strict(BOOLEAN, kernel!(|bytes: &[u8], part: &[u8]| test(bytes, part)))
                .with_nullable(true));
        }
        call.expect_all(&[STRING])?;
        Ok(call.strict(
            BOOLEAN,
            match call.known(1) {
                Some(Value::String(part)) => Wildcards::around(&part, before, after).kernel(),
                _ => kernel!(|text: &[u8], part: &[u8]| test(text, part)),
            },
        ))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        containment("contains", true, true, |text, part| memmem::find(text, part).is_some())
            .doc("Whether the first holds the second."),
        containment("startswith", false, true, <[u8]>::starts_with).doc("Whether the first starts with the second."),
        containment("endswith", true, false, <[u8]>::ends_with).doc("Whether the first ends with the second."),
        scalar("instr")
            .doc("Where the second string is in the first, or 0. A start and an occurrence may be given.")
            .title(|name, args| format!("{name}({}{})", args.join(", "), if args.len() == 3 { ", 1" } else { "" }))
            .takes([STRING, STRING, INT, INT])
            .optional(2)
            .bind(|mut call| {
                call.args.resize(4, Expr::literal(1));
                Ok(call.strict(
                    INT,
                    kernel!(|text: &str, part: &str, start: i32, occurrence: i32| match occurrence {
                        1.. => position(text, part, start, occurrence as usize - 1),
                        _ => bail!(Runtime, "INVALID_PARAMETER_VALUE.OCCURRENCE", "Occurrences count from 1."),
                    }),
                ))
            }),
        scalar("locate")
            .aliases(&["position"])
            .doc("Where the first string is in the second, from a position on, or 0.")
            .takes([STRING, STRING, INT])
            .defaults([1.into()])
            .bind(|call| {
                let kernel = kernel!(|part: Option<&str>, text: Option<&str>, start: Option<i32>| match start {
                    None => Some(0),
                    Some(start) =>
                        text.zip(part).map(|(text, part)| if start < 1 { 0 } else { position(text, part, start, 0) }),
                });
                Ok(call.lenient(INT, call.args[..2].iter().any(Expr::nullable), kernel))
            }),
        scalar("find_in_set")
            .doc("Where a string is in a list with commas, or 0.")
            .takes([STRING, STRING])
            .returns(INT)
            .kernel(kernel!(|word: &str, list: &str| list
                .split(',')
                .position(|member| member == word)
                .map_or(0, |at| at as i32 + 1))),
        scalar("levenshtein")
            .doc("How many edits turn one string into another, or -1 if more than a threshold.")
            .takes([STRING, STRING, INT])
            .optional(1)
            .bind(|mut call| {
                call.args.resize(3, Expr::literal(i32::MAX));
                Ok(call.strict(
                    INT,
                    Kernel::rows(|arguments| {
                        let mut costs = Vec::new();
                        each_row!(arguments, |a: &str, b: &str, most: i32| Some(edits(a, b, &mut costs))
                            .filter(|count| *count <= most)
                            .unwrap_or(-1))
                    }),
                ))
            }),
        scalar("jaro_winkler_similarity")
            .doc("How alike two strings are, from 0 to 1.")
            .takes([STRING, STRING])
            .returns(DOUBLE)
            .nullable()
            .kernel(kernel!(|a: &str, b: &str| jaro_winkler(
                &a.chars().collect::<Vec<_>>(),
                &b.chars().collect::<Vec<_>>()
            ))),
    ]
}

/// A negative `start` counts from the end, and searches backwards.
fn position(text: &str, part: &str, start: i32, skipped: usize) -> i32 {
    let Some(first) = part.bytes().next() else { return i32::from(start != 0) };
    let starts = |range: std::ops::Range<usize>| {
        let candidates = memchr::memchr_iter(first, &text.as_bytes()[range.clone()]).map(move |at| at + range.start);
        candidates.filter(|at| text[*at..].starts_with(part))
    };
    let found = match start {
        0 => None,
        1.. => starts(byte_offset(text, start as usize - 1)..text.len()).nth(skipped),
        _ => starts(0..byte_offset(text, (char_count(text) + 1).saturating_sub(start.unsigned_abs() as usize)))
            .nth_back(skipped),
    };
    found.map_or(0, |at| char_count(&text[..at]) as i32 + 1)
}

fn edits(a: &str, b: &str, costs: &mut Vec<i32>) -> i32 {
    costs.clear();
    costs.extend(1..=char_count(b) as i32);
    let mut last = costs.len() as i32;
    for (done, from) in (0..).zip(a.chars()) {
        let mut diagonal = done;
        last = done + 1;
        for (cost, to) in costs.iter_mut().zip(b.chars()) {
            last = (diagonal + i32::from(from != to)).min(last.min(*cost) + 1);
            diagonal = std::mem::replace(cost, last);
        }
    }
    last
}

fn jaro_winkler(a: &[char], b: &[char]) -> f64 {
    let (reach, mut used) = ((a.len().max(b.len()) / 2).saturating_sub(1), vec![false; b.len()]);
    let mut claim = |at: usize| {
        let near = at.saturating_sub(reach)..b.len().min(at + reach + 1);
        near.into_iter().find(|other| !used[*other] && b[*other] == a[at]).map(|other| used[other] = true).is_some()
    };
    let matched: Vec<char> = (0..a.len()).filter(|at| claim(*at)).map(|at| a[at]).collect();
    if matched.is_empty() {
        return f64::from(a == b);
    }
    let swaps = b.iter().zip(used).filter(|(_, used)| *used).zip(&matched).filter(|((x, _), y)| x != y).count();
    let count = matched.len() as f64;
    let jaro = (count / a.len() as f64 + count / b.len() as f64 + (count - swaps as f64 / 2.0) / count) / 3.0;
    let prefix = a.iter().zip(b).take(4).take_while(|(x, y)| x == y).count();
    if jaro < 0.7 { jaro } else { jaro + 0.1 * prefix as f64 * (1.0 - jaro) }
}
