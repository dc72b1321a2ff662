//! The unresolved plan that both front ends produce.
//!
//! A plan is a tree with one operator to a node, as the user wrote it: names are text and nothing has a type yet.
//! SQL parameters and `IDENTIFIER(..)` are already substituted. Nothing here knows of protobuf or of kernels.

mod expr;
mod python;
mod relation;
mod stream;

pub use expr::*;
pub use python::*;
pub use relation::*;
pub use stream::{StreamOperator, WithState};

/// The deepest tree that a front end hands on.
pub const MAX_DEPTH: usize = 1000;

/// A multipart name, such as `database.table` or `table.column.field`, without quotes.
pub type Name = Vec<String>;

/// Options as the user gave them. Keys are compared without regard to case, and the last one wins.
pub type Options = Vec<(String, String)>;
