//! Formats that are lines of text: plain text, CSV, JSON and XML. This module cuts files into blocks of whole lines,
//! and a [`Dialect`] says what the lines mean.

mod advice;
mod codec;
mod framed;
mod hive;
mod lines;
mod plain;
mod records;

use std::fmt::Debug;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use firesteel_functions_structured::{Csv, Json, Options, XmlFile};
use firesteel_operators::{BATCH_ROWS, Reader, Stored};
use firesteel_types::{DataType, Field, Result, Settings, bail};

use crate::format::{Format, Piece, Writer};
use crate::listing::DataFile;
pub(crate) use codec::Codec;
use codec::{Charset, Sink};
pub use hive::HIVE_TEXT;
use lines::{Blocks, Separator};
use records::Records;

const PIECE_BYTES: u64 = 16 << 20;
/// For estimates of rows.
const LINE_BYTES: u64 = 64;
const COMPRESSION_RATIO: u64 = 4;

/// Turns a block into its number of rows and the wanted columns.
type Decode = Box<dyn FnMut(Bytes) -> Result<(usize, Vec<ArrayRef>)> + Send>;
/// Appends a batch's lines.
type Encode = Box<dyn FnMut(&RecordBatch, &mut String) -> Result<()> + Send>;

trait Dialect: Debug + Send + Sync {
    fn holds(&self, data_type: &DataType) -> bool;

    fn infer(&self, format: &TextFormat, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>>;

    fn decoder(&self, format: &TextFormat, fields: &[Field], wanted: &[usize], at_file_start: bool) -> Result<Decode>;

    /// With what comes first in each file.
    fn encoder(&self, format: &TextFormat, fields: &[Field]) -> Result<(String, Encode)>;

    /// What comes last in each file.
    fn footer(&self) -> String {
        String::new()
    }
}

pub(crate) struct TextFormat {
    name: &'static str,
    dialect: Box<dyn Dialect>,
    separator: Separator,
    /// What ends each line that is written.
    line_end: String,
    charset: Charset,
    compression: Option<String>,
    corrupt_column: Option<String>,
    options: Options,
}

impl TextFormat {
    pub fn new(name: &'static str, options: &Options, settings: &Settings) -> Result<Self> {
        let (dialect, whole): (Box<dyn Dialect>, _) = match name {
            "text" => (Box::new(plain::Plain), "wholetext"),
            HIVE_TEXT => (Box::new(hive::HiveText::new(options, settings)?), "wholetext"),
            "json" => (
                Box::new(Records { codec: Arc::new(Json::new(options, settings)?), nests: true, checks_header: false }),
                "multiLine",
            ),
            "xml" => (
                Box::new(Records {
                    codec: Arc::new(XmlFile::new(options, settings)?),
                    nests: true,
                    checks_header: false,
                }),
                "multiLine",
            ),
            _ => {
                let checks_header = options.flag("enforceSchema")? == Some(false);
                (
                    Box::new(Records { codec: Arc::new(Csv::new(options, settings)?), nests: false, checks_header }),
                    "multiLine",
                )
            }
        };
        let line_end = options.get("lineSep");
        let separator = match line_end {
            Some("") => bail!(IllegalArgument, "INVALID_LINE_SEPARATOR.EMPTY", "`lineSep` cannot be empty."),
            _ if name == "xml" || options.flag(whole)? == Some(true) => Separator::None,
            Some(given) => Separator::Given(given.into()),
            None => Separator::Newline,
        };
        let corrupt_column =
            options.get("columnNameOfCorruptRecord").or(settings.get("spark.sql.columnNameOfCorruptRecord"));
        let charset = options.get("encoding").or(options.get("charset")).filter(|_| name != "text");
        Ok(Self {
            name,
            dialect,
            separator,
            options: options.clone(),
            corrupt_column: corrupt_column.filter(|_| name != "text").map(str::to_owned),
            line_end: line_end.unwrap_or("\n").into(),
            charset: charset.map_or(Ok(Charset::Utf8), Charset::named)?,
            compression: options.get("compression").or(options.get("codec")).map(str::to_owned),
        })
    }

    fn codec(&self) -> Result<Codec> {
        self.compression.as_deref().map_or(Ok(Codec::None), Codec::named)
    }

    fn blocks(&self, file: &DataFile, range: &Range<u64>) -> Result<Blocks> {
        Blocks::open(file, range, &self.separator, self.charset)
    }
}

impl Format for TextFormat {
    fn name(&self) -> &'static str {
        self.name
    }

    fn holds(&self, data_type: &DataType) -> bool {
        self.dialect.holds(data_type)
    }

    fn infer(&self, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>> {
        self.dialect.infer(self, files, cores)
    }

    fn advice(&self, file: &DataFile) -> Option<String> {
        advice::for_file(self, file)
    }

    fn check_scan(&self, wanted: &[&Field]) -> Result<()> {
        match wanted {
            [only] if Some(&*only.name) == self.corrupt_column.as_deref() => bail!(
                Analysis,
                "UNSUPPORTED_FEATURE.QUERY_ONLY_CORRUPT_RECORD_COLUMN",
                "A query cannot read only `{}`, since what is corrupt depends on the other columns. Cache the rows first. \
    If it is the only column, the file may need the option `multiLine`.",
                only.name
            ),
            _ => Ok(()),
        }
    }

    fn is_splittable(&self, file: &DataFile) -> bool {
        self.separator.is_seekable()
            && !matches!(self.charset, Charset::Other(_))
            && Codec::of_file(file) == Codec::None
    }

    fn pieces(&self, file: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>> {
        let length = bytes.end - bytes.start;
        let count = if self.is_splittable(file) { length.div_ceil(PIECE_BYTES) } else { 1 };
        let ratio = if Codec::of_file(file) == Codec::None { 1 } else { COMPRESSION_RATIO };
        let (edge, rows) = (
            |index| bytes.start + length * index / count,
            (length * ratio).div_ceil(LINE_BYTES * count.max(1)) as usize,
        );
        Ok((0..count).map(|index| Piece::new(edge(index)..edge(index + 1), rows)).collect())
    }

    fn reader(
        &self,
        file: &DataFile,
        piece: &Piece,
        fields: &Arc<[Field]>,
        wanted: &[usize],
    ) -> Result<Box<dyn Reader>> {
        Ok(Box::new(TextReader {
            decode: self.dialect.decoder(self, fields, wanted, piece.range.start == 0)?,
            blocks: self.blocks(file, &piece.range)?,
            wanted: wanted.to_vec(),
            estimate: piece.rows,
            decoded: (0, Vec::new()),
            batch: 0..0,
        }))
    }

    fn suffix(&self) -> Result<String> {
        let own = match self.name {
            "text" => ".txt".into(),
            HIVE_TEXT => String::new(),
            name => format!(".{name}"),
        };
        Ok(own + self.codec()?.extension())
    }

    fn writer(&self, file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>> {
        let ((text, encode), mut sink) = (self.dialect.encoder(self, fields)?, self.codec()?.compress(file)?);
        sink.write_all(&self.charset.encode(&text))?;
        Ok(Box::new(TextWriter { sink, encode, charset: self.charset, footer: self.dialect.footer() }))
    }
}

struct TextReader {
    blocks: Blocks,
    decode: Decode,
    wanted: Vec<usize>,
    estimate: usize,
    decoded: (usize, Vec<ArrayRef>),
    batch: Range<usize>,
}

impl Reader for TextReader {
    fn rows(&self) -> usize {
        self.estimate
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        while self.batch.end == self.decoded.0 {
            let Some(block) = self.blocks.next()? else { return Ok(None) };
            (self.decoded, self.batch) = ((self.decode)(block)?, 0..0);
        }
        let rest = self.decoded.0 - self.batch.end;
        self.batch = self.batch.end..self.batch.end + rest.div_ceil(rest.div_ceil(BATCH_ROWS));
        Ok(Some(self.batch.len()))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        let column = self.wanted.iter().zip(&self.decoded.1).find(|(wanted, _)| **wanted == field);
        let (_, column) =
            column.ok_or_else(|| firesteel_types::internal!("A column was read that was not planned."))?;
        Ok(Stored::Plain(column.slice(self.batch.start, self.batch.len())))
    }
}

struct TextWriter {
    sink: Box<dyn Sink>,
    encode: Encode,
    charset: Charset,
    footer: String,
}

impl Writer for TextWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut text = String::with_capacity(batch.num_rows() * LINE_BYTES as usize);
        (self.encode)(batch, &mut text)?;
        Ok(self.sink.write_all(&self.charset.encode(&text))?)
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.sink.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.sink.write_all(&self.charset.encode(&self.footer))?;
        Ok(self.sink.finish()?)
    }
}
