//! The one home of everything that is kept between queries.
//!
//! A [`Dataset`] is a plan whose partitions are computed when they are first read, and kept as blocks at a
//! [`StorageLevel`]. The [`BlockStore`] holds all blocks under the engine's one budget. Whatever happens to a block,
//! a query gives the answer that the plan would, or fails: it never gives another.

mod block;
mod dataset;
mod encode;
mod fill;
mod level;
mod reader;
mod store;

pub use dataset::{Dataset, Usage};
pub use level::StorageLevel;
pub use store::BlockStore;

#[cfg(test)]
mod tests;
