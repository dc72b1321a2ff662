//! Local disk.

use std::fs::{self, File, Metadata};
use std::io::{Error, ErrorKind, Result, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Entry, Location};

/// Deeper than this, a folder is taken to be a loop of links.
const MOST_DEPTH: usize = 64;
/// How often a step is tried that another process may undo, by making or removing a folder at the same moment.
const TRIES: usize = 8;

pub(crate) fn if_there<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(crate) fn entry(location: Location, found: &Metadata) -> Entry {
    let modified = found.mtime().saturating_mul(1_000_000).saturating_add(found.mtime_nsec() / 1000);
    Entry { location, length: found.len(), modified, is_folder: found.is_dir(), version: None }
}

pub(crate) fn status(location: Location) -> Result<Option<Entry>> {
    Ok(if_there(location.path().metadata())?.map(|found| entry(location, &found)))
}

/// Pipes, sockets and broken links are left out.
pub(crate) fn list(folder: &Location) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for listed in if_there(folder.path().read_dir())?.into_iter().flatten() {
        let listed = listed?;
        let found = if listed.file_type()?.is_symlink() { listed.path().metadata() } else { listed.metadata() };
        let found = if_there(found)?.filter(|found| found.is_dir() || found.is_file());
        entries.extend(found.map(|found| entry(folder.at(listed.path()), &found)));
    }
    Ok(entries)
}

pub(crate) fn list_files(folder: &Location) -> Result<Vec<Entry>> {
    let (mut files, mut open) = (Vec::new(), vec![(folder.clone(), 0)]);
    while let Some((folder, depth)) = open.pop() {
        if depth > MOST_DEPTH {
            return Err(Error::other(format!("it is more than {MOST_DEPTH} folders deep")));
        }
        let (folders, own): (Vec<_>, Vec<_>) = list(&folder)?.into_iter().partition(|entry| entry.is_folder);
        open.extend(folders.into_iter().map(|entry| (entry.location, depth + 1)));
        files.extend(own);
    }
    Ok(files)
}

fn retrying<T>(kind: ErrorKind, step: impl Fn() -> Result<T>) -> Result<T> {
    let mut tries = std::iter::repeat_with(&step).take(TRIES);
    tries.find(|outcome| !outcome.as_ref().is_err_and(|cause| cause.kind() == kind)).unwrap_or_else(&step)
}

pub(crate) fn put(path: &Path, bytes: &[u8], replace: bool) -> Result<bool> {
    let folder = path.parent().unwrap_or(path);
    let staged = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4()));
    let create = || File::create_new(&staged).or_else(|_| fs::create_dir_all(folder).and(File::create_new(&staged)));
    let mut file = retrying(ErrorKind::NotFound, create)?;
    let parent = File::open(folder)?;
    let placed = file.write_all(bytes).and_then(|()| file.sync_data()).and_then(|()| match replace {
        true => fs::rename(&staged, path),
        false => fs::hard_link(&staged, path),
    });
    if !replace || placed.is_err() {
        _ = fs::remove_file(&staged);
    }
    match placed {
        Err(cause) if !replace && cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        placed => placed.and_then(|()| parent.sync_all()).map(|()| true),
    }
}

/// A link goes, and what it leads to stays.
pub(crate) fn delete_all(path: &Path) -> Result<()> {
    retrying(ErrorKind::DirectoryNotEmpty, || {
        let is_folder = if_there(path.symlink_metadata())?.is_some_and(|found| found.is_dir());
        if_there(if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop)
    })
}

/// Gives two files or folders each other's name in one step. Not every file system can.
pub fn exchange(a: &Path, b: &Path) -> Result<()> {
    let text = |path: &Path| std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
    let (a, b) = (text(a)?, text(b)?);
    let (a, b) = (a.as_ptr(), b.as_ptr());
    // SAFETY: both are C strings that outlive the call.
    #[cfg(target_os = "linux")]
    let code =
        unsafe { libc::syscall(libc::SYS_renameat2, libc::AT_FDCWD, a, libc::AT_FDCWD, b, libc::RENAME_EXCHANGE) };
    // SAFETY: both are C strings that outlive the call.
    #[cfg(target_os = "macos")]
    let code = unsafe { libc::renamex_np(a, b, libc::RENAME_SWAP) };
    if code == 0 { Ok(()) } else { Err(Error::last_os_error()) }
}
