//! A file or folder in any store.

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use firesteel_types::{Error, Result, Settings, bail, error};
use serde::{Deserialize, Serialize};

use crate::clients::Store;
use crate::hadoop::WORKING_FOLDER;
use crate::remote::Remote;
use crate::{HadoopSettings, local};

/// Two locations are equal only if their credentials are too.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// Absolute, with no `.` or `..`.
    path: PathBuf,
    /// Nothing for local disk.
    store: Option<Arc<Store>>,
}

/// One version of a file, or a folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub location: Location,
    pub length: u64,
    /// In microseconds since 1970.
    pub modified: i64,
    pub is_folder: bool,
    /// The store's tag for this content, if it has one.
    pub version: Option<String>,
}

impl Entry {
    pub(crate) const IMMUTABLE: &str = "";

    /// A file that a table's log names. It never changes, so only its length is checked.
    pub fn immutable(location: Location, length: u64, modified: i64) -> Self {
        Self { location, length, modified, is_folder: false, version: Some(Self::IMMUTABLE.into()) }
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::ParentDir => _ = clean.pop(),
            part => clean.push(part),
        }
    }
    clean
}

/// The scheme of a URL, and what follows its colon.
fn split_scheme(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let is_name = !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
    let scheme = scheme.to_ascii_lowercase();
    (is_name && (scheme == "file" || rest.starts_with('/'))).then_some((scheme, rest))
}

/// Names. None of these touches a store.
impl Location {
    /// A relative path starts in the current folder.
    pub fn local(path: impl AsRef<Path>) -> Result<Self> {
        if path.as_ref().as_os_str().is_empty() {
            bail!(IllegalArgument, "INVALID_EMPTY_LOCATION", "A path cannot be empty.");
        }
        Ok(Self { path: without_dots(&std::path::absolute(path)?), store: None })
    }

    /// What a user's path or URL names. Without a scheme it is in `fs.defaultFS`, or else on local disk.
    pub fn parse(text: &str, settings: &Settings) -> Result<Self> {
        Self::parse_with(text, &HadoopSettings::of(settings, &[])?)
    }

    pub fn parse_with(text: &str, hadoop: &HadoopSettings) -> Result<Self> {
        let default = hadoop.get("fs.defaultFS").or(hadoop.get("fs.default.name"));
        let default = default.and_then(split_scheme).filter(|(scheme, _)| scheme != "file" && !text.is_empty());
        let in_store = |scheme: &str, rest: &str| {
            let rest = rest.strip_prefix("//").unwrap_or(rest);
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let store = Some(Arc::new(Store::new(scheme, authority, hadoop)?));
            Ok::<_, Error>(Self { path: without_dots(path.as_ref()), store })
        };
        match (split_scheme(text), default) {
            (None, None) if text.is_empty() => Self::local(text),
            (None, None) => Self::local(Path::new(hadoop.get(WORKING_FOLDER).unwrap_or_default()).join(text)),
            (Some((scheme, rest)), _) if scheme == "file" => {
                Self::local(rest.strip_prefix("//localhost").or_else(|| rest.strip_prefix("//")).unwrap_or(rest))
            }
            (Some((scheme, path)), Some((known, root)))
                if scheme == known && (path.starts_with("///") || !path.starts_with("//")) =>
            {
                Ok(in_store(&scheme, root)?.at(without_dots(path.as_ref())))
            }
            (Some((scheme, rest)), _) => in_store(&scheme, rest),
            (None, Some((scheme, root))) => {
                let user = ["HADOOP_USER_NAME", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
                let home = Path::new("/user").join(user.unwrap_or_default());
                Ok(in_store(&scheme, root)?.at(without_dots(&home.join(text))))
            }
        }
    }

    /// What a location's own text names: without a scheme it is on local disk, whatever `fs.defaultFS` says.
    pub fn saved(text: &str, settings: &Settings) -> Result<Self> {
        if text.starts_with('/') { Self::local(text) } else { Self::parse(text, settings) }
    }

    pub(crate) fn at(&self, path: PathBuf) -> Self {
        Self { path, store: self.store.clone() }
    }

    /// Something within this folder. The result is never outside it, whatever `relative` holds.
    #[must_use]
    pub fn join(&self, relative: impl AsRef<Path>) -> Self {
        let mut path = self.path.clone();
        path.extend(relative.as_ref().components().filter(|part| matches!(part, Component::Normal(_))));
        self.at(path)
    }

    pub fn parent(&self) -> Option<Self> {
        self.path.parent().map(|parent| self.at(parent.into()))
    }

    /// The top of its store.
    #[must_use]
    pub fn root(&self) -> Self {
        self.at("/".into())
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    /// The absolute path within its store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn as_local(&self) -> Option<&Path> {
        self.store.is_none().then_some(&self.path)
    }

    /// Such as `s3a://bucket`, or `file://`.
    pub fn store_url(&self) -> &str {
        self.store.as_ref().map_or("file://", |store| &store.url)
    }

    /// As Hadoop writes it: with a scheme, and with nothing escaped.
    pub fn url(&self) -> String {
        if self.store.is_some() { self.to_string() } else { format!("file:{self}") }
    }

    /// Whether `other` is this or within it, whoever's credentials it has.
    pub fn contains(&self, other: &Self) -> bool {
        self.store.as_deref().map(Store::identity) == other.store.as_deref().map(Store::identity)
            && other.path.starts_with(&self.path)
    }

    /// Whether one of the two is within the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// What [`Location::join`] takes to get from `folder` to this.
    pub fn relative_to(&self, folder: &Self) -> Cow<'_, str> {
        self.path.strip_prefix(&folder.path).unwrap_or(&self.path).to_string_lossy()
    }

    /// Whether folders are only the beginnings of files' names, so that none is empty and a rename is a copy.
    pub fn is_flat(&self) -> bool {
        self.store.as_ref().is_some_and(|store| !store.has_folders())
    }

    pub(crate) fn remote(&self) -> Result<Option<Remote>> {
        self.store.as_ref().map(|store| Remote::new(self, store)).transpose()
    }

    /// An error about it, with no secret in it.
    pub fn failure(&self, action: &str, cause: &dyn fmt::Display) -> Error {
        let cause = self.store.as_ref().map_or_else(|| cause.to_string(), |store| store.redact(cause.to_string()));
        error!(Execution, "IO_ERROR", "{self} cannot be {action}: {cause}")
    }

    fn either<T>(
        &self,
        action: &str,
        local: impl FnOnce(&Path) -> std::io::Result<T>,
        remote: impl FnOnce(Remote) -> Result<T>,
    ) -> Result<T> {
        match self.remote()? {
            None => local(&self.path).map_err(|cause| self.failure(action, &cause)),
            Some(store) => remote(store).map_err(|cause| self.failure(action, &cause.message())),
        }
    }
}

/// What is there.
impl Location {
    /// Nothing if there is neither a file nor a folder. Links are followed.
    pub fn status(&self) -> Result<Option<Entry>> {
        self.either("looked up", |_| local::status(self.clone()), Remote::status)
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.status()?.is_some())
    }

    /// A folder's own files and folders, by name. There are none in a file, or in a folder that is missing.
    pub fn list(&self) -> Result<Vec<Entry>> {
        self.either("listed", |_| local::list(self), Remote::list).map(sorted)
    }

    /// The files at any depth within a folder, by path.
    pub fn list_files(&self) -> Result<Vec<Entry>> {
        self.either("listed", |_| local::list_files(self), Remote::list_files).map(sorted)
    }

    pub fn read(&self) -> Result<Bytes> {
        self.read_if_exists()?.ok_or_else(|| self.failure("read", &"there is no such file"))
    }

    pub fn read_if_exists(&self) -> Result<Option<Bytes>> {
        self.either("read", |path| Ok(local::if_there(std::fs::read(path))?.map(Bytes::from)), Remote::read)
    }
}

/// Changes.
impl Location {
    /// Writes a whole file, durably, and the folders above it. A reader sees the old content or the new.
    pub fn put(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_bytes(&bytes.into(), true).map(drop)
    }

    /// Like [`Location::put`], but false if there is such a file. Of several who try at once, one succeeds.
    pub fn put_if_absent(&self, bytes: impl Into<Bytes>) -> Result<bool> {
        self.put_bytes(&bytes.into(), false)
    }

    fn put_bytes(&self, bytes: &Bytes, replace: bool) -> Result<bool> {
        self.either("written", |path| local::put(path, bytes, replace), |remote| remote.put(bytes.clone(), replace))
    }

    /// With the folders above it.
    pub fn create_folder(&self) -> Result<()> {
        self.either("made", |path| std::fs::create_dir_all(path), Remote::create_folder)
    }

    /// Closes a folder to other users, where the store has such permissions.
    pub fn keep_private(&self) -> Result<()> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        self.either("closed to others", |path| std::fs::set_permissions(path, private), Remote::keep_private)
    }

    /// Moves a file or folder within its store, to a folder that exists. False if there is nothing to move.
    pub fn rename(&self, to: &Self) -> Result<bool> {
        let local = |path: &Path| match std::fs::rename(path, &to.path) {
            Err(_) if local::if_there(path.symlink_metadata())?.is_none() => Ok(false),
            outcome => outcome.map(|()| true),
        };
        self.either("moved", local, |remote| remote.rename(to))
    }

    /// Deletes a file, if there is one.
    pub fn delete(&self) -> Result<()> {
        self.either("deleted", |path| local::if_there(std::fs::remove_file(path)).map(drop), Remote::delete)
    }

    /// Deletes a file, or a folder with all that it holds, if there is one.
    pub fn delete_all(&self) -> Result<()> {
        self.either("deleted", local::delete_all, Remote::delete_all)
    }

    /// Deletes a folder if it is empty, and says whether it did.
    pub fn delete_if_empty(&self) -> bool {
        self.either("deleted", |path| std::fs::remove_dir(path), Remote::delete_empty_folder).is_ok()
    }

    /// Makes a finished file, or a folder's list of names, outlast a loss of power.
    pub fn sync(&self) -> Result<()> {
        self.either("made durable", |path| std::fs::File::open(path)?.sync_all(), |_| Ok(()))
    }

    /// For libraries that take a client: that of its store, or nothing for local disk.
    pub fn object_store(&self) -> Result<Option<Arc<dyn object_store::ObjectStore>>> {
        Ok(self.remote()?.map(|remote| remote.client.objects))
    }
}

fn sorted(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by(|a, b| a.location.path.cmp(&b.location.path));
    entries
}

/// A plain path on local disk, and a URL elsewhere.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.store.as_ref().map_or("", |store| &store.url), self.path.display())
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
