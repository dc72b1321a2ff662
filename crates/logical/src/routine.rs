//! Users' own code, as far as a plan needs to know it.

use std::any::Any;
use std::fmt::Debug;

use arrow::array::RecordBatch;
use firesteel_types::Result;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::Packed;

pub type RoutineBatches = BoxStream<'static, Result<RecordBatch>>;

pub trait Routine: Any + Debug + Send + Sync {
    fn name(&self) -> &str;

    /// Equal for two routines only if they give the same rows for the same input.
    fn identity(&self) -> u64;

    /// Whether two runs over the same rows may differ.
    fn is_volatile(&self) -> bool;

    /// Runs over one partition. Batches are in the inside form, both ways. Dropping the stream stops the work.
    fn run(&self, input: RoutineBatches, partition: usize) -> RoutineBatches;

    /// Runs over the partitions of one number in several inputs. By default it sees one after another.
    fn zip(&self, inputs: Vec<RoutineBatches>, partition: usize) -> RoutineBatches {
        self.run(futures::stream::iter(inputs).flatten().boxed(), partition)
    }

    /// What an executor makes the same routine from. With nothing, it runs on the driver.
    fn pack(&self) -> Result<Option<Packed>> {
        Ok(None)
    }

    /// Routines with the same home run each partition where it ran before, as long as that executor lives.
    fn home(&self) -> Option<u64> {
        None
    }
}
