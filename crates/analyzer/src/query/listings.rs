//! The table functions that list what the language has.

use firesteel_types::{Collation, DataType, Field, Result, Value};
use itertools::Itertools;

use crate::relation::Relation;

/// ICU4X has no version of ICU, so this names its data.
const ICU_VERSION: &str = "CLDR 49";

pub(super) fn collations() -> Result<Relation> {
    let names = "CATALOG SCHEMA NAME LANGUAGE COUNTRY ACCENT_SENSITIVITY CASE_SENSITIVITY PAD_ATTRIBUTE ICU_VERSION";
    let field = |name| Field::new(name, DataType::String, matches!(name, "LANGUAGE" | "COUNTRY" | "ICU_VERSION"));
    let row = |collation: Collation| {
        let (name, locale) = (collation.to_string(), collation.locale());
        let cells = [
            "SYSTEM",
            "BUILTIN",
            &name,
            locale.map_or("", |locale| locale.language),
            locale.map_or("", |locale| locale.country),
            if collation.ignores_accents { "ACCENT_INSENSITIVE" } else { "ACCENT_SENSITIVE" },
            if collation.ignores_case { "CASE_INSENSITIVE" } else { "CASE_SENSITIVE" },
            if collation.ignores_trailing_spaces { "RTRIM" } else { "NO_PAD" },
            locale.map_or("", |_| ICU_VERSION),
        ];
        cells.map(|cell| if cell.is_empty() { Value::Null } else { Value::String(cell.into()) }).to_vec()
    };
    Relation::of_rows(&names.split(' ').map(field).collect_vec(), &Collation::all().map(row).collect_vec())
}

/// The words of Spark's grammar. The parser reserves none.
pub(super) fn keywords() -> Result<Relation> {
    let fields = [Field::new("keyword", DataType::String, false), Field::new("reserved", DataType::Boolean, false)];
    let row = |word: &str| vec![Value::String(word.into()), Value::Boolean(false)];
    Relation::of_rows(&fields, &include_str!("keywords.txt").split_whitespace().map(row).collect_vec())
}
