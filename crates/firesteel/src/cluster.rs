//! Where an engine's queries run, as `spark.master` says, and the start of a driver or an executor.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use firesteel_cluster::{Driver, DriverOptions, Executor, ExecutorOptions, Kinds, Secret};
use firesteel_operators::Runtime;
use firesteel_types::{Result, Settings, bail, unsupported};

use crate::engine::{runtime_of, settings_of};

const MOST_CORES: usize = 4096;
pub(crate) const MOST_LOCAL_EXECUTORS: usize = 256;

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
    /// The API server's address, or nothing for the kubeconfig's.
    Kubernetes(String),
    Yarn,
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
            None if master == "yarn" => Some(Self::Yarn),
            None => inside("local-cluster").and_then(local_cluster),
        };
        match (known, master.split_once("://")) {
            (Some(known), _) => Ok(known),
            (_, Some(("firesteel", driver))) => Ok(Self::Remote(driver.into())),
            (_, Some(("k8s", url))) => Ok(Self::Kubernetes(url.into())),
            (_, Some(("mesos", _))) => {
                Err(unsupported!("Mesos, which is retired, and which Spark 4 dropped too. Use Kubernetes, with k8s://"))
            }
            _ => Err(unsupported!(
                "the master `{master}`. Use local, local[N], local[*], local-cluster[N,CORES,MB], firesteel://HOST:PORT, \
                 k8s://HOST:PORT or yarn"
            )),
        }
    }
}

/// A time such as `3s` or `500ms`. A bare number has the unit `bare`.
pub(crate) fn duration_of(settings: &Settings, key: &str, bare: &str) -> Result<Option<Duration>> {
    let Some(text) = settings.get(key).map(str::trim) else { return Ok(None) };
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = if unit.is_empty() { bare } else { unit };
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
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
        locality_wait: duration_of(settings, "spark.locality.wait", "ms")?.unwrap_or(Duration::from_secs(1)),
        most_failures: settings.number("spark.task.maxFailures").and_then(|most| most.try_into().ok()).unwrap_or(4),
    };
    Driver::start(runtime, address, secret, options)
}

/// Runs an executor in this process until `stop` says whether to hand its blocks over.
/// `spark.executor.cores` and `.memory` give its size. It has a name if a cluster manager started it.
pub fn run_executor(
    given: impl IntoIterator<Item = (String, String)>,
    (driver, host, port): (SocketAddr, Option<std::net::IpAddr>, u16),
    name: Option<String>,
    secret: Secret,
    stop: impl Future<Output = bool>,
) -> Result<()> {
    let settings = settings_of(given)?;
    let cores = settings.number("spark.executor.cores").map(|cores| cores.clamp(1, MOST_CORES as i64) as usize);
    crate::ml::know_models();
    let tidy = firesteel_workers::forget_ended_sessions;
    let kinds = Kinds { source: crate::unpack::source, routine: crate::unpack::routine, tidy };
    let runtime = runtime_of(&settings, cores, "spark.executor.memory")?;
    let _metrics = crate::monitor::serve_executor(&runtime, &settings)?;
    Executor::run(&runtime, ExecutorOptions { driver, host, port, name, secret, kinds }, stop)
}
