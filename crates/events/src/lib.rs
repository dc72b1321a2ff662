//! What an engine has done and is doing, as one stream of events.
//!
//! Folding the events gives a [`History`], which is all that the web page, the REST API and the metrics show. So a log
//! of the events gives the same views later. Nothing here knows how a query runs.

mod findings;
mod history;
mod log;
mod records;
mod stream;
mod text;

pub use findings::{Finding, findings};
pub use history::History;
pub use log::read_log;
pub use records::*;
pub use stream::{Events, Trace};

/// Microseconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}
