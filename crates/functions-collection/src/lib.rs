//! Functions on arrays, maps and structs, higher-order functions and generators.

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    Vec::new()
}
