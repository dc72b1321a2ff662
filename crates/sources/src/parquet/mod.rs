//! Parquet. A piece is a row group.

mod chunk;
mod conform;
mod footer;
mod hybrid;
mod pages;
mod read;
mod snappy;
mod unshred;
mod write;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use firesteel_functions_structured::Options;
use firesteel_operators::{Bounds, Reader};
use firesteel_types::{DataType, Error, Field, Result, Settings, Zone, error, unsupported};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use crate::calendars::Rebase;
use crate::format::{Format, Piece, Writer, in_parallel, threads_for};
use crate::listing::DataFile;
pub use conform::FIELD_ID_KEY;
pub(crate) use conform::{conform, merge_fields};
use footer::Footer;

#[derive(Clone, Debug)]
pub(crate) struct Parquet {
    merge_schemas: bool,
    case_sensitive: bool,
    codec: String,
    /// For files that do not name their calendar.
    rebase: Option<Rebase>,
    int96_rebase: Option<Rebase>,
    write_rebase: Option<Rebase>,
    zone: Zone,
}

fn invalid(cause: ParquetError) -> Error {
    error!(Execution, "IO_ERROR", "{cause}")
}

impl Parquet {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        let asked = |name: &str, when: &str, legacy| {
            let option = if legacy == Rebase::FromHybrid { name } else { &format!("{name}{when}") };
            Rebase::asked(options, option, settings, &format!("spark.sql.parquet.{name}{when}"), legacy)
        };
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
            rebase: asked("datetimeRebaseMode", "InRead", Rebase::FromHybrid)?,
            int96_rebase: asked("int96RebaseMode", "InRead", Rebase::FromHybrid)?,
            write_rebase: asked("datetimeRebaseMode", "InWrite", Rebase::ToHybrid)?,
            zone: settings.zone.clone(),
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
        let mut schemas =
            in_parallel(&read, threads_for(files.iter(), cores), |file| Footer::of(file)?.fields())?.into_iter();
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
        let (footer, mut end) = (Footer::of(file)?, 0);
        let pieces = (0..).zip(footer.row_groups()).filter_map(|(index, group)| {
            let piece = Piece { range: index..index + 1, rows: group.num_rows() as usize, first_row: end };
            end += group.num_rows() as u64;
            (piece.rows > 0 && bytes.contains(&middle(group))).then_some(piece)
        });
        Ok(pieces.collect())
    }

    fn bounds(&self, file: &DataFile, piece: &Piece, field: &Field) -> Option<Bounds> {
        let (footer, group) = (Footer::of(file).ok()?, piece.range.start as usize);
        let column = footer.column(field, self.case_sensitive)?;
        let chunk = footer.row_groups().get(group)?.column(footer.verbatim_leaf(column, &field.data_type)?);
        let is_rebased = matches!(field.data_type, DataType::Date | DataType::Timestamp)
            && footer.rebase(group, column, self).is_some();
        footer::bounds_of(chunk, &field.data_type).filter(|_| !is_rebased)
    }

    fn reader(
        &self,
        file: &DataFile,
        piece: &Piece,
        fields: &Arc<[Field]>,
        wanted: &[usize],
    ) -> Result<Box<dyn Reader>> {
        let file = file.open()?.expect_length(file.length)?;
        let (footer, group) = (Footer::of(file.entry())?, piece.range.start as usize);
        let source = read::RowGroupReader { file, footer, group, fields: fields.clone(), parquet: self.clone() };
        Ok(Box::new(source.start(wanted)))
    }

    fn suffix(&self) -> Result<String> {
        Ok(format!("{}.parquet", self.compression()?.1))
    }

    fn writer(&self, file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>> {
        Ok(Box::new(write::ParquetWriter::new(file, fields, self)?))
    }
}
