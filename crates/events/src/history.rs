//! The events so far, folded. It keeps a bounded number of jobs and batches, and totals of all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use crate::{Application, Event, Holdings, Job, Outcome};

const KEPT_JOBS: usize = 1000;
/// Jobs shorter than this make room first, so that a stream's batches do not push out a slow query.
const QUICK_JOB: u64 = 1_000_000;
const KEPT_SLOW_JOBS: usize = KEPT_JOBS / 2;
const KEPT_BATCHES: usize = 1000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub tasks: u64,
    pub failed_tasks: u64,
    pub work: u64,
    pub spilled_bytes: u64,
    pub shuffled_bytes: u64,
    pub stream_batches: u64,
    pub stream_rows: u64,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub application: Application,
    pub ended: Option<u64>,
    pub jobs: BTreeMap<u64, Arc<Job>>,
    pub holdings: Holdings,
    pub batches: VecDeque<Arc<serde_json::Value>>,
    /// Of jobs that have ended.
    pub totals: Totals,
}

impl History {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::ApplicationStarted(application) => self.application = application,
            Event::Job(job) => self.note(job),
            Event::Holdings(holdings) => self.holdings = holdings,
            Event::StreamBatch(progress) => {
                self.totals.stream_batches += 1;
                self.totals.stream_rows += progress["numInputRows"].as_u64().unwrap_or(0);
                self.batches.push_back(Arc::new(progress));
                self.batches.drain(..self.batches.len().saturating_sub(KEPT_BATCHES));
            }
            Event::ApplicationEnded(moment) => self.ended = Some(moment),
        }
    }

    fn note(&mut self, job: Arc<Job>) {
        let totals = &mut self.totals;
        if job.outcome != Outcome::Running {
            totals.succeeded += u64::from(job.outcome == Outcome::Succeeded);
            totals.cancelled += u64::from(job.outcome == Outcome::Cancelled);
            totals.failed += u64::from(matches!(job.outcome, Outcome::Failed(_)));
            totals.tasks += job.count_tasks(|stage| stage.tasks_done) as u64;
            totals.failed_tasks += job.count_tasks(|stage| stage.tasks_failed) as u64;
            totals.work += job.work();
            totals.spilled_bytes += job.operators().map(|operator| operator.spilled_bytes).sum::<u64>();
            totals.shuffled_bytes += job.stages.iter().map(|stage| stage.shuffled_bytes).sum::<u64>();
        }
        self.jobs.insert(job.id, job);
        if self.jobs.len() > KEPT_JOBS {
            let mut oldest = self.jobs.values().filter(|job| job.ended.is_some()).take(KEPT_SLOW_JOBS);
            let gone = oldest.clone().find(|job| job.duration() < QUICK_JOB).or_else(|| oldest.next());
            gone.map(|job| job.id).and_then(|id| self.jobs.remove(&id));
        }
    }
}
