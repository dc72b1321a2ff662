//! Collations: the rules by which strings compare.

use std::fmt;

use crate::{DataType, Result, bail, unsupported};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collation {
    /// `UTF8_BINARY_RTRIM`: by bytes, without trailing spaces.
    Trimmed,
    /// `UTF8_LCASE`: by the bytes of the lower-case form.
    Lowercase,
    LowercaseTrimmed,
    /// Of a string made from columns whose collations differ. It cannot be compared.
    Indeterminate,
}

impl Collation {
    pub const ALL: [Self; 3] = [Self::Trimmed, Self::Lowercase, Self::LowercaseTrimmed];

    pub fn ignores_case(self) -> bool {
        matches!(self, Self::Lowercase | Self::LowercaseTrimmed)
    }

    pub fn ignores_trailing_spaces(self) -> bool {
        matches!(self, Self::Trimmed | Self::LowercaseTrimmed)
    }
}

impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["UTF8_BINARY_RTRIM", "UTF8_LCASE", "UTF8_LCASE_RTRIM", "null"][*self as usize])
    }
}

impl DataType {
    /// `STRING COLLATE name`.
    pub fn collated(name: &str) -> Result<Self> {
        let plain = name.to_uppercase();
        let plain = plain.strip_prefix("SYSTEM.BUILTIN.").unwrap_or(&plain);

        match Collation::ALL.into_iter().find(|known| known.to_string() == plain) {
            Some(collation) => Ok(Self::Collated(collation)),
            None if plain == "UTF8_BINARY" => Ok(Self::String),
            None if plain
                .split('_')
                .all(|part| matches!(part, "UNICODE" | "RTRIM") || (2..=4).contains(&part.len()))
                && !plain.starts_with("UTF8") =>
            {
                Err(unsupported!("ICU collations, such as {name}"))
            }
            None => bail!(
                Analysis,
                "COLLATION_INVALID_NAME",
                "`{name}` is no collation. Use UTF8_BINARY or UTF8_LCASE, with or without _RTRIM."
            ),
        }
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
