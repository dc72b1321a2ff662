//! Reads the encoding. Every offset is checked, since the bytes may come from a file.

use arrow::array::{Array, AsArray, BinaryViewArray};
use base64::Engine;
use firesteel_types::{DataType, Error, Literal, Result, Value, Zone, descend, error};

use super::{MAX_DEPTH, Variant};
use crate::pattern::Pattern;
use crate::text::{self, Style};

/// The variants of an array.
#[derive(Clone, Copy)]
pub struct Views<'a>(&'a BinaryViewArray, &'a BinaryViewArray);

impl<'a> Views<'a> {
    pub fn of(array: &'a dyn Array) -> Self {
        let parts = array.as_struct();
        Self(parts.column(0).as_binary_view(), parts.column(1).as_binary_view())
    }

    pub fn at(self, row: usize) -> View<'a> {
        View { value: self.0.value(row), metadata: self.1.value(row) }
    }
}

impl<'a> crate::kernel::Input<'a> for View<'a> {
    type Source = Views<'a>;

    fn source(array: &'a dyn Array) -> Result<Views<'a>> {
        Ok(Views::of(array))
    }

    fn read(source: Views<'a>, index: usize) -> Self {
        source.at(index)
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    value: &'a [u8],
    metadata: &'a [u8],
}

/// The index of an object or an array.
struct Container<'a> {
    count: usize,
    /// 0 for an array.
    id_size: usize,
    offset_size: usize,
    ids: &'a [u8],
    offsets: &'a [u8],
    data: &'a [u8],
}

fn malformed() -> Error {
    error!(Runtime, "MALFORMED_VARIANT", "The bytes of a VARIANT are damaged.")
}

/// One of a run of little-endian numbers.
fn unsigned(bytes: &[u8], size: usize, index: usize) -> Option<usize> {
    Some(
        bytes
            .get(index * size..(index + 1) * size)?
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | usize::from(*byte)),
    )
}

fn signed(bytes: &[u8], size: usize) -> Option<i128> {
    let (top, rest) = bytes.get(..size)?.split_last()?;
    Some(rest.iter().rev().fold((*top as i8).into(), |number: i128, byte| number << 8 | i128::from(*byte)))
}

impl<'a> View<'a> {
    /// Reads the stored form.
    pub fn of(stored: &'a Value) -> Self {
        let part = |at: usize| stored.as_items().and_then(|parts| parts.get(at)?.as_bytes()).unwrap_or_default();
        Self { value: part(0), metadata: part(1) }
    }

    pub fn write_json(self, zone: &Zone, out: &mut String) -> Result<()> {
        self.write_within(MAX_DEPTH, &mut { self.value.len() }, zone, out).ok_or_else(malformed)
    }

    fn write_within(self, depth: usize, budget: &mut usize, zone: &Zone, out: &mut String) -> Option<()> {
        *budget = budget.checked_sub(1)?;
        let Some(container) = self.container() else {
            let Variant::Scalar(scalar) = self.scalar()? else { return None };
            return write_scalar(&scalar, zone, out).ok();
        };
        let (depth, is_object) = (depth.checked_sub(1)?, container.id_size > 0);
        out.push(if is_object { '{' } else { '[' });
        for index in 0..container.count {
            out.extend((index > 0).then_some(','));
            if is_object {
                text::write_json_string(str::from_utf8(self.key(&container, index)?).ok()?, out);
                out.push(':');
            }
            descend(|| self.child(&container, index)?.write_within(depth, budget, zone, out))?;
        }
        out.push(if is_object { '}' } else { ']' });
        Some(())
    }

    pub fn is_null(self) -> bool {
        self.value.first() == Some(&0)
    }

    pub fn is_container(self) -> bool {
        self.value.first().is_some_and(|header| header & 2 != 0)
    }

    fn container(self) -> Option<Container<'a>> {
        let (header, rest) = self.value.split_first().map(|(header, rest)| (usize::from(*header), rest))?;
        let (id_size, is_large) = match header & 3 {
            2 => ((header >> 4 & 3) + 1, header >> 6 & 1),
            3 => (0, header >> 4 & 1),
            _ => return None,
        };
        let (count_size, offset_size) = (1 + 3 * is_large, (header >> 2 & 3) + 1);
        let count = unsigned(rest, count_size, 0)?;
        let (ids, rest) = rest[count_size..].split_at_checked(count * id_size)?;
        let (offsets, data) = rest.split_at_checked((count + 1) * offset_size)?;
        Some(Container { count, id_size, offset_size, ids, offsets, data })
    }

    fn child(self, container: &Container<'a>, index: usize) -> Option<Self> {
        Some(Self { value: container.data.get(unsigned(container.offsets, container.offset_size, index)?..)?, ..self })
    }

    fn key(self, container: &Container, index: usize) -> Option<&'a [u8]> {
        let (header, rest) = self.metadata.split_first()?;
        let (size, id) = (usize::from(header >> 6) + 1, unsigned(container.ids, container.id_size, index)?);
        let names = rest.get((unsigned(rest, size, 0)? + 2) * size..)?;
        names.get(unsigned(rest, size, id + 1)?..unsigned(rest, size, id + 2)?)
    }

    pub fn field(self, name: &str) -> Option<Self> {
        let object = self.container().filter(|container| container.id_size > 0)?;
        self.child(&object, (0..object.count).find(|index| self.key(&object, *index) == Some(name.as_bytes()))?)
    }

    pub fn element(self, index: usize) -> Option<Self> {
        self.child(&self.container().filter(|container| container.id_size == 0 && index < container.count)?, index)
    }

    pub fn decode(self) -> Result<Variant> {
        // Children may point at the same bytes, so the work is capped by the size of the whole.
        self.decode_within(MAX_DEPTH, &mut { self.value.len() }).ok_or_else(malformed)
    }

    fn decode_within(self, depth: usize, budget: &mut usize) -> Option<Variant> {
        *budget = budget.checked_sub(1)?;
        let Some(container) = self.container() else { return self.scalar() };
        let mut child = |index| descend(|| self.child(&container, index)?.decode_within(depth.checked_sub(1)?, budget));
        if container.id_size == 0 {
            return (0..container.count).map(child).collect::<Option<_>>().map(Variant::Array);
        }
        let field = |index| Some((str::from_utf8(self.key(&container, index)?).ok()?.into(), child(index)?));
        (0..container.count).map(field).collect::<Option<_>>().map(Variant::Object)
    }

    fn scalar(self) -> Option<Variant> {
        let (header, rest) = self.value.split_first()?;
        let text = |bytes: &[u8]| Literal::from(&*String::from_utf8_lossy(bytes));
        let sized = || rest.get(4..4 + unsigned(rest, 4, 0)?);
        let int = |size, data_type| Some(Literal::new(Value::Int(signed(rest, size)? as i64), data_type));
        Some(Variant::Scalar(match (header & 3, header >> 2) {
            (1, length) => text(rest.get(..length.into())?),
            (0, 0) => return Some(Variant::NULL),
            (0, kind @ (1 | 2)) => (kind == 1).into(),
            (0, kind @ 3..=6) => int(1 << (kind - 3), DataType::Long)?,
            (0, 7) => f64::from_le_bytes(*rest.first_chunk()?).into(),
            (0, kind @ 8..=10) => {
                let (scale, digits) = rest.split_first().filter(|(scale, _)| **scale <= 38)?;
                let value = signed(digits, 4 << (kind - 8)).filter(|value| crate::decimal::fits(*value, 38))?;
                return Some(Variant::decimal(value, *scale as i8));
            }
            (0, 11) => int(4, DataType::Date)?,
            (0, 12) => int(8, DataType::Timestamp)?,
            (0, 13) => int(8, DataType::TimestampNtz)?,
            (0, 14) => Literal::new(Value::Float(f32::from_le_bytes(*rest.first_chunk()?).into()), DataType::Float),
            (0, 15) => Literal::new(Value::Binary(sized()?.into()), DataType::Binary),
            (0, 16) => text(sized()?),
            _ => return None,
        }))
    }
}

fn write_scalar(Literal { value, data_type }: &Literal, zone: &Zone, out: &mut String) -> Result<()> {
    let plain = || text::value_to_string(value, data_type, Style::Ansi, zone);
    match (value, data_type) {
        (Value::Int(int), DataType::Long) => text::write_integer(*int, out),
        (Value::String(string), _) => text::write_json_string(string, out),
        (Value::Binary(bytes), _) => {
            text::write_json_string(&base64::engine::general_purpose::STANDARD.encode(bytes), out)
        }
        (Value::Int(instant), DataType::Timestamp) => {
            let mut shown = plain()?;
            Pattern::for_formatting("xxx", false)?.format(*instant, zone, &mut shown)?;
            text::write_json_string(&shown, out);
        }
        (Value::Int(_), _) => text::write_json_string(&plain()?, out),
        (Value::Float(float), _) if !float.is_finite() => text::write_json_string(&plain()?, out),
        _ => out.push_str(&plain()?),
    }
    Ok(())
}
