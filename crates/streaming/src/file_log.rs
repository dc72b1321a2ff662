//! The log in `_spark_metadata` by which readers, Spark too, tell a file sink's committed files from the rest.
//!
//! A batch's entry is the line `v1` and then a line of JSON for each file. Every tenth entry is named `N.compact`, and
//! also lists the files of all earlier batches.

use firesteel_functions_structured::Options;
use firesteel_storage::{Entry, Location};
use firesteel_types::{Result, bail};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value as Json, json};

use crate::checkpoint::{numbered, unreadable};

const FOLDER: &str = "_spark_metadata";
const COMPACT: &str = ".compact";
/// Spark's default, which its readers assume until they see a compact entry.
const USUAL_INTERVAL: u64 = 10;
/// A reader that has listed the log may still want entries that a compact one has since replaced.
const KEPT_ENTRIES: u64 = 100;
/// What Java's `URI` escapes in a path.
const NOT_IN_URIS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

pub struct FileLog {
    folder: Location,
    interval: u64,
    last: Option<u64>,
    /// Files older than this many milliseconds leave the log when it is compacted.
    retention: Option<i64>,
}

/// The JSON lines of an entry in one of Spark's logs.
pub(crate) fn lines_of(file: &Location) -> Result<Vec<String>> {
    match String::from_utf8_lossy(&file.read()?).split('\n').collect::<Vec<_>>().as_slice() {
        ["v1", lines @ ..] => Ok(lines.iter().filter(|line| !line.is_empty()).map(|line| (*line).into()).collect()),
        _ => Err(unreadable(file, "it does not begin with `v1`")),
    }
}

impl FileLog {
    pub fn exists_in(output: &Location) -> Result<bool> {
        output.join(FOLDER).exists()
    }

    /// The log of this output folder, which may be one that Spark began.
    pub fn open(output: &Location, options: &Options) -> Result<Self> {
        let (folder, retention) = (output.join(FOLDER), crate::sources::millis(options, "retention")?);
        let compact = numbered(&folder, COMPACT)?;
        let interval = match compact[..] {
            [.., before, last] => last - before,
            [only] if (only + 1) % USUAL_INTERVAL != 0 => only + 1,
            _ => USUAL_INTERVAL,
        };
        Ok(Self { last: numbered(&folder, "")?.pop().max(compact.last().copied()), folder, interval, retention })
    }

    /// Refuses a run that would skip batches for being there already, or leave a gap.
    pub fn begin(&self, batch: u64) -> Result<()> {
        let next = self.last.map_or(0, |last| last + 1);
        if !(batch..=batch + 1).contains(&next) {
            bail!(
                Analysis,
                "STREAMING_CHECKPOINT_MISMATCH",
                "{} has {next} batches, and the checkpoint has {batch}. A folder and its checkpoint go together.",
                self.folder
            );
        }
        self.folder.create_folder()
    }

    pub fn has(&self, batch: u64) -> bool {
        self.last >= Some(batch)
    }

    fn is_compact(&self, batch: u64) -> bool {
        (batch + 1).is_multiple_of(self.interval)
    }

    fn file(&self, batch: u64) -> Location {
        self.folder.join(format!("{batch}{}", if self.is_compact(batch) { COMPACT } else { "" }))
    }

    pub fn add(&mut self, batch: u64, files: &[Entry]) -> Result<()> {
        let (mut lines, now) = (vec!["v1".to_owned()], crate::progress::now());
        if self.is_compact(batch) {
            let is_kept = |line: &String| {
                let modified = || serde_json::from_str::<Json>(line).ok()?["modificationTime"].as_i64();
                self.retention.is_none_or(|retention| modified().is_none_or(|modified| now - modified <= retention))
            };
            for earlier in batch.saturating_sub(self.interval)..batch {
                lines.extend(lines_of(&self.file(earlier))?.into_iter().filter(is_kept));
            }
        }
        for Entry { location, length, modified, .. } in files {
            let path = format!(
                "{}{}",
                location.store_url(),
                utf8_percent_encode(&location.path().to_string_lossy(), NOT_IN_URIS)
            );
            let entry = json!({"path": path, "size": length, "isDir": false, "modificationTime": modified / 1000,
                "blockReplication": 1, "blockSize": 32 << 20, "action": "add"});
            lines.push(entry.to_string());
        }
        if !self.file(batch).put_if_absent(lines.join("\n"))? {
            bail!(Execution, "CONCURRENT_STREAM_LOG_UPDATE", "Another query is writing to {}.", self.folder);
        }
        self.last = Some(batch);
        batch.checked_sub(KEPT_ENTRIES + 2 * self.interval).map_or(Ok(()), |old| self.file(old).delete())
    }
}
