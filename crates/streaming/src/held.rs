//! Rows that the driver holds, as a source: a memory sink's table, or a batch that is handed on as a DataFrame.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use firesteel_expr::ColumnId;
use firesteel_logical::{Source, Statistics};
use firesteel_operators::{BatchReader, Readers, Runtime, Scannable, Splits, Spool, Table};
use firesteel_types::{Field, Result};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

/// Each scan sees the rows as they are when it starts.
pub struct HeldRows {
    fields: Vec<Field>,
    rows: Mutex<Vec<Spool>>,
    identity: AtomicU64,
}

impl HeldRows {
    pub fn new(fields: Vec<Field>, rows: Spool) -> Arc<Self> {
        Arc::new(Self { fields, rows: Mutex::new(vec![rows]), identity: ColumnId::fresh().0.into() })
    }

    pub fn source(self: &Arc<Self>) -> Arc<dyn Source> {
        Arc::new(Table(self.clone()))
    }

    pub fn add(&self, rows: Spool, replaces: bool) {
        let mut held = self.rows.lock();
        if replaces {
            held.clear();
        }
        held.extend((rows.rows > 0).then_some(rows));
        self.identity.store(ColumnId::fresh().0, Relaxed);
    }
}

impl std::fmt::Debug for HeldRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Source for HeldRows {
    fn describe(&self) -> String {
        "rows of a stream".into()
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        self.identity.load(Relaxed)
    }

    fn statistics(&self) -> Statistics {
        Statistics { rows: self.rows.lock().iter().map(|spool| spool.rows as f64).sum(), columns: Vec::new() }
    }
}

impl Scannable for HeldRows {
    fn splits(self: Arc<Self>, _: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(Arc::new(Snapshot {
            rows: Spool::chain(self.rows.lock().clone()),
            fields: (0..self.fields.len()).collect(),
        }))
    }
}

struct Snapshot {
    rows: Spool,
    fields: Arc<[usize]>,
}

impl Splits for Snapshot {
    fn groups(&self) -> Vec<usize> {
        vec![1]
    }

    fn rows(&self) -> usize {
        self.rows.rows
    }

    fn open(self: Arc<Self>, _: usize) -> Readers {
        self.rows.clone().stream().map_ok(move |batch| BatchReader::of(batch, self.fields.clone())).boxed()
    }
}
