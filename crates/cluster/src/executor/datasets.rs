//! An executor's partitions of cached datasets.

use std::sync::Arc;

use firesteel_blocks::{Shelf, lost_checkpoint};
use firesteel_logical::Source;
use firesteel_operators::{Reader, Readers, Runtime, Scannable, Splits, Table};
use firesteel_types::{Result, internal};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use tokio::sync::OnceCell;

use super::Executor;
use super::tasks::Ready;
use crate::net::Replies;
use crate::node::batch_replies;
use crate::protocol::{Id, KeptDataset, Peer, Request};
use crate::sources::source_of_stages;
use crate::store::not_here;

/// A dataset in one stage's plan. Its lineage is lowered only if a partition must be computed.
struct Cached {
    executor: Arc<Executor>,
    dataset: KeptDataset,
    shelf: Arc<Shelf>,
    lineage: OnceCell<Arc<Ready>>,
}

impl Executor {
    fn cached(self: &Arc<Self>, dataset: KeptDataset) -> Arc<Cached> {
        let new = || Arc::new(Shelf::new(&self.blocks, dataset.fields.clone(), dataset.level, dataset.partitions));
        let shelf = self.datasets.lock().entry(dataset.id).or_insert_with(new).clone();
        Arc::new(Cached { executor: self.clone(), dataset, shelf, lineage: OnceCell::new() })
    }

    pub(super) fn dataset_source(self: &Arc<Self>, dataset: KeptDataset) -> Arc<dyn Source> {
        Arc::new(Table(self.cached(dataset)))
    }

    pub(super) async fn copy(self: Arc<Self>, dataset: KeptDataset, partition: usize) -> Result<()> {
        self.cached(dataset).obtain(partition, &[]).await.map(drop)
    }

    pub(super) fn serve_partition(&self, dataset: Id, partition: usize, compress: bool) -> Replies {
        let shelf = self.datasets.lock().get(&dataset).cloned();
        let batches = shelf.and_then(|shelf| shelf.batches(partition)).ok_or_else(not_here);
        batch_replies(batches.map(|batches| stream::iter(batches).boxed()), compress)
    }
}

impl Cached {
    /// Gets a partition onto the shelf, and tells the driver.
    async fn obtain(self: Arc<Self>, partition: usize, fields: &[usize]) -> Result<Box<dyn Reader>> {
        let (node, dataset) = (&self.executor.node, self.dataset.id);
        let reader = match self.copy_from_peers(partition, fields).await? {
            Some(reader) => reader,
            None => {
                let rows = self.clone().lineage().map_ok(move |lineage| lineage.prepared.run(partition));
                self.shelf.read(partition, fields, || rows.try_flatten_stream().boxed()).await?
            }
        };
        let summary = self.shelf.summary(partition).ok_or_else(|| internal!("A partition left no summary."))?;
        node.tell_driver::<()>(&Request::Holds { executor: node.address_of(node.me), dataset, partition, summary })
            .await?;
        Ok(reader)
    }

    async fn copy_from_peers(&self, partition: usize, fields: &[usize]) -> Result<Option<Box<dyn Reader>>> {
        let (node, dataset) = (&self.executor.node, self.dataset.id);
        let mut holders: Vec<Peer> = node.tell_driver(&Request::Holders { dataset, partition }).await?;
        holders.sort_by_key(|holder| node.is_far(*holder));
        for holder in holders.into_iter().filter(|holder| *holder != node.me) {
            let request = Request::Partition { dataset, partition, compress: node.is_far(holder) };
            if let Ok(reader) = self.shelf.read(partition, fields, || node.clone().fetch_batches(holder, request)).await
            {
                return Ok(Some(reader));
            }
        }
        Ok(None)
    }

    async fn lineage(self: Arc<Self>) -> Result<Arc<Ready>> {
        let parcel = self.dataset.lineage.clone().ok_or_else(lost_checkpoint)?;
        self.lineage.get_or_try_init(|| self.executor.clone().prepare(parcel)).await.cloned()
    }
}

source_of_stages!(Cached, this => "cache".into(), &this.dataset.fields, Err(internal!("{this:?} is sent only by the driver.")));

impl Scannable for Cached {
    fn splits(self: Arc<Self>, fields: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(Arc::new(CachedSplits(self, fields.to_vec())))
    }
}

struct CachedSplits(Arc<Cached>, Vec<usize>);

impl Splits for CachedSplits {
    fn groups(&self) -> Vec<usize> {
        vec![1; self.0.dataset.partitions]
    }

    fn rows(&self) -> usize {
        self.0.dataset.rows
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        let read = async move {
            match self.0.shelf.kept(split, &self.1) {
                Some(reader) => Ok(reader),
                None => self.0.clone().obtain(split, &self.1).await,
            }
        };
        read.into_stream().boxed()
    }
}
