//! A user's function with state. It is called once for each key that has rows, and then for each key that is due.
//!
//! A key's state is bytes that only the function's side reads. It goes out with the call and comes back with the results.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewBuilder, RecordBatch, StringViewArray, UInt32Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat_batches, filter, is_not_null};
use arrow::datatypes::Int64Type;
use firesteel_functions_aggregate::{footprint, order_by_group};
use firesteel_logical::{Clock, Routine};
use firesteel_operators::{Batches, Runtime};
use firesteel_state::NEVER;
use firesteel_types::arrow::{list_array, struct_array};
use firesteel_types::{DataType, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Keys, Task, reader_for, take_all};

const KEYS_PER_BATCH: usize = 1024;
/// The kinds of rows that a call may have.
const ARRIVED: usize = 0;
const INITIAL: usize = 1;

/// Takes the keys and then the rows' columns.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct KeyedState {
    pub keys: Vec<DataType>,
    /// Of a key's rows, for each kind.
    pub rows: [DataType; 2],
    pub clock: Clock,
    /// The column that is an event time.
    pub time: Option<usize>,
}

/// The stored keys and states of some calls.
#[derive(Default)]
struct Stored {
    keys: BinaryViewBuilder,
    states: BinaryViewBuilder,
}

impl KeyedState {
    pub(super) async fn run(
        &self,
        input: Batches,
        initial: Option<Batches>,
        function: &dyn Routine,
        runtime: &Runtime,
        task: &mut Task,
    ) -> Result<()> {
        let late = self.time.filter(|_| self.clock == Clock::EventTime);
        for (kind, mut input) in initial.map(|initial| (INITIAL, initial)).into_iter().chain([(ARRIVED, input)]) {
            let (mut batches, room) = (Vec::new(), runtime.budget().reservation("a batch's groups"));
            while let Some(batch) = input.try_next().await? {
                room.grow(2 * batch.columns().iter().map(|column| footprint(column)).sum::<usize>());
                batches.push(task.drop_late(batch, late.filter(|_| kind == ARRIVED))?);
            }
            if let Some(schema) = batches.first().map(RecordBatch::schema) {
                let calls =
                    self.calls_with_rows(kind, &concat_batches(&schema, &std::mem::take(&mut batches))?, task)?;
                self.call(function, calls, task).await?;
            }
        }
        let calls = self.calls_that_are_due(task)?;
        self.call(function, calls, task).await
    }

    fn calls_with_rows(&self, kind: usize, all: &RecordBatch, task: &mut Task) -> Result<RecordBatch> {
        let (keys, columns) = all.columns().split_at(self.keys.len());
        let keys = Keys::of(keys, all.num_rows())?;
        let (starts, order) = order_by_group(&keys.ids, keys.count);
        let rows = struct_array(take_all(columns, &order.into())?, None, all.num_rows())?;
        let rows = list_array(OffsetBuffer::new(starts.iter().map(|start| *start as i32).collect()), rows, None)?;
        let (mut stored, mut key) = (Stored::default(), Vec::new());
        for id in 0..keys.count {
            stored.keys.append_value(keys.writer.only(id, &mut key));
            stored.states.append_option(task.store.get(&key)?.map(|record| record.value));
        }
        self.calls(keys.columns, Some((kind, rows)), stored, task)
    }

    fn calls_that_are_due(&self, task: &mut Task) -> Result<RecordBatch> {
        let (mut keys, mut stored) = (reader_for(&self.keys)?, Stored::default());
        let until = if self.clock == Clock::EventTime { task.moment.watermark } else { task.moment.now };
        while let Some(record) = task.store.take_expired(until)? {
            keys.read(record.key)?;
            stored.keys.append_value(record.key);
            stored.states.append_value(record.value);
        }

        self.calls(keys.finish()?, None, stored, task)
    }

    fn calls(
        &self,
        mut columns: Vec<ArrayRef>,
        rows: Option<(usize, ArrayRef)>,
        mut stored: Stored,
        task: &Task,
    ) -> Result<RecordBatch> {
        let (keys, states) = (stored.keys.finish(), stored.states.finish());
        let mut groups = self.rows.each_ref().map(|rows| new_null_array(&rows.to_arrow(), keys.len()));
        if let Some((kind, rows)) = rows {
            groups[kind] = rows;
        }
        let watermark = self.time.map(|_| task.moment.watermark / 1000);
        let setting = json!({"clock": self.clock, "now": task.moment.now / 1000, "watermark": watermark});
        let setting: ArrayRef = Arc::new(StringViewArray::from(vec![setting.to_string()]));
        let setting = take_all(&[setting], &UInt32Array::from(vec![0; keys.len()]))?;
        columns.extend(groups.into_iter().chain([keys, states].map(|bytes| Arc::new(bytes) as ArrayRef)));
        let named =
            columns.into_iter().chain(setting).enumerate().map(|(place, column)| (place.to_string(), column, true));
        Ok(RecordBatch::try_from_iter_with_nullable(named)?)
    }

    async fn call(&self, function: &dyn Routine, calls: RecordBatch, task: &mut Task) -> Result<()> {
        let count = calls.num_rows();
        if count == 0 {
            return Ok(());
        }
        // Taking copies a piece's rows, where a slice would send all of them with each piece.
        let piece = move |start: usize| {
            let rows = UInt32Array::from_iter_values(start as u32..count.min(start + KEYS_PER_BATCH) as u32);
            Ok(RecordBatch::try_new(calls.schema(), take_all(calls.columns(), &rows)?)?)
        };
        let mut answers =
            function.run(stream::iter((0..count).step_by(KEYS_PER_BATCH).map(piece)).boxed(), task.report.partition);
        while let Some(answer) = answers.try_next().await? {
            let (keys, states) = (answer.column(1).as_binary_view(), answer.column(2).as_binary_view());
            for ((key, state), due) in keys.iter().zip(states).zip(answer.column(3).as_primitive::<Int64Type>()) {
                let Some(key) = key else { continue };
                match state {
                    Some(state) => {
                        task.store.put(key, state, due.map_or(NEVER, |millis| millis.saturating_mul(1000)))?
                    }
                    None => task.store.remove(key)?,
                }
                *(if state.is_some() { &mut task.report.updated } else { &mut task.report.removed }) += 1;
            }
            let results = filter(answer.column(0), &is_not_null(answer.column(0))?)?;
            task.emit(results.as_struct().columns().to_vec(), results.len()).await?;
        }
        Ok(())
    }
}
