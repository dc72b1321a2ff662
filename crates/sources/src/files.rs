//! A fixed set of files as a source. They are packed into partitions as Spark packs them, and each partition is cut
//! further into pieces for the cores to share.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use firesteel_functions_structured::Options;
use firesteel_logical::{ColumnStatistics, Source, Statistics};
use firesteel_operators::{Bounds, Reader, Runtime, Scannable, Splits, Stored};
use firesteel_types::arrow::array_of;
use firesteel_types::{DataType, Error, Field, Result, Settings, Value};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::format::{Format, Piece, in_parallel, while_reading};
use crate::listing::DataFile;

/// What Spark reckons that opening a file costs, in bytes read.
const OPEN_COST: u64 = 4 << 20;
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'?').add(b'"').add(b'[').add(b']');
const SAMPLED_PIECES: usize = 6;
const SAMPLE_ROWS: usize = 4096;
/// Fewer files than this are planned on one thread.
const MANY_FILES: usize = 32;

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

    fn excuse<T>(self, file: &DataFile, outcome: Result<T>) -> Result<Option<T>> {
        match outcome.map_err(|cause| while_reading(file, cause)) {
            Err(cause) if cause.condition() == "FAILED_READ_FILE.FILE_NOT_EXIST" => {
                if self.missing {
                    Ok(None)
                } else {
                    Err(cause)
                }
            }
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

#[derive(Debug)]
pub(crate) struct Files {
    pub format: Arc<dyn Format>,
    pub roots: Vec<PathBuf>,
    pub files: Vec<DataFile>,
    /// The fields in the files, which are the first of `fields`.
    pub stored: Arc<[Field]>,
    pub fields: Vec<Field>,
    pub partition_values: Vec<Vec<Value>>,
    pub identity: u64,
    pub split_bytes: u64,
    pub cores: usize,
    pub tolerance: Tolerance,
    pub layout: OnceLock<Result<Arc<Layout>>>,
    pub statistics: OnceLock<Statistics>,
    pub samples: Vec<OnceLock<Option<ArrayRef>>>,
}

#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// Each with its file's index.
    pieces: Vec<(usize, Piece)>,
    groups: Vec<usize>,
    rows: usize,
}

impl Files {
    fn layout(&self) -> Result<Arc<Layout>> {
        self.layout.get_or_init(|| self.lay_out().map(Arc::new)).clone()
    }

    fn lay_out(&self) -> Result<Layout> {
        let total: u64 = self.files.iter().map(|file| file.length + OPEN_COST).sum();
        let most = self.split_bytes.min(OPEN_COST.max(total / self.cores as u64));
        let spans_of = |(index, file): (usize, &DataFile)| {
            let (step, length) = (if self.format.is_splittable(file) { most } else { file.length.max(1) }, file.length);
            (0..length).step_by(step as usize).map(move |start| (index, start..length.min(start + step)))
        };
        let spans = self
            .files
            .iter()
            .enumerate()
            .flat_map(spans_of)
            .sorted_by_key(|(_, span)| Reverse(span.end - span.start))
            .collect_vec();
        let pieces = in_parallel(&spans, if spans.len() < MANY_FILES { 1 } else { self.cores }, |(index, span)| {
            let file = &self.files[*index];
            Ok(self.tolerance.excuse(file, self.format.pieces(file, span.clone()))?.unwrap_or_default())
        })?;
        let (mut layout, mut filled) = (Layout::default(), u64::MAX);
        for ((index, span), pieces) in spans.into_iter().zip(pieces) {
            if filled.saturating_add(span.end - span.start) > most {
                layout.groups.push(0);
                filled = 0;
            }
            filled += span.end - span.start + OPEN_COST;
            layout.groups.last_mut().into_iter().for_each(|group| *group += pieces.len());
            layout.rows += pieces.iter().map(|piece| piece.rows).sum::<usize>();
            layout.pieces.extend(pieces.into_iter().map(|piece| (index, piece)));
        }
        Ok(layout)
    }

    fn constant(&self, file: usize, field: usize) -> Option<Value> {
        if field == self.fields.len() {
            return Some(Value::String(
                format!("file://{}", utf8_percent_encode(&self.files[file].path.to_string_lossy(), NOT_IN_URLS)).into(),
            ));
        }
        self.partition_values.get(file)?.get(field.checked_sub(self.stored.len())?).cloned()
    }

    fn bounds(&self, (file, piece): &(usize, Piece), field: usize) -> Option<Bounds> {
        self.format.bounds(&self.files[*file], piece, self.stored.get(field)?)
    }

    fn column_statistics(&self, layout: &Layout, field: usize) -> ColumnStatistics {
        if field >= self.stored.len() {
            let values =
                (0..self.files.len()).filter_map(|file| self.constant(file, field)).filter(|value| !value.is_null());
            let range = values.clone().minmax().into_option();
            return ColumnStatistics { range, distinct: Some(values.unique().count() as f64) };
        }
        let bounds: Option<Vec<Bounds>> = layout.pieces.iter().map(|piece| self.bounds(piece, field)).collect();
        let ends = bounds.into_iter().flatten().flat_map(|bounds| [bounds.least, bounds.most]);
        ColumnStatistics { range: ends.minmax().into_option(), distinct: None }
    }

    fn reader(&self, (file, piece): &(usize, Piece), wanted: &[usize]) -> Result<FileReader> {
        let constant = |field: &usize| {
            let data_type = self.fields.get(*field).map_or(&DataType::String, |field| &field.data_type);
            Some(array_of([&self.constant(*file, *field)?], data_type).map(|value| (*field, value)))
        };
        let stored = wanted.iter().copied().filter(|field| *field < self.stored.len()).collect_vec();
        let file = self.files[*file].clone();
        Ok(FileReader {
            inner: self.tolerance.excuse(&file, self.format.reader(&file, piece, &self.stored, &stored))?,
            constants: wanted.iter().filter_map(constant).collect::<Result<_>>()?,
            tolerance: self.tolerance,
            file,
            rows: 0,
        })
    }

    /// Rows spread through the first batch of a few pieces.
    fn take_sample(&self, field: usize) -> Result<ArrayRef> {
        let (layout, data_type) = (self.layout()?, self.fields[field].data_type.to_arrow());
        let count = SAMPLED_PIECES.min(layout.pieces.len());
        let mut parts = vec![arrow::array::new_empty_array(&data_type)];
        for index in 0..count {
            let mut reader =
                self.reader(&layout.pieces[(2 * index + 1) * layout.pieces.len() / (2 * count)], &[field])?;
            if let Some(rows) = reader.advance()? {
                let chosen = UInt32Array::from_iter_values(
                    (0..rows as u32).step_by((rows * count).div_ceil(SAMPLE_ROWS).max(1)),
                );
                parts.push(reader.column(field)?.decode(Some(&chosen), &data_type)?);
            }
        }
        firesteel_functions_aggregate::compact(&arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
    }
}

/// The files and folders that a source was opened on, globs as they were written.
pub fn roots_of(source: &dyn Source) -> &[PathBuf] {
    let inner = firesteel_operators::Table::of(source).map(|table| table.0.as_ref() as &dyn std::any::Any);
    inner.and_then(|inner| inner.downcast_ref::<Files>()).map_or(&[], |files| &files.roots)
}

impl Source for Files {
    fn describe(&self) -> String {
        format!("{} {}", self.format.name(), self.roots.iter().take(3).map(|root| root.display()).join(", "))
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        self.identity
    }

    fn statistics(&self) -> Statistics {
        let gather = || {
            let layout = self.layout().unwrap_or_default();
            let columns = (0..self.fields.len()).map(|field| self.column_statistics(&layout, field)).collect();
            Statistics { rows: layout.rows as f64, columns }
        };
        self.statistics.get_or_init(gather).clone()
    }

    fn sample(&self, field: usize) -> Option<ArrayRef> {
        let is_cheap = self.format.name() == "parquet" || self.files.len() == 1;
        self.samples.get(field).filter(|_| is_cheap)?.get_or_init(|| self.take_sample(field).ok()).clone()
    }

    fn files(&self) -> Vec<String> {
        self.files.iter().map(|file| file.path.to_string_lossy().into_owned()).collect()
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
        self.layout.rows
    }

    fn bounds(&self, split: usize, field: usize) -> Option<Bounds> {
        self.files.bounds(&self.layout.pieces[split], field)
    }

    fn constant(&self, split: usize, field: usize) -> Option<Value> {
        self.files.constant(self.layout.pieces[split].0, field)
    }

    fn open(self: Arc<Self>, split: usize) -> BoxFuture<'static, Result<Box<dyn Reader>>> {
        async move { Ok(Box::new(self.files.reader(&self.layout.pieces[split], &self.wanted)?) as Box<dyn Reader>) }
            .boxed()
    }
}

/// Adds partition columns to a format's reader, and the file's name to its errors.
struct FileReader {
    /// Nothing for a file that is skipped.
    inner: Option<Box<dyn Reader>>,
    constants: Vec<(usize, ArrayRef)>,
    tolerance: Tolerance,
    file: DataFile,
    rows: usize,
}

impl Reader for FileReader {
    fn rows(&self) -> usize {
        self.inner.as_ref().map_or(0, |inner| inner.rows())
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        let Some(inner) = &mut self.inner else { return Ok(None) };
        Ok(self.tolerance.excuse(&self.file, inner.advance())?.flatten().inspect(|rows| self.rows = *rows))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        match (self.constants.iter().find(|(known, _)| *known == field), &mut self.inner) {
            (Some((_, value)), _) => Ok(Stored::repeated(value, self.rows)),
            (None, Some(inner)) => inner.column(field).map_err(|cause| while_reading(&self.file, cause)),
            (None, None) => Err(firesteel_types::internal!("A file that was skipped has no columns.")),
        }
    }
}
