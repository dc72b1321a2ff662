//! Where an engine's queries run, as `spark.master` says, and the executors of a cluster on this machine.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use firesteel_cluster::{Driver, DriverOptions, Executor, ExecutorOptions, Kinds, Secret};
use firesteel_operators::Runtime;
use firesteel_types::{Result, Settings, bail, error, unsupported};
use parking_lot::Mutex;

use crate::engine::{runtime_of, settings_of};

/// Where executors and scripts find the cluster's secret.
pub const SECRET_VARIABLE: &str = "FIRESTEEL_CLUSTER_SECRET";
const MOST_CORES: usize = 4096;
const MOST_LOCAL_EXECUTORS: usize = 256;
const START_LIMIT: Duration = Duration::from_secs(60);
const WATCH_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Master {
    /// With this many cores, or all.
    Local(Option<usize>),
    LocalCluster {
        executors: usize,
        cores: usize,
        megabytes: usize,
    },
    /// The host and port of a driver.
    Remote(String),
}

impl Master {
    pub fn parse(master: &str) -> Result<Self> {
        let inside = |name: &str| master.strip_prefix(name)?.strip_prefix('[')?.strip_suffix(']');
        let count = |text: &str, most: usize| text.trim().parse().ok().filter(|count| (1..=most).contains(count));
        let local_cluster = |inside: &str| {
            let [executors, cores, megabytes] = inside.split(',').collect::<Vec<_>>().try_into().ok()?;
            let (executors, cores) = (count(executors, MOST_LOCAL_EXECUTORS)?, count(cores, MOST_CORES)?);
            Some(Self::LocalCluster { executors, cores, megabytes: count(megabytes, usize::MAX)? })
        };
        let known = match inside("local").and_then(|inside| inside.split(',').next()).map(str::trim) {
            Some("*") => Some(Self::Local(None)),
            Some(cores) => count(cores, MOST_CORES).map(|cores| Self::Local(Some(cores))),
            None if master == "local" => Some(Self::Local(Some(1))),
            None => inside("local-cluster").and_then(local_cluster),
        };
        known.or_else(|| Some(Self::Remote(master.strip_prefix("firesteel://")?.into()))).ok_or_else(|| {
            unsupported!(
                "the master `{master}`. Use local, local[N], local[*], local-cluster[N,CORES,MB] or firesteel://HOST:PORT"
            )
        })
    }
}

/// A time such as `3s` or `500ms`. A bare number is in milliseconds.
fn duration_of(settings: &Settings, key: &str) -> Result<Option<Duration>> {
    let Some(text) = settings.get(key).map(str::trim) else { return Ok(None) };
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [("", 1), ("ms", 1), ("s", 1000), ("m", 60_000), ("min", 60_000), ("h", 3_600_000)];
    match number.parse::<u32>().ok().zip(units.iter().find(|(name, _)| *name == unit)) {
        Some((number, (_, milliseconds))) => Ok(Some(Duration::from_millis(*milliseconds) * number)),
        None => bail!(
            IllegalArgument,
            "INVALID_CONF_VALUE.TYPE_MISMATCH",
            "`{key}` must be a time such as 3s, not `{text}`."
        ),
    }
}

pub(crate) fn start_driver(
    runtime: &Arc<Runtime>,
    settings: &Settings,
    address: SocketAddr,
    secret: Secret,
) -> Result<Arc<Driver>> {
    let piece_bytes =
        settings.get("spark.broadcast.blockSize").map(|size| firesteel_types::bytes_of(size, "k")).transpose()?;
    let options = DriverOptions {
        piece_bytes: piece_bytes.unwrap_or(4 << 20).max(1 << 10),
        fetches_from_peers: settings.get("spark.firesteel.broadcast.peers") != Some("false"),
        locality_wait: duration_of(settings, "spark.locality.wait")?.unwrap_or(Duration::from_secs(1)),
        most_failures: settings.number("spark.task.maxFailures").and_then(|most| most.try_into().ok()).unwrap_or(4),
    };
    Driver::start(runtime, address, secret, options)
}

/// Runs an executor in this process until `stop` says whether to hand its blocks over.
/// `spark.executor.cores` and `.memory` give its size.
pub fn run_executor(
    given: impl IntoIterator<Item = (String, String)>,
    (driver, host, port): (SocketAddr, Option<std::net::IpAddr>, u16),
    secret: Secret,
    stop: impl Future<Output = bool>,
) -> Result<()> {
    let settings = settings_of(given)?;
    let cores = settings.number("spark.executor.cores").map(|cores| cores.clamp(1, MOST_CORES as i64) as usize);
    let tidy = firesteel_workers::forget_ended_sessions;
    let kinds = Kinds { source: crate::unpack::source, routine: crate::unpack::routine, tidy };
    let runtime = runtime_of(&settings, cores, "spark.executor.memory")?;
    Executor::run(&runtime, ExecutorOptions { driver, host, port, secret, kinds }, stop)
}

/// Executors that are this process's children. One that dies is replaced, and all end when their input does.
pub(crate) struct LocalExecutors {
    driver: Arc<Driver>,
    command: Mutex<Command>,
    children: Mutex<Vec<Child>>,
}

impl LocalExecutors {
    pub fn start(
        runtime: &Arc<Runtime>,
        settings: &Settings,
        (count, cores, megabytes): (usize, usize, usize),
    ) -> Result<(Arc<Driver>, Arc<Self>)> {
        let secret = uuid::Uuid::new_v4().to_string();
        let driver = start_driver(runtime, settings, (Ipv4Addr::LOCALHOST, 0).into(), Secret::new(&secret)?)?;
        let program =
            std::env::var_os("FIRESTEEL_BINARY").map_or_else(std::env::current_exe, |path| Ok(path.into()))?;
        let mut command = Command::new(program);
        command.args(["executor", "--until-input-ends", "--master", &driver.address().to_string()]);
        command.args(["--cores", &cores.to_string(), "--memory", &format!("{megabytes}m")]);
        command.args(settings.get("spark.local.dir").map(|folder| format!("--conf=spark.local.dir={folder}")));
        command
            .env(SECRET_VARIABLE, secret)
            .envs(settings.get("spark.pyspark.python").map(|it| ("PYSPARK_PYTHON", it)));
        command.stdin(Stdio::piped()).stdout(std::io::stderr());
        let children = (0..count).map(|_| command.spawn()).collect::<std::io::Result<_>>()?;
        let (executors, began) =
            (Arc::new(Self { driver: driver.clone(), command: command.into(), children: Mutex::new(children) }), Instant::now());
        while driver.executors() < count {
            if began.elapsed() > START_LIMIT || executors.children.lock().iter_mut().any(has_ended) {
                return Err(error!(Execution, "IO_ERROR", "The local cluster's executors did not start."));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let watched = Arc::downgrade(&executors);
        std::thread::Builder::new().name("local-executors".into()).spawn(move || Self::watch(&watched))?;
        Ok((driver, executors))
    }

    fn watch(watched: &Weak<Self>) {
        while let Some(executors) = watched.upgrade() {
            for child in executors.children.lock().iter_mut() {
                if let Some(Ok(next)) = has_ended(child).then(|| executors.command.lock().spawn()) {
                    *child = next;
                }
            }
            drop(executors);
            std::thread::sleep(WATCH_PERIOD);
        }
    }

    pub fn stop(&self) {
        self.driver.stop();
        let mut children = std::mem::take(&mut *self.children.lock());
        children.iter_mut().for_each(|child| child.stdin = None);
        let began = Instant::now();
        while began.elapsed() < 10 * WATCH_PERIOD && !children.iter_mut().all(has_ended) {
            std::thread::sleep(Duration::from_millis(2));
        }
        children.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
    }
}

fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

impl Drop for LocalExecutors {
    fn drop(&mut self) {
        self.stop();
    }
}
