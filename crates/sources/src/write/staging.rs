//! The hidden folder in which a job's files wait, and the commit that moves them in.
//!
//! A commit is a list of renames. What it replaces is moved aside first, and all is moved back if a rename fails.

use std::fs;
use std::io::Result as Io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use firesteel_types::{Result, error};

const PREFIX: &str = "_temporary-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replace {
    Nothing,
    /// The folders that the job has files for.
    Partitions,
    Everything,
}

pub(super) struct Staging {
    pub id: String,
    folder: PathBuf,
    root: PathBuf,
    replace: Replace,
    made_folder: bool,
    /// Set while the only copy of old data is in the staging folder.
    holds_old_data: AtomicBool,
}

fn entries(folder: &Path) -> Io<Vec<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

impl Staging {
    pub fn begin(folder: PathBuf, replace: Replace) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let host = if folder.is_file() && replace == Replace::Everything {
            folder.parent().unwrap_or(&folder)
        } else {
            &folder
        };
        let (root, made_folder) = (host.join(format!("{PREFIX}{id}")), !folder.exists());
        let staging = Self { id, folder, root, replace, made_folder, holds_old_data: AtomicBool::new(false) };
        fs::create_dir_all(staging.new_files()).map_err(|cause| staging.failure(&cause))?;
        Ok(staging)
    }

    pub fn new_files(&self) -> PathBuf {
        self.root.join("new")
    }

    pub fn failure(&self, cause: &dyn std::fmt::Display) -> firesteel_types::Error {
        error!(Execution, "TASK_WRITE_FAILED", "Writing to {} failed: {cause}", self.folder.display())
    }

    pub fn commit(&self) -> Result<()> {
        let mut done = Vec::new();
        self.holds_old_data.store(true, Ordering::Relaxed);
        let outcome = self.move_in(&mut done);
        if outcome.is_ok() || done.iter().rev().try_for_each(|(from, to)| fs::rename(to, from)).is_ok() {
            self.holds_old_data.store(false, Ordering::Relaxed);
        }
        self.discard();
        outcome.map_err(|cause| self.failure(&cause))
    }

    fn move_in(&self, done: &mut Vec<(PathBuf, PathBuf)>) -> Io<()> {
        let (mut moves, mut old) = (Vec::new(), Vec::new());
        if self.replace != Replace::Partitions {
            fs::write(self.new_files().join("_SUCCESS"), "")?;
        }
        match self.replace {
            Replace::Everything if self.folder.is_file() => {
                old.push(self.folder.clone());
                moves.push((self.new_files(), self.folder.clone()));
            }
            _ => self.plan_moves(&self.new_files(), &self.folder, &mut moves, &mut old)?,
        }
        moves.sort_by_key(|(from, _)| from.ends_with("_SUCCESS"));
        let aside = old.into_iter().enumerate().map(|(index, path)| {
            let name = format!("old-{index}-{}", crate::listing::name_of(&path).chars().take(50).collect::<String>());
            (path, self.root.join(name))
        });
        aside.chain(moves).try_for_each(|(from, to)| fs::rename(&from, &to).map(|()| done.push((from, to))))
    }

    fn plan_moves(
        &self,
        from: &Path,
        to: &Path,
        moves: &mut Vec<(PathBuf, PathBuf)>,
        old: &mut Vec<PathBuf>,
    ) -> Io<()> {
        let new = entries(from)?;
        let clears = self.replace == Replace::Everything
            || (self.replace == Replace::Partitions && new.iter().any(|path| path.is_file()));
        if clears {
            old.extend(entries(to)?.into_iter().filter(|path| *path != self.root));
        }
        for path in new {
            let target = to.join(path.file_name().unwrap_or_default());
            if !clears && target.is_dir() {
                self.plan_moves(&path, &target, moves, old)?;
            } else {
                moves.push((path, target));
            }
        }
        Ok(())
    }

    /// Failing to tidy up is no reason to fail a job, and what is left is hidden.
    pub fn discard(&self) {
        if !self.holds_old_data.load(Ordering::Relaxed) {
            _ = fs::remove_dir_all(&self.root);
        }
        if self.made_folder && self.replace != Replace::Partitions {
            _ = fs::remove_dir(&self.folder);
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.discard();
    }
}
