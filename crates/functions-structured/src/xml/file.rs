//! XML files. A record is an outermost element that has the name `rowTag`.

use std::any::Any;

use firesteel_expr::prelude::*;
use firesteel_types::Settings;
use firesteel_types::arrow::struct_array;
use roxmltree::Document;

use super::rows::Xml;
use super::tags;
use crate::codec::{Mode, Table, as_text, malformed};
use crate::json::Shape;
use crate::{Codec, Decoder, Inference, Options};

#[derive(Clone, Debug)]
pub struct XmlFile {
    xml: Xml,
    declaration: String,
    /// The root's name, and any attributes.
    root: String,
}

impl XmlFile {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        if options.get("rowTag").is_none_or(|tag| tag.trim().is_empty()) {
            bail!(Analysis, "XML_ROW_TAG_MISSING", "XML files need the option `rowTag`, the element that is a row.");
        }
        options.refuse(&["wildcardColName"])?;
        let encoding = options.get("encoding").or(options.get("charset")).unwrap_or("UTF-8");
        let usual = format!(r#"version="1.0" encoding="{encoding}" standalone="yes""#);
        Ok(Self {
            xml: Xml::with_options(options, settings)?,
            declaration: options.get("declaration").map_or(usual, String::from),
            root: options.get("rootTag").unwrap_or("ROWS").into(),
        })
    }
}

/// Nothing if the record is malformed.
fn parse(record: &str) -> Result<Option<Document<'_>>> {
    let has_prefix = |tag: &str| {
        let unquoted = tag.split(['"', '\'']).step_by(2).flat_map(str::split_whitespace);
        unquoted.filter(|name| !name.starts_with("xmlns:")).any(|name| name.contains(':'))
    };
    let document = super::parse(record);
    let is_undeclared = document.as_ref().is_err_and(|cause| cause.message().contains("namespace"));
    if is_undeclared || (record.contains("xmlns:") && tags(record).any(|(_, tag)| has_prefix(tag))) {
        return Err(unsupported!("namespace prefixes inside the rows of an XML file"));
    }
    Ok(document.ok())
}

impl Codec for XmlFile {
    fn records<'a>(&self, file: &'a [u8]) -> Vec<&'a [u8]> {
        // Each stray byte becomes one `?`, so that places in the text are places in the file.
        let mend =
            || file.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect();
        let text: std::borrow::Cow<str> = str::from_utf8(file).map_or_else(|_| mend(), Into::into);
        let (mut records, mut start, mut depth) = (Vec::new(), 0, 0);
        for (at, tag) in tags(&text) {
            let name = tag.trim_start_matches('/').split(|c: char| c == '/' || c.is_whitespace()).next();
            if name != Some(&self.xml.row_tag) || (depth == 0 && tag.starts_with('/')) {
                continue;
            }
            start = if depth == 0 { at } else { start };
            depth += if tag.starts_with('/') { -1 } else { i64::from(!tag.ends_with('/')) };
            records.extend((depth == 0).then(|| &file[start..file.len().min(at + tag.len() + 2)]));
        }
        records.extend((depth > 0).then(|| &file[start..]));
        records
    }

    fn ignores(&self, _: &[u8]) -> bool {
        false
    }

    fn has_header(&self) -> bool {
        false
    }

    fn infers_from_rows(&self) -> bool {
        true
    }

    fn inference(&self, _: &[u8]) -> Box<dyn Inference> {
        Box::new(Shapes { xml: self.xml.clone(), root: Shape::empty_object() })
    }

    fn decoder(&self, fields: &[Field], wanted: &[usize]) -> Result<Box<dyn Decoder>> {
        let fields: Vec<Field> = wanted.iter().map(|field| fields[*field].clone()).collect();
        let table = Table::new(&fields.iter().collect::<Vec<_>>(), &self.xml.tolerance, &self.xml.scalars)?;
        Ok(Box::new(Rows { xml: self.xml.clone(), fields, table }))
    }

    fn header(&self, _: &[Field]) -> String {
        let declaration =
            if self.declaration.is_empty() { String::new() } else { format!("<?xml {}?>\n", self.declaration) };
        format!("{declaration}<{}>", self.root)
    }

    fn encode(&self, fields: &[Field], columns: &[ArrayRef], rows: usize, out: &mut String) -> Result<()> {
        let (array, data_type) = (struct_array(columns.to_vec(), None, rows)?, DataType::structure(fields.to_vec()));
        let print = self.xml.printer(&self.xml.row_tag, &array, &data_type, 1)?;
        // The printer begins a new line only after some text.
        let mut text = String::from(" ");
        (0..rows).for_each(|row| print(row, &mut text));
        out.push_str(&text[1..]);
        Ok(())
    }

    fn footer(&self) -> String {
        format!("\n</{}>", self.root.split_whitespace().next().unwrap_or_default())
    }
}

struct Rows {
    xml: Xml,
    fields: Vec<Field>,
    table: Table,
}

impl Decoder for Rows {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        let record = as_text(record);
        let fits = parse(&record)?.is_some_and(|document| {
            self.xml.read_fields(document.root_element(), &self.fields, &mut self.table.columns)
        });
        self.table.end_row(&record, fits)
    }

    fn rows(&self) -> usize {
        self.table.rows
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.table.finish()
    }
}

struct Shapes {
    xml: Xml,
    root: Shape,
}

impl Inference for Shapes {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        let (record, tolerance) = (as_text(record), &self.xml.tolerance);
        match (parse(&record)?, tolerance.mode) {
            (Some(document), _) => self.xml.merge(&mut self.root, self.xml.shape_of_fields(document.root_element())),
            (_, Mode::Permissive) => self
                .root
                .field(&tolerance.corrupt_column)
                .into_iter()
                .for_each(|field| *field = Shape::Plain(DataType::String)),
            (_, Mode::DropMalformed) => {}
            (_, Mode::FailFast) => return Err(malformed(&record)),
        }
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Inference>) {
        if let Ok(other) = (other as Box<dyn Any>).downcast::<Self>() {
            self.xml.merge(&mut self.root, other.root);
        }
    }

    fn finish(&self) -> Vec<Field> {
        if let Some(DataType::Struct(fields)) = self.root.data_type(false) { fields.to_vec() } else { Vec::new() }
    }
}
