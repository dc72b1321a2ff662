//! Writes the encoding, with the narrowest numbers that hold each part.

use firesteel_types::{DataType, Literal, Value, descend};
use indexmap::IndexSet;

use super::Variant;

type Names<'a> = IndexSet<&'a str, foldhash::fast::RandomState>;

fn size_of(largest: usize) -> usize {
    largest.checked_ilog2().unwrap_or(0) as usize / 8 + 1
}

fn extend(out: &mut Vec<u8>, size: usize, numbers: impl IntoIterator<Item = usize>) {
    numbers.into_iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..size]));
}

impl Variant {
    /// The stored form: the value, and the metadata that holds its field names.
    pub fn encode(&self) -> Value {
        let (mut value, mut names) = (Vec::new(), Names::default());
        self.write(&mut names, &mut value);
        let total = names.iter().map(|name| name.len()).sum::<usize>();
        let size = size_of(total.max(names.len()));
        let mut metadata = vec![1 | (size as u8 - 1) << 6];
        let ends = names.iter().scan(0, |end, name| {
            *end += name.len();
            Some(*end)
        });
        extend(&mut metadata, size, [names.len(), 0].into_iter().chain(ends));
        metadata.extend(names.iter().flat_map(|name| name.bytes()));
        Value::Struct(vec![Value::Binary(value.into()), Value::Binary(metadata.into())])
    }

    fn write<'a>(&'a self, names: &mut Names<'a>, out: &mut Vec<u8>) {
        let (ids, children): (Vec<usize>, Vec<&Self>) = match self {
            Self::Scalar(scalar) => return write_scalar(scalar, out),
            Self::Array(items) => (Vec::new(), items.iter().collect()),
            Self::Object(fields) => fields.iter().map(|(name, value)| (names.insert_full(name).0, value)).unzip(),
        };
        let (start, mut offsets) = (out.len(), vec![0]);
        for child in &children {
            descend(|| child.write(names, out));
            offsets.push(out.len() - start);
        }
        let (is_large, offset_size) = (usize::from(children.len() > 255), size_of(out.len() - start));
        let id_size = size_of(ids.iter().copied().max().unwrap_or(0));
        let kind =
            if matches!(self, Self::Array(_)) { is_large << 4 | 3 } else { is_large << 6 | (id_size - 1) << 4 | 2 };
        let mut header = vec![(kind | (offset_size - 1) << 2) as u8];
        extend(&mut header, 1 + 3 * is_large, [children.len()]);
        extend(&mut header, id_size, ids);
        extend(&mut header, offset_size, offsets);
        out.splice(start..start, header);
    }
}

fn write_scalar(Literal { value, data_type }: &Literal, out: &mut Vec<u8>) {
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
        (Value::String(text), _) if text.len() > 63 => {
            primitive(16, &[&(text.len() as u32).to_le_bytes(), text.as_bytes()])
        }
        (Value::String(text), _) => out.extend([(text.len() as u8) << 2 | 1].into_iter().chain(text.bytes())),
        _ => primitive(0, &[]),
    }
}
