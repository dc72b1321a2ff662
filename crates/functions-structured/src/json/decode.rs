//! JSON records to columns. A value of the wrong type nulls its own field; bad syntax nulls the whole row.

use base64::Engine;
use firesteel_expr::calendar::MICROS_PER_SECOND;
use firesteel_expr::prelude::*;
use firesteel_expr::text::{parse_decimal, parse_digits, parse_double};
use firesteel_expr::variant::{Variant, Writer};

use super::scan::special_number;
use super::{FieldIndex, Json, Scanner, Token};
use crate::Decoder;
use crate::codec::{Table, as_text};
use crate::columns::{Column, Store};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Whole,
    /// Added, but with nulls for some fields inside.
    Partly,
    /// Not added.
    Not,
}

impl Json {
    /// Reads one value into a column.
    #[inline(always)]
    pub(crate) fn read(&self, scanner: &mut Scanner, column: &mut Column) -> Option<Fit> {
        scanner.peek()?;
        let (start, token) = (scanner.at, scanner.token()?);
        let (kind, scalars) = (&column.data_type, &self.scalars);
        let fits = match (&token, &mut column.store) {
            (Token::String(text), Store::Strings(_)) => scalars.read(text, column),
            (Token::Integer(digits), _) if kind.is_numeric() => scalars.read(digits, column),
            (Token::Real(digits), Store::Floats(_) | Store::Decimals(_)) => scalars.read(digits, column),
            _ => return self.read_other(scanner, start, token, column),
        };
        Some(if fits { Fit::Whole } else { Fit::Not })
    }

    #[inline(never)]
    fn read_other(&self, scanner: &mut Scanner, start: usize, token: Token, column: &mut Column) -> Option<Fit> {
        let (rows, mut fit) = (column.len(), Fit::Whole);
        let read_text =
            |text: &str, column: &mut Column| Some(if self.scalars.read(text, column) { Fit::Whole } else { Fit::Not });
        match (token, &mut column.store, &column.data_type) {
            (token, Store::Values(values), DataType::Variant) => {
                let mut writer = Writer::default();
                parse_variant(scanner, token, &mut writer)?;
                values.push(writer.into_value());
            }
            (Token::Null, ..) => {
                column.pad(rows + 1);
                return Some(Fit::Whole);
            }
            (token, Store::Strings(strings), _) if self.verbatim => {
                scanner.skip_rest(&token).map(|()| strings.push(scanner.since(start)))?
            }
            (token, Store::Strings(strings), _) => {
                let mut compact = String::new();
                scanner.copy(token, &mut compact).map(|()| strings.push(&compact))?;
            }
            (Token::Boolean(value), Store::Integers(values), DataType::Boolean) => values.push(value.into()),
            (Token::Integer(digits), Store::Integers(values), DataType::Timestamp)
                if let Some(seconds) = parse_digits(digits.as_bytes()) =>
            {
                values.push(seconds.wrapping_mul(MICROS_PER_SECOND));
            }
            (Token::String(text), Store::Floats(_), _) => {
                return read_text(special_number(&text).unwrap_or_default(), column);
            }
            (Token::String(text), Store::Values(values), DataType::Binary) => {
                match base64::engine::general_purpose::STANDARD.decode(&*text) {
                    Ok(bytes) => values.push(Value::Binary(bytes.into())),
                    Err(_) => fit = Fit::Not,
                }
            }
            (Token::String(text), _, kind) if !kind.is_integral() && *kind != DataType::Boolean => {
                return read_text(&text, column);
            }
            (Token::Object, Store::Structs(index, fields), _) => {
                fit = self.read_fields(scanner, index, fields, rows)?
            }
            (Token::Array, Store::Lists(_, items), DataType::Array(..)) => {
                scanner
                    .members(b']', |scanner, _| self.read(scanner, &mut items[0]).map(|item| fit = fit.max(item)))?;
            }
            (Token::Object, Store::Lists(_, entries), DataType::Map(..)) => scanner.members(b'}', |scanner, _| {
                entries[0].push_string(&scanner.name()?);
                self.read(scanner, &mut entries[1]).map(|value| fit = fit.max(value))
            })?,
            (token, ..) => scanner.skip_rest(&token).map(|()| fit = Fit::Not)?,
        }
        if fit == Fit::Not {
            column.truncate(rows)
        } else {
            column.commit()
        }
        Some(fit)
    }

    /// Reads the object that was just opened into the row after the first `rows`.
    #[inline(always)]
    fn read_fields(
        &self,
        scanner: &mut Scanner,
        index: &mut FieldIndex,
        columns: &mut [Column],
        rows: usize,
    ) -> Option<Fit> {
        let mut fit = Fit::Whole;
        scanner.members(b'}', |scanner, position| {
            let Some(at) = index.read(scanner, position)? else { return scanner.skip_value() };
            // Of two fields with one name, the last counts.
            if columns[at].len() > rows {
                columns[at].truncate(rows);
            }
            self.read(scanner, &mut columns[at]).map(|value| fit = fit.max(value).min(Fit::Partly))
        })?;
        Some(fit)
    }

    pub(crate) fn rows(&self, fields: &[&Field]) -> Result<Rows> {
        let table = Table::new(fields, &self.tolerance, &self.scalars)?;
        let index = FieldIndex::of(
            fields.iter().map(|field| &*field.name).zip(0..).filter(|(_, at)| Some(*at) != table.corrupt),
        );
        Ok(Rows { json: self.clone(), index, table })
    }
}

pub(crate) struct Rows {
    json: Json,
    index: FieldIndex,
    pub table: Table,
}

impl Rows {
    /// Adds exactly one row, unless it is dropped.
    #[inline]
    pub fn push_object(&mut self, record: &str) -> Result<()> {
        let fit = self.read_object(&mut Scanner::new(record, self.json.syntax));
        if fit.is_none() {
            self.table.rewind(self.table.rows);
        }
        self.table.end_row(record, fit == Some(Fit::Whole))
    }

    #[inline]
    fn read_object(&mut self, scanner: &mut Scanner) -> Option<Fit> {
        matches!(scanner.token()?, Token::Object).then_some(())?;
        self.json.read_fields(scanner, &mut self.index, &mut self.table.columns, self.table.rows)
    }

    fn push_array(&mut self, record: &str, scanner: &mut Scanner) -> Result<()> {
        let (before, mut outcome) = (self.table.rows, Ok(()));
        let well_formed = scanner.members(b']', |scanner, _| {
            outcome = self.read_object(scanner).map(|fit| self.table.end_row(record, fit == Fit::Whole))?;
            outcome.is_ok().then_some(())
        });
        outcome?;
        if well_formed.is_some() {
            return Ok(());
        }
        self.table.rewind(before);
        self.table.end_row(record, false)
    }
}

impl Decoder for Rows {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        let record = as_text(record);
        let mut scanner = Scanner::new(&record, self.json.syntax);
        match scanner.peek() {
            None => Ok(()),
            Some(b'[') if scanner.skip("[") => self.push_array(&record, &mut scanner),
            Some(_) => self.push_object(&record),
        }
    }

    fn push_regular(&mut self, lines: &[u8]) -> bool {
        let added = self.json.read_regular(lines, &self.index, &mut self.table);
        self.table.end_rows(added)
    }

    fn rows(&self) -> usize {
        self.table.rows
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.table.finish()
    }
}

/// The value that a token starts. An object may not repeat a name.
pub(crate) fn parse_variant(scanner: &mut Scanner, token: Token, writer: &mut Writer) -> Option<()> {
    let next = |scanner: &mut Scanner, writer: &mut Writer| {
        scanner.token().and_then(|token| parse_variant(scanner, token, writer))
    };
    let opening = writer.open();
    match token {
        Token::Null => writer.tree(&Variant::NULL),
        Token::Boolean(value) => writer.scalar(&Value::Boolean(value), &DataType::Boolean),
        Token::String(text) => writer.string(&text),
        Token::Integer(digits) if let Some(whole) = parse_digits(digits.as_bytes()) => {
            writer.scalar(&Value::Int(whole), &DataType::Long)
        }
        Token::Integer(digits) | Token::Real(digits) => {
            let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            match (scale <= 38 && !digits.contains(['e', 'E']))
                .then(|| parse_decimal(digits, 38, scale as i8))
                .flatten()
                .flatten()
            {
                Some(exact) => writer.tree(&Variant::decimal(exact, scale as i8)),
                None => writer.scalar(&Value::Float(parse_double(digits)?), &DataType::Double),
            }
        }
        Token::Array => {
            scanner.members(b']', |scanner, _| {
                writer.element();
                next(scanner, writer)
            })?;
            writer.close_array(opening);
        }
        Token::Object => {
            scanner.members(b'}', |scanner, _| {
                writer.field(&scanner.name()?);
                next(scanner, writer)
            })?;
            writer.close_object(opening)?;
        }
    }
    Some(())
}
