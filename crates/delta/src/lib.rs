//! Delta Lake's log: snapshots, commits and history.
//!
//! A table is the files that its log has added and not removed. `deltalake` replays a log from its checkpoints, and
//! writes them. A commit is the next numbered file of the log, put there only if nobody else's is. Nothing here reads
//! or writes a row.

mod actions;
mod commit;
mod deletion_vector;
mod file_set;
mod history;
mod library;
mod protocol;
mod snapshot;

pub use actions::{Add, Metadata};
pub use commit::{CONFLICT, Transaction};
pub use history::{Commit, added_between, history, vacuum, version_at};
pub use protocol::CONSTRAINT_PREFIX;
pub use snapshot::Snapshot;

fn now_millis() -> i64 {
    firesteel_expr::calendar::now() / 1000
}
