//! Spark's aggregate and window functions.
//!
//! Each is written once, for groups and for window frames. Nothing here knows of plans.

mod accumulator;
mod comparable;
mod footprint;
mod lists;

pub use accumulator::{Accumulator, Aggregate, Groups, WindowFunction, WindowRows};
pub use comparable::{comparable_rows, normalize};
pub use footprint::{compact, footprint};
pub use lists::{Lists, order_by_group};

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    Vec::new()
}
