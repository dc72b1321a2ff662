//! One partition's keys: where each one's latest record is, and when it expires.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion_execution::memory_pool::MemoryReservation;
use firesteel_operators::Runtime;
use firesteel_storage::Location;
use firesteel_types::Result;
use hashbrown::HashTable;

use crate::checkpoint::Chain;
use crate::log::{Log, PAGE_BYTES, Record};
use crate::shelf;

/// The expiry of a key that stays until it is removed.
pub const NEVER: i64 = i64::MAX;

/// A version may clean this many times as many bytes as it wrote, which outruns the garbage that it made.
const CLEANING_RATIO: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    position: u64,
    length: u32,
    hash: u32,
}

fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Whoever has it is its only user. If it is dropped unsaved, its changes are lost, and the next user loads it again.
pub struct Store {
    log: Log,
    index: HashTable<Slot>,
    hasher: foldhash::quality::RandomState,
    /// An entry whose record is no longer its key's latest is passed over.
    expiries: BinaryHeap<Reverse<(i64, Slot)>>,
    live_bytes: u64,
    pub(crate) chain: Chain,
    /// A record's copy, for while the log changes.
    copy: Vec<u8>,
    room: MemoryReservation,
    runtime: Arc<Runtime>,
}

/// A place in a walk over records. Changing the store during the walk is allowed, and new records are not visited.
pub struct Cursor(std::ops::Range<u64>);

pub struct Saved {
    /// What opens this version. An empty store that never changed has none.
    pub name: Option<String>,
    pub keys: usize,
    pub memory_bytes: usize,
    /// No key expires before this.
    pub next_expiry: i64,
}

impl Store {
    /// The version with this name: as this process last saved it, or else from the folder.
    pub fn open(folder: &Location, name: Option<&str>, runtime: &Arc<Runtime>) -> Result<Self> {
        if let Some(store) = shelf::take(folder).filter(|store| store.chain.name() == name) {
            return Ok(store);
        }
        let chain = Chain::open(folder, name)?;
        let mut store = Self {
            log: Log::new(chain.start()),
            index: HashTable::new(),
            hasher: Default::default(),
            expiries: BinaryHeap::new(),
            live_bytes: 0,
            chain: chain.clone(),
            copy: Vec::new(),
            room: runtime.budget().reservation("a stream's state"),
            runtime: runtime.clone(),
        };
        chain.replay(&mut |record| store.apply(record))?;
        Ok(store)
    }

    /// Writes what changed as a version of this batch. It counts only once its name is recorded somewhere durable,
    /// and the version that this one was opened from stays readable until a later one is opened and saved.
    pub fn save(mut self, batch: u64) -> Result<Saved> {
        if self.log.end > self.chain.end() {
            self.clean()?;
            self.chain.extend(batch, &mut self.log)?;
        }
        self.account()?;
        while self.expiries.peek().is_some_and(|Reverse((_, slot))| !is_latest(&self.index, slot.hash, slot.position)) {
            self.expiries.pop();
        }
        let next_expiry = self.expiries.peek().map_or(NEVER, |Reverse((expiry, _))| *expiry);
        let saved = Saved {
            name: self.chain.name().map(Into::into),
            keys: self.index.len(),
            memory_bytes: self.room.size(),
            next_expiry,
        };
        shelf::put(self);
        Ok(saved)
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Record<'_>>> {
        self.find(key, self.hash(key))?.map(|slot| self.record(slot)).transpose()
    }

    pub fn put(&mut self, key: &[u8], value: &[u8], expiry: i64) -> Result<()> {
        self.apply(&Record { key, value, expiry, is_removal: false })
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.apply(&Record { key, value: &[], expiry: NEVER, is_removal: true })
    }

    /// Removes and gives the key that expires first, if that is no later than `time`.
    pub fn take_expired(&mut self, time: i64) -> Result<Option<Record<'_>>> {
        while let Some(&Reverse((_, slot))) = self.expiries.peek().filter(|Reverse((expiry, _))| *expiry <= time) {
            self.expiries.pop();
            if is_latest(&self.index, slot.hash, slot.position) {
                self.rewrite(slot, true)?;
                return Record::parse(&self.copy).map(Some);
            }
        }
        Ok(None)
    }

    pub fn all(&self) -> Cursor {
        Cursor(self.log.start()..self.log.end)
    }

    /// The keys that were put since the store was opened.
    pub fn changed(&self) -> Cursor {
        Cursor(self.chain.end()..self.log.end)
    }

    pub fn next(&mut self, cursor: &mut Cursor) -> Result<Option<Record<'_>>> {
        self.next_slot(cursor)?.map(|slot| self.record(slot)).transpose()
    }

    fn next_slot(&mut self, Cursor(left): &mut Cursor) -> Result<Option<Slot>> {
        while !left.is_empty() {
            let record = Record::parse(self.log.read(left.start, None)?)?;
            let hash = self.hasher.hash_one(record.key) as u32;
            let slot = Slot { position: left.start, length: record.length() as u32, hash };
            left.start += u64::from(slot.length);
            if is_latest(&self.index, hash, slot.position) {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn record(&mut self, slot: Slot) -> Result<Record<'_>> {
        Record::parse(self.log.read(slot.position, Some(slot.length as usize))?)
    }

    fn find(&mut self, key: &[u8], hash: u32) -> Result<Option<Slot>> {
        for slot in self.index.iter_hash(spread(hash)).filter(|slot| slot.hash == hash) {
            if Record::parse(self.log.read(slot.position, Some(slot.length as usize))?)?.key == key {
                return Ok(Some(*slot));
            }
        }
        Ok(None)
    }

    fn apply(&mut self, record: &Record) -> Result<()> {
        let hash = self.hash(record.key);
        let old = self.find(record.key, hash)?;
        self.supersede(old, hash, record)
    }

    /// Appends a key's latest record again, or its removal. Its bytes are left in `copy`.
    fn rewrite(&mut self, slot: Slot, is_removal: bool) -> Result<()> {
        let (mut copy, length) = (std::mem::take(&mut self.copy), slot.length as usize);
        copy.clear();
        copy.extend_from_slice(&self.log.read(slot.position, Some(length))?[..length]);
        let old = Record::parse(&copy)?;
        let new = if is_removal { Record { value: &[], expiry: NEVER, is_removal, ..old } } else { old };
        self.supersede(Some(slot), slot.hash, &new)?;
        self.copy = copy;
        Ok(())
    }

    fn supersede(&mut self, old: Option<Slot>, hash: u32, record: &Record) -> Result<()> {
        let new = Slot { position: self.log.end, length: record.length() as u32, hash };
        let began_page = self.log.append(record)?;
        self.live_bytes -= old.map_or(0, |old| old.length.into());
        match (old.and_then(|old| self.index.find_entry(spread(hash), |slot| *slot == old).ok()), record.is_removal) {
            (Some(entry), true) => _ = entry.remove(),
            (Some(entry), false) => *entry.into_mut() = new,
            (None, true) => {}
            (None, false) => _ = self.index.insert_unique(spread(hash), new, |slot| spread(slot.hash)),
        }
        if !record.is_removal {
            self.live_bytes += u64::from(new.length);
            self.expiries.extend((record.expiry != NEVER).then_some(Reverse((record.expiry, new))));
        }
        if began_page { self.account() } else { Ok(()) }
    }

    /// While most of the log is garbage, moves the live records of its oldest pages to its end, and drops those pages.
    fn clean(&mut self) -> Result<()> {
        let limit = self.log.start() + CLEANING_RATIO * (self.log.end - self.chain.end()) + PAGE_BYTES as u64;
        while let Some(end) = self.log.first_page_end()
            && self.log.start() < limit
            && self.log.end - self.log.start() > 2 * self.live_bytes
        {
            let mut page = Cursor(self.log.start()..end);
            while let Some(slot) = self.next_slot(&mut page)? {
                self.rewrite(slot, false)?;
            }
            self.log.drop_first_page();
        }
        if self.index.capacity() / 8 > self.index.len() {
            self.index.shrink_to(2 * self.index.len(), |slot| spread(slot.hash));
            self.expiries.shrink_to(2 * self.expiries.len());
        }
        Ok(())
    }

    /// State keeps its pages in memory only while all work together holds less than half of the budget.
    fn account(&mut self) -> Result<()> {
        if self.expiries.len() > 2 * self.index.len() + 1024 {
            self.expiries.retain(|Reverse((_, slot))| is_latest(&self.index, slot.hash, slot.position));
        }
        let indexes = self.index.allocation_size() + self.expiries.capacity() * size_of::<(i64, Slot)>();
        loop {
            self.room.resize(indexes + self.log.memory_bytes);
            let budget = self.runtime.budget();
            if budget.working() <= budget.limit() / 2 || !self.log.spill_page(&self.runtime)? {
                return Ok(());
            }
        }
    }
}

fn is_latest(index: &HashTable<Slot>, hash: u32, position: u64) -> bool {
    index.find(spread(hash), |slot| slot.position == position).is_some()
}
