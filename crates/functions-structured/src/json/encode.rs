//! Columns to JSON.

use base64::Engine;
use firesteel_expr::kernel::natives;
use firesteel_expr::prelude::*;
use firesteel_expr::text::{self, Printer, Style, write_json_string};
use firesteel_types::arrow::value_at;

use super::Json;

fn quoted<'a>(print: impl Fn(usize, &mut String) + 'a) -> Printer<'a> {
    let scratch = std::cell::RefCell::new(String::new());
    Box::new(move |row, out| {
        let mut text = scratch.borrow_mut();
        text.clear();
        print(row, &mut text);
        write_json_string(&text, out);
    })
}

fn write_all<T>(
    brackets: [char; 2],
    members: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String),
) {
    out.push(brackets[0]);
    for (index, member) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(member, out);
    }
    out.push(brackets[1]);
}

/// A map's key as Spark names it, which is by its stored form.
fn write_key(key: &Value, plain: &str, out: &mut String) {
    match key {
        Value::Int(stored) => text::write_integer(*stored, out),
        Value::Struct(_) | Value::Array(_) => {
            out.push_str(&format!("[{}]", plain[1..plain.len() - 1].replace(", ", ",")))
        }
        _ => out.push_str(plain),
    }
}

impl Json {
    pub(crate) fn printer<'a>(&'a self, array: &'a dyn Array, data_type: &'a DataType) -> Result<Printer<'a>> {
        let print = self.print_present(array, data_type)?;
        let Some(nulls) = array.logical_nulls() else { return Ok(print) };
        Ok(Box::new(move |row, out| if nulls.is_null(row) { out.push_str("null") } else { print(row, out) }))
    }

    fn print_present<'a>(&'a self, array: &'a dyn Array, data_type: &'a DataType) -> Result<Printer<'a>> {
        let range = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
        Ok(match data_type {
            DataType::String | DataType::Collated(_) => {
                Box::new(|row, out| write_json_string(array.as_string_view().value(row), out))
            }
            DataType::Binary => quoted(|row, out| {
                base64::engine::general_purpose::STANDARD.encode_string(array.as_binary_view().value(row), out)
            }),
            DataType::Float | DataType::Double => {
                let (print, in_quotes) =
                    (self.scalars.printer(array, data_type)?, quoted(self.scalars.printer(array, data_type)?));
                let (floats, doubles) = if *data_type == DataType::Float {
                    (natives::<f32>(array)?, &[][..])
                } else {
                    (&[][..], natives::<f64>(array)?)
                };
                let is_finite =
                    |row: usize| floats.get(row).map_or_else(|| doubles[row].is_finite(), |float| float.is_finite());
                Box::new(move |row, out| if is_finite(row) { print(row, out) } else { in_quotes(row, out) })
            }
            DataType::UserDefined(user) => self.print_present(array, &user.stored)?,
            DataType::Struct(fields) => self.object_printer(fields, array.as_struct().columns())?,
            DataType::Array(element, _) => {
                let lists = array.as_list::<i32>();
                let print = self.printer(lists.values(), element)?;
                Box::new(move |row, out| write_all(['[', ']'], range(lists.offsets(), row), out, &print))
            }
            DataType::Map(key, value, _) => {
                let maps = array.as_map();
                let (plain_key, print) = (
                    text::printer(maps.keys(), key, Style::Legacy, &self.scalars.zone)?,
                    self.printer(maps.values(), value)?,
                );
                let name = move |at: usize| {
                    let (mut plain, mut name) = (String::new(), String::new());
                    plain_key(at, &mut plain);
                    write_key(&value_at(maps.keys(), at), &plain, &mut name);
                    (name, at)
                };
                Box::new(move |row, out| {
                    let mut entries: Vec<_> = range(maps.offsets(), row).map(&name).collect();
                    if self.sorts_keys {
                        entries.sort();
                    }
                    write_all(['{', '}'], entries, out, |(name, at), out| {
                        write_json_string(&name, out);
                        out.push(':');
                        print(at, out);
                    });
                })
            }
            DataType::Null | DataType::Boolean | DataType::Variant => self.scalars.printer(array, data_type)?,
            _ if data_type.is_numeric() => self.scalars.printer(array, data_type)?,
            _ => quoted(self.scalars.printer(array, data_type)?),
        })
    }

    pub(super) fn object_printer<'a>(&'a self, fields: &'a [Field], columns: &'a [ArrayRef]) -> Result<Printer<'a>> {
        let member = |(field, column): (&'a Field, &'a ArrayRef)| {
            let mut label = String::new();
            write_json_string(&field.name, &mut label);
            Ok((
                label + ":",
                column.logical_nulls().filter(|_| self.omits_nulls),
                self.printer(column, &field.data_type)?,
            ))
        };
        let mut members = fields.iter().zip(columns).map(member).collect::<Result<Vec<_>>>()?;
        if self.sorts_keys {
            members.sort_by(|a, b| a.0.cmp(&b.0));
        }
        Ok(Box::new(move |row, out| {
            let present =
                members.iter().filter(|(_, omitted, _)| omitted.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            write_all(['{', '}'], present, out, |(label, _, print), out| {
                out.push_str(label);
                print(row, out);
            });
        }))
    }

    /// With line breaks and indents, if those are asked for.
    pub(crate) fn laid_out<'a>(&self, print: Printer<'a>) -> Printer<'a> {
        if !self.pretty {
            return print;
        }
        Box::new(move |row, out| {
            let mut compact = String::new();
            print(row, &mut compact);
            indent(&compact, out);
        })
    }
}

/// Jackson's layout: a line for each field, and an array's elements side by side.
fn indent(compact: &str, out: &mut String) {
    let (mut open, mut chars) = (Vec::new(), compact.chars().peekable());
    let gap = |open: &[char], inside: Option<char>, out: &mut String| match inside {
        Some('{') => {
            out.push_str(&format!("\n{}", "  ".repeat(open.iter().filter(|bracket| **bracket == '{').count())))
        }
        _ => out.push(' '),
    };
    while let Some(c) = chars.next() {
        if c == '}' || c == ']' {
            let closed = open.pop();
            gap(&open, closed.filter(|_| !out.ends_with('{')), out);
        }
        out.push_str(if c == ':' { " " } else { "" });
        out.push(c);
        open.extend("{[".contains(c).then_some(c));
        match c {
            ':' => out.push(' '),
            '{' | '[' | ',' if !matches!(chars.peek(), Some('}' | ']')) => gap(&open, open.last().copied(), out),
            '"' => {
                while let Some(c) = chars.next().inspect(|c| out.push(*c)).filter(|c| *c != '"') {
                    out.extend((c == '\\').then(|| chars.next()).flatten());
                }
            }
            _ => {}
        }
    }
}
