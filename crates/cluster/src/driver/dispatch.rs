//! Hands a stage's tasks to executors: where their rows are if that takes only a short wait, and again if they fail.

use std::sync::Arc;
use std::time::Duration;

use firesteel_operators::JobContext;
use firesteel_types::{Error, ErrorClass, Result, error};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::members::Slot;
use super::watch::Watch;
use super::{Driver, Kept, Member, Stage};
use crate::net::{UNREACHABLE, with_network};
use crate::protocol::{Done, Id, OutputId, Request, Task};
use crate::store::FETCH_FAILED;
use crate::torrent::Parcel;

/// Before a task that met a storage error is run again. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const QUIET_WAIT: Duration = Duration::from_secs(15);

/// What a partition has to be near.
#[derive(Clone, Default)]
pub(crate) enum Place {
    #[default]
    Anywhere,
    Output(Arc<Stage>, usize),
    Kept(Arc<Kept>, usize),
    /// A routine's home, and the partition.
    Home(u64, usize),
}

impl Place {
    pub(super) fn holders(&self, driver: &Driver) -> Vec<Arc<Member>> {
        let mut holders = match self {
            Self::Anywhere => Vec::new(),
            Self::Output(stage, partition) => Vec::from_iter(stage.output(*partition).and_then(|output| output.holder)),
            Self::Kept(dataset, partition) => dataset.places(*partition),
            Self::Home(home, partition) => {
                // The executor that ranks highest for a partition stays so while others come and go.
                let rank = |member: &Arc<Member>| {
                    std::hash::BuildHasher::hash_one(
                        &foldhash::quality::FixedState::default(),
                        (home, partition, member.id),
                    )
                };
                Vec::from_iter(driver.members.all().into_iter().filter(|member| member.takes_work()).max_by_key(rank))
            }
        };
        holders.retain(|member| member.takes_work());
        holders
    }
}

struct Pending {
    partition: usize,
    holders: Vec<Arc<Member>>,
    failures: u32,
    not_before: Instant,
}

type Ended = (Pending, OutputId, Slot, Result<Done>);

pub(super) struct Dispatch<'a> {
    stage: &'a Stage,
    plan: &'a Parcel,
    context: Arc<JobContext>,
    watch: Arc<Watch>,
    pending: Vec<Pending>,
    running: FuturesUnordered<BoxFuture<'a, Ended>>,
    /// When a task last started where it wanted to.
    last_local: Instant,
    /// Once set, no more tasks start: the plan must be sent anew.
    missing_input: Option<Error>,
}

/// Whether another attempt may go better. Users' code gets further attempts too, as in Spark.
fn may_pass(failure: &Error) -> bool {
    matches!(failure.class(), ErrorClass::Execution | ErrorClass::Python)
        && failure.condition() != firesteel_blocks::lost_checkpoint().condition()
}

impl<'a> Dispatch<'a> {
    pub fn new(stage: &'a Stage, plan: &'a Parcel, partitions: Vec<usize>) -> Self {
        let now = Instant::now();
        let wait = |partition: usize| Pending {
            partition,
            holders: stage.work.places[partition].holders(&stage.driver),
            failures: 0,
            not_before: now,
        };
        for place in partitions.iter().map(|partition| &stage.work.places[*partition]) {
            if let Place::Kept(dataset, partition) = place {
                dataset.count_read(*partition);
            }
        }
        let context = JobContext::current();
        let watch = Watch::new(&context, partitions.len());
        // The next task is taken from the end.
        let (pending, running) = (partitions.into_iter().rev().map(wait).collect(), FuturesUnordered::new());
        Self { stage, plan, context, watch, pending, running, last_local: now, missing_input: None }
    }

    /// Fails with [`FETCH_FAILED`] if some partitions could not be run for lack of their input.
    pub async fn run(self) -> Result<()> {
        with_network(self.run_all()).await
    }

    async fn run_all(mut self) -> Result<()> {
        let (driver, mut changes) = (&self.stage.driver, self.stage.driver.members.changes());
        let (mut warn_at, mut backlog) = (Some(Instant::now() + QUIET_WAIT), driver.demand.backlog());
        loop {
            changes.mark_unchanged();
            if self.missing_input.is_none() {
                while self.start_one() {}
            }
            if self.running.is_empty() && (self.pending.is_empty() || self.missing_input.is_some()) {
                return self.missing_input.map_or(Ok(()), Err);
            }
            backlog.set(self.pending.len());
            if driver.executors() == 0 {
                driver.demand.check()?;
            }
            let now = Instant::now();
            if warn_at.take_if(|at| *at <= now).is_some() && driver.executors() == 0 {
                tracing::warn!("A query waits, because no executor has joined.");
            }
            let times = self.pending.iter().map(|task| task.not_before).chain([self.stealing_begins()]).chain(warn_at);
            let next_time = times.filter(|time| *time > now).min().unwrap_or(now + QUIET_WAIT);
            tokio::select! {
                Some(ended) = self.running.next() => self.settle(ended)?,
                _ = changes.changed() => {}
                () = sleep_until(next_time) => {}
            }
        }
    }

    fn stealing_begins(&self) -> Instant {
        self.last_local + self.stage.driver.options.locality_wait
    }

    fn start_one(&mut self) -> bool {
        let (members, now) = (self.stage.driver.members.free_for(self.context.share.job), Instant::now());
        let find = |suits: &dyn Fn(&Pending, Id) -> bool| {
            let first = |member: &Arc<Member>| {
                self.pending.iter().rposition(|task| task.not_before <= now && suits(task, member.id))
            };
            members.iter().find_map(|member| Some((first(member)?, member)))
        };
        let local = find(&|task, executor| task.holders.iter().any(|holder| holder.id == executor))
            .or_else(|| find(&|task, _| !task.holders.iter().any(|holder| holder.takes_work())));
        let can_move = |task: &Pending, _| !matches!(self.stage.work.places[task.partition], Place::Home(..));
        let Some((place, member)) = local.or_else(|| (now >= self.stealing_begins()).then(|| find(&can_move))?) else {
            return false;
        };
        self.last_local = if local.is_some() { now } else { self.last_local };
        let (task, slot) =
            (self.pending.remove(place), self.stage.driver.members.occupy(member, self.context.share.job));
        self.start(task, slot);
        true
    }

    fn start(&self, task: Pending, slot: Slot) {
        let (stage, output) = (self.stage, self.stage.attempt(task.partition));
        let request = Request::Run(Task {
            plan: self.plan.clone(),
            output,
            earlier_attempts: task.failures,
            share: self.context.share,
            returned_bytes: stage.work.returned_bytes,
        });
        let (watch, started) = (self.watch.clone(), firesteel_events::now());
        self.running.push(Box::pin(async move {
            let (lost, address) = (&slot.member.lost, slot.member.profile.address);
            let answer = lost.run_until_cancelled(stage.driver.node.network.call(address, &request)).await;
            let gone =
                || Err(error!(Execution, UNREACHABLE, "The executor at {address} was lost while it ran a task."));
            let mut outcome = answer.unwrap_or_else(gone);
            watch.note(task.partition, address, started, outcome.as_mut().ok());
            (task, output, slot, outcome)
        }));
    }

    fn settle(&mut self, (task, output, slot, outcome): Ended) -> Result<()> {
        let (driver, failures) = (&self.stage.driver, task.failures + 1);
        let failure = match outcome {
            Ok(done) => return self.stage.accept(output, slot.member.clone(), done),
            Err(failure) if failure.condition() == FETCH_FAILED => {
                self.missing_input = Some(failure);
                return Ok(());
            }
            Err(failure) => failure,
        };
        if failure.condition() == UNREACHABLE {
            driver.expel(&slot.member, failure.message());
        }
        if !may_pass(&failure) || failures >= driver.options.most_failures {
            return Err(failure);
        }
        let is_storage = failure.class() == ErrorClass::Execution && failure.condition() != UNREACHABLE;
        let pause = if is_storage { FIRST_PAUSE * (1 << task.failures.min(8)) } else { Duration::ZERO };
        let holders = self.stage.work.places[task.partition].holders(driver);
        self.pending.push(Pending { holders, failures, not_before: Instant::now() + pause, ..task });
        Ok(())
    }
}
