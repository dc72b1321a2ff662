//! The orders of ICU's locales, from CLDR's data as ICU4X compiles it in.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use firesteel_types::Collation;
use icu_collator::CollatorBorrowed;
use icu_collator::options::{CaseLevel, CollatorOptions, Strength};
use unicode_width::UnicodeWidthChar;

pub(crate) struct Collator {
    full: CollatorBorrowed<'static>,
    /// Sees only base letters, so the key of a string's start is the start of its key.
    letters: CollatorBorrowed<'static>,
}

fn sort_key(collator: &CollatorBorrowed, text: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(text.len() * 2 + 8);
    let Ok(()) = collator.write_sort_key_to(text, &mut key);
    key
}

impl Collator {
    /// `None` for a collation that compares bytes.
    pub fn of(collation: Collation) -> Option<&'static Self> {
        static LOADED: LazyLock<HashMap<Collation, OnceLock<Option<Box<Collator>>>>> =
            LazyLock::new(|| Collation::all().map(|collation| (collation, OnceLock::new())).collect());
        let locale = collation.locale()?;
        LOADED.get(&collation)?.get_or_init(|| Self::load(locale.tag, collation).map(Box::new)).as_deref()
    }

    fn load(tag: &str, collation: Collation) -> Option<Self> {
        let locale = icu_locale_core::Locale::try_from_str(tag).ok()?;
        let with = |strength, case_level| {
            let mut options = CollatorOptions::default();
            (options.strength, options.case_level) = (Some(strength), Some(case_level));
            CollatorBorrowed::try_new((&locale).into(), options).ok()
        };
        let full = match (collation.ignores_case, collation.ignores_accents) {
            (false, false) => with(Strength::Tertiary, CaseLevel::Off),
            (false, true) => with(Strength::Primary, CaseLevel::On),
            (true, false) => with(Strength::Secondary, CaseLevel::Off),
            (true, true) => with(Strength::Primary, CaseLevel::Off),
        };
        Some(Self { full: full?, letters: with(Strength::Primary, CaseLevel::Off)? })
    }

    /// Each byte of the sort key becomes a character, which keeps its order.
    pub fn key(&self, text: &str) -> String {
        sort_key(&self.full, text).into_iter().map(char::from).collect()
    }

    /// Not before an accent, nor inside a pair that the language takes for one letter, as Czech does `ch`.
    fn can_cut(&self, text: &str, at: usize) -> bool {
        let (Some(last), Some(next)) = (text[..at].chars().next_back(), text[at..].chars().next()) else { return true };
        let key = |end: usize| sort_key(&self.letters, &text[at - last.len_utf8()..end]);
        next.width() != Some(0) && key(at + next.len_utf8()).starts_with(&key(at))
    }

    /// A search for `sought`, which gives the end of the shortest match that begins at a place in a text.
    pub fn matcher<'s>(&'s self, sought: &'s str) -> impl Fn(&str, usize) -> Option<usize> + 's {
        let letters = sort_key(&self.letters, sought);
        move |text, start| {
            let ends = text[start..].char_indices().map(|(at, letter)| start + at + letter.len_utf8());
            let can_go_on = |end: &usize| letters.starts_with(&sort_key(&self.letters, &text[start..*end]));
            let mut ends = ends.filter(|end| self.can_cut(text, *end)).take_while(can_go_on);
            ends.find(|end| self.full.compare(&text[start..*end], sought).is_eq()).filter(|_| self.can_cut(text, start))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_locale_has_a_collator() {
        assert!(Collation::all().all(|collation| Collator::of(collation).is_some() == collation.locale().is_some()));
    }
}
