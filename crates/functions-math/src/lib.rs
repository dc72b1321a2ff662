//! Operators, conditions, arithmetic, hashes and random numbers.

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    Vec::new()
}
