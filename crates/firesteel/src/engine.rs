//! What all sessions share: the runtime, the catalog, cached data and global views.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_cluster::{Allocator, ClientDoor, Driver, Secret};
use firesteel_operators::{Runtime, RuntimeOptions};
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, unsupported};
use parking_lot::RwLock;

use crate::Session;
use crate::cache::Cache;
use crate::cluster::{Master, start_driver};
use crate::drain::Admission;
use crate::monitor::Monitor;
use crate::pools::Pools;
use crate::session::View;
use crate::table_scans::TableScans;

const DRIVER_MEMORY: &str = "spark.driver.memory";

/// Settings that would change answers, by prefix, with the value that changes nothing. Those that the engine honours
/// have a default, and are not refused. Nor is `CORRECTED`, by which a policy asks for no legacy.
const UNHONOURED: &[(&str, &str)] = &[
    ("spark.sql.ansi.", "false"),
    ("spark.sql.catalog.", ""),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "true"),
    ("spark.sql.defaultCatalog", crate::CATALOG),
    ("spark.sql.extensions", ""),
    ("spark.sql.function.", "false"),
    ("spark.sql.legacy.", "false"),
    ("spark.sql.optimizer.decorrelateExistsInSubqueryLegacy", "false"),
    ("spark.sql.optimizer.decorrelateSubqueryLegacy", "false"),
    ("spark.sql.storeAssignmentPolicy", "ANSI"),
];

/// What programs for `delta-spark` set. Delta is built in.
const BUILT_IN: [(&str, &str); 2] = [
    ("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension"),
    ("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog"),
];

/// Clones are handles to the same engine.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub runtime: Arc<Runtime>,
    /// What each session starts with.
    pub settings: Arc<Settings>,
    /// As text, since each session reaches it with its own credentials.
    pub warehouse: String,
    pub cache: Cache,
    pub table_scans: TableScans,
    pub pools: Arc<Pools>,
    pub monitor: Monitor,
    pub admissions: Admission,
    pub driver: Option<Arc<Driver>>,
    allocator: Option<Allocator>,
    /// How many handles to the runtime there are while no work is under way.
    own_handles: usize,
    most_result_bytes: Option<usize>,
    pub global_views: RwLock<BTreeMap<String, Arc<View>>>,
}

impl Shared {
    /// Whatever was read from this path is read again.
    pub fn files_changed(&self, path: &Location) {
        self.cache.invalidate(path);
        self.table_scans.invalidate(path);
    }
}

impl Engine {
    /// `spark.master` gives the cores and `spark.driver.memory` the budget. By default they are the machine's.
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let settings = settings_of(given)?;
        match Master::parse(settings.get("spark.master").unwrap_or("local[*]"))? {
            Master::Local(cores) => Self::of(runtime_of(&settings, cores, DRIVER_MEMORY)?, settings, None, None),
            Master::Remote(_) => Err(unsupported!("a firesteel:// master here. It is for scripts and shells")),
            managed => {
                let runtime = runtime_of(&settings, None, DRIVER_MEMORY)?;
                let (driver, allocator) = managed.start(&runtime, &settings)?;
                Self::of(runtime, settings, Some(driver), Some(allocator))
            }
        }
    }

    /// An engine whose queries run on the executors that join it at this address.
    pub fn driver(
        given: impl IntoIterator<Item = (String, String)>,
        address: SocketAddr,
        secret: Secret,
    ) -> Result<Self> {
        let mut settings = settings_of(given)?;
        let runtime = runtime_of(&settings, None, DRIVER_MEMORY)?;
        let driver = start_driver(&runtime, &settings, address, secret)?;
        settings.set("spark.master", &format!("firesteel://{}", driver.address()))?;
        Self::of(runtime, settings, Some(driver), None)
    }

    fn of(
        runtime: Arc<Runtime>,
        settings: Settings,
        driver: Option<Arc<Driver>>,
        allocator: Option<Allocator>,
    ) -> Result<Self> {
        crate::ml::know_models();
        let warehouse = match settings.explicit().get("spark.sql.warehouse.dir") {
            Some(given) => Location::parse(given, &settings)?,
            None => Location::local(settings.get("spark.sql.warehouse.dir").unwrap_or_default())?,
        };
        let (warehouse, cache) = (warehouse.to_string(), Cache::new(&runtime));
        let result_limit = size_of(&settings, "spark.driver.maxResultSize")?;
        Ok(Self(Arc::new(Shared {
            most_result_bytes: result_limit.filter(|bytes| *bytes > 0),
            pools: Arc::new(Pools::read(&settings)?),
            monitor: Monitor::start(runtime.events(), &settings)?,
            own_handles: Arc::strong_count(&runtime),
            driver,
            allocator,
            admissions: Admission::default(),
            runtime,
            settings: Arc::new(settings),
            warehouse,
            cache,
            table_scans: TableScans::default(),
            global_views: RwLock::default(),
        }))
        .report_holdings())
    }

    /// A session with its own settings, temporary views and variables.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// Here, or on all of the cluster's executors.
    pub fn cores(&self) -> usize {
        self.0.runtime.parallelism()
    }

    /// Where executors join it, if it is a cluster's driver.
    pub fn cluster_address(&self) -> Option<SocketAddr> {
        self.0.driver.as_ref().map(|driver| driver.address())
    }

    /// Says who serves the clients that come to the cluster's port.
    pub fn admit_clients(&self, door: ClientDoor) {
        self.0.driver.iter().zip([door]).for_each(|(driver, door)| driver.admit_clients(door));
    }

    /// `spark.driver.maxResultSize` in bytes, if it sets a limit.
    pub fn most_result_bytes(&self) -> Option<usize> {
        self.0.most_result_bytes
    }

    /// Waits, for this long at most, until cancelled work has let go of the runtime and so has cleaned up.
    pub fn shut_down(self, grace: Duration) {
        self.0.cache.clear();
        self.0.global_views.write().clear();
        let deadline = Instant::now() + grace;
        let runtime = Arc::downgrade(&self.0.runtime);
        while runtime.strong_count() > self.0.own_handles && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.0.monitor.end();
        self.0.driver.iter().for_each(|driver| driver.stop());
        self.0.allocator.iter().for_each(Allocator::stop);
    }
}

pub(crate) fn apply_setting(settings: &mut Settings, key: &str, value: &str) -> Result<()> {
    let changes_answers =
        |(prefix, harmless): &(&str, &str)| key.starts_with(prefix) && !value.eq_ignore_ascii_case(harmless);
    if UNHONOURED.iter().any(changes_answers)
        && !BUILT_IN.contains(&(key, value))
        && !Settings::is_known(key)
        && !value.eq_ignore_ascii_case("CORRECTED")
    {
        return Err(unsupported!("the setting {key}={value}"));
    }
    settings.set(key, value)
}

pub(crate) fn settings_of(given: impl IntoIterator<Item = (String, String)>) -> Result<Settings> {
    let mut settings = Settings::default();
    given.into_iter().try_for_each(|(key, value)| apply_setting(&mut settings, &key, &value)).map(|()| settings)
}

/// As in the JVM's flags, a bare number is in mebibytes.
fn size_of(settings: &Settings, key: &str) -> Result<Option<usize>> {
    settings.get(key).map(|size| Ok(firesteel_types::bytes_of(size, "m")? as usize)).transpose()
}

/// `memory` names the setting that gives the budget.
pub(crate) fn runtime_of(settings: &Settings, cores: Option<usize>, memory: &str) -> Result<Arc<Runtime>> {
    let spill_folder = settings.get("spark.local.dir").and_then(|folders| folders.split(',').next()).map(PathBuf::from);
    firesteel_storage::configure_cache(spill_folder.clone(), settings.bytes("spark.firesteel.files.cacheSize")?);
    Runtime::new(RuntimeOptions { cores, memory: size_of(settings, memory)?, spill_folder })
}
