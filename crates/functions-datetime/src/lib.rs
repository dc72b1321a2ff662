//! Functions on dates, times, timestamps and intervals.

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    Vec::new()
}
