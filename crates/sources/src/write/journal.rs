//! A commit of many steps, written down before the first.
//!
//! Once its journal is there a commit has happened, and anyone who finds the journal finishes it. Each step may be taken
//! twice, or by two processes at once, since no file's name is ever used again. Old files go only when all new ones are
//! in place.

use std::path::Path;

use firesteel_storage::Location;
use firesteel_types::{Result, bail, error, internal};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::format::{REMOTE_THREADS, in_parallel};

/// The folder of journals, within the one that is committed to.
pub(crate) const COMMITS: &str = "_firesteel_commits";
pub(super) const SUCCESS: &str = "_SUCCESS";
const FORMAT_VERSION: u32 = 1;
const LOST: &str = "STAGED_FILE_LOST";

/// Every path is within the folder.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    version: u32,
    staging: String,
    /// From within the staging folder.
    pub moves: Vec<(String, String)>,
    pub removed: Vec<String>,
    marks_success: bool,
    removes_folders: bool,
}

/// For steps that wait for a disk or a server.
pub(super) fn each<T: Sync, R: Send>(items: &[T], step: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    in_parallel(items, REMOTE_THREADS.min(items.len().div_ceil(2)), step)
}

pub(super) fn move_files(from: &Location, to: &Location, moves: &[(String, String)]) -> Result<()> {
    let threads = if to.as_local().is_some() { 1 } else { REMOTE_THREADS };
    let folders = moves.iter().filter_map(|(_, path)| to.join(path).parent()).unique().collect_vec();
    in_parallel(&folders, threads, Location::create_folder)?;
    let step = |(staged, path): &(String, String)| {
        let target = to.join(path);
        if !from.join(staged).rename(&target)? && !target.exists()? {
            bail!(Execution, LOST, "{target} was removed before its commit. Did another job overwrite the folder?");
        }
        Ok(())
    };
    in_parallel(moves, threads, step).map(drop)
}

fn remove_emptied<'a>(folder: &Location, deleted: impl Iterator<Item = &'a String>) {
    let above = deleted.filter(|_| !folder.is_flat()).flat_map(|path| Path::new(path).ancestors().skip(1));
    above.unique().sorted().rev().for_each(|path| _ = folder.join(path).delete_if_empty());
}

impl Journal {
    pub fn new(
        staging: &Location,
        removed: Vec<String>,
        moves: Vec<(String, String)>,
        marks_success: bool,
        removes_folders: bool,
    ) -> Self {
        Self { version: FORMAT_VERSION, staging: staging.name().into(), moves, removed, marks_success, removes_folders }
    }

    pub fn commit(&self, folder: &Location, id: &str) -> Result<()> {
        let file = folder.join(COMMITS).join(format!("{id}.json"));
        file.put(serde_json::to_vec(self).map_err(|cause| internal!("{cause}"))?)?;
        self.finish(folder, &file).map_err(|cause| match cause.condition() {
            LOST => cause,
            _ => error!(Execution, "IO_ERROR", "{} The next read or write will finish this commit.", cause.message()),
        })
    }

    pub fn apply(&self, folder: &Location) -> Result<()> {
        move_files(&folder.join(&self.staging), folder, &self.moves)?;
        if !self.removed.is_empty() {
            let folders = self.moves.iter().flat_map(|(_, path)| Path::new(path).ancestors().skip(1)).unique();
            each(&folders.collect_vec(), |path| folder.join(path).sync())?;
            each(&self.removed, |path| folder.join(path).delete())?;
        }
        if self.removes_folders {
            remove_emptied(folder, self.removed.iter());
        }
        if self.marks_success {
            folder.join(SUCCESS).create()?.finish()?;
        }
        Ok(())
    }

    fn finish(&self, folder: &Location, file: &Location) -> Result<()> {
        let outcome = self.apply(folder);
        match &outcome {
            // Someone else has finished it, and later commits may have changed the folder.
            Err(_) if !file.exists()? => return Ok(()),
            Err(cause) if cause.condition() == LOST => {
                each(&self.moves, |(_, path)| folder.join(path).delete())?;
                remove_emptied(folder, self.moves.iter().map(|(_, path)| path));
            }
            Err(_) => return outcome,
            Ok(()) => {}
        }
        folder.join(&self.staging).delete_all()?;
        file.delete()?;
        folder.join(COMMITS).delete_if_empty();
        outcome
    }
}

/// Finishes or undoes the commits to a folder that are under way or were interrupted. False if there were none.
pub(crate) fn finish_commits(folder: &Location) -> Result<bool> {
    let mut files = folder.join(COMMITS).list()?;
    files.retain(|file| file.location.name().ends_with(".json"));
    for file in files.iter().sorted_by_key(|file| file.modified).map(|file| &file.location) {
        let Some(bytes) = file.read_if_exists()? else { continue };
        let journal = serde_json::from_slice::<Journal>(&bytes).ok();
        let is_ours =
            |journal: &Journal| journal.version == FORMAT_VERSION && journal.staging.starts_with("_temporary-");
        let Some(journal) = journal.filter(is_ours) else {
            bail!(Execution, "IO_ERROR", "The commit {file} is damaged, or a newer Firesteel wrote it.");
        };
        if let Err(cause) = journal.finish(folder, file)
            && cause.condition() != LOST
        {
            let cause = cause.message();
            bail!(Execution, "IO_ERROR", "A write to {folder} was interrupted, and finishing it failed: {cause}");
        }
    }
    Ok(!files.is_empty())
}
