//! A session's warm workers.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_types::Result;
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::error::TryRecvError;

use crate::worker::{Tag, Worker};

/// How long an abandoned task may take to end by itself, which is cheaper than starting a new worker.
const GRACE: Duration = Duration::from_millis(300);
/// A pipeline of several functions needs a worker for each, on every core.
const IDLE_PER_CORE: usize = 4;

pub struct Pool {
    python: OsString,
    pub(crate) cores: usize,
    idle: Mutex<Vec<Worker>>,
    /// Held by tasks that wait for nothing but their worker.
    pub(crate) busy_cores: Semaphore,
    lease_file: Mutex<Option<TempPath>>,
}

impl Pool {
    /// Starts no worker until one is needed.
    pub fn new(python: OsString, cores: usize) -> Arc<Self> {
        Arc::new(Self {
            python,
            cores,
            idle: Mutex::default(),
            busy_cores: Semaphore::new(cores),
            lease_file: Mutex::default(),
        })
    }

    /// An empty file that lasts as long as the pool, so that executors can tell when to stop its workers there.
    pub(crate) fn lease_file(&self) -> Result<PathBuf> {
        let mut known = self.lease_file.lock();
        let make = || NamedTempFile::with_prefix("firesteel-session-").map(NamedTempFile::into_temp_path);
        let file = known.take().map_or_else(make, Ok)?;
        Ok(known.insert(file).to_path_buf())
    }

    pub(crate) fn lease(self: &Arc<Self>) -> Result<Lease> {
        let warm =
            std::iter::from_fn(|| self.idle.lock().pop()).find_map(|mut worker| worker.is_alive().then_some(worker));
        let worker = warm.map_or_else(|| Worker::start(&self.python), Ok)?;
        Ok(Lease { pool: self.clone(), worker: Some(worker), opened: false, input_ended: false, output_ended: false })
    }

    fn take_back(&self, worker: Worker) {
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_PER_CORE * self.cores {
            idle.push(worker);
        }
    }
}

/// A worker in a task. It can be used again once both sides have sent their end.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    pub worker: Option<Worker>,
    pub opened: bool,
    pub input_ended: bool,
    pub output_ended: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut worker) = self.worker.take().filter(|_| self.opened) else { return };
        let (mut input_ended, mut output_ended) = (self.input_ended, self.output_ended);
        input_ended = input_ended || worker.to.try_send((Tag::End, Vec::new())).is_ok();
        if input_ended && output_ended {
            return self.pool.take_back(worker);
        }
        let (pool, deadline) = (Arc::downgrade(&self.pool), Instant::now() + GRACE);
        let _ = std::thread::Builder::new().name("python-drain".into()).spawn(move || {
            while !(input_ended && output_ended) {
                input_ended = input_ended || worker.to.try_send((Tag::End, Vec::new())).is_ok();
                match worker.from.try_recv() {
                    _ if Instant::now() > deadline => return,
                    Ok((tag, _)) => output_ended |= tag != Tag::Batch,
                    Err(TryRecvError::Empty) => std::thread::sleep(Duration::from_millis(1)),
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            if let Some(pool) = pool.upgrade() {
                pool.take_back(worker);
            }
        });
    }
}
