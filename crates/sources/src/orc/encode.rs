//! Encodes a column and its children as ORC streams, in the first version of the direct encodings. A null takes a bit
//! in its column's `PRESENT` stream, and no room in any other.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    DataType as ArrowType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int64Type, IntervalYearMonthType,
    TimestampMicrosecondType,
};
use firesteel_types::{DataType, Result, Zone, unsupported};
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;

use super::clocks::{epoch_in, stored_name};
use super::messages::{Attribute, Node, SPARK_TYPE_KEY};
use crate::batches::cast;
use crate::calendars::Rebase;

const LEAST_RUN: usize = 3;
const MOST_RUN: usize = 130;
const MOST_LITERALS: usize = 128;

pub(super) struct Column {
    kind: Kind,
    present: BooleanBufferBuilder,
    has_nulls: bool,
    booleans: BooleanBufferBuilder,
    data: Vec<u8>,
    /// Lengths, scales or nanoseconds.
    extra: Vec<u8>,
    children: Vec<Column>,
}

impl Column {
    /// Adds the type and its parts to `nodes`, whose order numbers the columns.
    pub fn new(data_type: &DataType, nodes: &mut Vec<Node>) -> Result<Self> {
        use DataType::*;
        let mut node = Node::default();
        let (kind, parts): (Kind, Vec<&DataType>) = match data_type {
            Array(element, _) => (Kind::List, vec![element]),
            Map(key, value, _) => (Kind::Map, vec![key, value]),
            Struct(fields) => {
                node.names = fields.iter().map(|field| field.name.to_string()).collect();
                (Kind::Struct, fields.iter().map(|field| &field.data_type).collect())
            }
            Decimal(precision, scale @ 0..) => {
                (node.precision, node.scale) = (Some((*precision).into()), Some(*scale as u32));
                (Kind::Decimal, Vec::new())
            }
            YearMonth(..) | DayTime(..) | TimestampNtz | Time(_) => {
                let value = data_type.to_json().as_str().unwrap_or_default().into();
                node.attributes.push(Attribute { key: SPARK_TYPE_KEY.into(), value });
                (if matches!(data_type, YearMonth(..)) { Kind::Int } else { Kind::Long }, Vec::new())
            }
            other => (plain_kind(other)?, Vec::new()),
        };
        let (id, mut children) = (nodes.len(), Vec::new());
        nodes.push(Node { kind: kind.into(), ..node });
        for part in parts {
            let child = nodes.len() as u32;
            nodes[id].children.push(child);
            children.push(Self::new(part, nodes)?);
        }
        let bits = || BooleanBufferBuilder::new(0);
        Ok(Self {
            kind,
            present: bits(),
            has_nulls: false,
            booleans: bits(),
            data: Vec::new(),
            extra: Vec::new(),
            children,
        })
    }

    pub fn append(&mut self, array: &ArrayRef, zone: &Zone) -> Result<()> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.present.append_n(array.len(), true);
            return self.append_values(array, zone);
        };
        self.has_nulls = true;
        self.present.append_buffer(nulls.inner());
        self.append_values(&arrow::compute::filter(array, &BooleanArray::new(nulls.inner().clone(), None))?, zone)
    }

    fn append_values(&mut self, array: &ArrayRef, zone: &Zone) -> Result<()> {
        let data = &mut self.data;
        match (self.kind, array.data_type()) {
            (Kind::Boolean, _) => self.booleans.append_buffer(array.as_boolean().values()),
            (Kind::Byte, _) => put_bytes(array.as_primitive::<Int8Type>().values().inner(), data),
            (Kind::Float, _) => {
                data.extend(array.as_primitive::<Float32Type>().values().iter().flat_map(|value| value.to_le_bytes()))
            }
            (Kind::Double, _) => {
                data.extend(array.as_primitive::<Float64Type>().values().iter().flat_map(|value| value.to_le_bytes()))
            }
            (Kind::String | Kind::Binary, _) => {
                let (values, mut lengths) = (cast(array, &ArrowType::BinaryView)?, Vec::with_capacity(array.len()));
                for value in values.as_binary_view().iter().flatten() {
                    data.extend_from_slice(value);
                    lengths.push(value.len() as i64);
                }
                put_integers(&lengths, false, &mut self.extra);
            }
            (_, ArrowType::Decimal128(_, scale)) => {
                array
                    .as_primitive::<Decimal128Type>()
                    .values()
                    .iter()
                    .for_each(|value| put_varint(zigzag(*value), data));
                put_integers(&vec![(*scale).into(); array.len()], true, &mut self.extra);
            }
            (Kind::Timestamp, _) => self.append_timestamps(array, zone)?,
            (Kind::List, _) => {
                self.append_lists(array.as_list::<i32>().offsets(), &[array.as_list::<i32>().values()], zone)?
            }
            (Kind::Map, _) => {
                self.append_lists(array.as_map().offsets(), &[array.as_map().keys(), array.as_map().values()], zone)?
            }
            (Kind::Struct, _) => {
                let mut parts = self.children.iter_mut().zip(array.as_struct().columns());
                parts.try_for_each(|(child, column)| child.append(column, zone))?;
            }
            (_, ArrowType::Interval(_)) => {
                let months = array.as_primitive::<IntervalYearMonthType>().unary::<_, Int64Type>(i64::from);
                put_integers(months.values(), true, data);
            }
            (kind, _) => {
                let array = &if kind == Kind::Date { Rebase::ToHybrid.dates(array)? } else { array.clone() };
                put_integers(cast(array, &ArrowType::Int64)?.as_primitive::<Int64Type>().values(), true, data);
            }
        }
        Ok(())
    }

    fn append_lists(&mut self, offsets: &OffsetBuffer<i32>, parts: &[&ArrayRef], zone: &Zone) -> Result<()> {
        put_integers(&offsets.lengths().map(|length| length as i64).collect::<Vec<_>>(), false, &mut self.extra);
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        self.children
            .iter_mut()
            .zip(parts)
            .try_for_each(|(child, part)| child.append(&part.slice(start, end - start), zone))
    }

    fn append_timestamps(&mut self, array: &ArrayRef, zone: &Zone) -> Result<()> {
        let (array, is_named) = (Rebase::ToHybrid.instants(array, zone)?, stored_name(zone).is_some());
        let epoch = if is_named { epoch_in(zone) } else { epoch_in(&Zone::utc()) } / 1_000_000;
        let (mut seconds, mut fractions) = (Vec::with_capacity(array.len()), Vec::with_capacity(array.len()));
        for instant in array.as_primitive::<TimestampMicrosecondType>().values() {
            let clock = if is_named { *instant } else { zone.to_local(*instant) };
            let (second, micros) = (clock.div_euclid(1_000_000), clock.rem_euclid(1_000_000));
            // Readers take one from a negative second that has milliseconds, so -1 cannot be stored with any.
            let is_rounded_up = second < 0 && micros >= 1000;
            if is_rounded_up && second == -1 {
                return Err(unsupported!("writing to ORC a timestamp within the last second of 1969"));
            }
            seconds.push(second + i64::from(is_rounded_up) - epoch);
            // The low bits say that three zeros were dropped from the nanoseconds.
            fractions.push(if micros == 0 { 0 } else { micros << 3 | 2 });
        }
        put_integers(&seconds, true, &mut self.data);
        put_integers(&fractions, false, &mut self.extra);
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        let own = (self.present.len() + self.booleans.len()) / 8 + self.data.len() + self.extra.len();
        own + self.children.iter().map(Self::held_bytes).sum::<usize>()
    }

    /// Takes the streams of this column and of its children, in the order of their numbers.
    pub fn take_streams(&mut self, columns: &mut Vec<Vec<(StreamKind, Vec<u8>)>>) {
        let (present, extra) = (take_bits(&mut self.present), std::mem::take(&mut self.extra));
        let data = (StreamKind::Data, std::mem::take(&mut self.data));
        let mut streams = match self.kind {
            Kind::Struct => Vec::new(),
            Kind::Boolean => vec![(StreamKind::Data, take_bits(&mut self.booleans))],
            Kind::List | Kind::Map => vec![(StreamKind::Length, extra)],
            Kind::String | Kind::Binary => vec![data, (StreamKind::Length, extra)],
            Kind::Decimal | Kind::Timestamp => vec![data, (StreamKind::Secondary, extra)],
            _ => vec![data],
        };
        streams.extend(std::mem::take(&mut self.has_nulls).then_some((StreamKind::Present, present)));
        columns.push(streams);
        self.children.iter_mut().for_each(|child| child.take_streams(columns));
    }
}

fn plain_kind(data_type: &DataType) -> Result<Kind> {
    Ok(match data_type.with_strings(&DataType::String) {
        DataType::Boolean => Kind::Boolean,
        DataType::Byte => Kind::Byte,
        DataType::Short => Kind::Short,
        DataType::Int => Kind::Int,
        DataType::Long => Kind::Long,
        DataType::Float => Kind::Float,
        DataType::Double => Kind::Double,
        DataType::String => Kind::String,
        DataType::Binary => Kind::Binary,
        DataType::Date => Kind::Date,
        DataType::Timestamp => Kind::Timestamp,
        other => return Err(unsupported!("writing {} to ORC", other.sql())),
    })
}

fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> 127)) as u128
}

fn put_varint(mut value: u128, out: &mut Vec<u8>) {
    while value > 127 {
        out.push(value as u8 | 128);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Cuts values into runs and literals. `run_at` gives the length of the run that begins a slice, and `put` writes
/// what follows the control byte, being told whether it has a run.
fn put_runs<T>(
    mut values: &[T],
    out: &mut Vec<u8>,
    run_at: impl Fn(&[T]) -> usize,
    put: impl Fn(&[T], bool, &mut Vec<u8>),
) {
    while !values.is_empty() {
        let run_from = |start: usize, most: usize| run_at(&values[start..values.len().min(start + most)]);
        let (run, most) = (run_from(0, MOST_RUN), values.len().min(MOST_LITERALS));
        let is_run = run >= LEAST_RUN;
        let count =
            if is_run { run } else { (1..most).find(|start| run_from(*start, LEAST_RUN) == LEAST_RUN).unwrap_or(most) };
        out.push(if is_run { (count - LEAST_RUN) as u8 } else { (count as u8).wrapping_neg() });
        put(&values[..count], is_run, out);
        values = &values[count..];
    }
}

fn put_bytes(values: &[u8], out: &mut Vec<u8>) {
    let run_at = |values: &[u8]| values.iter().take_while(|value| **value == values[0]).count();
    put_runs(values, out, run_at, |values, is_run, out| {
        out.extend_from_slice(if is_run { &values[..1] } else { values })
    });
}

/// The values of a run differ by a step that fits in a byte.
fn put_integers(values: &[i64], is_signed: bool, out: &mut Vec<u8>) {
    let step = |pair: &[i64]| i8::try_from(pair.get(1)?.checked_sub(pair[0])?).ok();
    let run_at = |values: &[i64]| {
        step(values).map_or(1, |first| 1 + values.windows(2).take_while(|pair| step(pair) == Some(first)).count())
    };
    put_runs(values, out, run_at, |values, is_run, out| {
        out.extend(step(values).filter(|_| is_run).map(|step| step as u8));
        for value in if is_run { &values[..1] } else { values } {
            put_varint(if is_signed { zigzag((*value).into()) } else { *value as u128 }, out);
        }
    });
}

/// ORC fills each byte from its highest bit.
fn take_bits(bits: &mut BooleanBufferBuilder) -> Vec<u8> {
    let (bytes, mut out): (Vec<u8>, _) =
        (bits.finish().values().iter().map(|byte| byte.reverse_bits()).collect(), Vec::new());
    put_bytes(&bytes, &mut out);
    out
}
