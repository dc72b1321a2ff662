//! Rows of Arrow columns as bytes, in a layout that is ours and so outlasts Arrow's versions.
//!
//! A value is a byte that says whether it is there, and then: a number's little-endian bytes; a string's length and
//! bytes; a list's or map's length and elements; or a struct's fields. Lengths are LEB128.

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, BooleanBuilder,
    NullBufferBuilder, make_array, new_null_array,
};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType as ArrowType;
use firesteel_types::{Result, internal, unsupported};

enum Source {
    Nothing,
    Flags(BooleanArray),
    Fixed(Buffer, usize),
    Bytes(BinaryViewArray),
    List(OffsetBuffer<i32>, RowWriter),
    Struct(RowWriter),
}

pub struct RowWriter(Vec<(Option<NullBuffer>, Source)>);

fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn width_of(data_type: &ArrowType) -> Result<usize> {
    data_type.primitive_width().ok_or_else(|| unsupported!("values of Arrow's type {data_type} in a stream's state"))
}

impl RowWriter {
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        let source = |column: &ArrayRef| {
            Ok::<_, firesteel_types::Error>(match column.data_type() {
                ArrowType::Null => Source::Nothing,
                ArrowType::Boolean => Source::Flags(column.as_boolean().clone()),
                ArrowType::Utf8View => Source::Bytes(column.as_string_view().clone().to_binary_view()),
                ArrowType::BinaryView => Source::Bytes(column.as_binary_view().clone()),
                ArrowType::Struct(_) => Source::Struct(Self::new(column.as_struct().columns())?),
                ArrowType::List(_) => {
                    let lists = column.as_list::<i32>();
                    Source::List(lists.offsets().clone(), Self::new(std::slice::from_ref(lists.values()))?)
                }
                ArrowType::Map(..) => {
                    let maps = column.as_map();
                    Source::List(maps.offsets().clone(), Self::new(&[make_array(maps.entries().to_data())])?)
                }
                other => {
                    let (data, width) = (column.to_data(), width_of(other)?);
                    Source::Fixed(data.buffers()[0].slice(data.offset() * width), width)
                }
            })
        };
        columns.iter().map(|column| Ok((column.logical_nulls(), source(column)?))).collect::<Result<_>>().map(Self)
    }

    /// Appends a row's bytes.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        for (nulls, source) in &self.0 {
            let is_there = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            out.push(is_there.into());
            match source {
                _ if !is_there => {}
                Source::Nothing => {}
                Source::Flags(flags) => out.push(flags.value(row).into()),
                Source::Fixed(bytes, width) => out.extend_from_slice(&bytes[row * width..][..*width]),
                Source::Bytes(values) => {
                    write_length(values.value(row).len(), out);
                    out.extend_from_slice(values.value(row));
                }
                Source::List(offsets, elements) => {
                    let places = offsets[row] as usize..offsets[row + 1] as usize;
                    write_length(places.len(), out);
                    places.for_each(|place| elements.write(place, out));
                }
                Source::Struct(fields) => fields.write(row, out),
            }
        }
    }

    /// A row's bytes alone.
    pub fn only<'a>(&self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        self.write(row, buffer);
        buffer
    }
}

enum Values {
    Nothing,
    Flags(BooleanBuilder),
    Fixed(MutableBuffer, usize),
    Bytes(BinaryViewBuilder),
    List(Vec<i32>, RowReader),
    Struct(RowReader),
}

struct Builder {
    data_type: ArrowType,
    nulls: NullBufferBuilder,
    values: Values,
}

/// Gathers rows into columns.
pub struct RowReader {
    builders: Vec<Builder>,
    rows: usize,
}

fn read_length(bytes: &mut &[u8]) -> Option<usize> {
    let digits = bytes.split_off(..=bytes.iter().take(5).position(|byte| *byte < 0x80)?)?;
    Some(digits.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7F)))
}

impl RowReader {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a ArrowType>) -> Result<Self> {
        Self::of(&mut types.into_iter())
    }

    fn of(types: &mut dyn Iterator<Item = &ArrowType>) -> Result<Self> {
        let builder = |data_type: &ArrowType| {
            let values = match data_type {
                ArrowType::Null => Values::Nothing,
                ArrowType::Boolean => Values::Flags(BooleanBuilder::new()),
                ArrowType::Utf8View | ArrowType::BinaryView => Values::Bytes(BinaryViewBuilder::new()),
                ArrowType::Struct(fields) => Values::Struct(Self::new(fields.iter().map(|field| field.data_type()))?),
                ArrowType::List(element) | ArrowType::Map(element, _) => {
                    Values::List(vec![0], Self::new([element.data_type()])?)
                }
                other => Values::Fixed(MutableBuffer::new(0), width_of(other)?),
            };
            Ok(Builder { data_type: data_type.clone(), nulls: NullBufferBuilder::new(0), values })
        };
        Ok(Self { builders: types.map(builder).collect::<Result<_>>()?, rows: 0 })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Adds the row that the bytes begin with, and gives what follows it.
    pub fn read<'a>(&mut self, mut bytes: &'a [u8]) -> Result<&'a [u8]> {
        self.take(&mut bytes)
            .map(|()| bytes)
            .ok_or_else(|| internal!("A stream's state does not have its query's types."))
    }

    fn take(&mut self, bytes: &mut &[u8]) -> Option<()> {
        self.rows += 1;
        for builder in &mut self.builders {
            if *bytes.split_off_first()? == 0 {
                builder.add_null();
                continue;
            }
            builder.nulls.append_non_null();
            match &mut builder.values {
                Values::Nothing => return None,
                Values::Flags(flags) => flags.append_value(*bytes.split_off_first()? != 0),
                Values::Fixed(values, width) => values.extend_from_slice(bytes.split_off(..*width)?),
                Values::Bytes(values) => {
                    let length = read_length(bytes)?;
                    values.append_value(bytes.split_off(..length)?);
                }
                Values::List(offsets, elements) => {
                    (0..read_length(bytes)?).try_for_each(|_| elements.take(bytes))?;
                    offsets.push(elements.rows.try_into().ok()?);
                }
                Values::Struct(fields) => fields.take(bytes)?,
            }
        }
        Some(())
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.builders.into_iter().map(|builder| builder.finish(self.rows)).collect()
    }
}

impl Builder {
    fn add_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Nothing => {}
            Values::Flags(flags) => flags.append_null(),
            Values::Fixed(values, width) => values.extend_zeros(*width),
            Values::Bytes(values) => values.append_null(),
            Values::List(offsets, elements) => offsets.push(elements.rows as i32),
            Values::Struct(fields) => {
                fields.rows += 1;
                fields.builders.iter_mut().for_each(Self::add_null);
            }
        }
    }

    fn finish(mut self, rows: usize) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.data_type.clone()).len(rows).nulls(self.nulls.finish());
        let children =
            |reader: RowReader| reader.finish().map(|columns| columns.iter().map(|column| column.to_data()).collect());
        let data = match self.values {
            Values::Nothing => return Ok(new_null_array(&self.data_type, rows)),
            Values::Flags(mut flags) => return Ok(make_array(flags.finish().into_data())),
            Values::Bytes(mut values) => values.finish().into_data().into_builder().data_type(self.data_type),
            Values::Fixed(values, _) => data.add_buffer(values.into()),
            Values::List(offsets, elements) => {
                data.add_buffer(Buffer::from_vec(offsets)).child_data(children(elements)?)
            }
            Values::Struct(fields) => data.child_data(children(fields)?),
        };
        Ok(make_array(data.build()?))
    }
}
