//! An ORC file's types as Spark sees them. Spark stores some as integers and names them in an attribute. The library
//! drops attributes, so that part of the footer is decoded here.

use std::io::Read;

use arrow::datatypes::{DataType as ArrowType, FieldRef};
use bytes::Bytes;
use firesteel_storage::{OpenFile, Stream};
use firesteel_types::arrow::import_field;
use firesteel_types::{DataType, Error, Field, Result, error, unsupported};
use orc_rust::ArrowReaderBuilder;
use orc_rust::compression::Decompressor;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::{DataType as OrcType, NamedColumn};
use prost::Message;

use super::messages::{Footer, PROLEPTIC_CALENDAR, PostScript, SPARK_TYPE_KEY};
use crate::batches::{invalid, map_leaves};
use crate::listing::DataFile;

/// Where the footer starts, and its length.
fn footer_span(file: &OpenFile) -> Result<(u64, u64)> {
    let length = file.entry().length;
    let tail = file.read(length.saturating_sub(256)..length)?;
    let script = tail.split_last().and_then(|(size, rest)| rest.get(rest.len().checked_sub((*size).into())?..));
    let script = script.ok_or_else(|| invalid("It has no ORC postscript."))?;
    let PostScript { footer_length, metadata_length, .. } = PostScript::decode(script).map_err(invalid)?;
    if metadata_length.is_none() && script.ends_with(b"ORC") {
        return Err(unsupported!("ORC files of Hive 0.11"));
    }
    let start = (length - 1 - script.len() as u64)
        .checked_sub(footer_length)
        .filter(|start| *start >= metadata_length.unwrap_or(0));
    Ok((start.ok_or_else(|| invalid("Its footer is longer than the file."))?, footer_length))
}

/// A file, as the library reads it.
pub(super) struct Chunks {
    file: OpenFile,
    /// Bytes that are added to those at an offset.
    addition: Option<(u64, Vec<u8>)>,
}

impl ChunkReader for Chunks {
    type T = Stream;

    fn len(&self) -> u64 {
        self.file.entry().length
    }

    fn get_read(&self, start: u64) -> std::io::Result<Stream> {
        Ok(self.file.stream(start..u64::MAX))
    }

    fn get_bytes(&self, start: u64, length: u64) -> std::io::Result<Bytes> {
        let bytes = self.file.read(start..start.saturating_add(length));
        let bytes = bytes.map_err(|cause| std::io::Error::other(cause.message()))?;
        Ok(match &self.addition {
            Some((offset, addition)) if *offset == start && length > 0 => [&bytes[..], addition].concat().into(),
            _ => bytes,
        })
    }
}

pub(super) fn builder(file: &OpenFile, addition: Option<(u64, Vec<u8>)>) -> Result<ArrowReaderBuilder<Chunks>> {
    // The library allocates whatever lengths the postscript gives.
    footer_span(file)?;
    ArrowReaderBuilder::try_new(Chunks { file: file.clone(), addition }).map_err(invalid)
}

pub(super) fn message<M: Message + Default>(
    file: &OpenFile,
    metadata: &FileMetadata,
    start: u64,
    length: u64,
) -> Result<M> {
    let (stored, mut plain) = (file.read(start..start.saturating_add(length))?, Vec::new());
    Decompressor::new(stored, metadata.compression(), Vec::new()).read_to_end(&mut plain)?;
    M::decode(&*plain).map_err(invalid)
}

pub(super) fn bad_footer(file: &DataFile, cause: Error) -> Error {
    if cause.condition() != "IO_ERROR" {
        return cause;
    }
    let (path, cause) = (&file.location, cause.message());
    error!(Execution, "FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER", "{path} is not an ORC file, or is damaged: {cause}")
}

/// Asks for wall clocks as decimal seconds, the one form that holds every year and every nanosecond.
pub(super) fn decoded(field: &FieldRef) -> FieldRef {
    map_leaves(field, &mut |leaf| match leaf {
        ArrowType::Timestamp(_, None) => ArrowType::Decimal128(38, 9),
        other => other.clone(),
    })
}

pub(super) struct Declared {
    footer: Footer,
    /// The draft of ORC 2 stores short decimals in another way.
    is_draft: bool,
}

impl Declared {
    pub fn read(file: &OpenFile, metadata: &FileMetadata) -> Result<Self> {
        let ((start, length), is_draft) = (footer_span(file)?, metadata.file_format_version().starts_with(['1', '2']));
        Ok(Self { footer: message(file, metadata, start, length)?, is_draft })
    }

    pub fn is_proleptic(&self) -> bool {
        self.footer.calendar == PROLEPTIC_CALENDAR
    }

    pub fn fields(&self, columns: &[NamedColumn]) -> Result<Vec<Field>> {
        columns.iter().map(|column| self.field(column)).collect()
    }

    pub fn field(&self, column: &NamedColumn) -> Result<Field> {
        Ok(Field::new(column.name(), self.type_of(column.data_type())?, true))
    }

    fn type_of(&self, stored: &OrcType) -> Result<DataType> {
        let mut attributes = self.footer.types.get(stored.column_index()).into_iter().flat_map(|node| &node.attributes);
        Ok(match (stored, attributes.find(|attribute| attribute.key == SPARK_TYPE_KEY)) {
            (OrcType::Int { .. } | OrcType::Long { .. }, Some(name)) => {
                DataType::from_json(&name.value.as_str().into())?
            }
            (OrcType::Struct { children, .. }, _) => DataType::structure(self.fields(children)?),
            (OrcType::List { child, .. }, _) => DataType::array(self.type_of(child)?, true),
            (OrcType::Map { key, value, .. }, _) => DataType::map(self.type_of(key)?, self.type_of(value)?, true),
            (OrcType::Union { .. }, _) => return Err(unsupported!("ORC unions")),
            (OrcType::Timestamp { .. }, _) => DataType::Timestamp,
            (OrcType::Decimal { precision: 0, .. }, _) => DataType::Decimal(38, 10),
            _ => import_field(&arrow::datatypes::Field::new("", stored.to_arrow_data_type(), true))?.data_type,
        })
    }

    /// Refuses the decimals that the library would decode wrongly.
    pub fn check_readable(&self, stored: &OrcType) -> Result<()> {
        match stored {
            OrcType::Struct { children, .. } => {
                children.iter().try_for_each(|child| self.check_readable(child.data_type()))
            }
            OrcType::List { child, .. } => self.check_readable(child),
            OrcType::Map { key, value, .. } => self.check_readable(key).and(self.check_readable(value)),
            OrcType::Decimal { precision: 0, .. } => Err(unsupported!("Hive 0.11's ORC decimals, which have no scale")),
            OrcType::Decimal { precision: ..=18, .. } if self.is_draft => Err(unsupported!("the decimals of ORC 2")),
            _ => Ok(()),
        }
    }
}
