//! The public Rust API: an [`Engine`] has [`Session`]s, which make [`Frame`]s, whose work runs under a [`Job`].
//!
//! ```
//! let session = firesteel::Engine::new([])?.session();
//! for batch in session.sql("SELECT sum(id) FROM range(10)")?.execute()? {
//!     assert_eq!(batch?.num_rows(), 1);
//! }
//! # Ok::<(), firesteel::Error>(())
//! ```
//!
//! Calls block, and the work runs on the engine's own threads. Nothing here knows of Spark Connect.

mod cache;
mod checkpoint;
mod cluster;
mod delta;
mod drain;
mod engine;
mod explain;
mod file_system;
mod files;
mod frame;
pub mod graph;
mod job;
mod listing;
mod managed;
pub mod ml;
mod monitor;
mod pools;
mod python;
mod render;
mod schema;
mod scope;
mod session;
mod statement;
mod stored;
pub mod stream;
mod table_scans;
mod text_records;
mod unpack;
mod view_schema;

pub use cluster::{Master, run_executor};
pub use drain::Admission;
pub use engine::Engine;
pub use file_system::FileCall;
pub use files::Write;
pub use firesteel_blocks::StorageLevel;
pub use firesteel_cluster::{Connection, Secret, connect_client};
pub use firesteel_events::Label;
pub use firesteel_managers::{Launch, NAME_VARIABLE, SECRET_VARIABLE, Script, Work};
pub use firesteel_operators::{Observation, io_runtime};
pub use firesteel_sources::SaveMode;
pub use firesteel_types::{DataType, Error, ErrorClass, Field, Result};
pub use frame::{Batches, Frame};
pub use job::{Job, contain_panic};
pub use listing::{DatabaseInfo, FunctionInfo, TableInfo, TableKind, matches_pattern};
pub use monitor::{redacted, serve_history};
pub use schema::{comment_of, schema_ddl, schema_tree};
pub use session::{FrameLookup, Session};

/// The version of Spark whose behaviour is the standard.
pub const SPARK_VERSION: &str = "4.3.0";

/// The name of the one catalog.
pub const CATALOG: &str = "spark_catalog";

/// The database in which all sessions of an engine share temporary views.
pub const GLOBAL_VIEWS: &str = "global_temp";

/// A thread with this much stack can drop the deepest plan. Only what is used takes memory.
pub const STACK_BYTES: usize = 256 << 20;
