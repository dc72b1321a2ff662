//! Opens files as a source: lists them, finds their partitions and settles their schema.

use std::path::Path;
use std::sync::Arc;

use firesteel_functions_structured::Options;
use firesteel_logical::Source;
use firesteel_operators::Runtime;
use firesteel_storage::{Entry, HadoopSettings, Location};
use firesteel_types::{Field, Result, Settings, bail};
use foldhash::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::files::{FileSet, TableFile, Tolerance};
use crate::format::{check_names, check_types, format_of};
use crate::listing::{Listing, expand};
use crate::partitions::{Partitioning, keep_visible};

#[derive(Clone, Debug, Default)]
pub struct Open {
    pub format: String,
    /// Paths, URLs or globs. The option `path` is one more.
    pub paths: Vec<String>,
    pub options: Vec<(String, String)>,
    pub schema: Option<Vec<Field>>,
    /// Whether these are a table's files, so that a folder that is not there yet is empty.
    pub is_table: bool,
    pub buckets: Option<Buckets>,
}

/// Each file holds the rows whose Spark hash of these columns, modulo the count, is the number in its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buckets {
    pub columns: Vec<String>,
    pub count: usize,
}

/// A request, with its paths resolved.
struct Search<'a> {
    request: &'a Open,
    options: Options,
    listing: Listing,
    patterns: Vec<Location>,
    base: Option<Location>,
}

impl<'a> Search<'a> {
    fn new(request: &'a Open, settings: &Settings) -> Result<Self> {
        let (options, hadoop) = (Options::new(&request.options), HadoopSettings::of(settings, &request.options)?);
        let locate = |path: &str| Location::parse_with(path, &hadoop);
        let named = options.get("path").filter(|path| !request.is_table && !request.paths.iter().any(|it| it == path));
        Ok(Self {
            patterns: request.paths.iter().map(String::as_str).chain(named).map(locate).try_collect()?,
            base: options.get("basePath").map(locate).transpose()?,
            listing: Listing::new(&options, &settings.zone)?,
            options,
            request,
        })
    }

    fn roots(&self) -> Result<Vec<Entry>> {
        let matches = |pattern: &Location| match expand(pattern)? {
            found if found.is_empty() && !self.request.is_table => {
                bail!(Analysis, "PATH_NOT_FOUND", "Path does not exist: {}.", pattern.url())
            }
            found => Ok(found),
        };
        self.patterns.iter().map(matches).flatten_ok().collect()
    }

    /// The folders from which partition columns are counted.
    fn bases<'b>(&'b self, roots: &'b [Entry]) -> Result<HashSet<&'b Path>> {
        let folder = |root: &'b Entry| root.location.path().ancestors().nth(usize::from(!root.is_folder));
        let Some(base) = &self.base else { return Ok(roots.iter().filter_map(folder).collect()) };
        if let Some(Entry { location, .. }) = roots.iter().find(|root| !base.contains(&root.location)) {
            bail!(IllegalArgument, "INVALID_OPTIONS.BASE_PATH", "{location} is not under the `basePath` {base}.");
        }
        Ok(HashSet::from_iter([base.path()]))
    }

    fn files(&self, roots: &[Entry]) -> Result<Vec<Entry>> {
        let mut files = roots.iter().map(|root| self.listing.files(root)).flatten_ok().try_collect()?;
        if !self.listing.recursive {
            keep_visible(&mut files, roots, &self.bases(roots)?)?;
        }
        Ok(files)
    }

    fn settle(self, roots: &[Entry], files: Vec<Entry>, settings: &Settings, runtime: &Runtime) -> Result<FileSet> {
        let Self { request, options, .. } = &self;
        let format = format_of(&request.format, options, settings)?;
        let given = request.schema.as_deref().filter(|fields| !fields.is_empty() || request.is_table);
        let partitioning = match self.listing.recursive {
            true => Partitioning::default(),
            false => Partitioning::discover(&files, &self.bases(roots)?, given.unwrap_or_default(), settings)?,
        };
        let stored = match given {
            Some(fields) => Some(fields.to_vec()),
            None => Tolerance::new(options, settings)?.infer(format.as_ref(), &files, runtime.cores())?,
        };
        let Some(stored) = stored else {
            let name = format.name();
            bail!(
                Analysis,
                "UNABLE_TO_INFER_SCHEMA",
                "Unable to infer schema for {name}: there are no files to tell it. Give a schema."
            );
        };
        check_names(&stored, settings)?;
        let is_partition =
            |field: &Field| partitioning.fields.iter().any(|other| settings.names_match(&field.name, &other.name));
        let relaxed = |field: &Field| Field {
            data_type: field.data_type.without_length_limits().as_nullable(),
            nullable: true,
            ..field.without_length_limits()
        };
        let stored = stored.iter().filter(|field| !is_partition(field)).map(relaxed).collect_vec();
        if !(request.is_table && files.is_empty()) {
            check_types(format.as_ref(), &stored)?;
        }
        let mut values = partitioning.values.into_iter();
        Ok(FileSet {
            format: request.format.clone(),
            options: request.options.clone(),
            files: files.into_iter().map(|entry| TableFile::new(entry, values.next().unwrap_or_default())).collect(),
            fields: stored.iter().cloned().chain(partitioning.fields.iter().map(relaxed)).collect(),
            stored,
            buckets: request.buckets.clone(),
            advice: None,
            roots: self.patterns,
        })
    }
}

/// Blocks while it lists files and infers a schema. Partition columns come last.
pub fn open(request: &Open, settings: &Settings, runtime: &Runtime) -> Result<Arc<dyn Source>> {
    let search = Search::new(request, settings)?;
    let (format, roots) = (format_of(&request.format, &search.options, settings)?, search.roots()?);
    let files = search.files(&roots)?;
    let largest = files.iter().min_by_key(|file| std::cmp::Reverse(file.length)).filter(|_| !request.is_table);
    let advice = largest.and_then(|file| Some(format!("{} {}", file.location, format.advice(file)?)));
    advice.iter().for_each(|advice| tracing::warn!("{advice}"));
    FileSet { advice, ..search.settle(&roots, files, settings, runtime)? }.open(settings, runtime)
}

/// The files that [`open`] would read.
pub fn list_files(request: &Open, settings: &Settings) -> Result<Vec<Entry>> {
    let search = Search::new(request, settings)?;
    search.files(&search.roots()?)
}

/// Like [`open`], but of just these among the request's files.
pub fn open_files(
    request: &Open,
    files: Vec<Entry>,
    settings: &Settings,
    runtime: &Runtime,
) -> Result<Arc<dyn Source>> {
    let search = Search::new(request, settings)?;
    let roots = search.roots()?;
    search.settle(&roots, files, settings, runtime)?.open(settings, runtime)
}
