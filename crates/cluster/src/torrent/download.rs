//! An executor's end of a parcel.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use firesteel_types::{Result, internal};
use futures::future::try_join_all;

use super::swarm::{Assignment, DOWNLOADS};
use super::{Body, Parcel};
use crate::node::Node;
use crate::protocol::{Fetched, Id, Peer, Request};
use crate::store::not_here;

/// The driver is the holder of last resort, so its failures end the download.
const DRIVER_FAILURES: usize = 3;

impl Parcel {
    /// Fetches the pieces, which this executor then serves to others.
    pub async fn download(&self, node: &Arc<Node>) -> Result<()> {
        let (Body::Pieces { checksums, .. }, Peer::Executor(taker)) = (&self.body, node.me) else { return Ok(()) };
        let start_over = Request::Want { parcel: self.id, taker };
        node.tell_driver::<()>(&start_over).await?;
        let fetched = try_join_all((0..DOWNLOADS).map(|_| fetch_pieces(node, self.id, taker, checksums))).await;
        if fetched.is_err() {
            // Frees the holders that were serving it.
            node.tell_driver::<()>(&start_over).await?;
        }
        fetched.map(drop)
    }

    /// Of a parcel that was downloaded.
    pub fn write_to(&self, node: &Node, sink: &mut dyn Write) -> Result<()> {
        let (checksums, is_compressed) = match &self.body {
            Body::Whole(bytes) => return Ok(sink.write_all(bytes)?),
            Body::Pieces { checksums, is_compressed } => (checksums, *is_compressed),
        };
        for piece in 0..checksums.len() {
            let bytes = node.store.piece(self.id, piece)?;
            let plain = is_compressed.then(|| lz4_flex::decompress_size_prepended(&bytes)).transpose();
            let plain = plain.map_err(|cause| internal!("A piece cannot be decompressed: {cause}."))?;
            sink.write_all(plain.as_deref().unwrap_or(&bytes))?;
        }
        Ok(())
    }
}

async fn fetch_pieces(node: &Node, parcel: Id, taker: SocketAddr, checksums: &[u32]) -> Result<()> {
    let (mut last, mut file, mut driver_failures) = (None, None, 0);
    while let Some((piece, holder)) =
        node.tell_driver::<Assignment>(&Request::NextPiece { parcel, taker, last }).await?
    {
        let fetch = async {
            let mut answer = node.network.ask(node.address_of(holder), &Request::Piece { parcel, piece }).await.ok()?;
            let bytes = answer.next_part().await.ok()??;
            answer.next_part().await.ok()?;
            (crc32fast::hash(&bytes) == checksums[piece]).then(|| Bytes::from(bytes))
        };
        let fetched = fetch.await;
        last = Some(Fetched { piece, holder, is_sound: fetched.is_some() });
        match fetched {
            Some(bytes) => node.store.keep_piece(parcel, piece, bytes, &mut file)?,
            None if holder == Peer::Driver && driver_failures == DRIVER_FAILURES => return Err(not_here()),
            None => driver_failures += usize::from(holder == Peer::Driver),
        }
    }
    Ok(())
}
