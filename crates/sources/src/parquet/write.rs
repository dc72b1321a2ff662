//! Writes Parquet that Spark reads back with the same schema.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::datatypes::{DataType as ArrowType, FieldRef, IntervalUnit, Schema, SchemaRef};
use firesteel_functions_aggregate::{compact, footprint};
use firesteel_operators::{Bounds, KeyTable};
use firesteel_types::arrow::{batch_of, export, export_schema};
use firesteel_types::{DataType, Field, Result, Zone};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;

use super::footer::{SPARK_SCHEMA_KEY, bounds_of};
use super::{Parquet, invalid};
use crate::calendars::{LEGACY_KEY, Rebase, VERSION_KEY, ZONE_KEY};
use crate::format::{ColumnSummary, Writer};

/// Small enough for readers to share a file among cores.
const ROW_GROUP_ROWS: usize = 1 << 19;
const TRIAL_ROWS: usize = 8192;
const ROW_GROUP_BYTES: usize = 128 << 20;

pub(super) struct ParquetWriter {
    /// The file and the first rows, until there are enough to tell which columns repeat.
    waiting: Option<(Box<dyn Write + Send>, WriterPropertiesBuilder, Vec<RecordBatch>)>,
    writer: Option<ArrowWriter<Box<dyn Write + Send>>>,
    outside: SchemaRef,
    stored: SchemaRef,
    types: Vec<DataType>,
    rebase: Option<Rebase>,
    zone: Zone,
}

/// Spark stores its intervals as plain integers.
fn storable(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        ArrowType::Interval(IntervalUnit::YearMonth) => ArrowType::Int32,
        ArrowType::Duration(_) => ArrowType::Int64,
        ArrowType::List(element) => ArrowType::List(storable(element)),
        ArrowType::Struct(fields) => ArrowType::Struct(fields.iter().map(storable).collect()),
        ArrowType::Map(entries, sorted) => {
            ArrowType::Map(Arc::new(storable(entries).as_ref().clone().with_name("key_value")), *sorted)
        }
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn relabel(data: ArrayData, data_type: &ArrowType) -> Result<ArrayData> {
    let fields = match data_type {
        _ if data.data_type() == data_type => return Ok(data),
        ArrowType::List(inner) | ArrowType::Map(inner, _) => std::slice::from_ref(inner),
        ArrowType::Struct(fields) => fields,
        _ => &[],
    };
    let children = data.child_data().iter().zip(fields).map(|(child, field)| relabel(child.clone(), field.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(data_type.clone()).child_data(children).build()?)
}

impl ParquetWriter {
    pub fn new(file: Box<dyn Write + Send>, fields: &[Field], parquet: &Parquet) -> Result<Self> {
        let relaxed: Vec<Field> = fields
            .iter()
            .map(|field| Field { data_type: field.data_type.as_nullable(), nullable: true, ..field.clone() })
            .collect();
        let as_view = |field: &FieldRef| match field.data_type() {
            ArrowType::Utf8 => field.as_ref().clone().with_data_type(ArrowType::Utf8View),
            _ => field.as_ref().clone(),
        };
        let outside =
            Arc::new(Schema::new(export_schema(&relaxed, "UTC").fields().iter().map(as_view).collect::<Vec<_>>()));
        let stored = Arc::new(Schema::new(outside.fields().iter().map(storable).collect::<Vec<_>>()));
        let mut metadata = vec![
            KeyValue::new(SPARK_SCHEMA_KEY.into(), DataType::structure(relaxed).to_json().to_string()),
            // Tells Spark that dates are in the proleptic Gregorian calendar.
            KeyValue::new(VERSION_KEY.into(), "4.3.0".to_string()),
        ];
        let (rebase, zone) = (parquet.write_rebase, parquet.zone.clone());
        if rebase == Some(Rebase::ToHybrid) {
            metadata.extend(
                [(LEGACY_KEY, ""), (ZONE_KEY, zone.name())]
                    .map(|(key, value)| KeyValue::new(key.into(), value.to_owned())),
            );
        }
        let properties = WriterProperties::builder()
            .set_compression(parquet.compression()?.0)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_write_batch_size(4096)
            .set_key_value_metadata(Some(metadata));
        let types = fields.iter().map(|field| field.data_type.clone()).collect();
        Ok(Self { waiting: Some((file, properties, Vec::new())), writer: None, outside, stored, types, rebase, zone })
    }

    fn start(&mut self) -> Result<()> {
        let Some((file, mut properties, first)) = self.waiting.take() else { return Ok(()) };
        for (index, field) in self.stored.fields().iter().enumerate() {
            if !field.data_type().is_nested() && !repeats(&first, index)? {
                properties =
                    properties.set_column_dictionary_enabled(ColumnPath::new(vec![field.name().clone()]), false);
            }
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_schema_root("spark_schema".into());
        self.writer = Some(ArrowWriter::try_new_with_options(file, self.stored.clone(), options).map_err(invalid)?);
        first.iter().try_for_each(|batch| self.write(batch))
    }
}

/// Whether a dictionary is likely to pay for itself. Filling one that does not is most of the cost of a write.
fn repeats(batches: &[RecordBatch], column: usize) -> Result<bool> {
    let Some(first) = batches.first() else { return Ok(true) };
    let (mut table, mut ids, mut rows) = (KeyTable::new([first.column(column).data_type()])?, Vec::new(), 0);
    for batch in batches {
        table.intern(std::slice::from_ref(batch.column(column)), batch.num_rows(), &mut ids)?;
        rows += batch.num_rows();
    }
    Ok(table.count() <= rows / 2)
}

impl Writer for ParquetWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Some((_, _, first)) = &mut self.waiting {
            first.push(batch_of(
                batch.schema_ref(),
                batch.columns().iter().map(compact).collect::<Result<_>>()?,
                batch.num_rows(),
            )?);
            return if first.iter().map(RecordBatch::num_rows).sum::<usize>() < TRIAL_ROWS {
                Ok(())
            } else {
                self.start()
            };
        }
        let column = |(index, column): (usize, &ArrayRef)| {
            let rebased = self.rebase.map(|rebase| rebase.apply(column, &self.types[index], &self.zone)).transpose()?;
            let outside = export(rebased.as_ref().unwrap_or(column), self.outside.field(index).data_type())?;
            Ok(make_array(relabel(outside.to_data(), self.stored.field(index).data_type())?))
        };
        let columns = batch.columns().iter().enumerate().map(column).collect::<Result<_>>()?;
        let batch = batch_of(&self.stored, columns, batch.num_rows())?;
        self.writer.iter_mut().try_for_each(|writer| writer.write(&batch)).map_err(invalid)
    }

    fn held_bytes(&self) -> usize {
        let first = self.waiting.iter().flat_map(|(_, _, first)| first).flat_map(RecordBatch::columns);
        first.map(|column| footprint(column)).chain(self.writer.iter().map(ArrowWriter::memory_size)).sum()
    }

    fn flush(&mut self) -> Result<()> {
        self.start()?;
        self.writer.iter_mut().try_for_each(ArrowWriter::flush).map_err(invalid)
    }

    fn summaries(&mut self) -> Result<Vec<ColumnSummary>> {
        self.flush()?;
        let groups =
            self.writer.as_ref().filter(|_| self.rebase.is_none()).map_or(&[][..], ArrowWriter::flushed_row_groups);
        let summary = |(field, data_type): (&FieldRef, &DataType)| {
            let is_own = |leaf: &parquet::schema::types::ColumnDescPtr| leaf.path().parts() == [field.name().as_str()];
            let leaf = groups.first()?.schema_descr().columns().iter().position(is_own)?;
            let chunks = groups.iter().map(|group| group.column(leaf));
            let wider = |a: Bounds, b: Bounds| Bounds { least: a.least.min(b.least), most: a.most.max(b.most) };
            let bounds: Option<Vec<_>> = chunks.clone().map(|chunk| bounds_of(chunk, data_type)).collect();
            Some(ColumnSummary {
                nulls: chunks.map(|chunk| chunk.statistics()?.null_count_opt()).sum(),
                bounds: bounds.and_then(|bounds| bounds.into_iter().reduce(wider)),
            })
        };
        Ok(self.stored.fields().iter().zip(&self.types).map(summary).map(Option::unwrap_or_default).collect())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.start()?;
        self.writer.into_iter().try_for_each(|writer| Ok(writer.into_inner().map_err(invalid)?.flush()?))
    }
}
