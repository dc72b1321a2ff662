//! Makes a checkpoint of ours from one that Spark wrote for a query with no state, so that the query can move over.
//!
//! An entry of Spark's `offsets` log is `v1`, a line of JSON about the batch, and a line for each source: its offset,
//! or `-`. Our sources' offsets have Spark's form, so they carry over as they are.

use firesteel_storage::Location;
use firesteel_types::{Result, Settings, bail, unsupported};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::checkpoint::{Checkpoint, Committed, Identity, Planned, VERSION, numbered, read_json, unreadable};
use crate::file_log::lines_of;
use crate::sources::{SeenFile, import_seen_files};

fn read_offsets(from: &Location, batch: u64) -> Result<Planned> {
    let file = from.join(format!("offsets/{batch}"));
    let parse = |line: &String| {
        if line == "-" { Ok(Json::Null) } else { line.parse().map_err(|cause| unreadable(&file, cause)) }
    };
    let lines: Vec<Json> = lines_of(&file)?.iter().map(parse).collect::<Result<_>>()?;
    let (about, offsets) = lines.split_first().ok_or_else(|| unreadable(&file, "it is empty"))?;
    let offsets = offsets.iter().map(|offset| Some(offset.clone()).filter(|offset| !offset.is_null())).collect();
    Ok(Planned {
        offsets,
        time: about["batchTimestampMs"].as_i64().unwrap_or_else(crate::progress::now),
        records: Vec::new(),
    })
}

/// Each file that a file source has taken, with the offset of its batch.
fn read_seen_files(folder: &Location, settings: &Settings) -> Result<Vec<(u64, SeenFile)>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Line {
        path: String,
        timestamp: i64,
        batch_id: u64,
    }
    let compact = numbered(folder, ".compact")?.pop();
    let later =
        numbered(folder, "")?.into_iter().filter(|number| Some(*number) > compact).map(|number| number.to_string());
    let mut seen = Vec::new();
    for file in compact.map(|number| format!("{number}.compact")).into_iter().chain(later).map(|name| folder.join(name))
    {
        for line in lines_of(&file)? {
            let Line { path, timestamp, batch_id } =
                serde_json::from_str(&line).map_err(|cause| unreadable(&file, cause))?;
            let url = Location::parse(&percent_decode_str(&path).decode_utf8_lossy(), settings)?.url();
            seen.push((batch_id, SeenFile { url, modified: timestamp }));
        }
    }
    Ok(seen)
}

/// Gives the number of the batch that the query will run first. Nothing in `from` changes.
pub fn import_checkpoint(from: &str, to: &str, settings: &Settings) -> Result<u64> {
    let (from, to) = (&Location::parse(from, settings)?, &Location::parse(to, settings)?);
    let id = read_json::<Json>(&from.join("metadata"))?.and_then(|metadata| Some(metadata["id"].as_str()?.to_owned()));
    let (Some(id), Some(newest)) = (id, numbered(&from.join("offsets"), "")?.pop()) else {
        bail!(
            Analysis,
            "STREAMING_CHECKPOINT_MISMATCH",
            "{from} is not the checkpoint of a Spark query that has run a batch."
        );
    };
    if !from.join("state").list()?.is_empty() {
        return Err(unsupported!(
            "importing a checkpoint that has state. The guide to streaming shows how to cut such a query over"
        ));
    }
    if !to.list()?.is_empty() {
        bail!(Analysis, "PATH_ALREADY_EXISTS", "{to} is not empty.");
    }
    let next = if from.join(format!("commits/{newest}")).exists()? { newest + 1 } else { newest };
    let committed = next.checked_sub(1).map(|last| read_offsets(from, last)).transpose()?;
    let (latest, checkpoint) = (read_offsets(from, newest)?, Checkpoint::claim(to.clone())?);
    let import = || {
        for (number, offset) in latest.offsets.iter().enumerate() {
            let (theirs, ours) = (from.join(format!("sources/{number}")), checkpoint.source_folder(number));
            match offset {
                Some(offset) if let Some(last) = offset["logOffset"].as_u64() => {
                    import_seen_files(&ours, read_seen_files(&theirs, settings)?, last)?
                }
                Some(Json::Object(topics)) if committed.is_some() && topics.values().all(Json::is_object) => {}
                None => {}
                Some(_) => {
                    return Err(unsupported!(
                        "importing source {number}, which is neither files nor a Kafka source with a committed batch"
                    ));
                }
            }
        }
        if let Some(Planned { offsets, .. }) = committed.clone() {
            checkpoint.commit(next - 1, &Committed { offsets, ..Committed::default() })?;
        }
        if next == newest {
            checkpoint.plan(next, &latest)?.finish()?;
        }
        checkpoint.adopt(None, &Identity { version: VERSION, id, partitions: 1, sources: None, state: Vec::new() })
    };
    import().inspect_err(|_| _ = to.delete_all()).map(|()| next)
}
