//! An executor's private folder, for files that other processes must open by name.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use firesteel_types::Result;

const PREFIX: &str = "firesteel-executor-";
/// Locked for as long as the folder's process lives. It is made only once it is locked.
const LOCK: &str = "lock";

pub(super) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Also removes the folders of executors that were killed.
    pub fn new(parent: &Path) -> Result<Self> {
        std::fs::create_dir_all(parent)?;
        for entry in
            parent.read_dir()?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            if File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                _ = std::fs::remove_dir_all(entry.path());
            }
        }
        let private = Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?.keep();
        let lock = tempfile::NamedTempFile::new_in(&path)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(path.join(LOCK)).map_err(std::io::Error::from)?, path })
    }

    /// What is left is removed by the next executor.
    pub fn remove(&self) {
        _ = std::fs::remove_dir_all(&self.path);
    }
}
