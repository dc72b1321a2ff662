//! `binaryFile`: each file is one row, and its content is read only if the query uses it.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use firesteel_operators::{Reader, Stored};
use firesteel_types::arrow::array_of;
use firesteel_types::{DataType, Field, Result, Settings, Value, bail, error};

use crate::format::{Format, Piece, Writer};
use crate::listing::DataFile;

const MOST_BYTES_SETTING: &str = "spark.sql.sources.binaryFile.maxLength";
const COLUMNS: [(&str, DataType); 4] = [
    ("path", DataType::String),
    ("modificationTime", DataType::Timestamp),
    ("length", DataType::Long),
    ("content", DataType::Binary),
];

#[derive(Debug)]
pub(crate) struct BinaryFiles {
    most_bytes: u64,
}

impl BinaryFiles {
    pub fn new(settings: &Settings) -> Self {
        let most = i64::from(i32::MAX);
        Self { most_bytes: settings.number(MOST_BYTES_SETTING).unwrap_or(most).clamp(0, most) as u64 }
    }
}

fn read_only<T>() -> Result<T> {
    Err(error!(Analysis, "UNSUPPORTED_FEATURE.WRITE_FOR_BINARY_SOURCE", "The format binaryFile can only be read."))
}

impl Format for BinaryFiles {
    fn name(&self) -> &'static str {
        "binaryfile"
    }

    fn holds(&self, _: &DataType) -> bool {
        true
    }

    fn infer(&self, _: &[DataFile], _: usize) -> Result<Option<Vec<Field>>> {
        Ok(Some(COLUMNS.map(|(name, data_type)| Field::new(name, data_type, true)).into()))
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        false
    }

    fn pieces(&self, _: &DataFile, range: Range<u64>) -> Result<Vec<Piece>> {
        Ok(vec![Piece::new(range, 1)])
    }

    fn check_scan(&self, wanted: &[&Field]) -> Result<()> {
        if let Some(other) = wanted.iter().find(|field| !COLUMNS.contains(&(&*field.name, field.data_type.clone()))) {
            bail!(
                Analysis,
                "DATA_SOURCE_TABLE_SCHEMA_MISMATCH",
                "binaryFile has no column `{}` of type {}.",
                other.name,
                other.data_type.sql()
            );
        }
        Ok(())
    }

    fn reader(&self, file: &DataFile, _: &Piece, fields: &Arc<[Field]>, _: &[usize]) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Row { file: file.clone(), fields: fields.clone(), most_bytes: self.most_bytes, is_unread: true }))
    }

    fn suffix(&self) -> Result<String> {
        read_only()
    }

    fn writer(&self, _: Box<dyn Write + Send>, _: &[Field]) -> Result<Box<dyn Writer>> {
        read_only()
    }
}

struct Row {
    file: DataFile,
    fields: Arc<[Field]>,
    most_bytes: u64,
    is_unread: bool,
}

impl Reader for Row {
    fn rows(&self) -> usize {
        1
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        Ok(std::mem::take(&mut self.is_unread).then_some(1))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        let (DataFile { location, length, modified, .. }, data_type) = (&self.file, &self.fields[field].data_type);
        let value = match data_type {
            DataType::String => Value::String(location.url().into()),
            DataType::Timestamp => Value::Int(modified / 1000 * 1000),
            DataType::Long => Value::Int(*length as i64),
            _ if *length > self.most_bytes => {
                bail!(
                    Execution,
                    "IO_ERROR",
                    "It has {length} bytes, and `{MOST_BYTES_SETTING}` is {}.",
                    self.most_bytes
                )
            }
            _ => Value::Binary(self.file.open()?.expect_length(*length)?.read(0..*length)?[..].into()),
        };
        array_of([&value], data_type).map(Stored::Plain)
    }
}
