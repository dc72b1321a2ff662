//! Functions on strings and bytes: patterns, formats, codes and ciphers.

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    Vec::new()
}
