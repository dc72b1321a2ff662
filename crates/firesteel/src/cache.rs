//! Which plans users asked to keep. All sessions share them, and any query that contains one reads its blocks.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};

use firesteel_blocks::{BlockStore, Dataset, StorageLevel};
use firesteel_logical::{CacheKey, Fingerprint, Logical, Source};
use firesteel_operators::Runtime;
use firesteel_optimizer::Caches;
use firesteel_plan::{Expr, Grouping, Name, PlanKind};
use firesteel_storage::Location;
use firesteel_types::Result;
use parking_lot::RwLock;

use crate::files::sources_of;
use crate::scope::{Found, Scope};
use crate::session::State;
use crate::{Frame, GLOBAL_VIEWS, Session};

pub(crate) struct Cache {
    pub store: Arc<BlockStore>,
    entries: RwLock<HashMap<CacheKey, Entry>>,
}

struct Entry {
    dataset: Arc<Dataset>,
    /// The files and folders that it was read from.
    roots: Vec<Location>,
    /// The one session that asked for it. None when others did too, or when all know it by a name.
    owner: Option<Weak<RwLock<State>>>,
}

impl Entry {
    fn belongs_to(&self, session: &Session) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.as_ptr() == Arc::as_ptr(&session.state))
    }
}

impl Cache {
    pub fn new(runtime: &Arc<Runtime>) -> Self {
        Self { store: BlockStore::new(runtime), entries: RwLock::default() }
    }

    pub fn records(&self) -> Vec<firesteel_events::Dataset> {
        let datasets: Vec<_> = self.entries.read().values().map(|entry| entry.dataset.clone()).collect();
        let mut records: Vec<_> = datasets.iter().map(|dataset| dataset.record()).collect();
        records.sort_by_key(|record| record.id);
        records
    }

    pub fn clear(&self) {
        self.release(|_, _| true);
    }

    /// Forgets what was read from this path, from within it or from around it.
    pub fn invalidate(&self, path: &Location) {
        self.release(|_, entry| entry.roots.iter().any(|root| root.overlaps(path)));
    }

    fn release(&self, chosen: impl Fn(&CacheKey, &Entry) -> bool) {
        self.entries.write().extract_if(|key, entry| chosen(key, entry)).for_each(|(_, entry)| entry.dataset.release());
    }
}

impl Caches for Cache {
    fn is_empty(&self) -> bool {
        self.entries.read().is_empty()
    }

    fn find(&self, fingerprint: Fingerprint) -> Vec<(Arc<dyn Source>, Vec<usize>)> {
        let entries = self.entries.read();
        let matches = entries.iter().filter(|(key, _)| key.fingerprint == fingerprint);
        matches.map(|(key, entry)| (entry.dataset.source(), key.positions.clone())).collect()
    }
}

impl Session {
    /// Caches a table or view. Unless it is this session's own view, it stays cached when the session closes.
    pub fn persist_table(&self, name: &Name, level: StorageLevel) -> Result<Frame> {
        let frame = self.table(name)?;
        let is_own = matches!(Scope::new(self).find(name)?, Some(Found::Temporary { global: false, .. }));
        frame.keep(level, is_own).map(|()| frame)
    }

    /// Stops its streams, and frees what this session alone has cached, but for what a global view shows.
    pub fn close(&self) {
        self.streams().stop_all();
        if !self.engine().cache.entries.read().values().any(|entry| entry.belongs_to(self)) {
            return;
        }
        let views: Vec<_> = self.engine().global_views.read().keys().cloned().collect();
        let frames = views.into_iter().filter_map(|view| self.table(&vec![GLOBAL_VIEWS.into(), view]).ok());
        let shown: Vec<_> = frames.map(|frame| frame.current_plan().cache_key()).collect();
        self.engine().cache.release(|key, entry| entry.belongs_to(self) && !shown.contains(key));
    }
}

impl Frame {
    fn cache(&self) -> &Cache {
        &self.session.engine().cache
    }

    /// A table that can no longer be read fails the query that reads it, and not a question about the cache.
    pub(crate) fn current_plan(&self) -> Logical {
        let (plan, engine) = (self.relation.plan(), self.session.engine());
        engine.table_scans.refresh(&plan, &engine.runtime).unwrap_or(plan)
    }

    /// Keeps each partition when it is first computed. A frame that is already kept stays at its level.
    pub fn persist(&self, level: StorageLevel) -> Result<()> {
        self.keep(level, true)
    }

    fn keep(&self, level: StorageLevel, is_own: bool) -> Result<()> {
        let plan = self.current_plan();
        let key = plan.cache_key();
        if let Some(entry) = self.cache().entries.write().get_mut(&key) {
            if !(is_own && entry.belongs_to(&self.session)) {
                entry.owner = None;
            }
            return Ok(());
        }
        let dataset = self.cache().store.persist(self.session.optimize(&plan)?, self.fields(), level);
        let roots =
            sources_of(&plan).iter().flat_map(|source| firesteel_sources::roots_of(&**source)).cloned().collect();
        let owner = is_own.then(|| Arc::downgrade(&self.session.state));
        self.cache().entries.write().entry(key).or_insert(Entry { dataset, roots, owner });
        Ok(())
    }

    pub fn unpersist(&self) {
        let own = self.current_plan().cache_key();
        self.cache().release(|key, _| *key == own);
    }

    pub fn storage_level(&self) -> Option<StorageLevel> {
        self.cache().entries.read().get(&self.current_plan().cache_key()).map(|entry| entry.dataset.level())
    }

    /// Reads every partition, which makes a kept frame compute them.
    pub(crate) fn fill(&self) -> Result<()> {
        let columns = vec![Expr::call("count", [Expr::literal(1)])];
        let count = self
            .session
            .frame(&PlanKind::Aggregate { input: self.plan(), grouping: Grouping::keys([]), columns }.plan())?;
        count.execute()?.try_for_each(|batch| batch.map(drop))
    }

    /// Equal for frames whose plans differ only in the names of their columns.
    pub fn semantic_hash(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self.relation.plan().cache_key())
    }
}
