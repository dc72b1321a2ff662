//! What the driver and an executor have in common: they hold rows and pieces, serve them, and fetch others'.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use firesteel_operators::{BATCH_ROWS, Batches, Runtime, Segment, Spool, coalesce, produce};
use firesteel_types::Result;
use futures::{StreamExt, TryStreamExt, future, stream};

use crate::net::{Network, Replies};
use crate::protocol::{OutputId, Peer, Request};
use crate::store::Store;

pub(crate) struct Node {
    pub me: Peer,
    /// As this process reaches it.
    pub driver: SocketAddr,
    pub runtime: Arc<Runtime>,
    pub network: Network,
    pub store: Store,
}

pub(crate) fn batch_replies(batches: Result<Batches>, compress: bool) -> Replies {
    let batches = batches.unwrap_or_else(|cause| stream::iter([Err(cause)]).boxed());
    let filled = coalesce(batches, BATCH_ROWS).try_filter(|batch| future::ready(batch.num_rows() > 0));
    let encode =
        move |batch: arrow::array::RecordBatch| Segment::encode(batch.columns().to_vec(), batch.num_rows(), compress);
    Replies::Parts(filled.map(move |batch| Ok(encode(batch?)?.into())).boxed())
}

impl Node {
    pub fn address_of(&self, peer: Peer) -> SocketAddr {
        if let Peer::Executor(address) = peer { address } else { self.driver }
    }

    /// Within one host, compressing takes longer than sending.
    pub fn is_far(&self, peer: Peer) -> bool {
        let address = self.address_of(peer).ip();
        !address.is_loopback() && address != self.address_of(self.me).ip()
    }

    pub async fn tell_driver<T: serde::de::DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.network.call(self.driver, request).await
    }

    pub fn fetch_batches(self: Arc<Self>, holder: Peer, request: Request) -> Batches {
        produce(move |mut out| async move {
            let mut answer = self.network.ask(self.address_of(holder), &request).await?;
            while let Some(part) = answer.next_part().await? {
                out.emit(Segment::decode(Buffer::from_vec(part))?).await;
            }
            Ok(())
        })
    }

    /// All of the rows or none, so that a reader can try again.
    pub async fn fetch_buckets(
        self: Arc<Self>,
        holder: Peer,
        output: OutputId,
        buckets: Range<usize>,
    ) -> Result<Spool> {
        if holder == self.me {
            return self.store.buckets(output, buckets);
        }
        let (request, runtime) =
            (Request::Buckets { output, buckets, compress: self.is_far(holder) }, self.runtime.clone());
        Spool::of(self.fetch_batches(holder, request), runtime).await
    }

    pub fn answer(self: Arc<Self>, request: Request) -> Replies {
        match request {
            Request::Buckets { output, buckets, compress } => {
                batch_replies(self.store.buckets(output, buckets).map(Spool::stream), compress)
            }
            Request::Piece { parcel, piece } => Replies::Parts(stream::iter([self.store.piece(parcel, piece)]).boxed()),
            _ => Replies::refusal(),
        }
    }
}
