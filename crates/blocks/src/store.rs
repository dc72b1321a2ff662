//! Decides which blocks are in memory. The least recently used leave first, but never for a block of their own
//! dataset: a scan of something too large would otherwise evict each block just before it is wanted again.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use firesteel_operators::{Evictor, Runtime};
use parking_lot::Mutex;

use crate::block::{Block, Family};

pub struct BlockStore {
    pub(crate) runtime: Arc<Runtime>,
    in_memory: Arc<AtomicUsize>,
    resident: Mutex<Vec<Weak<Block>>>,
    clock: AtomicU64,
}

impl BlockStore {
    /// One for each runtime, whose queries evict its blocks when they need the room.
    pub fn new(runtime: &Arc<Runtime>) -> Arc<Self> {
        let store = Arc::new(Self {
            runtime: runtime.clone(),
            in_memory: Arc::default(),
            resident: Mutex::default(),
            clock: AtomicU64::new(0),
        });
        runtime.budget().share_with(Arc::downgrade(&store) as Weak<dyn Evictor>);
        store
    }

    pub(crate) fn family(&self, spills: bool) -> Arc<Family> {
        Arc::new(Family {
            spills,
            file: Mutex::default(),
            in_memory: self.in_memory.clone(),
            runtime: self.runtime.clone(),
        })
    }

    pub(crate) fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed)
    }

    /// A quarter of the budget is always left for queries.
    pub(crate) fn make_room(&self, bytes: usize, family: &Arc<Family>) -> bool {
        let budget = self.runtime.budget();
        let room = budget.limit().saturating_sub(budget.working().max(budget.limit() / 4));
        let excess = (self.bytes() + bytes).saturating_sub(room);
        excess == 0 || (bytes <= room && self.free(excess, Some(family)) >= excess)
    }

    pub(crate) fn admit(&self, block: &Arc<Block>) {
        block.last_used.store(self.tick(), Relaxed);
        let mut resident = self.resident.lock();
        if resident.len() == resident.capacity() {
            resident.retain(|block| block.strong_count() > 0);
        }
        resident.push(Arc::downgrade(block));
    }

    fn free(&self, bytes: usize, spared: Option<&Arc<Family>>) -> usize {
        let mut resident = self.resident.lock();
        let is_spared = |block: &Arc<Block>| spared.is_some_and(|family| Arc::ptr_eq(family, &block.family));
        let mut blocks: Vec<Arc<Block>> = resident.iter().filter_map(Weak::upgrade).collect();
        blocks.sort_by_cached_key(|block| block.last_used.load(Relaxed));
        let mut freed = 0;
        blocks.retain(|block| {
            let gained = if freed < bytes && !is_spared(block) { block.evict() } else { 0 };
            freed += gained;
            gained == 0
        });
        *resident = blocks.iter().map(Arc::downgrade).collect();
        freed
    }
}

impl Evictor for BlockStore {
    fn bytes(&self) -> usize {
        self.in_memory.load(Relaxed)
    }

    fn evict(&self, bytes: usize) {
        self.free(bytes, None);
    }
}
