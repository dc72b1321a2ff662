//! The operators that only streams have.

use std::sync::Arc;

use crate::{Expr, Grouped, PythonFunction};

#[derive(Clone, Debug)]
pub enum StreamOperator {
    /// The delay is an interval, as text.
    Watermark { column: String, delay: String },
    /// By these columns, or by all.
    DropDuplicatesWithinWatermark(Option<Vec<String>>),
    /// `applyInPandasWithState` and `transformWithState`.
    WithState(WithState),
}

/// The modes are spelled as the user gave them.
#[derive(Clone, Debug)]
pub struct WithState {
    pub keys: Vec<Expr>,
    pub function: Arc<PythonFunction>,
    pub output_mode: String,
    pub time_mode: String,
    /// The result that is an event time.
    pub event_time: Option<String>,
    /// The rows that the state starts from.
    pub initial: Option<Grouped>,
}
