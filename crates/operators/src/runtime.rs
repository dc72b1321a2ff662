//! What all of an engine's queries share: its cores, its memory budget and its place to spill.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};

use datafusion_execution::TaskContext;
use firesteel_events::{Events, Executor};
use firesteel_types::{Error, Result, error, internal};
use futures::FutureExt;

use crate::cores::{Cores, Spawned};
use crate::meter::Meter;
use crate::{Budget, Distributor};

/// What is not given is taken from the machine.
#[derive(Clone, Debug, Default)]
pub struct RuntimeOptions {
    pub cores: Option<usize>,
    /// In bytes. By default, 60% of the machine's or the container's.
    pub memory: Option<usize>,
    /// Spill files have no name in it, so nobody else can open them and none outlives the process.
    pub spill_folder: Option<PathBuf>,
}

pub struct Runtime {
    cores: usize,
    budget: Arc<Budget>,
    spill_folder: PathBuf,
    threads: Cores,
    events: Arc<Events>,
    distributor: OnceLock<Weak<dyn Distributor>>,
    context: OnceLock<Arc<TaskContext>>,
}

impl Runtime {
    pub fn new(options: RuntimeOptions) -> Result<Arc<Self>> {
        let cores = options.cores.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)).max(1);
        Ok(Arc::new(Self {
            cores,
            budget: Arc::new(Budget::new(options.memory.unwrap_or_else(|| machine_memory() / 5 * 3))),
            spill_folder: options.spill_folder.unwrap_or_else(std::env::temp_dir),
            threads: Cores::start(cores)?,
            events: Arc::default(),
            distributor: OnceLock::new(),
            context: OnceLock::new(),
        }))
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    /// The cores that a query can use, here or on the cluster. It sets the partitions that users see by default.
    pub fn parallelism(&self) -> usize {
        self.distributor().map_or(self.cores, |cluster| cluster.parallelism())
    }

    /// From now on, [`Runtime::execute`] hands its plans to a cluster. Only the first call counts.
    pub fn distribute_by(&self, distributor: Weak<dyn Distributor>) {
        self.distributor.get_or_init(|| distributor);
    }

    pub fn is_distributed(&self) -> bool {
        self.distributor.get().is_some()
    }

    pub(crate) fn distributor(&self) -> Option<Arc<dyn Distributor>> {
        self.distributor.get()?.upgrade()
    }

    pub fn spill_folder(&self) -> &Path {
        &self.spill_folder
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn events(&self) -> &Arc<Events> {
        &self.events
    }

    /// What this process has and holds, under a name.
    pub fn load(&self, address: &str) -> Executor {
        let (cores, budget) = (self.cores, &self.budget);
        let (budget_bytes, working_bytes, cached_bytes) = (budget.limit(), budget.working(), budget.cached());
        Executor { address: address.into(), cores, running_tasks: 0, budget_bytes, working_bytes, cached_bytes }
    }

    /// Starts work on the compute threads, which are apart from whatever serves clients.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        let (meter, mut work) = (Meter::current(), work.boxed());
        let work = std::future::poll_fn(move |context| Meter::charging(meter.as_ref(), || work.poll_unpin(context)));
        let caught = AssertUnwindSafe(work).catch_unwind();
        Task(self.threads.spawn(caught.map(|outcome| outcome.unwrap_or_else(|panic| Err(panic_error(panic))))))
    }

    pub(crate) fn context(&self) -> Arc<TaskContext> {
        self.context.get_or_init(Arc::default).clone()
    }

    /// The most that one worker should hold in a table or a sort.
    pub fn worker_bytes(&self) -> usize {
        self.budget.limit() / (8 * self.cores)
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Runtime({} cores, {})", self.cores, self.budget)
    }
}

fn machine_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    system.total_memory().min(container).max(1 << 28) as usize
}

/// Work that stops when this is dropped, and whose panic is an error.
pub struct Task<T>(Spawned<Result<T>>);

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let stopped = || Err(error!(Execution, "OPERATION_CANCELED", "The engine was stopped."));
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome.unwrap_or_else(stopped))
    }
}

pub(crate) fn panic_error(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    internal!("The query hit a bug in Firesteel: {}", text.unwrap_or("a panic with no message"))
}
