//! The rows that an expression is evaluated on.
//!
//! A frame is a batch, or a choice of another frame's rows. A choice gathers a column only when it
//! is asked for, so `CASE` and lambdas pay for just the columns that they read.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

use arrow::array::{ArrayRef, UInt32Array};
use firesteel_types::{Result, internal};
use foldhash::{HashMap, HashSet};

use crate::{ColumnId, Expr, Vector};

/// The partition being computed, and what volatile functions keep from one of its batches to the next.
#[derive(Debug, Default)]
pub struct Partition {
    pub index: usize,
    states: Mutex<HashMap<ColumnId, Box<dyn Any + Send>>>,
}

impl Partition {
    pub fn new(index: usize) -> Self {
        Self { index, states: Mutex::default() }
    }

    /// Lends the state under `key`, which a function takes fresh when it is bound.
    pub fn with_state<S: Any + Send, R>(
        &self,
        key: ColumnId,
        start: impl FnOnce() -> S,
        work: impl FnOnce(&mut S) -> R,
    ) -> R {
        let mut states = self.states.lock().unwrap_or_else(PoisonError::into_inner);
        let mut state = states.remove(&key).and_then(|kept| kept.downcast().ok()).unwrap_or_else(|| Box::new(start()));
        let result = work(&mut state);
        states.insert(key, state);
        result
    }
}

enum Rows<'a> {
    Batch { columns: &'a [ArrayRef], positions: &'a HashMap<ColumnId, usize> },
    Chosen { parent: &'a Frame<'a>, indices: UInt32Array },
}

pub struct Frame<'a> {
    source: Rows<'a>,
    rows: usize,
    gathered: RefCell<HashMap<ColumnId, ArrayRef>>,
    /// The expressions that occur more than once, whose values `memo` keeps.
    pub(crate) shared: &'a HashSet<Expr>,
    pub(crate) memo: RefCell<HashMap<Expr, Vector>>,
    pub partition: &'a Partition,
    /// Set while a failed call is tried again, with each operand evaluated only where the earlier ones are not null.
    pub(crate) sparing: bool,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(
        columns: &'a [ArrayRef],
        rows: usize,
        positions: &'a HashMap<ColumnId, usize>,
        shared: &'a HashSet<Expr>,
        partition: &'a Partition,
    ) -> Self {
        let source = Rows::Batch { columns, positions };
        Self { source, rows, gathered: RefCell::default(), shared, memo: RefCell::default(), partition, sparing: false }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// These rows, in this order; one may repeat.
    pub fn choose(&'a self, indices: UInt32Array) -> Frame<'a> {
        Frame {
            rows: indices.len(),
            source: Rows::Chosen { parent: self, indices },
            gathered: RefCell::default(),
            shared: self.shared,
            memo: RefCell::default(),
            partition: self.partition,
            sparing: self.sparing,
        }
    }

    /// Gives a lambda's parameter its values, before anything is evaluated on this frame.
    pub fn bind(&self, parameter: ColumnId, values: ArrayRef) {
        self.gathered.borrow_mut().insert(parameter, values);
    }

    pub(crate) fn column(&self, id: ColumnId) -> Result<ArrayRef> {
        if let Some(column) = self.gathered.borrow().get(&id) {
            return Ok(column.clone());
        }
        match &self.source {
            Rows::Batch { columns, positions } => {
                let column = positions.get(&id).and_then(|position| columns.get(*position));
                column.cloned().ok_or_else(|| internal!("Column {id} is not in its operator's input."))
            }
            Rows::Chosen { parent, indices } => {
                let column = arrow::compute::take(&parent.column(id)?, indices, None)?;
                self.bind(id, column.clone());
                Ok(column)
            }
        }
    }
}
