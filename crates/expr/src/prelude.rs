//! What a file of function definitions needs.

pub use std::sync::Arc;

pub use arrow::array::{Array, ArrayRef, AsArray};
pub use firesteel_types::{DataType, Error, Field, Literal, Result, Value, Zone, bail, error, internal, unsupported};

pub use crate::coerce::{
    ANY, ANY_TIMESTAMP, ARRAY, BINARY, BOOLEAN, DATE, DECIMAL, DOUBLE, INT, INTEGRAL, LONG, MAP, NUMERIC, STRING,
    STRING_OR_BINARY, STRUCT, TIME, TIMESTAMP, TIMESTAMP_NTZ, VARIANT,
};
pub use crate::{
    Arguments, Call, Definition, Expr, Kernel, Param, Vector, each_row, generator, kernel, scalar, writer,
};
