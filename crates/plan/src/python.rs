//! Functions written in Python.

use std::sync::Arc;

use firesteel_types::DataType;

use crate::{Expr, Plan};

#[derive(Clone, Debug, PartialEq)]
pub struct PythonFunction {
    pub name: String,
    pub pickled: Arc<[u8]>,
    /// PySpark's number for the way that the function is called, which only a worker reads.
    pub evaluation: i32,
    pub shape: PythonShape,
    /// Of the Python that pickled it.
    pub version: String,
    /// `Null` for a table function whose `analyze` method tells.
    pub returns: DataType,
    pub deterministic: bool,
}

/// What a function takes and gives, as far as planning goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PythonShape {
    /// A value for each row.
    Scalar,
    /// The same, but it is called once with all of a partition's batches.
    ScalarIterator,
    /// A value for each group.
    Aggregate,
    /// Rows for each call, each group or each partition.
    Rows,
}

/// The input of a function that takes whole groups.
#[derive(Clone, Debug)]
pub struct Grouped {
    pub input: Arc<Plan>,
    pub keys: Vec<Expr>,
}
