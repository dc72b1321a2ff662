//! The files that appear under a path, each read once.
//!
//! An offset numbers a list of files, which is kept in the checkpoint under that number. Now and then one file,
//! `N.seen`, takes the place of the lists up to N, without the files that are too old to be taken again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Unbounded};
use firesteel_operators::Runtime;
use firesteel_sources::{Open, is_metadata_field, list_files, open_files};
use firesteel_storage::{Entry, Location};
use firesteel_types::{Field, Result, Settings, bail, error};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Offset, StreamSource, foreign, positive, scan_of};
use crate::checkpoint::{numbered, read_json, to_json, unreadable};

const SEEN: &str = ".seen";
const LISTS_PER_SUMMARY: u64 = 100;
const WEEK_MILLIS: i64 = 7 * 24 * 3600 * 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SeenFile {
    pub url: String,
    /// In milliseconds since 1970.
    pub modified: i64,
}

/// Writes the lists that Spark kept. The last one may belong to a batch that is yet to be committed.
pub(crate) fn import_seen_files(folder: &Location, files: Vec<(u64, SeenFile)>, last: u64) -> Result<()> {
    let those = |chosen: &dyn Fn(u64) -> bool| {
        to_json(&files.iter().filter(|(list, _)| chosen(*list)).map(|(_, file)| file).collect_vec())
    };
    if let Some(before) = last.checked_sub(1) {
        folder.join(format!("{before}{SEEN}")).put(those(&|list| list < last)?)?;
    }
    folder.join(last.to_string()).put(those(&|list| list == last)?)
}

struct Limits {
    files: u64,
    bytes: u64,
    latest_first: bool,
    /// In milliseconds before the newest file that was taken.
    age: i64,
    by_name_only: bool,
}

/// What becomes of a file once its batch is committed.
enum Cleaning {
    Off,
    Delete,
    /// It moves under this folder, by its whole path.
    Archive(Location),
}

impl Cleaning {
    fn of(options: &Options, source: &Location, settings: &Settings) -> Result<Self> {
        let invalid = |fault: &str| error!(IllegalArgument, "INVALID_OPTIONS.CLEAN_SOURCE", "{fault}");
        match (options.get("cleanSource").map(str::to_lowercase).as_deref(), options.get("sourceArchiveDir")) {
            (None | Some("off"), _) => Ok(Self::Off),
            (Some("delete"), _) => Ok(Self::Delete),
            (Some("archive"), Some(folder)) => Some(Location::parse(folder, settings)?)
                .filter(|folder| folder.store_url() == source.store_url() && !source.contains(folder))
                .map(Self::Archive)
                .ok_or_else(|| invalid("`sourceArchiveDir` must be on the source's file system, and outside it.")),
            _ => Err(invalid("`cleanSource` is off, delete, or archive with a `sourceArchiveDir`.")),
        }
    }

    fn clean(&self, file: &Location) -> Result<()> {
        match self {
            Self::Off => Ok(()),
            Self::Delete => file.delete(),
            Self::Archive(folder) => {
                let target = folder.join(&*file.relative_to(&file.root()));
                target.parent().iter().try_for_each(Location::create_folder)?;
                if target.exists()? { Ok(()) } else { file.rename(&target).map(drop) }
            }
        }
    }

    /// A source's pattern may reach into the archive.
    fn holds(&self, file: &Location, source: &Location) -> bool {
        matches!(self, Self::Archive(folder) if folder.contains(file) && !folder.contains(source))
    }
}

impl Limits {
    fn of(options: &Options) -> Result<Self> {
        let (files, latest_first) =
            (positive(options, "maxFilesPerTrigger")?, options.flag("latestFirst")?.unwrap_or(false));
        let units = [("t", 1 << 40), ("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10), ("", 1)];
        let bytes = amount(options, "maxBytesPerTrigger", |unit| {
            units.iter().find(|known| known.0 == unit.trim_end_matches('b')).map(|known| known.1)
        })?;
        let age = millis(options, "maxFileAge")?;
        if files.is_some() && bytes.is_some() {
            bail!(
                IllegalArgument,
                "INVALID_OPTIONS.CONFLICT",
                "Give only one of `maxFilesPerTrigger` and `maxBytesPerTrigger`."
            );
        }
        Ok(Self {
            // Taking the newest first would make all others too old.
            age: if latest_first && (files.is_some() || bytes.is_some()) {
                i64::MAX
            } else {
                age.unwrap_or(WEEK_MILLIS)
            },
            files: files.unwrap_or(u64::MAX),
            bytes: bytes.map_or(u64::MAX, |bytes| bytes as u64),
            by_name_only: options.flag("fileNameOnly")?.unwrap_or(false),
            latest_first,
        })
    }
}

/// A time such as `7d`.
pub(crate) fn millis(options: &Options, name: &str) -> Result<Option<i64>> {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("min", 60_000), ("s", 1000), ("ms", 1), ("", 1)];
    amount(options, name, |unit| units.iter().find(|known| known.0 == unit).map(|known| known.1))
}

/// A positive number with a unit.
fn amount(options: &Options, name: &str, scale: impl Fn(&str) -> Option<i64>) -> Result<Option<i64>> {
    let parse = |text: &str| {
        let text = text.trim().to_lowercase();
        let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
        number.parse::<i64>().ok().filter(|number| *number > 0)?.checked_mul(scale(unit)?)
    };
    let invalid = |text| {
        error!(IllegalArgument, "INVALID_OPTIONS.NOT_POSITIVE", "`{text}` is not a value of the option `{name}`.")
    };
    options.get(name).map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
}

pub struct FileStream {
    request: Open,
    fields: Vec<Field>,
    root: Location,
    limits: Limits,
    cleaning: Cleaning,
    folder: Location,
    /// When each was modified, by its URL or its name.
    seen: HashMap<String, i64>,
    newest: i64,
    /// Listed, and not yet in a batch.
    waiting: VecDeque<Entry>,
    is_frozen: bool,
    /// The newest list's number.
    last: Option<u64>,
    /// The files of the batch that is under way, with its list's number.
    current: Option<(u64, Vec<Entry>)>,
    record: Option<(String, String)>,
    settings: Arc<Settings>,
    runtime: Arc<Runtime>,
}

fn number_of(offset: &Offset) -> Result<u64> {
    offset["logOffset"].as_u64().ok_or_else(|| foreign(offset))
}

impl FileStream {
    pub fn open(source: &Unbounded, folder: Location, settings: Arc<Settings>, runtime: Arc<Runtime>) -> Result<Self> {
        let path = source.path.clone().unwrap_or_default();
        let options =
            source.options.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("path")).cloned().collect_vec();
        let schema = source.fields.iter().filter(|field| !is_metadata_field(field)).cloned().collect();
        let root = Location::parse(&path, &settings)?;
        let mut stream = Self {
            cleaning: Cleaning::of(&Options::new(&options), &root, &settings)?,
            root,
            limits: Limits::of(&Options::new(&options))?,
            request: Open {
                format: source.format.clone(),
                paths: vec![path],
                options,
                schema: Some(schema),
                is_table: true,
                ..Open::default()
            },
            fields: source.fields.clone(),
            seen: HashMap::new(),
            newest: 0,
            waiting: VecDeque::new(),
            is_frozen: false,
            last: numbered(&folder, SEEN)?.pop(),
            current: None,
            record: None,
            folder,
            settings,
            runtime,
        };
        let summary = stream.last;
        let lists = numbered(&stream.folder, "")?.into_iter().filter(|number| Some(*number) > summary).collect_vec();
        for name in summary.map(|number| format!("{number}{SEEN}")).into_iter().chain(lists.iter().map(u64::to_string))
        {
            stream.read_list(&name)?.iter().for_each(|file| stream.note(file));
        }
        stream.last = lists.last().copied().or(summary);
        Ok(stream)
    }

    fn read_list(&self, name: &str) -> Result<Vec<SeenFile>> {
        let file = self.folder.join(name);
        read_json(&file)?.ok_or_else(|| unreadable(&file, "it is missing"))
    }

    fn key<'a>(&self, url: &'a str) -> &'a str {
        url.rsplit_once('/').filter(|_| self.limits.by_name_only).map_or(url, |(_, name)| name)
    }

    fn note(&mut self, file: &SeenFile) {
        self.seen.insert(self.key(&file.url).into(), file.modified);
        self.newest = self.newest.max(file.modified);
    }

    fn oldest(&self) -> i64 {
        self.newest.saturating_sub(self.limits.age)
    }

    fn list(&mut self) -> Result<()> {
        let mut files = list_files(&self.request, &self.settings)?;
        files.retain(|file| !self.cleaning.holds(&file.location, &self.root));
        let is_new = |file: &Entry| {
            file.modified / 1000 >= self.oldest() && !self.seen.contains_key(self.key(&file.location.url()))
        };
        let order = |file: &Entry| if self.limits.latest_first { -file.modified } else { file.modified };
        let new = files.into_iter().filter(is_new).sorted_by_key(order);
        self.waiting = new.unique_by(|file| self.key(&file.location.url()).to_owned()).collect();
        Ok(())
    }

    /// The files of a list. One that is gone fails when it is read, unless the user asked to ignore that.
    fn entries(&self, number: u64) -> Result<Vec<Entry>> {
        if let Some((_, files)) = self.current.as_ref().filter(|(current, _)| *current == number) {
            return Ok(files.clone());
        }
        let entry = |file: &SeenFile| {
            let location = Location::parse(&file.url, &self.settings)?;
            Ok(location.status()?.unwrap_or_else(|| Entry::immutable(location, 1, file.modified * 1000)))
        };
        self.read_list(&number.to_string())?.iter().map(entry).collect()
    }
}

impl StreamSource for FileStream {
    fn describe(&self) -> String {
        format!("FileStreamSource[{}]", self.root.url())
    }

    fn identity(&self) -> String {
        format!("files in {}", self.root.url())
    }

    fn freeze(&mut self, _: Option<&Offset>) -> Result<()> {
        self.is_frozen = true;
        self.list()
    }

    fn next_offset(&mut self, start: Option<&Offset>, all: bool) -> Result<Option<Offset>> {
        // An earlier run may have made a list and stopped before it planned the batch.
        if self.last > start.map(number_of).transpose()? {
            return Ok(Some(json!({"logOffset": self.last})));
        }
        if !self.is_frozen && (self.waiting.is_empty() || self.limits.latest_first) {
            self.list()?;
        }
        let (mut files, mut bytes) = (Vec::new(), 0);
        while let Some(file) = self.waiting.pop_front_if(|next| {
            all || files.is_empty()
                || ((files.len() as u64) < self.limits.files && bytes + next.length <= self.limits.bytes)
        }) {
            bytes += file.length;
            files.push(file);
        }
        if files.is_empty() {
            return Ok(None);
        }
        let number = self.last.map_or(0, |last| last + 1);
        let list = files
            .iter()
            .map(|file| SeenFile { url: file.location.url(), modified: file.modified / 1000 })
            .collect_vec();
        self.record = Some((number.to_string(), serde_json::to_string(&list).map_err(std::io::Error::from)?));
        list.iter().for_each(|file| self.note(file));
        (self.last, self.current) = (Some(number), Some((number, files)));
        Ok(Some(json!({"logOffset": number})))
    }

    fn take_record(&mut self) -> Option<(String, String)> {
        self.record.take()
    }

    fn read(&mut self, start: Option<&Offset>, end: &Offset, fields: &[usize]) -> Result<Logical> {
        let (first, last) = (start.map(number_of).transpose()?.map_or(0, |start| start + 1), number_of(end)?);
        let files: Vec<Entry> = (first..=last).map(|number| self.entries(number)).flatten_ok().try_collect()?;
        self.current = Some((last, files.clone())).filter(|_| first == last);
        let source = open_files(&self.request, files, &self.settings, &self.runtime)?;
        // Partition columns come last, wherever the stream's schema has them.
        let place = |field: &usize| {
            source.fields().iter().position(|found| self.settings.names_match(&found.name, &self.fields[*field].name))
        };
        let places: Option<Vec<usize>> = fields.iter().map(place).collect();
        let places =
            places.ok_or_else(|| firesteel_types::internal!("A stream's files lack a column of its schema."))?;
        Ok(scan_of(source, &places))
    }

    fn commit(&mut self, end: &Offset) -> Result<()> {
        let Some((number, files)) = self.current.take().filter(|(number, _)| end["logOffset"] == *number) else {
            return Ok(());
        };
        // As in Spark, a file that cannot be cleaned away is no reason to stop.
        files.iter().for_each(|file| _ = self.cleaning.clean(&file.location));
        if (number + 1).is_multiple_of(LISTS_PER_SUMMARY) {
            let oldest = self.oldest();
            self.seen.retain(|_, modified| *modified >= oldest);
            let seen = self
                .seen
                .iter()
                .map(|(url, modified)| SeenFile { url: url.clone(), modified: *modified })
                .collect_vec();
            let summary = self.folder.join(format!("{number}{SEEN}"));
            summary.put(to_json(&seen)?)?;
            let is_replaced = |entry: &Entry| {
                entry.location != summary
                    && entry.location.name().trim_end_matches(SEEN).parse().is_ok_and(|list: u64| list <= number)
            };
            self.folder.list()?.into_iter().filter(is_replaced).try_for_each(|entry| entry.location.delete())?;
        }
        Ok(())
    }
}
