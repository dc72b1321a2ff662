//! Names CSV columns, and finds the narrowest type that holds each.

use std::any::Any;

use firesteel_expr::prelude::*;
use firesteel_expr::text::{parse_decimal, parse_digits, parse_double};
use foldhash::HashMap;

use super::Csv;
use crate::codec::as_text;
use crate::scalars::{huge_integer_type, java_float, merge_inferred};
use crate::{Codec, Inference};

pub(super) struct Types {
    csv: Csv,
    /// A line that repeats it tells nothing of the types.
    header: Option<String>,
    names: Vec<String>,
    types: Vec<DataType>,
}

impl Types {
    pub fn new(csv: &Csv, first: &str) -> Self {
        let mut given = Vec::new();
        // A record that cannot be split fails when it is read.
        _ = csv.each_value(first, usize::MAX, |_, name| {
            given.push(name.filter(|name| csv.header && !name.is_empty()).map(String::from))
        });
        let key = |name: &String| if csv.case_sensitive { name.clone() } else { name.to_lowercase() };
        let mut counts: HashMap<String, usize> = HashMap::default();
        given.iter().flatten().for_each(|name| *counts.entry(key(name)).or_default() += 1);
        let name = |(index, name): (usize, Option<String>)| match name {
            None => format!("_c{index}"),
            Some(name) if counts[&key(&name)] > 1 => format!("{name}{index}"),
            Some(name) => name,
        };
        Self {
            csv: csv.clone(),
            header: csv.header.then(|| first.into()),
            types: vec![DataType::Null; given.len()],
            names: given.into_iter().enumerate().map(name).collect(),
        }
    }
}

impl Csv {
    /// Makes a column's type hold one more value.
    #[inline]
    pub(super) fn widen(&self, so_far: &mut DataType, value: &str) {
        match so_far {
            DataType::String => {}
            _ if value.is_empty() => {}
            DataType::Int | DataType::Long | DataType::Timestamp if self.scalars.integer(value, so_far).is_some() => {}
            _ => *so_far = merge_inferred(so_far, &self.type_of(value)),
        }
    }

    fn type_of(&self, value: &str) -> DataType {
        match parse_digits(value.as_bytes()) {
            Some(whole) if i32::try_from(whole).is_ok() => DataType::Int,
            Some(_) => DataType::Long,
            None if value.strip_suffix('.').unwrap_or(value).bytes().skip(1).all(|byte| byte.is_ascii_digit())
                && value.trim() == value
                && !value.starts_with('.')
                && parse_decimal(value, 38, 0).is_some() =>
            {
                huge_integer_type(value.trim_end_matches('.'))
            }
            None if java_float(value, parse_double).is_some()
                || self.specials.iter().any(|special| special == value) =>
            {
                DataType::Double
            }
            None if self.scalars.integer(value, &DataType::Boolean).is_some() => DataType::Boolean,
            None => self.scalars.datetime_type(value, self.prefers_date).unwrap_or(DataType::String),
        }
    }
}

impl Inference for Types {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        let Self { csv, types, header, .. } = self;
        if csv.ignores(record) || !csv.infers_types || header.as_ref().is_some_and(|header| header.as_bytes() == record)
        {
            return Ok(());
        }
        csv.each_value(&as_text(record), types.len(), |index, value| {
            csv.widen(&mut types[index], value.unwrap_or_default())
        })?;
        Ok(())
    }

    fn push_regular(&mut self, lines: &[u8]) -> bool {
        self.csv.infers_types && self.csv.infer_regular(lines, &mut self.types).is_some()
    }

    fn merge(&mut self, other: Box<dyn Inference>) {
        if let Ok(other) = (other as Box<dyn Any>).downcast::<Self>() {
            self.types.iter_mut().zip(other.types).for_each(|(own, other)| *own = merge_inferred(own, &other));
        }
    }

    fn finish(&self) -> Vec<Field> {
        let or_string = |kind: &DataType| if *kind == DataType::Null { DataType::String } else { kind.clone() };
        self.names
            .iter()
            .zip(&self.types)
            .map(|(name, kind)| Field::new(name.as_str(), or_string(kind), true))
            .collect()
    }
}
