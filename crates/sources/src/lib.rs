//! Files of Spark's built-in formats: [`open`] makes a source of them, and [`write()`] writes a plan.
//!
//! A source is a fixed list of files. Nothing here knows of catalogs, sessions or the protocol.

mod avro;
mod batches;
mod binary;
mod calendars;
mod file_reader;
mod files;
mod format;
mod layout;
mod listing;
mod open;
mod orc;
mod parquet;
mod partitions;
mod sequence;
mod sink_log;
mod strings;
mod text;
mod write;

pub use file_reader::{file_url, is_metadata_field};
pub use files::{FILES, FileSet, TableFile, roots_of, unpack_files};
pub use firesteel_operators::Bounds;
pub use format::{ColumnSummary, format_name, in_parallel, read_values};
pub use listing::{expand, is_hidden, settled_list};
pub use open::{Buckets, Open, list_files, open, open_files};
pub use parquet::FIELD_ID_KEY;
pub use partitions::{parse_partition_folder, partition_folder, partition_value};
pub use text::HIVE_TEXT;
pub use write::{Save, SaveMode, WRITE_FILES, Written, WrittenFile, run_to_end, unpack_write, write, write_files};
