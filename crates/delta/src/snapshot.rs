//! One version of a table. The latest of each table is kept, and brought up to date by the commits that follow it.

use std::sync::{Arc, LazyLock};

use firesteel_storage::{Entry, Location};
use firesteel_types::{Result, bail, error};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::actions::{Action, Add, LOG, Metadata, Protocol, commit_file, read_commit};
use crate::library;

const MOST_KEPT: usize = 32;
/// Further behind than this, it is quicker to start from a checkpoint.
const MOST_FOLLOWED: usize = 32;

/// Each with its commit's file, which tells it from that version of a table that was made again in its place.
type Latest = HashMap<Location, (Arc<Snapshot>, Entry)>;
static LATEST: LazyLock<Mutex<Latest>> = LazyLock::new(Mutex::default);

pub struct Snapshot {
    pub folder: Location,
    pub version: i64,
    pub metadata: Metadata,
    pub files: Vec<Arc<Add>>,
    pub(crate) protocol: Protocol,
    /// The last version that each application wrote, of those that have been asked for or seen.
    applications: Mutex<HashMap<String, Option<i64>>>,
}

/// The commits that are still in the log, in order.
pub(crate) fn commits(table: &Location) -> Result<Vec<(i64, Entry)>> {
    let numbered = |file: Entry| Some((file.location.name().strip_suffix(".json")?.parse().ok()?, file.clone()));
    Ok(table.join(LOG).list()?.into_iter().filter_map(numbered).collect())
}

impl Snapshot {
    /// Nothing if the folder holds no Delta table.
    pub fn find(folder: &Location) -> Result<Option<Arc<Self>>> {
        let known = LATEST.lock().get(folder).cloned();
        let snapshot = match known.map(|(known, file)| known.follow(&file)).transpose()?.flatten() {
            Some(snapshot) => snapshot,
            None => {
                let Some((version, _)) = commits(folder)?.pop() else { return Ok(None) };
                Self::replay(folder, version)?
            }
        };
        snapshot.protocol.check_readable()?;
        snapshot.remember()?;
        Ok(Some(snapshot))
    }

    pub fn latest(folder: &Location) -> Result<Arc<Self>> {
        match Self::find(folder)? {
            Some(snapshot) => Ok(snapshot),
            None if folder.exists()? => {
                bail!(Analysis, "DELTA_MISSING_DELTA_TABLE", "{} is not a Delta table.", folder.url())
            }
            None => bail!(Analysis, "PATH_NOT_FOUND", "Path does not exist: {}.", folder.url()),
        }
    }

    pub fn at(folder: &Location, version: i64) -> Result<Arc<Self>> {
        let latest = Self::latest(folder)?;
        if version == latest.version {
            return Ok(latest);
        } else if !commit_file(folder, version).exists()? {
            let first = commits(folder)?.first().map_or(0, |(first, _)| *first);
            let last = latest.version;
            bail!(
                Analysis,
                "DELTA_VERSION_NOT_FOUND",
                "Cannot time travel to version {version}. Available versions: [{first}, {last}]."
            );
        }
        Self::replay(folder, version).and_then(|snapshot| snapshot.protocol.check_readable().map(|()| snapshot))
    }

    fn replay(folder: &Location, version: i64) -> Result<Arc<Self>> {
        let (protocol, metadata, mut files) = library::replay(folder, version)?;
        files.sort_by(|a, b| (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path)));
        Ok(Arc::new(Self {
            folder: folder.clone(),
            version,
            metadata,
            files,
            protocol,
            applications: Mutex::default(),
        }))
    }

    pub(crate) fn remember(self: &Arc<Self>) -> Result<()> {
        let is_known = LATEST.lock().get(&self.folder).is_some_and(|(known, _)| Arc::ptr_eq(known, self));
        if !is_known && let Some(file) = commit_file(&self.folder, self.version).status()? {
            let mut latest = LATEST.lock();
            if latest.len() >= MOST_KEPT && !latest.contains_key(&self.folder) {
                latest.clear();
            }
            latest.insert(self.folder.clone(), (self.clone(), file));
        }
        Ok(())
    }

    /// The latest version, unless it must be found afresh.
    fn follow(mut self: Arc<Self>, own_file: &Entry) -> Result<Option<Arc<Self>>> {
        if own_file.location.status()?.as_ref() != Some(own_file) {
            return Ok(None);
        }
        for _ in 0..MOST_FOLLOWED {
            let Some(actions) = read_commit(&self.folder, self.version + 1)? else { return Ok(Some(self)) };
            self = Arc::new(self.after(actions));
        }
        Ok(None)
    }

    fn after(&self, actions: Vec<Action>) -> Self {
        let named = actions.iter().filter_map(|action| action.remove.as_ref().or(action.add.as_deref()));
        let gone: HashSet<_> = named.map(Add::key).collect();
        let mut next = Self {
            folder: self.folder.clone(),
            version: self.version + 1,
            metadata: self.metadata.clone(),
            files: self.files.iter().filter(|file| !gone.contains(&file.key())).cloned().collect(),
            protocol: self.protocol.clone(),
            applications: Mutex::new(self.applications.lock().clone()),
        };
        for action in actions {
            next.files.extend(action.add);
            next.metadata = action.meta_data.unwrap_or(next.metadata);
            next.protocol = action.protocol.unwrap_or(next.protocol);
            next.applications.get_mut().extend(action.txn.map(|txn| (txn.app_id, Some(txn.version))));
        }
        next
    }

    /// The last `txnVersion` that was written with this `txnAppId`.
    pub fn application_version(&self, application: &str) -> Result<Option<i64>> {
        if let Some(known) = self.applications.lock().get(application) {
            return Ok(*known);
        }
        let found = library::application_version(&self.folder, self.version, application.into())?;
        self.applications.lock().insert(application.into(), found);
        Ok(found)
    }

    /// The least versions of a reader and a writer, and the features that the table declares.
    pub fn requirements(&self) -> (i32, i32, Vec<String>) {
        let Protocol { min_reader_version, min_writer_version, writer_features, .. } = self.protocol.clone();
        (min_reader_version, min_writer_version, writer_features.unwrap_or_default())
    }

    /// In microseconds.
    pub fn modified(&self) -> Result<i64> {
        let file = commit_file(&self.folder, self.version).status()?;
        Ok(file.ok_or_else(|| error!(Execution, "IO_ERROR", "The log of {} is gone.", self.folder))?.modified)
    }
}
