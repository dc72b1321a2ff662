//! Writes a plan's rows as files.
//!
//! Each partition is a task that may run anywhere, and more than once. Its result rows name the files that it wrote,
//! and only those that a finished plan names are committed.

mod commit;
mod journal;
mod task;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use firesteel_expr::Column;
use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Node};
use firesteel_operators::{Observation, Runtime};
use firesteel_storage::{HadoopSettings, Location};
use firesteel_types::{DataType, Field, Result, Settings, Value, bail, error};
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::format::{ColumnSummary, check_names, check_types, format_of};
use commit::{Replace, Staging};
pub(crate) use journal::{COMMITS, finish_commits};
use task::{Job, WriteFiles};
pub use task::{WRITE_FILES, unpack_write};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SaveMode {
    #[default]
    ErrorIfExists,
    Append,
    Overwrite,
    Ignore,
}

#[derive(Clone, Debug, Default)]
pub struct Save {
    /// A file format, or `noop` to compute the rows and drop them.
    pub format: String,
    pub path: String,
    pub options: Vec<(String, String)>,
    pub mode: SaveMode,
    /// One for each of the plan's columns, but for a bucket's.
    pub fields: Vec<Field>,
    pub partition_by: Vec<String>,
    /// Whether the plan has one more column, an `INT` with each row's bucket.
    pub is_bucketed: bool,
    /// The partitions' folders that an overwrite is confined to.
    pub replaced: Option<Vec<Location>>,
}

#[derive(Clone, Debug, Default)]
pub struct Written {
    pub rows: usize,
    pub observations: Vec<Observation>,
    pub files: Vec<WrittenFile>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WrittenFile {
    /// Within the folder that was written to.
    pub path: String,
    pub length: u64,
    pub rows: usize,
    /// One for each partition column.
    pub partition: Vec<Value>,
    /// Of a Parquet file that needs no commit, one for each stored column.
    pub columns: Vec<ColumnSummary>,
    /// Its name while it waits for its commit.
    staged: String,
}

/// Writes an optimized plan, and commits its files. If it fails or is dropped, the folder stays as it was.
pub async fn write(plan: &Logical, save: &Save, settings: &Settings, runtime: &Arc<Runtime>) -> Result<Written> {
    if save.format.eq_ignore_ascii_case("noop") {
        return run(None, plan, runtime).await;
    }
    let (mut job, options) = (job_for(save, settings)?, Options::new(&save.options));
    let overwrite_mode =
        options.get("partitionOverwriteMode").or(settings.get("spark.sql.sources.partitionOverwriteMode"));
    let is_dynamic = !job.keys.is_empty() && overwrite_mode.is_some_and(|mode| mode.eq_ignore_ascii_case("dynamic"));
    let replace = match (save.mode, &save.replaced) {
        (SaveMode::ErrorIfExists, _) if job.folder.exists()? => bail!(
            Analysis,
            "PATH_ALREADY_EXISTS",
            "Path {} already exists. Set the mode to \"overwrite\" to replace it.",
            job.folder.url()
        ),
        (SaveMode::Ignore, _) if job.folder.exists()? => return Ok(Written::default()),
        (SaveMode::Overwrite, Some(folders)) => Replace::Folders(folders.clone()),
        (SaveMode::Overwrite, None) if is_dynamic => Replace::Written,
        (SaveMode::Overwrite, None) => Replace::Everything,
        _ => Replace::Nothing,
    };
    let staging = Staging::begin(job.folder.clone(), &job.id, replace)?;
    job.staging = Some(staging.root.clone());
    let written = run(Some(job), plan, runtime).await?;
    staging.commit(&written.files).map(|()| written)
}

/// Writes an optimized plan under names that are never used again, for a caller whose own log says which files count.
/// The mode is not looked at, and a task that fails may leave files behind.
pub async fn write_files(plan: &Logical, save: &Save, settings: &Settings, runtime: &Arc<Runtime>) -> Result<Written> {
    run(Some(job_for(save, settings)?), plan, runtime).await
}

/// All the rows of an optimized plan that gives few, and what it observed.
pub async fn run_to_end(plan: &Logical, runtime: &Arc<Runtime>) -> Result<(Vec<RecordBatch>, Vec<Observation>)> {
    let execution = runtime.execute(plan)?;
    let observations = execution.observations.clone();
    Ok((execution.try_collect().await?, observations.take()))
}

/// With no job, the rows are only counted.
async fn run(job: Option<Job>, plan: &Logical, runtime: &Arc<Runtime>) -> Result<Written> {
    let (routine, columns) = (WriteFiles::routine(job, runtime)?, vec![Column::fresh(DataType::Binary, false)]);
    let (batches, observations) =
        run_to_end(&plan.clone().under(Node::MapPartitions { routine, columns }), runtime).await?;
    let packed = batches.iter().flat_map(|batch| batch.column(0).as_binary_view().iter().flatten());
    let mut files: Vec<WrittenFile> = packed.map(firesteel_expr::unpack).try_collect()?;
    let rows = files.iter().map(|file| file.rows).sum();
    files.retain(|file| !file.path.is_empty());
    Ok(Written { rows, observations, files })
}

fn job_for(save: &Save, settings: &Settings) -> Result<Job> {
    let options = Options::new(&save.options);
    let folder = Location::parse_with(&save.path, &HadoopSettings::of(settings, &save.options)?)?;
    let format = format_of(&save.format, &options, settings)?;
    check_names(&save.fields, settings)?;
    let keys: Vec<usize> =
        save.partition_by.iter().map(|name| partition_column(&save.fields, name, settings)).try_collect()?;
    check_names(&keys.iter().map(|key| save.fields[*key].clone()).collect_vec(), settings)?;
    let (stored, fields): (Vec<usize>, Vec<Field>) =
        save.fields.iter().cloned().enumerate().filter(|(index, _)| !keys.contains(index)).unzip();
    match (fields.is_empty(), keys.is_empty()) {
        (true, true) => {
            bail!(Analysis, "EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE", "A file needs at least one column.")
        }
        (true, false) => bail!(
            Analysis,
            "ALL_PARTITION_COLUMNS_NOT_ALLOWED",
            "At least one column must be left out of `partitionBy`."
        ),
        _ => check_types(format.as_ref(), &fields)?,
    }
    let suffix = format.suffix()?;
    // Refuses what the format cannot write even when there turn out to be no rows.
    format.writer(Box::new(std::io::sink()), &fields)?;
    let most_rows =
        options.number::<i64>("maxRecordsPerFile")?.or(settings.number("spark.sql.files.maxRecordsPerFile"));
    Ok(Job {
        id: uuid::Uuid::new_v4().to_string(),
        format: save.format.clone(),
        options: save.options.clone(),
        settings: settings.clone(),
        staging: None,
        keys: keys.iter().map(|key| (*key, save.fields[*key].clone())).collect(),
        bucket: save.is_bucketed.then_some(save.fields.len()),
        most_rows: most_rows.filter(|rows| *rows > 0).map_or(usize::MAX, |rows| rows as usize),
        folder,
        suffix,
        stored,
        fields,
    })
}

fn partition_column(fields: &[Field], name: &str, settings: &Settings) -> Result<usize> {
    let found = fields.iter().find_position(|field| settings.names_match(&field.name, name));
    let (index, field) = found.ok_or_else(|| {
        error!(Analysis, "PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA", "There is no column `{name}` to partition by.")
    })?;
    if field.data_type.is_nested()
        || matches!(field.data_type, DataType::Null | DataType::Variant | DataType::CalendarInterval)
    {
        bail!(
            Analysis,
            "INVALID_PARTITION_COLUMN_DATA_TYPE",
            "A column of type {} cannot be a partition column.",
            field.data_type.sql()
        );
    }
    Ok(index)
}
