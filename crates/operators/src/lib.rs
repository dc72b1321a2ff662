//! Runs optimized plans.
//!
//! A plan is lowered to a tree of DataFusion `ExecutionPlan`s. Its partitions are small (a row group, a cached
//! block) and narrow operators keep them and their order. An operator that needs all of its input sets one worker
//! on each core, and the workers share that input's partitions. Each partition of a lowered plan runs at most once.
//!
//! The way in is [`Runtime::execute`] for results, and [`Runtime::prepare`] for writers and caches.
//! Whatever can be scanned implements [`Scannable`] and enters a plan as a [`Table`].

mod aggregate;
mod arrangement;
mod batches;
mod exchange;
mod execution;
mod file_names;
mod join;
mod keys;
mod leaves;
mod lower;
mod materialize;
mod memory;
mod narrow;
mod operator;
mod ordering;
mod physical;
mod poisson;
mod routine;
mod runtime;
mod scan;
mod sequence;
mod sort;
mod spool;
mod views;
mod window;
mod workers;

pub use arrangement::Arrangement;
pub use batches::{BATCH_ROWS, Batches, coalesce};
pub use execution::{Execution, Observation, Observations, Partitions, Prepared};
pub use keys::KeyTable;
pub use memory::{Budget, Evictor};
pub use runtime::{Runtime, RuntimeOptions, Task};
pub use scan::{Bounds, Reader, Scannable, Splits, Stored, Table};
pub use spool::{Segment, SpillFile, Spool, SpoolWriter};
pub use views::view_of;

#[cfg(test)]
mod tests;
