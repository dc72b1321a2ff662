//! Drops rows that cannot be among the first few of their window partition, before anything moves or sorts them.
//!
//! Each partition's best values of the first order key are kept as rows go by. A row goes only when enough strictly
//! better ones have passed, so what is left has every row that a filter on `row_number` or `rank` would keep.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion_execution::memory_pool::MemoryReservation;
use firesteel_expr::{Expr, Partition, Program, SortKey};
use firesteel_logical::WindowCall;
use firesteel_types::Result;

use crate::batches::{BATCH_ROWS, coalesce, map_batches, take_rows};
use crate::join::rows_where;
use crate::narrow::SMALL_BATCH_ROWS;
use crate::ordering::ordinals;
use crate::physical::Physical;
use crate::{KeyTable, Runtime};

const MOST_LEADERS: usize = 1000;
/// Past this, the best values no longer stay in a processor's cache, and sorting all rows is as quick.
const MOST_BYTES: usize = 4 << 20;

/// The greatest rank that the condition lets through, if leaving out later rows changes none of the calls.
pub(crate) fn most_rank(condition: &Expr, calls: &[WindowCall]) -> Option<usize> {
    let is_named = |call: &WindowCall, names: &[&str]| call.call.as_call().is_some_and(|(it, _)| names.contains(&it));
    let bound = |part: &Expr| {
        let (rank, limit, is_strict) = match part.as_call()? {
            (name @ ("<" | "<=" | "="), [rank, limit]) if limit.as_literal().is_some() => (rank, limit, name == "<"),
            (name @ (">" | ">=" | "="), [limit, rank]) => (rank, limit, name == ">"),
            _ => return None,
        };
        let rank = match rank.as_call() {
            Some(("cast", [narrow])) if *rank.data_type() == firesteel_types::DataType::Long => narrow,
            _ => rank,
        };
        calls.iter().find(|call| rank.as_column() == Some(call.id) && is_named(call, &["row_number", "rank"]))?;
        usize::try_from(limit.as_literal()?.as_int()?).ok()?.checked_sub(is_strict.into())
    };
    let looks_back_only = calls.iter().all(|call| is_named(call, &["row_number", "rank", "dense_rank"]));
    let most = condition.conjuncts().iter().filter_map(bound).min();
    most.filter(|most| looks_back_only && (1..=MOST_LEADERS).contains(most))
}

struct Contest {
    /// The partition's keys, then the first of the order.
    program: Program,
    first: SortKey,
    places: usize,
    runtime: Arc<Runtime>,
}

struct Leaders {
    partitions: KeyTable,
    /// For each partition, a heap of its least scores with the greatest on top.
    heaps: Vec<i64>,
    room: MemoryReservation,
}

impl Physical {
    pub(super) fn leaders(self, partition: &[Expr], first: &SortKey, places: usize) -> Self {
        let program = self.program(partition.iter().chain([&first.expr]).cloned().collect());
        let contest = Contest { program, first: first.clone(), places, runtime: self.input.runtime.clone() };
        let columns = self.columns.clone();
        self.transform("Leaders", columns, contest, |contest, input, partition| {
            let (mut leaders, mut rest) = (None, 0usize);
            let sift = move |batch: RecordBatch| {
                rest = rest.saturating_sub(batch.num_rows());
                if rest > 0 {
                    return Ok(batch);
                }
                let kept = contest.sift(&batch, &partition, &mut leaders)?;
                if leaders.is_none() {
                    rest = 64 * BATCH_ROWS;
                }
                Ok(kept)
            };
            coalesce(map_batches(input, sift), SMALL_BATCH_ROWS)
        })
    }
}

impl Contest {
    /// Less is strictly earlier in the order, but equal need not be a tie.
    fn scores(&self, key: &ArrayRef) -> Result<Option<Vec<i64>>> {
        let Some(mut scores) = ordinals(key)? else { return Ok(None) };
        if self.first.descending {
            scores.iter_mut().for_each(|score| *score = !*score);
        }
        let of_null = if self.first.nulls_first { i64::MIN } else { i64::MAX };
        key.nulls().inspect(|valid| (!valid.inner()).set_indices().for_each(|row| scores[row] = of_null));
        Ok(Some(scores))
    }

    /// Leaves no `leaders` when they are not worth keeping.
    fn sift(&self, batch: &RecordBatch, partition: &Partition, leaders: &mut Option<Leaders>) -> Result<RecordBatch> {
        let (arrays, known) = (self.program.evaluate(batch, partition)?, leaders.take());
        let (keys, first) = arrays.split_at(arrays.len() - 1);
        let Some(scores) = self.scores(&first[0])? else { return Ok(batch.clone()) };
        let start = || -> Result<Leaders> {
            let partitions = KeyTable::new(keys.iter().map(|key| key.data_type()))?;
            Ok(Leaders { partitions, heaps: Vec::new(), room: self.runtime.budget().reservation("a window") })
        };
        let (mut known, mut ids) = (known.map_or_else(start, Ok)?, Vec::new());
        known.partitions.intern(keys, batch.num_rows(), &mut ids)?;
        let length = known.partitions.count() * self.places;
        if 8 * length > MOST_BYTES || known.partitions.bytes() > self.runtime.worker_bytes() {
            return Ok(batch.clone());
        }
        known.heaps.resize(length, i64::MAX);
        known.room.resize(8 * length + known.partitions.bytes());
        let enters =
            |(id, score): (&u32, i64)| enter(&mut known.heaps[*id as usize * self.places..][..self.places], score);
        let kept = rows_where(ids.iter().zip(scores).map(enters));
        *leaders = Some(known);
        if kept.len() == batch.num_rows() { Ok(batch.clone()) } else { take_rows(batch, &kept.into()) }
    }
}

/// Whether the score is no worse than the heap's worst, which it then replaces.
fn enter(heap: &mut [i64], score: i64) -> bool {
    if score >= heap[0] {
        return score == heap[0];
    }
    let mut place = 0;
    while let Some(left) = heap.get(2 * place + 1) {
        let child = 2 * place + 1 + usize::from(heap.get(2 * place + 2).is_some_and(|right| right > left));
        if heap[child] <= score {
            break;
        }
        (heap[place], place) = (heap[child], child);
    }
    heap[place] = score;
    true
}
