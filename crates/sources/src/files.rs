//! A fixed set of files as a source.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use firesteel_functions_structured::Options;
use firesteel_logical::{ColumnStatistics, Packed, Source, Statistics};
use firesteel_operators::{Arrangement, BATCH_ROWS, Bounds, Readers, Runtime, Scannable, Splits, Table};
use firesteel_storage::{Entry, Location, STORE_FAILED};
use firesteel_types::{DataType, Error, Field, Result, Settings, Value};
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::Buckets;
use crate::file_reader::{FileReader, file_url, metadata_field};
use crate::format::{Format, format_of, while_reading};
use crate::layout::{Layout, Split};
use crate::listing::DataFile;

/// The kind of a packed set of files.
pub const FILES: &str = "files";
const SAMPLED_PIECES: usize = 6;
const SAMPLE_ROWS: usize = 4096;

/// What a listing or a table's log says is to be read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileSet {
    pub format: String,
    pub options: Vec<(String, String)>,
    /// The files and folders that it was opened on, globs as they were written.
    pub roots: Vec<Location>,
    pub files: Vec<TableFile>,
    /// The first of `fields`, as the files name them.
    pub stored: Vec<Field>,
    /// Partition columns come last.
    pub fields: Vec<Field>,
    pub buckets: Option<Buckets>,
    /// Why the files may not read as their user expects.
    pub advice: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableFile {
    pub entry: Entry,
    /// One for each partition column.
    pub partition: Vec<Value>,
    pub rows: Option<usize>,
    /// Of the first stored fields, where they are known.
    pub bounds: Vec<Option<Bounds>>,
    /// The numbers of the rows of a Parquet file that are not read, in order.
    pub deleted: Arc<[u64]>,
}

impl TableFile {
    pub fn new(entry: Entry, partition: Vec<Value>) -> Self {
        Self { entry, partition, rows: None, bounds: Vec::new(), deleted: Arc::default() }
    }
}

impl FileSet {
    /// The source has one more field than the set, `_metadata`, which only those who name it see.
    pub fn open(self, settings: &Settings, runtime: &Runtime) -> Result<Arc<dyn Source>> {
        Files::source(self, settings.clone(), runtime.parallelism(), None, runtime)
    }
}

pub fn unpack_files(packed: &Packed, runtime: &Arc<Runtime>) -> Result<Arc<dyn Source>> {
    let (set, settings, parallelism, layout) = packed.open()?;
    Files::source(set, settings, parallelism, Some(layout), runtime)
}

/// The files and folders that a source was opened on, globs as they were written.
pub fn roots_of(source: &dyn Source) -> &[Location] {
    let inner = Table::of(source).map(|table| table.0.as_ref() as &dyn std::any::Any);
    inner.and_then(|inner| inner.downcast_ref::<Files>()).map_or(&[], |files| &files.set.roots)
}

/// Which files the user asked to skip.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tolerance {
    missing: bool,
    corrupt: bool,
}

impl Tolerance {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        let flag = |name: &str| {
            Ok::<_, Error>(options.flag(name)?.unwrap_or_else(|| settings.flag(&format!("spark.sql.files.{name}"))))
        };
        Ok(Self { missing: flag("ignoreMissingFiles")?, corrupt: flag("ignoreCorruptFiles")? })
    }

    pub fn excuse<T>(self, file: &DataFile, outcome: Result<T>) -> Result<Option<T>> {
        match outcome.map_err(|cause| while_reading(file, cause)) {
            Err(cause) if cause.condition() == "FAILED_READ_FILE.FILE_NOT_EXIST" => {
                if self.missing {
                    Ok(None)
                } else {
                    Err(cause)
                }
            }
            Err(cause) if cause.message().contains(STORE_FAILED) => Err(cause),
            Err(cause) if self.corrupt && !cause.condition().ends_with("TYPE_MISMATCH") => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub fn infer(self, format: &dyn Format, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>> {
        match format.infer(files, cores) {
            Err(_) if self.corrupt => {
                let is_sound = |file: &&DataFile| format.infer(std::slice::from_ref(file), cores).is_ok();
                format.infer(&files.iter().filter(is_sound).cloned().collect_vec(), cores)
            }
            outcome => outcome,
        }
    }
}

pub(crate) struct Files {
    pub set: FileSet,
    pub settings: Settings,
    pub format: Arc<dyn Format>,
    pub stored: Arc<[Field]>,
    /// Those of the set, and then `_metadata`.
    pub fields: Vec<Field>,
    pub tolerance: Tolerance,
    /// Of the whole cluster.
    pub parallelism: usize,
    pub cores: usize,
    identity: OnceLock<u64>,
    layout: OnceLock<Result<Arc<Layout>>>,
    statistics: OnceLock<Statistics>,
    samples: Vec<OnceLock<Option<ArrayRef>>>,
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Files {
    fn source(
        set: FileSet,
        settings: Settings,
        parallelism: usize,
        layout: Option<Arc<Layout>>,
        runtime: &Runtime,
    ) -> Result<Arc<dyn Source>> {
        let options = Options::new(&set.options);
        let format = format_of(&set.format, &options, &settings)?;
        let metadata = metadata_field(format.name() == "parquet", set.advice.as_deref());
        Ok(Arc::new(Table(Arc::new(Self {
            stored: set.stored.as_slice().into(),
            fields: set.fields.iter().cloned().chain([metadata]).collect(),
            tolerance: Tolerance::new(&options, &settings)?,
            cores: runtime.cores(),
            identity: OnceLock::new(),
            layout: layout.map_or_else(OnceLock::new, |layout| Ok(layout).into()),
            statistics: OnceLock::new(),
            samples: set.fields.iter().map(|_| OnceLock::new()).collect(),
            parallelism,
            format,
            settings,
            set,
        }))))
    }

    fn layout(&self) -> Result<Arc<Layout>> {
        self.layout.get_or_init(|| Layout::of(self).map(Arc::new)).clone()
    }

    /// The type of any field that a scan can ask for.
    pub fn type_of(&self, field: usize) -> &DataType {
        self.fields.get(field).map_or(&DataType::String, |field| &field.data_type)
    }

    pub fn constant(&self, file: usize, field: usize) -> Option<Value> {
        let file = &self.set.files[file];
        if field == self.fields.len() {
            return Some(Value::String(file_url(&file.entry.location, "file://").into()));
        }
        file.partition.get(field.checked_sub(self.stored.len())?).cloned()
    }

    fn bounds(&self, split: &Split, field: usize) -> Option<Bounds> {
        let file = &self.set.files[split.file];
        let own = || self.format.bounds(&file.entry, split.piece.as_ref()?, self.stored.get(field)?);
        own().or_else(|| file.bounds.get(field)?.clone())
    }

    fn column_statistics(&self, layout: &Layout, field: usize) -> ColumnStatistics {
        if field >= self.stored.len() {
            let values = (0..self.set.files.len()).filter_map(|file| self.constant(file, field));
            let values = values.filter(|value| !value.is_null());
            let range = values.clone().minmax().into_option();
            return ColumnStatistics { range, distinct: Some(values.unique().count() as f64) };
        }
        let bounds: Option<Vec<Bounds>> = layout.splits.iter().map(|split| self.bounds(split, field)).collect();
        let ends = bounds.into_iter().flatten().flat_map(|bounds| [bounds.least, bounds.most]);
        ColumnStatistics { range: ends.minmax().into_option(), distinct: None }
    }

    /// Rows spread through the first batch of a few pieces.
    fn take_sample(&self, field: usize) -> Result<ArrayRef> {
        let (layout, data_type) = (self.layout()?, self.fields[field].data_type.to_arrow());
        let count = SAMPLED_PIECES.min(layout.splits.len());
        let mut parts = vec![arrow::array::new_empty_array(&data_type)];
        for split in (0..count).map(|index| &layout.splits[(2 * index + 1) * layout.splits.len() / (2 * count)]) {
            if let Some(piece) = split.pieces(self)?.first()
                && let Some(mut reader) = FileReader::open(self, split, piece, &[field])?
                && let Some(rows) = reader.advance()?
            {
                let step = (rows * count).div_ceil(SAMPLE_ROWS).max(1);
                let chosen = UInt32Array::from_iter_values((0..rows as u32).step_by(step));
                parts.push(reader.column(field)?.decode(Some(&chosen), &data_type)?);
            }
        }
        firesteel_functions_aggregate::compact(&arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
    }
}

impl Source for Files {
    fn describe(&self) -> String {
        format!("{} {}", self.format.name(), self.set.roots.iter().take(3).join(", "))
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        *self.identity.get_or_init(|| {
            let FileSet { options, files, stored, fields, buckets, .. } = &self.set;
            let files = files.iter().map(|file| (&file.entry, &file.partition, &file.deleted)).collect_vec();
            let reading =
                (self.format.name(), Options::new(options), self.settings.zone.name(), self.settings.case_sensitive);
            foldhash::quality::FixedState::default().hash_one((reading, files, stored, fields, buckets))
        })
    }

    fn statistics(&self) -> Statistics {
        let gather = || {
            let layout = self.layout().unwrap_or_default();
            let columns = (0..self.set.fields.len()).map(|field| self.column_statistics(&layout, field)).collect();
            Statistics { rows: layout.rows as f64, columns }
        };
        self.statistics.get_or_init(gather).clone()
    }

    fn sample(&self, field: usize) -> Option<ArrayRef> {
        let is_local = self.set.files.first().is_none_or(|file| file.entry.location.as_local().is_some());
        let is_cheap = is_local && (self.format.name() == "parquet" || self.set.files.len() == 1);
        self.samples.get(field).filter(|_| is_cheap)?.get_or_init(|| self.take_sample(field).ok()).clone()
    }

    fn files(&self) -> Vec<String> {
        self.set.files.iter().map(|file| file.entry.location.to_string()).collect()
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(FILES, &(&self.set, &self.settings, self.parallelism, self.layout()?)).map(Some)
    }
}

impl Scannable for Files {
    fn file_name_field(&self) -> Option<usize> {
        Some(self.fields.len())
    }

    fn splits(self: Arc<Self>, fields: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        self.format.check_scan(&fields.iter().filter_map(|field| self.stored.get(*field)).collect_vec())?;
        Ok(Arc::new(FileSplits { layout: self.layout()?, files: self, wanted: fields.to_vec() }))
    }
}

struct FileSplits {
    files: Arc<Files>,
    layout: Arc<Layout>,
    wanted: Vec<usize>,
}

impl Splits for FileSplits {
    fn groups(&self) -> Vec<usize> {
        self.layout.groups.clone()
    }

    fn rows(&self) -> usize {
        // A few long rows are as much work as many short ones, and so are worth sharing between the cores too.
        let is_heavy =
            || self.layout.splits.iter().map(|split| split.span.end - split.span.start).sum::<u64>() > 8 << 20;
        if self.layout.rows <= BATCH_ROWS && is_heavy() { BATCH_ROWS + 1 } else { self.layout.rows }
    }

    fn arrangement(&self) -> Arrangement {
        Arrangement::bucketed(self.layout.bucket_fields.clone())
    }

    fn bounds(&self, split: usize, field: usize) -> Option<Bounds> {
        self.files.bounds(&self.layout.splits[split], field)
    }

    fn constant(&self, split: usize, field: usize) -> Option<Value> {
        self.files.constant(self.layout.splits[split].file, field)
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        let readers = move |()| {
            let this = self.clone();
            let pieces = this.layout.splits[split].pieces(&this.files);
            let pieces = std::iter::once(pieces).flatten_ok().collect_vec();
            let open = move |piece: Result<_>| {
                FileReader::open(&this.files, &this.layout.splits[split], &piece?, &this.wanted)
            };
            stream::iter(pieces.into_iter().map(open).flatten_ok())
        };
        stream::iter([()]).flat_map(readers).boxed()
    }
}
