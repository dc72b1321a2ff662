//! What executors may hold something for. Whatever is dropped here, they are told to free.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::node::Node;
use crate::protocol::Id;

struct Entries {
    known: Mutex<HashMap<Id, Weak<dyn Any + Send + Sync>>>,
    dropped: Notify,
    node: Arc<Node>,
}

pub(crate) struct Registry {
    entries: Arc<Entries>,
    next: AtomicU64,
}

/// Keeps its id in use.
pub(crate) struct Ticket {
    pub id: Id,
    entries: Arc<Entries>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.entries.known.lock().remove(&self.id);
        self.entries.node.store.free(self.id);
        self.entries.dropped.notify_waiters();
    }
}

impl Registry {
    pub fn new(node: &Arc<Node>) -> Self {
        let entries = Arc::new(Entries { known: Mutex::default(), dropped: Notify::new(), node: node.clone() });
        // Executors outlive a driver, and must not take the next one's ids for the last one's.
        Self { entries, next: AtomicU64::new(rand::random::<u64>() >> 1) }
    }

    pub fn fresh_id(&self) -> Id {
        Id(self.next.fetch_add(1, Relaxed))
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { id: self.fresh_id(), entries: self.entries.clone() }
    }

    /// `value` holds the ticket of this id.
    pub fn enter<T: Any + Send + Sync>(&self, id: Id, value: T) -> Arc<T> {
        let value = Arc::new(value);
        self.entries.known.lock().insert(id, Arc::downgrade(&value) as _);
        value
    }

    pub fn find<T: Any + Send + Sync>(&self, id: Id) -> Option<Arc<T>> {
        let found = self.entries.known.lock().get(&id)?.clone();
        found.upgrade()?.downcast().ok()
    }

    pub fn all<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        // A handle that turns out to be the last takes the lock as it drops.
        let all: Vec<_> = self.entries.known.lock().values().cloned().collect();
        all.into_iter().filter_map(|entry| entry.upgrade()?.downcast().ok()).collect()
    }

    pub fn unknown(&self, ids: &[Id]) -> Vec<Id> {
        let known = self.entries.known.lock();
        ids.iter().copied().filter(|id| !known.contains_key(id)).collect()
    }

    pub async fn next_drop(&self) {
        self.entries.dropped.notified().await;
    }
}
