//! What the cluster's processes ask of each other. Each request says what its answer is.

use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use firesteel_blocks::{StorageLevel, Summary};
use firesteel_operators::{Digest, Share};
use firesteel_types::Field;
use serde::{Deserialize, Serialize};

use crate::torrent::Parcel;

/// Names something that the driver knows: an executor, a stage, an attempt, a parcel or a kept dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Id(pub u64);

/// Each executor has its own way to the driver, so the driver has no one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Peer {
    Driver,
    Executor(SocketAddr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// What its cluster manager calls it.
    pub name: Option<String>,
    pub address: SocketAddr,
    pub cores: usize,
    pub memory: usize,
}

/// The rows that one attempt at one partition of a stage gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OutputId {
    pub stage: Id,
    pub partition: usize,
    pub attempt: Id,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    /// A packed `StagePlan`.
    pub plan: Parcel,
    pub output: OutputId,
    pub earlier_attempts: u32,
    pub share: Share,
    /// An output no larger than this goes back with the answer.
    pub returned_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sizes {
    /// In each bucket.
    pub rows: Vec<usize>,
    pub bytes: usize,
    pub digest: Digest,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Done {
    pub sizes: Sizes,
    /// All buckets in order, as one batch, if the executor did not keep them.
    pub returned: Option<Bytes>,
    pub reports: Vec<Bytes>,
    /// What the executor has measured of all of its tasks of this plan.
    pub operators: Vec<firesteel_events::Operator>,
}

/// A dataset that executors keep.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeptDataset {
    pub id: Id,
    pub fields: Vec<Field>,
    pub level: StorageLevel,
    pub partitions: usize,
    pub rows: usize,
    /// A packed `StagePlan`. A checkpoint has none.
    pub lineage: Option<Parcel>,
}

/// How the fetch of a piece went.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Fetched {
    pub piece: usize,
    pub holder: Peer,
    pub is_sound: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    // To the driver.
    /// The executor's `Id`.
    Join(Profile),
    /// Those of the ids that can be freed. The answer waits a while if there are none.
    Beat {
        executor: Id,
        held: Vec<Id>,
        load: firesteel_events::Executor,
    },
    /// Answered once others have the executor's cached partitions.
    Leave(Id),
    /// An output could not be fetched, from a holder that answered or from one that did not.
    Missing {
        output: OutputId,
        is_holder_silent: bool,
    },
    Holds {
        executor: SocketAddr,
        dataset: Id,
        partition: usize,
        summary: Summary,
    },
    /// The addresses of those that hold it.
    Holders {
        dataset: Id,
        partition: usize,
    },
    /// A download begins, with no pieces.
    Want {
        parcel: Id,
        taker: SocketAddr,
    },
    /// A piece and its holder, or nothing when no more are needed.
    NextPiece {
        parcel: Id,
        taker: SocketAddr,
        last: Option<Fetched>,
    },
    Client,

    // To an executor.
    /// `Done`.
    Run(Task),
    /// Keep a copy of a partition that others hold.
    Copy {
        dataset: KeptDataset,
        partition: usize,
    },
    /// Batches as parts.
    Partition {
        dataset: Id,
        partition: usize,
        compress: bool,
    },

    // To either.
    /// Batches as parts.
    Buckets {
        output: OutputId,
        buckets: Range<usize>,
        compress: bool,
    },
    /// One part.
    Piece {
        parcel: Id,
        piece: usize,
    },
}
