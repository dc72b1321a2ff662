//! A join's build side, with an index from keys to rows that all cores share.
//!
//! One integer key with a small range is looked up in a bitmap, where its rank among the set bits is its id.
//! That is many times smaller than a hash table, and keeps the locality of sorted keys.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion_execution::memory_pool::MemoryReservation;
use firesteel_functions_aggregate::order_by_group;
use firesteel_types::Result;

use super::band::{Band, BandIndex};
use super::filter::{KeySet, integers, rows_where};
use crate::batches::take_rows;
use crate::keys::{ABSENT, FrozenKeys, forget_nulls};
use crate::{KeyTable, Runtime};

/// A table with more rows than this no longer fits in the nearer caches.
const CACHED_ROWS: usize = 1 << 17;

pub(super) enum Index {
    /// No keys: every row is a candidate.
    All,
    /// With the number of keys before each word.
    Ranked(Arc<KeySet>, Vec<u32>),
    Hashed(KeyTable),
    Frozen(FrozenKeys),
}

type Indexed = (Index, Vec<u32>, usize);

pub(super) struct JoinTable {
    pub batch: RecordBatch,
    index: Index,
    /// Where each id's rows start in `order`. Empty when every id has one row.
    starts: Vec<u32>,
    /// Empty when the rows are in the order of their ids.
    order: Vec<u32>,
    /// Empty unless the join reports on its build side.
    matched: Vec<AtomicBool>,
    pub band: Option<BandIndex>,
    _room: MemoryReservation,
}

/// The rows of a batch whose keys are in the table, and the ids of those keys.
pub(super) struct Hits {
    pub rows: Vec<u32>,
    pub ids: Vec<u32>,
}

fn ranks_of(set: &KeySet, before: &[u32], key: &ArrayRef) -> Hits {
    let keys = integers(key);
    let rows = set.select(key);
    let rank = |row: &u32| {
        let (word, bit) = set.exact_bit(keys[*row as usize]);
        before[word] + (set.words[word] & (bit - 1)).count_ones()
    };
    Hits { ids: rows.iter().map(rank).collect(), rows }
}

impl Index {
    /// With each row's id, and a number above all ids. `exact` holds the keys, if they are one column and a bitmap can.
    pub async fn of(keys: &[ArrayRef], rows: usize, exact: Option<Arc<KeySet>>, runtime: &Runtime) -> Result<Indexed> {
        if keys.is_empty() {
            return Ok((Self::All, vec![0; rows], 1));
        }
        if let Some(set) = exact {
            let mut count = 0;
            let advance = |word: &u64| {
                count += word.count_ones();
                count - word.count_ones()
            };
            let before: Vec<u32> = set.words.iter().map(advance).collect();
            let hits = ranks_of(&set, &before, &keys[0]);
            let mut ids = vec![ABSENT; rows];
            hits.rows.iter().zip(&hits.ids).for_each(|(row, id)| ids[*row as usize] = *id);
            return Ok((Self::Ranked(set, before), ids, count as usize));
        }
        if rows > CACHED_ROWS
            && let Some((frozen, ids)) = FrozenKeys::of(keys, runtime).await?
        {
            return Ok((Self::Frozen(frozen), ids, rows));
        }
        let (mut table, mut ids) = (KeyTable::new(keys.iter().map(|key| key.data_type()))?, Vec::new());
        table.reserve(rows.min(1 << 20));
        table.intern(keys, rows, &mut ids)?;
        let count = table.count();
        Ok((Self::Hashed(table), ids, count))
    }
}

impl JoinTable {
    pub fn new(
        mut batch: RecordBatch,
        keys: &[ArrayRef],
        nulls_match: &[bool],
        (index, mut ids, count): Indexed,
        track_matches: bool,
        room: MemoryReservation,
    ) -> Result<Self> {
        let rows = batch.num_rows();
        let strict = keys.iter().zip(nulls_match).filter(|(_, nulls_match)| !**nulls_match);
        strict.filter_map(|(key, _)| key.logical_nulls()).for_each(|valid| forget_nulls(&mut ids, &valid));
        let (mut starts, mut order) = (Vec::new(), Vec::new());
        if count != rows || !ids.iter().copied().eq(0..rows as u32) {
            (starts, order) = order_by_group(&ids, count);
            if starts.iter().copied().eq(0..=count as u32) {
                starts = Vec::new();
            }
        }
        // With a key's rows side by side, a probe misses the cache once for all of them.
        let repeats = || starts.windows(2).filter(|ends| ends[0] < ends[1]).count() < order.len() / 2;
        if !track_matches && rows > CACHED_ROWS && !starts.is_empty() && !order.is_sorted() && repeats() {
            batch = take_rows(&batch, &std::mem::take(&mut order).into())?;
        }
        let matched = (0..if track_matches { rows } else { 0 }).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { batch, index, starts, order, matched, band: None, _room: room })
    }

    /// For a table with no keys.
    pub fn sort_for(&mut self, band: &Band) {
        if let Some((index, order)) = band.index(&self.batch) {
            (self.band, self.order) = (Some(index), order);
        }
    }

    /// An id that is found may have no rows, when its key has a null.
    pub fn find(&self, keys: &[ArrayRef], rows: usize) -> Result<Hits> {
        let present = |ids: Vec<u32>| {
            let rows = rows_where(ids.iter().map(|id| *id != ABSENT));
            Hits { ids: rows.iter().map(|row| ids[*row as usize]).collect(), rows }
        };
        Ok(match &self.index {
            Index::All => Hits { rows: (0..rows as u32).collect(), ids: vec![0; rows] },
            Index::Ranked(set, before) => ranks_of(set, before, &keys[0]),
            Index::Hashed(table) => present(table.find(keys, rows)?),
            Index::Frozen(table) => present(table.find(keys, rows)?),
        })
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_empty()
    }

    /// The places of an id's rows.
    #[inline]
    pub fn places(&self, id: u32) -> Range<u32> {
        if self.is_unique() { id..id + 1 } else { self.starts[id as usize]..self.starts[id as usize + 1] }
    }

    #[inline]
    pub fn row_at(&self, place: u32) -> u32 {
        if self.order.is_empty() { place } else { self.order[place as usize] }
    }

    #[inline]
    pub fn is_matched(&self, row: u32) -> bool {
        self.matched[row as usize].load(Relaxed)
    }

    /// Reads first, so that cores do not fight over lines that are already marked.
    #[inline]
    pub fn mark(&self, row: u32) {
        if !self.is_matched(row) {
            self.matched[row as usize].store(true, Relaxed);
        }
    }
}
