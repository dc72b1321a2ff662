//! Says which of some buckets each row goes to. Every process of one build routes a row alike.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::Int32Type;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use firesteel_expr::{Column, Expr, Partition, Program, SortKey, XorShift};
use firesteel_functions_aggregate::{comparable_rows, normalize};
use firesteel_types::Result;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::Runtime;
use crate::batches::{BATCH_ROWS, Batches, coalesce, take_all, take_rows};
use crate::operator::from_datafusion;
use crate::ordering::options_of;
use crate::spool::{Spool, SpoolWriter};

/// Rows scattered at a time, so that each bucket's piece is worth its overhead.
pub(crate) const SCATTER_ROWS: usize = 8 * BATCH_ROWS;
/// The keys to look at for each range that is cut.
pub const SAMPLES_PER_RANGE: usize = 200;
const STEADY_SAMPLES_PER_RANGE: usize = 32;

pub(crate) fn hashes_of(columns: &[ArrayRef], rows: usize, seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(columns, &RandomState::with_seed(seed), &mut hashes).map_err(|cause| from_datafusion(&cause))?;
    Ok(hashes)
}

/// Each row's bucket. Buckets of one `level` are split evenly by those of another.
pub(crate) fn buckets_of(keys: &[ArrayRef], rows: usize, buckets: usize, level: u64) -> Result<Vec<u32>> {
    let hashes = hashes_of(&keys.iter().map(normalize).collect::<Result<Vec<_>>>()?, rows, level)?;
    let bucket = |hash: &u64| (((hash.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) * buckets as u64) >> 32) as u32;
    Ok(hashes.iter().map(bucket).collect())
}

/// Writes each row to the spool that `route` names.
pub(crate) async fn scatter(
    batches: Batches,
    buckets: usize,
    runtime: Arc<Runtime>,
    mut route: impl FnMut(&RecordBatch) -> Result<Vec<u32>>,
) -> Result<Vec<Spool>> {
    let (mut batches, mut writer) = (coalesce(batches, SCATTER_ROWS), SpoolWriter::new(&runtime, buckets));
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > 0 {
            writer.scatter(&batch, &route(&batch)?)?;
        }
    }
    Ok(writer.spools)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// By our own hash of the keys, at a level that no exchange further on has.
    Hash(Vec<Expr>, u64),
    /// By this `INT` modulo the count.
    Value(Expr),
    RoundRobin,
    /// With the greatest key of each range but the last.
    Range(Vec<SortKey>, Vec<Vec<u8>>),
}

impl Route {
    pub fn exprs(&self) -> Vec<Expr> {
        match self {
            Self::Hash(keys, _) => keys.clone(),
            Self::Value(value) => vec![value.clone()],
            Self::RoundRobin => Vec::new(),
            Self::Range(keys, _) => keys.iter().map(|key| key.expr.clone()).collect(),
        }
    }

    /// Ranges of about equal size, from an even sample of rows that have these columns.
    pub fn ranges(keys: &[SortKey], columns: &[Column], rows: Spool, count: usize) -> Result<Self> {
        let router = Router::new(Self::Range(keys.to_vec(), Vec::new()), columns, count);
        let (stride, mut sample) = (rows.rows.div_ceil(SAMPLES_PER_RANGE * count).max(1), Vec::new());
        for batch in rows.batches() {
            let batch = batch?;
            let chosen = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(stride));
            let columns = router.program.evaluate(&take_rows(&batch, &chosen)?, &Partition::default())?;
            sample.extend(sort_keys(&columns, keys)?.iter().map(|key| key.data().to_vec()));
        }
        Ok(Self::cut(keys, sample, count))
    }

    /// Ranges with about as many different keys each. They are the same for any order of the rows, since the sample is
    /// of the keys with the least hashes.
    pub(crate) fn steady_ranges(keys: &[SortKey], columns: &[Column], rows: Spool, count: usize) -> Result<Self> {
        let router = Router::new(Self::Range(keys.to_vec(), Vec::new()), columns, count);
        let (mut sample, mut greatest) = (BTreeMap::new(), u64::MAX);
        for batch in rows.batches() {
            let columns = router.program.evaluate(&batch?, &Partition::default())?;
            let mut chosen = Vec::new();
            for (row, hash) in (0..).zip(hashes_of(&columns, columns[0].len(), 0)?).filter(|(_, hash)| *hash < greatest)
            {
                if let Entry::Vacant(entry) = sample.entry(hash) {
                    entry.insert(Vec::new());
                    chosen.push((row, hash));
                }
            }
            let found = sort_keys(&take_all(&columns, &chosen.iter().map(|(row, _)| *row).collect())?, keys)?;
            sample.extend(chosen.iter().zip(&found).map(|((_, hash), key)| (*hash, key.data().to_vec())));
            while sample.len() > STEADY_SAMPLES_PER_RANGE * count {
                greatest = sample.pop_last().map_or(greatest, |(hash, _)| hash);
            }
        }
        Ok(Self::cut(keys, sample.into_values().collect(), count))
    }

    fn cut(keys: &[SortKey], mut sample: Vec<Vec<u8>>, count: usize) -> Self {
        sample.sort_unstable();
        let (sampled, ranges, mut limits) = (sample.len(), count.min(sample.len()), Vec::new());
        for (index, key) in sample.into_iter().enumerate() {
            let is_due = limits.len() + 1 < ranges && (index + 1) * ranges >= (limits.len() + 1) * sampled;
            if is_due && limits.last() != Some(&key) {
                limits.push(key);
            }
        }
        Self::Range(keys.to_vec(), limits)
    }
}

fn sort_keys(columns: &[ArrayRef], keys: &[SortKey]) -> Result<arrow::row::Rows> {
    comparable_rows(columns, &keys.iter().map(options_of).collect::<Vec<_>>())
}

/// A route, ready for rows with certain columns.
pub struct Router {
    route: Route,
    program: Program,
    count: usize,
}

impl Router {
    pub fn new(route: Route, columns: &[Column], count: usize) -> Self {
        Self { program: Program::new(route.exprs(), columns.iter().map(|column| column.id)), route, count }
    }

    /// A spool for each bucket, in which the rows of this partition keep their order.
    pub async fn deal(self: Arc<Self>, rows: Batches, partition: usize, runtime: Arc<Runtime>) -> Result<Vec<Spool>> {
        if self.count == 1 {
            return Ok(vec![Spool::of(rows, runtime).await?]);
        }
        let mut turn = XorShift::new(partition as i64).next_below(self.count as u32) as usize;
        let partition = Partition::new(partition);
        scatter(rows, self.count, runtime, move |batch| self.buckets(batch, &partition, &mut turn)).await
    }

    fn buckets(&self, batch: &RecordBatch, partition: &Partition, turn: &mut usize) -> Result<Vec<u32>> {
        let (rows, columns) = (batch.num_rows(), self.program.evaluate(batch, partition)?);
        Ok(match &self.route {
            Route::Hash(_, level) => buckets_of(&columns, rows, self.count, *level)?,
            Route::Value(_) => {
                let place = |value: Option<i32>| value.unwrap_or(0).rem_euclid(self.count as i32) as u32;
                columns[0].as_primitive::<Int32Type>().iter().map(place).collect()
            }
            Route::RoundRobin => {
                *turn += rows;
                (*turn - rows + 1..=*turn).map(|turn| (turn % self.count) as u32).collect()
            }
            Route::Range(keys, limits) => {
                let place = |key: &[u8]| limits.partition_point(|limit| limit.as_slice() < key) as u32;
                sort_keys(&columns, keys)?.iter().map(|key| place(key.data())).collect()
            }
        })
    }
}
