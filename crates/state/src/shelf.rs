//! Keeps this process's stores between batches.

use std::collections::HashMap;
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};

use firesteel_storage::Location;
use parking_lot::Mutex;

use crate::Store;

/// An executor is not told when a query ends or a partition moves away, so it lets go of what is not asked for.
const IDLE_LIMIT: Duration = Duration::from_secs(15 * 60);

static SHELF: LazyLock<Mutex<HashMap<Location, (Store, Instant)>>> = LazyLock::new(Mutex::default);

pub(crate) fn take(folder: &Location) -> Option<Store> {
    SHELF.lock().remove(folder).map(|(store, _)| store)
}

pub(crate) fn put(store: Store) {
    static SWEEPER: Once = Once::new();
    SWEEPER.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(IDLE_LIMIT / 4);
                SHELF.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIMIT);
            }
        });
    });
    SHELF.lock().insert(store.chain.folder.clone(), (store, Instant::now()));
}

/// Frees the stores whose folders are within this one. Their checkpoints stay.
pub fn release(checkpoint: &Location) {
    SHELF.lock().retain(|folder, _| !checkpoint.contains(folder));
}
