//! Parquet. A piece is a row group.

mod chunk;
mod conform;
mod footer;
mod hybrid;
mod pages;
mod read;
mod write;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use firesteel_functions_structured::Options;
use firesteel_operators::{Bounds, Reader};
use firesteel_types::{DataType, Error, Field, Result, Settings, error, unsupported};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use crate::format::{Format, Piece, Writer, in_parallel};
use crate::listing::DataFile;
pub(crate) use conform::{conform, merge_fields};
use footer::Footer;

#[derive(Debug)]
pub(crate) struct Parquet {
    merge_schemas: bool,
    case_sensitive: bool,
    codec: String,
}

fn invalid(cause: ParquetError) -> Error {
    error!(Execution, "IO_ERROR", "{cause}")
}

impl Parquet {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        if let Some(name) = ["datetimeRebaseMode", "int96RebaseMode"]
            .iter()
            .find(|name| options.get(name).is_some_and(|mode| mode.eq_ignore_ascii_case("legacy")))
        {
            return Err(unsupported!("`{name}` LEGACY"));
        }
        if let Some(name) = ["binaryAsString", "fieldId.read.enabled"]
            .iter()
            .find(|name| settings.flag(&format!("spark.sql.parquet.{name}")))
        {
            return Err(unsupported!("the setting `spark.sql.parquet.{name}`"));
        }
        let codec = options
            .get("compression")
            .or(options.get("parquet.compression"))
            .or(settings.get("spark.sql.parquet.compression.codec"));
        Ok(Self {
            merge_schemas: options
                .flag("mergeSchema")?
                .unwrap_or_else(|| settings.flag("spark.sql.parquet.mergeSchema")),
            case_sensitive: settings.case_sensitive,
            codec: codec.unwrap_or("snappy").to_lowercase(),
        })
    }

    fn compression(&self) -> Result<(Compression, &'static str)> {
        Ok(match self.codec.as_str() {
            "none" | "uncompressed" => (Compression::UNCOMPRESSED, ""),
            "snappy" => (Compression::SNAPPY, ".snappy"),
            "gzip" => (Compression::GZIP(Default::default()), ".gz"),
            "zstd" => (Compression::ZSTD(Default::default()), ".zstd"),
            "brotli" => (Compression::BROTLI(Default::default()), ".br"),
            "lz4" => (Compression::LZ4, ".lz4hadoop"),
            "lz4_raw" => (Compression::LZ4_RAW, ".lz4raw"),
            other => {
                return Err(error!(
                    IllegalArgument,
                    "CODEC_NOT_AVAILABLE.WITH_AVAILABLE_CODECS_SUGGESTION",
                    "Parquet has no codec `{other}`. It has none, snappy, gzip, zstd, brotli, lz4 and lz4_raw."
                ));
            }
        })
    }
}

impl Format for Parquet {
    fn name(&self) -> &'static str {
        "parquet"
    }

    fn holds(&self, data_type: &DataType) -> bool {
        !data_type.contains(&|part| {
            matches!(part, DataType::CalendarInterval) || matches!(part, DataType::Struct(fields) if fields.is_empty())
        })
    }

    fn infer(&self, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>> {
        let read: Vec<_> =
            files.iter().filter(|file| file.length > 0).take(if self.merge_schemas { usize::MAX } else { 1 }).collect();
        let mut schemas = in_parallel(&read, cores, |file| Footer::of(file)?.fields())?.into_iter();
        schemas
            .next()
            .map(|first| schemas.try_fold(first, |known, more| conform::merge_fields(known, &more)))
            .transpose()
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn pieces(&self, file: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>> {
        let middle = |group: &RowGroupMetaData| {
            let start = group.columns().first().map_or(0, |first| first.byte_range().0);
            (start + group.compressed_size() as u64 / 2).min(file.length - 1)
        };
        let footer = Footer::of(file)?;
        let inside =
            (0..).zip(footer.row_groups()).filter(|(_, group)| group.num_rows() > 0 && bytes.contains(&middle(group)));
        Ok(inside.map(|(index, group)| Piece { range: index..index + 1, rows: group.num_rows() as usize }).collect())
    }

    fn bounds(&self, file: &DataFile, piece: &Piece, field: &Field) -> Option<Bounds> {
        let footer = Footer::of(file).ok()?;
        let leaf = footer.verbatim_leaf(footer.column(&field.name, self.case_sensitive)?, &field.data_type)?;
        footer::bounds_of(footer.row_groups().get(piece.range.start as usize)?.column(leaf), &field.data_type)
    }

    fn reader(&self, file: &DataFile, piece: &Piece, fields: &Arc<[Field]>, _: &[usize]) -> Result<Box<dyn Reader>> {
        let opened = std::fs::File::open(&file.path)?;
        let found = opened.metadata()?;
        if found.len() != file.length {
            return Err(error!(
                Execution,
                "IO_ERROR", "It has changed since it was listed. Read it again, or run REFRESH TABLE."
            ));
        }
        let source = read::RowGroupReader {
            file: Arc::new(opened),
            length: file.length,
            footer: Footer::of(&DataFile { modified: found.modified()?, ..file.clone() })?,
            group: piece.range.start as usize,
            fields: fields.clone(),
            case_sensitive: self.case_sensitive,
        };
        Ok(Box::new(source.start()))
    }

    fn suffix(&self) -> Result<String> {
        Ok(format!("{}.parquet", self.compression()?.1))
    }

    fn writer(&self, file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>> {
        Ok(Box::new(write::ParquetWriter::new(file, fields, self.compression()?.0)?))
    }
}
