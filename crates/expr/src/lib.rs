//! Typed expressions, their evaluation, casts, and the table that functions are entered in.
//!
//! Nothing here knows of plans or sessions.

mod definition;
mod evaluate;
mod frame;
mod function;
mod tree;

pub use definition::{Call, Definition, FunctionKind, Lambdas, Lookup, aggregate, generator, scalar, window};
pub use evaluate::Program;
pub use frame::{Frame, Partition};
pub use function::{Arguments, Function, Kernel, Vector};
pub use tree::{Column, ColumnId, ColumnSet, Expr, Op, SortKey};
