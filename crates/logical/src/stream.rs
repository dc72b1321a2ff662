//! What a streaming query's plan has beyond a batch query's: sources with no end, and steps that keep state.
//!
//! These only mark their places. Starting the query puts runnable nodes there, so no marker is ever run or packed.

use std::any::Any;
use std::sync::Arc;

use firesteel_types::{Field, descend, internal};
use futures::StreamExt;

use crate::{Logical, Node, Routine, RoutineBatches, Source, Statistics};

/// A source as `readStream` described it. Each query that reads it opens it anew.
pub struct Unbounded {
    /// In lower case.
    pub format: String,
    pub path: Option<String>,
    pub options: Vec<(String, String)>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub enum StreamStep {
    /// A [`Node::Call`] that gives its one argument, which is then an event time. The delay is in milliseconds.
    Watermark { delay: i64 },
    /// A [`Node::MapPartitions`] that keeps the first row for each value of the columns at these places.
    Deduplicate { keys: Vec<usize>, within_watermark: bool },
    /// A [`Node::MapPartitions`] over the keys and then the columns of a group's rows. A second input, of the same
    /// form, has the rows that the state starts from.
    Keyed(KeyedFunction),
}

/// A user's function with state for each key.
#[derive(Clone, Debug)]
pub struct KeyedFunction {
    /// Takes the keys, the rows and the initial rows as arrays, the stored key, the state and the call's setting.
    /// Gives a row of results, or else a stored key with its state and the time when that is next due.
    pub routine: Arc<dyn Routine>,
    pub key_count: usize,
    pub clock: Clock,
    /// Whether its results are final, and not updates of earlier ones.
    pub appends: bool,
    /// The result that is an event time.
    pub event_time: Option<usize>,
}

/// What timers go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Clock {
    None,
    ProcessingTime,
    EventTime,
}

impl Node {
    pub fn as_unbounded(&self) -> Option<&Unbounded> {
        let Self::Scan { source, .. } = self else { return None };
        (source.as_ref() as &dyn Any).downcast_ref()
    }

    pub fn as_stream_step(&self) -> Option<&StreamStep> {
        let (Self::Call { routine, .. } | Self::MapPartitions { routine, .. }) = self else { return None };
        (routine.as_ref() as &dyn Any).downcast_ref()
    }
}

impl Logical {
    pub fn is_stream(&self) -> bool {
        *self.derived().is_stream.get_or_init(|| {
            self.node().as_unbounded().is_some() || descend(|| self.inputs().iter().any(Logical::is_stream))
        })
    }
}

/// Options may hold secrets.
impl std::fmt::Debug for Unbounded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Source for Unbounded {
    fn describe(&self) -> String {
        format!("stream of {}", self.format)
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    /// So large that a join holds its other side, and that keeps the planned query right for batches of any size.
    fn statistics(&self) -> Statistics {
        Statistics { rows: 1e12, columns: Vec::new() }
    }
}

impl Routine for StreamStep {
    fn name(&self) -> &str {
        match self {
            Self::Watermark { .. } => "watermark",
            Self::Deduplicate { .. } => "deduplicate",
            Self::Keyed(function) => function.routine.name(),
        }
    }

    fn identity(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn run(&self, _: RoutineBatches, _: usize) -> RoutineBatches {
        futures::stream::iter([Err(internal!("`{}` ran outside a streaming query.", self.name()))]).boxed()
    }
}
