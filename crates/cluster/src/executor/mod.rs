//! An executor: it joins a driver, runs the tasks that it is sent, and serves what they leave behind.
//!
//! It holds nothing that the driver cannot do without. Whenever it loses the driver, it forgets everything and joins again.

mod datasets;
mod folder;
mod tasks;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_blocks::{BlockStore, Shelf};
use firesteel_expr::ColumnId;
use firesteel_logical::{Packed, Routine, Source};
use firesteel_operators::{Runtime, io_runtime};
use firesteel_types::{ErrorClass, Result, error};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::net::{TcpListener, UdpSocket};

use crate::net::{Network, Replies, Secret, serve};
use crate::node::Node;
use crate::protocol::{Id, Peer, Profile, Request};
use crate::store::Store;

const ORPHAN_LIMIT: Duration = Duration::from_secs(60);
const REJOIN_PAUSE: Duration = Duration::from_millis(250);

pub type Unpack<T> = fn(&Packed, &Arc<Runtime>) -> Result<Arc<T>>;

/// Unpacks the sources and routines that other crates define.
#[derive(Clone, Copy)]
pub struct Kinds {
    pub source: Unpack<dyn Source>,
    pub routine: Unpack<dyn Routine>,
    /// Called after attachments have been removed.
    pub tidy: fn(),
}

pub struct ExecutorOptions {
    pub driver: SocketAddr,
    /// Where others reach it. By default, the address from which it reaches the driver.
    pub host: Option<IpAddr>,
    /// With 0, any free port.
    pub port: u16,
    /// What the cluster manager that started it calls it. Such an executor does not wait long for a driver.
    pub name: Option<String>,
    pub secret: Secret,
    pub kinds: Kinds,
}

pub struct Executor {
    node: Arc<Node>,
    kinds: Kinds,
    blocks: Arc<BlockStore>,
    folder: folder::Folder,
    downloads: tasks::Once<()>,
    plans: tasks::Once<Arc<tasks::Ready>>,
    files: tasks::Once<Arc<tempfile::TempPath>>,
    datasets: Mutex<HashMap<Id, Arc<Shelf>>>,
}

/// This machine's address on the way to another.
pub async fn address_towards(driver: SocketAddr) -> std::io::Result<IpAddr> {
    let any: IpAddr = if driver.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
    // This sends nothing, and only asks the routing table.
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(driver).await?;
    Ok(socket.local_addr()?.ip())
}

impl Executor {
    /// Works until `stop` is ready, and then hands its cached partitions to others if that says to.
    /// Fails if the driver has another secret or version.
    pub fn run(runtime: &Arc<Runtime>, options: ExecutorOptions, stop: impl Future<Output = bool>) -> Result<()> {
        ColumnId::keep_apart();
        firesteel_expr::unpack_functions_from(firesteel_functions::lookup);
        io_runtime()?.block_on(async {
            let ExecutorOptions { driver, host, port, name, secret, kinds } = options;
            let host = if let Some(host) = host { host } else { address_towards(driver).await? };
            let unheard = |cause| error!(Execution, "IO_ERROR", "Cannot listen on {host}, port {port}: {cause}.");
            let listener = TcpListener::bind((host, port)).await.map_err(unheard)?;
            let (me, network) = (Peer::Executor(listener.local_addr()?), Network::new(secret.clone()));
            let executor = Arc::new(Self {
                node: Arc::new(Node { me, driver, runtime: runtime.clone(), network, store: Store::new(runtime) }),
                blocks: BlockStore::new(runtime),
                folder: folder::Folder::new(runtime.spill_folder())?,
                downloads: tasks::Once::default(),
                plans: tasks::Once::default(),
                files: tasks::Once::default(),
                datasets: Mutex::default(),
                kinds,
            });
            let (serving, joined_as) = (executor.clone(), Mutex::new(None));
            let server =
                tokio::spawn(serve(listener, secret, Arc::new(move |request| serving.clone().answer(request))));
            let leave = async {
                let hands_over = stop.await;
                let id = joined_as.lock().filter(|_| hands_over);
                if let Some(id) = id {
                    // A driver that does not answer has no use for the blocks.
                    _ = executor.node.tell_driver::<()>(&Request::Leave(id)).await;
                }
            };
            let outcome = tokio::select! {
                biased;
                () = leave => Ok(()),
                refused = executor.stay_joined(name, &joined_as) => refused,
            };
            server.abort();
            executor.free(&executor.held());
            executor.folder.remove();
            outcome
        })
    }

    async fn stay_joined(&self, name: Option<String>, joined_as: &Mutex<Option<Id>>) -> Result<()> {
        let (node, mut last_complaint) = (&self.node, String::new());
        let (cores, memory) = (node.runtime.cores(), node.runtime.budget().limit());
        let (is_managed, mut last_heard) = (name.is_some(), Instant::now());
        let join = Request::Join(Profile { name, address: node.address_of(node.me), cores, memory });
        loop {
            let Err(failure): Result<std::convert::Infallible> = async {
                let executor = node.tell_driver(&join).await?;
                *joined_as.lock() = Some(executor);
                last_complaint.clear();
                loop {
                    last_heard = Instant::now();
                    let beat = Request::Beat { executor, held: self.held(), load: node.runtime.load("") };
                    self.free(&node.tell_driver::<Vec<Id>>(&beat).await?);
                    node.network.close_idle(None);
                }
            }
            .await;
            if failure.class() == ErrorClass::IllegalArgument || (is_managed && last_heard.elapsed() > ORPHAN_LIMIT) {
                return Err(failure);
            }
            self.free(&self.held());
            node.network.close_idle(Some(Duration::ZERO));
            tokio::time::sleep(REJOIN_PAUSE).await;
            if std::mem::replace(&mut last_complaint, failure.message().into()).is_empty() {
                tracing::warn!("{} The executor will keep trying to join.", failure.message());
            }
        }
    }

    fn held(&self) -> Vec<Id> {
        let datasets = self.datasets.lock().keys().copied().collect();
        [self.node.store.ids(), self.downloads.ids(), self.plans.ids(), self.files.ids(), datasets].concat()
    }

    fn free(&self, ids: &[Id]) {
        for id in ids {
            self.node.store.free(*id);
            self.downloads.free(*id);
            self.plans.free(*id);
            self.files.free(*id);
            self.datasets.lock().remove(id);
        }
        if !ids.is_empty() {
            (self.kinds.tidy)();
        }
    }

    fn answer(self: Arc<Self>, request: Request) -> Replies {
        match request {
            Request::Run(task) => Replies::value(self.start(task)),
            Request::Copy { dataset, partition } => {
                Replies::value(self.node.runtime.clone().spawn(self.copy(dataset, partition)))
            }
            Request::Partition { dataset, partition, compress } => self.serve_partition(dataset, partition, compress),
            other => self.node.clone().answer(other),
        }
    }
}
