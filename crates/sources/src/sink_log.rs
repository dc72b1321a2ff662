//! The log that a streaming query's file sink keeps, in Spark's format. Only the files that it names are data.

use firesteel_storage::{Entry, Location};
use firesteel_types::{Result, error};
use foldhash::HashMap;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

pub(crate) const FOLDER: &str = "_spark_metadata";

#[derive(Deserialize)]
struct Line {
    path: String,
}

pub(crate) fn committed_files(folder: &Location) -> Result<Vec<Entry>> {
    let numbered = |entry: Entry| {
        let name = entry.location.name().into_owned();
        let number: u64 = name.trim_end_matches(".compact").parse().ok()?;
        Some((number, name.ends_with(".compact"), entry.location))
    };
    let logs = folder.join(FOLDER).list()?.into_iter().filter_map(numbered).sorted().collect_vec();
    let first = logs.iter().rposition(|(_, is_compact, _)| *is_compact).unwrap_or(0);
    // Listed after the log, so that every file which the log names is there.
    let named = |file: Entry| (file.location.relative_to(folder).into_owned(), file);
    let (present, mut files): (HashMap<_, _>, _) = (folder.list_files()?.into_iter().map(named).collect(), Vec::new());
    for (_, _, log) in &logs[first..] {
        let damaged = |cause: &dyn std::fmt::Display| error!(Execution, "IO_ERROR", "The sink's log {log} {cause}.");
        let bytes = log.read()?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.strip_prefix("v1").ok_or_else(|| damaged(&"is not of version 1"))?;
        for line in lines.lines().filter(|line| !line.is_empty()) {
            let Line { path } = serde_json::from_str(line).map_err(|cause| damaged(&format!("is damaged: {cause}")))?;
            // Paths are absolute, and the folder may have moved since.
            let decoded = percent_decode_str(&path).decode_utf8_lossy();
            let mut endings =
                [&*decoded, &path].into_iter().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[at + 1..]));
            let found = endings.find_map(|ending| present.get(ending));
            files.push(found.ok_or_else(|| damaged(&format!("names {path}, which is gone")))?.clone());
        }
    }
    Ok(files.into_iter().unique().collect())
}
