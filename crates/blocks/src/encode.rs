//! Makes a column small and quick to scan: numbers as narrow as their range allows, repetitive strings as codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewArray, UInt8Array, UInt16Array, UInt32Array};
use arrow::compute::{max, max_string_view, min, min_string_view};
use arrow::datatypes::*;
use firesteel_functions_aggregate::{compact, footprint};
use firesteel_operators::{BATCH_ROWS, Bounds, KeyTable, Stored};
use firesteel_types::{Result, Value};

use crate::summary::ColumnSummary;

pub(crate) fn bytes_of(column: &Stored) -> usize {
    match column {
        Stored::Plain(values) | Stored::Narrow(values) => footprint(values),
        Stored::Packed(values) => values.get_buffer_memory_size(),
        Stored::Coded { codes, dictionary } => footprint(codes) + footprint(dictionary),
    }
}

pub(crate) fn encode(column: &ArrayRef) -> Result<(Stored, ColumnSummary)> {
    let plain = |bounds| (Stored::Plain(column.clone()), bounds);
    let (stored, bounds) = match column.data_type() {
        DataType::Utf8View => return strings(column),
        DataType::Int64 => narrowed(column.as_primitive::<Int64Type>(), Value::Int),
        DataType::Decimal128(..) => narrowed(column.as_primitive::<Decimal128Type>(), Value::Decimal),
        DataType::Int32 => plain(bounds_of(column.as_primitive::<Int32Type>())),
        DataType::Date32 => plain(bounds_of(column.as_primitive::<Date32Type>())),
        DataType::Timestamp(..) => plain(bounds_of(column.as_primitive::<TimestampMicrosecondType>())),
        _ => (Stored::Plain(compact(column)?), None),
    };
    Ok((stored, ColumnSummary { bounds, distinct: None }))
}

fn bounds_of<T: ArrowNumericType<Native: Into<i64>>>(values: &PrimitiveArray<T>) -> Option<Bounds> {
    Some(Bounds { least: Value::Int(min(values)?.into()), most: Value::Int(max(values)?.into()) })
}

fn narrowed<T: ArrowNumericType<Native: Into<i128>>>(
    values: &PrimitiveArray<T>,
    value: fn(T::Native) -> Value,
) -> (Stored, Option<Bounds>) {
    let ends = min(values).zip(max(values));
    let fits =
        |limit: i64| ends.is_none_or(|(least, most)| least.into() >= (-limit).into() && most.into() <= limit.into());
    let stored = if fits(i8::MAX.into()) {
        Stored::Narrow(Arc::new(values.unary::<_, Int8Type>(|value| value.into() as i8)))
    } else if fits(i16::MAX.into()) {
        Stored::Narrow(Arc::new(values.unary::<_, Int16Type>(|value| value.into() as i16)))
    } else if fits(i32::MAX.into()) {
        Stored::Narrow(Arc::new(values.unary::<_, Int32Type>(|value| value.into() as i32)))
    } else if fits(i64::MAX) && size_of::<T::Native>() > 8 {
        Stored::Narrow(Arc::new(values.unary::<_, Int64Type>(|value| value.into() as i64)))
    } else {
        Stored::Plain(Arc::new(values.clone()))
    };
    (stored, ends.map(|(least, most)| Bounds { least: value(least), most: value(most) }))
}

/// Views cost sixteen bytes each, which only short strings make use of.
fn unrepeated(column: &ArrayRef) -> Result<Stored> {
    let apart = column.as_string_view().total_buffer_bytes_used();
    Ok(match (12 * column.len()..i32::MAX as usize / 2).contains(&apart) {
        true => Stored::Packed(arrow::compute::cast(column, &DataType::Utf8)?),
        false => Stored::Plain(compact(column)?),
    })
}

fn strings(column: &ArrayRef) -> Result<(Stored, ColumnSummary)> {
    let (mut table, mut codes, mut ids) =
        (KeyTable::new([column.data_type()])?, Vec::with_capacity(column.len()), Vec::new());
    for start in (0..column.len()).step_by(BATCH_ROWS) {
        let rows = BATCH_ROWS.min(column.len() - start);
        table.intern(&[column.slice(start, rows)], rows, &mut ids)?;
        codes.extend_from_slice(&ids);
        if table.count() > (column.len() / 2).min(codes.len() / 10 * 9) {
            return Ok((unrepeated(column)?, ColumnSummary::default()));
        }
    }
    let (count, entries) = (table.count(), table.finish()?.swap_remove(0));
    let entries = entries.as_string_view();
    let text = |text: &str| Value::String(text.into());
    let bounds = min_string_view(entries)
        .zip(max_string_view(entries))
        .map(|(least, most)| Bounds { least: text(least), most: text(most) });
    let dictionary = compact(
        &(Arc::new(StringViewArray::from_iter_values(entries.iter().map(Option::unwrap_or_default))) as ArrayRef),
    )?;
    let nulls = column.nulls().cloned();
    let codes: ArrayRef = match count {
        ..=0x100 => Arc::new(UInt8Array::new(codes.iter().map(|code| *code as u8).collect(), nulls)),
        0x101..=0x1_0000 => Arc::new(UInt16Array::new(codes.iter().map(|code| *code as u16).collect(), nulls)),
        _ => Arc::new(UInt32Array::new(codes.into(), nulls)),
    };
    Ok((Stored::Coded { codes, dictionary }, ColumnSummary { bounds, distinct: Some(count) }))
}
