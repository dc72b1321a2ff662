//! Searches in collated strings. A match always begins and ends between two characters of the original.

use std::ops::Range;

use firesteel_expr::prelude::*;
use firesteel_types::Collation;
use itertools::Itertools;

use crate::compare::{fold_case, key_text};
use crate::icu::Collator;
use crate::plain;

#[derive(Clone, Copy)]
struct Searcher(Collation);

impl Searcher {
    /// The length in bytes of the start of `text` that equals `sought`, for a collation with no locale.
    fn prefix(self, text: &str, sought: &str) -> Option<usize> {
        if !self.0.ignores_case {
            return text.starts_with(sought).then_some(sought.len());
        }
        let (mut wanted, mut length) = (fold_case(sought).peekable(), 0);
        while wanted.peek().is_some() {
            let letter = &text[length..length + text[length..].chars().next()?.len_utf8()];
            if !fold_case(letter).all(|folded| wanted.next() == Some(folded)) {
                return None;
            }
            length += letter.len();
        }
        Some(length)
    }

    /// Every match, overlapping ones too.
    fn matches<'t>(self, text: &'t str, sought: &'t str) -> impl Iterator<Item = Range<usize>> + 't {
        let starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
        let by_locale = Collator::of(self.0).filter(|_| !sought.is_empty()).map(|collator| collator.matcher(sought));
        starts.filter_map(move |start| match &by_locale {
            Some(end_of_match) => Some(start..end_of_match(text, start)?),
            None => Some(start..start + self.prefix(&text[start..], sought)?),
        })
    }

    fn split<'t>(self, text: &'t str, separator: &str) -> Vec<&'t str> {
        let (mut parts, mut done) = (Vec::new(), 0);
        for found in self.matches(text, separator).filter(|_| !separator.is_empty()) {
            if found.start >= done {
                parts.push(&text[done..found.start]);
                done = found.end;
            }
        }
        parts.push(&text[done..]);
        parts
    }

    /// From 1, and 0 when there is no match after this many characters.
    fn position(self, text: &str, sought: &str, skipped: usize) -> Value {
        let places = self.matches(text, sought).map(|found| text[..found.start].chars().count());
        Value::Int(places.into_iter().find(|place| *place >= skipped).map_or(0, |place| place as i64 + 1))
    }

    fn up_to(self, text: &str, separator: &str, count: i64) -> String {
        let found = self.matches(text, separator).collect_vec();
        match count {
            _ if separator.is_empty() || count == 0 => "",
            1.. => found.get(count as usize - 1).map_or(text, |found| &text[..found.start]),
            _ => found.iter().nth_back((-1 - count) as usize).map_or(text, |found| &text[found.end..]),
        }
        .into()
    }

    fn translate(self, text: &str, from: &str, to: &str) -> String {
        let mut collation = self.0;
        collation.ignores_trailing_spaces = false;
        let key = |letter: char| key_text(letter.encode_utf8(&mut [0; 4]), collation);
        let known = from.chars().map(key).collect_vec();
        let replace = |letter: char| {
            let key = key(letter);
            known.iter().position(|known| *known == key).map_or(Some(letter), |index| to.chars().nth(index))
        };
        text.chars().filter_map(replace).collect()
    }

    fn trim<'t>(self, name: &str, text: &'t str, letters: &str) -> &'t str {
        let is_cut = |letter: char| self.translate(letter.encode_utf8(&mut [0; 4]), letters, "").is_empty();
        let text = if name == "rtrim" { text } else { text.trim_start_matches(is_cut) };
        if name == "ltrim" { text } else { text.trim_end_matches(is_cut) }
    }

    fn compute(self, name: &str, row: &[Value]) -> Result<Value> {
        let text = |index: usize| row.get(index).and_then(Value::as_str).unwrap_or_default();
        let bare = |index: usize| {
            if self.0.ignores_trailing_spaces { text(index).trim_end_matches(' ') } else { text(index) }
        };
        let number = |index: usize| row.get(index).and_then(Value::as_int).unwrap_or(1);
        let string = |text: &str| Value::String(text.into());
        Ok(match name {
            "contains" => Value::Boolean(self.matches(bare(0), bare(1)).next().is_some()),
            "startswith" => Value::Boolean(self.matches(bare(0), bare(1)).next().is_some_and(|found| found.start == 0)),
            "endswith" => Value::Boolean(self.matches(bare(0), bare(1)).any(|found| found.end == bare(0).len())),
            "instr" => self.position(text(0), bare(1), 0),
            "locate" | "position" => {
                usize::try_from(number(2) - 1).map_or(Value::Int(0), |skipped| self.position(text(1), bare(0), skipped))
            }
            "replace" => string(&self.split(text(0), text(1)).join(text(2))),
            "substring_index" => string(&self.up_to(text(0), bare(1), number(2))),
            "translate" => string(&self.translate(text(0), text(1), text(2))),
            "find_in_set" => {
                let place = text(1).split(',').position(|item| key_text(item, self.0) == key_text(text(0), self.0));
                Value::Int(place.map_or(0, |place| place as i64 + 1))
            }
            "split_part" => {
                let parts = self.split(text(0), bare(1));
                let part = match number(2) {
                    0 => bail!(Runtime, "INVALID_INDEX_OF_ZERO", "Parts are counted from 1, or from -1 at the end."),
                    place @ 1.. => parts.get(place as usize - 1),
                    place => parts.iter().nth_back((-1 - place) as usize),
                };
                string(part.unwrap_or(&""))
            }
            "btrim" => string(self.trim(name, text(0), text(1))),
            _ => string(self.trim(name, text(1), text(0))),
        })
    }
}

pub(crate) fn bind(call: &mut Call, collation: Collation) -> Result<Option<Expr>> {
    let (name, mut args) = (call.name, call.args.iter().map(plain).collect_vec());
    match name {
        "trim" | "ltrim" | "rtrim" | "btrim" if args.len() == 1 => call.invoke(name, args).map(Some),
        _ if collation.locale().is_some()
            && (name.ends_with("like") || name.starts_with("regexp") || name == "split") =>
        {
            Err(call.wrong_type(0, "a STRING whose collation is UTF8_BINARY or UTF8_LCASE"))
        }
        "like" | "ilike" => call.invoke(if collation.ignores_case { "ilike" } else { name }, args).map(Some),
        "rlike" | "split" | "regexp_extract" | "regexp_extract_all" | "regexp_replace" | "regexp_count"
        | "regexp_substr" | "regexp_instr" => {
            if collation.ignores_case {
                args[1] = call.invoke("concat", vec![Expr::literal("(?i)"), args[1].clone()])?;
            }
            call.invoke(name, args).map(Some)
        }
        "contains" | "startswith" | "endswith" | "instr" | "locate" | "position" | "replace" | "substring_index"
        | "translate" | "find_in_set" | "split_part" | "trim" | "ltrim" | "rtrim" | "btrim" => {
            if collation.ignores_accents && !collation.ignores_case && name != "find_in_set" {
                return Err(call.wrong_type(0, "a STRING whose collation ignores case if it ignores accents"));
            }
            let result = call.invoke(name, args)?.data_type().clone();
            let counts = matches!(name, "locate" | "position" | "substring_index" | "split_part");
            for index in 0..call.args.len() {
                call.cast_argument(
                    index,
                    &if counts && index == 2 { DataType::Int } else { DataType::Collated(collation) },
                )?;
            }
            Ok(Some(call.by_value(result, move |row| Searcher(collation).compute(name, &row))))
        }
        _ => Ok(None),
    }
}
