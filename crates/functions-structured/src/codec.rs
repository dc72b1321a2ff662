//! What a format of records in text offers, to files and to functions alike.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;

use firesteel_expr::prelude::*;
use firesteel_types::Settings;

use crate::Options;
use crate::columns::Column;
use crate::scalars::Scalars;

/// A format with its options. A record is a line without its end, or one of [`Codec::records`].
pub trait Codec: Debug + Send + Sync {
    /// The records of a whole file that is read with `multiLine`.
    fn records<'a>(&self, file: &'a [u8]) -> Vec<&'a [u8]>;

    /// Whether a record is blank or a comment. Decoders and inferences skip these themselves.
    fn ignores(&self, record: &[u8]) -> bool;

    /// Whether the first record of a file that is not ignored names the columns. The caller leaves it out.
    fn has_header(&self) -> bool;

    /// Whether the schema depends on more than that first record.
    fn infers_from_rows(&self) -> bool;

    /// `first` is the first record of all that is not ignored.
    fn inference(&self, first: &[u8]) -> Box<dyn Inference>;

    /// Gives the columns at `wanted` among `fields`, in that order.
    fn decoder(&self, fields: &[Field], wanted: &[usize]) -> Result<Box<dyn Decoder>>;

    /// What goes before a file's first row, with its line end.
    fn header(&self, fields: &[Field]) -> String;

    /// Appends a line for each row.
    fn encode(&self, fields: &[Field], columns: &[ArrayRef], rows: usize, out: &mut String) -> Result<()>;

    /// What goes after a file's last row.
    fn footer(&self) -> String {
        String::new()
    }
}

pub trait Decoder: Send {
    /// Adds a record's rows: usually one, but none if it is dropped, and many for a JSON array.
    fn push(&mut self, record: &[u8]) -> Result<()>;

    /// Takes many whole lines at once if they are regular, and otherwise nothing. Tells which it did.
    fn push_regular(&mut self, _lines: &[u8]) -> bool {
        false
    }

    fn rows(&self) -> usize;

    /// Takes the rows so far, in the inside form.
    fn finish(&mut self) -> Result<Vec<ArrayRef>>;
}

pub trait Inference: Send + Any {
    fn push(&mut self, record: &[u8]) -> Result<()>;

    /// Takes many whole lines at once if they are regular, and otherwise nothing. Tells which it did.
    fn push_regular(&mut self, _lines: &[u8]) -> bool {
        false
    }

    /// Adds what another inference of the same codec has seen.
    fn merge(&mut self, other: Box<dyn Inference>);

    fn finish(&self) -> Vec<Field>;
}

/// Bytes that are not UTF-8 become U+FFFD.
#[inline]
pub(crate) fn as_text(record: &[u8]) -> Cow<'_, str> {
    if record.is_ascii() {
        // SAFETY: ASCII is valid UTF-8.
        return unsafe { str::from_utf8_unchecked(record) }.into();
    }
    String::from_utf8_lossy(record)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Permissive,
    DropMalformed,
    FailFast,
}

/// What becomes of a record that does not fit.
#[derive(Clone, Debug)]
pub(crate) struct Tolerance {
    pub mode: Mode,
    pub corrupt_column: String,
}

impl Tolerance {
    pub fn new(options: &Options, settings: &Settings) -> Self {
        let mode = match options.get("mode").unwrap_or_default().to_uppercase().as_str() {
            "DROPMALFORMED" => Mode::DropMalformed,
            "FAILFAST" => Mode::FailFast,
            _ => Mode::Permissive,
        };
        let name = options.get("columnNameOfCorruptRecord").or(settings.get("spark.sql.columnNameOfCorruptRecord"));
        Self { mode, corrupt_column: name.unwrap_or_default().into() }
    }
}

pub(crate) fn malformed(record: &str) -> Error {
    let advice = "Set the option `mode` to PERMISSIVE to get nulls instead";
    let start = &record[..record.floor_char_boundary(200)];
    error!(Runtime, "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", "This record is malformed: {start}. {advice}.")
}

/// The columns that a decoder fills.
pub(crate) struct Table {
    pub columns: Vec<Column>,
    pub rows: usize,
    /// Which column takes a malformed record's text.
    pub corrupt: Option<usize>,
    mode: Mode,
}

impl Table {
    pub fn new(fields: &[&Field], tolerance: &Tolerance, scalars: &Scalars) -> Result<Self> {
        let corrupt = fields.iter().position(|field| *field.name == tolerance.corrupt_column);
        if corrupt.is_some_and(|at| fields[at].data_type != DataType::String) {
            bail!(
                Analysis,
                "INVALID_CORRUPT_RECORD_TYPE",
                "The column `{}` must be a STRING.",
                tolerance.corrupt_column
            );
        }
        fields.iter().try_for_each(|field| scalars.check_reading(&field.data_type))?;
        Ok(Self {
            columns: fields.iter().map(|field| Column::new(&field.data_type)).collect(),
            rows: 0,
            corrupt,
            mode: tolerance.mode,
        })
    }

    /// Drops everything after the first `rows` rows.
    pub fn rewind(&mut self, rows: usize) {
        self.rows = rows;
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
    }

    /// Ends a row, with nulls in the columns that got no value.
    #[inline]
    pub fn end_row(&mut self, record: &str, fits: bool) -> Result<()> {
        match (fits, self.mode) {
            (true, _) => {}
            (_, Mode::FailFast) => return Err(malformed(record)),
            (_, Mode::DropMalformed) => {
                self.rewind(self.rows);
                return Ok(());
            }
            (_, Mode::Permissive) => self.corrupt.into_iter().for_each(|at| self.columns[at].push_string(record)),
        }
        self.rows += 1;
        self.columns.iter_mut().for_each(|column| column.pad(self.rows));
        Ok(())
    }

    /// Ends the rows that were read a column at a time, or takes back an attempt that failed.
    pub fn end_rows(&mut self, added: Option<usize>) -> bool {
        match added {
            Some(rows) => self.rows += rows,
            None => self.rewind(self.rows),
        }
        self.columns.iter_mut().for_each(|column| column.pad(self.rows));
        added.is_some()
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        self.columns.iter_mut().map(Column::finish).collect()
    }
}
