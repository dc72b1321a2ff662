//! Finds the files that paths and globs stand for. Names that begin with `_` or `.` are hidden.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use firesteel_functions_structured::Options;
use firesteel_types::{Error, Result, Zone, bail, error, unsupported};
use globset::{GlobBuilder, GlobMatcher};

/// Deeper than this, a folder is taken to be a loop of links.
const MOST_DEPTH: usize = 64;

/// One version of a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DataFile {
    pub path: PathBuf,
    pub length: u64,
    pub modified: SystemTime,
}

/// The absolute path that a user's path or `file:` URL names.
pub fn local_path(text: &str) -> Result<PathBuf> {
    let path = match text.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => {
            rest.strip_prefix("//localhost").or_else(|| rest.strip_prefix("//")).unwrap_or(rest)
        }
        Some((scheme, rest)) if rest.starts_with("//") && !scheme.contains('/') => {
            return Err(unsupported!("`{scheme}:` paths"));
        }
        _ => text,
    };
    if path.is_empty() {
        bail!(IllegalArgument, "INVALID_EMPTY_LOCATION", "A path cannot be empty.");
    }
    let mut clean = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            std::path::Component::ParentDir => _ = clean.pop(),
            part => clean.push(part),
        }
    }
    Ok(clean)
}

pub(crate) fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("._COPYING_")
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(&pattern.replace("[^", "[!")).backslash_escape(true).empty_alternates(true).build();
    Ok(glob.map_err(|cause| error!(IllegalArgument, "INVALID_PATH_PATTERN", "{cause}"))?.compile_matcher())
}

fn unreadable(path: &Path, cause: &std::io::Error) -> Error {
    error!(Execution, "IO_ERROR", "{} cannot be listed: {cause}", path.display())
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>());
    let mut paths = listed.map_err(|cause| unreadable(folder, &cause))?;
    paths.sort();
    Ok(paths)
}

/// The files and folders that a path matches. A path that exists is taken as it is.
pub(crate) fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    if pattern.try_exists().unwrap_or(true) {
        return Ok(vec![pattern.into()]);
    }
    let mut found = vec![PathBuf::new()];
    for part in pattern.components().map(|part| part.as_os_str()) {
        found = match part.to_str().filter(|part| part.contains(['*', '?', '[', '{', '\\'])).map(matcher).transpose()? {
            None => found.into_iter().map(|path| path.join(part)).filter(|path| path.exists()).collect(),
            Some(glob) => {
                let inside: Vec<_> =
                    found.iter().filter(|path| path.is_dir()).map(|folder| entries(folder)).collect::<Result<_>>()?;
                inside
                    .into_iter()
                    .flatten()
                    .filter(|path| glob.is_match(&*name_of(path)) && !is_hidden(&name_of(path)))
                    .collect()
            }
        };
    }
    if found.is_empty() {
        bail!(Analysis, "PATH_NOT_FOUND", "Path does not exist: file:{}.", pattern.display());
    }
    Ok(found)
}

/// Which of a folder's files are read.
pub(crate) struct Listing {
    pub recursive: bool,
    name: Option<GlobMatcher>,
    /// In microseconds since 1970.
    modified: std::ops::Range<i128>,
}

impl Listing {
    pub fn new(options: &Options, zone: &Zone) -> Result<Self> {
        let zone = options.get("timeZone").map_or_else(|| Ok(zone.clone()), Zone::parse)?;
        let moment = |name: &str| match options
            .get(name)
            .map(|text| firesteel_expr::text::parse_timestamp(text, &zone).ok_or(text))
            .transpose()
        {
            Err(text) => bail!(
                Analysis,
                "INVALID_OPTIONS.NON_TIMESTAMP",
                "The option `{name}` must be a timestamp, not `{text}`."
            ),
            Ok(micros) => Ok(micros.map(i128::from)),
        };
        Ok(Self {
            recursive: options.flag("recursiveFileLookup")?.unwrap_or(false),
            name: options.get("pathGlobFilter").map(matcher).transpose()?,
            modified: moment("modifiedAfter")?.map_or(i128::MIN, |after| after + 1)
                ..moment("modifiedBefore")?.unwrap_or(i128::MAX),
        })
    }

    /// Adds the files at or under `path`.
    pub fn add(&self, path: PathBuf, depth: usize, files: &mut Vec<DataFile>) -> Result<()> {
        let metadata: Metadata = match path.metadata() {
            Err(cause) if depth > 0 && cause.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            found => found.map_err(|cause| unreadable(&path, &cause))?,
        };
        let name = name_of(&path);
        if is_hidden(&name) && (depth > 0 || !metadata.is_dir()) {
            return Ok(());
        }
        if metadata.is_dir() && depth > MOST_DEPTH {
            bail!(Analysis, "IO_ERROR", "{} is more than {MOST_DEPTH} folders deep.", path.display());
        }
        if metadata.is_dir() {
            return entries(&path)?.into_iter().try_for_each(|entry| self.add(entry, depth + 1, files));
        }
        let modified = metadata.modified()?;
        let micros = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i128;
        if metadata.is_file()
            && self.modified.contains(&micros)
            && self.name.as_ref().is_none_or(|glob| glob.is_match(&*name))
        {
            files.push(DataFile { path, length: metadata.len(), modified });
        }
        Ok(())
    }
}
