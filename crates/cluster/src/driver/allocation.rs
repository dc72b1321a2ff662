//! Keeps as many executors as the application should have, by asking a cluster manager for them.
//!
//! An executor that ends is replaced. Between the least and the most, the count doubles its step while tasks wait, and
//! falls as executors go idle. One that holds cached partitions, or outputs that a stage may still read, is not idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use firesteel_operators::io_runtime;
use firesteel_types::{Error, Result, error};
use parking_lot::Mutex;

use super::kept::Placement;
use super::{Driver, Member, Stage};

const PERIOD: Duration = Duration::from_millis(100);
/// How long a manager may fail to answer before queries that wait for executors hear of it.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);
/// How long nothing is asked for, after too many executors in a row failed to start.
const REST: Duration = Duration::from_secs(30);

/// Whatever starts executors for one driver. Dropping it ends them all. Calls block.
pub trait Manager: Send {
    /// Asks for at most this many more, and gives the names under which they will join.
    fn request(&mut self, count: usize) -> Result<Vec<String>>;
    fn release(&mut self, name: &str) -> Result<()>;
    /// Those of these that will never join again, each with the reason.
    fn ended(&mut self, names: &[&str]) -> Result<Vec<(String, String)>>;
    /// Called in each round, for a manager that would otherwise take the driver for dead.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }
    /// The time to leave between two rounds of calls.
    fn pace(&self) -> Duration;
}

#[derive(Clone, Debug)]
pub struct Allocation {
    pub least: usize,
    pub initial: usize,
    pub most: usize,
    /// Of each executor.
    pub cores: usize,
    /// How long tasks wait before more executors are asked for.
    pub backlog_limit: Duration,
    pub idle_limit: Duration,
    /// The same for an executor with cached partitions, and for one with outputs. By default there is none.
    pub cached_idle_limit: Option<Duration>,
    pub output_idle_limit: Option<Duration>,
    /// How many in a row may end before they have joined.
    pub most_failures: usize,
    /// How many the start waits for, and for how long at most.
    pub awaited: (usize, Duration),
}

/// What dispatching and allocation tell each other.
#[derive(Default)]
pub(crate) struct Demand {
    waiting: AtomicUsize,
    /// Why no executor is to be expected.
    famine: Mutex<Option<Error>>,
}

/// One stage's part of the tasks that wait.
pub(super) struct Backlog<'a>(&'a Demand, usize);

impl Demand {
    pub(super) fn backlog(&self) -> Backlog<'_> {
        Backlog(self, 0)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.famine.lock().clone().map_or(Ok(()), Err)
    }
}

impl Backlog<'_> {
    pub fn set(&mut self, tasks: usize) {
        self.0.waiting.fetch_add(tasks, Relaxed);
        self.0.waiting.fetch_sub(std::mem::replace(&mut self.1, tasks), Relaxed);
    }
}

impl Drop for Backlog<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct Asked {
    name: String,
    at: Instant,
    has_joined: bool,
    is_surplus: bool,
}

struct Keeper {
    driver: Arc<Driver>,
    manager: Box<dyn Manager>,
    rules: Allocation,
    asked: Vec<Asked>,
    target: usize,
    /// Since when tasks have waited without the target's growing, and by how much it grows next.
    backlog: Option<(Instant, usize)>,
    failures: usize,
    not_before: Instant,
    outage_began: Option<Instant>,
}

/// Dropping it ends the executors.
pub struct Allocator(Mutex<Option<(Sender<()>, JoinHandle<()>)>>);

impl Allocator {
    pub fn start(driver: &Arc<Driver>, manager: Box<dyn Manager>, rules: Allocation) -> Result<Self> {
        let ((awaited, patience), began) = (rules.awaited, Instant::now());
        let mut keeper = Keeper {
            driver: driver.clone(),
            manager,
            asked: Vec::new(),
            target: rules.initial,
            backlog: None,
            failures: 0,
            not_before: began,
            outage_began: None,
            rules,
        };
        keeper.call_manager()?;
        let (stop, stopped) = channel();
        let thread = std::thread::Builder::new().name("allocation".into()).spawn(move || keeper.run(&stopped))?;
        let allocator = Self(Mutex::new(Some((stop, thread))));
        while driver.executors() < awaited && began.elapsed() < patience {
            driver.demand.check()?;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(allocator)
    }

    pub fn stop(&self) {
        if let Some((stop, thread)) = self.0.lock().take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Keeper {
    fn run(mut self, stopped: &Receiver<()>) {
        while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            self.note_arrivals();
            let needed = self.follow_backlog();
            if Instant::now() < self.not_before {
                continue;
            }
            // Queries must wait again after a rest, or there would be no backlog to ask for executors by.
            if self.outage_began.is_none() {
                *self.driver.demand.famine.lock() = None;
            }
            self.retire_idle(needed);
            match (self.call_manager(), self.outage_began) {
                (Ok(()), _) => self.outage_began = None,
                (Err(failure), None) => {
                    tracing::warn!("{} It will be tried again.", failure.message());
                    self.outage_began = Some(Instant::now());
                }
                (Err(failure), Some(began)) if began.elapsed() > OUTAGE_LIMIT => self.starve(failure),
                (Err(_), Some(_)) => {}
            }
        }
        self.driver.stop();
    }

    fn member(&self, name: &str) -> Option<Arc<Member>> {
        self.driver.members.find(|member| member.profile.name.as_deref() == Some(name))
    }

    fn starve(&self, reason: Error) {
        *self.driver.demand.famine.lock() = Some(reason);
        self.driver.members.note_change();
    }

    fn note_arrivals(&mut self) {
        for index in 0..self.asked.len() {
            if !self.asked[index].has_joined && self.member(&self.asked[index].name).is_some() {
                (self.asked[index].has_joined, self.failures, *self.driver.demand.famine.lock()) = (true, 0, None);
            }
        }
    }

    /// Gives how many executors the tasks could use.
    fn follow_backlog(&mut self) -> usize {
        let (waiting, members) = (self.driver.demand.waiting.load(Relaxed), self.driver.members.all());
        let tasks = waiting + members.iter().map(|member| member.tasks()).sum::<usize>();
        let needed = tasks.div_ceil(self.rules.cores).clamp(self.rules.least, self.rules.most);
        self.backlog = self.backlog.or_else(|| Some((Instant::now(), 1))).filter(|_| waiting > 0);
        if let Some((since, step)) = self.backlog
            && since.elapsed() >= self.rules.backlog_limit
            && self.target < needed
        {
            self.target = needed.min(self.target + step);
            self.backlog = Some((Instant::now(), step.saturating_mul(2).min(self.rules.most)));
        }
        needed
    }

    fn retire_idle(&mut self, needed: usize) {
        let mut kept = self.asked.iter().filter(|asked| !asked.is_surplus).count();
        // What has not even been asked for yet goes first.
        self.target = self.target.min(kept.max(needed));
        for index in (0..self.asked.len()).rev() {
            if kept > needed && !self.asked[index].is_surplus && self.is_idle(&self.asked[index]) {
                self.member(&self.asked[index].name).inspect(|member| self.driver.members.stop_using(member));
                (self.asked[index].is_surplus, kept) = (true, kept - 1);
                self.target = self.target.min(kept);
            }
        }
    }

    fn is_idle(&self, asked: &Asked) -> bool {
        let Some(member) = self.member(&asked.name) else {
            return asked.at.elapsed() >= self.rules.idle_limit;
        };
        let (idle, registry) = (member.idle_for(), &self.driver.registry);
        let is_past = |limit: Option<Duration>| limit.is_some_and(|limit| idle >= limit);
        let has_blocks = || registry.all::<Placement>().iter().any(|placement| placement.is_held_by(&member));
        let has_outputs = || registry.all::<Stage>().iter().any(|stage| stage.is_held_by(&member));
        member.tasks() == 0
            && idle >= self.rules.idle_limit
            && (is_past(self.rules.cached_idle_limit) || !has_blocks())
            && (is_past(self.rules.output_idle_limit) || !has_outputs())
    }

    fn call_manager(&mut self) -> Result<()> {
        self.not_before = Instant::now() + self.manager.pace();
        self.manager.keep_alive()?;
        while let Some(index) = self.asked.iter().position(|asked| asked.is_surplus) {
            if let Some(member) = self.member(&self.asked[index].name) {
                io_runtime()?.block_on(self.driver.hand_over(&member));
            }
            self.manager.release(&self.asked[index].name)?;
            self.asked.remove(index);
        }
        self.forget_ended()?;
        if self.failures >= self.rules.most_failures {
            (self.failures, self.not_before) = (0, Instant::now() + REST);
        } else if let Some(lacking @ 1..) = self.target.checked_sub(self.asked.len()) {
            let names = self.manager.request(lacking)?;
            let asked = |name| Asked { name, at: Instant::now(), has_joined: false, is_surplus: false };
            self.asked.extend(names.into_iter().map(asked));
        }
        Ok(())
    }

    fn forget_ended(&mut self) -> Result<()> {
        let names = self.asked.iter().map(|asked| asked.name.as_str());
        let absent: Vec<_> = names.filter(|name| self.member(name).is_none()).collect();
        let ended = if absent.is_empty() { Vec::new() } else { self.manager.ended(&absent)? };
        for (name, reason) in ended {
            let gone = self.asked.extract_if(.., |asked| asked.name == name);
            self.failures += gone.filter(|asked| !asked.has_joined).count();
            if self.failures >= self.rules.most_failures {
                let (count, condition) = (self.failures, "EXECUTORS_FAILED_TO_START");
                self.starve(error!(
                    Execution,
                    condition, "{count} executors did not start. The last, {name}: {reason}"
                ));
            }
        }
        Ok(())
    }
}
