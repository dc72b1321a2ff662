//! Decision trees, random forests and boosted trees.
//!
//! Features are cut into bins once, and kept as compact blocks. A pass then grows one level of every tree: it routes
//! each block's rows down the trees so far, and adds up a histogram for each node that may still split. Rows hold no
//! state but, in boosting, their margins, so any block can be lost and made again.

mod bins;
mod boosting;
mod ensemble;
mod grow;
mod histogram;
mod predict;
mod split;
mod tree;

use firesteel_ml::{Family, Kind};

pub const FAMILY: Family = Family {
    operators: &[ensemble::OPERATORS],
    kinds: &[
        Kind::pass::<bins::Sampling>(),
        Kind::step::<bins::Binning>(),
        Kind::pass::<histogram::Counting>(),
        Kind::step::<boosting::Advance>(),
        Kind::pass::<boosting::Checking>(),
        Kind::pass::<boosting::Staging>(),
        Kind::transform::<predict::Votes>(),
    ],
};
