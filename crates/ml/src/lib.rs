//! What all of `pyspark.ml` stands on.
//!
//! An estimator iterates in one way. Its [`Examples`] stay in the block store. Each round is a [`Pass`], which carries
//! the model to every partition, and whose sums are merged on the driver. A fitted model is a [`Transform`]: an
//! expression in the plan. Nothing here knows where a plan runs, which is up to the [`Host`].

pub mod attributes;
mod data;
pub mod distributions;
mod examples;
mod folder;
mod library;
pub mod linalg;
mod operator;
mod params;
mod predictors;
mod random;
mod task;
mod typed;

pub use data::{Data, Host, NewColumn};
pub use examples::{Batch, Examples, Labels, Survey, doubles, moments_of, no_rows};
pub use firesteel_functions_vector::{
    Moments, Row, Vectors, VectorsBuilder, bad_input, bind_models_with, dense_vectors, expect_size, raw, wide,
};
pub use folder::Folder;
pub use library::{Library, Method, Reply, Target};
pub use operator::{Answer, Argument, Ask, Family, Fit, Model, Operator};
pub use params::Params;
pub use predictors::{Classifier, Link, predict_numbers, predict_one, softmax};
pub use random::{JavaRandom, scramble};
pub use task::{Kind, Pass, Run, Step, Task, Transform, bind_model, open_task, row_of_cells};
pub use typed::{Matrix, Old, Typed, Vector, camel_case};

/// What a file of estimators needs.
pub mod prelude {
    pub use std::sync::Arc;

    pub use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
    pub use firesteel_expr::kernel::primitives;
    pub use firesteel_plan::Expr;
    pub use firesteel_types::{DataType, Result, Value, unsupported};
    pub use itertools::{Itertools, izip};
    pub use serde::{Deserialize, Serialize};

    pub use crate::attributes::{Attribute, Attributes};
    pub use crate::wide::{add_scaled, dot, squared_distance};
    pub use crate::*;
}

/// The same entries always pack in the same order, so one model makes one plan, which a cache can match.
pub type SteadyMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
pub type SteadySet<T> = std::collections::HashSet<T, foldhash::fast::FixedState>;

pub const FAMILY: Family = Family {
    operators: &[],
    kinds: &[
        Kind::pass::<examples::Surveying>(),
        Kind::pass::<examples::Measuring>(),
        Kind::transform::<Link>(),
        Kind::transform::<predictors::Decision>(),
    ],
};

/// `bad_parameter!("format {}", arguments)`
#[macro_export]
macro_rules! bad_parameter {
    ($($message:tt)+) => { firesteel_types::error!(IllegalArgument, "INVALID_PARAMETER_VALUE", $($message)+) };
}
