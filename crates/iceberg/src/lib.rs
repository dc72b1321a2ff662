//! Finds the files of an Iceberg table's snapshot, with the rows that are deleted from them.
//!
//! A metadata file names snapshots, a snapshot a list of manifests, and a manifest data files or files of deletes.
//! Columns are found by their ids, so they may have been renamed. Nothing is written.

mod manifests;
mod schema;

use std::io::Read;

use firesteel_functions_structured::Options;
use firesteel_sources::FileSet;
use firesteel_storage::{HadoopSettings, Location};
use firesteel_types::{Error, Result, Settings, bail, error, unsupported};
use serde_json::Value as Json;

const MOST_METADATA_BYTES: u64 = 1 << 30;

fn damaged(file: &Location, cause: impl std::fmt::Display) -> Error {
    error!(Execution, "ICEBERG_METADATA_UNREADABLE", "{file} cannot be read as Iceberg's metadata: {cause}")
}

fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// Only a table that keeps its version in its own folder can be found without its catalog.
fn metadata_file(place: &Location) -> Result<Location> {
    if place.name().contains(".metadata.json") {
        return Ok(place.clone());
    }
    let number = |file: &Location| {
        file.name()
            .strip_prefix('v')?
            .split_once('.')
            .filter(|(_, rest)| rest.contains("metadata.json"))?
            .0
            .parse::<u64>()
            .ok()
    };
    let files = place.join("metadata").list()?.into_iter().map(|file| file.location);
    files.filter(|file| number(file).is_some()).max_by_key(number).ok_or_else(|| {
        error!(
            Analysis,
            "PATH_NOT_FOUND",
            "{} has no metadata/vN.metadata.json. If a catalog keeps the table, give the path of its current metadata file.",
            place.url()
        )
    })
}

/// The snapshot's id, unless the table is empty, and whether it is read with the schema that it was written with.
fn choose(table: &Json, options: &Options, settings: &Settings) -> Result<(Option<i64>, bool)> {
    let named =
        options.get("snapshot-id").or(options.get("versionAsOf")).or(options.get("branch")).or(options.get("tag"));
    let written = options
        .get("timestampAsOf")
        .map(|text| firesteel_expr::text::parse_timestamp(text, &settings.zone).ok_or(text));
    let written = written
        .transpose()
        .map_err(|text| error!(Analysis, "INVALID_TIME_TRAVEL_TIMESTAMP_EXPR.INPUT", "`{text}` is no timestamp."))?;
    let found = match (named, options.number::<i64>("as-of-timestamp")?.or(written.map(|micros| micros / 1000))) {
        (None, None) => return Ok((table["current-snapshot-id"].as_i64().filter(|id| *id != -1), false)),
        (Some(name), None) => name.parse().ok().or(table["refs"][name]["snapshot-id"].as_i64()),
        (None, Some(millis)) => {
            let mut earlier =
                items(&table["snapshot-log"]).iter().filter(|it| it["timestamp-ms"].as_i64() <= Some(millis));
            earlier.next_back().and_then(|entry| entry["snapshot-id"].as_i64())
        }
        _ => bail!(Analysis, "INVALID_TIME_TRAVEL_SPEC", "Give a snapshot or a timestamp, not both."),
    };
    let is_branch = named.is_some_and(|name| table["refs"][name]["type"] == "branch");
    match found.filter(|id| items(&table["snapshots"]).iter().any(|snapshot| snapshot["snapshot-id"] == *id)) {
        None => bail!(Analysis, "ICEBERG_SNAPSHOT_NOT_FOUND", "The table has no such snapshot."),
        id => Ok((id, !is_branch)),
    }
}

/// `path` is the table's folder, or one of its metadata files.
pub fn file_set(path: &str, given: &[(String, String)], settings: &Settings) -> Result<FileSet> {
    let (options, hadoop) = (Options::new(given), HadoopSettings::of(settings, given)?);
    options.refuse(&["start-snapshot-id", "end-snapshot-id"])?;
    let file = metadata_file(&Location::parse_with(path, &hadoop)?)?;
    let mut bytes = file.read()?.to_vec();
    if bytes.starts_with(&[0x1F, 0x8B]) {
        flate2::read::GzDecoder::new(&std::mem::take(&mut bytes)[..])
            .take(MOST_METADATA_BYTES)
            .read_to_end(&mut bytes)?;
    }
    let table: Json = serde_json::from_slice(&bytes).map_err(|cause| damaged(&file, cause))?;
    if !matches!(table["format-version"].as_i64(), Some(1 | 2)) {
        return Err(unsupported!("Iceberg tables of format version {}", table["format-version"]));
    }
    let (id, is_past) = choose(&table, &options, settings)?;
    let snapshot = id.map(|id| items(&table["snapshots"]).iter().find(|snapshot| snapshot["snapshot-id"] == id));
    let snapshot =
        snapshot.map(|found| found.ok_or_else(|| damaged(&file, "its current snapshot is missing"))).transpose()?;
    let schema_id =
        snapshot.filter(|_| is_past).and_then(|it| it.get("schema-id")).unwrap_or(&table["current-schema-id"]);
    let schema =
        items(&table["schemas"]).iter().find(|schema| schema["schema-id"] == *schema_id).unwrap_or(&table["schema"]);
    let (fields, stored) = (schema::fields(schema, false)?, schema::fields(schema, true)?);
    let reader = manifests::Manifests { table: &table, schema, stored: &stored, hadoop: &hadoop, settings };
    Ok(FileSet {
        format: "parquet".into(),
        roots: Vec::from_iter(file.parent().and_then(|folder| folder.parent())),
        files: snapshot.map(|snapshot| reader.files(snapshot)).transpose()?.unwrap_or_default(),
        fields,
        stored,
        ..FileSet::default()
    })
}
