//! A pull parser for JSON. Each method gives `None` for text that is not well formed.

use std::borrow::Cow;

use firesteel_expr::text::{parse_double, write_double, write_json_string};
use firesteel_expr::variant::MAX_DEPTH;
use firesteel_types::descend;

/// What is allowed beyond the standard.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Syntax {
    pub comments: bool,
    pub bare_names: bool,
    pub single_quotes: bool,
    pub leading_zeros: bool,
    pub any_escape: bool,
    pub control_characters: bool,
    pub special_numbers: bool,
}

/// A whole plain value, or the opening of a container.
pub(crate) enum Token<'a> {
    Null,
    Boolean(bool),
    Integer(&'a str),
    Real(&'a str),
    String(Cow<'a, str>),
    Array,
    Object,
}

#[derive(Clone)]
pub(crate) struct Scanner<'a> {
    text: &'a str,
    pub at: usize,
    depth: usize,
    syntax: Syntax,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(text: &'a str, syntax: Syntax) -> Self {
        Self { text, at: 0, depth: 0, syntax }
    }

    #[inline(always)]
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is no white space or comment.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        match self.byte()? {
            ..=b' ' | b'/' => self.peek_past_blanks(),
            byte => Some(byte),
        }
    }

    fn peek_past_blanks(&mut self) -> Option<u8> {
        loop {
            let rest = &self.text[self.at..];
            self.at += match rest.as_bytes() {
                [b' ' | b'\t' | b'\n' | b'\r', ..] => 1,
                [b'/', b'/', ..] if self.syntax.comments => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..]
                    if self.syntax.comments
                        && let Some(end) = rest[2..].find("*/") =>
                {
                    end + 4
                }
                _ => return self.byte(),
            };
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, expected: &str) -> bool {
        // Names are short, so a loop is faster than a call to `memcmp`.
        let ahead = self.text.as_bytes().get(self.at..self.at + expected.len());
        let found = ahead.is_some_and(|ahead| ahead.iter().zip(expected.bytes()).all(|(a, b)| *a == b));
        self.at += if found { expected.len() } else { 0 };
        found
    }

    #[inline(always)]
    pub fn token(&mut self) -> Option<Token<'a>> {
        match self.peek()? {
            b'"' => self.string(b'"').map(Token::String),
            b'0'..=b'9' | b'-' => self.number(),
            b'{' => self.skip("{").then_some(Token::Object),
            b'[' => self.skip("[").then_some(Token::Array),
            b'\'' if self.syntax.single_quotes => self.string(b'\'').map(Token::String),
            _ => self.word(),
        }
    }

    fn word(&mut self) -> Option<Token<'a>> {
        let start = self.at;
        self.at +=
            self.text[start..].bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-".contains(byte)).count();
        match self.since(start) {
            "null" => Some(Token::Null),
            word @ ("true" | "false") => Some(Token::Boolean(word == "true")),
            word => special_number(word).filter(|_| self.syntax.special_numbers).map(Token::Real),
        }
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<usize> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(count)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<Token<'a>> {
        let start = self.at;
        self.skip("-");
        let starts_with_zero = self.byte() == Some(b'0');
        let Some(count) = self.digits() else {
            self.at = start;
            return self.word();
        };
        if starts_with_zero && count > 1 && !self.syntax.leading_zeros {
            return None;
        }
        let whole_end = self.at;
        if self.skip(".") {
            self.digits()?;
        }
        if self.byte().is_some_and(|byte| byte | 0x20 == b'e') {
            self.at += 1;
            _ = self.skip("+") || self.skip("-");
            self.digits()?;
        }
        if self.depth == 0 && self.byte().is_some_and(|next| next > b' ') {
            return None;
        }
        Some(if self.at == whole_end { Token::Integer(self.since(start)) } else { Token::Real(self.since(start)) })
    }

    /// Moves to the next quote, backslash or control character, eight bytes at a time.
    #[inline(always)]
    fn skip_plain_text(&mut self, quote: u8) {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & ONES << 7;
        while let Some(word) = self.text.as_bytes()[self.at..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
            let stops = below(word ^ (ONES * u64::from(quote)), 1)
                | below(word ^ (ONES * u64::from(b'\\')), 1)
                | below(word, 0x20);
            self.at += stops.trailing_zeros() as usize / 8;
            if stops != 0 {
                return;
            }
        }
        while self.byte().is_some_and(|byte| byte != quote && byte != b'\\' && byte >= 0x20) {
            self.at += 1;
        }
    }

    #[inline(always)]
    fn string(&mut self, quote: u8) -> Option<Cow<'a, str>> {
        self.at += 1;
        let start = self.at;
        self.skip_plain_text(quote);
        if self.byte()? != quote {
            return self.escaped_string(start, quote).map(Cow::Owned);
        }
        self.at += 1;
        Some(self.text[start..self.at - 1].into())
    }

    fn escaped_string(&mut self, mut start: usize, quote: u8) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push_str(self.since(start));
            let stop = self.byte()?;
            self.at += 1;
            text.push(match stop {
                _ if stop == quote => return Some(text),
                b'\\' => self.escape()?,
                control => self.syntax.control_characters.then_some(control.into())?,
            });
            start = self.at;
            self.skip_plain_text(quote);
        }
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 4).filter(|digits| !digits.starts_with('+'))?;
        self.at += 4;
        u16::from_str_radix(digits, 16).ok()
    }

    fn escape(&mut self) -> Option<char> {
        let c = self.text[self.at..].chars().next()?;
        self.at += c.len_utf8();
        match c {
            'u' => {
                let first = self.code_unit()?;
                let second = if (0xD800..0xDC00).contains(&first) && self.skip("\\u") { self.code_unit()? } else { 0 };
                Some(char::decode_utf16([first, second]).next()?.unwrap_or('?'))
            }
            _ if let Some(at) = "bfnrt".find(c) => Some(b"\x08\x0C\n\r\t"[at].into()),
            _ => {
                ("\"\\/".contains(c) || (c == '\'' && self.syntax.single_quotes) || self.syntax.any_escape).then_some(c)
            }
        }
    }

    /// A field's name, and its colon.
    #[inline]
    pub fn name(&mut self) -> Option<Cow<'a, str>> {
        let name = match self.peek()? {
            b'"' => self.string(b'"')?,
            b'\'' if self.syntax.single_quotes => self.string(b'\'')?,
            _ => {
                let (start, rest) = (self.at, &self.text[self.at..]);
                self.at += rest
                    .find(|c: char| !c.is_alphanumeric() && !"_$@#*+-".contains(c))
                    .filter(|end| *end > 0 && self.syntax.bare_names)?;
                self.since(start).into()
            }
        };
        (self.peek()? == b':').then(|| self.at += 1).map(|()| name)
    }

    /// Calls `member` at each element or field of the container that was just opened, with its position.
    #[inline(always)]
    pub fn members(&mut self, close: u8, mut member: impl FnMut(&mut Self, usize) -> Option<()>) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())?;
        let mut position = 0;
        while self.peek()? != close {
            (position == 0 || self.skip(",")).then_some(())?;
            if self.depth.is_multiple_of(32) {
                descend(|| member(self, position))?
            } else {
                member(self, position)?
            }
            position += 1;
        }
        (self.at, self.depth) = (self.at + 1, self.depth - 1);
        Some(())
    }

    #[inline]
    pub fn skip_value(&mut self) -> Option<()> {
        let token = self.token()?;
        self.skip_rest(&token)
    }

    /// Skips what a token opened, if anything.
    #[inline(always)]
    pub fn skip_rest(&mut self, token: &Token) -> Option<()> {
        match token {
            Token::Array => self.skip_members(b']'),
            Token::Object => self.skip_members(b'}'),
            _ => Some(()),
        }
    }

    #[inline(never)]
    fn skip_members(&mut self, close: u8) -> Option<()> {
        self.members(close, |scanner, _| {
            if close == b'}' {
                scanner.name()?;
            }
            scanner.skip_value()
        })
    }

    /// Writes the value that a token starts without white space, and with its reals as doubles print.
    pub fn copy(&mut self, token: Token, out: &mut String) -> Option<()> {
        let (open, close) = if matches!(token, Token::Array) { ('[', b']') } else { ('{', b'}') };
        match token {
            Token::Null => out.push_str("null"),
            Token::Boolean(value) => out.push_str(if value { "true" } else { "false" }),
            Token::Integer(digits) => out.push_str(digits),
            Token::Real(digits) => write_double(parse_double(digits)?, out),
            Token::String(text) => write_json_string(&text, out),
            Token::Array | Token::Object => {
                out.push(open);
                self.members(close, |scanner, position| {
                    out.push_str(if position > 0 { "," } else { "" });
                    if close == b'}' {
                        write_json_string(&scanner.name()?, out);
                        out.push(':');
                    }
                    scanner.token().and_then(|token| scanner.copy(token, out))
                })?;
                out.push(close.into());
            }
        }
        Some(())
    }
}

/// Java's spelling of a word that Jackson takes for a number.
pub(crate) fn special_number(word: &str) -> Option<&'static str> {
    match word {
        "NaN" => Some("NaN"),
        "+INF" | "Infinity" | "+Infinity" => Some("Infinity"),
        "-INF" | "-Infinity" => Some("-Infinity"),
        _ => None,
    }
}
