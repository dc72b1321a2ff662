//! Notices when a table that a stream joins has changed, at next to no cost for a batch when it has not.
//!
//! The engine knows of its own writes at once. Others may write a Delta table too, so its log is looked at now and then.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use firesteel_logical::Logical;
use firesteel_storage::Location;
use firesteel_types::Result;

use crate::Session;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Watch {
    /// With the count of changes to tables that it has taken in.
    fresh: Option<(u64, Logical)>,
    /// For each table's folder, the last commit in its Delta log, if it has one.
    commits: HashMap<Location, Option<Location>>,
    looked: Option<Instant>,
}

impl Watch {
    /// The plan must be the same at each call.
    pub fn refresh(&mut self, plan: &Logical, session: &Session) -> Result<Logical> {
        let engine = session.engine();
        if self.looked.is_none_or(|time| time.elapsed() >= LOOK_INTERVAL) {
            self.looked = Some(Instant::now());
            for source in crate::files::sources_of(plan) {
                let [root] = firesteel_sources::roots_of(&*source) else { continue };
                if self.commits.get(root) == Some(&None) {
                    continue;
                }
                // A table that is one file has no log to list, and a store that fails is asked again.
                let Ok(log) = root.join("_delta_log").list() else { continue };
                let last = log.into_iter().map(|entry| entry.location).rfind(|file| file.name().ends_with(".json"));
                if self.commits.insert(root.clone(), last.clone()).flatten() != last {
                    engine.table_scans.invalidate(root);
                }
            }
        }
        let changes = engine.table_scans.changes();
        let fresh = match self.fresh.take() {
            Some((known, fresh)) if known == changes => fresh,
            _ => engine.table_scans.refresh(plan, &engine.runtime)?,
        };
        Ok(self.fresh.insert((changes, fresh)).1.clone())
    }
}
