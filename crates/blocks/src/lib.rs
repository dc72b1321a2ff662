//! The one home of everything that is kept between queries.
//!
//! A [`Dataset`] is a plan whose partitions are computed when they are first read, and kept as blocks at a
//! [`StorageLevel`]. The [`BlockStore`] holds all blocks under the engine's one budget. Whatever happens to a block,
//! a query gives the answer that the plan would, or fails: it never gives another.

mod block;
mod dataset;
mod durable;
mod encode;
mod generation;
mod level;
mod reader;
mod shelf;
mod store;
mod summary;

pub use dataset::{Dataset, Elsewhere, Usage, lost_checkpoint};
pub use durable::Checkpoint;
pub use generation::Reads;
pub use level::StorageLevel;
pub use shelf::Shelf;
pub use store::BlockStore;
pub use summary::Summary;

#[cfg(test)]
mod tests;
