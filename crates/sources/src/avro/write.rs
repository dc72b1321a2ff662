//! Writes Avro, a block for each batch.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{AvroWriter as Container, WriterBuilder};
use firesteel_types::arrow::{batch_of, export, export_schema};
use firesteel_types::{DataType, Field, Result, bail, unsupported};

use super::Avro;
use crate::batches::invalid;
use crate::format::Writer;

pub(super) struct AvroWriter {
    container: Container<Box<dyn Write + Send>>,
    schema: SchemaRef,
}

/// The library would quietly rename a field that Avro does not allow.
fn storable_field(field: &Field) -> Result<Field> {
    let name = &*field.name;
    if !name.starts_with(|first: char| !first.is_ascii_digit())
        || !name.chars().all(|letter| letter == '_' || letter.is_ascii_alphanumeric())
    {
        bail!(
            Analysis,
            "INVALID_COLUMN_NAME_AS_PATH",
            "Avro cannot store the name `{name}`. Use letters, digits and underscores, and begin with no digit."
        );
    }
    Ok(Field::new(name, storable(&field.data_type)?, true))
}

fn storable(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        Byte | Short => Int,
        Array(element, _) => DataType::array(storable(element)?, true),
        Map(key, value, _) if **key == String => DataType::map(String, storable(value)?, true),
        Struct(fields) => DataType::structure(fields.iter().map(storable_field).collect::<Result<Vec<_>>>()?),
        Map(..) | YearMonth(..) | DayTime(..) | Time(_) | Null => {
            return Err(unsupported!("writing {} to Avro", data_type.sql()));
        }
        other => other.clone(),
    })
}

impl AvroWriter {
    pub fn new(file: Box<dyn Write + Send>, fields: &[Field], avro: &Avro) -> Result<Self> {
        let fields = fields.iter().map(storable_field).collect::<Result<Vec<_>>>()?;
        let names = [("avro.name", Some(&avro.record_name)), ("avro.namespace", avro.namespace.as_ref())];
        let metadata = names.into_iter().filter_map(|(key, name)| Some((key.into(), name?.clone()))).collect();
        let schema = Schema::new_with_metadata(export_schema(&fields, "+00:00").fields().clone(), metadata);
        let builder = WriterBuilder::new(schema.clone()).with_compression(avro.compression()?);
        Ok(Self { container: builder.build::<_, AvroOcfFormat>(file).map_err(invalid)?, schema: Arc::new(schema) })
    }
}

impl Writer for AvroWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| export(column, field.data_type())).collect::<Result<_>>()?;
        self.container.write(&batch_of(&self.schema, columns, batch.num_rows())?).map_err(invalid)
    }

    fn held_bytes(&self) -> usize {
        0
    }

    fn flush(&mut self) -> Result<()> {
        self.container.finish().map_err(invalid)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()
    }
}
