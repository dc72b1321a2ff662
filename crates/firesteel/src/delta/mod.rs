//! Delta tables' rows. The log says which files to read, this engine reads and writes them, and a commit names the new
//! ones. A change rewrites each file that holds a row which it touches.

mod merge;
mod rows;
mod schema;
mod upkeep;
mod write;

use std::sync::Arc;

use firesteel_analyzer::Relation;
use firesteel_catalog::{Body, Columns, Storage, Table};
use firesteel_delta::{Add, CONFLICT, Metadata, Snapshot};
use firesteel_logical::Source;
use firesteel_plan::{Expr, Options, PlanKind};
use firesteel_storage::Location;
use firesteel_types::{Field, Result, Settings, bail, error, unsupported};

pub(crate) use write::DeltaWrite;

use crate::files::{is_on, locate, option_of};
use crate::{Frame, Session};

/// How often a change starts again after another writer's has made it stale.
const MOST_TRIES: usize = 10;

/// The path in a name such as ``delta.`/data/events` ``.
pub(crate) fn path_named(name: &[String]) -> Option<&str> {
    match name {
        [format, path] if format.eq_ignore_ascii_case("delta") && path.contains('/') => Some(path),
        _ => None,
    }
}

/// The version that a reader's options ask for, if they do.
fn version_asked(folder: &Location, options: &Options, settings: &Settings) -> Result<Option<i64>> {
    let malformed = |text: &str| error!(Analysis, "INVALID_TIME_TRAVEL_SPEC", "`{text}` is no version or timestamp.");
    match (option_of(options, "versionAsOf"), option_of(options, "timestampAsOf")) {
        (None, None) => Ok(None),
        (Some(version), None) => version.trim().parse().map(Some).map_err(|_| malformed(version)),
        (None, Some(text)) => {
            let micros = firesteel_expr::text::parse_timestamp(text, &settings.zone).ok_or_else(|| malformed(text))?;
            Snapshot::latest(folder).and_then(|_| firesteel_delta::version_at(folder, micros)).map(Some)
        }
        _ => bail!(Analysis, "INVALID_TIME_TRAVEL_SPEC", "Give a version or a timestamp, not both."),
    }
}

/// The catalog's entry for a table, with what its log says now.
pub(crate) fn entry_of(snapshot: &Snapshot, storage: Storage) -> Result<Table> {
    let Metadata { description, configuration, partition_columns, .. } = snapshot.metadata.clone();
    let columns = Columns(snapshot.metadata.fields()?.iter().map(Field::with_length_limits).collect());
    let body = Body::Files(Storage { format: "delta".into(), partition_by: partition_columns, ..storage });
    Ok(Table { columns, comment: description, properties: configuration, body })
}

impl Session {
    pub(crate) fn read_delta(
        &self,
        folder: &Location,
        options: &Options,
        settings: &Arc<Settings>,
    ) -> Result<Relation> {
        if is_on(options, "readChangeFeed") || is_on(options, "readChangeData") {
            return Err(unsupported!("Delta's change data feed"));
        }
        if let Some(version) = version_asked(folder, options, settings)? {
            let snapshot = Snapshot::at(folder, version)?;
            return self.delta_files(folder, &snapshot.metadata, &snapshot.files);
        }
        let (metadata, folder, settings) =
            (Snapshot::latest(folder)?.metadata.clone(), folder.clone(), settings.clone());
        let source = self.engine().table_scans.open(None, &self.engine().runtime, move |runtime| {
            let snapshot = Snapshot::latest(&folder)?;
            snapshot.metadata.file_set(&folder, &snapshot.files, &settings)?.open(&settings, runtime)
        })?;
        self.in_table_order(source, &metadata)
    }

    /// Just these files, whatever becomes of the table.
    fn delta_files(&self, folder: &Location, metadata: &Metadata, files: &[Arc<Add>]) -> Result<Relation> {
        let settings = self.settings();
        self.in_table_order(
            metadata.file_set(folder, files, &settings)?.open(&settings, &self.engine().runtime)?,
            metadata,
        )
    }

    fn in_table_order(&self, source: Arc<dyn Source>, metadata: &Metadata) -> Result<Relation> {
        let (relation, fields) = (Relation::scan(source), metadata.fields()?);
        if relation.fields().iter().map(|field| &field.name).eq(fields.iter().map(|field| &field.name)) {
            return Ok(relation);
        }
        let columns = fields.iter().map(|field| Expr::column(&*field.name)).collect();
        Ok(self.frame(&PlanKind::Project { input: relation.to_plan(), columns }.plan())?.relation)
    }

    pub fn delta_version(&self, path: &str) -> Result<i64> {
        Ok(Snapshot::latest(&Location::parse(path, &self.settings())?)?.version)
    }

    /// The rows that were added after one version and up to another, or with no first version all that the last has.
    pub fn delta_changes(&self, path: &str, after: Option<i64>, until: i64, options: &Options) -> Result<Frame> {
        let folder = locate(path, options, &self.settings())?;
        let snapshot = Snapshot::at(&folder, until)?;
        let files = match after {
            Some(after) => firesteel_delta::added_between(&folder, after + 1..=until, &|name| is_on(options, name))?,
            None => snapshot.files.clone(),
        };
        self.delta_files(&folder, &snapshot.metadata, &files).map(|relation| self.frame_of(relation))
    }

    /// Runs a transaction from its start until no other has got in its way.
    fn transact<T>(&self, folder: &Location, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let mut tries = 1;
        loop {
            // Frames of this table, which the rows may come from, must be no older than what the transaction reads.
            self.engine().table_scans.invalidate(folder);
            match attempt() {
                Err(cause) if cause.condition() == CONFLICT && tries < MOST_TRIES => tries += 1,
                outcome => return outcome.inspect(|_| self.engine().files_changed(folder)),
            }
        }
    }
}
