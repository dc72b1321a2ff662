//! Functions that look at a string character by character.

use firesteel_expr::prelude::*;
use foldhash::HashMap;

use crate::{char_count, is_binary};

fn change_case(text: &str, upper: bool, out: &mut String) {
    if !text.is_ascii() {
        return out.push_str(&if upper { text.to_uppercase() } else { text.to_lowercase() });
    }
    out.push_str(text);
    if upper { out.make_ascii_uppercase() } else { out.make_ascii_lowercase() }
}

fn title_case(text: &str, out: &mut String) {
    for word in text.split_inclusive(' ') {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        if word.is_ascii() {
            out.extend(
                first.chars().map(|c| c.to_ascii_uppercase()).chain(rest.chars().map(|c| c.to_ascii_lowercase())),
            );
        } else {
            // A ligature becomes several letters, of which only the first stays a capital.
            let mut letters = first.chars().flat_map(char::to_uppercase);
            out.extend(letters.next().map(digraph_in_title).into_iter().chain(letters.flat_map(char::to_lowercase)));
            out.push_str(&word.to_lowercase()[first.to_lowercase().len()..]);
        }
    }
}

/// Four characters are two letters each, and have a third form in which only the first is a capital.
fn digraph_in_title(capital: char) -> char {
    match capital {
        'Ǆ' => 'ǅ',
        'Ǉ' => 'ǈ',
        'Ǌ' => 'ǋ',
        'Ǳ' => 'ǲ',
        other => other,
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let mapping = |name, doc, write: fn(&str, &mut String)| {
        scalar(name)
            .doc(doc)
            .takes([STRING])
            .returns(STRING)
            .kernel(writer!(|out: &mut String, text: &str| write(text, out)))
    };
    let size = |name, doc, bits: i32| {
        scalar(name)
            .doc(doc)
            .takes([STRING_OR_BINARY])
            .returns(INT)
            .kernel(kernel!(|bytes: &[u8]| (bytes.len() as i32).wrapping_mul(bits)))
    };
    vec![
        mapping("upper", "In upper case.", |text, out| change_case(text, true, out)).aliases(&["ucase"]),
        mapping("lower", "In lower case.", |text, out| change_case(text, false, out)).aliases(&["lcase"]),
        mapping("initcap", "Upper-cases the first letter of each word and lower-cases the rest.", title_case),
        mapping("soundex", "The Soundex code of an English name.", soundex),
        scalar("length")
            .aliases(&["len", "char_length", "character_length"])
            .doc("The number of characters in a string, or of bytes in a binary.")
            .takes([STRING_OR_BINARY])
            .returns(INT)
            .prepare(|call| {
                Ok(if is_binary(call, 0) {
                    kernel!(|bytes: &[u8]| bytes.len() as i32)
                } else {
                    kernel!(|text: &str| char_count(text) as i32)
                })
            }),
        size("octet_length", "The number of bytes.", 1),
        size("bit_length", "The number of bits.", 8),
        scalar("ascii")
            .doc("The code point of the first character.")
            .takes([STRING])
            .returns(INT)
            .kernel(kernel!(|text: &str| text.chars().next().map_or(0, |first| first as i32))),
        scalar("chr")
            .aliases(&["char"])
            .doc("The character whose code is this number, modulo 256.")
            .takes([LONG])
            .returns(STRING)
            .kernel(writer!(|out: &mut String, code: i64| out.extend((code >= 0).then_some(char::from(code as u8))))),
        scalar("translate")
            .doc("Replaces each of some characters by the one at its place among others, or drops it.")
            .takes([STRING; 3])
            .returns(STRING)
            .kernel(Kernel::rows(translate)),
        scalar("mask")
            .doc("Replaces capitals, small letters, digits and other characters, each kind by its own character.")
            .parameters(&["str", "upperChar", "lowerChar", "digitChar", "otherChar"])
            .takes([STRING; 5])
            .exact()
            .defaults(["X".into(), "x".into(), "n".into(), Literal::null(DataType::String)])
            .bind(mask),
        scalar("luhn_check")
            .doc("Whether digits end in their Luhn check digit.")
            .takes([STRING])
            .returns(BOOLEAN)
            .nullable()
            .kernel(kernel!(|text: &str| {
                let weigh = |(place, byte): (usize, u8)| u64::from(byte - b'0') << (place % 2);
                let all_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
                all_digits
                    && text.bytes().rev().enumerate().map(weigh).map(|digit| digit / 10 + digit % 10).sum::<u64>() % 10
                        == 0
            })),
        scalar("sentences")
            .doc("Splits text into sentences, and those into words.")
            .takes([STRING; 3])
            .defaults(["".into(), "".into()])
            .bind(|call| {
                let result = DataType::array(DataType::array(DataType::String, false), false);
                Ok(call.lenient(
                    result.clone(),
                    true,
                    Kernel::values(result, |row| Ok(row[0].as_str().map_or(Value::Null, sentences))),
                ))
            }),
    ]
}

fn soundex(text: &str, out: &mut String) {
    /// 0 separates equal codes; 7 does not.
    const CODES: &[u8; 26] = b"01230127022455012623017202";
    let code =
        |byte: u8| if byte.is_ascii_alphabetic() { CODES[usize::from(byte.to_ascii_uppercase() - b'A')] } else { b'0' };
    let Some(first) = text.bytes().next().filter(u8::is_ascii_alphabetic) else { return out.push_str(text) };
    out.push(first.to_ascii_uppercase().into());
    let mut last = code(first);
    for next in text.bytes().skip(1).map(code).filter(|code| *code != b'7') {
        out.extend((next != b'0' && next != last).then_some(char::from(next)));
        last = next;
    }
    out.push_str("000");
    out.truncate(4);
}

fn translate(arguments: &Arguments) -> Result<ArrayRef> {
    let (mut built_for, mut table, mut scratch) = (None, HashMap::default(), String::new());
    each_row!(arguments, |text: &str, from: &str, to: &str| {
        if built_for.replace((from, to)) != Some((from, to)) {
            table.clear();
            from.chars()
                .zip(to.chars().map(Some).chain(std::iter::repeat(None)))
                .for_each(|(old, new)| _ = table.entry(old).or_insert(new));
        }
        scratch.clear();
        scratch.extend(text.chars().filter_map(|c| table.get(&c).copied().unwrap_or(Some(c))));
        scratch.clone()
    })
}

fn mask(call: Call) -> Result<Expr> {
    let stand_in = |argument| match call.constant(argument)?.as_str() {
        Some(text) if char_count(text) != 1 => Err(call.mismatch("INPUT_SIZE_NOT_ONE")),
        text => Ok(text.and_then(|text| text.chars().next())),
    };
    let (upper, lower, digit, other) = (stand_in(1)?, stand_in(2)?, stand_in(3)?, stand_in(4)?);
    let replacement = move |c: char| match c {
        _ if c.is_uppercase() => upper,
        _ if c.is_lowercase() => lower,
        _ if c.is_numeric() => digit,
        _ => other,
    };
    Ok(call.lenient(
        STRING,
        true,
        writer!(|out: &mut String, text: &str| out.extend(text.chars().map(|c| replacement(c).unwrap_or(c)))),
    ))
}

/// A sentence ends at `!` or `?`, or at a full stop before a space and anything but a small letter or a digit.
fn sentences(text: &str) -> Value {
    let (mut all, mut words, mut start) = (Vec::new(), Vec::new(), None);
    for (at, c) in text.char_indices().chain([(text.len(), '!')]) {
        let after = text.get(at + c.len_utf8()..).unwrap_or_default();
        let joins = |test: fn(char) -> bool| text[..at].ends_with(test) && after.starts_with(test);
        let inside =
            ("'-_.".contains(c) && joins(char::is_alphabetic)) || ("',.".contains(c) && joins(char::is_numeric));
        let is_accent = ('\u{300}'..='\u{36F}').contains(&c) && start.is_some();
        if c.is_alphanumeric() || is_accent || inside {
            start.get_or_insert(at);
            continue;
        }
        words.extend(start.take().map(|start| Value::String(text[start..at].into())));
        let stops = || {
            after.starts_with(char::is_whitespace)
                && !after.trim_start().starts_with(|c: char| c.is_lowercase() || c.is_numeric())
        };
        if !words.is_empty() && ("!?。".contains(c) || (c == '.' && stops())) {
            all.push(Value::Array(std::mem::take(&mut words)));
        }
    }
    if all.is_empty() && !text.is_empty() {
        all.push(Value::Array(Vec::new()));
    }
    Value::Array(all)
}
