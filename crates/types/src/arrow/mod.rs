//! How Spark's types are held in Arrow.
//!
//! The *inside* form is the only one that kernels and operators see. It depends on a type's shape
//! alone: strings and binaries are views, everything is nullable, and struct fields are named by
//! position, so that equal shapes always have equal Arrow types. A calendar interval's last part
//! holds microseconds. The *outside* form is what clients and files expect: see [`export`] and [`import`].

mod outside;
mod values;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType as ArrowType, Field as ArrowField, FieldRef, Fields as ArrowFields, IntervalUnit, Schema, SchemaRef,
    TimeUnit,
};

pub use outside::{export, export_batch, export_schema, import, import_field};
pub use values::{array_of, value_at};

use crate::{DataType, Result};

impl DataType {
    /// The inside form.
    pub fn to_arrow(&self) -> ArrowType {
        match self {
            Self::Null => ArrowType::Null,
            Self::Boolean => ArrowType::Boolean,
            Self::Byte => ArrowType::Int8,
            Self::Short => ArrowType::Int16,
            Self::Int => ArrowType::Int32,
            Self::Long => ArrowType::Int64,
            Self::Float => ArrowType::Float32,
            Self::Double => ArrowType::Float64,
            Self::Decimal(precision, scale) => ArrowType::Decimal128(*precision, *scale),
            Self::String | Self::Collated(_) | Self::Char(_) | Self::Varchar(_) => ArrowType::Utf8View,
            Self::Binary => ArrowType::BinaryView,
            Self::Date => ArrowType::Date32,
            // Both kinds, so that a kernel's output needs no relabelling.
            Self::Timestamp | Self::TimestampNtz => ArrowType::Timestamp(TimeUnit::Microsecond, None),
            Self::Time(_) => ArrowType::Time64(TimeUnit::Nanosecond),
            Self::YearMonth(..) => ArrowType::Interval(IntervalUnit::YearMonth),
            Self::DayTime(..) => ArrowType::Duration(TimeUnit::Microsecond),
            Self::CalendarInterval => ArrowType::Interval(IntervalUnit::MonthDayNano),
            Self::Variant => ArrowType::Struct(positional([ArrowType::BinaryView, ArrowType::BinaryView])),
            Self::UserDefined(user) => user.stored.to_arrow(),
            Self::Array(element, _) => ArrowType::List(element_field(element.to_arrow())),
            Self::Map(key, value, _) => {
                ArrowType::Map(entries_field(entry_fields(key.to_arrow(), value.to_arrow())), false)
            }
            Self::Struct(fields) => {
                ArrowType::Struct(positional(fields.iter().map(|field| field.data_type.to_arrow())))
            }
        }
    }
}

fn positional(types: impl IntoIterator<Item = ArrowType>) -> ArrowFields {
    types.into_iter().enumerate().map(|(index, kind)| ArrowField::new(index.to_string(), kind, true)).collect()
}

fn element_field(element: ArrowType) -> FieldRef {
    Arc::new(ArrowField::new("element", element, true))
}

fn entry_fields(key: ArrowType, value: ArrowType) -> ArrowFields {
    vec![ArrowField::new("key", key, false), ArrowField::new("value", value, true)].into()
}

fn entries_field(fields: ArrowFields) -> FieldRef {
    Arc::new(ArrowField::new("entries", ArrowType::Struct(fields), false))
}

/// The inside schema of a batch with columns of these types.
pub fn schema_of<'a>(types: impl IntoIterator<Item = &'a DataType>) -> SchemaRef {
    Arc::new(Schema::new(positional(types.into_iter().map(DataType::to_arrow))))
}

/// A batch that keeps its row count even when it has no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

pub fn list_array(offsets: OffsetBuffer<i32>, elements: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(Arc::new(ListArray::try_new(element_field(elements.data_type().clone()), offsets, elements, nulls)?))
}

pub fn map_array(
    offsets: OffsetBuffer<i32>,
    keys: ArrayRef,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let fields = entry_fields(keys.data_type().clone(), values.data_type().clone());
    let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(entries_field(fields), offsets, entries, nulls, false)?))
}

pub fn struct_array(columns: Vec<ArrayRef>, nulls: Option<NullBuffer>, rows: usize) -> Result<ArrayRef> {
    let fields = positional(columns.iter().map(|column| column.data_type().clone()));
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows)?))
}
