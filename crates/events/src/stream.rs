//! Where events go as they happen. What changes all the time is not sent, but looked at when someone asks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use firesteel_types::{Result, error};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::log::Log;
use crate::{Event, History, Holdings, Job, Label, Outcome, Stage, now};

type Probe<T> = Box<dyn Fn() -> T + Send + Sync>;

/// One job, while it runs.
#[derive(Default)]
pub struct Trace {
    /// With the number of its owner, under which other jobs may run too.
    begun: OnceLock<(Job, u64, CancellationToken)>,
    stages: Mutex<Vec<(u64, Probe<Stage>)>>,
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Trace")
    }
}

impl Trace {
    pub fn add_stage(&self, probe: impl Fn() -> Stage + Send + Sync + 'static) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.stages.lock().push((NEXT.fetch_add(1, Relaxed), Box::new(probe)));
    }

    pub fn record(&self) -> Job {
        let stages = self.stages.lock().iter().map(|(id, probe)| Stage { id: *id, ..probe() }).collect();
        Job { stages, ..self.begun.get().map(|(job, ..)| job.clone()).unwrap_or_default() }
    }
}

#[derive(Default)]
pub struct Events {
    history: Mutex<History>,
    running: Mutex<BTreeMap<u64, Arc<Trace>>>,
    next_job: AtomicU64,
    is_draining: AtomicBool,
    holdings: OnceLock<Probe<Holdings>>,
    after_each_job: OnceLock<Probe<()>>,
    log: Mutex<Option<Log>>,
}

impl Events {
    /// Also writes every later event to a new file.
    pub fn log_to(&self, file: &Path) -> Result<()> {
        let failed =
            |cause| error!(Execution, "IO_ERROR", "The event log {} cannot be written: {cause}.", file.display());
        *self.log.lock() = Some(Log::create(file).map_err(failed)?);
        Ok(())
    }

    /// Only the first call counts.
    pub fn find_holdings_by(&self, probe: impl Fn() -> Holdings + Send + Sync + 'static) {
        self.holdings.get_or_init(|| Box::new(probe));
    }

    /// Only the first call counts. `call` is made before the job's reader hears that it has ended.
    pub fn after_each_job(&self, call: impl Fn() + Send + Sync + 'static) {
        self.after_each_job.get_or_init(|| Box::new(call));
    }

    pub fn emit(&self, event: Event) {
        self.write(|| event.clone());
        self.history.lock().apply(event);
    }

    /// A log that cannot be written is no reason to fail a query.
    fn write(&self, event: impl FnOnce() -> Event) {
        let mut log = self.log.lock();
        if let Some(Err(cause)) = log.as_mut().map(|log| log.append(&event())) {
            tracing::warn!("The event log ends here: {cause}.");
            *log = None;
        }
    }

    fn holdings(&self) -> Event {
        Event::Holdings(self.holdings.get().map(|probe| probe()).unwrap_or_default())
    }

    pub fn begin(&self, trace: &Arc<Trace>, owner: u64, label: Label, weight: u32, cancellation: CancellationToken) {
        let job = Job { id: self.next_job.fetch_add(1, Relaxed), label, weight, started: now(), ..Job::default() };
        self.running.lock().insert(job.id, trace.clone());
        trace.begun.get_or_init(|| (job, owner, cancellation));
        self.write(|| Event::Job(Arc::new(trace.record())));
    }

    /// Does nothing unless the job is running. A job whose reader went has succeeded, unless it was cancelled.
    pub fn end(&self, trace: &Trace, failure: Option<String>) {
        let Some((job, _, cancellation)) = trace.begun.get() else { return };
        if !self.running.lock().contains_key(&job.id) {
            return;
        }
        let outcome = if cancellation.is_cancelled() {
            Outcome::Cancelled
        } else {
            failure.map_or(Outcome::Succeeded, Outcome::Failed)
        };
        let job = Arc::new(Job { ended: Some(now()), outcome, ..trace.record() });
        tracing::info!(job = job.id, title = job.title(), outcome = ?job.outcome, micros = job.duration(), "A job ended.");
        self.emit(Event::Job(job.clone()));
        self.running.lock().remove(&job.id);
        self.after_each_job.get().inspect(|call| call());
        if self.log.lock().is_some() {
            let holdings = self.holdings();
            self.write(|| holdings);
        }
    }

    /// Of one owner, or of all.
    pub fn running(&self, owner: Option<u64>) -> Vec<Job> {
        let traces: Vec<_> = self.running.lock().values().cloned().collect();
        let is_wanted = |trace: &&Arc<Trace>| owner.is_none() || trace.begun.get().map(|begun| begun.1) == owner;
        traces.iter().filter(is_wanted).map(|trace| trace.record()).collect()
    }

    /// With the running jobs and the holdings as they are now.
    pub fn history(&self) -> History {
        let (running, mut history) = (self.running(None), self.history.lock().clone());
        running.into_iter().for_each(|job| _ = history.jobs.entry(job.id).or_insert(Arc::new(job)));
        history.apply(self.holdings());
        history
    }

    /// Says that the process is about to stop, and wants no new work.
    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// False if the job is not running.
    pub fn cancel(&self, job: u64) -> bool {
        self.running.lock().get(&job).and_then(|trace| trace.begun.get()).map(|(.., token)| token.cancel()).is_some()
    }
}
