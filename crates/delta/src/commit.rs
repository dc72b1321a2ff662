//! Adds a version to a table.
//!
//! If others have committed since the table was read, a transaction goes after them unless they changed what it read.
//! Rows that another writer only appended, without reading, count as having come later.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_sources::in_parallel;
use firesteel_storage::Location;
use firesteel_types::{Result, bail};
use foldhash::HashSet;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::actions::{Action, Add, Metadata, Protocol, commit_file, read_commit};
use crate::{Snapshot, library, now_millis};

/// The condition of a transaction that may succeed if it starts again.
pub const CONFLICT: &str = "DELTA_CONCURRENT_WRITE";
const CHECKPOINT_INTERVAL: i64 = 10;
const SYNCING_THREADS: usize = 16;

pub struct Transaction {
    pub folder: Location,
    /// Nothing for a table that is yet to be made.
    pub base: Option<Arc<Snapshot>>,
    /// As it will be.
    pub metadata: Metadata,
    pub operation: String,
    pub parameters: BTreeMap<&'static str, String>,
    pub metrics: BTreeMap<&'static str, u64>,
    pub added: Vec<Arc<Add>>,
    pub removed: Vec<Arc<Add>>,
    /// False if it only moves rows between files.
    pub changes_data: bool,
    /// Whether what it writes depends on what the table holds.
    pub reads_table: bool,
    /// Its `txnAppId` and `txnVersion`.
    pub application: Option<(String, i64)>,
    pub user_metadata: Option<String>,
}

impl Transaction {
    /// Fails at once on a table that cannot be written here.
    pub fn new(folder: &Location, base: Option<Arc<Snapshot>>, metadata: Metadata, operation: &str) -> Result<Self> {
        let protocol = base.as_ref().map_or_else(Protocol::first, |base| base.protocol.clone());
        protocol.check_writable(&metadata)?;
        let (parameters, metrics, added, removed) = Default::default();
        Ok(Self {
            folder: folder.clone(),
            operation: operation.into(),
            changes_data: true,
            reads_table: false,
            application: None,
            user_metadata: None,
            base,
            metadata,
            parameters,
            metrics,
            added,
            removed,
        })
    }

    /// One that reads the table, and keeps its metadata.
    pub fn on(base: &Arc<Snapshot>, operation: &str) -> Result<Self> {
        Ok(Self { reads_table: true, ..Self::new(&base.folder, Some(base.clone()), base.metadata.clone(), operation)? })
    }

    /// Whether its application has already written this version, or a later one.
    pub fn is_done(&self) -> Result<bool> {
        let (Some(base), Some((application, version))) = (&self.base, &self.application) else { return Ok(false) };
        Ok(base.application_version(application)? >= Some(*version))
    }

    pub fn commit(self) -> Result<()> {
        if self.changes_data && !self.removed.is_empty() && self.metadata.flag("delta.appendOnly") {
            bail!(
                Analysis,
                "DELTA_CANNOT_MODIFY_APPEND_ONLY",
                "{} may only be appended to: it has delta.appendOnly.",
                self.folder
            );
        }
        if self.folder.as_local().is_some() {
            let files = self.added.iter().map(|file| self.folder.join(&*file.key().0));
            let above = |file: Location| {
                std::iter::successors(Some(file), Location::parent).take_while(|it| self.folder.contains(it))
            };
            let own = files.flat_map(above).unique().filter(|it| it.path().exists()).collect_vec();
            in_parallel(&own, SYNCING_THREADS.min(own.len() / 2), Location::sync)?;
        }
        let (text, mut version) =
            (self.lines()?.iter().join("\n") + "\n", self.base.as_ref().map_or(0, |base| base.version + 1));
        while !commit_file(&self.folder, version).put_if_absent(text.clone())? {
            // A store may have taken a request whose answer was lost, and then refused its repetition.
            if commit_file(&self.folder, version).read()? == text.as_bytes() {
                break;
            }
            self.check_against(version, &read_commit(&self.folder, version)?.unwrap_or_default())?;
            version += 1;
        }
        let interval = self.metadata.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
        if version > 0 && version % interval.unwrap_or(CHECKPOINT_INTERVAL).max(1) == 0 {
            let cleans = self
                .metadata
                .property("delta.enableExpiredLogCleanup")
                .is_none_or(|it| it.eq_ignore_ascii_case("true"));
            // The commit stands without it.
            if let Err(cause) = library::write_checkpoint(&self.folder, version, cleans) {
                tracing::warn!("No checkpoint was written for version {version}: {}", cause.message());
            }
        }
        Ok(())
    }

    fn lines(&self) -> Result<Vec<Json>> {
        let (now, old) = (now_millis(), self.base.as_deref());
        let mut info = json!({
            "timestamp": now,
            "operation": self.operation,
            "operationParameters": self.parameters,
            "isolationLevel": if self.changes_data { "WriteSerializable" } else { "SnapshotIsolation" },
            "isBlindAppend": !self.reads_table && self.removed.is_empty(),
            "operationMetrics": self.metrics.iter().map(|(name, count)| (name, count.to_string())).collect::<BTreeMap<_, _>>(),
            "engineInfo": concat!("Firesteel/", env!("CARGO_PKG_VERSION")),
            "txnId": uuid::Uuid::new_v4().to_string(),
        });
        old.iter().for_each(|old| info["readVersion"] = old.version.into());
        self.user_metadata.iter().for_each(|text| info["userMetadata"] = text.as_str().into());
        let mut lines = vec![json!({ "commitInfo": info })];
        if old.is_none_or(|old| old.metadata != self.metadata) {
            let protocol = old.map_or_else(Protocol::first, |old| old.protocol.clone()).raised_for(&self.metadata)?;
            lines.extend(old.is_none_or(|old| old.protocol != protocol).then(|| json!({ "protocol": protocol })));
            lines.push(json!({ "metaData": self.metadata }));
        }
        let txn =
            |(id, version): &(String, i64)| json!({ "txn": { "appId": id, "version": version, "lastUpdated": now } });
        lines.extend(self.application.iter().map(txn));
        lines.extend(self.removed.iter().map(|file| {
            let mut removal = json!({
                "path": file.path,
                "deletionTimestamp": now,
                "dataChange": self.changes_data,
                "extendedFileMetadata": true,
                "partitionValues": file.partition_values,
                "size": file.size,
            });
            file.deletion_vector.iter().for_each(|vector| removal["deletionVector"] = json!(vector));
            json!({ "remove": removal })
        }));
        lines.extend(
            self.added.iter().map(|file| json!({ "add": Add { data_change: self.changes_data, ..Add::clone(file) } })),
        );
        Ok(lines)
    }

    fn check_against(&self, version: i64, winner: &[Action]) -> Result<()> {
        let is_strict = self.metadata.property("delta.isolationLevel") == Some("Serializable");
        let is_blind = winner.iter().filter_map(|it| it.commit_info.as_ref()).any(|info| info["isBlindAppend"] == true);
        let removed: HashSet<_> = self.removed.iter().map(|file| file.key().0).collect();
        let clash = |action: &Action| match action {
            Action { meta_data: Some(_), .. } | Action { protocol: Some(_), .. } => {
                Some("changed its schema or properties")
            }
            Action { txn: Some(txn), .. } if self.application.as_ref().is_some_and(|(own, _)| *own == txn.app_id) => {
                Some("wrote with the same txnAppId")
            }
            Action { remove: Some(file), .. }
                if removed.contains(&file.key().0) || (self.reads_table && file.data_change) =>
            {
                Some("removed rows that this write had read")
            }
            Action { add: Some(file), .. } if self.reads_table && file.data_change && (is_strict || !is_blind) => {
                Some("added rows that this write should have read")
            }
            _ => None,
        };
        if let Some(what) = winner.iter().find_map(clash).or(self.base.is_none().then_some("made it")) {
            bail!(Execution, CONFLICT, "Another writer of {} {what}, in version {version}. Try again.", self.folder);
        }
        Ok(())
    }
}
