//! CSV with Spark's options and its parser's habits.

mod decode;
mod encode;
mod infer;
mod regular;
mod split;

use firesteel_expr::prelude::*;
use firesteel_expr::text::Style;
use firesteel_types::Settings;

use crate::codec::{Tolerance, as_text};
use crate::scalars::Scalars;
use crate::{Codec, Decoder, Inference, Options};

#[derive(Clone, Debug)]
pub struct Csv {
    delimiter: String,
    quote: Option<u8>,
    escape: Option<u8>,
    /// What keeps an escape from escaping the quote after it.
    escape_of_escape: Option<u8>,
    comment: Option<u8>,
    header: bool,
    infers_types: bool,
    prefers_date: bool,
    /// `None` where the user left it open: reading keeps white space, and writing drops it.
    trims_start: Option<bool>,
    trims_end: Option<bool>,
    null: String,
    empty: Option<String>,
    /// The spellings of NaN and the two infinities.
    specials: [String; 3],
    quotes_all: bool,
    escapes_quotes: bool,
    on_stray_quote: StrayQuote,
    line_end: Option<String>,
    case_sensitive: bool,
    /// For bytes and nested values.
    style: Style,
    pub(crate) tolerance: Tolerance,
    scalars: Scalars,
}

/// What to do at a quote inside a quoted value that is neither escaped nor its end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum StrayQuote {
    StopAtDelimiter,
    StopAtClosingQuote,
    SkipValue,
    Fail,
}

fn character(options: &Options, name: &str, default: Option<u8>) -> Result<Option<u8>> {
    match options.get(name).map(str::as_bytes) {
        None => Ok(default),
        Some([] | [0]) => Ok(None),
        Some([byte]) => Ok(Some(*byte)),
        Some(_) => {
            bail!(Runtime, "OPTION_VALUE_EXCEEDS_ONE_CHARACTER", "The option `{name}` must be one ASCII character.")
        }
    }
}

fn delimiter(options: &Options) -> Result<String> {
    let escapes = [
        (r"\\", "\\"),
        (r"\t", "\t"),
        (r"\r", "\r"),
        (r"\b", "\x08"),
        (r"\f", "\x0C"),
        (r#"\""#, "\""),
        (r"\'", "'"),
        (r"\u0000", "\0"),
    ];
    let (mut rest, mut delimiter) = (options.get("sep").or(options.get("delimiter")).unwrap_or(","), String::new());
    while let Some(at) = rest.find('\\') {
        let Some((escape, meaning)) = escapes.iter().find(|(escape, _)| rest[at..].starts_with(escape)) else {
            bail!(
                IllegalArgument,
                "INVALID_DELIMITER_VALUE.UNSUPPORTED_SPECIAL_CHARACTER",
                "A delimiter cannot hold `{}`.",
                &rest[at..]
            )
        };
        delimiter.extend([&rest[..at], meaning]);
        rest = &rest[at + escape.len()..];
    }
    Some(delimiter + rest)
        .filter(|delimiter| !delimiter.is_empty())
        .ok_or_else(|| error!(IllegalArgument, "INVALID_DELIMITER_VALUE.EMPTY_STRING", "The delimiter is empty."))
}

impl Csv {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        options.refuse(&["singleVariantColumn"])?;
        let text = |name, default: &str| options.get(name).unwrap_or(default).to_owned();
        let (quote, escape) = (character(options, "quote", Some(b'"'))?, character(options, "escape", Some(b'\\'))?);
        Ok(Self {
            delimiter: delimiter(options)?,
            quote,
            escape,
            escape_of_escape: character(options, "charToEscapeQuoteEscaping", escape.filter(|_| escape != quote))?,
            comment: character(options, "comment", None)?,
            header: options.flag("header")?.unwrap_or(false),
            infers_types: options.flag("inferSchema")?.unwrap_or(false),
            prefers_date: options.flag("preferDate")?.unwrap_or(true),
            trims_start: options.flag("ignoreLeadingWhiteSpace")?,
            trims_end: options.flag("ignoreTrailingWhiteSpace")?,
            null: text("nullValue", ""),
            empty: options.get("emptyValue").map(String::from),
            specials: [text("nanValue", "NaN"), text("positiveInf", "Inf"), text("negativeInf", "-Inf")],
            quotes_all: options.flag("quoteAll")?.unwrap_or(false),
            escapes_quotes: options.flag("escapeQuotes")?.unwrap_or(true),
            on_stray_quote: match text("unescapedQuoteHandling", "STOP_AT_DELIMITER").to_uppercase().as_str() {
                "STOP_AT_DELIMITER" => StrayQuote::StopAtDelimiter,
                "STOP_AT_CLOSING_QUOTE" => StrayQuote::StopAtClosingQuote,
                "SKIP_VALUE" => StrayQuote::SkipValue,
                "RAISE_ERROR" => StrayQuote::Fail,
                other => return Err(unsupported!("the unescapedQuoteHandling {other}")),
            },
            line_end: options.get("lineSep").map(String::from),
            case_sensitive: settings.case_sensitive,
            style: Style::for_people(settings),
            tolerance: Tolerance::new(options, settings),
            scalars: Scalars::new(options, settings)?,
        })
    }
}

impl Codec for Csv {
    fn records<'a>(&self, file: &'a [u8]) -> Vec<&'a [u8]> {
        self.split_records(file)
    }

    #[inline]
    fn ignores(&self, record: &[u8]) -> bool {
        record.iter().all(|byte| *byte == b' ') || record.first() == self.comment.as_ref()
    }

    fn has_header(&self) -> bool {
        self.header
    }

    fn infers_from_rows(&self) -> bool {
        self.infers_types
    }

    fn inference(&self, first: &[u8]) -> Box<dyn Inference> {
        Box::new(infer::Types::new(self, &as_text(first)))
    }

    fn decoder(&self, fields: &[Field], wanted: &[usize]) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(self.rows(fields, wanted)?))
    }

    fn header(&self, fields: &[Field]) -> String {
        let mut line = String::new();
        if self.header {
            fields.iter().enumerate().for_each(|(index, field)| self.write_cell(index, Some(&field.name), &mut line));
            line.push_str(self.line_end.as_deref().unwrap_or("\n"));
        }
        line
    }

    fn encode(&self, fields: &[Field], columns: &[ArrayRef], rows: usize, out: &mut String) -> Result<()> {
        let mut write = self.row_writer(fields, columns)?;
        for row in 0..rows {
            let start = out.len();
            write(row, out);
            // As in Spark, a lone null leaves no line.
            if out.len() > start {
                out.push_str(self.line_end.as_deref().unwrap_or("\n"));
            }
        }
        Ok(())
    }
}
