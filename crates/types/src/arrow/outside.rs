//! Between the inside form and the Arrow that Spark's clients and files use.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType as ArrowType, Field as ArrowField, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema,
    SchemaRef, TimeUnit, TimestampMicrosecondType,
};

use super::{batch_of, entries_field, list_array, map_array, struct_array};
use crate::{DataType, Field, MAX_PRECISION, Result, error, unsupported};

const STRICT: CastOptions = CastOptions { safe: false, format_options: arrow::util::display::FormatOptions::new() };

/// The outside schema: real names and nullability, plain strings, and `zone` on timestamps.
pub fn export_schema(fields: &[Field], zone: &str) -> SchemaRef {
    Arc::new(Schema::new(
        fields
            .iter()
            .map(|field| export_field(&field.name, &field.data_type, field.nullable, zone))
            .collect::<Vec<_>>(),
    ))
}

fn export_field(name: &str, data_type: &DataType, nullable: bool, zone: &str) -> ArrowField {
    let outside = match data_type.stored() {
        DataType::String | DataType::Collated(_) | DataType::Char(_) | DataType::Varchar(_) => ArrowType::Utf8,
        DataType::Binary => ArrowType::Binary,
        DataType::Timestamp => ArrowType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        DataType::Variant => {
            let marker = HashMap::from([("variant".to_string(), "true".to_string())]);
            let metadata = ArrowField::new("metadata", ArrowType::Binary, false).with_metadata(marker);
            ArrowType::Struct(vec![ArrowField::new("value", ArrowType::Binary, false), metadata].into())
        }
        DataType::Array(element, nulls) => ArrowType::List(Arc::new(export_field("element", element, *nulls, zone))),
        DataType::Map(key, value, nulls) => {
            let fields = vec![export_field("key", key, false, zone), export_field("value", value, *nulls, zone)];
            ArrowType::Map(entries_field(fields.into()), false)
        }
        DataType::Struct(fields) => {
            // Clients read a struct by name, so repeated names are numbered, as Spark numbers them.
            let named = |fields: &[Field], name: &str| fields.iter().filter(|other| &*other.name == name).count();
            let field = |(index, field): (usize, &Field)| {
                let name = match named(fields, &field.name) {
                    1 => field.name.to_string(),
                    _ => format!("{}_{}", field.name, named(&fields[..index], &field.name)),
                };
                export_field(&name, &field.data_type, field.nullable, zone)
            };
            ArrowType::Struct(fields.iter().enumerate().map(field).collect())
        }
        other => other.to_arrow(),
    };
    ArrowField::new(name, outside, nullable || *data_type == DataType::Null)
}

pub fn export_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| export(column, field.data_type()));
    batch_of(schema, columns.collect::<Result<_>>()?, batch.num_rows())
}

/// Converts from the inside form to a type of [`export_schema`].
pub fn export(array: &ArrayRef, outside: &ArrowType) -> Result<ArrayRef> {
    Ok(match outside {
        ArrowType::Timestamp(_, zone) => {
            Arc::new(array.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(zone.clone()))
        }
        ArrowType::Interval(IntervalUnit::MonthDayNano) => rescale_intervals(array, |micros| micros.checked_mul(1000))?,
        ArrowType::List(element) => {
            let list = compact(array)?;
            let list = list.as_list::<i32>();
            let elements = export(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), elements, list.nulls().cloned())?)
        }
        ArrowType::Map(entry, _) => {
            let map = compact(array)?;
            let map = map.as_map();
            let entries = export(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries.as_struct().clone(),
                map.nulls().cloned(),
                false,
            )?)
        }
        ArrowType::Struct(fields) => {
            let columns =
                array.as_struct().columns().iter().zip(fields).map(|(column, field)| export(column, field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        _ => cast_with_options(array, outside, &STRICT)?,
    })
}

/// Drops the elements that no row owns, which may be nulls where the type allows none.
fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(arrow::compute::take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?)
}

fn rescale_intervals(array: &ArrayRef, rescale: fn(i64) -> Option<i64>) -> Result<ArrayRef> {
    let intervals =
        array.as_primitive::<IntervalMonthDayNanoType>().try_unary::<_, IntervalMonthDayNanoType, _>(|interval| {
            let scaled = rescale(interval.nanoseconds)
                .map(|part| IntervalMonthDayNano::new(interval.months, interval.days, part));
            scaled
                .ok_or_else(|| error!(Arithmetic, "ARITHMETIC_OVERFLOW", "An interval has too many seconds for Arrow."))
        });
    Ok(Arc::new(intervals?))
}

/// Converts any Arrow array of the same shape to the inside form of `data_type`. Struct fields match by position.
pub fn import(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let data_type = data_type.stored();
    let structure = |types: Vec<&DataType>| {
        let columns = array.as_struct().columns().iter().zip(types).map(|(column, kind)| import(column, kind));
        struct_array(columns.collect::<Result<_>>()?, array.nulls().cloned(), array.len())
    };
    match (array.data_type(), data_type) {
        (ArrowType::Null, _) => Ok(new_null_array(&data_type.to_arrow(), array.len())),
        (ArrowType::Dictionary(_, values), _) => import(&cast_with_options(array, values, &STRICT)?, data_type),
        (ArrowType::Timestamp(unit, Some(_)), _) => {
            // Casting a zone away would shift the instants to its wall clock.
            let instants = array.to_data().into_builder().data_type(ArrowType::Timestamp(*unit, None)).build()?;
            import(&make_array(instants), data_type)
        }
        (ArrowType::Interval(IntervalUnit::MonthDayNano), _) => rescale_intervals(array, |nanos| Some(nanos / 1000)),
        (ArrowType::List(_), DataType::Array(element, _)) => {
            let list = array.as_list::<i32>();
            list_array(list.offsets().clone(), import(list.values(), element)?, list.nulls().cloned())
        }
        (ArrowType::LargeList(element) | ArrowType::FixedSizeList(element, _), _) => {
            import(&cast_with_options(array, &ArrowType::List(element.clone()), &STRICT)?, data_type)
        }
        (ArrowType::Map(..), DataType::Map(key, value, _)) => {
            let map = array.as_map();
            map_array(
                map.offsets().clone(),
                import(map.keys(), key)?,
                import(map.values(), value)?,
                map.nulls().cloned(),
            )
        }
        (ArrowType::Struct(found), DataType::Variant) if found.len() == 2 => structure(vec![&DataType::Binary; 2]),
        (ArrowType::Struct(found), DataType::Struct(fields)) if found.len() == fields.len() => {
            structure(fields.iter().map(|field| &field.data_type).collect())
        }
        (found, _) => cast_with_options(array, &data_type.to_arrow(), &STRICT).map_err(|cause| {
            error!(Analysis, "DATATYPE_MISMATCH", "Arrow's {found} cannot be read as {}: {cause}", data_type.sql())
        }),
    }
}

/// The Spark field that an outside Arrow field stands for.
pub fn import_field(field: &ArrowField) -> Result<Field> {
    Ok(Field::new(field.name().as_str(), import_type(field.data_type())?, field.is_nullable()))
}

fn import_type(outside: &ArrowType) -> Result<DataType> {
    use ArrowType::*;
    Ok(match outside {
        Null => DataType::Null,
        Boolean => DataType::Boolean,
        Int8 => DataType::Byte,
        Int16 | UInt8 => DataType::Short,
        Int32 | UInt16 => DataType::Int,
        Int64 | UInt32 => DataType::Long,
        UInt64 => DataType::Decimal(20, 0),
        Float16 | Float32 => DataType::Float,
        Float64 => DataType::Double,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)
            if *precision <= MAX_PRECISION =>
        {
            DataType::Decimal(*precision, *scale)
        }
        Utf8 | LargeUtf8 | Utf8View => DataType::String,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => DataType::Binary,
        Date32 | Date64 => DataType::Date,
        Timestamp(_, Some(_)) => DataType::Timestamp,
        Timestamp(_, None) => DataType::TimestampNtz,
        Time32(_) | Time64(_) => DataType::Time(6),
        Duration(_) => DataType::DAY_TO_SECOND,
        Interval(IntervalUnit::YearMonth) => DataType::YEAR_TO_MONTH,
        Interval(IntervalUnit::MonthDayNano) => DataType::CalendarInterval,
        Dictionary(_, values) => import_type(values)?,
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            DataType::array(import_type(element.data_type())?, element.is_nullable())
        }
        Map(entry, _) => match entry.data_type() {
            Struct(parts) if parts.len() == 2 => DataType::map(
                import_type(parts[0].data_type())?,
                import_type(parts[1].data_type())?,
                parts[1].is_nullable(),
            ),
            other => return Err(unsupported!("a map of {other}")),
        },
        Struct(fields) if fields.iter().any(|field| field.metadata().contains_key("variant")) => DataType::Variant,
        Struct(fields) => DataType::Struct(fields.iter().map(|field| import_field(field)).collect::<Result<_>>()?),
        other => return Err(unsupported!("the Arrow type {other}")),
    })
}
