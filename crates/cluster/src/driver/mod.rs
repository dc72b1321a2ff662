//! The driver: it plans, hands out tasks, and knows where everything is.

mod allocation;
mod dispatch;
mod kept;
mod members;
mod registry;
mod service;
mod stage;
mod watch;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use firesteel_logical::Logical;
use firesteel_operators::{Batches, Distributor, Observations, Route, Runtime, io_runtime};
use firesteel_types::{Result, error};
use foldhash::HashMap;
use futures::{StreamExt, TryFutureExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub use allocation::{Allocation, Allocator, Manager};
pub(crate) use dispatch::Place;
pub(crate) use kept::Kept;
pub(crate) use members::{Member, Members};
pub(crate) use registry::{Registry, Ticket};
pub(crate) use stage::{Inputs, Stage, Work};

use crate::net::{Connection, Network, Secret, serve};
use crate::node::Node;
use crate::plan::Planner;
use crate::protocol::Peer;
use crate::shipping::{Shipped, StagePlan};
use crate::store::Store;
use crate::torrent::Torrent;

const SWEEP_PERIOD: Duration = Duration::from_millis(500);

/// Takes the connection of a client that knows the cluster's secret.
pub type ClientDoor = Box<dyn Fn(Connection) + Send + Sync>;

pub struct DriverOptions {
    /// `spark.broadcast.blockSize`.
    pub piece_bytes: u64,
    pub fetches_from_peers: bool,
    /// `spark.locality.wait`.
    pub locality_wait: Duration,
    /// `spark.task.maxFailures`.
    pub most_failures: u32,
}

/// The length and time of a file as it was sent.
type Version = (u64, SystemTime);

pub struct Driver {
    pub(crate) node: Arc<Node>,
    pub(crate) options: DriverOptions,
    pub(crate) members: Members,
    pub(crate) registry: Registry,
    demand: allocation::Demand,
    /// Grows whenever an output is lost or made again, and so whenever a packed plan may be out of date.
    generation: AtomicU64,
    attachments: Mutex<HashMap<PathBuf, (Version, Arc<Torrent>)>>,
    door: std::sync::OnceLock<ClientDoor>,
    background: Mutex<Vec<AbortOnDropHandle<()>>>,
}

/// A packed plan, with the attachments that it names.
pub(crate) struct Shipment {
    pub plan: Arc<Torrent>,
    _attachments: Vec<Arc<Torrent>>,
}

fn version_of(path: &Path) -> std::io::Result<Version> {
    let file = path.metadata()?;
    Ok((file.len(), file.modified()?))
}

impl Driver {
    /// Listens for executors, and from now on runs the runtime's queries on them.
    pub fn start(
        runtime: &Arc<Runtime>,
        address: SocketAddr,
        secret: Secret,
        options: DriverOptions,
    ) -> Result<Arc<Self>> {
        let threads = io_runtime()?;
        let listener = threads.block_on(tokio::net::TcpListener::bind(address));
        let listener =
            listener.map_err(|cause| error!(Execution, "IO_ERROR", "Cannot listen on {address}: {cause}."))?;
        let (network, store) = (Network::new(secret.clone()), Store::new(runtime));
        let node = Arc::new(Node {
            me: Peer::Driver,
            driver: listener.local_addr()?,
            runtime: runtime.clone(),
            network,
            store,
        });
        let driver = Arc::new(Self {
            registry: Registry::new(&node),
            members: Members::default(),
            demand: Default::default(),
            generation: AtomicU64::new(0),
            attachments: Mutex::default(),
            door: std::sync::OnceLock::new(),
            background: Mutex::default(),
            node,
            options,
        });
        let (serving, sweeping) = (Arc::downgrade(&driver), Arc::downgrade(&driver));
        let answer =
            move |request| serving.upgrade().map_or_else(crate::net::Replies::refusal, |it| it.answer(request));
        let sweep = async move {
            while sweeping.upgrade().inspect(Self::sweep).is_some() {
                tokio::time::sleep(SWEEP_PERIOD).await;
            }
        };
        let tasks = [threads.spawn(serve(listener, secret, Arc::new(answer))), threads.spawn(sweep)];
        driver.background.lock().extend(tasks.map(AbortOnDropHandle::new));
        runtime.distribute_by(Arc::downgrade(&driver) as _);
        Ok(driver)
    }

    pub fn address(&self) -> SocketAddr {
        self.node.driver
    }

    pub fn executors(&self) -> usize {
        self.members.all().len()
    }

    /// Only the first call counts.
    pub fn admit_clients(&self, door: ClientDoor) {
        self.door.get_or_init(|| door);
    }

    /// Executors that go from now on are not missed.
    pub fn stop(&self) {
        self.members.all().iter().for_each(|member| self.members.stop_using(member));
        self.background.lock().clear();
    }

    fn sweep(self: &Arc<Self>) {
        for member in self.members.all().into_iter().filter(|member| member.is_silent()) {
            self.expel(&member, "it has gone silent");
        }
        self.attachments.lock().retain(|path, (sent, _)| version_of(path).is_ok_and(|now| now == *sent));
        self.node.network.close_idle(None);
    }

    /// All that the executor holds counts as lost. If it lives, it will join again with nothing.
    pub(crate) fn expel(self: &Arc<Self>, member: &Member, reason: &str) {
        if !self.members.remove(member) {
            return;
        } else if !member.is_leaving() {
            tracing::warn!(executor = %member.profile.address, reason, "An executor is lost.");
        }
        self.note_change();
        self.registry.all::<Torrent>().iter().for_each(|torrent| torrent.leave(member.profile.address));
        self.restore_replicas();
    }

    pub(crate) fn note_change(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    fn attach(&self, path: &Path) -> Result<Arc<Torrent>> {
        let unsent = |cause| error!(Execution, "IO_ERROR", "{} cannot be sent to executors: {cause}.", path.display());
        let version = version_of(path).map_err(unsent)?;
        if let Some((_, torrent)) = self.attachments.lock().get(path).filter(|(sent, _)| *sent == version) {
            return Ok(torrent.clone());
        }
        let torrent = Torrent::new(self, std::fs::File::open(path).map_err(unsent)?, version.0)?;
        self.attachments.lock().insert(path.into(), (version, torrent.clone()));
        Ok(torrent)
    }

    pub(crate) fn ship(&self, plan: &Logical, route: Route, buckets: usize) -> Result<Shipment> {
        let mut attachments = Vec::new();
        let plan = Shipped::of(plan, &mut |path| Ok(attachments.push_mut(self.attach(path)?).parcel.clone()))?;
        let plan = Torrent::of(self, &firesteel_expr::pack(&StagePlan { plan, route, buckets })?)?;
        Ok(Shipment { plan, _attachments: attachments })
    }
}

impl Distributor for Driver {
    /// At least two, as in Spark.
    fn parallelism(&self) -> usize {
        self.members.all().iter().map(|member| member.profile.cores).sum::<usize>().max(2)
    }

    fn execute(self: Arc<Self>, plan: &Logical, observations: &Observations) -> Batches {
        let (plan, observations) = (plan.clone(), observations.clone());
        async move { Planner::new(self, observations).rows_of(&plan).await }.try_flatten_stream().boxed()
    }
}
