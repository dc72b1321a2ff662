//! Functions on arrays, maps and structs, higher-order functions and generators.
//!
//! Most of them work out which items a result holds, and gather those in one step, so they serve every element type.

mod access;
mod arrays;
mod folds;
mod generators;
mod identity;
mod lambdas;
mod maps;
mod ordering;
mod picks;
mod sets;
mod vectors;

use firesteel_expr::prelude::*;
use firesteel_expr::{Widening, common_type};

pub fn definitions() -> Vec<Definition> {
    let families = [
        access::definitions(),
        arrays::definitions(),
        folds::definitions(),
        generators::definitions(),
        identity::definitions(),
        lambdas::definitions(),
        maps::definitions(),
        ordering::definitions(),
        sets::definitions(),
        vectors::definitions(),
    ];
    families.into_iter().flatten().collect()
}

/// The element type of an argument that is known to be an array, and whether an element may be null.
fn element_of(call: &Call, argument: usize) -> (DataType, bool) {
    match call.type_of(argument) {
        DataType::Array(element, nulls) => (DataType::clone(element), *nulls),
        _ => (DataType::Null, true),
    }
}

/// The key and value types of an argument that is known to be a map, and whether a value may be null.
fn entry_of(call: &Call, argument: usize) -> (DataType, DataType, bool) {
    match call.type_of(argument) {
        DataType::Map(key, value, nulls) => (DataType::clone(key), DataType::clone(value), *nulls),
        _ => (DataType::Null, DataType::Null, true),
    }
}

/// Casts the elements of the first argument, and another argument, to one type.
fn unify_with_elements(call: &mut Call, argument: usize, widening: Widening) -> Result<DataType> {
    let (element, nulls) = element_of(call, 0);
    let common = common_type(&element, call.type_of(argument), widening, call.settings);
    let common = common.ok_or_else(|| call.mismatch("ARRAY_FUNCTION_DIFF_TYPES"))?;
    call.cast_argument(0, &DataType::array(common.clone(), nulls))?;
    call.cast_argument(argument, &common)?;
    Ok(common)
}
