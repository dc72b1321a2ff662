//! Writes ORC. The library takes only flat columns, and no decimals.

use std::io::{Result as Io, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType as ArrowType, Field as ArrowField, Schema, SchemaRef, TimestampMicrosecondType};
use firesteel_types::arrow::batch_of;
use firesteel_types::{DataType, Field, Result, Zone, unsupported};
use orc_rust::compression::CompressionType;
use orc_rust::{ArrowWriter, ArrowWriterBuilder};
use parking_lot::Mutex;

use super::check_calendar;
use crate::batches::{cast, invalid};
use crate::format::Writer;

/// Before encoding. Small enough for readers to share a file among cores.
const STRIPE_BYTES: usize = 32 << 20;

/// The library drops its file without flushing it, so a second handle is kept.
#[derive(Clone)]
struct Shared(Arc<Mutex<Box<dyn Write + Send>>>);

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> Io<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> Io<()> {
        self.0.lock().flush()
    }
}

pub(super) struct OrcWriter {
    writer: ArrowWriter<Shared>,
    file: Shared,
    schema: SchemaRef,
    zone: Zone,
    held_bytes: usize,
}

// SAFETY: the library's boxed encoders lack the bound, but own only byte buffers and compressors that are `Send`.
unsafe impl Send for OrcWriter {}

impl OrcWriter {
    pub fn new(
        file: Box<dyn Write + Send>,
        fields: &[Field],
        codec: Option<CompressionType>,
        zone: Zone,
    ) -> Result<Self> {
        let stored = |field: &Field| {
            use DataType::*;
            let data_type = match &field.data_type.with_strings(&String) {
                String => ArrowType::Utf8,
                Binary => ArrowType::Binary,
                flat @ (Boolean | Byte | Short | Int | Long | Float | Double | Date | Timestamp) => flat.to_arrow(),
                other => return Err(unsupported!("writing {} to ORC (the column `{}`)", other.sql(), field.name)),
            };
            Ok(ArrowField::new(&*field.name, data_type, true))
        };
        let schema = Arc::new(Schema::new(fields.iter().map(stored).collect::<Result<Vec<_>>>()?));
        let file = Shared(Arc::new(Mutex::new(file)));
        let builder = ArrowWriterBuilder::new(file.clone(), schema.clone()).with_stripe_byte_size(usize::MAX);
        let writer =
            codec.into_iter().fold(builder, ArrowWriterBuilder::with_compression).try_build().map_err(invalid)?;
        Ok(Self { writer, file, schema, zone, held_bytes: 0 })
    }

    fn storable(&self, column: &ArrayRef, stored: &ArrowType) -> Result<ArrayRef> {
        check_calendar(column)?;
        let Some(instants) = column.as_primitive_opt::<TimestampMicrosecondType>() else { return cast(column, stored) };
        let clock = |instant| match self.zone.to_local(instant) {
            clock if self.zone.to_utc(clock) == instant => Ok(clock),
            _ => Err(unsupported!("writing to ORC a timestamp in an hour that the machine's time zone repeats")),
        };
        Ok(Arc::new(instants.try_unary::<_, TimestampMicrosecondType, _>(clock)?))
    }
}

impl Writer for OrcWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns: Vec<_> =
            columns.map(|(column, field)| self.storable(column, field.data_type())).collect::<Result<_>>()?;
        for column in columns.iter().filter(|column| !column.is_empty()) {
            self.held_bytes += column.to_data().get_slice_memory_size()?;
        }
        self.writer.write(&batch_of(&self.schema, columns, batch.num_rows())?).map_err(invalid)?;
        if self.held_bytes < STRIPE_BYTES { Ok(()) } else { self.flush() }
    }

    fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.held_bytes) == 0 { Ok(()) } else { self.writer.flush_stripe().map_err(invalid) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.writer.close().map_err(invalid)?;
        Ok(self.file.flush()?)
    }
}
