//! Evaluators, the summaries that models give of their predictions, and `pyspark.ml.stat`.
//!
//! Each measure is written once, for its evaluator and for the summaries. None brings the rows to the driver.

mod confusion;
mod covariance;
mod curves;
mod errors;
mod hypotheses;
mod sets;
mod silhouette;

use firesteel_ml::{Family, Kind};

pub use confusion::summarize_classes;
pub use covariance::{Gram, covariance};
pub use errors::Errors;
pub use hypotheses::{Test, analysis_of_variance, chi_square, class_moments, regression_test};

pub const FAMILY: Family = Family {
    operators: &[
        confusion::OPERATORS,
        covariance::OPERATORS,
        curves::OPERATORS,
        errors::OPERATORS,
        hypotheses::OPERATORS,
        sets::OPERATORS,
        silhouette::OPERATORS,
    ],
    kinds: &[
        Kind::pass::<covariance::Multiplying>(),
        Kind::pass::<errors::Comparing>(),
        Kind::pass::<hypotheses::ByClass>(),
        Kind::pass::<hypotheses::Tabulating>(),
        Kind::pass::<hypotheses::Relating>(),
        Kind::pass::<sets::Ranking>(),
        Kind::pass::<sets::Overlapping>(),
        Kind::pass::<silhouette::Clusters>(),
        Kind::pass::<silhouette::Widths>(),
    ],
};

/// 0 where there is nothing to divide by.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { part / whole }
}

fn f_measure(precision: f64, recall: f64, beta: f64) -> f64 {
    ratio((1.0 + beta * beta) * precision * recall, beta * beta * precision + recall)
}
