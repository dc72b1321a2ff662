//! Structured Streaming, in micro-batches.
//!
//! A query is planned once. For each batch its sources name their new offsets, those are written to the checkpoint,
//! the plan runs over just that stretch, the sink takes the result, and the batch is committed. A batch that was
//! planned and not committed runs again with the same offsets, so a sink that knows the batch's number sees each row
//! exactly once. Nothing here knows of sessions, of the protocol, or of where a plan runs.

mod checkpoint;
mod file_log;
mod held;
mod import;
mod manager;
mod planning;
mod progress;
mod query;
mod runner;
mod sources;
mod stateful;
mod template;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use firesteel_logical::{Logical, Unbounded};
use firesteel_operators::{Observation, Runtime, Spool, SpoolWriter};
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, bail};
use serde::{Deserialize, Serialize};

pub use file_log::FileLog;
pub use held::HeldRows;
pub use import::import_checkpoint;
pub use manager::{Event, Queries};
pub use query::{Query, Status};
pub use sources::{FileStream, Offset, RateStream, SocketStream, StreamSource, scan_of};
pub use stateful::Stateful;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutputMode {
    /// Each row once, when it is final.
    #[default]
    Append,
    /// The rows that the batch changed.
    Update,
    /// The whole result.
    Complete,
}

impl OutputMode {
    pub fn parse(text: &str) -> Result<Self> {
        match [Self::Append, Self::Update, Self::Complete]
            .into_iter()
            .find(|mode| text.eq_ignore_ascii_case(&mode.to_string()))
        {
            Some(mode) => Ok(mode),
            None => bail!(
                IllegalArgument,
                "STREAMING_OUTPUT_MODE.INVALID",
                "The output mode is append, update or complete, not `{text}`."
            ),
        }
    }
}

impl std::fmt::Display for OutputMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["append", "update", "complete"][*self as usize])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// With no interval, a batch starts as soon as there is data.
    Every(Duration),
    /// One batch of all that there is.
    Once,
    /// All that there is at the start, in batches of the usual size.
    AvailableNow,
}

/// What a query asks of its session. All of its work belongs to one job.
pub trait Host: Send + Sync {
    fn runtime(&self) -> &Arc<Runtime>;

    fn settings(&self) -> Arc<Settings>;

    /// `folder` is the source's own part of the checkpoint.
    fn open(&self, source: &Unbounded, folder: Location) -> Result<Box<dyn StreamSource>>;

    /// The plan over its tables as they are now.
    fn refresh(&self, plan: &Logical) -> Result<Logical>;

    fn optimize(&self, plan: &Logical) -> Result<Logical>;

    /// A scan that keeps an optimized plan's rows, if they cannot change while its fingerprint stays the same.
    fn keep(&self, plan: &Logical) -> Option<Logical>;

    /// Runs an optimized plan.
    fn run(&self, plan: &Logical, visit: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>;

    fn take_observations(&self) -> Vec<Observation>;

    /// Makes the query's work fail, now and later.
    fn cancel(&self);
}

/// One batch's result, not yet computed.
pub struct Batch<'a> {
    pub id: u64,
    /// The same in every run from one checkpoint.
    pub query_id: &'a str,
    plan: Logical,
    pub host: &'a dyn Host,
    /// Nothing of the batch may leave until the checkpoint knows of it.
    writes: &'a checkpoint::Writes,
}

impl Batch<'_> {
    /// Optimized. It should run once at most.
    pub fn plan(&self) -> Result<Logical> {
        self.writes.finish().map(|()| self.plan.clone())
    }

    /// Brings the rows to this process.
    pub fn rows(&self) -> Result<Spool> {
        let mut writer = SpoolWriter::new(self.host.runtime(), 1);
        self.host.run(&self.plan, &mut |batch| writer.push(0, &batch))?;
        self.writes.finish().map(|()| writer.spools.swap_remove(0))
    }
}

pub trait Sink: Send {
    fn describe(&self) -> String;

    /// Gives the number of rows, if it knows. After a failure the last batch may come again.
    fn add(&mut self, batch: &Batch) -> Result<Option<u64>>;

    /// Called before the first batch, with that batch's number. Its error refuses the query.
    fn begin(&mut self, _batch: u64) -> Result<()> {
        Ok(())
    }
}

/// All that starts a query.
pub struct Definition {
    /// Analyzed.
    pub plan: Logical,
    pub name: Option<String>,
    pub mode: OutputMode,
    pub trigger: Trigger,
    /// With none, a temporary folder serves, and goes when the query ends.
    pub checkpoint: Option<Location>,
    pub sink: Box<dyn Sink>,
    pub host: Arc<dyn Host>,
}
