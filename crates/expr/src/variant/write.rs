//! Writes the encoding, with the narrowest numbers that hold each part.

use std::sync::Arc;

use firesteel_types::arrow::struct_array;
use firesteel_types::{DataType, Result, Value, descend};
use indexmap::IndexMap;

use super::Variant;
use crate::kernel::ViewBuilder;

/// Field names are kept from one value to the next, up to this many.
const MAX_REMEMBERED: usize = 4096;

fn size_of(largest: usize) -> usize {
    largest.checked_ilog2().unwrap_or(0) as usize / 8 + 1
}

fn extend(out: &mut Vec<u8>, size: usize, numbers: impl IntoIterator<Item = usize>) {
    numbers.into_iter().for_each(|number| (0..size).for_each(|byte| out.push((number >> (8 * byte)) as u8)));
}

/// Builds one variant after another, part by part, without allocating for each.
#[derive(Default)]
pub struct Writer {
    value: Vec<u8>,
    /// Each name, and its id if the current value uses it.
    names: IndexMap<String, Option<usize>, foldhash::fast::RandomState>,
    /// The current value's names, by id.
    used: Vec<usize>,
    /// The members of the open containers: each one's place in `names`, and where its bytes start.
    members: Vec<(usize, usize)>,
    scratch: Vec<u8>,
}

/// Where an open container began.
#[derive(Clone, Copy)]
pub struct Opening {
    member: usize,
    byte: usize,
}

impl Writer {
    pub fn scalar(&mut self, value: &Value, data_type: &DataType) {
        write_scalar(value, data_type, &mut self.value);
    }

    pub fn string(&mut self, text: &str) {
        write_string(text, &mut self.value);
    }

    pub fn open(&self) -> Opening {
        Opening { member: self.members.len(), byte: self.value.len() }
    }

    /// Announces an array's next element.
    pub fn element(&mut self) {
        self.members.push((0, self.value.len()));
    }

    /// Announces an object's next field.
    pub fn field(&mut self, name: &str) {
        let place = self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into(), None).0);
        self.names[place].get_or_insert_with(|| {
            self.used.push(place);
            self.used.len() - 1
        });
        self.members.push((place, self.value.len()));
    }

    pub fn close_array(&mut self, opening: Opening) {
        self.close(opening, 0);
    }

    /// `None` if a name came twice.
    pub fn close_object(&mut self, opening: Opening) -> Option<()> {
        let (fields, names) = (&mut self.members[opening.member..], &self.names);
        fields.sort_unstable_by_key(|(place, _)| names.get_index(*place).map(|(name, _)| name));
        let is_unique = fields.windows(2).all(|pair| pair[0].0 != pair[1].0);
        is_unique.then(|| self.close(opening, size_of(self.used.len())))
    }

    fn close(&mut self, opening: Opening, id_size: usize) {
        let (members, length) = (&self.members[opening.member..], self.value.len() - opening.byte);
        let (is_large, offset_size) = (usize::from(members.len() > 255), size_of(length));
        let kind = if id_size == 0 { is_large << 4 | 3 } else { is_large << 6 | (id_size - 1) << 4 | 2 };
        let header = &mut self.scratch;
        header.clear();
        header.push((kind | (offset_size - 1) << 2) as u8);
        extend(header, 1 + 3 * is_large, [members.len()]);
        if id_size > 0 {
            extend(header, id_size, members.iter().filter_map(|(place, _)| self.names[*place]));
        }
        extend(header, offset_size, members.iter().map(|(_, start)| start - opening.byte).chain([length]));
        self.value.splice(opening.byte..opening.byte, header.iter().copied());
        self.members.truncate(opening.member);
    }

    pub fn tree(&mut self, variant: &Variant) {
        let opening = self.open();
        match variant {
            Variant::Scalar(scalar) => self.scalar(&scalar.value, &scalar.data_type),
            Variant::Array(items) => {
                for item in items {
                    self.element();
                    descend(|| self.tree(item));
                }
                self.close_array(opening);
            }
            Variant::Object(fields) => {
                for (name, value) in fields {
                    self.field(name);
                    descend(|| self.tree(value));
                }
                self.close_object(opening);
            }
        }
    }

    /// The value, and the metadata that holds its field names.
    fn parts(&mut self) -> [&[u8]; 2] {
        let names = self.used.iter().filter_map(|place| self.names.get_index(*place)).map(|(name, _)| name);
        let size = size_of(names.clone().map(String::len).sum::<usize>().max(self.used.len()));
        let ends = names.clone().scan(0, |end, name| {
            *end += name.len();
            Some(*end)
        });
        self.scratch.clear();
        self.scratch.push(1 | (size as u8 - 1) << 6);
        extend(&mut self.scratch, size, [self.used.len(), 0].into_iter().chain(ends));
        names.for_each(|name| self.scratch.extend_from_slice(name.as_bytes()));
        [&self.value, &self.scratch]
    }

    pub fn into_value(mut self) -> Value {
        Value::Struct(self.parts().map(|bytes| Value::Binary(Arc::from(bytes))).into())
    }

    fn reset(&mut self) {
        self.value.clear();
        self.members.clear();
        self.used.drain(..).for_each(|place| self.names[place] = None);
        if self.names.len() > MAX_REMEMBERED {
            self.names.clear();
        }
    }

    /// An array of variants. `write` tells whether a row has one.
    pub fn collect(
        rows: usize,
        mut write: impl FnMut(usize, &mut Self) -> Result<bool>,
    ) -> Result<arrow::array::ArrayRef> {
        let (mut writer, mut valid) = (Self::default(), Vec::with_capacity(rows));
        let mut columns = [(); 2].map(|()| ViewBuilder::<[u8]>::new(rows));
        for row in 0..rows {
            writer.reset();
            valid.push(write(row, &mut writer)?);
            let parts = if valid[row] { writer.parts() } else { [&[][..]; 2] };
            columns.iter_mut().zip(parts).for_each(|(column, bytes)| column.push(bytes));
        }
        struct_array(columns.map(|column| column.finish(None)).into(), Some(valid.into()), rows)
    }
}

impl Variant {
    /// The stored form.
    pub fn encode(&self) -> Value {
        let mut writer = Writer::default();
        writer.tree(self);
        writer.into_value()
    }
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    match text.len() {
        short @ ..64 => out.push((short as u8) << 2 | 1),
        long => out.extend([16 << 2].into_iter().chain((long as u32).to_le_bytes())),
    }
    out.extend_from_slice(text.as_bytes());
}

fn write_scalar(value: &Value, data_type: &DataType, out: &mut Vec<u8>) {
    let mut primitive = |kind: u8, parts: &[&[u8]]| {
        out.push(kind << 2);
        parts.iter().for_each(|part| out.extend_from_slice(part));
    };
    match (value, data_type) {
        (Value::Boolean(value), _) => primitive(2 - u8::from(*value), &[]),
        (Value::Int(days), DataType::Date) => primitive(11, &[&days.to_le_bytes()[..4]]),
        (Value::Int(micros), DataType::Timestamp) => primitive(12, &[&micros.to_le_bytes()]),
        (Value::Int(micros), DataType::TimestampNtz) => primitive(13, &[&micros.to_le_bytes()]),
        (Value::Int(int), _) => {
            let order = (0..3).find(|order| matches!(int >> ((8 << order) - 1), 0 | -1)).unwrap_or(3);
            primitive(3 + order, &[&int.to_le_bytes()[..1 << order]]);
        }
        (Value::Float(float), DataType::Float) => primitive(14, &[&(*float as f32).to_le_bytes()]),
        (Value::Float(float), _) => primitive(7, &[&float.to_le_bytes()]),
        (Value::Decimal(value), DataType::Decimal(precision, scale)) => {
            let order = u8::from(*precision > 9) + u8::from(*precision > 18);
            primitive(8 + order, &[&[*scale as u8], &value.to_le_bytes()[..4 << order]]);
        }
        (Value::Binary(bytes), _) => primitive(15, &[&(bytes.len() as u32).to_le_bytes(), bytes]),
        (Value::String(text), _) => write_string(text, out),
        _ => primitive(0, &[]),
    }
}
