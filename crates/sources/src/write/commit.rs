//! The hidden folder in which a job's files wait, and the commit that moves them in.
//!
//! On local disk, a whole folder is replaced by exchanging it with a new one, in one step. Any other commit of more than
//! one step goes through a journal.

use std::fs::{self, File};
use std::path::Path;

use firesteel_storage::{Location, exchange};
use firesteel_types::{Error, Result, error};
use itertools::Itertools;

use super::WrittenFile;
use super::journal::{COMMITS, Journal, SUCCESS, each, finish_commits, move_files};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Replace {
    Nothing,
    /// The folders that the job has files for.
    Written,
    Folders(Vec<Location>),
    Everything,
}

pub(super) struct Staging {
    pub root: Location,
    folder: Location,
    id: String,
    replace: Replace,
    made_folder: bool,
    /// Set once a journal names its files, which anyone may then move in.
    is_promised: bool,
}

pub(super) fn failure(folder: &Location, cause: &Error) -> Error {
    error!(Execution, "TASK_WRITE_FAILED", "Writing to {folder} failed: {}", cause.message())
}

impl Staging {
    pub fn begin(folder: Location, id: &str, replace: Replace) -> Result<Self> {
        let found = folder.status()?;
        let replaces_file = replace == Replace::Everything && found.as_ref().is_some_and(|found| !found.is_folder);
        let host = folder.parent().filter(|_| replaces_file).unwrap_or_else(|| folder.clone());
        let (root, made_folder) = (host.join(format!("_temporary-{id}")), found.is_none());
        let staging = Self { root, folder, id: id.into(), replace, made_folder, is_promised: false };
        staging.root.create_folder().map_err(|cause| failure(&staging.folder, &cause))?;
        Ok(staging)
    }

    pub fn commit(mut self, files: &[WrittenFile]) -> Result<()> {
        let moves = files.iter().map(|file| (file.staged.clone(), file.path.clone())).collect();
        self.move_in(moves).map_err(|cause| failure(&self.folder, &cause))?;
        self.made_folder = false;
        Ok(())
    }

    fn move_in(&mut self, mut moves: Vec<(String, String)>) -> Result<()> {
        finish_commits(&self.folder)?;
        let (folder, is_whole) = (self.folder.clone(), self.replace == Replace::Everything);
        if let Some(path) =
            folder.as_local().filter(|_| is_whole || self.made_folder && self.replace == Replace::Nothing)
        {
            let new = self.root.join("new");
            new.create_folder()?;
            move_files(&self.root, &new, &moves)?;
            new.join(SUCCESS).create()?.finish()?;
            if !self.made_folder {
                let folders = moves.iter().flat_map(|(_, path)| Path::new(path).ancestors()).unique().collect_vec();
                each(&folders, |path| new.join(path).sync())?;
            }
            // What another writer has put in a folder that was new is not this one's to replace.
            let may_swap = is_whole || folder.list()?.len() == 1;
            if may_swap && swap(new.path(), path, self.root.path()).is_ok() {
                return if self.made_folder { Ok(()) } else { folder.parent().map_or(Ok(()), |parent| parent.sync()) };
            }
            moves.iter_mut().for_each(|(staged, path)| *staged = format!("new/{path}"));
        }
        if !folder.contains(&self.root) {
            // A file is in the folder's way, and cannot hold a journal.
            folder.delete()?;
            let inside = folder.join(&*self.root.name());
            folder.create_folder().and_then(|()| self.root.rename(&inside))?;
            self.root = inside;
        }
        let journal =
            Journal::new(&self.root, self.old_files(&moves)?, moves, self.replace != Replace::Written, is_whole);
        if journal.removed.is_empty() && journal.moves.len() <= 1 {
            return journal.apply(&folder);
        }
        if !journal.removed.is_empty() {
            each(&journal.moves, |(staged, _)| self.root.join(staged).sync())?;
        }
        self.is_promised = true;
        journal.commit(&folder, &self.id)
    }

    fn old_files(&self, moves: &[(String, String)]) -> Result<Vec<String>> {
        let folders = match &self.replace {
            Replace::Nothing => Vec::new(),
            Replace::Written => moves.iter().filter_map(|(_, path)| self.folder.join(path).parent()).unique().collect(),
            Replace::Folders(folders) => folders.clone(),
            Replace::Everything => vec![self.folder.clone()],
        };
        let (commits, success) = (self.folder.join(COMMITS), self.folder.join(SUCCESS));
        let files = each(&folders, Location::list_files)?.into_iter().flatten().map(|file| file.location);
        let old = files.filter(|file| !self.root.contains(file) && !commits.contains(file) && *file != success);
        Ok(old.map(|file| file.relative_to(&self.folder).into_owned()).collect())
    }
}

/// Puts `new` in the place of `folder`, and what was there in `bin`. If it fails, nothing has changed.
fn swap(new: &Path, folder: &Path, bin: &Path) -> std::io::Result<()> {
    let folder = folder.canonicalize()?;
    let (Some(parent), Some(name)) = (folder.parent(), folder.file_name()) else {
        return Err(std::io::ErrorKind::InvalidInput.into());
    };
    if folder.is_dir() {
        fs::set_permissions(new, folder.metadata()?.permissions())?;
    }
    // A folder cannot be exchanged with one inside it. Under the lock, whatever has this name was left by a crash.
    let (beside, lock) = (parent.join(format!(".{}.swap", name.to_string_lossy())), File::open(parent)?);
    lock.lock()?;
    _ = fs::remove_dir_all(&beside).or_else(|_| fs::remove_file(&beside));
    fs::rename(new, &beside)?;
    exchange(&beside, &folder).inspect_err(|_| _ = fs::rename(&beside, new))?;
    _ = fs::create_dir_all(bin).and_then(|()| fs::rename(&beside, bin.join("old")));
    Ok(())
}

/// Failing to tidy up is no reason to fail a job, and what is left is hidden.
impl Drop for Staging {
    fn drop(&mut self) {
        if !self.is_promised {
            _ = self.root.delete_all();
        }
        if self.made_folder {
            self.folder.delete_if_empty();
        }
    }
}
