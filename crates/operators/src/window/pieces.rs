//! A partition too large for memory is spooled and evaluated a piece at a time.
//!
//! Pieces overlap by as far as any call looks. An aggregate over the whole partition is computed beforehand, and one
//! from the partition's start carries its state from piece to piece. Other frames need the partition in memory.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use firesteel_expr::Partition;
use firesteel_functions_aggregate::{Accumulator, Aggregate, Groups, Outside, WindowFunction};
use firesteel_logical::{Bound, WindowCall};
use firesteel_types::Result;

use super::{Window, arrays};
use crate::aggregate::{accumulator_for, passing_rows};
use crate::batches::{BATCH_ROWS, Output, compact_batch, concatenate, emit_sliced, take};
use crate::ordering::changes;
use crate::spool::Spool;

const MOST_OVERLAP: usize = 1 << 20;

/// How far pieces overlap, and whether they must end where a run of peers does.
#[derive(Clone, Copy, Default)]
pub(super) struct Overlap {
    rows: usize,
    peers: bool,
}

/// What a call knows of the rows outside a piece.
pub(super) enum Carried {
    Nothing,
    /// The one result for all rows.
    Result(ArrayRef),
    Earlier(Box<dyn Accumulator>),
}

impl Carried {
    pub fn repeated(result: &ArrayRef, rows: usize) -> Result<ArrayRef> {
        take(result, &UInt32Array::from(vec![0; rows]))
    }
}

fn start(call: &WindowCall) -> Result<Box<dyn Accumulator>> {
    accumulator_for(Aggregate::of(&call.call)?.as_ref(), &call.call, false)
}

impl Overlap {
    /// Nothing if some call needs the whole partition at once.
    pub fn of(calls: &[WindowCall]) -> Option<Self> {
        let of_bound = |bound: &Bound| match bound {
            Bound::Rows(offset) => Some(Self { rows: offset.unsigned_abs() as usize, peers: false }),
            Bound::Peers => Some(Self { rows: 0, peers: true }),
            Bound::Unbounded | Bound::Value(_) => None,
        };
        let wider = |a: Self, b: Self| Self { rows: a.rows.max(b.rows), peers: a.peers || b.peers };
        let of_call = |call: &WindowCall| match (WindowFunction::of(&call.call), &call.start, &call.end) {
            (Some(function), ..) => function.reach.map(|rows| Self { rows, peers: function.uses_peers }),
            (None, Bound::Unbounded, Bound::Unbounded) => Some(Self::default()),
            (None, Bound::Unbounded, end) => {
                let no_rows: Vec<ArrayRef> =
                    call.call.args().iter().map(|arg| new_empty_array(&arg.data_type().to_arrow())).collect();
                start(call).ok()?.slide(&no_rows, &[]).and(of_bound(end))
            }
            (None, start, end) => Some(wider(of_bound(start)?, of_bound(end)?)),
        };
        calls
            .iter()
            .try_fold(Self::default(), |all, call| Some(wider(all, of_call(call)?)))
            .filter(|overlap| overlap.rows <= MOST_OVERLAP)
    }
}

impl Window {
    fn add(
        &self,
        call: &WindowCall,
        accumulator: &mut dyn Accumulator,
        batch: &RecordBatch,
        partition: &Partition,
    ) -> Result<()> {
        let all = self.program.frame(batch.columns(), batch.num_rows(), partition);
        let passing =
            call.filter.as_ref().map(|filter| passing_rows(filter, &all)).transpose()?.map(|rows| all.choose(rows));
        let frame = passing.as_ref().unwrap_or(&all);
        accumulator.update(&arrays(frame, call.call.args())?, Groups { ids: &vec![0; frame.rows()], count: 1 })
    }

    fn carried(&self, call: &WindowCall, rows: &Spool, partition: &Partition) -> Result<Carried> {
        if call.start != Bound::Unbounded || WindowFunction::of(&call.call).is_some() {
            return Ok(Carried::Nothing);
        }
        let mut accumulator = start(call)?;
        if call.end != Bound::Unbounded {
            return Ok(Carried::Earlier(accumulator));
        }
        rows.clone().batches().try_for_each(|batch| self.add(call, accumulator.as_mut(), &batch?, partition))?;
        accumulator.finish(1).map(Carried::Result)
    }

    pub(super) async fn in_pieces(
        &self,
        rows: Spool,
        overlap: Overlap,
        partition: &Partition,
        out: &mut Output,
    ) -> Result<()> {
        let mut carried: Vec<Carried> =
            self.calls.iter().map(|call| self.carried(call, &rows, partition)).collect::<Result<_>>()?;
        let mut outside = Outside { rows_after: rows.rows as u64, ..Outside::default() };
        // The first `given` of the rows that are held are only there to be looked back on.
        let (mut held, mut length, mut given, mut wanted) = (Vec::new(), 0, 0, BATCH_ROWS + 4 * overlap.rows);
        for batch in rows.batches() {
            let batch = batch?;
            (length, outside.rows_after) = (length + batch.num_rows(), outside.rows_after - batch.num_rows() as u64);
            held.push(batch);
            if length < wanted && outside.rows_after > 0 {
                continue;
            }
            let Some(piece) = concatenate(std::mem::take(&mut held))? else { continue };
            let order = arrays(
                &self.program.frame(piece.columns(), length, partition),
                self.order.iter().map(|key| &key.expr),
            )?;
            let new_run = changes(&order, length)?;
            let end = match length.saturating_sub(overlap.rows + 1) {
                _ if outside.rows_after == 0 => length,
                safe if overlap.peers => {
                    new_run.slice(0, safe).set_indices().last().map_or(0, |row| row + 1).max(given)
                }
                safe => safe,
            };
            if end > given {
                emit_sliced(out, self.evaluate(&piece, outside, &carried, partition)?.slice(given, end - given)).await;
            }
            let left = end.saturating_sub(overlap.rows).min(length - 1);
            for (call, carried) in self.calls.iter().zip(&mut carried) {
                if let Carried::Earlier(accumulator) = carried {
                    self.add(call, accumulator.as_mut(), &piece.slice(0, left), partition)?;
                }
            }
            outside.rows_before += left as u64;
            outside.runs_before += new_run.slice(0, left).count_set_bits() as u64;
            (length, given) = (length - left, end - left);
            wanted = BATCH_ROWS + (4 * overlap.rows).max(2 * length);
            held.push(compact_batch(&piece.slice(left, length))?);
        }
        Ok(())
    }
}
