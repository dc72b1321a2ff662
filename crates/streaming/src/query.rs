//! A running query as others see it: its status, its progress, and the ways to wait for it and to stop it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_logical::Logical;
use firesteel_operators::Partitions;
use firesteel_types::{Error, Result, error};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Host;

const KEPT_PROGRESS: usize = 100;
/// How often a caller that waits is asked whether it still wants to.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Status {
    pub message: &'static str,
    pub has_data: bool,
    pub is_triggered: bool,
    pub is_active: bool,
    pub failure: Option<Error>,
}

pub(crate) struct Shared {
    pub status: Status,
    progress: VecDeque<Arc<str>>,
    /// The last batch's.
    pub plan: Option<Logical>,
    pub is_stopping: bool,
    /// Counts calls of [`Query::process_all_available`].
    pub asked: u64,
    /// The calls up to this one came before a look at the sources that found nothing to do.
    pub served: u64,
    /// Let go of at the end, so that a query that has ended keeps nothing alive.
    host: Option<Arc<dyn Host>>,
}

pub struct Query {
    pub id: String,
    pub run_id: String,
    pub name: Option<String>,
    /// The event for listeners, as JSON.
    pub started: String,
    shared: Mutex<Shared>,
    changed: Condvar,
}

/// Waits until `is_done`, and tells whether that came in time. An error of `check` ends the wait.
pub(crate) fn wait_until<T>(
    changed: &Condvar,
    state: &mut MutexGuard<T>,
    limit: Option<Duration>,
    check: &dyn Fn() -> Result<()>,
    is_done: impl Fn(&T) -> bool,
) -> Result<bool> {
    let started = Instant::now();
    while !is_done(state) {
        check()?;
        match limit.map_or(PATIENCE, |limit| limit.saturating_sub(started.elapsed())) {
            Duration::ZERO => return Ok(false),
            left => changed.wait_for(state, left.min(PATIENCE)),
        };
    }
    Ok(true)
}

impl Query {
    pub(crate) fn new(id: String, name: Option<String>, host: Arc<dyn Host>) -> Self {
        let run_id = uuid::Uuid::new_v4().to_string();
        let timestamp = crate::progress::instant(crate::progress::now());
        let started =
            serde_json::json!({"id": id, "runId": run_id, "name": name, "timestamp": timestamp, "jobTags": []})
                .to_string();
        let status = Status {
            message: "Initializing sources",
            has_data: false,
            is_triggered: false,
            is_active: true,
            failure: None,
        };
        let shared = Shared {
            status,
            progress: VecDeque::new(),
            plan: None,
            is_stopping: false,
            asked: 0,
            served: 0,
            host: Some(host),
        };
        Self { id, run_id, name, started, shared: Mutex::new(shared), changed: Condvar::new() }
    }

    pub fn status(&self) -> Status {
        self.shared.lock().status.clone()
    }

    /// As JSON, the oldest first.
    pub fn recent_progress(&self) -> Vec<Arc<str>> {
        self.shared.lock().progress.iter().cloned().collect()
    }

    pub fn explain(&self, extended: bool) -> Result<String> {
        let Some((plan, host)) = self.peek(|shared| shared.plan.clone().zip(shared.host.clone())) else {
            return Ok("No physical plan. Waiting for data.".into());
        };
        let logical = if extended { format!("== Optimized Logical Plan ==\n{plan}\n") } else { String::new() };
        Ok(logical + "== Physical Plan ==\n" + &host.runtime().prepare(&plan, Partitions::Any)?.describe())
    }

    /// Tells whether it ended in time, or gives the error that ended it.
    pub fn await_termination(&self, limit: Option<Duration>, check: &dyn Fn() -> Result<()>) -> Result<bool> {
        let mut shared = self.shared.lock();
        let has_ended = wait_until(&self.changed, &mut shared, limit, check, |shared| !shared.status.is_active)?;
        shared.status.failure.clone().map_or(Ok(has_ended), Err)
    }

    /// Returns when all that the sources had at the call is committed.
    pub fn process_all_available(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut shared = self.shared.lock();
        shared.asked += 1;
        let ticket = shared.asked;
        self.changed.notify_all();
        wait_until(&self.changed, &mut shared, None, check, |shared| {
            shared.served >= ticket || !shared.status.is_active
        })?;
        shared.status.failure.clone().map_or(Ok(()), Err)
    }

    /// Returns when it has ended. A batch that is under way is abandoned, and runs again at the next start.
    pub fn stop(&self) {
        self.update(|shared| {
            shared.is_stopping = true;
            shared.host.as_ref().inspect(|host| host.cancel());
        });
        self.changed.wait_while(&mut self.shared.lock(), |shared| shared.status.is_active);
    }

    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Shared) -> T) -> T {
        look(&self.shared.lock())
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Shared)) {
        change(&mut self.shared.lock());
        self.changed.notify_all();
    }

    pub(crate) fn add_progress(&self, progress: Arc<str>) {
        let kept = &mut self.shared.lock().progress;
        kept.push_back(progress);
        kept.drain(..kept.len().saturating_sub(KEPT_PROGRESS));
    }

    /// Sleeps, unless the query is stopped or `wakes` holds.
    pub(crate) fn pause(&self, time: Duration, wakes: impl Fn(&Shared) -> bool) {
        self.changed.wait_while_for(&mut self.shared.lock(), |shared| !shared.is_stopping && !wakes(shared), time);
    }

    /// The error that users see for this outcome. Whatever a stop broke off is no failure.
    pub(crate) fn failure_of(&self, outcome: Result<()>) -> Option<Error> {
        let cause = outcome.err().filter(|_| !self.peek(|shared| shared.is_stopping))?;
        Some(error!(
            Execution,
            "STREAM_FAILED", "Query [id = {}, runId = {}] terminated with exception: {cause}", self.id, self.run_id
        ))
    }

    pub(crate) fn end(&self, failure: Option<Error>) {
        let message = if failure.is_some() { "Terminated with exception" } else { "Stopped" };
        self.update(|shared| {
            shared.status = Status { message, has_data: false, is_triggered: false, is_active: false, failure };
            (shared.host, shared.plan) = (None, None);
        });
    }
}
