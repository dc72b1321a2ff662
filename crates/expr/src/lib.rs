//! Typed expressions, their evaluation, casts, and the table that functions are entered in.
//!
//! Nothing here knows of plans or sessions.

pub mod calendar;
mod cast;
mod coerce;
pub mod decimal;
mod definition;
mod evaluate;
mod frame;
mod function;
pub mod kernel;
mod packing;
mod patchwork;
pub mod pattern;
pub mod prelude;
mod random;
mod recipe;
mod signature;
pub mod text;
mod tree;
pub mod variant;

pub use cast::{CastMode, Caster, can_cast, can_up_cast, cast, store_cast};
pub use coerce::{Param, Widening, common_type, is_atomic, wider_type};
pub use definition::{
    COLLATED_CALL, Call, Definition, FunctionKind, Lambdas, Lookup, aggregate, generator, scalar, window,
};
pub use evaluate::Program;
pub use frame::{Frame, Partition};
pub use function::{Arguments, Function, Kernel, Vector};
pub use packing::{pack, unpack, unpack_functions_from};
pub use random::{Twister, XorShift, murmur};
pub use signature::{QUERY_START, Signature};
pub use text::interval_literal;
pub use tree::{Column, ColumnId, ColumnSet, Expr, Op, SortKey};
