//! Lets a join's table outlive its query, for a stream that joins every batch with the same rows.

use std::sync::{Arc, LazyLock, Weak};

use firesteel_expr::Expr;
use firesteel_logical::{Fingerprint, Logical, Named, Node};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::table::JoinTable;

/// Empty until a join has built its table.
pub(super) type Slot = Arc<Mutex<Option<Arc<JoinTable>>>>;

/// By the keys, and by whether each one's nulls match.
type Slots = Mutex<HashMap<(Fingerprint, Vec<bool>), Slot>>;

/// By the identity of the source.
static KEPT: LazyLock<Mutex<HashMap<u64, Weak<Slots>>>> = LazyLock::new(Mutex::default);

/// While it lives, joins in this process that build on one source keep their tables, and use them again.
pub struct KeptTables {
    _slots: Arc<Slots>,
}

fn identity_of(scan: &Logical) -> Option<u64> {
    if let Node::Scan { source, .. } = scan.node() { Some(source.identity()) } else { None }
}

impl KeptTables {
    pub fn of(scan: &Logical) -> Self {
        let (slots, mut kept) = (Arc::default(), KEPT.lock());
        kept.retain(|_, slots| slots.strong_count() > 0);
        kept.extend(identity_of(scan).map(|identity| (identity, Arc::downgrade(&slots))));
        Self { _slots: slots }
    }
}

/// A kept table holds all of the scan's rows and columns, whatever the query that builds it needs.
pub(super) fn slot_for(scan: &Logical, keys: &[Expr], nulls_match: &[bool]) -> Option<Slot> {
    let identity = identity_of(scan)?;
    let slots = KEPT.lock().get(&identity)?.upgrade()?;
    let keyed = scan.clone().under(Node::Project(keys.iter().cloned().map(Named::fresh).collect()));
    Some(slots.lock().entry((keyed.fingerprint(), nulls_match.into())).or_default().clone())
}
