//! A query's folder: what the query is, and for each recent batch what was planned and what was committed.
//!
//! Each of these is a small JSON file that appears whole or not at all. A batch's files are only ever created, never
//! replaced, so of two runs that share a folder one fails before it has done anything twice.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::sync::LazyLock;
use std::thread::JoinHandle;

use firesteel_storage::Location;
use firesteel_types::{Error, Result, bail, error, internal};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Offset;

/// Of everything in the folder but the state's files, which carry their own.
pub(crate) const VERSION: u32 = 1;
const IDENTITY: &str = "firesteel.json";
const PLANNED: &str = "planned";
const COMMITTED: &str = "committed";
/// Only the last batch is ever read. The others stop a second run that has fallen behind.
const KEPT_BATCHES: u64 = 100;

static IN_USE: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub version: u32,
    pub id: String,
    pub partitions: usize,
    /// What each source is. An imported checkpoint learns it from its first query.
    pub sources: Option<Vec<String>>,
    /// What each stateful operator keeps.
    pub state: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Planned {
    /// Where each source ends. One that has never had data has none.
    pub offsets: Vec<Option<Offset>>,
    /// In milliseconds since 1970, like all times here.
    pub time: i64,
    /// The files that sources keep for this batch: each a source's number, a name and the text. They are written at
    /// the same time as this one, which repeats them in case the run ends in between.
    pub records: Vec<(usize, String, String)>,
}

/// Files on their way to the checkpoint.
#[derive(Default)]
pub(crate) struct Writes(Mutex<Vec<JoinHandle<Result<()>>>>);

impl Writes {
    pub fn finish(&self) -> Result<()> {
        let outcomes: Vec<_> = self.0.lock().drain(..).map(JoinHandle::join).collect();
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.unwrap_or_else(|_| Err(internal!("Writing a checkpoint panicked."))))
    }
}

/// No write may outlast the claim on the folder.
impl Drop for Writes {
    fn drop(&mut self) {
        _ = self.finish();
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Committed {
    pub offsets: Vec<Option<Offset>>,
    /// The one that the batch ran under.
    pub watermark: i64,
    /// The one that its rows led to.
    pub next_watermark: i64,
    /// For each operator and partition.
    pub versions: Vec<Vec<Option<String>>>,
}

/// Where a run takes up.
pub(crate) struct Position {
    pub batch: u64,
    pub committed: Option<Committed>,
    /// The batch's plan, if an earlier run made it.
    pub planned: Option<Planned>,
}

/// Holds the folder against other queries of this process and, on local disk, of other processes.
pub(crate) struct Checkpoint {
    pub folder: Location,
    _lock: Option<File>,
}

pub(crate) fn read_json<T: DeserializeOwned>(file: &Location) -> Result<Option<T>> {
    let parse = |bytes: bytes::Bytes| serde_json::from_slice(&bytes).map_err(|cause| unreadable(file, cause));
    file.read_if_exists()?.map(parse).transpose()
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(value).map_err(std::io::Error::from)?)
}

pub(crate) fn unreadable(file: &Location, cause: impl std::fmt::Display) -> Error {
    error!(Execution, "STREAMING_CHECKPOINT_UNREADABLE", "The checkpoint file {file} cannot be read: {cause}.")
}

/// The files of a folder whose names are numbers, perhaps with a suffix, in order.
pub(crate) fn numbered(folder: &Location, suffix: &str) -> Result<Vec<u64>> {
    let entries = folder.list()?;
    let mut numbers: Vec<u64> =
        entries.iter().filter_map(|entry| entry.location.name().strip_suffix(suffix)?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

fn in_use(folder: &Location) -> Error {
    error!(
        Execution,
        "CONCURRENT_STREAM_LOG_UPDATE",
        "Another query is using the checkpoint {folder}. Stop it, or give this one its own."
    )
}

fn create(folder: &Location, file: &Location, bytes: Vec<u8>) -> Result<()> {
    if file.put_if_absent(bytes)? { Ok(()) } else { Err(in_use(folder)) }
}

impl Checkpoint {
    pub fn claim(folder: Location) -> Result<Self> {
        if !IN_USE.lock().insert(folder.url()) {
            return Err(in_use(&folder));
        }
        let mut claimed = Self { folder, _lock: None };
        if let Some(path) = claimed.folder.as_local() {
            claimed.folder.create_folder()?;
            let file = File::create(path.join(".lock"))?;
            // A file system with no locks is still guarded by the batches' files.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(in_use(&claimed.folder));
            }
            claimed._lock = Some(file);
        }
        Ok(claimed)
    }

    pub fn identity(&self) -> Result<Option<Identity>> {
        let (folder, file) = (&self.folder, self.folder.join(IDENTITY));
        match read_json::<serde_json::Value>(&file)? {
            Some(found) if found["version"] == VERSION => {
                serde_json::from_value(found).map_err(|cause| unreadable(&file, cause))
            }
            Some(found) => Err(unreadable(
                &file,
                format_args!("its version is {}, and this program knows {VERSION}", found["version"]),
            )),
            None if !numbered(&folder.join("offsets"), "")?.is_empty() => bail!(
                Analysis,
                "STREAMING_CHECKPOINT_MISMATCH",
                "Spark wrote the checkpoint {folder}. Make one from it with `firesteel import-checkpoint`."
            ),
            None if !numbered(&folder.join(PLANNED), "")?.is_empty() => Err(unreadable(&file, "it is missing")),
            None => Ok(None),
        }
    }

    /// Records what the query is, unless the checkpoint is of another.
    pub fn adopt(&self, known: Option<&Identity>, query: &Identity) -> Result<()> {
        let differs = |what: &str, old: &[String], new: &[String]| {
            let list = |parts: &[String]| if parts.is_empty() { "none".into() } else { parts.join("; ") };
            error!(
                Analysis,
                "STREAMING_CHECKPOINT_MISMATCH",
                "The checkpoint {} is of a different query. Its {what}: {}. This query's: {}.",
                self.folder,
                list(old),
                list(new)
            )
        };
        match known {
            Some(known) if known == query => Ok(()),
            Some(known) if known.state != query.state => Err(differs("state", &known.state, &query.state)),
            Some(Identity { sources: Some(old), .. }) => {
                Err(differs("sources", old, query.sources.as_deref().unwrap_or_default()))
            }
            Some(_) => self.folder.join(IDENTITY).put(to_json(query)?),
            None => create(&self.folder, &self.folder.join(IDENTITY), to_json(query)?),
        }
    }

    pub fn position(&self) -> Result<Position> {
        let last = numbered(&self.folder.join(COMMITTED), "")?.pop();
        let batch = last.map_or(0, |last| last + 1);
        if let Some(later) = numbered(&self.folder.join(PLANNED), "")?.pop().filter(|planned| *planned > batch) {
            return Err(unreadable(&self.file(COMMITTED, later - 1), "it is missing"));
        }
        // A run that was killed may have left files behind.
        for entry in [self.folder.join(PLANNED).list()?, self.folder.join(COMMITTED).list()?].concat() {
            let name = entry.location.name();
            if name.ends_with(".tmp") || name.parse().is_ok_and(|number: u64| number + KEPT_BATCHES < batch) {
                entry.location.delete()?;
            }
        }
        let committed = last.map(|last| read_json(&self.file(COMMITTED, last))).transpose()?.flatten();
        let planned: Option<Planned> = read_json(&self.file(PLANNED, batch))?;
        for (source, name, text) in planned.iter().flat_map(|planned| &planned.records) {
            self.source_folder(*source).join(name).put_if_absent(text.clone())?;
        }
        Ok(Position { batch, committed, planned })
    }

    /// Waiting for a disk takes longer than a small batch does, so the files are written side by side, and meanwhile.
    pub fn plan(&self, batch: u64, planned: &Planned) -> Result<Writes> {
        let records = planned
            .records
            .iter()
            .map(|(source, name, text)| (self.source_folder(*source).join(name), text.clone().into_bytes()));
        let writes = Writes::default();
        for (file, bytes) in records.chain([(self.file(PLANNED, batch), to_json(planned)?)]) {
            let folder = self.folder.clone();
            writes.0.lock().push(std::thread::Builder::new().spawn(move || create(&folder, &file, bytes))?);
        }
        Ok(writes)
    }

    pub fn commit(&self, batch: u64, committed: &Committed) -> Result<()> {
        create(&self.folder, &self.file(COMMITTED, batch), to_json(committed)?)?;
        let old = batch.checked_sub(KEPT_BATCHES);
        old.map_or(Ok(()), |old| [PLANNED, COMMITTED].iter().try_for_each(|kind| self.file(kind, old).delete()))
    }

    pub fn source_folder(&self, source: usize) -> Location {
        self.folder.join(format!("sources/{source}"))
    }

    fn file(&self, kind: &str, batch: u64) -> Location {
        self.folder.join(format!("{kind}/{batch}"))
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        firesteel_state::release(&self.folder);
        self._lock = None;
        IN_USE.lock().remove(&self.folder.url());
    }
}
