//! Sends a function to an executor, with the files that it may use.
//!
//! A session's folder holds the files that were added to it, its folders as archives in [`FOLDERS`], and its broadcast
//! variables in [`BROADCASTS`]. A function takes along the first two kinds, and the variables that it names. On an
//! executor they are linked into a folder of the same shape, which lasts as long as the session's workers do.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use firesteel_logical::{Packed, Routine};
use firesteel_operators::Runtime;
use firesteel_types::{Result, internal};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::task::Parts;
use crate::{FILES_SETTING, Pool, PythonRoutine, choose_python};

const FOLDERS: &str = ".folders";
const BROADCASTS: &str = ".broadcasts";
/// A variable's name is this and 32 hexadecimal digits, and a pickle that uses it holds that name.
const BROADCAST_PREFIX: &[u8] = b"firesteel-broadcast-";

/// A session's workers and folder, by the executor's copy of the file that stands for it.
type Sessions = HashMap<PathBuf, (Arc<Pool>, TempDir)>;

static SESSIONS: LazyLock<Mutex<Sessions>> = LazyLock::new(Mutex::default);

/// On an executor, stops the workers of sessions that the driver has closed.
pub fn forget_ended_sessions() {
    SESSIONS.lock().retain(|lease, _| lease.exists());
}

fn broadcasts_in(pickled: &[u8]) -> impl Iterator<Item = PathBuf> {
    memchr::memmem::find_iter(pickled, BROADCAST_PREFIX).filter_map(|start| {
        let name = pickled.get(start..start + BROADCAST_PREFIX.len() + 32)?;
        let is_name = name[BROADCAST_PREFIX.len()..].iter().all(u8::is_ascii_hexdigit);
        Some(Path::new(BROADCASTS).join(std::str::from_utf8(name).ok().filter(|_| is_name)?))
    })
}

/// Relative to the folder. A variable that was destroyed is left out, and fails the task that uses it.
fn files_for(pickled: &[u8], folder: &Path) -> Vec<PathBuf> {
    let listed = |inside: &'static str| {
        folder
            .join(inside)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(move |it| Path::new(inside).join(it.file_name()))
    };
    let mut names: Vec<_> = listed("").chain(listed(FOLDERS)).chain(broadcasts_in(pickled)).collect();
    names.sort();
    names.dedup();
    names.retain(|name| folder.join(name).is_file());
    names
}

impl PythonRoutine {
    pub const KIND: &str = "python";

    pub(crate) fn packed(&self) -> Result<Packed> {
        let folder = self.parts.description["settings"][FILES_SETTING].as_str().map(Path::new);
        let names = folder.map(|folder| files_for(&self.parts.pickled, folder)).unwrap_or_default();
        let mut packed = Packed::new(Self::KIND, &(&*self.parts, &names))?;
        packed.attachments.push(self.pool.lease_file()?);
        packed.attachments.extend(names.iter().filter_map(|name| Some(folder?.join(name))));
        Ok(packed)
    }

    pub fn unpack(packed: &Packed, runtime: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
        let (mut parts, names): (Parts, Vec<PathBuf>) = packed.open()?;
        let (lease, copies) =
            packed.attachments.split_first().ok_or_else(|| internal!("A function names no session."))?;
        let mut sessions = SESSIONS.lock();
        if !sessions.contains_key(lease) {
            let folder = TempDir::new_in(lease.parent().unwrap_or(lease))?;
            [FOLDERS, BROADCASTS].iter().try_for_each(|inside| std::fs::create_dir(folder.path().join(inside)))?;
            sessions.insert(lease.clone(), (Pool::new(choose_python([]), runtime.cores()), folder));
        }
        let (pool, folder) = &sessions[lease];
        for (link, copy) in names.iter().map(|name| folder.path().join(name)).zip(copies) {
            if link.read_link().ok().as_ref() != Some(copy) {
                // Tasks that are running never find the link missing.
                let draft = copy.with_extension("link");
                std::os::unix::fs::symlink(copy, &draft).and_then(|()| std::fs::rename(&draft, &link))?;
            }
        }
        parts.description["settings"][FILES_SETTING] = folder.path().to_string_lossy().into();
        Ok(Arc::new(Self::of(pool.clone(), parts)))
    }
}
