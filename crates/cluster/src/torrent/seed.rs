//! The driver's end of a parcel: it holds every piece, and tells each executor where to get its next one.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use firesteel_types::Result;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::swarm::{Assignment, Swarm};
use super::{Body, Parcel};
use crate::driver::{Driver, Ticket};
use crate::protocol::Fetched;
use crate::store::not_here;

/// Fewer bytes than this travel with each task that needs them.
const WHOLE_BYTES: u64 = 64 << 10;

type Request = oneshot::Sender<Assignment>;

/// The pieces are freed everywhere when this is dropped.
pub(crate) struct Torrent {
    pub parcel: Parcel,
    bytes: u64,
    swarm: Mutex<Swarm<Request>>,
    _ticket: Ticket,
}

fn answer(answers: Vec<(Request, Assignment)>) {
    answers.into_iter().for_each(|(request, assignment)| _ = request.send(assignment));
}

impl Torrent {
    pub fn new(driver: &Driver, mut source: impl Read, length: u64) -> Result<Arc<Self>> {
        let (ticket, options, mut checksums, mut file) = (driver.registry.ticket(), &driver.options, Vec::new(), None);
        let mut read = |most: u64| {
            let mut bytes = Vec::with_capacity(most.min(length) as usize);
            source.by_ref().take(most).read_to_end(&mut bytes).map(|_| bytes)
        };
        let body = if length < WHOLE_BYTES {
            Body::Whole(read(length)?.into())
        } else {
            // Within one host, compressing takes longer than sending.
            let is_compressed = !driver.address().ip().is_loopback();
            for piece in 0..length.div_ceil(options.piece_bytes) as usize {
                let plain = read(options.piece_bytes)?;
                let mut bytes = if is_compressed { lz4_flex::compress_prepend_size(&plain) } else { plain };
                bytes.shrink_to_fit();
                checksums.push(crc32fast::hash(&bytes));
                driver.node.store.keep_piece(ticket.id, piece, Bytes::from(bytes), &mut file)?;
            }
            Body::Pieces { checksums: checksums.as_slice().into(), is_compressed }
        };
        let swarm = Mutex::new(Swarm::new(checksums.len(), options.fetches_from_peers, ticket.id.0));
        let parcel = Parcel { id: ticket.id, body };
        Ok(driver.registry.enter(ticket.id, Self { parcel, bytes: length, swarm, _ticket: ticket }))
    }

    pub fn of(driver: &Driver, bytes: &[u8]) -> Result<Arc<Self>> {
        Self::new(driver, bytes, bytes.len() as u64)
    }

    pub fn record(&self) -> firesteel_events::Broadcast {
        let (pieces, executors) = self.swarm.lock().pieces_and_takers();
        firesteel_events::Broadcast { bytes: self.bytes, pieces, executors }
    }

    pub fn join(&self, taker: SocketAddr) {
        answer(self.swarm.lock().join(taker));
    }

    pub fn leave(&self, executor: SocketAddr) {
        answer(self.swarm.lock().leave(executor));
    }

    /// The wait does not keep the torrent alive.
    pub fn next_piece(
        &self,
        taker: SocketAddr,
        last: Option<Fetched>,
    ) -> impl Future<Output = Result<Assignment>> + use<> {
        let (request, assignment) = oneshot::channel();
        answer(self.swarm.lock().ask(taker, last, request));
        async { assignment.await.map_err(|_| not_here()) }
    }
}
