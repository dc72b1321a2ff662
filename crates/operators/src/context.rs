//! Whose work a thread is doing. Work that is spawned belongs to the job that spawned it.

use std::cell::RefCell;
use std::sync::Arc;

use firesteel_events::{Label, Trace};
use firesteel_types::Settings;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// A job's claim on the cores. Pools share the cores, and a pool's jobs share what it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub pool: u64,
    pub weight: u32,
    /// The cores that the pool gets before any other gets more than its own.
    pub min_share: u32,
    /// Whether the pool's oldest job takes all that it can use.
    pub fifo: bool,
    /// Older jobs have lower numbers.
    pub job: u64,
}

impl Default for Share {
    fn default() -> Self {
        Self { pool: 0, weight: 1, min_share: 0, fifo: false, job: 0 }
    }
}

/// What users' code says besides its rows, such as what it added to accumulators. Clones share the list.
#[derive(Clone, Debug, Default)]
pub struct Reports(Arc<Mutex<Vec<Vec<u8>>>>);

impl Reports {
    pub fn add(&self, report: Vec<u8>) {
        self.0.lock().push(report);
    }

    pub fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock())
    }
}

#[derive(Clone, Debug, Default)]
pub struct JobContext {
    pub share: Share,
    pub settings: Option<Arc<Settings>>,
    pub reports: Reports,
    /// On an executor, how many times the task was started before.
    pub attempt: u32,
    pub label: Label,
    /// Lets the web UI cancel it.
    pub cancellation: CancellationToken,
    /// Where the stages of the plan that is running are noted.
    pub trace: Option<Arc<Trace>>,
}

thread_local! {
    static CURRENT: RefCell<Arc<JobContext>> = RefCell::default();
}

impl JobContext {
    pub fn current() -> Arc<Self> {
        CURRENT.with_borrow(Arc::clone)
    }

    /// Does `work` on this thread as part of the job.
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Leave(Arc<JobContext>);
        impl Drop for Leave {
            fn drop(&mut self) {
                CURRENT.set(self.0.clone());
            }
        }
        let _leave = Leave(CURRENT.replace(self.clone()));
        work()
    }
}
