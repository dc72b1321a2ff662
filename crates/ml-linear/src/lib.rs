//! Linear models and their kin: factorization machines, the perceptron, naive Bayes and isotonic regression.
//!
//! Each minimizes the objective that Spark's does, on features that are standardized as Spark's are. So where the
//! minimum is unique, the coefficients agree.

mod bayes;
mod classifiers;
mod families;
mod generalized;
mod isotonic;
mod least_squares;
mod machines;
mod margins;
mod minimize;
mod objective;
mod perceptron;
mod regression;
mod survival;

use firesteel_ml::{Family, Kind};

pub const FAMILY: Family = Family {
    operators: &[
        bayes::OPERATORS,
        classifiers::OPERATORS,
        generalized::OPERATORS,
        isotonic::OPERATORS,
        machines::OPERATORS,
        perceptron::OPERATORS,
        regression::OPERATORS,
        survival::OPERATORS,
    ],
    kinds: &[
        Kind::pass::<objective::Gradient>(),
        Kind::pass::<least_squares::Equations>(),
        Kind::pass::<families::Deviating>(),
        Kind::transform::<families::Residuals>(),
        Kind::transform::<families::Unlink>(),
        Kind::transform::<margins::Margins>(),
        Kind::pass::<machines::Sampled>(),
        Kind::transform::<machines::Machine>(),
        Kind::pass::<perceptron::Network>(),
        Kind::transform::<perceptron::Network>(),
        Kind::transform::<bayes::Scores>(),
        Kind::transform::<isotonic::Isotonic>(),
        Kind::transform::<survival::Quantiles>(),
    ],
};
