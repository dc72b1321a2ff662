//! What reading a piece takes in any format: partition columns, `_metadata`, deleted rows, and the file's name in errors.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use firesteel_operators::{Reader, Stored};
use firesteel_storage::Location;
use firesteel_types::arrow::{array_of, struct_array};
use firesteel_types::{DataType, Field, Result, Value};
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::files::{Files, Tolerance};
use crate::format::{Piece, while_reading};
use crate::layout::Split;
use crate::listing::DataFile;

const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'?').add(b'"').add(b'[').add(b']');
const HIDDEN: &str = "firesteel.hidden";
const METADATA: [(&str, DataType); 7] = [
    ("file_path", DataType::String),
    ("file_name", DataType::String),
    ("file_size", DataType::Long),
    ("file_block_start", DataType::Long),
    ("file_block_length", DataType::Long),
    ("file_modification_time", DataType::Timestamp),
    ("row_index", DataType::Long),
];

/// Spark begins local ones in two ways.
pub fn file_url(file: &Location, local: &str) -> String {
    let store = if file.as_local().is_some() { local } else { file.store_url() };
    format!("{store}{}", utf8_percent_encode(&file.path().to_string_lossy(), NOT_IN_URLS))
}

/// It carries the advice to the analyzer, for the error about a missing column.
pub(crate) fn metadata_field(numbers_rows: bool, advice: Option<&str>) -> Field {
    let parts = &METADATA[..METADATA.len() - usize::from(!numbers_rows)];
    let parts = parts.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), false));
    let mut marks = serde_json::json!({ HIDDEN: true });
    advice.into_iter().for_each(|advice| marks["advice"] = advice.into());
    Field { metadata: Some(marks.to_string().into()), ..Field::new("_metadata", DataType::structure(parts), false) }
}

/// Whether it is the `_metadata` that a source adds, and no stored column.
pub fn is_metadata_field(field: &Field) -> bool {
    field.metadata.as_ref().is_some_and(|marks| marks.contains(HIDDEN))
}

pub(crate) struct FileReader {
    inner: Box<dyn Reader>,
    file: DataFile,
    tolerance: Tolerance,
    stored: Arc<[Field]>,
    constants: Vec<(usize, ArrayRef)>,
    /// The parts of `_metadata` that are the same in every row, if it is wanted.
    metadata: Vec<ArrayRef>,
    numbers_rows: bool,
    deleted: Arc<[u64]>,
    /// The numbers of the current batch's rows in the file.
    batch: Range<u64>,
    /// Those of its rows that are not deleted, unless that is all of them.
    kept: Option<UInt32Array>,
}

impl FileReader {
    /// Nothing for a file that is skipped.
    pub fn open(files: &Files, split: &Split, piece: &Piece, wanted: &[usize]) -> Result<Option<Box<dyn Reader>>> {
        let listed = &files.set.files[split.file];
        let constant = |field: &usize| {
            Some(array_of([&files.constant(split.file, *field)?], files.type_of(*field)).map(|value| (*field, value)))
        };
        let (file, stored) = (listed.entry.clone(), wanted.iter().copied().filter(|it| *it < files.stored.len()));
        let opened = files.format.reader(&file, piece, &files.stored, &stored.collect_vec());
        let Some(inner) = files.tolerance.excuse(&file, opened)? else { return Ok(None) };
        Ok(Some(Box::new(Self {
            constants: wanted.iter().filter_map(constant).try_collect()?,
            metadata: if wanted.contains(&files.set.fields.len()) {
                metadata_of(&file, &split.span)?
            } else {
                Vec::new()
            },
            numbers_rows: files.format.name() == "parquet",
            tolerance: files.tolerance,
            stored: files.stored.clone(),
            deleted: listed.deleted.clone(),
            batch: piece.first_row..piece.first_row,
            kept: None,
            inner,
            file,
        })))
    }

    fn batch_rows(&self) -> usize {
        self.kept.as_ref().map_or((self.batch.end - self.batch.start) as usize, UInt32Array::len)
    }

    fn metadata(&self) -> Result<ArrayRef> {
        let (rows, first) = (self.batch_rows(), self.batch.start as i64);
        let repeated = |value: &ArrayRef| Stored::repeated(value, rows).decode(None, value.data_type());
        let numbers = || -> ArrayRef {
            Arc::new(match &self.kept {
                Some(kept) => kept.unary(|row| first + i64::from(row)),
                None => Int64Array::from_iter_values(first..first + rows as i64),
            })
        };
        let parts = self.metadata.iter().map(repeated).chain(self.numbers_rows.then(numbers).map(Ok));
        struct_array(parts.try_collect()?, None, rows)
    }
}

fn metadata_of(file: &DataFile, span: &Range<u64>) -> Result<Vec<ArrayRef>> {
    let url = file_url(&file.location, "file:");
    let texts = [&*url, url.rsplit('/').next().unwrap_or_default()].map(|text| Value::String(text.into()));
    let sizes = [file.length, span.start, span.end - span.start].map(|bytes| Value::Int(bytes as i64));
    let values = texts.into_iter().chain(sizes).chain([Value::Int(file.modified / 1000 * 1000)]);
    values.zip(&METADATA).map(|(value, (_, data_type))| array_of([&value], data_type)).collect()
}

impl Reader for FileReader {
    fn rows(&self) -> usize {
        self.inner.rows()
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        while let Some(rows) = self.tolerance.excuse(&self.file, self.inner.advance())?.flatten() {
            self.batch = self.batch.end..self.batch.end + rows as u64;
            let place = |row: u64| self.deleted.partition_point(|deleted| *deleted < row);
            let mut deleted = self.deleted[place(self.batch.start)..place(self.batch.end)].iter().dedup().peekable();
            self.kept = deleted.peek().is_some().then(|| {
                let kept = self.batch.clone().filter(|row| deleted.next_if_eq(&row).is_none());
                UInt32Array::from_iter_values(kept.map(|row| (row - self.batch.start) as u32).collect_vec())
            });
            if self.batch_rows() > 0 {
                return Ok(Some(self.batch_rows()));
            }
        }
        Ok(None)
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        if let Some((_, value)) = self.constants.iter().find(|(known, _)| *known == field) {
            return Ok(Stored::repeated(value, self.batch_rows()));
        }
        let Some(stored) = self.stored.get(field) else { return self.metadata().map(Stored::Plain) };
        let column = self.inner.column(field).map_err(|cause| while_reading(&self.file, cause))?;
        match &self.kept {
            Some(kept) => column.decode(Some(kept), &stored.data_type.to_arrow()).map(Stored::Plain),
            None => Ok(column),
        }
    }
}
