//! What is asked of `deltalake`: all that reads or writes checkpoints. It works through the session's own client.

use std::sync::Arc;

use arrow::array::RecordBatch;
use deltalake_core::kernel::{EagerSnapshot, Snapshot as Replayed};
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use deltalake_core::{DeltaResult, DeltaTable, checkpoints};
use firesteel_storage::{Location, wait};
use firesteel_types::Result;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use serde_json::Value as Json;
use url::Url;

use crate::actions::{Add, Metadata, Protocol, damaged};

fn log_store(table: &Location) -> Result<LogStoreRef> {
    let root: Arc<dyn ObjectStore> = table.object_store()?.unwrap_or_else(|| Arc::new(LocalFileSystem::new()));
    let key = Key::parse(table.path().to_string_lossy()).map_err(|cause| damaged(table, &cause))?;
    let mut url = Url::parse(&format!("{}/", table.store_url())).map_err(|cause| damaged(table, &cause))?;
    url.path_segments_mut().into_iter().for_each(|mut path| _ = path.clear().extend(key.as_ref().split('/')).push(""));
    Ok(default_logstore(Arc::new(PrefixStore::new(root.clone(), key)), root, &url, &StorageConfig::default()))
}

fn ask<T: Send + 'static, F>(table: &Location, question: impl FnOnce(LogStoreRef) -> F) -> Result<T>
where
    F: Future<Output = DeltaResult<T>> + Send + 'static,
{
    let (answer, table) = (question(log_store(table)?), table.clone());
    wait(async move { answer.await.map_err(|cause| table.failure("read as a Delta table", &cause)) })
}

pub(crate) fn replay(table: &Location, version: i64) -> Result<(Protocol, Metadata, Vec<Arc<Add>>)> {
    let (heads, batches) = ask(table, |log| async move {
        let snapshot = Replayed::try_new(log.as_ref(), Some(version as u64)).await?;
        let heads = serde_json::to_value((snapshot.protocol(), snapshot.metadata()))?;
        Ok((heads, snapshot.files(log.as_ref(), None).try_collect::<Vec<_>>().await?))
    })?;
    let (protocol, metadata) = serde_json::from_value(heads).map_err(|cause| damaged(table, &cause))?;
    let files = batches.iter().map(|batch| files_in(batch).map_err(|cause| damaged(table, &cause)));
    Ok((protocol, metadata, files.collect::<Result<Vec<_>>>()?.concat()))
}

/// The library's own view of a file decodes its path, and a commit must spell that as the log does.
fn files_in(batch: &RecordBatch) -> Result<Vec<Arc<Add>>, Box<dyn std::error::Error>> {
    let wanted = ["path", "size", "modificationTime", "stats", "deletionVector", "fileConstantValues"];
    let places: Vec<usize> = wanted.iter().filter_map(|name| batch.schema().index_of(name).ok()).collect();
    let mut writer = arrow::json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, arrow::json::writer::LineDelimited>(Vec::new());
    writer.write(&batch.project(&places)?)?;
    let file = |row: serde_json::Result<Json>| {
        let mut row = row?;
        row["partitionValues"] = row["fileConstantValues"]["partitionValues"].take();
        Ok(Arc::new(serde_json::from_value(row)?))
    };
    serde_json::Deserializer::from_slice(&writer.into_inner()).into_iter().map(file).collect()
}

pub(crate) fn application_version(table: &Location, version: i64, application: String) -> Result<Option<i64>> {
    ask(table, |log| async move {
        EagerSnapshot::try_new(log.as_ref(), Some(version as u64))
            .await?
            .transaction_version(log.as_ref(), application)
            .await
    })
}

/// The decoded paths of the files that were removed at or after a time, in milliseconds.
pub(crate) fn removed_since(table: &Location, version: i64, since: i64) -> Result<Vec<String>> {
    ask(table, |log| async move {
        let mut table = DeltaTable::new(log.clone());
        table.load_version(version as u64).await?;
        let all: Vec<_> = table.snapshot()?.all_tombstones(log.as_ref()).try_collect().await?;
        let recent = all.iter().filter(|file| file.deletion_timestamp().is_none_or(|time| time >= since));
        Ok(recent.map(|file| file.path().into_owned()).collect())
    })
}

/// Also removes what the table's retention no longer asks its log to keep.
pub(crate) fn write_checkpoint(table: &Location, version: i64, removes_expired: bool) -> Result<()> {
    ask(table, |log| async move {
        let mut table = DeltaTable::new(log);
        table.load_version(version as u64).await?;
        checkpoints::create_checkpoint(&table, None).await?;
        if removes_expired { checkpoints::cleanup_metadata(&table, None).await.map(drop) } else { Ok(()) }
    })
}
