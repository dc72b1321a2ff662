//! An element as a struct: its attributes, its children and its own text are the fields.

use arrow::array::MapArray;
use firesteel_expr::prelude::*;
use firesteel_expr::text::{Printer, parse_digits, parse_double};
use firesteel_types::Settings;
use firesteel_types::arrow::struct_array;
use indexmap::IndexMap;
use roxmltree::Node;

use crate::Options;
use crate::codec::{Table, Tolerance};
use crate::columns::{Column, Store};
use crate::json::Shape;
use crate::records::{check_mode, converter, options, over_first, sample, struct_argument, struct_schema, write_rows};
use crate::scalars::{Scalars, huge_integer_type, java_float};

#[derive(Clone, Debug)]
pub(super) struct Xml {
    pub row_tag: String,
    attribute_prefix: String,
    value_tag: String,
    element_name: String,
    indent: String,
    null: Option<String>,
    keeps_attributes: bool,
    trims: bool,
    infers_types: bool,
    prefers_date: bool,
    pub tolerance: Tolerance,
    pub scalars: Scalars,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Text(&'a str),
    Element(Node<'a, 'a>),
}

pub(super) fn definitions() -> Vec<Definition> {
    vec![
        converter("from_xml", "Reads an XML element as a struct of the given schema.", 2).bind(from_xml),
        converter("to_xml", "Writes a struct as an XML element.", 1).bind(|call| {
            let (xml, data_type) = (Xml::new(&call, 1)?, DataType::Struct(struct_argument(&call)?));
            Ok(over_first(&call, DataType::String, move |array| {
                let print = xml.printer(&xml.row_tag, array, &data_type, 0)?;
                write_rows(array, |row, out| {
                    print(row, out);
                    out.push_str(if xml.indent.is_empty() { "\n" } else { "" });
                })
            }))
        }),
        converter("schema_of_xml", "The schema of a constant XML element, as DDL.", 1).bind(|call| {
            let (xml, text) = (Xml::new(&call, 1)?, sample(&call)?);
            let shape = xml.shape_of_fields(super::parse(&text)?.root_element());
            Ok(Expr::literal(shape.data_type(false).unwrap_or(DataType::structure([])).sql()))
        }),
    ]
}

fn from_xml(mut call: Call) -> Result<Expr> {
    call.expect(0, STRING)?;
    let (fields, xml) = (struct_schema(&call)?, Xml::new(&call, 2)?);
    check_mode(&call, &xml.tolerance)?;
    Ok(over_first(&call, DataType::Struct(fields.clone()), move |array| {
        let mut table = Table::new(&fields.iter().collect::<Vec<_>>(), &xml.tolerance, &xml.scalars)?;
        for text in array.as_string_view() {
            let mut read = |text| {
                super::parse(text)
                    .is_ok_and(|document| xml.read_fields(document.root_element(), &fields, &mut table.columns))
            };
            let fits = text.is_none_or(&mut read);
            table.end_row(text.unwrap_or_default(), fits)?;
        }
        struct_array(table.finish()?, array.nulls().cloned(), array.len())
    }))
}

impl Xml {
    fn new(call: &Call, argument: usize) -> Result<Self> {
        Self::with_options(&options(call, argument)?, call.settings)
    }

    pub fn with_options(options: &Options, settings: &Settings) -> Result<Self> {
        options.refuse(&["rowValidationXSDPath", "singleVariantColumn"])?;
        let text = |name, default: &str| options.get(name).unwrap_or(default).to_owned();
        Ok(Self {
            row_tag: text("rowTag", "ROW"),
            attribute_prefix: text("attributePrefix", "_"),
            value_tag: text("valueTag", "_VALUE"),
            element_name: text("arrayElementName", "item"),
            indent: text("indent", "    "),
            null: options.get("nullValue").map(String::from),
            keeps_attributes: options.flag("excludeAttribute")? != Some(true),
            trims: options.flag("ignoreSurroundingSpaces")? != Some(false),
            infers_types: options.flag("inferSchema")? != Some(false),
            prefers_date: options.flag("preferDate")? != Some(false),
            tolerance: Tolerance::new(options, settings),
            scalars: Scalars::new(options, settings)?,
        })
    }

    /// An element's parts, by the name of the field that they belong to.
    fn parts<'a>(&self, element: Node<'a, 'a>) -> IndexMap<String, Vec<Part<'a>>> {
        let mut parts: IndexMap<String, Vec<Part>> = IndexMap::new();
        for attribute in element.attributes().filter(|_| self.keeps_attributes) {
            parts.insert(format!("{}{}", self.attribute_prefix, attribute.name()), vec![Part::Text(attribute.value())]);
        }
        for child in element.children() {
            match child.text().filter(|text| child.is_text() && !text.trim().is_empty()) {
                Some(text) => parts.entry(self.value_tag.clone()).or_default().push(Part::Text(text)),
                None if child.is_element() => {
                    parts.entry(child.tag_name().name().into()).or_default().push(Part::Element(child))
                }
                None => {}
            }
        }
        parts
    }

    /// A part's text, unless it holds elements.
    fn text_of<'a>(&self, part: Part<'a>) -> Option<&'a str> {
        let text = match part {
            Part::Text(text) => text,
            Part::Element(element) => {
                element.first_element_child().is_none().then(|| element.text().unwrap_or_default())?
            }
        };
        Some(if self.trims { text.trim() } else { text })
    }

    /// Tells whether everything fitted. The caller pads the columns that got no value.
    pub fn read_fields(&self, element: Node, fields: &[Field], columns: &mut [Column]) -> bool {
        let parts = self.parts(element);
        let read = |(field, column): (&Field, &mut Column)| {
            parts.get(&*field.name).is_none_or(|parts| self.read(parts, column))
        };
        fields.iter().zip(columns).map(read).filter(|fits| !fits).count() == 0
    }

    fn read(&self, parts: &[Part], column: &mut Column) -> bool {
        let (rows, last) = (column.len(), parts[parts.len() - 1]);
        let fits = match (&mut column.store, &column.data_type, last) {
            (Store::Lists(_, items), DataType::Array(..), _) => {
                parts.iter().filter(|part| !self.read(&[**part], &mut items[0])).count() == 0
            }
            (Store::Lists(_, entries), _, Part::Element(element)) => {
                let mut read_entry = |(name, parts): &(String, Vec<Part>)| {
                    entries[0].push_string(name);
                    let (fits, count) = (self.read(parts, &mut entries[1]), entries[0].len());
                    entries[1].pad(count);
                    fits
                };
                self.parts(element).into_iter().filter(|entry| !read_entry(entry)).count() == 0
            }
            (Store::Structs(_, columns), DataType::Struct(fields), Part::Element(element)) => {
                self.read_fields(element, fields, columns)
            }
            (_, kind, _) => {
                match (self.text_of(last), last) {
                    (Some(text), _)
                        if self.null.as_deref() == Some(text) || (text.is_empty() && *kind != DataType::String) =>
                    {
                        column.pad(rows + 1)
                    }
                    (Some(text), _) => return self.scalars.read(text, column),
                    (None, Part::Element(element)) if *kind == DataType::String => {
                        column.push_string(inner_markup(element))
                    }
                    _ => return false,
                }
                return true;
            }
        };
        column.commit();
        fits
    }

    /// An element that is repeated anywhere is an array everywhere, and bare text is a struct's value.
    pub fn merge(&self, own: &mut Shape, other: Shape) {
        match (&mut *own, other) {
            (Shape::Array(own), Shape::Array(other)) => self.merge(own, *other),
            (Shape::Array(own), other) => self.merge(own, other),
            (Shape::Object(..), Shape::Object(index, mut fields)) => {
                for (name, at) in index.iter() {
                    let other = std::mem::replace(&mut fields[at], Shape::UNKNOWN);
                    _ = own.field(name).map(|own| self.merge(own, other));
                }
            }
            (Shape::Object(..), Shape::Plain(text)) if text != DataType::Null => {
                _ = own.field(&self.value_tag).map(|own| self.merge(own, Shape::Plain(text)))
            }
            (Shape::Plain(_), other @ Shape::Object(..)) | (_, other @ Shape::Array(_)) => {
                let simpler = std::mem::replace(own, other);
                self.merge(own, simpler)
            }
            (_, other) => own.merge(other),
        }
    }

    pub fn shape_of_fields(&self, element: Node) -> Shape {
        let mut object = Shape::empty_object();
        for (name, parts) in self.parts(element) {
            let mut shape = Shape::UNKNOWN;
            parts.iter().for_each(|part| self.merge(&mut shape, self.shape_of(*part)));
            object.field(&name).into_iter().zip([shape]).for_each(|(field, shape)| {
                *field = if parts.len() > 1 { Shape::Array(Box::new(shape)) } else { shape };
            });
        }
        object
    }

    fn shape_of(&self, part: Part) -> Shape {
        let text = match (part, self.text_of(part)) {
            (Part::Element(element), text)
                if text.is_none() || (self.keeps_attributes && element.attributes().len() > 0) =>
            {
                return self.shape_of_fields(element);
            }
            (_, text) => text.unwrap_or_default(),
        };
        Shape::Plain(match text {
            _ if text.is_empty() || self.null.as_deref() == Some(text) => DataType::Null,
            _ if !self.infers_types => DataType::String,
            _ if parse_digits(text.as_bytes()).is_some() => DataType::Long,
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => huge_integer_type(text),
            _ if java_float(text, parse_double).is_some() && !text.ends_with(['d', 'D', 'f', 'F']) => DataType::Double,
            _ if self.scalars.integer(text, &DataType::Boolean).is_some() => DataType::Boolean,
            _ => self.scalars.datetime_type(text, self.prefers_date).unwrap_or(DataType::String),
        })
    }

    /// Prints a value as escaped text, or the spelling of null.
    fn text_printer<'a>(
        &'a self,
        array: &'a ArrayRef,
        data_type: &'a DataType,
    ) -> Result<impl Fn(usize) -> Option<String> + 'a> {
        let (print, nulls) = (self.scalars.printer(array, data_type)?, array.logical_nulls());
        Ok(move |row| {
            let mut text = String::new();
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                text.push_str(self.null.as_ref()?)
            } else {
                print(row, &mut text)
            }
            Some(text.replace('&', "&amp;").replace('<', "&lt;").replace("]]>", "]]&gt;"))
        })
    }

    fn new_line(&self, depth: usize, out: &mut String) {
        if !self.indent.is_empty() && !out.is_empty() {
            out.push('\n');
            out.push_str(&self.indent.repeat(depth));
        }
    }

    /// Prints a value as one element, or as several for an array.
    pub fn printer<'a>(
        &'a self,
        name: &'a str,
        array: &'a ArrayRef,
        data_type: &'a DataType,
        depth: usize,
    ) -> Result<Printer<'a>> {
        let (mut attributes, mut texts, mut children) = (Vec::new(), Vec::new(), Vec::new());
        match data_type.stored() {
            DataType::Map(key, value, _) => return self.map_printer(name, array.as_map(), [key, value], depth),
            DataType::Array(element, _) => {
                let lists = array.as_list::<i32>();
                let print = match **element {
                    DataType::Array(..) => {
                        let inner = self.printer(&self.element_name, lists.values(), element, depth + 1)?;
                        Box::new(move |row, out: &mut String| {
                            self.write_element(name, "", depth, out, |out| {
                                inner(row, out);
                                false
                            })
                        })
                    }
                    _ => self.printer(name, lists.values(), element, depth)?,
                };
                let items = move |row: usize| {
                    (lists.offsets()[row]..lists.offsets()[row + 1]).filter(move |_| lists.is_valid(row))
                };
                return Ok(Box::new(move |row, out| items(row).for_each(|at| print(at as usize, out))));
            }
            DataType::Struct(fields) => {
                for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                    match field.name.strip_prefix(&self.attribute_prefix).filter(|_| !self.attribute_prefix.is_empty())
                    {
                        _ if *field.name == self.value_tag => texts.push(self.text_printer(column, &field.data_type)?),
                        Some(name) => attributes.push((name, self.text_printer(column, &field.data_type)?)),
                        None => children.push(self.printer(&field.name, column, &field.data_type, depth + 1)?),
                    }
                }
            }
            _ => texts.push(self.text_printer(array, data_type)?),
        }
        let nulls = array.logical_nulls().filter(|_| self.null.is_none() || data_type.is_nested());
        Ok(Box::new(move |row, out| {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let given = attributes
                    .iter()
                    .filter_map(|(name, text)| Some(format!(" {name}=\"{}\"", text(row)?.replace('"', "&quot;"))));
                self.write_element(name, &given.collect::<String>(), depth, out, |out| {
                    let has_text =
                        texts.iter().filter_map(|text| text(row)).map(|text| out.push_str(&text)).count() > 0;
                    children.iter().for_each(|print| print(row, out));
                    has_text
                });
            }
        }))
    }

    /// A map is printed as the struct that has its keys as names.
    fn map_printer<'a>(
        &'a self,
        name: &'a str,
        maps: &'a MapArray,
        [key, value]: [&'a DataType; 2],
        depth: usize,
    ) -> Result<Printer<'a>> {
        let print_key = self.text_printer(maps.keys(), key)?;
        self.printer(name, maps.values(), value, depth).map(drop)?;
        Ok(Box::new(move |row, out| {
            let entries = maps.offsets()[row] as usize..maps.offsets()[row + 1] as usize;
            let fields = entries.clone().map(|at| Field::new(print_key(at).unwrap_or_default(), value.clone(), true));
            let (data_type, columns) = (DataType::structure(fields), entries.map(|at| maps.values().slice(at, 1)));
            // Neither can fail, since the values' printer was made above.
            if let Ok(fields) = struct_array(columns.collect(), maps.nulls().map(|nulls| nulls.slice(row, 1)), 1)
                && let Ok(print) = self.printer(name, &fields, &data_type, depth)
            {
                print(0, out);
            }
        }))
    }

    /// `content` tells whether it wrote text.
    fn write_element(
        &self,
        name: &str,
        attributes: &str,
        depth: usize,
        out: &mut String,
        content: impl FnOnce(&mut String) -> bool,
    ) {
        self.new_line(depth, out);
        out.extend(["<", name, attributes, ">"]);
        let start = out.len();
        match content(out) {
            true => {}
            false if out.len() == start => return out.insert(start - 1, '/'),
            false => self.new_line(depth, out),
        }
        out.extend(["</", name, ">"]);
    }
}

fn inner_markup<'a>(element: Node<'a, 'a>) -> &'a str {
    let span = element
        .first_child()
        .zip(element.last_child())
        .map_or(0..0, |(first, last)| first.range().start..last.range().end);
    element.document().input_text()[span].trim()
}
