//! What the service keeps for one client's session.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use firesteel::{Frame, Session};
use firesteel_types::{Error, Result, error};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::operation::Operation;

/// How many ended operations `GetStatus` can still tell of.
const REMEMBERED_OPERATIONS: usize = 1000;

type GraphCall = (Option<i64>, u32);

pub(crate) struct Client {
    pub id: String,
    /// Lets a client notice that its session was lost and made anew.
    pub server_id: String,
    pub session: Session,
    pub last_used: Mutex<Instant>,
    pub operations: Mutex<HashMap<String, Arc<Operation>>>,
    pub ended: Mutex<VecDeque<(String, crate::operation::Phase)>>,
    /// Checkpoints, by id.
    pub frames: Mutex<HashMap<String, Frame>>,
    /// The last GraphFrames calls, each by its plan id and a checksum of its request.
    pub graph_results: Mutex<VecDeque<(GraphCall, Frame)>>,
    /// Those of `pyspark.ml`.
    pub models: firesteel::ml::Library,
    pub artifacts: Mutex<HashMap<String, Bytes>>,
    /// Those of `foreachBatch`, by token.
    pub handoffs: Mutex<HashMap<String, std::sync::Weak<crate::batch_function::Handoff>>>,
    /// Refusals of settings that the client would hide, by key. They fail queries until the key is set again.
    pub refused_settings: Mutex<HashMap<String, Error>>,
}

impl Client {
    pub fn new(id: String, session: Session) -> Self {
        Self {
            id,
            server_id: Uuid::new_v4().to_string(),
            session,
            last_used: Mutex::new(Instant::now()),
            operations: Mutex::default(),
            ended: Mutex::default(),
            frames: Mutex::default(),
            graph_results: Mutex::default(),
            models: firesteel::ml::library(),
            artifacts: Mutex::default(),
            handoffs: Mutex::default(),
            refused_settings: Mutex::default(),
        }
    }

    pub fn fork(&self, id: String) -> Self {
        let fork = Self::new(id, self.session.fork());
        fork.frames.lock().clone_from(&self.frames.lock());
        fork.artifacts.lock().clone_from(&self.artifacts.lock());
        fork.refused_settings.lock().clone_from(&self.refused_settings.lock());
        fork
    }

    pub fn check_settings(&self) -> Result<()> {
        self.refused_settings.lock().values().next().cloned().map_or(Ok(()), Err)
    }

    pub fn artifact(&self, hash: &str) -> Result<Bytes> {
        let found = self.artifacts.lock().get(&format!("cache/{hash}")).cloned();
        found.ok_or_else(|| {
            error!(IllegalArgument, "CONNECT_INVALID_PLAN.NOT_FOUND_CACHED_LOCAL_RELATION", "No data {hash} was sent.")
        })
    }

    /// Stops an operation if it still runs, and frees its results.
    pub fn release(&self, id: &str) {
        let Some(operation) = self.operations.lock().remove(id) else { return };
        let mut ended = self.ended.lock();
        ended.push_front((id.into(), operation.abandon()));
        ended.truncate(REMEMBERED_OPERATIONS);
    }

    /// Releases the operations that nobody has listened to for this long.
    pub fn release_detached(&self, patience: Duration) {
        let is_given_up = |operation: &Operation| operation.detached_for().is_some_and(|time| time >= patience);
        let ids: Vec<_> =
            self.operations.lock().iter().filter(|(_, known)| is_given_up(known)).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.release(id));
    }

    pub fn close(&self) {
        self.operations.lock().drain().for_each(|(_, operation)| {
            operation.abandon();
        });
        self.session.close();
    }
}
