//! Growing columns of any type, from which a half-read value can be taken back.

use arrow::array::BooleanArray;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use firesteel_expr::kernel::{ViewBuilder, primitives, retype};
use firesteel_expr::prelude::*;
use firesteel_types::arrow::{array_of, list_array, map_array, struct_array};

use crate::json::FieldIndex;

pub(crate) enum Store {
    /// Booleans, and all that is stored as an integer.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    Strings(ViewBuilder<str>),
    /// Where each row's items end, and an array's elements or a map's keys and values.
    Lists(Vec<i32>, Vec<Column>),
    Structs(FieldIndex, Vec<Column>),
    /// The rare types.
    Values(Vec<Value>),
}

pub(crate) struct Column {
    pub data_type: DataType,
    pub store: Store,
    valid: Vec<bool>,
}

impl Column {
    pub fn new(data_type: &DataType) -> Self {
        let data_type = data_type.stored().without_length_limits();
        let store = match &data_type {
            DataType::Float | DataType::Double => Store::Floats(Vec::new()),
            DataType::Decimal(..) => Store::Decimals(Vec::new()),
            DataType::String | DataType::Collated(_) => Store::Strings(ViewBuilder::new(0)),
            DataType::Array(element, _) => Store::Lists(vec![0], vec![Self::new(element)]),
            DataType::Map(key, value, _) => Store::Lists(vec![0], vec![Self::new(key), Self::new(value)]),
            DataType::Struct(fields) => Store::Structs(
                FieldIndex::of(fields.iter().map(|field| &*field.name).zip(0..)),
                fields.iter().map(|field| Self::new(&field.data_type)).collect(),
            ),
            DataType::Null | DataType::Binary | DataType::Variant | DataType::CalendarInterval => {
                Store::Values(Vec::new())
            }
            _ => Store::Integers(Vec::new()),
        };
        Self { data_type, store, valid: Vec::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    /// Counts the value that was just put in the store, or ends the items or fields that were.
    #[inline]
    pub fn commit(&mut self) {
        self.valid.push(true);
        match &mut self.store {
            Store::Lists(ends, items) => ends.push(items[0].len() as i32),
            Store::Structs(_, fields) => fields.iter_mut().for_each(|field| field.pad(self.valid.len())),
            _ => {}
        }
    }

    /// Counts the plain values that were just put in the store.
    pub fn commit_many(&mut self, rows: usize) {
        self.valid.resize(self.len() + rows, true);
    }

    #[inline]
    pub fn push_string(&mut self, text: &str) {
        if let Store::Strings(strings) = &mut self.store {
            strings.push(text);
            self.valid.push(true);
        }
    }

    /// Adds nulls until there are so many rows.
    #[inline]
    pub fn pad(&mut self, rows: usize) {
        if self.len() < rows {
            self.resize(rows);
        }
    }

    /// Drops the later rows, and whatever was begun after them.
    pub fn truncate(&mut self, rows: usize) {
        self.resize(rows.min(self.len()));
    }

    fn resize(&mut self, rows: usize) {
        self.valid.resize(rows, false);
        match &mut self.store {
            Store::Integers(values) => values.resize(rows, 0),
            Store::Floats(values) => values.resize(rows, 0.0),
            Store::Decimals(values) => values.resize(rows, 0),
            Store::Values(values) => values.resize(rows, Value::Null),
            Store::Strings(strings) => {
                strings.truncate(rows);
                (strings.len()..rows).for_each(|_| strings.push_empty());
            }
            Store::Lists(ends, items) => {
                ends.resize(rows + 1, ends[ends.len() - 1]);
                items.iter_mut().for_each(|items| items.resize(ends[rows] as usize));
            }
            Store::Structs(_, fields) => fields.iter_mut().for_each(|field| field.resize(rows)),
        }
    }

    /// Takes the rows, and leaves the column empty.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        fn drain<T, R>(values: &mut Vec<T>, convert: impl Fn(T) -> R) -> Vec<R> {
            values.drain(..).map(convert).collect()
        }
        let (rows, arrow_type) = (self.len(), self.data_type.to_arrow());
        let nulls = self
            .valid
            .contains(&false)
            .then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows, |row| self.valid[row])));
        self.valid.clear();
        let array = match (&mut self.store, arrow_type.primitive_width()) {
            (Store::Integers(values), None) => {
                Arc::new(BooleanArray::new(values.drain(..).map(|value| value != 0).collect(), nulls))
            }
            (Store::Integers(values), Some(1)) => primitives(drain(values, |value| value as i8), nulls),
            (Store::Integers(values), Some(2)) => primitives(drain(values, |value| value as i16), nulls),
            (Store::Integers(values), Some(4)) => primitives(drain(values, |value| value as i32), nulls),
            (Store::Integers(values), _) => primitives(drain(values, |value| value), nulls),
            (Store::Floats(values), Some(4)) => primitives(drain(values, |value| value as f32), nulls),
            (Store::Floats(values), _) => primitives(drain(values, |value| value), nulls),
            (Store::Decimals(values), _) => primitives(drain(values, |value| value), nulls),
            (Store::Strings(strings), _) => std::mem::replace(strings, ViewBuilder::new(rows)).finish(nulls),
            (Store::Values(values), _) => array_of(&std::mem::take(values), &self.data_type)?,
            (Store::Structs(_, fields), _) => {
                struct_array(fields.iter_mut().map(Self::finish).collect::<Result<_>>()?, nulls, rows)?
            }
            (Store::Lists(ends, items), _) => {
                let offsets = OffsetBuffer::new(std::mem::replace(ends, vec![0]).into());
                match &mut items[..] {
                    [keys, values] => map_array(offsets, keys.finish()?, values.finish()?, nulls)?,
                    elements => list_array(offsets, elements[0].finish()?, nulls)?,
                }
            }
        };
        retype(array, &arrow_type)
    }
}
