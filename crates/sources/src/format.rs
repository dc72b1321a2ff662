//! What a file format must do. Listing, partitions, splitting and committing are the same for all.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use firesteel_functions_structured::Options;
use firesteel_operators::{Bounds, Reader};
use firesteel_types::arrow::{struct_array, value_at};
use firesteel_types::{DataType, Error, ErrorClass, Field, Result, Settings, Value, error, internal, unsupported};
use serde::{Deserialize, Serialize};

use crate::listing::DataFile;
use crate::text::HIVE_TEXT;

/// Fewer local files than this are planned on one thread.
const MANY_FILES: usize = 32;
/// For work that mostly waits for a server.
pub(crate) const REMOTE_THREADS: usize = 32;

/// A part of a file that one core reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    /// Bytes of text, or row groups.
    pub range: Range<u64>,
    /// Exact or estimated.
    pub rows: usize,
    /// The number of its first row in the file, where the format can tell.
    pub first_row: u64,
}

impl Piece {
    pub fn new(range: Range<u64>, rows: usize) -> Self {
        Self { range, rows, first_row: 0 }
    }
}

/// What a file's footer says of a column that is not nested.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnSummary {
    pub nulls: Option<u64>,
    pub bounds: Option<Bounds>,
}

pub(crate) trait Format: Send + Sync {
    fn name(&self) -> &'static str;

    fn holds(&self, data_type: &DataType) -> bool;

    /// Nothing if the files cannot tell.
    fn infer(&self, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>>;

    fn is_splittable(&self, file: &DataFile) -> bool;

    /// The pieces that belong to these bytes.
    fn pieces(&self, file: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>>;

    fn bounds(&self, _file: &DataFile, _piece: &Piece, _field: &Field) -> Option<Bounds> {
        None
    }

    /// What the options will misread in this file, and which option mends it.
    fn advice(&self, _file: &DataFile) -> Option<String> {
        None
    }

    /// Refuses a scan of just these fields, if it could not give the right rows.
    fn check_scan(&self, _wanted: &[&Field]) -> Result<()> {
        Ok(())
    }

    /// A reader that will be asked only for the `wanted` among the fields.
    fn reader(
        &self,
        file: &DataFile,
        piece: &Piece,
        fields: &Arc<[Field]>,
        wanted: &[usize],
    ) -> Result<Box<dyn Reader>>;

    /// What follows the number in a file's name.
    fn suffix(&self) -> Result<String>;

    fn writer(&self, file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>>;
}

pub(crate) trait Writer: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    fn held_bytes(&self) -> usize;

    /// Writes what is held, to free its memory.
    fn flush(&mut self) -> Result<()>;

    /// One for each column, or none. No more rows may follow.
    fn summaries(&mut self) -> Result<Vec<ColumnSummary>> {
        Ok(Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<()>;
}

/// The plain name of a format that is built in, from any of Spark's names for it.
pub fn format_name(name: &str) -> Result<&'static str> {
    let name = name.to_lowercase();
    let is_named =
        |format: &&str| name == *format || (name.contains("spark.") && name.split('.').any(|part| part == *format));
    match ["parquet", "orc", "avro", "csv", "json", "xml", "text", "binaryfile", "sequencefile", HIVE_TEXT]
        .into_iter()
        .find(is_named)
    {
        Some(format) => Ok(format),
        None if ["delta", "iceberg", "hudi", "hive", "jdbc", "kafka", "libsvm", "image"].iter().any(is_named) => {
            Err(unsupported!("the format `{name}`"))
        }
        None => Err(error!(
            Analysis,
            "DATA_SOURCE_NOT_FOUND",
            "There is no data source `{name}`. Built in are parquet, orc, avro, csv, json, xml, text, binaryFile, delta, iceberg and jdbc."
        )),
    }
}

pub(crate) fn format_of(name: &str, options: &Options, settings: &Settings) -> Result<Arc<dyn Format>> {
    Ok(match format_name(name)? {
        "parquet" => Arc::new(crate::parquet::Parquet::new(options, settings)?),
        "orc" => Arc::new(crate::orc::Orc::new(options, settings)?),
        "avro" => Arc::new(crate::avro::Avro::new(options, settings)?),
        "binaryfile" => Arc::new(crate::binary::BinaryFiles::new(settings)),
        "sequencefile" => Arc::new(crate::sequence::SequenceFiles::new(options)?),
        name => Arc::new(crate::text::TextFormat::new(name, options, settings)?),
    })
}

/// The rows of a small file of metadata, as structs, with their type.
pub fn read_values(
    format: &str,
    file: &DataFile,
    fields: Option<&[Field]>,
    settings: &Settings,
) -> Result<(DataType, Vec<Value>)> {
    let options = Options::new(&[(crate::avro::DROP_EMPTY_RECORDS.into(), String::new())]);
    let (format, mut rows) = (format_of(format, &options, settings)?, Vec::new());
    let fields: Arc<[Field]> = match fields {
        Some(fields) => fields.into(),
        None => format.infer(std::slice::from_ref(file), 1)?.unwrap_or_default().into(),
    };
    let wanted = Vec::from_iter(0..fields.len());
    for piece in format.pieces(file, 0..file.length)? {
        let mut reader = format.reader(file, &piece, &fields, &wanted)?;
        while let Some(count) = reader.advance().map_err(|cause| while_reading(file, cause))? {
            let column = |field: &usize| reader.column(*field)?.decode(None, &fields[*field].data_type.to_arrow());
            let records = struct_array(wanted.iter().map(column).collect::<Result<_>>()?, None, count)?;
            rows.extend((0..count).map(|row| value_at(&records, row)));
        }
    }
    Ok((DataType::Struct(fields), rows))
}

pub(crate) fn check_types(format: &dyn Format, fields: &[Field]) -> Result<()> {
    fields.iter().find(|field| !format.holds(&field.data_type)).map_or(Ok(()), |field| {
        let (format, name, data_type) = (format.name(), &field.name, field.data_type.sql());
        Err(error!(
            Analysis,
            "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
            "The {format} format cannot hold the column `{name}` of type {data_type}."
        ))
    })
}

pub(crate) fn check_names(fields: &[Field], settings: &Settings) -> Result<()> {
    let mut seen = foldhash::HashSet::default();
    let mut is_new = |name: &str| seen.insert(if settings.case_sensitive { name.into() } else { name.to_lowercase() });
    fields.iter().find(|field| !is_new(&field.name)).map_or(Ok(()), |field| {
        Err(error!(Analysis, "COLUMN_ALREADY_EXISTS", "The column `{}` appears twice. Rename one of them.", field.name))
    })
}

/// Names the file in an error that came from reading it.
pub(crate) fn while_reading(file: &DataFile, cause: Error) -> Error {
    let path = &file.location;
    match cause.condition() {
        condition
            if condition.starts_with("FAILED_READ_FILE")
                || matches!(cause.class(), ErrorClass::Analysis | ErrorClass::Upgrade) =>
        {
            cause
        }
        _ if path.exists().is_ok_and(|exists| !exists) => {
            error!(
                Execution,
                "FAILED_READ_FILE.FILE_NOT_EXIST",
                "{path} no longer exists. Read its folder again, or run REFRESH TABLE."
            )
        }
        "INTERNAL_ERROR" | "IO_ERROR" => {
            error!(Execution, "FAILED_READ_FILE.NO_HINT", "{path} could not be read: {}", cause.message())
        }
        _ => error!(Execution, "FAILED_READ_FILE.NO_HINT", "{path} could not be read: {cause}"),
    }
}

/// How many threads should read these files' footers.
pub(crate) fn threads_for<'a>(mut files: impl ExactSizeIterator<Item = &'a DataFile>, cores: usize) -> usize {
    match (files.len(), files.next().is_some_and(|file| file.location.as_local().is_none())) {
        (_, true) => REMOTE_THREADS,
        (..MANY_FILES, false) => 1,
        _ => cores,
    }
}

/// Maps the items on up to `cores` threads, for work that planning waits for.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    cores: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let results = claims.map_while(|index| Some(work(items.get(index)?).map(|result| (index, result))));
        results.collect::<Result<Vec<_>>>().inspect_err(|_| next.store(items.len(), Ordering::Relaxed))
    };
    let mut results = std::thread::scope(|scope| {
        let others: Vec<_> = (1..cores.min(items.len())).map(|_| scope.spawn(worker)).collect();
        let mine = worker();
        let others: Vec<_> = others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|_| Err(internal!("Reading a file panicked."))))
            .collect();
        std::iter::once(mine).chain(others).collect::<Result<Vec<_>>>()
    })?
    .into_iter()
    .flatten()
    .collect::<Vec<_>>();
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
