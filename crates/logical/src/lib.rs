//! The analyzed plan: operators over column ids and typed expressions.
//!
//! It has no names and no implicit casts. Nothing here knows of SQL text or of how a plan runs.

mod correlation;
mod display;
mod fingerprint;
mod node;
mod packed;
mod plan;
mod routine;
mod source;
mod stream;

pub use fingerprint::{CacheKey, Fingerprint};
pub use node::*;
pub use packed::Packed;
pub use plan::Logical;
pub use routine::{Routine, RoutineBatches};
pub use source::{ColumnStatistics, Source, Statistics};
pub use stream::{Clock, KeyedFunction, StreamStep, Unbounded};
