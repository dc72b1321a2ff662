//! The text of Hive's `LazySimpleSerDe`: cells between delimiters, with no quotes, and `\N` for null.
//!
//! Each level of nesting has a delimiter of its own. A cell that is no value of its type is null.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use firesteel_expr::text::{Style, printer};
use firesteel_expr::{CastMode, Column, Partition, Program, cast};
use firesteel_functions_structured::Options;
use firesteel_types::arrow::{batch_of, list_array, map_array, schema_of, struct_array};
use firesteel_types::{DataType, Field, Result, Settings, bail, unsupported};
use itertools::Itertools;

use super::{Decode, Dialect, Encode, TextFormat};
use crate::listing::DataFile;

/// The format of a Hive table that is stored as text. Its options are the table's SerDe properties.
pub const HIVE_TEXT: &str = "hivetext";
const LEVELS: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct HiveText {
    delimiters: [char; LEVELS],
    null: String,
    header_lines: usize,
    settings: Settings,
}

type Cells<'a> = Vec<Option<&'a str>>;
type Print<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

fn depth_of(data_type: &DataType) -> usize {
    match data_type {
        DataType::Array(element, _) => 1 + depth_of(element),
        DataType::Map(key, value, _) => 2 + depth_of(key).max(depth_of(value)),
        DataType::Struct(fields) => 1 + fields.iter().map(|field| depth_of(&field.data_type)).max().unwrap_or(0),
        _ => 0,
    }
}

impl HiveText {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        options.refuse(&["escape.delim", "timestamp.formats", "serialization.last.column.takes.rest"])?;
        if options.number::<usize>("skip.footer.line.count")? > Some(0)
            || options.get("line.delim").is_some_and(|end| !["\n", "10"].contains(&end))
        {
            return Err(unsupported!("a Hive table with `skip.footer.line.count`, or lines that end in another way"));
        }
        let names: [&[&str]; 3] =
            [&["field.delim", "serialization.format"], &["collection.delim", "colelction.delim"], &["mapkey.delim"]];
        let delimiters = std::array::from_fn(|level| {
            let given = names.get(level).and_then(|names| names.iter().find_map(|name| options.get(name)));
            // A number stands for the byte that it is.
            let given = given.and_then(|text| text.parse::<u8>().ok().map(char::from).or(text.chars().next()));
            given.unwrap_or(char::from(level as u8 + 1))
        });
        Ok(Self {
            delimiters,
            null: options.get("serialization.null.format").unwrap_or("\\N").into(),
            header_lines: options.number("skip.header.line.count")?.unwrap_or(0),
            settings: settings.clone(),
        })
    }

    /// The first `count` parts of each cell, as columns.
    fn split<'a>(&self, cells: &[Option<&'a str>], level: usize, count: usize, most: usize) -> Vec<Cells<'a>> {
        let mut columns = vec![Vec::with_capacity(cells.len()); count];
        for cell in cells {
            let mut parts = cell.iter().flat_map(|cell| cell.splitn(most, self.delimiters[level]));
            columns.iter_mut().for_each(|column| column.push(parts.next().filter(|part| *part != self.null)));
        }
        columns
    }

    fn items<'a>(&self, cells: &[Option<&'a str>], level: usize) -> (OffsetBuffer<i32>, Cells<'a>) {
        let of = |cell: &Option<&'a str>| {
            cell.filter(|cell| !cell.is_empty()).into_iter().flat_map(|cell| cell.split(self.delimiters[level]))
        };
        let items = cells.iter().flat_map(of).map(|item| Some(item).filter(|item| *item != self.null));
        (OffsetBuffer::from_lengths(cells.iter().map(|cell| of(cell).count())), items.collect())
    }

    fn parse(&self, cells: &[Option<&str>], data_type: &DataType, level: usize) -> Result<ArrayRef> {
        let nulls = || Some(cells.iter().map(Option::is_some).collect::<NullBuffer>());
        match data_type {
            DataType::Array(element, _) => {
                let (offsets, items) = self.items(cells, level);
                list_array(offsets, self.parse(&items, element, level + 1)?, nulls())
            }
            DataType::Map(key, value, _) => {
                let (offsets, entries) = self.items(cells, level);
                let parts = self.split(&entries, level + 1, 2, 2);
                let keys = self.parse(&parts[0], key, level + 2)?;
                if keys.null_count() > 0 {
                    bail!(Runtime, "NULL_MAP_KEY", "A map's key is null, or is no value of its type.");
                }
                map_array(offsets, keys, self.parse(&parts[1], value, level + 2)?, nulls())
            }
            DataType::Struct(fields) => {
                let parts = self.split(cells, level, fields.len(), usize::MAX);
                let columns =
                    parts.iter().zip(&**fields).map(|(part, field)| self.parse(part, &field.data_type, level + 1));
                struct_array(columns.try_collect()?, nulls(), cells.len())
            }
            DataType::Binary => {
                let decode = |cell: &str| STANDARD.decode(cell).unwrap_or_else(|_| cell.into());
                Ok(Arc::new(cells.iter().map(|cell| cell.map(decode)).collect::<BinaryViewArray>()))
            }
            _ => {
                let is_word = |cell: &&str| ["true", "false"].iter().any(|word| cell.eq_ignore_ascii_case(word));
                let kept =
                    cells.iter().map(|cell| cell.filter(|cell| *data_type != DataType::Boolean || is_word(cell)));
                let (text, column) =
                    (Arc::new(kept.collect::<StringViewArray>()), Column::fresh(DataType::String, true));
                let value = cast(column.expr(), data_type, CastMode::Legacy, &self.settings)?;
                let batch = batch_of(&schema_of([&DataType::String]), vec![text], cells.len())?;
                Ok(Program::new(vec![value], [column.id]).evaluate(&batch, &Partition::new(0))?.remove(0))
            }
        }
    }

    fn joined<'a>(&'a self, parts: Vec<Print<'a>>, level: usize) -> Print<'a> {
        Box::new(move |row, out| {
            for (index, part) in parts.iter().enumerate() {
                out.extend((index > 0).then_some(self.delimiters[level]));
                part(row, out);
            }
        })
    }

    fn listed<'a>(&'a self, offsets: &'a [i32], item: Print<'a>, level: usize) -> Print<'a> {
        Box::new(move |row, out| {
            let Range { start, end } = offsets[row] as usize..offsets[row + 1] as usize;
            for index in start..end {
                out.extend((index > start).then_some(self.delimiters[level]));
                item(index, out);
            }
        })
    }

    fn printers<'a>(&'a self, columns: &'a [ArrayRef], fields: &'a [Field], level: usize) -> Result<Print<'a>> {
        let parts = columns.iter().zip(fields).map(|(column, field)| self.printer(column, &field.data_type, level + 1));
        Ok(self.joined(parts.try_collect()?, level))
    }

    fn printer<'a>(&'a self, array: &'a ArrayRef, data_type: &'a DataType, level: usize) -> Result<Print<'a>> {
        let value: Print = match data_type {
            DataType::Array(element, _) => {
                let list = array.as_list::<i32>();
                self.listed(list.offsets(), self.printer(list.values(), element, level + 1)?, level)
            }
            DataType::Map(key, value, _) => {
                let map = array.as_map();
                let parts =
                    vec![self.printer(map.keys(), key, level + 2)?, self.printer(map.values(), value, level + 2)?];
                self.listed(map.offsets(), self.joined(parts, level + 1), level)
            }
            DataType::Struct(fields) => self.printers(array.as_struct().columns(), fields, level)?,
            DataType::Binary => Box::new(|row, out| STANDARD.encode_string(array.as_binary_view().value(row), out)),
            _ => printer(array, data_type, Style::Ansi, &self.settings.zone)?,
        };
        Ok(Box::new(move |row, out| if array.is_null(row) { out.push_str(&self.null) } else { value(row, out) }))
    }
}

impl Dialect for HiveText {
    fn holds(&self, data_type: &DataType) -> bool {
        let is_foreign = |part: &DataType| {
            matches!(part, DataType::Variant | DataType::Null | DataType::CalendarInterval | DataType::UserDefined(_))
        };
        depth_of(data_type) < LEVELS && !data_type.contains(&is_foreign)
    }

    fn infer(&self, _: &TextFormat, _: &[DataFile], _: usize) -> Result<Option<Vec<Field>>> {
        Ok(None)
    }

    fn decoder(&self, format: &TextFormat, fields: &[Field], wanted: &[usize], at_file_start: bool) -> Result<Decode> {
        let (hive, separator, mut skipped) =
            (self.clone(), format.separator.clone(), if at_file_start { self.header_lines } else { 0 });
        let wanted = wanted.iter().map(|field| (*field, fields[*field].data_type.clone())).collect_vec();
        Ok(Box::new(move |block| {
            let (text, mut lines) = (String::from_utf8_lossy(&block), Vec::new());
            separator.each_line(text.as_bytes(), |line| lines.push(text.get(line)));
            skipped -= lines.drain(..skipped.min(lines.len())).len();
            let cells = hive.split(&lines, 0, wanted.iter().map(|(field, _)| field + 1).max().unwrap_or(0), usize::MAX);
            Ok((
                lines.len(),
                wanted.iter().map(|(field, data_type)| hive.parse(&cells[*field], data_type, 1)).try_collect()?,
            ))
        }))
    }

    fn encoder(&self, _: &TextFormat, fields: &[Field]) -> Result<(String, Encode)> {
        let header = fields.iter().map(|field| &field.name).join(&self.delimiters[0].to_string()) + "\n";
        let (hive, fields) = (self.clone(), fields.to_vec());
        let encode: Encode = Box::new(move |batch, out| {
            let print = hive.printers(batch.columns(), &fields, 0)?;
            for row in 0..batch.num_rows() {
                print(row, out);
                out.push('\n');
            }
            Ok(())
        });
        Ok((header.repeat(self.header_lines), encode))
    }
}
