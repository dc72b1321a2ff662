//! A cached dataset on the cluster.
//!
//! A task that scans a partition finds it in its executor's block store, or else copies it from another's, or else
//! computes it from the lineage, and then says that it holds it. The driver only keeps track, sends tasks to the
//! holders, and asks for more copies where there are too few.

use std::sync::Arc;

use firesteel_blocks::{Elsewhere, Reads, StorageLevel, Summary};
use firesteel_logical::{Logical, Packed};
use firesteel_operators::{Bounds, Readers, Route, Runtime, Scannable, Splits, io_runtime};
use firesteel_types::{Field, Result, descend, internal};
use futures::StreamExt;
use parking_lot::Mutex;

use super::stage::{Inputs, epoch_of};
use super::{Driver, Member, Place, Shipment, Stage, Ticket};
use crate::plan::Part;
use crate::protocol::{KeptDataset, Request};
use crate::sources::source_of_stages;

const COPIES_AT_ONCE: usize = 8;

type Holders = Vec<Arc<Member>>;

/// Who holds the partitions that were computed in one epoch of the lineage's inputs.
pub(super) struct Placement {
    _ticket: Ticket,
    epoch: u64,
    described: KeptDataset,
    partitions: Mutex<Vec<(Holders, Option<Summary>)>>,
    copying: tokio::sync::Mutex<()>,
}

impl Placement {
    fn new(driver: &Driver, described: &KeptDataset, epoch: u64) -> Arc<Self> {
        let ticket = driver.registry.ticket();
        let (partitions, copying) = (Mutex::new(vec![Default::default(); described.partitions]), Default::default());
        let described = KeptDataset { id: ticket.id, ..described.clone() };
        driver.registry.enter(ticket.id, Self { _ticket: ticket, epoch, described, partitions, copying })
    }

    pub fn note(&self, partition: usize, holder: Arc<Member>, summary: Summary) {
        let (holders, known) = &mut self.partitions.lock()[partition];
        holders.retain(|member| !member.is_lost() && member.id != holder.id);
        holders.push(holder);
        *known = Some(summary);
    }

    pub fn holders(&self, partition: usize) -> Vec<Arc<Member>> {
        self.partitions.lock()[partition].0.iter().filter(|member| !member.is_lost()).cloned().collect()
    }

    pub fn is_held_by(&self, member: &Member) -> bool {
        self.partitions.lock().iter().flat_map(|(holders, _)| holders).any(|holder| holder.id == member.id)
    }

    /// The copies to make, each on a host that has none if there is such a host.
    fn shortfall(&self, members: &[Arc<Member>]) -> Vec<(usize, Arc<Member>)> {
        let mut copies = Vec::new();
        for partition in 0..self.described.partitions {
            let mut holders = self.holders(partition);
            let wanted = if holders.is_empty() { 0 } else { self.described.level.replication as usize };
            holders.retain(|member| member.takes_work());
            while holders.len() < wanted {
                let others = members.iter().cycle().skip(copies.len() % members.len().max(1)).take(members.len());
                let others = others.filter(|it| it.takes_work() && holders.iter().all(|holder| holder.id != it.id));
                let shares_host = |it: &&Arc<Member>| {
                    holders.iter().any(|holder| holder.profile.address.ip() == it.profile.address.ip())
                };
                let Some(taker) = others.min_by_key(shares_host).cloned() else { break };
                copies.push((partition, taker.clone()));
                holders.push(taker);
            }
        }
        copies
    }

    /// A copy that fails is tried again at the next change, and lineage stands behind it meanwhile.
    async fn replicate(&self, driver: &Driver) {
        let _copying = self.copying.lock().await;
        let copy = |(partition, taker): (usize, Arc<Member>)| async move {
            let request = Request::Copy { dataset: self.described.clone(), partition };
            taker.lost.run_until_cancelled(driver.node.network.call::<()>(taker.profile.address, &request)).await;
        };
        futures::stream::iter(self.shortfall(&driver.members.all())).for_each_concurrent(COPIES_AT_ONCE, copy).await;
    }
}

impl Driver {
    pub(super) async fn replicate_all(&self) {
        for placement in self.registry.all::<Placement>() {
            placement.replicate(self).await;
        }
    }

    pub(super) fn restore_replicas(self: &Arc<Self>) {
        let driver = self.clone();
        _ = io_runtime().map(|threads| threads.spawn(async move { driver.replicate_all().await }));
    }
}

struct Lineage {
    plan: Logical,
    places: Vec<Place>,
    inputs: Vec<Arc<Stage>>,
    /// With the driver's generation at the time.
    shipment: Option<(u64, Shipment)>,
}

pub(crate) struct Kept {
    driver: Arc<Driver>,
    fields: Vec<Field>,
    /// Ways in which its rows are routed, over columns that stand for its fields.
    pub routes: (Vec<firesteel_expr::Column>, Vec<Route>),
    lineage: Mutex<Option<Lineage>>,
    placement: Mutex<Arc<Placement>>,
    reads: Reads,
}

impl Drop for Kept {
    fn drop(&mut self) {
        descend(|| self.cut_lineage());
    }
}

impl Kept {
    pub const KIND: &str = "kept";

    pub fn new(driver: &Arc<Driver>, part: Part, fields: Vec<Field>, level: StorageLevel) -> Arc<Self> {
        let Part { plan, places, routes, rows, .. } = part;
        let (inputs, id) = (Inputs::of(&plan).reachable(), driver.registry.fresh_id());
        let described =
            KeptDataset { id, fields: fields.clone(), level, partitions: places.len(), rows, lineage: None };
        Arc::new(Self {
            driver: driver.clone(),
            routes: (plan.columns().to_vec(), routes),
            placement: Mutex::new(Placement::new(driver, &described, epoch_of(&inputs))),
            lineage: Mutex::new(Some(Lineage { plan, places, inputs, shipment: None })),
            reads: Reads::default(),
            fields,
        })
    }

    pub fn cut_lineage(&self) {
        *self.lineage.lock() = None;
    }

    pub(super) fn inputs(&self) -> Vec<Arc<Stage>> {
        self.lineage.lock().as_ref().map(|lineage| lineage.inputs.clone()).unwrap_or_default()
    }

    fn placement(&self) -> Arc<Placement> {
        self.placement.lock().clone()
    }

    pub fn partitions(&self) -> usize {
        self.placement().described.partitions
    }

    pub fn rows(&self) -> usize {
        let placement = self.placement();
        let known =
            placement.partitions.lock().iter().map(|(_, summary)| Some(summary.as_ref()?.rows)).sum::<Option<_>>();
        known.unwrap_or(placement.described.rows)
    }

    /// The executors that hold a partition, or else those that have what it is computed from.
    pub(super) fn places(&self, partition: usize) -> Vec<Arc<Member>> {
        let holders = self.placement().holders(partition);
        let source = self.lineage.lock().as_ref().map(|lineage| lineage.places[partition].clone());
        source.filter(|_| holders.is_empty()).map_or(holders, |place| descend(|| place.holders(&self.driver)))
    }

    pub(super) fn count_read(&self, partition: usize) {
        self.reads.count(!self.placement().holders(partition).is_empty());
    }

    pub(super) async fn replicate(&self) {
        let placement = self.placement();
        if placement.described.level.replication > 1 {
            placement.replicate(&self.driver).await;
        }
    }

    fn describe_for_executors(&self) -> Result<KeptDataset> {
        let (mut lineage, generation) = (self.lineage.lock(), self.driver.generation());
        let Some(Lineage { plan, inputs, shipment, .. }) = &mut *lineage else {
            return Ok(KeptDataset { rows: self.rows(), ..self.placement().described.clone() });
        };
        let (placement, epoch) = (self.placement(), epoch_of(inputs));
        if placement.epoch != epoch {
            *self.placement.lock() = Placement::new(&self.driver, &placement.described, epoch);
        }
        let current = shipment.take().filter(|(shipped, _)| *shipped == generation);
        let ship = || descend(|| self.driver.ship(plan, Route::RoundRobin, 1)).map(|shipped| (generation, shipped));
        let lineage = Some(shipment.insert(current.map_or_else(ship, Ok)?).1.plan.parcel.clone());
        Ok(KeptDataset { lineage, rows: self.rows(), ..self.placement().described.clone() })
    }
}

impl Elsewhere for Kept {
    fn summary(&self) -> Option<Summary> {
        let placement = self.placement();
        let partitions = placement.partitions.lock();
        let summaries: Vec<&Summary> = partitions.iter().map(|(_, summary)| summary.as_ref()).collect::<Option<_>>()?;
        Some(Summary::of_all(summaries.into_iter(), self.fields.len()))
    }

    fn record(&self) -> firesteel_events::Dataset {
        let (placement, partitions, [hits, misses]) =
            (self.placement(), self.partitions(), self.reads.hits_and_misses());
        let mut record = firesteel_events::Dataset { partitions, hits, misses, ..Default::default() };
        for holders in (0..partitions).map(|partition| placement.holders(partition)) {
            record.cached_partitions += usize::from(!holders.is_empty());
            holders
                .iter()
                .for_each(|holder| *record.holders.entry(holder.profile.address.to_string()).or_default() += 1);
        }
        record
    }
}

source_of_stages!(Kept, this => "cache".into(), &this.fields, Packed::new(Kept::KIND, &this.describe_for_executors()?));

/// For pruning. Only executors read it.
impl Scannable for Kept {
    fn splits(self: Arc<Self>, _: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(self)
    }
}

impl Splits for Kept {
    fn groups(&self) -> Vec<usize> {
        vec![1; self.partitions()]
    }

    fn rows(&self) -> usize {
        Kept::rows(self)
    }

    fn bounds(&self, split: usize, field: usize) -> Option<Bounds> {
        Summary::bounds_of(self.placement().partitions.lock()[split].1.iter(), field)
    }

    fn open(self: Arc<Self>, _: usize) -> Readers {
        futures::stream::iter([Err(internal!("The driver was asked to scan what executors keep."))]).boxed()
    }
}
