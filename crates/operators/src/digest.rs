//! Tells whether rows that were computed again are the ones that were lost, in any order.

use std::ops::Add;

use arrow::array::RecordBatch;
use firesteel_types::Result;
use serde::{Deserialize, Serialize};

use crate::route::hashes_of;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    rows: u64,
    sum: u64,
}

impl Digest {
    /// Rows under different `seed`s count as different.
    pub fn of(batches: impl IntoIterator<Item = Result<RecordBatch>>, seed: u64) -> Result<Self> {
        batches.into_iter().try_fold(Self::default(), |digest, batch| {
            let batch = batch?;
            let hashes = hashes_of(batch.columns(), batch.num_rows(), 0)?;
            // A row's hash is linear in its columns', so a plain sum would miss values that changed rows.
            let mixed = hashes.iter().map(|hash| (hash ^ (hash >> 29) ^ seed).wrapping_mul(0xD6E8_FEB8_6659_FD93));
            let sum = mixed.fold(0, |sum: u64, hash| sum.wrapping_add(hash ^ (hash >> 32)));
            Ok(digest + Self { rows: hashes.len() as u64, sum })
        })
    }
}

impl Add for Digest {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, sum: self.sum.wrapping_add(other.sum) }
    }
}
