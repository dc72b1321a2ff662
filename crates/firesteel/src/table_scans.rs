//! Lets a frame of a table see later writes to it, as in Spark.
//!
//! A source is a fixed list of files. When a table's folder changes, each live source of it is marked, and a plan that
//! holds one gets a new listing in its place before it runs. A frame of a path keeps its files, also as in Spark.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use firesteel_logical::{Logical, Node, Source};
use firesteel_operators::Runtime;
use firesteel_sources::Open;
use firesteel_types::{Result, Settings, descend};
use parking_lot::Mutex;

/// By the address of the source, which a weak reference keeps from being used again.
#[derive(Default)]
pub(crate) struct TableScans(Mutex<HashMap<usize, Scan>>);

#[derive(Clone)]
struct Scan {
    source: Weak<dyn Source>,
    request: Arc<Open>,
    settings: Arc<Settings>,
    is_stale: bool,
}

fn address(source: &Arc<dyn Source>) -> usize {
    Arc::as_ptr(source).addr()
}

impl TableScans {
    pub fn open(&self, request: Open, settings: &Arc<Settings>, runtime: &Runtime) -> Result<Arc<dyn Source>> {
        let source = firesteel_sources::open(&request, settings, runtime)?;
        let scan = Scan {
            source: Arc::downgrade(&source),
            request: Arc::new(request),
            settings: settings.clone(),
            is_stale: false,
        };
        let mut scans = self.0.lock();
        scans.retain(|_, scan| scan.source.strong_count() > 0);
        scans.insert(address(&source), scan);
        Ok(source)
    }

    pub fn invalidate(&self, path: &Path) {
        for scan in self.0.lock().values_mut() {
            scan.is_stale |=
                scan.request.paths.iter().any(|folder| path.starts_with(folder) || Path::new(folder).starts_with(path));
        }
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
        let stale = |source| self.0.lock().get(&address(source)).filter(|scan| scan.is_stale).cloned();
        let fresh = match plan.node() {
            Node::Scan { source, fields } if let Some(scan) = stale(source) => {
                let source = firesteel_sources::open(&scan.request, &scan.settings, runtime)?;
                Logical::new(Node::Scan { source, fields: fields.clone() }, Vec::new())
            }
            _ => plan.with_inputs(descend(|| {
                plan.inputs().iter().map(|input| self.relist(input, runtime, done)).collect::<Result<_>>()
            })?),
        };
        done.insert(plan.address(), fresh.clone());
        Ok(fresh)
    }
}
