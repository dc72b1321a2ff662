//! The table of every built-in function.
//!
//! Each family's crate lists its definitions; this one joins them and finds them by name.

#[cfg(test)]
mod reference;
mod refused;

use std::sync::LazyLock;

use firesteel_expr::{Call, Definition, Expr, calendar};
use firesteel_types::{Result, Settings, internal};
use foldhash::HashMap;

pub use firesteel_functions_aggregate::{in_two_stages, is_simple_aggregate, over_one_row};
pub use firesteel_functions_collation::common_type_of as common_collation;

type Family = (&'static str, fn() -> Vec<Definition>);

const FAMILIES: [Family; 7] = [
    ("Operators, conditions and numbers", firesteel_functions_math::definitions),
    ("Strings and bytes", firesteel_functions_string::definitions),
    ("Collations", firesteel_functions_collation::definitions),
    ("Dates, times and intervals", firesteel_functions_datetime::definitions),
    ("Arrays, maps and structs", firesteel_functions_collection::definitions),
    ("JSON, CSV, XML, Avro and VARIANT", firesteel_functions_structured::definitions),
    ("Aggregates and window functions", firesteel_functions_aggregate::definitions),
];

static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let unlisted = refused::definitions().into_iter().chain(firesteel_functions_vector::definitions());
    FAMILIES.iter().flat_map(|(_, definitions)| definitions()).chain(unlisted).collect()
});

static BY_NAME: LazyLock<HashMap<&str, &Definition>> = LazyLock::new(|| {
    let names = |entry: &'static Definition| entry.aliases.iter().chain([&entry.name]).map(move |name| (*name, entry));
    all().iter().flat_map(names).collect()
});

/// Finds a function by its lower-case name or alias.
pub fn lookup(name: &str) -> Option<&'static Definition> {
    BY_NAME.get(name).copied()
}

/// Every definition. Those with an empty `doc` are internal or refused, and are not listed for users.
pub fn all() -> &'static [Definition] {
    &DEFINITIONS
}

/// Binds a function that the engine itself names.
pub fn call(name: &str, args: Vec<Expr>, settings: &Settings) -> Result<Expr> {
    let definition = lookup(name).ok_or_else(|| internal!("`{name}` is not in the table of functions."))?;
    definition.apply(Call::new(definition, args, settings, lookup, calendar::now()))
}
