//! Streams of batches in the inside form, and the few things that every operator does to a batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{TakeOptions, concat_batches};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_execution::{TryEmitter, async_try_stream};
use firesteel_functions_aggregate::{compact, footprint};
use firesteel_types::arrow::batch_of;
use firesteel_types::{Error, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

pub const BATCH_ROWS: usize = 8192;
const COALESCED_BYTES: usize = 4 << 20;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

pub type Output = TryEmitter<RecordBatch, Error>;

/// The batches that `body` emits.
pub fn produce<F: Future<Output = Result<()>> + Send + 'static>(
    body: impl FnOnce(Output) -> F + Send + 'static,
) -> Batches {
    async_try_stream(body).boxed()
}

pub(crate) fn map_batches(
    input: Batches,
    mut change: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static,
) -> Batches {
    input.map(move |batch| change(batch?)).boxed()
}

/// The batch in pieces of the usual size.
pub(crate) fn slices(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(BATCH_ROWS).map(move |start| batch.slice(start, BATCH_ROWS.min(rows - start)))
}

pub(crate) async fn emit_sliced(out: &mut Output, batch: RecordBatch) {
    for slice in slices(batch) {
        out.emit(slice).await;
    }
}

/// Joins neighbouring batches until they have this many rows. Those that are only held are replaced by empty
/// ones, so that the reader still gets its turn.
pub fn coalesce(mut input: Batches, least_rows: usize) -> Batches {
    produce(move |mut out| async move {
        let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = input.try_next().await? {
            rows += batch.num_rows();
            // A binary value, such as a chunk of an RDD, may be as large as a whole batch of others.
            let binaries = batch.columns().iter().filter_map(|column| column.as_binary_view_opt());
            bytes += binaries.map(|binaries| binaries.total_buffer_bytes_used()).sum::<usize>();
            let empty = (rows < least_rows && bytes < COALESCED_BYTES).then(|| batch.slice(0, 0));
            held.extend((batch.num_rows() > 0).then_some(batch));
            if let Some(empty) = empty {
                out.emit(empty).await;
            } else if let Some(joined) = concatenate(std::mem::take(&mut held))? {
                (rows, bytes) = (0, 0);
                out.emit(joined).await;
            }
        }
        if let Some(rest) = concatenate(held)? {
            out.emit(rest).await;
        }
        Ok(())
    })
}

pub(crate) fn concatenate(mut batches: Vec<RecordBatch>) -> Result<Option<RecordBatch>> {
    if batches.len() < 2 {
        return Ok(batches.pop());
    }
    Ok(Some(concat_batches(batches[0].schema_ref(), &batches)?))
}

/// A batch of columns whose types no plan has named.
pub(crate) fn loose_batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let field = |(index, column): (usize, &ArrayRef)| Field::new(index.to_string(), column.data_type().clone(), true);
    batch_of(&Arc::new(Schema::new(columns.iter().enumerate().map(field).collect::<Vec<_>>())), columns, rows)
}

pub(crate) fn take(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef> {
    Ok(arrow::compute::take(column, rows, Some(TakeOptions { check_bounds: false }))?)
}

pub(crate) fn take_all(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| take(column, rows)).collect()
}

pub(crate) fn take_rows(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    batch_of(batch.schema_ref(), take_all(batch.columns(), rows)?, rows.len())
}

pub(crate) fn set_rows(bits: &BooleanBuffer) -> UInt32Array {
    let mut rows = Vec::with_capacity(bits.count_set_bits());
    rows.extend(bits.set_indices_u32());
    rows.into()
}

/// Some of a batch's columns, for the rows that are `kept`.
pub(crate) fn keep(
    batch: &RecordBatch,
    columns: &[usize],
    kept: &BooleanBuffer,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let count = kept.count_set_bits();
    let mut columns: Vec<_> = columns.iter().map(|position| batch.column(*position).clone()).collect();
    if count < batch.num_rows() && !columns.is_empty() {
        columns = take_all(&columns, &set_rows(kept))?;
    }
    batch_of(schema, columns, count)
}

pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| footprint(column)).sum()
}

pub(crate) fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.schema_ref(), batch.columns().iter().map(compact).collect::<Result<_>>()?, batch.num_rows())
}
