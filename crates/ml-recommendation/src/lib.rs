//! Alternating least squares, and frequent patterns.

mod alternating;
mod factors;
mod patterns;
mod ratings;
mod solve;

use firesteel_ml::{Family, Kind};

pub const FAMILY: Family = Family {
    operators: &[alternating::OPERATORS, patterns::OPERATORS],
    kinds: &[
        Kind::transform::<ratings::WholeIds>(),
        Kind::pass::<ratings::Listing>(),
        Kind::step::<ratings::Grouping>(),
        Kind::pass::<solve::Solving>(),
        Kind::transform::<factors::Predict>(),
        Kind::transform::<factors::Recommend>(),
        Kind::step::<patterns::Projecting>(),
        Kind::pass::<patterns::Mining>(),
        Kind::transform::<patterns::Rules>(),
    ],
};
