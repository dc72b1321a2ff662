//! Streaming queries: what a session gives the streaming engine, and how one is started.

mod delta;
mod kafka;
mod read;
mod sinks;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use firesteel_blocks::StorageLevel;
use firesteel_logical::{Logical, Node, Unbounded};
use firesteel_operators::{Observation, Runtime};
use firesteel_plan::{Name, Options, PythonFunction};
use firesteel_storage::Location;
use firesteel_streaming::{Definition, Host, StreamSource};
pub use firesteel_streaming::{Event, OutputMode, Queries, Query, Status, Trigger, import_checkpoint};
use firesteel_types::{Field, Result, Settings, bail};

use parking_lot::Mutex;

use crate::{Frame, Job, Session};
pub(crate) use kafka::is_kafka;
pub(crate) use read::ordered_if_streamed;

/// Takes a batch's rows and number. The job is cancelled when the query is stopped.
pub type BatchFunction = Box<dyn FnMut(Frame, u64, &Job) -> Result<()> + Send>;

pub enum Destination {
    /// A format, with the path that it may need.
    Format(Option<String>),
    /// It is made if it does not exist.
    Table(Name),
    EachRow(Arc<PythonFunction>),
    EachBatch(BatchFunction),
}

/// How a stream is written.
pub struct WriteStream {
    pub destination: Destination,
    /// The session's default source when there is none.
    pub format: Option<String>,
    pub options: Options,
    pub partition_by: Vec<String>,
    pub mode: OutputMode,
    pub trigger: Trigger,
    pub name: Option<String>,
}

/// A copy of a session starts with none.
#[derive(Default)]
pub(crate) struct Streams(Arc<Queries>);

impl Clone for Streams {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// The trigger for an interval such as `5 seconds`.
pub fn trigger_every(interval: &str) -> Result<Trigger> {
    firesteel_analyzer::duration_millis(interval).map(|millis| Trigger::Every(Duration::from_millis(millis as u64)))
}

pub(crate) fn refuse_stream(plan: &Logical) -> Result<()> {
    if plan.is_stream() {
        bail!(
            Analysis,
            "_LEGACY_ERROR_TEMP_3102",
            "Queries with streaming sources must be executed with writeStream.start()."
        );
    }
    Ok(())
}

fn option<'a>(options: &'a Options, name: &str) -> Option<&'a str> {
    options.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

impl Session {
    pub fn streams(&self) -> Arc<Queries> {
        self.state.read().streams.0.clone()
    }

    pub fn job(&self) -> &Job {
        &self.job
    }
}

impl Frame {
    pub fn is_stream(&self) -> bool {
        self.relation.plan().is_stream()
    }

    /// The query runs in a copy of the session as it is now, until it is stopped or the session closes.
    pub fn start_stream(&self, write: WriteStream) -> Result<Arc<Query>> {
        if !self.is_stream() {
            bail!(Analysis, "WRITE_STREAM_NOT_ALLOWED", "`writeStream` is only for a streaming DataFrame.");
        }
        let (own, settings) = (self.session.fork().under(&self.session.job.successor()), self.session.settings());
        let (name, mode, trigger) = (
            write.name.clone().or_else(|| option(&write.options, "queryName").map(Into::into)),
            write.mode,
            write.trigger,
        );
        let checkpoint = match (
            option(&write.options, "checkpointLocation"),
            settings.get("spark.sql.streaming.checkpointLocation"),
        ) {
            (Some(folder), _) => Some(Location::parse(folder, &settings)?),
            (None, Some(parent)) => Some(
                Location::parse(parent, &settings)?
                    .join(name.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())),
            ),
            (None, None) => None,
        };
        let (plan, sink) = sinks::open(self, &own, WriteStream { name: name.clone(), ..write }, checkpoint.is_some())?;
        self.session.streams().start(Definition {
            plan,
            name,
            mode,
            trigger,
            checkpoint,
            sink,
            host: Arc::new(QuerySession(own, Mutex::default())),
        })
    }
}

struct QuerySession(Session, Mutex<tables::Watch>);

impl Host for QuerySession {
    fn runtime(&self) -> &Arc<Runtime> {
        &self.0.engine().runtime
    }

    fn settings(&self) -> Arc<Settings> {
        self.0.settings()
    }

    fn open(&self, source: &Unbounded, folder: Location) -> Result<Box<dyn StreamSource>> {
        self.0.open_stream(source, folder)
    }

    fn refresh(&self, plan: &Logical) -> Result<Logical> {
        self.1.lock().refresh(plan, &self.0)
    }

    fn optimize(&self, plan: &Logical) -> Result<Logical> {
        self.0.write_checkpoints(plan)?;
        firesteel_optimizer::optimize(plan, &self.settings(), &self.0.engine().cache)
    }

    /// A list of files is fixed. A database may give other rows at each read, and so may data that is cached again.
    fn keep(&self, plan: &Logical) -> Option<Logical> {
        let is_fixed = |source: &Arc<dyn firesteel_logical::Source>| !source.files().is_empty();
        if plan.is_volatile()
            || !crate::files::sources_of(plan).iter().all(is_fixed)
            || matches!(plan.node(), Node::Values { .. })
        {
            return None;
        }
        let fields: Vec<Field> =
            plan.columns().iter().map(|column| Field::new("", column.data_type.clone(), column.nullable)).collect();
        let places: Vec<usize> = (0..fields.len()).collect();
        let dataset = self.0.engine().cache.store.persist(plan.clone(), fields, StorageLevel::default());
        Some(firesteel_streaming::scan_of(dataset.source(), &places))
    }

    fn run(&self, plan: &Logical, visit: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.0.execute_optimized(plan)?.try_for_each(|batch| visit(batch?))
    }

    fn take_observations(&self) -> Vec<Observation> {
        self.0.job.take_observations()
    }

    fn cancel(&self) {
        self.0.job.cancel();
    }
}
