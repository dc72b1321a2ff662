//! Cuts a file into records, and a record into values.

use std::borrow::Cow;

use firesteel_expr::prelude::*;

use super::{Csv, StrayQuote};

fn is_blank(c: char) -> bool {
    c <= ' '
}

impl Csv {
    #[inline(always)]
    fn next_delimiter(&self, text: &str) -> usize {
        match self.delimiter.as_bytes() {
            [delimiter] => text.bytes().position(|byte| byte == *delimiter),
            _ => text.find(&self.delimiter),
        }
        .unwrap_or(text.len())
    }

    #[inline]
    fn ends_value(&self, rest: &str) -> bool {
        match (rest.as_bytes(), self.delimiter.as_bytes()) {
            ([], _) => true,
            ([first, ..], [delimiter]) => first == delimiter,
            (rest, delimiter) => rest.starts_with(delimiter),
        }
    }

    /// Gives `visit` the first `limit` values, with `None` for a null, and returns how many it gave.
    #[inline]
    pub(super) fn each_value(
        &self,
        record: &str,
        limit: usize,
        mut visit: impl FnMut(usize, Option<&str>),
    ) -> Result<usize> {
        let mut rest = record;
        for index in 0..limit {
            if self.trims_start == Some(true) {
                rest = rest.trim_start_matches(|c| is_blank(c) && !self.delimiter.starts_with(c));
            }
            let value;
            (value, rest) = match self.quote.filter(|quote| rest.as_bytes().first() == Some(quote)) {
                Some(quote) => self.quoted(&rest[1..], quote)?,
                None => {
                    let (value, rest) = rest.split_at(self.next_delimiter(rest));
                    let value = if self.trims_end == Some(true) { value.trim_end_matches(is_blank) } else { value };
                    (Some(value).filter(|value| !value.is_empty()).map(Cow::Borrowed), rest)
                }
            };
            let value = value
                .as_deref()
                .map(|value| if value.is_empty() { self.empty.as_deref().unwrap_or("") } else { value });
            visit(index, value.filter(|value| *value != self.null));
            if rest.is_empty() {
                return Ok(index + 1);
            }
            rest = &rest[self.delimiter.len()..];
        }
        Ok(limit)
    }

    /// The value after an opening quote, and the rest from its delimiter on.
    #[inline(always)]
    fn quoted<'a>(&self, text: &'a str, quote: u8) -> Result<(Option<Cow<'a, str>>, &'a str)> {
        let escape = self.escape.unwrap_or(quote);
        match text.bytes().position(|byte| byte == quote || byte == escape || byte == b'\r') {
            Some(end)
                if text.as_bytes()[end] == quote
                    && self.ends_value(&text[end + 1..])
                    && self.escape_of_escape.is_none_or(|other| other == escape) =>
            {
                Ok((Some(text[..end].into()), &text[end + 1..]))
            }
            _ => self.unescape(text, quote.into()).map(|(value, rest)| (value.map(Cow::Owned), rest)),
        }
    }

    fn unescape<'a>(&self, text: &'a str, quote: char) -> Result<(Option<String>, &'a str)> {
        let (escape, escape_of_escape) = (self.escape.map(char::from), self.escape_of_escape.map(char::from));
        let (mut value, mut chars) = (String::new(), text.chars());
        while let Some(c) = chars.next() {
            let (rest, next) = (chars.as_str(), chars.clone().next());
            if (Some(c) == escape && next == Some(quote))
                || (Some(c) == escape_of_escape && next.is_some() && next == escape)
            {
                value.extend(chars.next());
                continue;
            }
            if c == '\r' && next == Some('\n') && self.line_end.is_none() {
                continue;
            }
            let after_blanks = rest.trim_start_matches(|c| is_blank(c) && !self.delimiter.starts_with(c));
            match self.on_stray_quote {
                _ if c == quote && self.ends_value(after_blanks) => return Ok((Some(value), after_blanks)),
                _ if c != quote || next == Some(quote) => value.push(c),
                StrayQuote::StopAtClosingQuote => value.push(c),
                StrayQuote::Fail => bail!(Runtime, "MALFORMED_CSV_RECORD", "A quote is not escaped in: {text}"),
                handling => {
                    let (tail, rest) = rest.split_at(self.next_delimiter(rest));
                    return Ok((
                        (handling != StrayQuote::SkipValue).then(|| format!("{quote}{value}{quote}{tail}")),
                        rest,
                    ));
                }
            }
        }
        Ok((Some(value), ""))
    }

    /// Line ends inside quoted values do not count.
    pub(super) fn split_records<'a>(&self, file: &'a [u8]) -> Vec<&'a [u8]> {
        let line_end = |rest: &[u8]| match &self.line_end {
            Some(end) => rest.starts_with(end.as_bytes()).then_some(end.len()),
            None => [&b"\r\n"[..], b"\n", b"\r"].iter().find(|end| rest.starts_with(end)).map(|end| end.len()),
        };
        let (mut records, mut start, mut at, mut starts_value) = (Vec::new(), 0, 0, true);
        while let Some(&byte) = file.get(at) {
            if let Some(length) = line_end(&file[at..]) {
                records.push(&file[start..at]);
                (start, at, starts_value) = (at + length, at + length, true);
            } else if file[at..].starts_with(self.delimiter.as_bytes()) {
                (at, starts_value) = (at + self.delimiter.len(), true);
            } else if starts_value && Some(byte) == self.quote && Some(file[start]) != self.comment {
                (at, starts_value) = (self.past_closing_quote(file, at + 1, byte), false);
            } else {
                (at, starts_value) = (at + 1, starts_value && byte <= b' ' && self.trims_start == Some(true));
            }
        }
        records.extend((start < file.len()).then(|| &file[start..]));
        records
    }

    fn past_closing_quote(&self, file: &[u8], mut at: usize, quote: u8) -> usize {
        while let Some(&byte) = file.get(at) {
            let next = file.get(at + 1).copied();
            let escapes = (Some(byte) == self.escape && next == Some(quote))
                || (Some(byte) == self.escape_of_escape && next == self.escape);
            at += 1 + usize::from(escapes);
            let may_go_on = |next: &u8| self.on_stray_quote == StrayQuote::StopAtClosingQuote || *next == quote;
            if byte == quote && !escapes {
                let after_blanks = file[at..].iter().find(|byte| **byte != b' ');
                let ends =
                    after_blanks.is_none_or(|next| b"\r\n".contains(next) || self.delimiter.as_bytes()[0] == *next);
                if ends || !next.as_ref().is_some_and(may_go_on) {
                    break;
                }
            }
        }
        at.min(file.len())
    }
}
