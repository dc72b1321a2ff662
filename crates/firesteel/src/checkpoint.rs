//! Frames that have the same rows as another, without the plan that gave them.

use std::sync::Arc;

use firesteel_analyzer::Relation;
use firesteel_blocks::{Checkpoint, StorageLevel};
use firesteel_logical::{Logical, Source};
use firesteel_operators::Table;
use firesteel_storage::Location;
use firesteel_types::{Result, bail};

use crate::files::sources_of;
use crate::{Frame, Session};

impl Frame {
    /// The rows are kept in the block store, for as long as something reads them.
    pub fn local_checkpoint(&self, eager: bool, level: StorageLevel) -> Result<Frame> {
        let plan = self.session.optimize(&self.relation.plan())?;
        let frame = self.reading(self.session.engine().cache.store.checkpoint(plan, self.fields(), level).source());
        if eager { frame.fill().map(|()| frame) } else { Ok(frame) }
    }

    /// The rows are kept in files under `spark.checkpoint.dir`.
    pub fn checkpoint(&self, eager: bool) -> Result<Frame> {
        let settings = self.session.settings();
        let Some(folder) = settings.get("spark.checkpoint.dir") else {
            bail!(
                Execution,
                "CHECKPOINT_DIRECTORY_NOT_SET",
                "Checkpoint directory has not been set. Call setCheckpointDir, or set spark.checkpoint.dir."
            )
        };
        let (folder, plan) = (Location::parse(folder, &settings)?, self.session.optimize(&self.relation.plan())?);
        let cleans_up = settings.flag("spark.cleaner.referenceTracking.cleanCheckpoints");
        let frame = self.reading(Checkpoint::source(plan, self.fields(), &folder, cleans_up));
        if eager { self.session.write_checkpoints(&frame.relation.plan()).map(|()| frame) } else { Ok(frame) }
    }

    fn reading(&self, source: Arc<dyn Source>) -> Frame {
        self.session.frame_of(Relation::scan(source))
    }
}

impl Session {
    /// Writes the lazy checkpoints that a plan is the first to read.
    pub(crate) fn write_checkpoints(&self, plan: &Logical) -> Result<()> {
        let mut checkpoints = sources_of(plan).into_iter().filter_map(|source| Table::holding::<Checkpoint>(&*source));
        checkpoints.try_for_each(|checkpoint| self.job.wait(checkpoint.write(&self.engine().runtime)))
    }
}
