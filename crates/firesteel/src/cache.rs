//! Which plans users asked to keep. All sessions share them, and any query that contains one reads its blocks.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use firesteel_analyzer::Relation;
use firesteel_blocks::{BlockStore, Dataset, StorageLevel};
use firesteel_logical::{CacheKey, Fingerprint, Logical, Source};
use firesteel_operators::{Runtime, SpillFile};
use firesteel_optimizer::Caches;
use firesteel_plan::{Expr, Grouping, Name, PlanKind};
use firesteel_types::{Result, bail, error};
use parking_lot::RwLock;

use crate::files::sources_of;
use crate::scope::{Found, Scope};
use crate::session::State;
use crate::{Frame, GLOBAL_VIEWS, Session};

pub(crate) struct Cache {
    store: Arc<BlockStore>,
    entries: RwLock<HashMap<CacheKey, Entry>>,
}

struct Entry {
    dataset: Arc<Dataset>,
    /// The files and folders that it was read from.
    roots: Vec<PathBuf>,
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

    pub fn clear(&self) {
        self.release(|_, _| true);
    }

    /// Forgets what was read from this path, from within it or from around it.
    pub fn invalidate(&self, path: &Path) {
        self.release(|_, entry| entry.roots.iter().any(|root| root.starts_with(path) || path.starts_with(root)));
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

    /// Frees what this session alone has cached, but for what a global view shows.
    pub fn close(&self) {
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
    fn current_plan(&self) -> Logical {
        let (plan, engine) = (self.relation.plan(), self.session.engine());
        engine.table_scans.refresh(&plan, &engine.runtime).unwrap_or(plan)
    }

    /// Keeps each partition when it is first computed. A frame that is already kept stays at its level.
    pub fn persist(&self, level: StorageLevel) -> Result<()> {
        self.keep(level, true)
    }

    fn keep(&self, level: StorageLevel, is_own: bool) -> Result<()> {
        let plan = self.current_plan();
        if let Some(entry) = self.cache().entries.write().get_mut(&plan.cache_key()) {
            if !(is_own && entry.belongs_to(&self.session)) {
                entry.owner = None;
            }
            return Ok(());
        }
        let dataset = self.cache().store.persist(self.session.optimize(&plan)?, self.fields(), level);
        let roots =
            sources_of(&plan).iter().flat_map(|source| firesteel_sources::roots_of(&**source)).cloned().collect();
        let owner = is_own.then(|| Arc::downgrade(&self.session.state));
        self.cache().entries.write().entry(plan.cache_key()).or_insert(Entry { dataset, roots, owner });
        Ok(())
    }

    pub fn unpersist(&self) {
        let own = self.current_plan().cache_key();
        self.cache().release(|key, _| *key == own);
    }

    pub fn storage_level(&self) -> Option<StorageLevel> {
        self.cache().entries.read().get(&self.current_plan().cache_key()).map(|entry| entry.dataset.level())
    }

    /// The same rows without the plan that gave them, kept for as long as something reads them.
    pub fn local_checkpoint(&self, eager: bool) -> Result<Frame> {
        self.cut_lineage(eager, None)
    }

    /// Like [`Frame::local_checkpoint`], but the rows are kept in a file under `spark.checkpoint.dir`.
    pub fn checkpoint(&self, eager: bool) -> Result<Frame> {
        let settings = self.session.settings();
        let Some(folder) = settings.get("spark.checkpoint.dir") else {
            bail!(
                Execution,
                "CHECKPOINT_DIRECTORY_NOT_SET",
                "Checkpoint directory has not been set. Call setCheckpointDir, or set spark.checkpoint.dir."
            )
        };
        let file = SpillFile::named_in(&firesteel_sources::local_path(folder)?)
            .map_err(|cause| error!(Execution, "IO_ERROR", "No checkpoint can be written to {folder}: {cause}."))?;
        self.cut_lineage(eager, Some(file))
    }

    fn cut_lineage(&self, eager: bool, file: Option<Arc<SpillFile>>) -> Result<Frame> {
        let plan = self.session.optimize(&self.relation.plan())?;
        let dataset = self.cache().store.checkpoint(plan, self.fields(), file);
        let frame = self.session.frame_of(Relation::scan(dataset.source()));
        if eager { frame.fill().map(|()| frame) } else { Ok(frame) }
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
