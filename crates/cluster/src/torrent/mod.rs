//! Sends the same bytes to every executor that needs them: a plan with its broadcast rows, a file, a variable.
//!
//! A small [`Parcel`] carries its bytes. A large one is cut into compressed pieces, which each executor fetches from
//! whichever nodes already hold them. Every piece that arrives is announced at once, so the sources multiply while
//! the transfer runs, and the driver sends each piece about once however many ask. Nothing here knows what the bytes mean.

mod download;
mod seed;
mod swarm;

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use seed::Torrent;

use crate::protocol::Id;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub id: Id,
    body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
enum Body {
    Whole(Bytes),
    Pieces { checksums: Arc<[u32]>, is_compressed: bool },
}
