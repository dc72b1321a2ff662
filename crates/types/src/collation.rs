//! Collations: the rules by which strings compare.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{DataType, Result, error, unsupported};

/// A locale that has an order of its own in ICU. `UNICODE` is the root locale.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Locale {
    pub name: &'static str,
    /// In the form of BCP 47.
    pub tag: &'static str,
    /// This and the country are in English, or empty.
    pub language: &'static str,
    pub country: &'static str,
}

static LOCALES: LazyLock<Vec<Locale>> = LazyLock::new(|| {
    let locale = |line: &'static str| {
        let mut cells = line.split(',');
        Some(Locale { name: cells.next()?, tag: cells.next()?, language: cells.next()?, country: cells.next()? })
    };
    include_str!("locales.csv").lines().filter_map(locale).collect()
});

/// ICU4X's data leaves these out, and would give them the root's order.
const WITHOUT_DATA: [&str; 8] = ["bo", "haw", "kl", "lkt", "ln", "se", "smn", "yi"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Order {
    Bytes,
    /// A place in [`LOCALES`].
    Locale(u8),
    Indeterminate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Collation {
    order: Order,
    pub ignores_case: bool,
    pub ignores_accents: bool,
    pub ignores_trailing_spaces: bool,
}

impl Collation {
    /// That of a plain `STRING`, which is never [`DataType::Collated`].
    const BINARY: Self =
        Self { order: Order::Bytes, ignores_case: false, ignores_accents: false, ignores_trailing_spaces: false };
    /// Of a string made from columns whose collations differ. It cannot be compared.
    pub const INDETERMINATE: Self = Self { order: Order::Indeterminate, ..Self::BINARY };

    /// Every collation that has a name, in the order that Spark lists them.
    pub fn all() -> impl Iterator<Item = Self> {
        let by_bytes = ["UTF8_BINARY", "UTF8_LCASE", "UTF8_BINARY_RTRIM", "UTF8_LCASE_RTRIM"].map(String::from);
        let endings = ["", "_AI", "_AI_RTRIM", "_CI", "_CI_AI", "_CI_AI_RTRIM", "_CI_RTRIM", "_RTRIM"];
        let by_locale = LOCALES.iter().flat_map(move |locale| endings.map(|ending| format!("{}{ending}", locale.name)));
        by_bytes.into_iter().chain(by_locale).filter_map(|name| Self::named(&name))
    }

    pub fn locale(self) -> Option<&'static Locale> {
        if let Order::Locale(place) = self.order { LOCALES.get(usize::from(place)) } else { None }
    }

    fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let mut rest = name.strip_prefix("SYSTEM.BUILTIN.").unwrap_or(&name);
        let mut modifiers = Vec::new();
        while let Some((start, last @ ("CI" | "CS" | "AI" | "AS" | "RTRIM"))) = rest.rsplit_once('_') {
            modifiers.push(last);
            rest = start;
        }
        let has = |modifier| modifiers.contains(&modifier);
        let plain = Self { ignores_trailing_spaces: has("RTRIM"), ..Self::BINARY };
        match (rest, modifiers.as_slice()) {
            ("UTF8_BINARY", [] | ["RTRIM"]) => Some(plain),
            ("UTF8_LCASE", [] | ["RTRIM"]) => Some(Self { ignores_case: true, ..plain }),
            _ if (has("CI") && has("CS")) || (has("AI") && has("AS")) => None,
            _ => {
                let place = LOCALES.iter().position(|locale| locale.name.eq_ignore_ascii_case(rest))?;
                let order = Order::Locale(place.try_into().ok()?);
                Some(Self { order, ignores_case: has("CI"), ignores_accents: has("AI"), ..plain })
            }
        }
    }
}

impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = |holds: bool, ending: &'static str| if holds { ending } else { "" };
        match self.locale() {
            Some(Locale { name, .. }) => {
                write!(f, "{name}{}{}", when(self.ignores_case, "_CI"), when(self.ignores_accents, "_AI"))
            }
            None if self.order == Order::Indeterminate => f.write_str("null"),
            None => f.write_str(if self.ignores_case { "UTF8_LCASE" } else { "UTF8_BINARY" }),
        }?;
        f.write_str(when(self.ignores_trailing_spaces, "_RTRIM"))
    }
}

impl DataType {
    /// `STRING COLLATE name`.
    pub fn collated(name: &str) -> Result<Self> {
        let collation = Collation::named(name).ok_or_else(|| {
            error!(Analysis, "COLLATION_INVALID_NAME", "`{name}` is no collation. `collations()` lists them all.")
        })?;
        if collation.locale().is_some_and(|locale| WITHOUT_DATA.contains(&locale.name)) {
            return Err(unsupported!("the collation {collation}"));
        }
        Ok(if collation == Collation::BINARY { Self::String } else { Self::Collated(collation) })
    }

    pub fn has_collation(&self) -> bool {
        self.contains(&|part| matches!(part, Self::Collated(_)))
    }

    /// The same shape, with this type for every string.
    pub fn with_strings(&self, string: &DataType) -> Self {
        self.rebuild(false, &|leaf| {
            if matches!(leaf, Self::String | Self::Collated(_)) { string.clone() } else { leaf.clone() }
        })
    }
}
