//! Versioned keyed state for streams.
//!
//! A [`Store`] is one partition's map from bytes to bytes. Every change is appended to a log, an index in memory finds
//! each key's latest record, and a version is saved by writing the log's new end to the checkpoint. Old pages are
//! cleaned a few at a time, so no batch ever pays for the whole state. Nothing here knows what the state means.

mod checkpoint;
mod log;
mod rows;
mod shelf;
mod store;

pub use log::Record;
pub use rows::{RowReader, RowWriter};
pub use shelf::release;
pub use store::{Cursor, NEVER, Saved, Store};

#[cfg(test)]
mod tests;
