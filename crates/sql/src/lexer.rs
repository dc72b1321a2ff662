//! Cuts SQL text into tokens.
//!
//! No word is reserved here: the parser decides by position. A character that fits nothing becomes a token of its own,
//! because `SET key = anything` takes its text raw.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    /// In backticks.
    Quoted,
    /// In either kind of quotes, perhaps after an `r`.
    String,
    Number,
    Symbol,
    /// A `?`, and how many came before it.
    Marker(usize),
    UnclosedComment,
    End,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub range: Range<usize>,
    /// For an opening parenthesis, the index of the token that closes it. Otherwise the token's own index.
    pub partner: usize,
}

/// Longest first. A `>` always stands alone, since it may close a type: the parser joins `>=` and `>>`.
const SYMBOLS: &[&str] = &["<=>", "<=", "<>", "<<", "!=", "!<", "!>", "==", "=>", "->", "||", "|>", "::"];

pub(crate) fn tokenize(text: &str, doubled_quotes: bool) -> Vec<Token> {
    let (mut tokens, mut open) = (Vec::<Token>::new(), Vec::new());
    let (mut at, mut markers, mut in_hint) = (0, 0, false);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let (kind, length) = match first {
            _ if first.is_whitespace() => (None, first.len_utf8()),
            '-' if rest.starts_with("--") => (None, line_comment(rest)),
            '/' if rest.starts_with("/*+") => {
                in_hint = true;
                (Some(Kind::Symbol), 3)
            }
            '*' if in_hint && rest.starts_with("*/") => {
                in_hint = false;
                (Some(Kind::Symbol), 2)
            }
            '/' if rest.starts_with("/*") => match block_comment(rest.as_bytes()) {
                Some(length) => (None, length),
                None => (Some(Kind::UnclosedComment), rest.len()),
            },
            '?' => {
                markers += 1;
                (Some(Kind::Marker(markers - 1)), 1)
            }
            _ => {
                let (kind, length) = plain_token(rest, first, doubled_quotes);
                (Some(kind), length)
            }
        };
        if let Some(kind) = kind {
            let index = tokens.len();
            match first {
                '(' => open.push(index),
                ')' => open.pop().into_iter().for_each(|opener: usize| tokens[opener].partner = index),
                _ => {}
            }
            tokens.push(Token { kind, range: at..at + length, partner: index });
        }
        at += length;
    }
    tokens.push(Token { kind: Kind::End, range: at..at, partner: tokens.len() });
    tokens
}

fn plain_token(rest: &str, first: char, doubled_quotes: bool) -> (Kind, usize) {
    let bytes = rest.as_bytes();
    let found = match bytes {
        [b'`', ..] => quoted(bytes, false, true).map(|length| (Kind::Quoted, length)),
        [b'\'' | b'"', ..] => quoted(bytes, true, doubled_quotes).map(|length| (Kind::String, length)),
        [b'r' | b'R', b'\'' | b'"', ..] => quoted(&bytes[1..], false, false).map(|length| (Kind::String, length + 1)),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest).map(|length| (Kind::Number, length)),
        _ => None,
    };
    found.unwrap_or_else(|| match rest.find(|c| !is_word_part(c)).unwrap_or(rest.len()) {
        0 => {
            (Kind::Symbol, SYMBOLS.iter().find(|known| rest.starts_with(**known)).map_or(first.len_utf8(), |s| s.len()))
        }
        length if bytes[..length].iter().all(u8::is_ascii_digit) => (Kind::Number, length),
        length => (Kind::Word, length),
    })
}

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A backslash at the end of a line carries the comment on.
fn line_comment(rest: &str) -> usize {
    let mut ends = rest.match_indices(['\n', '\r']).map(|(end, _)| end);
    ends.find(|&end| !rest[..=end].ends_with("\\\n")).unwrap_or(rest.len())
}

/// Comments nest.
fn block_comment(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" if bytes.get(at + 2) != Some(&b'+') => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

fn quoted(bytes: &[u8], backslashes: bool, doubling: bool) -> Option<usize> {
    let (quote, mut at) = (bytes[0], 1);
    loop {
        match *bytes.get(at)? {
            b'\\' if backslashes => at += 2,
            byte if byte == quote && doubling && bytes.get(at + 1) == Some(&quote) => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// Nothing when the digits only begin a word, as in `1st`.
fn number(rest: &str) -> Option<usize> {
    let bytes = rest.as_bytes();
    let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(0);
    let mut end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => end = digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => end = digits(end + 2),
        _ => {}
    }
    let suffix = rest[end..].split(|c| !is_word_part(c)).next().unwrap_or_default();
    let allowed: &[&str] = if end == whole { &["", "bd", "d", "f", "l", "s", "y"] } else { &["", "bd", "d", "f"] };
    allowed.iter().any(|known| suffix.eq_ignore_ascii_case(known)).then_some(end + suffix.len())
}

/// The value of a string token.
pub(crate) fn unescape(token: &str, keep_backslashes: bool) -> String {
    if token.starts_with(['r', 'R']) {
        return token[2..token.len() - 1].into();
    }
    let (quote, mut rest) = (char::from(token.as_bytes()[0]), &token[1..token.len() - 1]);
    let mut value = String::with_capacity(rest.len());
    while let Some(special) = rest.find(['\\', quote]) {
        value.push_str(&rest[..special]);
        let after = &rest[special + 1..];
        let taken = if rest[special..].starts_with(quote) {
            value.push(quote);
            after.len().min(1)
        } else if keep_backslashes {
            value.push('\\');
            value.extend(after.chars().next());
            after.chars().next().map_or(0, char::len_utf8)
        } else {
            push_escape(after, &mut value)
        };
        rest = &after[taken..];
    }
    value + rest
}

/// Decodes what follows a backslash, and tells how many bytes that was.
fn push_escape(after: &str, value: &mut String) -> usize {
    let code = |range: Range<usize>, radix| {
        let digits = after.get(range).filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
        u32::from_str_radix(digits, radix).ok()
    };
    let Some(first) = after.chars().next() else { return 0 };
    let numeric = match first {
        'u' => code(1..5, 16).map(|unit| match (unit, after.get(5..7), code(7..11, 16)) {
            (0xD800..0xDC00, Some("\\u"), Some(low @ 0xDC00..0xE000)) => {
                (0x10000 + ((unit & 0x3FF) << 10) + (low & 0x3FF), 11)
            }
            _ => (unit, 5),
        }),
        'U' => code(1..9, 16).map(|point| (point, 9)),
        '0' | '1' => code(0..3, 8).map(|point| (point, 3)),
        _ => None,
    };
    if let Some((point, length)) = numeric {
        value.push(char::from_u32(point).unwrap_or('?'));
        return length;
    }
    match first {
        '0' => value.push('\0'),
        'b' => value.push('\u{8}'),
        'n' => value.push('\n'),
        'r' => value.push('\r'),
        't' => value.push('\t'),
        'Z' => value.push('\u{1A}'),
        '%' | '_' => value.extend(['\\', first]),
        other => value.push(other),
    }
    first.len_utf8()
}

/// The length of the name in backticks that the text starts with.
pub(crate) fn backticked(text: &str) -> Option<usize> {
    text.starts_with('`').then(|| quoted(text.as_bytes(), false, true))?
}
