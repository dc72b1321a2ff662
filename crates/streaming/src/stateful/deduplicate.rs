//! The operators that pass on some of their rows, by what earlier batches had: deduplication and limits.

use arrow::array::UInt32Array;
use firesteel_operators::Batches;
use firesteel_state::NEVER;
use firesteel_types::Result;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Task, key_writer, take_all, times_of};

/// Its keys are stored with no value.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Deduplication {
    pub keys: Vec<usize>,
    /// The column by which rows are late.
    pub time: Option<usize>,
    /// How many microseconds after its first row's time a key is forgotten, if it ever is.
    pub lifetime: Option<i64>,
}

impl Deduplication {
    pub(super) async fn run(&self, mut input: Batches, task: &mut Task) -> Result<()> {
        while let Some(batch) = input.try_next().await? {
            let batch = task.drop_late(batch, self.time)?;
            let keys = key_writer(batch.project(&self.keys)?.columns())?;
            let expiries =
                self.time.zip(self.lifetime).map(|(place, lifetime)| (times_of(batch.column(place)), lifetime));
            let (mut kept, mut key) = (Vec::new(), Vec::new());
            for row in 0..batch.num_rows() {
                if task.store.get(keys.only(row, &mut key))?.is_none() {
                    let expiry =
                        expiries.as_ref().map_or(NEVER, |(times, lifetime)| times[row].saturating_add(*lifetime));
                    task.store.put(&key, &[], expiry)?;
                    kept.push(row as u32);
                }
            }
            let kept = UInt32Array::from(kept);
            task.report.updated += kept.len() as u64;
            task.emit(take_all(batch.columns(), &kept)?, kept.len()).await?;
        }
        task.forget_expired()
    }
}

/// Its one key, which is empty, holds how many rows have passed.
pub(super) async fn limit(most: u64, mut input: Batches, task: &mut Task) -> Result<()> {
    let mut passed = task.store.get(&[])?.and_then(|record| record.value.try_into().ok()).map_or(0, u64::from_le_bytes);
    while let Some(batch) = input.try_next().await? {
        let rows = most.saturating_sub(passed).min(batch.num_rows() as u64);
        if rows > 0 {
            passed += rows;
            task.store.put(&[], &passed.to_le_bytes(), NEVER)?;
            task.emit(batch.slice(0, rows as usize).columns().to_vec(), rows as usize).await?;
        }
    }
    Ok(())
}
