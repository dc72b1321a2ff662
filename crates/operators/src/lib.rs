//! Runs optimized plans.
//!
//! A plan is lowered to a tree of DataFusion `ExecutionPlan`s. Its partitions are small (a row group, a cached
//! block) and narrow operators keep them and their order. An operator that needs all of its input sets one worker
//! on each core, and the workers share that input's partitions. Each partition of a lowered plan runs at most once.
//!
//! The way in is [`Runtime::execute`] for results, which may come from a cluster, and [`Runtime::prepare`] for
//! partitions that this process computes.
//! Whatever can be scanned implements [`Scannable`] and enters a plan as a [`Table`].

mod aggregate;
mod arrangement;
mod batches;
mod context;
mod cores;
mod digest;
mod exchange;
mod execution;
mod file_names;
mod join;
mod keys;
mod leaves;
mod lower;
mod materialize;
mod memory;
mod meter;
mod narrow;
mod network;
mod operator;
mod ordering;
mod physical;
mod poisson;
mod route;
mod routine;
mod runtime;
mod scan;
mod sequence;
mod sort;
mod spool;
mod traced;
mod views;
mod window;
mod workers;

pub use aggregate::{accumulator_for, distinct_in_two_levels};
pub use arrangement::Arrangement;
pub use batches::{BATCH_ROWS, Batches, Output, coalesce, produce};
pub use context::{JobContext, Reports, Share};
pub use cores::take_turns;
pub use digest::Digest;
pub use exchange::columns_that_settle;
pub use execution::{Distributor, Execution, INPUT_CHANGED, Observation, Observations, Partitions, Prepared};
pub use file_names::resolve_file_names;
pub use join::KeptTables;
pub use keys::KeyTable;
pub use memory::{Budget, Evictor};
pub use meter::{Meters, awaiting_function};
pub use network::io_runtime;
pub use physical::even_groups;
pub use route::{Route, Router, SAMPLES_PER_RANGE};
pub use runtime::{Runtime, RuntimeOptions, Task};
pub use scan::{BatchReader, Bounds, Layout, Reader, Readers, Scannable, Splits, Stored, Table};
pub use spool::{Segment, SpillFile, Spool, SpoolWriter};
pub use views::view_of;

#[cfg(test)]
mod tests;
