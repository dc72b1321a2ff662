//! A path in an object store or in HDFS, with the client that reaches it.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use firesteel_types::{Error, Result, error};
use futures::{StreamExt, TryStreamExt};
use hdfs_native::HdfsError;
use hdfs_native::client::FileStatus;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt, PutMode};

use crate::clients::{Client, Store};
use crate::{Entry, Location, wait};

/// S3 copies no larger object in one call.
const MOST_COPIED_BYTES: u64 = 5 << 30;
const FOLDER_MODE: u32 = 0o755;

#[derive(Clone)]
pub(crate) struct Remote {
    pub location: Location,
    pub client: Client,
    pub store: Arc<Store>,
    pub key: Key,
}

pub(crate) fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Execution, "IO_ERROR", "{cause}")
}

fn if_there<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(failed),
    }
}

fn if_in_hdfs<T>(outcome: hdfs_native::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(HdfsError::FileNotFound(_)) => Ok(None),
        outcome => outcome.map(Some).map_err(failed),
    }
}

fn key_of(location: &Location) -> Result<Key> {
    Key::parse(location.path().to_string_lossy()).map_err(failed)
}

impl Remote {
    pub fn new(location: &Location, store: &Arc<Store>) -> Result<Self> {
        Ok(Self { key: key_of(location)?, client: store.client()?, store: store.clone(), location: location.clone() })
    }

    fn absolute(&self) -> String {
        format!("/{}", self.key)
    }

    fn file(&self, found: ObjectMeta) -> Entry {
        Entry {
            location: self.location.at(format!("/{}", found.location).into()),
            length: found.size,
            modified: found.last_modified.timestamp_micros(),
            is_folder: false,
            version: found.e_tag.filter(|_| self.client.hdfs.is_none()).map(|tag| tag.trim_matches('"').into()),
        }
    }

    fn folder(&self, key: &Key) -> Entry {
        let location = self.location.at(format!("/{key}").into());
        Entry { location, length: 0, modified: 0, is_folder: true, version: None }
    }

    fn of_hdfs(&self, found: FileStatus) -> Entry {
        let (location, modified) = (self.location.at(found.path.into()), found.modification_time as i64 * 1000);
        Entry { location, length: found.length as u64, modified, is_folder: found.isdir, version: None }
    }

    pub async fn head(&self) -> Result<Option<Entry>> {
        match &self.client.hdfs {
            Some(hdfs) => Ok(if_in_hdfs(hdfs.get_file_info(&self.absolute()).await)?
                .map(|found| Entry { location: self.location.clone(), ..self.of_hdfs(found) })),
            None if self.key.is_root() => Ok(Some(self.folder(&self.key))),
            None => Ok(if_there(self.client.objects.head(&self.key).await)?.map(|found| self.file(found))),
        }
    }

    /// Some tools mark a folder with an empty object of its name.
    pub fn status(self) -> Result<Option<Entry>> {
        wait(async move {
            let found = self.head().await?;
            if self.client.hdfs.is_some() || found.as_ref().is_some_and(|found| found.length > 0 || found.is_folder) {
                return Ok(found);
            }
            let first = self.client.objects.list(Some(&self.key)).next().await.transpose().map_err(failed)?;
            Ok(first.map(|_| self.folder(&self.key)).or(found))
        })
    }

    pub fn list(self) -> Result<Vec<Entry>> {
        wait(async move {
            let mut entries: Vec<Entry> = if let Some(hdfs) = &self.client.hdfs {
                let found = if_in_hdfs(hdfs.list_status(&self.absolute(), false).await)?;
                found.into_iter().flatten().map(|found| self.of_hdfs(found)).collect()
            } else {
                let found = self.client.objects.list_with_delimiter(Some(&self.key)).await.map_err(failed)?;
                let folders = found.common_prefixes.iter().map(|key| self.folder(key));
                folders.chain(found.objects.into_iter().map(|found| self.file(found))).collect()
            };
            entries.retain(|entry| entry.location != self.location);
            Ok(entries)
        })
    }

    pub fn list_files(self) -> Result<Vec<Entry>> {
        wait(async move {
            let found = self
                .client
                .objects
                .list(Some(&self.key))
                .try_filter(|found| std::future::ready(found.location != self.key));
            found.map_ok(|found| self.file(found)).try_collect().await.map_err(failed)
        })
    }

    pub fn read(self) -> Result<Option<Bytes>> {
        wait(async move { if_there(async { self.client.objects.get(&self.key).await?.bytes().await }.await) })
    }

    /// With the version of the file that the bytes are from.
    pub async fn read_range(&self, range: Range<u64>) -> Result<(Entry, Bytes)> {
        let options = GetOptions::new().with_range(Some(range));
        let found = self.client.objects.get_opts(&self.key, options).await.map_err(failed)?;
        Ok((self.file(found.meta.clone()), found.bytes().await.map_err(failed)?))
    }

    pub fn put(self, bytes: Bytes, replace: bool) -> Result<bool> {
        let mode = if replace { PutMode::Overwrite } else { PutMode::Create };
        wait(async move {
            match self.client.objects.put_opts(&self.key, bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) if !replace => Ok(false),
                outcome => outcome.map(|_| true).map_err(failed),
            }
        })
    }

    pub fn keep_private(self) -> Result<()> {
        let Some(hdfs) = self.client.hdfs.clone() else { return Ok(()) };
        wait(async move { hdfs.set_permission(&self.absolute(), 0o700).await.map_err(failed) })
    }

    pub fn create_folder(self) -> Result<()> {
        let Some(hdfs) = self.client.hdfs.clone() else { return Ok(()) };
        wait(async move { hdfs.mkdirs(&self.absolute(), FOLDER_MODE, true).await.map_err(failed) })
    }

    pub fn rename(self, to: &Location) -> Result<bool> {
        let (from, target) = (self.clone(), key_of(to)?);
        let Some(found) = self.clone().status()? else { return Ok(false) };
        if let Some(hdfs) = self.client.hdfs.clone() {
            let moved =
                wait(async move { hdfs.rename(&from.absolute(), &format!("/{target}"), true).await.map_err(failed) });
            return moved.map(|()| true).or_else(|cause| self.status()?.map_or(Ok(false), |_| Err(cause)));
        }
        if found.is_folder {
            let files = self.clone().list_files()?.into_iter().map(|file| file.location);
            files
                .into_iter()
                .try_for_each(|file| file.rename(&to.join(&*file.relative_to(&self.location))).map(drop))?;
        } else if found.length > MOST_COPIED_BYTES {
            let mut copy = to.create()?;
            std::io::copy(&mut found.open()?.stream(0..found.length), &mut copy).and_then(|_| copy.flush())?;
            copy.finish()?;
        } else if let Err(cause) =
            wait(async move { from.client.objects.copy(&from.key, &target).await.map_err(failed) })
        {
            return self.status()?.map_or(Ok(false), |_| Err(cause));
        }
        self.delete().map(|()| true)
    }

    pub fn delete(self) -> Result<()> {
        wait(async move { if_there(self.client.objects.delete(&self.key).await).map(drop) })
    }

    pub fn delete_all(self) -> Result<()> {
        wait(async move {
            if let Some(hdfs) = &self.client.hdfs {
                return hdfs.delete(&self.absolute(), true).await.map(drop).map_err(failed);
            }
            let own = futures::stream::iter((!self.key.is_root()).then(|| Ok(self.key.clone())));
            let inner: Vec<_> =
                self.client.objects.list(Some(&self.key)).map_ok(|found| found.location).collect().await;
            let deleted = self.client.objects.delete_stream(futures::stream::iter(inner).chain(own).boxed());
            deleted.map(if_there).try_for_each(async |_| Ok(())).await
        })
    }

    pub fn delete_empty_folder(self) -> Result<()> {
        let hdfs = self.client.hdfs.clone().ok_or_else(|| failed("It has no folders."))?;
        wait(async move {
            match self.head().await? {
                Some(found) if found.is_folder => hdfs.delete(&self.absolute(), false).await.map(drop).map_err(failed),
                _ => Err(failed("It is no folder.")),
            }
        })
    }
}
