//! A plan whose partitions have each been run by a task, and where their rows now are.
//!
//! A partition that is lost is run again. Usually it gives the rows that it gave before. If its digest says otherwise,
//! whoever has read some of the old rows must not go on with the new, so the stage starts a new *epoch*, and a stage
//! that reads it keeps no partition from an earlier one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use arrow::buffer::Buffer;
use firesteel_logical::{Logical, Node};
use firesteel_operators::{JobContext, Observations, Partitions, Route, Router, Segment, Spool, SpoolWriter, Table};
use firesteel_types::{Error, Result, descend, error};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use itertools::Itertools;
use parking_lot::Mutex;

use super::dispatch::Dispatch;
use super::{Driver, Kept, Member, Place, Ticket};
use crate::protocol::{Done, Id, OutputId, Peer, Sizes};
use crate::sources::{Outputs, Pinned};
use crate::store::FETCH_FAILED;

/// How many times in a row a stage's input may go missing.
const MOST_ROUNDS: usize = 16;

/// What a stage's tasks do.
pub(crate) struct Work {
    pub plan: Logical,
    /// Where each partition is best run.
    pub places: Vec<Place>,
    pub route: Route,
    pub buckets: usize,
    /// An output no larger than this is kept by the driver.
    pub returned_bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Output {
    pub id: OutputId,
    /// Nothing for the driver.
    pub holder: Option<Arc<Member>>,
    pub sizes: Arc<Sizes>,
    is_forgotten: bool,
}

impl Output {
    pub fn peer(&self) -> Peer {
        self.holder.as_ref().map_or(Peer::Driver, |member| member.peer())
    }

    fn is_there(&self) -> bool {
        !self.is_forgotten && self.holder.as_ref().is_none_or(|member| !member.is_lost())
    }
}

/// What a plan reads of the cluster's.
#[derive(Clone, Default)]
pub(crate) struct Inputs {
    stages: Vec<Arc<Stage>>,
    datasets: Vec<Arc<Kept>>,
}

impl Inputs {
    pub fn of(plan: &Logical) -> Self {
        let mut inputs = Self::default();
        plan.contains(&mut |part| {
            if let Node::Scan { source, .. } = part.node() {
                inputs.stages.extend(Table::holding::<Outputs>(&**source).and_then(|outputs| outputs.stage()));
                let pinned = Table::holding::<Pinned>(&**source).map(|pinned| Table(pinned.inner.clone()));
                inputs.datasets.extend(pinned.and_then(|inner| Table::holding::<Kept>(&inner)));
            }
            false
        });
        inputs
    }

    pub fn is_empty(&self) -> bool {
        self.stages.is_empty() && self.datasets.is_empty()
    }

    /// The stages that a task may read, also to compute a partition of a dataset.
    pub fn reachable(&self) -> Vec<Arc<Stage>> {
        let behind = self.datasets.iter().flat_map(|dataset| dataset.inputs());
        self.stages.iter().cloned().chain(behind).unique_by(|stage| stage.id()).collect()
    }
}

pub(crate) fn epoch_of(stages: &[Arc<Stage>]) -> u64 {
    stages.iter().map(|stage| stage.epoch.load(SeqCst)).sum()
}

pub(crate) struct Stage {
    pub driver: Arc<Driver>,
    pub work: Work,
    inputs: Inputs,
    outputs: Mutex<Vec<Option<Output>>>,
    /// Held by whoever runs its tasks. It is the epoch of the inputs that its outputs were made from.
    running: tokio::sync::Mutex<u64>,
    epoch: AtomicU64,
    /// How often all partitions were given up, because an input had changed.
    pub restarts: AtomicU64,
    /// Set when a reader did not find an output.
    is_missed: AtomicBool,
    ticket: Ticket,
}

impl Drop for Stage {
    fn drop(&mut self) {
        descend(|| {
            (self.work.plan, self.work.places, self.inputs) = (Logical::one_row(), Vec::new(), Inputs::default())
        });
    }
}

impl Stage {
    /// No task is run yet.
    pub fn new(driver: &Arc<Driver>, work: Work) -> Arc<Self> {
        let (ticket, inputs) = (driver.registry.ticket(), Inputs::of(&work.plan));
        let stage = Self {
            driver: driver.clone(),
            outputs: Mutex::new(vec![None; work.places.len()]),
            running: epoch_of(&inputs.reachable()).into(),
            epoch: AtomicU64::new(0),
            restarts: AtomicU64::new(0),
            is_missed: AtomicBool::new(false),
            work,
            inputs,
            ticket,
        };
        driver.registry.enter(stage.id(), stage)
    }

    pub(super) fn is_held_by(&self, member: &Member) -> bool {
        self.outputs.lock().iter().flatten().flat_map(|output| &output.holder).any(|holder| holder.id == member.id)
    }

    /// Runs any plan on the driver, which keeps the outputs.
    pub async fn here(driver: &Arc<Driver>, work: Work, observations: &Observations) -> Result<Arc<Self>> {
        let runtime = driver.node.runtime.clone();
        let prepared = runtime.prepare(&work.plan, Partitions::Observed)?;
        let router = Arc::new(Router::new(work.route.clone(), work.plan.columns(), work.buckets));
        let dealt =
            prepared.for_each(move |partition, rows| router.clone().deal(rows, partition, runtime.clone())).await?;
        prepared.observations.take().into_iter().for_each(|observation| observations.report(observation));
        let (plan, places) = (Logical::empty(work.plan.columns().to_vec()), Vec::new());
        let stage = Self::new(driver, Work { plan, places, ..work });
        for (partition, buckets) in dealt.into_iter().enumerate() {
            let (id, sizes) = (stage.attempt(partition), Arc::new(Sizes::of(&buckets)));
            driver.node.store.keep_output(id, buckets)?;
            stage.outputs.lock().push(Some(Output { id, holder: None, sizes, is_forgotten: false }));
        }
        Ok(stage)
    }

    pub fn id(&self) -> Id {
        self.ticket.id
    }

    pub fn partitions(&self) -> usize {
        self.outputs.lock().len()
    }

    pub(super) fn attempt(&self, partition: usize) -> OutputId {
        OutputId { stage: self.id(), partition, attempt: self.driver.registry.fresh_id() }
    }

    /// Nothing if it is lost, or was never made.
    pub fn output(&self, partition: usize) -> Option<Output> {
        self.outputs.lock()[partition].clone().filter(Output::is_there)
    }

    /// The rows and the bytes of all partitions that have been run.
    pub fn size(&self) -> (usize, usize) {
        let add = |(rows, bytes), output: &Output| {
            (rows + output.sizes.rows.iter().sum::<usize>(), bytes + output.sizes.bytes)
        };
        self.outputs.lock().iter().flatten().fold((0, 0), add)
    }

    /// A holder that did not answer has lost all of its outputs.
    pub fn forget(&self, missing: OutputId, is_holder_silent: bool) {
        let mut outputs = self.outputs.lock();
        let holder = outputs.iter().flatten().find(|output| output.id == missing).map(Output::peer);
        // The driver's own are still there, whoever could not reach it.
        for output in outputs.iter_mut().flatten().filter(|output| output.holder.is_some() || !is_holder_silent) {
            output.is_forgotten |= output.id == missing || (is_holder_silent && Some(output.peer()) == holder);
        }
        self.is_missed.store(true, SeqCst);
        self.driver.note_change();
    }

    pub(super) fn accept(
        &self,
        id: OutputId,
        member: Arc<Member>,
        Done { sizes, returned, reports, .. }: Done,
    ) -> Result<()> {
        let holder = returned.is_none().then_some(member);
        if let Some(bytes) = returned {
            self.driver.node.store.keep_output(id, self.buckets_in(bytes, &sizes)?)?;
        }
        let earlier = &mut self.outputs.lock()[id.partition];
        match earlier {
            // What a task reports counts once, however often it is run.
            None => reports.into_iter().for_each(|report| JobContext::current().reports.add(report.into())),
            Some(earlier) => _ = self.epoch.fetch_add(u64::from(earlier.sizes.digest != sizes.digest), SeqCst),
        }
        if earlier.replace(Output { id, holder, sizes: Arc::new(sizes), is_forgotten: false }).is_some() {
            self.driver.note_change();
        }
        Ok(())
    }

    fn buckets_in(&self, bytes: bytes::Bytes, sizes: &Sizes) -> Result<Vec<Spool>> {
        let mut writer = SpoolWriter::new(&self.driver.node.runtime, sizes.rows.len());
        if !bytes.is_empty() {
            let buckets = (0..).zip(&sizes.rows).flat_map(|(bucket, rows)| std::iter::repeat_n(bucket, *rows));
            writer.scatter(&Segment::decode(Buffer::from(bytes))?, &buckets.collect_vec())?;
        }
        Ok(writer.spools)
    }

    pub fn ensure_all(self: &Arc<Self>) -> BoxFuture<'static, Result<()>> {
        self.ensure(0..self.partitions())
    }

    /// Runs those of the partitions that have no output, and first whatever they turn out to lack.
    pub fn ensure(self: &Arc<Self>, partitions: Range<usize>) -> BoxFuture<'static, Result<()>> {
        let mut work = Box::pin(self.clone().run_missing(partitions));
        std::future::poll_fn(move |context| descend(|| work.as_mut().poll(context))).boxed()
    }

    async fn run_missing(self: Arc<Self>, partitions: Range<usize>) -> Result<()> {
        let missing = || partitions.clone().filter(|partition| self.output(*partition).is_none()).collect_vec();
        let (mut made_from, reachable) = (self.running.lock().await, self.inputs.reachable());
        let mut failure: Option<Error> = None;
        for _ in 0..MOST_ROUNDS {
            if missing().is_empty() {
                self.is_missed.store(false, SeqCst);
                return Ok(());
            } else if self.work.places.is_empty() {
                break;
            }
            let wanted = self.inputs.stages.iter().chain(reachable.iter().filter(|stage| stage.is_missed.load(SeqCst)));
            try_join_all(wanted.map(Self::ensure_all)).await?;
            self.restart_if_changed(&mut made_from, &reachable);
            let shipment = self.driver.ship(&self.work.plan, self.work.route.clone(), self.work.buckets)?;
            let outcome = Dispatch::new(&self, &shipment.plan.parcel, missing()).run().await;
            self.restart_if_changed(&mut made_from, &reachable);
            match outcome {
                Err(cause) if cause.condition() == FETCH_FAILED => failure = Some(cause),
                outcome => outcome?,
            }
            futures::future::join_all(self.inputs.datasets.iter().map(|dataset| dataset.replicate())).await;
        }
        let cause = failure.map(|cause| format!(" {}", cause.message())).unwrap_or_default();
        Err(error!(
            Execution,
            "STAGE_FAILED", "A stage's rows were lost again and again, or cannot be computed again.{cause}"
        ))
    }

    fn restart_if_changed(&self, made_from: &mut u64, inputs: &[Arc<Self>]) {
        let now = epoch_of(inputs);
        if std::mem::replace(made_from, now) != now {
            self.outputs.lock().iter_mut().flatten().for_each(|output| output.is_forgotten = true);
            self.restarts.fetch_add(1, SeqCst);
            self.driver.note_change();
        }
    }
}
