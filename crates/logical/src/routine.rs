//! Users' own code, as far as a plan needs to know it.

use std::fmt::Debug;

use arrow::array::RecordBatch;
use firesteel_types::Result;
use futures::stream::BoxStream;

pub type RoutineBatches = BoxStream<'static, Result<RecordBatch>>;

pub trait Routine: Debug + Send + Sync {
    fn name(&self) -> &str;

    /// Equal for two routines only if they give the same rows for the same input.
    fn identity(&self) -> u64;

    /// Whether two runs over the same rows may differ.
    fn is_volatile(&self) -> bool;

    /// Runs over one partition. Batches are in the inside form, both ways. Dropping the stream stops the work.
    fn run(&self, input: RoutineBatches, partition: usize) -> RoutineBatches;
}
