//! What the operators for grouping and windows ask of a function.
//!
//! An accumulator serves many groups at once. Its state travels as plain columns, so it can be
//! partitioned, spilled and merged like any other rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use firesteel_expr::{Expr, Kernel};
use firesteel_types::{Result, internal};

/// The group of each row.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    pub ids: &'a [u32],
    /// How many groups there are so far. Every id is below it.
    pub count: usize,
}

pub trait Accumulator: Send + Sync {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()>;

    /// Takes in what [`Accumulator::state`] gave for rows that come after those seen so far.
    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()>;

    /// Columns with a row for each of `count` groups.
    fn state(self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>>;

    fn finish(self: Box<Self>, count: usize) -> Result<ArrayRef>;

    fn bytes(&self) -> usize;

    /// The result for each frame, if there is a faster way than to treat each as a group.
    /// Neither end of a frame comes before the same end of the frame before it. If group 0 has been given rows,
    /// the frames all start at 0, and those rows come before them.
    fn slide(&self, _args: &[ArrayRef], _frames: &[Range<u32>]) -> Option<Result<ArrayRef>> {
        None
    }
}

/// What a [`Kernel::Aggregate`] holds.
pub struct Aggregate {
    start: Box<dyn Fn() -> Box<dyn Accumulator> + Send + Sync>,
    /// Whether the result depends on the order of the rows, if only by rounding.
    pub ordered: bool,
    /// Whether it wants each value once, as if called with `DISTINCT`.
    pub distinct: bool,
}

impl Aggregate {
    pub fn new<A: Accumulator + 'static>(start: impl Fn() -> A + Send + Sync + 'static) -> Self {
        Self { start: Box::new(move || Box::new(start())), ordered: false, distinct: false }
    }

    #[must_use]
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    pub fn start(&self) -> Box<dyn Accumulator> {
        (self.start)()
    }

    pub fn of(call: &Expr) -> Result<Arc<Self>> {
        match call.as_function().map(|function| &function.kernel) {
            Some(Kernel::Aggregate(inside)) => inside.clone().downcast().ok(),
            _ => None,
        }
        .ok_or_else(|| internal!("{call} is no aggregate."))
    }
}

/// Whole window partitions, one after another, each in its order.
pub struct WindowRows<'a> {
    pub rows: usize,
    /// Where each partition starts, then where the last ends.
    pub partitions: &'a [u32],
    /// Likewise for each run of rows that tie.
    pub peers: &'a [u32],
    /// When the rows are a piece of one partition, what lies outside them.
    pub outside: Outside,
    /// Each row's frame.
    pub frames: &'a dyn Fn() -> Result<Vec<Range<u32>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outside {
    pub rows_before: u64,
    /// Runs of rows that tie.
    pub runs_before: u64,
    pub rows_after: u64,
}

type WindowKernel = dyn Fn(&[ArrayRef], &WindowRows) -> Result<ArrayRef> + Send + Sync;

/// What a [`Kernel::Window`] holds.
pub struct WindowFunction {
    pub kernel: Box<WindowKernel>,
    /// How many rows away it looks, beyond a row's peers, if there is a limit.
    pub reach: Option<usize>,
    pub uses_peers: bool,
}

impl WindowFunction {
    pub fn of(call: &Expr) -> Option<Arc<Self>> {
        match &call.as_function()?.kernel {
            Kernel::Window(inside) => inside.clone().downcast().ok(),
            _ => None,
        }
    }
}
