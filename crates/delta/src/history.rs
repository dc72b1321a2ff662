//! A table's past: its commits, the files that they added, and the removal of those that no recent version needs.

use std::sync::Arc;

use firesteel_expr::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, now};
use firesteel_expr::text::parse_calendar_interval;
use firesteel_sources::{in_parallel, is_hidden};
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, bail, error};
use foldhash::HashSet;
use itertools::Itertools;
use serde_json::Value as Json;

use crate::actions::{Action, Add, read_commit};
use crate::file_set::locate;
use crate::snapshot::commits;
use crate::{Snapshot, library};

const THREADS: usize = 16;
const RETENTION: &str = "delta.deletedFileRetentionDuration";
const RETENTION_CHECK: &str = "spark.databricks.delta.retentionDurationCheck.enabled";

pub struct Commit {
    pub version: i64,
    /// In microseconds.
    pub time: i64,
    /// Its `commitInfo`.
    pub info: Json,
}

fn actions_of(table: &Location, version: i64) -> Result<Vec<Action>> {
    let gone = || error!(Analysis, "DELTA_VERSION_NOT_FOUND", "Version {version} of {table} is not in its log.");
    read_commit(table, version)?.ok_or_else(gone)
}

/// The newest first. As in Delta, a commit's time is its file's in milliseconds, but always after the one before.
pub fn history(table: &Location, limit: usize) -> Result<Vec<Commit>> {
    let times = commits(table)?.into_iter().scan(i64::MIN, |last, (version, file)| {
        *last = (file.modified / 1000).max(*last + 1);
        Some((version, *last))
    });
    in_parallel(&times.collect_vec().into_iter().rev().take(limit).collect_vec(), THREADS, |&(version, millis)| {
        let info = actions_of(table, version)?.into_iter().find_map(|action| action.commit_info).unwrap_or_default();
        Ok(Commit { version, time: info["inCommitTimestamp"].as_i64().unwrap_or(millis) * 1000, info })
    })
}

/// The version that was the latest at an instant.
pub fn version_at(table: &Location, micros: i64) -> Result<i64> {
    let all = history(table, usize::MAX)?;
    match all.iter().position(|commit| commit.time <= micros) {
        None => {
            bail!(Analysis, "DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION", "{table} has no version as old as that.")
        }
        Some(0) if all[0].time < micros => {
            bail!(
                Analysis,
                "DELTA_TIMESTAMP_GREATER_THAN_COMMIT",
                "The timestamp is after the latest version of {table}."
            )
        }
        Some(index) => Ok(all[index].version),
    }
}

/// The files of new rows in these versions. A version that also changed or deleted rows is an error, unless one of
/// Delta's three options for streams says what to do with it.
pub fn added_between(
    table: &Location,
    versions: std::ops::RangeInclusive<i64>,
    is_set: &dyn Fn(&str) -> bool,
) -> Result<Vec<Arc<Add>>> {
    let (versions, mut files) = (versions.collect_vec(), Vec::new());
    for (version, actions) in versions.iter().zip(in_parallel(&versions, THREADS, |it| actions_of(table, *it))?) {
        let removes = actions.iter().filter_map(|action| action.remove.as_ref()).any(|file| file.data_change);
        let added = actions.into_iter().filter_map(|action| action.add).filter(|file| file.data_change).collect_vec();
        match (removes, added.is_empty()) {
            (true, _) if is_set("skipChangeCommits") => {}
            (true, true) if !is_set("ignoreDeletes") && !is_set("ignoreChanges") => bail!(
                Unsupported,
                "DELTA_SOURCE_IGNORE_DELETE",
                "Version {version} of {table} deleted rows. Set `ignoreDeletes` to go on without them."
            ),
            (true, false) if !is_set("ignoreChanges") => bail!(
                Unsupported,
                "DELTA_SOURCE_TABLE_IGNORE_CHANGES",
                "Version {version} of {table} changed rows. Set `skipChangeCommits` to pass over such versions."
            ),
            _ => files.extend(added),
        }
    }
    Ok(files)
}

/// Finds the files that no version within the retention needs, and unless it is a dry run deletes them.
pub fn vacuum(table: &Snapshot, hours: Option<f64>, is_dry: bool, settings: &Settings) -> Result<Vec<Location>> {
    table.protocol.check_known()?;
    let (months, days, micros) =
        parse_calendar_interval(table.metadata.property(RETENTION).unwrap_or("interval 7 days"))?;
    let least = (i64::from(months) * 31 + i64::from(days)).saturating_mul(MICROS_PER_DAY).saturating_add(micros);
    let retention = hours.map_or(least, |hours| (hours * MICROS_PER_HOUR as f64) as i64);
    if retention < least && settings.get(RETENTION_CHECK).is_none_or(|check| check.eq_ignore_ascii_case("true")) {
        bail!(
            IllegalArgument,
            "DELTA_VACUUM_RETENTION_PERIOD_TOO_SHORT",
            "Readers and writers under way may need files younger than `{RETENTION}`. If there are none, set `{RETENTION_CHECK}` to false."
        );
    }
    let (cutoff, folder) = (now().saturating_sub(retention), &table.folder);
    let removed = library::removed_since(folder, table.version, cutoff / 1000)?;
    let paths =
        table.files.iter().map(|file| file.path.clone()).chain(removed.iter().map(|path| path.replace('%', "%25")));
    let needed: HashSet<_> =
        paths.map(|uri| locate(folder, &uri, settings).map(|file| file.path().to_owned())).try_collect()?;
    let is_garbage = |file: &Location| {
        let is_data =
            !file.relative_to(folder).split('/').any(is_hidden) && !file.name().starts_with("deletion_vector_");
        is_data && !needed.contains(file.path())
    };
    let old = folder.list_files()?.into_iter().filter(|file| file.modified < cutoff).map(|file| file.location);
    let garbage = old.filter(is_garbage).collect_vec();
    if !is_dry {
        in_parallel(&garbage, THREADS, Location::delete)?;
    }
    Ok(garbage)
}
