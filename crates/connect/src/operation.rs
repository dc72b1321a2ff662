//! One execution, and the buffer of responses that lets a client reattach to it.
//!
//! The producer waits while too much is unsent, so a slow client holds the query back and not the memory. What was
//! sent stays until the client releases it or newer responses push it out. Responses are numbered from 0.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use firesteel::Job;
use firesteel_types::{Result, bail};
use parking_lot::{Condvar, Mutex};
use prost::Message;

use crate::proto::ExecutePlanResponse;
use crate::service::Caller;

const UNSENT_BYTES: usize = 8 << 20;
const RETRY_BYTES: usize = 16 << 20;
const POLL: Duration = Duration::from_millis(100);
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

pub(crate) fn response_id(number: usize) -> String {
    uuid::Uuid::from_u128(number as u128).to_string()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

pub(crate) struct Operation {
    pub job: Job,
    pub tags: Vec<String>,
    /// A server that stops waits until the client has released it.
    _admission: Option<firesteel::Admission>,
    buffer: Mutex<Buffer>,
    changed: Condvar,
}

#[derive(Default)]
struct Buffer {
    responses: VecDeque<Bytes>,
    /// The number of the first response that is still kept.
    first: usize,
    /// How many of the kept responses have been sent.
    sent: usize,
    outcome: Option<Result<()>>,
    /// Counts attachments: only the latest one is served.
    listener: u64,
    detached_at: Option<Instant>,
}

impl Buffer {
    fn bytes(&self, range: impl std::ops::RangeBounds<usize>) -> usize {
        self.responses.range(range).map(Bytes::len).sum()
    }

    fn add(&mut self, response: ExecutePlanResponse) {
        let response_id = response_id(self.first + self.responses.len());
        self.responses.push_back(ExecutePlanResponse { response_id, ..response }.encode_to_vec().into());
    }

    fn forget_first(&mut self) {
        self.responses.pop_front();
        self.first += 1;
        self.sent -= 1;
    }
}

impl Operation {
    pub fn new(job: Job, tags: Vec<String>, admission: Option<firesteel::Admission>) -> Self {
        Self { job, tags, _admission: admission, buffer: Mutex::default(), changed: Condvar::new() }
    }

    pub fn push(&self, response: ExecutePlanResponse) -> Result<()> {
        let mut buffer = self.buffer.lock();
        while buffer.bytes(buffer.sent..) > UNSENT_BYTES && !self.job.is_cancelled() {
            self.changed.wait_for(&mut buffer, POLL);
        }
        self.job.check()?;
        buffer.add(response);
        self.changed.notify_all();
        Ok(())
    }

    pub fn finish(&self, outcome: Result<()>) {
        self.buffer.lock().outcome = Some(outcome);
        self.changed.notify_all();
    }

    /// Sends the responses from this number on, until the end, the caller's going or another attachment.
    /// When there has been nothing to send for a while, it sends `progress`.
    pub fn attach(
        &self,
        from: usize,
        caller: &mut dyn Caller,
        progress: &dyn Fn() -> Option<ExecutePlanResponse>,
    ) -> Result<()> {
        let mut buffer = self.buffer.lock();
        if !(buffer.first..=buffer.first + buffer.responses.len()).contains(&from) {
            bail!(
                Execution,
                "INVALID_CURSOR.POSITION_NOT_AVAILABLE",
                "The results from this position are no longer kept."
            );
        }
        buffer.listener += 1;
        (buffer.sent, buffer.detached_at) = (from - buffer.first, None);
        let (listener, mut quiet_since) = (buffer.listener, Instant::now());
        let outcome = loop {
            if buffer.listener != listener {
                bail!(Execution, "INVALID_CURSOR.DISCONNECTED", "Another call has attached to this operation.");
            } else if caller.job().is_cancelled() {
                break Ok(());
            } else if let Some(response) = buffer.responses.get(buffer.sent).cloned() {
                buffer.sent += 1;
                while buffer.sent > 1 && buffer.bytes(..buffer.sent) > RETRY_BYTES {
                    buffer.forget_first();
                }
                self.changed.notify_all();
                if parking_lot::MutexGuard::unlocked(&mut buffer, || {
                    caller.send(response).and_then(|()| caller.flush())
                })
                .is_err()
                {
                    break Ok(());
                }
            } else if let Some(outcome) = &buffer.outcome {
                break outcome.clone();
            } else if quiet_since.elapsed() >= PROGRESS_PERIOD {
                quiet_since = Instant::now();
                progress().into_iter().for_each(|response| buffer.add(response));
            } else {
                self.changed.wait_for(&mut buffer, POLL);
            }
        };
        if buffer.listener == listener {
            buffer.detached_at = Some(Instant::now());
        }
        outcome
    }

    pub fn release_through(&self, last: usize) {
        let mut buffer = self.buffer.lock();
        while buffer.first <= last && buffer.sent > 0 {
            buffer.forget_first();
        }
    }

    pub fn detached_for(&self) -> Option<Duration> {
        self.buffer.lock().detached_at.map(|since| since.elapsed())
    }

    pub fn phase(&self) -> Phase {
        match &self.buffer.lock().outcome {
            Some(Ok(())) => Phase::Succeeded,
            _ if self.job.is_cancelled() => Phase::Cancelled,
            Some(Err(_)) => Phase::Failed,
            None => Phase::Running,
        }
    }

    /// Cancels it, and tells how it ended.
    pub fn abandon(&self) -> Phase {
        let phase = self.phase();
        self.job.cancel();
        if phase == Phase::Running { Phase::Cancelled } else { phase }
    }
}
