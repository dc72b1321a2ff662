//! What all work runs under, so that it can be cancelled and gets its share of the cores.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, Weak};

use firesteel_events::Label;
use firesteel_expr::ColumnId;
use firesteel_operators::{JobContext, Observation};
use firesteel_types::{Error, Result, error, internal};
use futures::future::{Either, select};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use crate::session::State;

/// Clones are handles to the same job.
#[derive(Clone)]
pub struct Job {
    /// Older jobs have lower numbers.
    number: u64,
    label: Arc<Label>,
    /// The session that it last ran in.
    pub(crate) session: Weak<RwLock<State>>,
    cancellation: CancellationToken,
    observations: Arc<Mutex<Vec<Observation>>>,
}

impl Default for Job {
    fn default() -> Self {
        let (cancellation, observations) = Default::default();
        Self { number: ColumnId::fresh().0, label: Arc::default(), session: Weak::new(), cancellation, observations }
    }
}

impl Job {
    /// The same job, with its work in the named pool of `fairscheduler.xml`.
    #[must_use]
    pub fn in_pool(self, pool: Option<&str>) -> Self {
        let label = Label { pool: pool.map(Into::into), ..Label::clone(&self.label) };
        self.labelled(label)
    }

    /// The same job, under these names in the web UI, and in the label's pool.
    #[must_use]
    pub fn labelled(self, label: Label) -> Self {
        Self { label: Arc::new(label), ..self }
    }

    /// A new job in the same pool, for work that outlives this one.
    pub(crate) fn successor(&self) -> Self {
        Self { label: self.label.clone(), ..Self::default() }
    }

    fn context(&self) -> Arc<JobContext> {
        let Some(session) = self.session.upgrade() else { return Arc::default() };
        let (id, State { settings, pools, reports, .. }) = (Arc::as_ptr(&session).addr() as u64, &*session.read());
        let or_set = |given: &Option<String>, key| given.clone().or_else(|| settings.get(key).map(Into::into));
        let label = Label {
            description: or_set(&self.label.description, "spark.job.description"),
            pool: or_set(&self.label.pool, "spark.scheduler.pool"),
            group: self.label.group.clone(),
        };
        Arc::new(JobContext {
            share: pools.share_of(settings, label.pool.as_deref(), id, self.number),
            settings: Some(settings.clone()),
            reports: reports.clone(),
            cancellation: self.cancellation.clone(),
            label,
            attempt: 0,
            trace: None,
        })
    }

    /// The stages of the plans that it is running on an engine.
    pub fn stages(&self, engine: &crate::Engine) -> Vec<firesteel_events::Stage> {
        engine.events().running(Some(self.number)).into_iter().flat_map(|job| job.stages).collect()
    }

    /// Makes the job's calls, now and later, fail with `OPERATION_CANCELED`.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    /// What `observe` has measured in the job's finished queries.
    pub fn take_observations(&self) -> Vec<Observation> {
        std::mem::take(&mut self.observations.lock())
    }

    pub(crate) fn record(&self, observations: Vec<Observation>) {
        self.observations.lock().extend(observations);
    }

    /// Blocks on work. Cancelling drops it, which stops it.
    pub(crate) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (cancelling, work) = (pin!(self.cancellation.cancelled()), pin!(work));
        contain_panic(|| match self.context().enter(|| futures::executor::block_on(select(cancelling, work))) {
            Either::Left(_) => Err(cancelled()),
            Either::Right((outcome, _)) => outcome,
        })
    }
}

fn cancelled() -> Error {
    error!(Execution, "OPERATION_CANCELED", "The operation was cancelled.")
}

/// Turns a panic into an error, so that a bug fails one query and not the engine.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(internal!("The query hit a bug in Firesteel: {}", text.unwrap_or("a panic with no message")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Engine;

    #[test]
    fn a_panic_fails_one_query_only() {
        let session = Engine::new([]).unwrap().session();
        let on_a_worker = session.engine().runtime.spawn::<()>(async { panic!("on a worker") });
        let failures = [Job::default().wait(on_a_worker), Job::default().wait(async { panic!("on the caller") })];
        for failure in failures {
            assert_eq!(failure.unwrap_err().condition(), "INTERNAL_ERROR");
        }
        assert!(
            session
                .sql("SELECT sum(id) FROM range(1000000)")
                .unwrap()
                .show(1, 0, false)
                .unwrap()
                .contains("499999500000")
        );
    }

    #[test]
    fn cancelling_ends_a_query_that_would_not_end() {
        let job = Job::default();
        let frame = Engine::new([])
            .unwrap()
            .session()
            .under(&job)
            .sql("SELECT max(id % 7) FROM range(1000000000000000)")
            .unwrap();
        let running = std::thread::spawn(move || frame.show(1, 0, false));
        std::thread::sleep(std::time::Duration::from_millis(50));
        job.cancel();
        assert_eq!(running.join().unwrap().unwrap_err().condition(), "OPERATION_CANCELED");
    }
}
