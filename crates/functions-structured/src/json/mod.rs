//! JSON with Spark's options.

mod decode;
mod encode;
mod fields;
mod infer;
mod regular;
mod scan;

use firesteel_expr::prelude::*;
use firesteel_types::Settings;

pub(crate) use decode::{Fit, parse_variant};
pub(crate) use fields::FieldIndex;
pub(crate) use infer::Shape;
pub(crate) use scan::{Scanner, Syntax, Token};

use crate::codec::Tolerance;
use crate::scalars::Scalars;
use crate::{Codec, Decoder, Inference, Options};

#[derive(Clone, Debug)]
pub struct Json {
    pub(crate) syntax: Syntax,
    /// Whether a value that is read as a string keeps its spelling, as it does from a file's line.
    pub(crate) verbatim: bool,
    primitives_as_strings: bool,
    prefers_decimal: bool,
    infers_timestamps: bool,
    drops_null_fields: bool,
    omits_nulls: bool,
    sorts_keys: bool,
    pretty: bool,
    line_end: String,
    pub(crate) tolerance: Tolerance,
    pub(crate) scalars: Scalars,
}

impl Json {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        options.refuse(&["singleVariantColumn", "explodeEmbeddedArray", "writeNonAsciiCharacterAsCodePoint"])?;
        let flag = |name, default| options.flag(name).map(|flag| flag.unwrap_or(default));
        let syntax = Syntax {
            comments: flag("allowComments", false)?,
            bare_names: flag("allowUnquotedFieldNames", false)?,
            single_quotes: flag("allowSingleQuotes", true)?,
            leading_zeros: flag("allowNumericLeadingZeros", false)?,
            any_escape: flag("allowBackslashEscapingAnyCharacter", false)?,
            control_characters: flag("allowUnquotedControlChars", false)?,
            special_numbers: flag("allowNonNumericNumbers", true)?,
        };
        Ok(Self {
            syntax,
            verbatim: true,
            primitives_as_strings: flag("primitivesAsString", false)?,
            prefers_decimal: flag("prefersDecimal", false)?,
            infers_timestamps: flag("inferTimestamp", false)?,
            drops_null_fields: flag("dropFieldIfAllNull", false)?,
            omits_nulls: flag("ignoreNullFields", settings.flag("spark.sql.jsonGenerator.ignoreNullFields"))?,
            sorts_keys: flag("sortKeys", false)?,
            pretty: flag("pretty", false)?,
            line_end: options.get("lineSep").unwrap_or("\n").into(),
            tolerance: Tolerance::new(options, settings),
            scalars: Scalars::new(options, settings)?,
        })
    }
}

impl Codec for Json {
    fn records<'a>(&self, file: &'a [u8]) -> Vec<&'a [u8]> {
        vec![file]
    }

    fn ignores(&self, record: &[u8]) -> bool {
        record.iter().all(u8::is_ascii_whitespace)
    }

    fn has_header(&self) -> bool {
        false
    }

    fn infers_from_rows(&self) -> bool {
        true
    }

    fn inference(&self, _first: &[u8]) -> Box<dyn Inference> {
        Box::new(infer::Shapes::new(self))
    }

    fn decoder(&self, fields: &[Field], wanted: &[usize]) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(self.rows(&wanted.iter().map(|at| &fields[*at]).collect::<Vec<_>>())?))
    }

    fn header(&self, _fields: &[Field]) -> String {
        String::new()
    }

    fn encode(&self, fields: &[Field], columns: &[ArrayRef], rows: usize, out: &mut String) -> Result<()> {
        let write = self.laid_out(self.object_printer(fields, columns)?);
        for row in 0..rows {
            write(row, out);
            out.push_str(&self.line_end);
        }
        Ok(())
    }
}
