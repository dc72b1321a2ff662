//! What planning needs to know of anything that can be scanned.

use std::any::Any;
use std::fmt::Debug;

use arrow::array::ArrayRef;
use firesteel_types::{Field, Result, Value};
use serde::{Deserialize, Serialize};

use crate::Packed;

pub trait Source: Any + Debug + Send + Sync {
    /// One line for `EXPLAIN`.
    fn describe(&self) -> String;

    fn fields(&self) -> &[Field];

    /// Equal for two sources only if they give the same rows. Cached data is matched by it.
    fn identity(&self) -> u64;

    /// Called for each query, so keep the answer.
    fn statistics(&self) -> Statistics;

    /// A field's values in a few thousand rows, the same rows for every field, if they are cheap to get.
    fn sample(&self, _field: usize) -> Option<ArrayRef> {
        None
    }

    /// The files behind it.
    fn files(&self) -> Vec<String> {
        Vec::new()
    }

    /// What an executor makes the same source from, with the same splits. With nothing, the driver reads it.
    fn pack(&self) -> Result<Option<Packed>> {
        Ok(None)
    }
}

/// Estimates: they choose among plans, and never change an answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub rows: f64,
    /// One for each field, or none.
    pub columns: Vec<ColumnStatistics>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub range: Option<(Value, Value)>,
    pub distinct: Option<f64>,
}
