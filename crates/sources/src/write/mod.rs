//! Writes a plan's rows as files. Each partition is a task that writes into a hidden folder, and only when all
//! have finished do the files take their place.

mod staging;
mod task;

use std::sync::Arc;

use firesteel_functions_structured::Options;
use firesteel_logical::Logical;
use firesteel_operators::{Observation, Partitions, Runtime};
use firesteel_types::{DataType, Field, Result, Settings, bail, error};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::format::{check_names, check_types, format_of};
use crate::listing::local_path;
use staging::{Replace, Staging};
use task::{Job, Task};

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
    /// One for each of the plan's columns.
    pub fields: Vec<Field>,
    pub partition_by: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Written {
    pub rows: usize,
    pub observations: Vec<Observation>,
}

/// Writes an optimized plan. If it fails or is dropped, the folder stays as it was.
pub async fn write(plan: &Logical, save: &Save, settings: &Settings, runtime: &Arc<Runtime>) -> Result<Written> {
    if save.format.eq_ignore_ascii_case("noop") {
        let prepared = runtime.prepare(plan, Partitions::Any)?;
        let counts = prepared
            .for_each(|_, batches| batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())))
            .await?;
        return Ok(Written { rows: counts.iter().sum(), observations: prepared.observations.take() });
    }
    let (options, folder) = (Options::new(&save.options), local_path(&save.path)?);
    let format = format_of(&save.format, &options, settings)?;
    check_names(&save.fields, settings)?;
    let keys: Vec<usize> =
        save.partition_by.iter().map(|name| partition_column(&save.fields, name, settings)).collect::<Result<_>>()?;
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
    let overwrite_mode =
        options.get("partitionOverwriteMode").or(settings.get("spark.sql.sources.partitionOverwriteMode"));
    let replace = match save.mode {
        SaveMode::ErrorIfExists if folder.exists() => {
            bail!(
                Analysis,
                "PATH_ALREADY_EXISTS",
                "Path file:{} already exists. Set the mode to \"overwrite\" to replace it.",
                folder.display()
            )
        }
        SaveMode::Ignore if folder.exists() => return Ok(Written::default()),
        SaveMode::Overwrite
            if !keys.is_empty() && overwrite_mode.is_some_and(|mode| mode.eq_ignore_ascii_case("dynamic")) =>
        {
            Replace::Partitions
        }
        SaveMode::Overwrite => Replace::Everything,
        _ => Replace::Nothing,
    };
    let most_rows =
        options.number::<i64>("maxRecordsPerFile")?.or(settings.number("spark.sql.files.maxRecordsPerFile"));
    let prepared = runtime.prepare(plan, Partitions::Observed)?;
    let job = Arc::new(Job {
        staging: Staging::begin(folder, replace)?,
        keys: keys.iter().map(|key| (*key, save.fields[*key].clone())).collect(),
        most_rows: most_rows.filter(|rows| *rows > 0).map_or(usize::MAX, |rows| rows as usize),
        zone: settings.zone.clone(),
        runtime: runtime.clone(),
        format,
        suffix,
        stored,
        fields,
    });
    let tasks = job.clone();
    let counts = prepared.for_each(move |partition, batches| Task::run(tasks.clone(), partition, batches)).await;
    let rows = counts.inspect_err(|_| job.staging.discard())?.iter().sum();
    job.staging.commit()?;
    Ok(Written { rows, observations: prepared.observations.take() })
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
