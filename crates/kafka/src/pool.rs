//! Keeps clients from batch to batch. An executor is not told when a query ends, so those that lie idle are closed.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Once};
use std::time::{Duration, Instant};

use firesteel_types::Result;
use parking_lot::Mutex;

const IDLE_LIMIT: Duration = Duration::from_secs(120);

type Clients<K, V> = Mutex<HashMap<K, (Arc<V>, Instant)>>;

pub(crate) struct Pool<K, V> {
    clients: LazyLock<Clients<K, V>>,
    sweeper: Once,
}

impl<K: Eq + Hash + Clone + Send, V: Send + Sync> Pool<K, V> {
    pub const fn new() -> Self {
        Self { clients: LazyLock::new(Mutex::default), sweeper: Once::new() }
    }

    pub fn get(&'static self, key: &K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        self.sweeper.call_once(|| {
            std::thread::spawn(|| {
                loop {
                    std::thread::sleep(IDLE_LIMIT / 4);
                    self.clients
                        .lock()
                        .retain(|_, (client, used)| Arc::strong_count(client) > 1 || used.elapsed() < IDLE_LIMIT);
                }
            });
        });
        let mut clients = self.clients.lock();
        let client = clients.remove(key).map_or_else(|| make().map(Arc::new), |(client, _)| Ok(client))?;
        clients.insert(key.clone(), (client.clone(), Instant::now()));
        Ok(client)
    }

    pub fn remove(&self, key: &K) {
        self.clients.lock().remove(key);
    }
}

/// Closes its client on another thread, since closing waits for the brokers.
pub(crate) struct Closing<T: Send + Sync + 'static>(Arc<T>);

impl<T: Send + Sync> Closing<T> {
    pub fn new(client: T) -> Self {
        Self(Arc::new(client))
    }
}

impl<T: Send + Sync> std::ops::Deref for Closing<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: Send + Sync> Drop for Closing<T> {
    fn drop(&mut self) {
        let last = self.0.clone();
        _ = std::thread::Builder::new().name("kafka-closing".into()).spawn(move || {
            while Arc::strong_count(&last) > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }
}
