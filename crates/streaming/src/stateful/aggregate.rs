//! Grouping over all batches. A key's value is its accumulators' states, and it expires at its event time.

use arrow::array::ArrayRef;
use firesteel_functions_aggregate::Groups;
use firesteel_operators::{BATCH_ROWS, Batches};
use firesteel_state::{NEVER, RowWriter};
use firesteel_types::{DataType, Result};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Accumulators, Keys, StoredCall, Task, reader_for, times_of};
use crate::OutputMode;

/// Takes the keys and then each call's columns. Gives the keys and then the results.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Aggregation {
    pub keys: Vec<DataType>,
    pub calls: Vec<StoredCall>,
    pub mode: OutputMode,
    /// The key by which groups expire.
    pub time: Option<usize>,
    /// The key by which rows are late.
    pub late: Option<usize>,
    /// The key that is each row's own session window.
    pub session: Option<usize>,
}

impl Aggregation {
    pub(super) async fn run(&self, mut input: Batches, task: &mut Task) -> Result<()> {
        let accumulators = Accumulators::new(&self.calls)?;
        if self.keys.is_empty() {
            self.add(&accumulators, &[], 0, task)?;
        }
        while let Some(batch) = input.try_next().await? {
            let batch = task.drop_late(batch, self.late)?;
            match self.session {
                Some(place) => self.add_to_sessions(place, &accumulators, &batch, task)?,
                None => self.add(&accumulators, batch.columns(), batch.num_rows(), task)?,
            }
        }
        match self.session {
            Some(place) => self.emit_sessions(place, &accumulators, task).await,
            None => self.emit(&accumulators, task).await,
        }
    }

    fn add(&self, accumulators: &Accumulators, columns: &[ArrayRef], rows: usize, task: &mut Task) -> Result<()> {
        let (keys, input) = columns.split_at(self.keys.len());
        let keys = Keys::of(keys, rows)?;
        let (mut old, mut owners, mut key, mut value) = (accumulators.reader()?, Vec::new(), Vec::new(), Vec::new());
        for id in 0..keys.count {
            if let Some(record) = task.store.get(keys.writer.only(id, &mut key))? {
                old.read(record.value)?;
                owners.push(id as u32);
            }
        }
        let states = RowWriter::new(&accumulators.advance(
            old,
            &owners,
            input,
            Groups { ids: &keys.ids, count: keys.count },
        )?)?;
        let expiries = self.time.map(|place| times_of(&keys.columns[place]));
        for id in 0..keys.count {
            let expiry = expiries.as_ref().map_or(NEVER, |expiries| expiries[id]);
            task.store.put(keys.writer.only(id, &mut key), states.only(id, &mut value), expiry)?;
        }
        task.report.updated += if rows == 0 { 0 } else { keys.count as u64 };
        Ok(())
    }

    async fn emit(&self, accumulators: &Accumulators<'_>, task: &mut Task) -> Result<()> {
        let mut cursor = if self.mode == OutputMode::Complete { task.store.all() } else { task.store.changed() };
        loop {
            let (mut keys, mut states) = (reader_for(&self.keys)?, accumulators.reader()?);
            while states.rows() < BATCH_ROWS {
                let next = match self.mode {
                    OutputMode::Append => {
                        task.store.take_expired(task.moment.watermark)?.inspect(|_| task.report.removed += 1)
                    }
                    _ => task.store.next(&mut cursor)?,
                };
                let Some(record) = next else { break };
                keys.read(record.key)?;
                states.read(record.value)?;
            }
            let rows = states.rows();
            task.emit([keys.finish()?, accumulators.results(states)?].concat(), rows).await?;
            if rows < BATCH_ROWS {
                return task.forget_expired();
            }
        }
    }
}
