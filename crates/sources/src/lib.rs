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

pub use file_reader::file_url;
pub use files::{FILES, FileSet, TableFile, roots_of, unpack_files};
pub use format::{ColumnSummary, format_name, in_parallel};
pub use listing::{is_hidden, settled_list};
pub use open::{Buckets, Open, list_files, open, open_files};
pub use parquet::FIELD_ID_KEY;
pub use partitions::{parse_partition_folder, partition_folder, partition_value};
pub use text::HIVE_TEXT;
pub use write::{Save, SaveMode, WRITE_FILES, Written, WrittenFile, run_to_end, unpack_write, write, write_files};

/// The absolute path that a user's path or `file:` URL names.
pub fn local_path(text: &str) -> firesteel_types::Result<std::path::PathBuf> {
    let location = firesteel_storage::Location::parse(text, &firesteel_types::Settings::default())?;
    location
        .as_local()
        .map(Into::into)
        .ok_or_else(|| firesteel_types::unsupported!("tables in {}", location.store_url()))
}
