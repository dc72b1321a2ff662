//! Lets a frame of a table see later writes to it, as in Spark.
//!
//! A source is a fixed list of files. When a table's folder changes, each live source of it is marked, and a plan that
//! holds one gets a new listing in its place before it runs. A frame of a path keeps its files, also as in Spark.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use firesteel_expr::Column;
use firesteel_logical::{Logical, Node, Source};
use firesteel_operators::Runtime;
use firesteel_storage::Location;
use firesteel_types::{Result, descend, error};
use parking_lot::Mutex;

type Opener = Arc<dyn Fn(&Runtime) -> Result<Arc<dyn Source>> + Send + Sync>;

/// By the address of the source, which a weak reference keeps from being used again.
#[derive(Default)]
pub(crate) struct TableScans(Mutex<HashMap<usize, Scan>>, AtomicU64);

struct Scan {
    source: Weak<dyn Source>,
    /// Equal for scans that read one table in the same way.
    table: Option<u64>,
    open: Opener,
    is_stale: bool,
}

fn address(source: &Arc<dyn Source>) -> usize {
    Arc::as_ptr(source).addr()
}

impl TableScans {
    /// `open` gives the table as it is at the time.
    pub fn open(
        &self,
        table: Option<u64>,
        runtime: &Runtime,
        open: impl Fn(&Runtime) -> Result<Arc<dyn Source>> + Send + Sync + 'static,
    ) -> Result<Arc<dyn Source>> {
        let source = open(runtime)?;
        let mut scans = self.0.lock();
        scans.retain(|_, scan| scan.source.strong_count() > 0);
        scans.insert(
            address(&source),
            Scan { source: Arc::downgrade(&source), table, open: Arc::new(open), is_stale: false },
        );
        Ok(source)
    }

    /// Those of a table that no write of this engine's has outdated.
    pub fn live(&self, table: u64) -> Vec<Arc<dyn Source>> {
        let scans = self.0.lock();
        scans
            .values()
            .filter(|scan| scan.table == Some(table) && !scan.is_stale)
            .filter_map(|scan| scan.source.upgrade())
            .collect()
    }

    pub fn invalidate(&self, path: &Location) {
        let overlaps =
            |source: Arc<dyn Source>| firesteel_sources::roots_of(&*source).iter().any(|root| root.overlaps(path));
        for scan in self.0.lock().values_mut().filter(|scan| scan.source.upgrade().is_some_and(overlaps)) {
            scan.is_stale = true;
            self.1.fetch_add(1, SeqCst);
        }
    }

    /// It grows whenever a table that some frame reads changes.
    pub fn changes(&self) -> u64 {
        self.1.load(SeqCst)
    }

    pub fn refresh(&self, plan: &Logical, runtime: &Runtime) -> Result<Logical> {
        if self.0.lock().values().any(|scan| scan.is_stale && scan.source.strong_count() > 0) {
            self.relist(plan, runtime, &mut HashMap::new())
        } else {
            Ok(plan.clone())
        }
    }

    fn relist(&self, plan: &Logical, runtime: &Runtime, done: &mut HashMap<usize, Logical>) -> Result<Logical> {
        if let Some(known) = done.get(&plan.address()) {
            return Ok(known.clone());
        }
        let opener =
            |source| self.0.lock().get(&address(source)).filter(|scan| scan.is_stale).map(|scan| scan.open.clone());
        let fresh = match plan.node() {
            Node::Scan { source: old, fields } if let Some(open) = opener(old) => {
                let source = open(runtime)?;
                let moved =
                    |(place, column): &(usize, Column)| Ok((place_in(&*source, &**old, *place)?, column.clone()));
                let fields = fields.iter().map(moved).collect::<Result<_>>()?;
                Logical::new(Node::Scan { source, fields }, Vec::new())
            }
            _ => plan.with_inputs(descend(|| {
                plan.inputs().iter().map(|input| self.relist(input, runtime, done)).collect::<Result<_>>()
            })?),
        };
        done.insert(plan.address(), fresh.clone());
        Ok(fresh)
    }
}

/// A Delta table may have gained columns.
fn place_in(new: &dyn Source, old: &dyn Source, place: usize) -> Result<usize> {
    let wanted = &old.fields()[place];
    new.fields().iter().position(|field| field.name == wanted.name && field.data_type == wanted.data_type).ok_or_else(
        || {
            let name = &wanted.name;
            error!(
                Analysis,
                "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS",
                "The column `{name}` has changed since this DataFrame was made. Make it again."
            )
        },
    )
}
