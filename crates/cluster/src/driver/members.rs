//! The executors that have joined, and how many tasks each job has on each.
//!
//! A job may have as many tasks on an executor as that has cores, whatever other jobs have there. The executor
//! divides its time among them by their pools, as an embedded engine does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::protocol::{Id, Peer, Profile};

const SILENCE_LIMIT: Duration = Duration::from_secs(6);

pub(crate) struct Member {
    pub id: Id,
    pub profile: Profile,
    pub lost: CancellationToken,
    /// As of its last beat.
    pub load: Mutex<firesteel_events::Executor>,
    last_heard: Mutex<Instant>,
    last_busy: Mutex<Instant>,
    is_leaving: AtomicBool,
    /// By job.
    running: Mutex<HashMap<u64, usize>>,
}

impl Member {
    pub fn peer(&self) -> Peer {
        Peer::Executor(self.profile.address)
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    pub fn hear(&self) {
        *self.last_heard.lock() = Instant::now();
    }

    pub fn is_silent(&self) -> bool {
        self.last_heard.lock().elapsed() > SILENCE_LIMIT
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    pub fn takes_work(&self) -> bool {
        !self.is_lost() && !self.is_leaving()
    }

    /// Since its last task ended, or since it joined.
    pub fn idle_for(&self) -> Duration {
        self.last_busy.lock().elapsed()
    }

    pub fn tasks(&self) -> usize {
        self.running.lock().values().sum()
    }
}

#[derive(Default)]
pub(crate) struct Members {
    joined: Mutex<Vec<Arc<Member>>>,
    /// Signalled when an executor comes or goes, or a task ends.
    changes: watch::Sender<()>,
}

/// A task's place on an executor.
pub(crate) struct Slot {
    pub member: Arc<Member>,
    job: u64,
    changes: watch::Sender<()>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        *self.member.last_busy.lock() = Instant::now();
        self.member.running.lock().retain(|job, tasks| {
            *tasks -= usize::from(*job == self.job);
            *tasks > 0
        });
        self.changes.send_replace(());
    }
}

impl Members {
    pub fn add(&self, id: Id, profile: Profile) {
        self.joined.lock().push(Arc::new(Member {
            id,
            profile,
            lost: CancellationToken::new(),
            load: Mutex::default(),
            last_heard: Mutex::new(Instant::now()),
            last_busy: Mutex::new(Instant::now()),
            is_leaving: AtomicBool::new(false),
            running: Mutex::default(),
        }));
        self.changes.send_replace(());
    }

    /// False if it was gone already.
    pub fn remove(&self, member: &Member) -> bool {
        let was_there = self.joined.lock().extract_if(.., |known| known.id == member.id).count() > 0;
        member.lost.cancel();
        self.changes.send_replace(());
        was_there
    }

    pub fn stop_using(&self, member: &Member) {
        member.is_leaving.store(true, Relaxed);
        self.changes.send_replace(());
    }

    pub fn all(&self) -> Vec<Arc<Member>> {
        self.joined.lock().clone()
    }

    pub fn find(&self, test: impl Fn(&Member) -> bool) -> Option<Arc<Member>> {
        self.joined.lock().iter().find(|member| test(member)).cloned()
    }

    /// Those that could take another task of the job, the least busy first.
    pub fn free_for(&self, job: u64) -> Vec<Arc<Member>> {
        let mut members = self.all();
        members
            .retain(|it| it.takes_work() && it.running.lock().get(&job).is_none_or(|tasks| *tasks < it.profile.cores));
        members.sort_by_cached_key(|member| 1024 * member.tasks() / member.profile.cores);
        members
    }

    pub fn occupy(&self, member: &Arc<Member>, job: u64) -> Slot {
        *member.running.lock().entry(job).or_default() += 1;
        Slot { member: member.clone(), job, changes: self.changes.clone() }
    }

    pub fn note_change(&self) {
        self.changes.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
