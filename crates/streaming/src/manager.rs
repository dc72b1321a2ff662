//! A session's queries, and those who listen to them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use firesteel_types::{Error, Result, bail, internal};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use crate::query::wait_until;
use crate::runner::Runner;
use crate::{Definition, Query};

/// A listener that is this far behind misses events, so that it can hold up no query.
const WAITING_EVENTS: usize = 10_000;
/// How many queries that have ended can still be asked about.
const KEPT_ENDED: usize = 1000;
const STACK_BYTES: usize = 256 << 20;

/// Each holds its JSON.
#[derive(Clone, Debug)]
pub enum Event {
    Progress(String),
    Idle(String),
    Terminated(String),
}

#[derive(Default)]
struct Known {
    queries: Vec<Arc<Query>>,
    /// How queries have ended since the last reset. A failure outranks a later stop.
    ending: Option<Option<Error>>,
    listeners: Vec<SyncSender<Event>>,
}

#[derive(Default)]
pub struct Queries {
    known: Mutex<Known>,
    changed: Condvar,
    /// Held while one starts, so that two cannot take one name.
    starting: Mutex<()>,
}

impl Queries {
    /// Checks and plans the query here, and runs it on a thread of its own.
    pub fn start(self: &Arc<Self>, definition: Definition) -> Result<Arc<Query>> {
        let _starting = self.starting.lock();
        if let Some(name) =
            definition.name.as_ref().filter(|name| self.active().iter().any(|query| query.name.as_ref() == Some(name)))
        {
            bail!(
                IllegalArgument,
                "STREAMING_QUERY_NAME_IN_USE",
                "A query named `{name}` is already active in this session."
            );
        }
        let runner = Runner::new(definition, self.clone())?;
        let (query, manager) = (runner.query.clone(), self.clone());
        let mut known = self.known.lock();
        let own = query.clone();
        std::thread::Builder::new().name("stream".into()).stack_size(STACK_BYTES).spawn(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runner.run()));
            manager.end(&own, outcome.unwrap_or_else(|_| Err(internal!("The query hit a bug in Firesteel."))));
        })?;
        let mut excess = known.queries.len().saturating_sub(KEPT_ENDED);
        known.queries.retain(|old| {
            excess == 0 || old.status().is_active || {
                excess -= 1;
                false
            }
        });
        known.queries.push(query.clone());
        Ok(query)
    }

    fn end(&self, query: &Query, outcome: Result<()>) {
        let condition = outcome.as_ref().err().map(|cause| cause.condition().to_owned());
        let failure = query.failure_of(outcome);
        let (exception, condition) = failure.as_ref().map(Error::to_string).zip(condition).unzip();
        let event =
            json!({"id": query.id, "runId": query.run_id, "exception": exception, "errorClassOnException": condition});
        self.post(Event::Terminated(event.to_string()));
        let mut known = self.known.lock();
        known.ending = Some(failure.clone().or(known.ending.take().flatten()));
        query.end(failure);
        self.changed.notify_all();
    }

    pub fn active(&self) -> Vec<Arc<Query>> {
        self.known.lock().queries.iter().filter(|query| query.status().is_active).cloned().collect()
    }

    pub fn find(&self, run_id: &str) -> Option<Arc<Query>> {
        self.known.lock().queries.iter().find(|query| query.run_id == run_id).cloned()
    }

    /// Tells whether any query has ended since the last reset, or gives the error that ended one.
    pub fn await_any(&self, limit: Option<Duration>, check: &dyn Fn() -> Result<()>) -> Result<bool> {
        let mut known = self.known.lock();
        let has_ended = wait_until(&self.changed, &mut known, limit, check, |known| known.ending.is_some())?;
        known.ending.clone().flatten().map_or(Ok(has_ended), Err)
    }

    pub fn reset_ended(&self) {
        self.known.lock().ending = None;
    }

    pub fn listen(&self) -> Receiver<Event> {
        let (sender, receiver) = sync_channel(WAITING_EVENTS);
        self.known.lock().listeners.push(sender);
        receiver
    }

    /// Each listener still gets the events that wait for it.
    pub fn dismiss_listeners(&self) {
        self.known.lock().listeners.clear();
    }

    pub(crate) fn post(&self, event: Event) {
        let is_there = |listener: &SyncSender<Event>| {
            !matches!(listener.try_send(event.clone()), Err(TrySendError::Disconnected(_)))
        };
        self.known.lock().listeners.retain(is_there);
    }

    pub fn stop_all(&self) {
        self.active().iter().for_each(|query| query.stop());
        self.dismiss_listeners();
    }
}
