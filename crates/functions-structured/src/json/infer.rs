//! Finds the schema that holds all records.
//!
//! Nearly every record fits the shape seen so far, which one pass over it tells. Only one that does not is
//! read again, into a shape of its own, and merged.

use std::any::Any;

use firesteel_expr::prelude::*;
use firesteel_expr::text::{parse_decimal, parse_digits};
use firesteel_types::descend;

use super::{FieldIndex, Json, Scanner, Token};
use crate::Inference;
use crate::codec::{Mode, as_text, malformed};
use crate::scalars::{huge_integer_type, merge_inferred};

pub(crate) enum Shape {
    Plain(DataType),
    Array(Box<Shape>),
    Object(FieldIndex, Vec<Shape>),
}

impl Shape {
    pub const UNKNOWN: Self = Self::Plain(DataType::Null);

    pub fn empty_object() -> Self {
        Self::Object(FieldIndex::default(), Vec::new())
    }

    /// An object's field, which is added if it is new.
    pub fn field(&mut self, name: &str) -> Option<&mut Self> {
        let Self::Object(index, fields) = self else { return None };
        let at = index.get(name).unwrap_or_else(|| {
            index.insert(name, fields.len());
            fields.push(Self::UNKNOWN);
            fields.len() - 1
        });
        fields.get_mut(at)
    }

    pub fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Plain(DataType::Null)) => {}
            (Self::Plain(DataType::Null), other) => *self = other,
            (Self::Plain(own), Self::Plain(other)) => *own = merge_inferred(own, &other),
            (Self::Array(own), Self::Array(other)) => descend(|| own.merge(*other)),
            (Self::Object(..), Self::Object(index, mut fields)) => {
                for (name, at) in index.iter() {
                    let other = std::mem::replace(&mut fields[at], Self::UNKNOWN);
                    descend(|| self.field(name).map(|own| own.merge(other)));
                }
            }
            _ => *self = Self::Plain(DataType::String),
        }
    }

    /// Fields are in the order of their names. An object without any has no type.
    pub fn data_type(&self, drops_unknown: bool) -> Option<DataType> {
        descend(|| match self {
            Self::Plain(DataType::Null) => (!drops_unknown).then_some(DataType::String),
            Self::Plain(known) => Some(known.clone()),
            Self::Array(element) => Some(DataType::array(element.data_type(drops_unknown)?, true)),
            Self::Object(index, shapes) => {
                let field =
                    |(name, at): (&str, usize)| Some(Field::new(name, shapes[at].data_type(drops_unknown)?, true));
                let mut fields: Vec<Field> = index.iter().filter_map(field).collect();
                fields.sort_by(|a, b| a.name.cmp(&b.name));
                (!fields.is_empty()).then(|| DataType::structure(fields))
            }
        })
    }
}

/// The least decimal type for a number without an exponent.
fn decimal_type(number: &str) -> Option<DataType> {
    let scale = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let value = (scale <= 38 && !number.contains(['e', 'E'])).then(|| parse_decimal(number, 38, scale as i8))???;
    Some(DataType::Decimal(
        (value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale as u8),
        scale as i8,
    ))
}

impl Json {
    fn plain_type(&self, token: &Token) -> DataType {
        match token {
            Token::Null | Token::Array | Token::Object => DataType::Null,
            Token::String(text) if text.is_empty() => DataType::Null,
            Token::String(text) => {
                let timestamp = || self.infers_timestamps.then(|| self.scalars.datetime_type(text, false))?;
                self.prefers_decimal
                    .then(|| decimal_type(text))
                    .flatten()
                    .or_else(timestamp)
                    .unwrap_or(DataType::String)
            }
            _ if self.primitives_as_strings => DataType::String,
            Token::Boolean(_) => DataType::Boolean,
            Token::Integer(digits) if parse_digits(digits.as_bytes()).is_some() => DataType::Long,
            Token::Integer(digits) => huge_integer_type(digits),
            Token::Real(digits) => {
                self.prefers_decimal.then(|| decimal_type(digits)).flatten().unwrap_or(DataType::Double)
            }
        }
    }

    pub(crate) fn shape_of(&self, scanner: &mut Scanner) -> Option<Shape> {
        match scanner.token()? {
            Token::Array => {
                let mut element = Shape::UNKNOWN;
                scanner.members(b']', |scanner, _| self.shape_of(scanner).map(|shape| element.merge(shape)))?;
                Some(Shape::Array(Box::new(element)))
            }
            Token::Object => {
                let mut object = Shape::empty_object();
                scanner.members(b'}', |scanner, _| {
                    object.field(&scanner.name()?).zip(self.shape_of(scanner)).map(|(own, new)| own.merge(new))
                })?;
                Some(object)
            }
            plain => Some(Shape::Plain(self.plain_type(&plain))),
        }
    }

    /// `Some` if the next value is well formed and adds nothing to the shape.
    #[inline(always)]
    fn fits(&self, scanner: &mut Scanner, shape: &mut Shape) -> Option<()> {
        match (scanner.token()?, &*shape) {
            (Token::Null, _) | (Token::String(_), Shape::Plain(DataType::String)) => Some(()),
            (Token::Integer(digits), Shape::Plain(DataType::Long)) if digits.len() < 19 => Some(()),
            (token, _) => self.fits_other(scanner, &token, shape),
        }
    }

    #[inline(never)]
    fn fits_other(&self, scanner: &mut Scanner, token: &Token, shape: &mut Shape) -> Option<()> {
        match (token, shape) {
            (Token::Object, Shape::Object(index, fields)) => scanner.members(b'}', |scanner, position| {
                index.read(scanner, position)?.and_then(|at| self.fits(scanner, &mut fields[at]))
            }),
            (Token::Array, Shape::Array(element)) => scanner.members(b']', |scanner, _| self.fits(scanner, element)),
            (_, Shape::Plain(DataType::String)) => scanner.skip_rest(token),
            (Token::Object | Token::Array, _) => None,
            (_, Shape::Plain(known)) => (merge_inferred(known, &self.plain_type(token)) == *known).then_some(()),
            _ => (self.plain_type(token) == DataType::Null).then_some(()),
        }
    }

    pub(crate) fn type_of(&self, shape: &Shape) -> Option<DataType> {
        shape.data_type(self.drops_null_fields)
    }
}

pub(super) struct Shapes {
    json: Json,
    root: Shape,
}

impl Shapes {
    pub fn new(json: &Json) -> Self {
        Self { json: json.clone(), root: Shape::empty_object() }
    }
}

impl Inference for Shapes {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        let record = as_text(record);
        let mut scanner = Scanner::new(&record, self.json.syntax);
        if scanner.peek().is_none() || self.json.fits(&mut scanner.clone(), &mut self.root).is_some() {
            return Ok(());
        }
        let shape = self
            .json
            .shape_of(&mut scanner)
            .map(|shape| if let Shape::Array(element) = shape { *element } else { shape });
        match (shape, self.json.tolerance.mode) {
            (Some(shape @ (Shape::Object(..) | Shape::Plain(DataType::Null))), _) => self.root.merge(shape),
            (_, Mode::Permissive) => {
                _ = self
                    .root
                    .field(&self.json.tolerance.corrupt_column)
                    .map(|field| *field = Shape::Plain(DataType::String))
            }
            (_, Mode::DropMalformed) => {}
            (_, Mode::FailFast) => return Err(malformed(&record)),
        }
        Ok(())
    }

    fn push_regular(&mut self, lines: &[u8]) -> bool {
        self.json.fit_regular(lines, &self.root).is_some()
    }

    fn merge(&mut self, other: Box<dyn Inference>) {
        if let Ok(other) = (other as Box<dyn Any>).downcast::<Self>() {
            self.root.merge(other.root);
        }
    }

    fn finish(&self) -> Vec<Field> {
        if let Some(DataType::Struct(fields)) = self.json.type_of(&self.root) { fields.to_vec() } else { Vec::new() }
    }
}
