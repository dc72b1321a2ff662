//! What all sessions share: the runtime, the catalog, cached data and global views.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_catalog::Catalog;
use firesteel_operators::{Runtime, RuntimeOptions};
use firesteel_types::{Result, Settings, error, unsupported};
use parking_lot::RwLock;

use crate::Session;
use crate::cache::Cache;
use crate::session::View;
use crate::table_scans::TableScans;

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

/// Clones are handles to the same engine.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub runtime: Arc<Runtime>,
    /// What each session starts with.
    pub settings: Arc<Settings>,
    pub catalog: Catalog,
    pub cache: Cache,
    pub table_scans: TableScans,
    most_result_bytes: Option<usize>,
    pub global_views: RwLock<BTreeMap<String, Arc<View>>>,
}

impl Shared {
    /// Whatever was read from this path is read again.
    pub fn files_changed(&self, path: &Path) {
        self.cache.invalidate(path);
        self.table_scans.invalidate(path);
    }
}

impl Engine {
    /// `spark.master` gives the cores and `spark.driver.memory` the budget. By default they are the machine's.
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut settings = Settings::default();
        given.into_iter().try_for_each(|(key, value)| apply_setting(&mut settings, &key, &value))?;
        let runtime = Runtime::new(RuntimeOptions {
            cores: settings.get("spark.master").map(cores_of).transpose()?.flatten(),
            memory: settings.get("spark.driver.memory").map(bytes_of).transpose()?,
            spill_folder: settings
                .get("spark.local.dir")
                .and_then(|folders| folders.split(',').next())
                .map(PathBuf::from),
        })?;
        let warehouse = firesteel_sources::local_path(settings.get("spark.sql.warehouse.dir").unwrap_or_default())?;
        let (catalog, cache) = (Catalog::new(warehouse), Cache::new(&runtime));
        let result_limit = settings.get("spark.driver.maxResultSize").map(bytes_of).transpose()?;
        Ok(Self(Arc::new(Shared {
            most_result_bytes: result_limit.filter(|bytes| *bytes > 0),
            runtime,
            settings: Arc::new(settings),
            catalog,
            cache,
            table_scans: TableScans::default(),
            global_views: RwLock::default(),
        })))
    }

    /// A session with its own settings, temporary views and variables.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    pub fn cores(&self) -> usize {
        self.0.runtime.cores()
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
        // The engine and its block store each hold one.
        while runtime.strong_count() > 2 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

pub(crate) fn apply_setting(settings: &mut Settings, key: &str, value: &str) -> Result<()> {
    let changes_answers =
        |(prefix, harmless): &(&str, &str)| key.starts_with(prefix) && !value.eq_ignore_ascii_case(harmless);
    if UNHONOURED.iter().any(changes_answers) && !Settings::is_known(key) && !value.eq_ignore_ascii_case("CORRECTED") {
        return Err(unsupported!("the setting {key}={value}"));
    }
    settings.set(key, value)
}

fn cores_of(master: &str) -> Result<Option<usize>> {
    let threads = master
        .strip_prefix("local[")
        .and_then(|rest| rest.strip_suffix(']'))
        .and_then(|inside| inside.split(',').next());
    match threads.map(str::trim) {
        None if master == "local" => Ok(Some(1)),
        Some("*") => Ok(None),
        count => match count.and_then(|count| count.parse().ok()) {
            Some(cores @ 1..=4096) => Ok(Some(cores)),
            _ => Err(unsupported!("the master `{master}`. It runs on one machine: use local, local[N] or local[*]")),
        },
    }
}

/// A size as the JVM's flags give it. A bare number is in mebibytes.
fn bytes_of(size: &str) -> Result<usize> {
    let lower = size.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let unit = if unit.is_empty() { "m" } else { unit };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.strip_suffix('b').unwrap_or(unit));
    let bytes =
        power.zip(number.parse::<usize>().ok()).and_then(|(power, number)| number.checked_mul(1 << (10 * power)));
    bytes.ok_or_else(|| {
        error!(IllegalArgument, "INVALID_CONF_VALUE.TYPE_MISMATCH", "`{size}` is not a size such as 512m or 4g.")
    })
}
