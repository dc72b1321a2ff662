//! Opens files as a source: lists them, finds their partitions and settles their schema.

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use firesteel_functions_structured::Options;
use firesteel_logical::Source;
use firesteel_operators::{Runtime, Table};
use firesteel_types::{Field, Result, Settings, bail, error};

use foldhash::HashSet;

use crate::files::{Files, Tolerance};
use crate::format::{check_names, check_types, format_of};
use crate::listing::{Listing, expand, local_path};
use crate::partitions::{Partitioning, keep_visible};

#[derive(Clone, Debug, Default)]
pub struct Open {
    pub format: String,
    /// Paths, `file:` URLs or globs. The option `path` is one more.
    pub paths: Vec<String>,
    pub options: Vec<(String, String)>,
    pub schema: Option<Vec<Field>>,
    /// Whether these are a table's files, so that a folder that is not there yet is empty.
    pub is_table: bool,
}

/// Blocks while it lists files and infers a schema. Partition columns come last.
pub fn open(request: &Open, settings: &Settings, runtime: &Runtime) -> Result<Arc<dyn Source>> {
    let options = Options::new(&request.options);
    let (format, listing) = (format_of(&request.format, &options, settings)?, Listing::new(&options, &settings.zone)?);
    let named =
        options.get("path").filter(|path| !request.is_table && !request.paths.iter().any(|known| known == path));
    let patterns: Vec<PathBuf> =
        request.paths.iter().map(String::as_str).chain(named).map(local_path).collect::<Result<_>>()?;
    let (mut roots, mut files) = (Vec::new(), Vec::new());
    for pattern in patterns.iter().filter(|pattern| !request.is_table || pattern.exists()) {
        roots.extend(expand(pattern)?);
    }
    roots.iter().try_for_each(|root| listing.add(root.clone(), 0, &mut files))?;
    let tolerance = Tolerance::new(&options, settings)?;

    let given = request.schema.as_deref().filter(|fields| !fields.is_empty() || request.is_table);
    let partitioning = match listing.recursive {
        true => Partitioning::default(),
        false => {
            let bases = bases(&roots, &options)?;
            keep_visible(&mut files, &roots, &bases)?;
            Partitioning::discover(&files, &bases, given.unwrap_or_default(), settings)?
        }
    };
    let stored = match given {
        Some(fields) => fields.to_vec(),
        None => tolerance.infer(format.as_ref(), &files, runtime.cores())?.ok_or_else(|| {
            error!(
                Analysis,
                "UNABLE_TO_INFER_SCHEMA",
                "Unable to infer schema for {}: there are no files to tell it. Give a schema.",
                format.name()
            )
        })?,
    };
    check_names(&stored, settings)?;
    let is_partition =
        |field: &Field| partitioning.fields.iter().any(|other| settings.names_match(&field.name, &other.name));
    let relaxed = |field: &Field| Field {
        data_type: field.data_type.without_length_limits().as_nullable(),
        nullable: true,
        ..field.without_length_limits()
    };
    let stored: Arc<[Field]> = stored.iter().filter(|field| !is_partition(field)).map(relaxed).collect();
    if !(request.is_table && files.is_empty()) {
        check_types(format.as_ref(), &stored)?;
    }
    let fields: Vec<Field> = stored.iter().cloned().chain(partitioning.fields.iter().map(relaxed)).collect();
    let identity = (format.name(), &options, &files, &fields, settings.zone.name(), settings.case_sensitive);
    Ok(Arc::new(Table(Arc::new(Files {
        identity: foldhash::quality::FixedState::default().hash_one(identity),
        split_bytes: split_bytes(settings),
        cores: runtime.cores(),
        samples: fields.iter().map(|_| OnceLock::new()).collect(),
        layout: OnceLock::new(),
        statistics: OnceLock::new(),
        partition_values: partitioning.values,
        roots: patterns,
        tolerance,
        format,
        files,
        stored,
        fields,
    }))))
}

/// The folders from which partition columns are counted.
fn bases(roots: &[PathBuf], options: &Options) -> Result<HashSet<PathBuf>> {
    let Some(base) = options.get("basePath").map(local_path).transpose()? else {
        return Ok(roots
            .iter()
            .map(|root| if root.is_dir() { root } else { root.parent().unwrap_or(root) }.into())
            .collect());
    };
    if let Some(outside) = roots.iter().find(|root| !root.starts_with(&base)) {
        bail!(
            IllegalArgument,
            "INVALID_OPTIONS.BASE_PATH",
            "{} is not under the `basePath` {}.",
            outside.display(),
            base.display()
        );
    }
    Ok(HashSet::from_iter([base]))
}

fn split_bytes(settings: &Settings) -> u64 {
    let text = settings.get("spark.sql.files.maxPartitionBytes").unwrap_or_default().trim().to_lowercase();
    let text = text.trim_end_matches('b');
    let shift = "kmgt".find(text.chars().last().unwrap_or('0')).map_or(0, |unit| 10 * (unit + 1));
    text.trim_end_matches(char::is_alphabetic)
        .parse::<u64>()
        .map_or(128 << 20, |count| count.saturating_mul(1 << shift).max(1))
}
