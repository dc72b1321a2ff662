//! Spark's aggregate and window functions.
//!
//! Each is written once, for groups and for window frames. Nothing here knows of plans.

mod accumulator;
mod binding;
mod choice;
mod collect;
mod comparable;
mod fold;
mod footprint;
mod gather;
mod lists;
mod moments;
mod quantiles;
mod ranking;
mod registers;
mod sketches;
mod staged;
mod totals;

pub use accumulator::{Accumulator, Aggregate, Groups, Outside, WindowFunction, WindowRows};
pub use choice::first_of;
pub use comparable::{comparable_rows, normalize};
pub use footprint::{compact, footprint};
pub use lists::{Lists, order_by_group};
pub use staged::{in_two_stages, is_simple_aggregate, over_one_row};

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    let families = [
        choice::definitions,
        collect::definitions,
        moments::definitions,
        quantiles::definitions,
        ranking::definitions,
        registers::definitions,
        sketches::definitions,
        totals::definitions,
    ];
    families.iter().flat_map(|family| family()).chain([staged::definition(), choice::first_for_plans()]).collect()
}
