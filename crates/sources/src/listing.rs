//! Finds the files that paths and globs stand for. Names that begin with `_` or `.` are hidden.
//!
//! Whoever lists a folder and finds a commit that was interrupted finishes it first, and so never sees half of one.

use std::path::Component;

use firesteel_functions_structured::Options;
use firesteel_storage::{Entry, Location};
use firesteel_types::{Result, Zone, bail, error};
use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;

use crate::partitions::parse_partition_folder;
use crate::sink_log;
use crate::write::{COMMITS, finish_commits};

/// Deeper than this, a folder is taken to be a loop of links.
const MOST_DEPTH: usize = 64;

/// One version of a file.
pub(crate) type DataFile = Entry;

/// Whether readers pass over a file or folder of this name.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with("._COPYING_")
        || name.ends_with("_$folder$")
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(&pattern.replace("[^", "[!")).backslash_escape(true).empty_alternates(true).build();
    Ok(glob.map_err(|cause| error!(IllegalArgument, "INVALID_PATH_PATTERN", "{cause}"))?.compile_matcher())
}

/// A folder's own files and folders, once no commit to it is half done.
pub fn settled_list(folder: &Location) -> Result<Vec<Entry>> {
    let entries = folder.list()?;
    let is_unsettled = entries.iter().any(|entry| entry.location.name() == COMMITS);
    if is_unsettled && finish_commits(folder)? { folder.list() } else { Ok(entries) }
}

/// Finishes the commits to the table of which this is a partition.
fn settle_above(folder: &Location) -> Result<()> {
    let above = |folder: &Location| parse_partition_folder(&folder.name()).and_then(|_| folder.parent());
    std::iter::successors(above(folder), above).try_for_each(|table| finish_commits(&table).map(drop))
}

/// The files and folders that a path matches. A path that exists is taken as it is.
pub fn expand(pattern: &Location) -> Result<Vec<Entry>> {
    let parts = pattern.path().components().filter(|part| matches!(part, Component::Normal(_)));
    let parts = parts.map(|part| part.as_os_str().to_string_lossy()).collect_vec();
    let is_glob = |part: &str| part.contains(['*', '?', '[', '{', '\\']);
    let fixed = parts.iter().take_while(|part| !is_glob(part)).count();
    let start = pattern.root().join(parts[..fixed].join("/"));
    settle_above(&start)?;
    if let Some(found) = pattern.status()? {
        return Ok(vec![found]);
    }
    let mut found = Vec::from_iter(if fixed < parts.len() { start.status()? } else { None });
    for part in &parts[fixed..] {
        let glob = is_glob(part).then(|| matcher(part)).transpose()?;
        let inside = |folder: &Entry| match &glob {
            Some(_) => settled_list(&folder.location),
            None => folder.location.join(&**part).status().map(Vec::from_iter),
        };
        found = found.iter().filter(|entry| entry.is_folder).map(inside).flatten_ok().try_collect()?;
        let is_match = |name: &str| glob.as_ref().is_none_or(|glob| glob.is_match(name) && !is_hidden(name));
        found.retain(|entry| is_match(&entry.location.name()));
    }
    Ok(found)
}

/// Which of a folder's files are read.
pub(crate) struct Listing {
    pub recursive: bool,
    name: Option<GlobMatcher>,
    /// In microseconds since 1970.
    modified: std::ops::RangeInclusive<i64>,
}

impl Listing {
    pub fn new(options: &Options, zone: &Zone) -> Result<Self> {
        let zone = options.get("timeZone").map_or_else(|| Ok(zone.clone()), Zone::parse)?;
        let moment = |name: &str| {
            let parse = |text| firesteel_expr::text::parse_timestamp(text, &zone).ok_or(text);
            options.get(name).map(parse).transpose().map_err(|text| {
                error!(
                    Analysis,
                    "INVALID_OPTIONS.NON_TIMESTAMP", "The option `{name}` must be a timestamp, not `{text}`."
                )
            })
        };
        Ok(Self {
            recursive: options.flag("recursiveFileLookup")?.unwrap_or(false),
            name: options.get("pathGlobFilter").map(matcher).transpose()?,
            modified: moment("modifiedAfter")?.map_or(i64::MIN, |after| after.saturating_add(1))
                ..=moment("modifiedBefore")?.map_or(i64::MAX, |before| before.saturating_sub(1)),
        })
    }

    /// The files at or under `root`.
    pub fn files(&self, root: &Entry) -> Result<Vec<DataFile>> {
        let mut files = Vec::new();
        match (root.is_folder, root.location.is_flat()) {
            (false, _) => files.extend(Some(root.clone()).filter(|file| !is_hidden(&file.location.name()))),
            (true, false) => walk(&root.location, 0, &mut files)?,
            (true, true) => files = objects_under(&root.location)?,
        }
        files.retain(|file| {
            self.modified.contains(&file.modified)
                && self.name.as_ref().is_none_or(|glob| glob.is_match(&*file.location.name()))
        });
        Ok(files)
    }
}

fn walk(folder: &Location, depth: usize, files: &mut Vec<DataFile>) -> Result<()> {
    if depth > MOST_DEPTH {
        bail!(Analysis, "IO_ERROR", "{folder} is more than {MOST_DEPTH} folders deep.");
    }
    let entries = settled_list(folder)?;
    if depth == 0 && entries.iter().any(|entry| entry.is_folder && entry.location.name() == sink_log::FOLDER) {
        return sink_log::committed_files(folder).map(|committed| files.extend(committed));
    }
    for entry in entries.into_iter().filter(|entry| !is_hidden(&entry.location.name())) {
        if entry.is_folder {
            walk(&entry.location, depth + 1, files)?;
        } else {
            files.push(entry);
        }
    }
    Ok(())
}

/// An object store lists all depths at once.
fn objects_under(folder: &Location) -> Result<Vec<DataFile>> {
    let mut files = folder.list_files()?;
    let parents = files.iter().filter_map(|file| file.location.parent());
    let unsettled = parents.filter(|parent| parent.name() == COMMITS).filter_map(|commits| commits.parent()).dedup();
    if unsettled.map(|table| finish_commits(&table)).collect::<Result<Vec<_>>>()?.contains(&true) {
        files = folder.list_files()?;
    }
    let log = folder.join(sink_log::FOLDER);
    if files.iter().any(|file| log.contains(&file.location)) {
        return sink_log::committed_files(folder);
    }
    // Some tools mark a folder with an empty object of its name.
    let is_marker = |index: usize| {
        let Entry { location, length, .. } = &files[index];
        let holds_next = files.get(index + 1).is_some_and(|next| location.contains(&next.location));
        *length == 0 && (holds_next || location.name().contains('='))
    };
    let is_visible = |index: &usize| !files[*index].location.relative_to(folder).split('/').any(is_hidden);
    Ok((0..files.len())
        .filter(is_visible)
        .filter(|index| !is_marker(*index))
        .map(|index| files[index].clone())
        .collect())
}
