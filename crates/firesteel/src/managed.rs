//! A driver that has its executors started for it, by Kubernetes, by YARN or on this machine.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use firesteel_cluster::{Allocation, Allocator, Driver, Secret};
use firesteel_managers::{Children, Kubernetes, Launch, Platform, Role, Script, Size, Yarn, address_towards, parsed};
use firesteel_operators::Runtime;
use firesteel_types::{Result, Settings, bail, error, unsupported};

use crate::cluster::{MOST_LOCAL_EXECUTORS, Master, duration_of, start_driver};

const MOST_EXECUTORS: usize = 10_000;
const LOCAL_START_LIMIT: Duration = Duration::from_secs(60);

impl Master {
    fn platform(&self, settings: &Settings) -> Result<Box<dyn Platform>> {
        match self {
            Self::Kubernetes(url) => Ok(Box::new(Kubernetes::connect(url, settings)?)),
            Self::Yarn => Ok(Box::new(Yarn::connect(settings)?)),
            _ => Err(unsupported!("--deploy-mode cluster with this master. It is for k8s:// and yarn")),
        }
    }

    /// Runs a script with its driver in a container.
    pub fn submit(&self, script: Script) -> Result<()> {
        self.platform(&script.parsed_settings()?)?.submit(script)
    }

    pub(crate) fn start(&self, runtime: &Arc<Runtime>, settings: &Settings) -> Result<(Arc<Driver>, Allocator)> {
        let secret = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat();
        let listen = |address| start_driver(runtime, settings, address, Secret::new(&secret)?);
        if let Self::LocalCluster { executors, cores, megabytes } = *self {
            let rules = allocation_of(settings, cores, Some(executors), MOST_LOCAL_EXECUTORS)?;
            let (driver, size) =
                (listen((Ipv4Addr::LOCALHOST, 0).into())?, Size { cores, megabytes: megabytes as u64 });
            let launch = Launch::executor(settings, size, &driver.address().to_string(), secret);
            let rules = Allocation { awaited: (rules.initial, LOCAL_START_LIMIT), ..rules };
            return Ok((driver.clone(), Allocator::start(&driver, Box::new(Children::new(settings, launch)?), rules)?));
        }
        let size = Size::of(settings, Role::Executor)?;
        let rules = allocation_of(settings, size.cores, parsed(settings, "spark.executor.instances")?, MOST_EXECUTORS)?;
        let platform = self.platform(settings)?;
        let (host, bound) = addresses_of(settings, &*platform)?;
        let driver = listen(SocketAddr::new(bound, parsed(settings, "spark.driver.port")?.unwrap_or(0)))?;
        let launch = Launch::executor(settings, size, &format!("{host}:{}", driver.address().port()), secret);
        Ok((driver.clone(), Allocator::start(&driver, platform.executors(launch)?, rules)?))
    }
}

/// The host that executors are told, and the address that the driver listens on.
fn addresses_of(settings: &Settings, platform: &dyn Platform) -> Result<(String, IpAddr)> {
    let resolve = |host: &str| {
        let found = (host, 0).to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        let unknown = || error!(IllegalArgument, "INVALID_CONF_VALUE", "The driver's host `{host}` is not known.");
        found.map(|address| address.ip()).ok_or_else(unknown)
    };
    let host = match settings.get("spark.driver.host").map(String::from).or(std::env::var("SPARK_LOCAL_IP").ok()) {
        Some(host) => host,
        None => address_towards(platform)?.to_string(),
    };
    let bound = resolve(settings.get("spark.driver.bindAddress").unwrap_or(&host))?;
    Ok((if host.contains(':') { format!("[{host}]") } else { host }, bound))
}

/// `given` is the count that the user asked for, and `limit` is the most that any setting may ask for.
fn allocation_of(settings: &Settings, cores: usize, given: Option<usize>, limit: usize) -> Result<Allocation> {
    let count = |name: &str| parsed::<usize>(settings, &format!("spark.dynamicAllocation.{name}Executors"));
    let time = |name: &str| duration_of(settings, &format!("spark.dynamicAllocation.{name}"), "s");
    let (least, initial, most) = if settings.flag("spark.dynamicAllocation.enabled") {
        let (least, most) = (count("min")?.unwrap_or(0), count("max")?.unwrap_or(limit).min(limit));
        (least, least.max(count("initial")?.max(given).unwrap_or(0).min(most)), most)
    } else {
        [given.unwrap_or(2); 3].into()
    };
    if least > most || !(1..=limit).contains(&most) {
        bail!(IllegalArgument, "INVALID_CONF_VALUE", "There cannot be from {least} to {most} executors.");
    }
    let share: f64 = parsed(settings, "spark.scheduler.minRegisteredResourcesRatio")?.unwrap_or(0.8);
    let patience = duration_of(settings, "spark.scheduler.maxRegisteredResourcesWaitingTime", "ms")?;
    Ok(Allocation {
        backlog_limit: time("schedulerBacklogTimeout")?.unwrap_or(Duration::from_secs(1)),
        idle_limit: time("executorIdleTimeout")?.unwrap_or(Duration::from_secs(60)),
        cached_idle_limit: time("cachedExecutorIdleTimeout")?,
        output_idle_limit: time("shuffleTracking.timeout")?,
        most_failures: parsed(settings, "spark.executor.maxNumFailures")?.unwrap_or((2 * initial).max(3)).max(1),
        awaited: ((initial as f64 * share.min(1.0)).ceil() as usize, patience.unwrap_or(Duration::from_secs(30))),
        least,
        initial,
        most,
        cores,
    })
}
