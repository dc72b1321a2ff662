//! Files of Spark's built-in formats on local disk: [`open`] makes a source of them, and [`write()`] writes a plan.
//!
//! A source is a fixed list of files. Nothing here knows of tables, sessions or the protocol.

mod avro;
mod batches;
mod binary;
mod files;
mod format;
mod listing;
mod open;
mod orc;
mod parquet;
mod partitions;
mod strings;
mod text;
mod write;

pub use files::roots_of;
pub use format::format_name;
pub use listing::local_path;
pub use open::{Open, open};
pub use partitions::{parse_partition_folder, partition_folder};
pub use write::{Save, SaveMode, Written, write};
