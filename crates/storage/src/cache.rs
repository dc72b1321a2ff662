//! Keeps blocks of remote files on local disk.
//!
//! They go round one nameless file, so the oldest make way, nobody else can open it, and it ends with the process.
//! A block that was overwritten or damaged is only a miss. Whether a reader may see a block is not decided here.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

const DEFAULT_BYTES: u64 = 4 << 30;

/// A version of a file, and a block's number in it.
pub(crate) type Key = (Arc<str>, u64);

static SETTINGS: OnceLock<(PathBuf, u64)> = OnceLock::new();
static CACHE: OnceLock<Option<Cache>> = OnceLock::new();

/// Says where the process keeps remote files, and how many bytes of them. Only the first call counts.
pub fn configure_cache(folder: Option<PathBuf>, bytes: Option<u64>) {
    _ = SETTINGS.set((folder.unwrap_or_else(std::env::temp_dir), bytes.unwrap_or(DEFAULT_BYTES)));
}

pub(crate) struct Cache {
    file: File,
    capacity: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    places: HashMap<Key, Place>,
    oldest_first: VecDeque<(u64, Key)>,
    /// Positions only grow. A position's offset in the file is what is left of it after whole rounds.
    end: u64,
}

#[derive(Clone, Copy)]
struct Place {
    position: u64,
    length: usize,
    checksum: u32,
}

impl Cache {
    /// Nothing if it is turned off, or has nowhere to be.
    pub fn get() -> Option<&'static Self> {
        let open = || {
            configure_cache(None, None);
            let (folder, capacity) = SETTINGS.get().filter(|(_, bytes)| *bytes > 0)?;
            Some(Self { file: tempfile::tempfile_in(folder).ok()?, capacity: *capacity, index: Mutex::default() })
        };
        CACHE.get_or_init(open).as_ref()
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.index.lock().places.contains_key(key)
    }

    pub fn read(&self, key: &Key) -> Option<Bytes> {
        let place = *self.index.lock().places.get(key)?;
        let mut bytes = vec![0; place.length];
        let is_read = self.file.read_exact_at(&mut bytes, place.position % self.capacity).is_ok();
        let is_sound = is_read && crc32fast::hash(&bytes) == place.checksum;
        let mut index = self.index.lock();
        if is_sound && index.end <= place.position + self.capacity {
            return Some(bytes.into());
        }
        index.places.remove(key);
        None
    }

    pub fn keep(&self, key: Key, bytes: &[u8]) {
        let Some(position) = self.reserve(bytes.len() as u64) else { return };
        if self.file.write_all_at(bytes, position % self.capacity).is_ok() {
            let place = Place { position, length: bytes.len(), checksum: crc32fast::hash(bytes) };
            let mut index = self.index.lock();
            index.places.insert(key.clone(), place);
            index.oldest_first.push_back((position, key));
        }
    }

    fn reserve(&self, length: u64) -> Option<u64> {
        let Index { places, oldest_first, end } = &mut *self.index.lock();
        let fits = *end % self.capacity + length <= self.capacity;
        let position =
            (length <= self.capacity).then(|| if fits { *end } else { end.next_multiple_of(self.capacity) })?;
        *end = position + length;
        while let Some((old, key)) = oldest_first.pop_front_if(|(old, _)| *old + self.capacity < *end) {
            if places.get(&key).is_some_and(|place| place.position == old) {
                places.remove(&key);
            }
        }
        Some(position)
    }
}
