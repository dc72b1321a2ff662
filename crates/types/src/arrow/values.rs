//! Between single values and arrays in the inside form.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType as ArrowType, *};

use super::{list_array, map_array, struct_array};
use crate::{DataType, Result, Value};

pub fn value_at(array: &dyn Array, row: usize) -> Value {
    fn int<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, row: usize) -> Value {
        Value::Int(array.as_primitive::<T>().value(row).into())
    }
    let range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        ArrowType::Boolean => Value::Boolean(array.as_boolean().value(row)),
        ArrowType::Int8 => int::<Int8Type>(array, row),
        ArrowType::Int16 => int::<Int16Type>(array, row),
        ArrowType::Int32 => int::<Int32Type>(array, row),
        ArrowType::Int64 => int::<Int64Type>(array, row),
        ArrowType::Date32 => int::<Date32Type>(array, row),
        ArrowType::Timestamp(..) => int::<TimestampMicrosecondType>(array, row),
        ArrowType::Time64(_) => int::<Time64NanosecondType>(array, row),
        ArrowType::Duration(_) => int::<DurationMicrosecondType>(array, row),
        ArrowType::Interval(IntervalUnit::YearMonth) => int::<IntervalYearMonthType>(array, row),
        ArrowType::Interval(_) => {
            let interval = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            Value::Interval(interval.months, interval.days, interval.nanoseconds)
        }
        ArrowType::Float32 => Value::Float(array.as_primitive::<Float32Type>().value(row).into()),
        ArrowType::Float64 => Value::Float(array.as_primitive::<Float64Type>().value(row)),
        ArrowType::Decimal128(..) => Value::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
        ArrowType::Utf8View => Value::String(array.as_string_view().value(row).into()),
        ArrowType::BinaryView => Value::Binary(array.as_binary_view().value(row).into()),
        ArrowType::List(_) => {
            let list = array.as_list::<i32>();
            Value::Array(range(list.offsets()).map(|index| value_at(list.values(), index)).collect())
        }
        ArrowType::Map(..) => {
            let map = array.as_map();
            Value::Map(
                range(map.offsets())
                    .map(|index| (value_at(map.keys(), index), value_at(map.values(), index)))
                    .collect(),
            )
        }
        ArrowType::Struct(_) => {
            Value::Struct(array.as_struct().columns().iter().map(|column| value_at(column, row)).collect())
        }
        // `Null` is the one inside form that is left.
        _ => Value::Null,
    }
}

pub fn array_of<'a>(values: impl IntoIterator<Item = &'a Value>, data_type: &DataType) -> Result<ArrayRef> {
    build(&values.into_iter().collect::<Vec<_>>(), data_type)
}

fn build(values: &[&Value], data_type: &DataType) -> Result<ArrayRef> {
    fn primitive<T: ArrowPrimitiveType>(values: &[&Value], read: fn(&Value) -> Option<T::Native>) -> PrimitiveArray<T> {
        values.iter().map(|value| read(value)).collect()
    }
    let narrow = |value: &Value| value.as_int().map(|int| int as i32);
    let nulls =
        || Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>()).filter(|n| n.null_count() > 0);
    let structure = |types: &mut dyn Iterator<Item = &DataType>| {
        let column = |(index, kind): (usize, &DataType)| {
            array_of(
                values.iter().map(|value| value.as_items().and_then(|items| items.get(index)).unwrap_or(&Value::Null)),
                kind,
            )
        };
        struct_array(types.enumerate().map(column).collect::<Result<_>>()?, nulls(), values.len())
    };
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(values.len())),
        DataType::Boolean => Arc::new(values.iter().map(|value| value.as_bool()).collect::<BooleanArray>()),
        DataType::Byte => Arc::new(primitive::<Int8Type>(values, |value| value.as_int().map(|int| int as i8))),
        DataType::Short => Arc::new(primitive::<Int16Type>(values, |value| value.as_int().map(|int| int as i16))),
        DataType::Int => Arc::new(primitive::<Int32Type>(values, narrow)),
        DataType::Date => Arc::new(primitive::<Date32Type>(values, narrow)),
        DataType::YearMonth(..) => Arc::new(primitive::<IntervalYearMonthType>(values, narrow)),
        DataType::Long => Arc::new(primitive::<Int64Type>(values, Value::as_int)),
        DataType::Timestamp | DataType::TimestampNtz => {
            Arc::new(primitive::<TimestampMicrosecondType>(values, Value::as_int))
        }
        DataType::Time(_) => Arc::new(primitive::<Time64NanosecondType>(values, Value::as_int)),
        DataType::DayTime(..) => Arc::new(primitive::<DurationMicrosecondType>(values, Value::as_int)),
        DataType::Float => {
            Arc::new(primitive::<Float32Type>(values, |value| value.as_float().map(|float| float as f32)))
        }
        DataType::Double => Arc::new(primitive::<Float64Type>(values, Value::as_float)),
        DataType::Decimal(..) => {
            Arc::new(primitive::<Decimal128Type>(values, Value::as_decimal).with_data_type(data_type.to_arrow()))
        }
        DataType::CalendarInterval => Arc::new(primitive::<IntervalMonthDayNanoType>(values, |value| match value {
            Value::Interval(months, days, micros) => Some(IntervalMonthDayNano::new(*months, *days, *micros)),
            _ => None,
        })),
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => {
            Arc::new(values.iter().map(|value| value.as_str()).collect::<StringViewArray>())
        }
        DataType::Binary => Arc::new(values.iter().map(|value| value.as_bytes()).collect::<BinaryViewArray>()),
        DataType::Array(element, _) => {
            let lists = values.iter().map(|value| value.as_items().unwrap_or_default());
            list_array(
                OffsetBuffer::from_lengths(lists.clone().map(<[_]>::len)),
                array_of(lists.flatten(), element)?,
                nulls(),
            )?
        }
        DataType::Map(key, value, _) => {
            let maps = values.iter().map(|value| value.as_entries().unwrap_or_default());
            let keys = array_of(maps.clone().flatten().map(|entry| &entry.0), key)?;
            let items = array_of(maps.clone().flatten().map(|entry| &entry.1), value)?;
            map_array(OffsetBuffer::from_lengths(maps.map(<[_]>::len)), keys, items, nulls())?
        }
        DataType::UserDefined(user) => build(values, &user.stored)?,
        DataType::Variant => structure(&mut [DataType::Binary, DataType::Binary].iter())?,
        DataType::Struct(fields) => structure(&mut fields.iter().map(|field| &field.data_type))?,
    })
}
