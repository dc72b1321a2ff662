//! The table of every built-in function.
//!
//! Each family's crate lists its definitions; this one joins them and finds them by name.

mod refused;

use std::sync::LazyLock;

use firesteel_expr::{Call, Definition, Expr, calendar};
use firesteel_types::{Result, Settings, internal};
use foldhash::HashMap;

static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let families = [
        firesteel_functions_aggregate::definitions(),
        firesteel_functions_collection::definitions(),
        firesteel_functions_datetime::definitions(),
        firesteel_functions_math::definitions(),
        firesteel_functions_string::definitions(),
        firesteel_functions_structured::definitions(),
        refused::definitions(),
    ];
    families.into_iter().flatten().collect()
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
