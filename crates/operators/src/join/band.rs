//! Narrows a join with no keys, whose conditions bound a value of one side by those of the other, as `BETWEEN` does.
//!
//! The table's rows are put in the order of one bound. A probe row then needs only the run from the first row that can
//! reach up to it, to the last that starts at or below it. The conditions are still tested on that run.

use std::ops::Range;

use arrow::array::RecordBatch;
use firesteel_expr::{ColumnSet, Expr, Partition, Program};

use crate::ordering::ordinals;
use crate::physical::Physical;

/// Fewer rows are all tested, in the order that they have.
const LEAST_ROWS: usize = 256;

/// One value of each side.
struct Limit {
    build: Program,
    probe: Program,
}

/// A match has its table's value of `low` at most the probe's, and that of `high` at least.
pub(super) struct Band {
    low: Option<Limit>,
    high: Option<Limit>,
}

/// By the places of a table's rows. Either may be empty.
pub(super) struct BandIndex {
    lows: Vec<i64>,
    /// The greatest `high` up to each place.
    reaches: Vec<i64>,
}

/// Nothing if there is no such order, or on an error, which the conditions raise if a pair comes that far.
fn values_of(program: &Program, batch: &RecordBatch, of_null: i64) -> Option<Vec<i64>> {
    let column = program.evaluate(batch, &Partition::default()).ok()?.pop()?;
    let mut values = ordinals(&column).ok()??;
    column.nulls().inspect(|valid| (!valid.inner()).set_indices().for_each(|row| values[row] = of_null));
    Some(values)
}

impl Band {
    pub fn of(conditions: &[Expr], probe: &Physical, build: &Physical) -> Option<Self> {
        let is_of = |expr: &Expr, side: &Physical| {
            let own: ColumnSet = side.columns.iter().map(|column| column.id).collect();
            !expr.columns().is_empty() && expr.columns().is_subset(&own)
        };
        let ordered =
            conditions.iter().flat_map(Expr::conjuncts).filter_map(|condition| match condition.as_call()? {
                ("<" | "<=", [less, more]) | (">" | ">=", [more, less]) => {
                    (less.data_type().to_arrow() == more.data_type().to_arrow()).then_some((less, more))
                }
                _ => None,
            });
        let limit = |(held, probed): (&Expr, &Expr)| {
            let programs =
                || Limit { build: build.program(vec![held.clone()]), probe: probe.program(vec![probed.clone()]) };
            (is_of(held, build) && is_of(probed, probe)).then(programs)
        };
        let (low, high) = (ordered.clone().find_map(limit), ordered.map(|(less, more)| (more, less)).find_map(limit));
        ((low.is_some() || high.is_some()) && !conditions.iter().any(Expr::is_volatile)).then_some(Self { low, high })
    }

    /// With the row at each place.
    pub fn index(&self, batch: &RecordBatch) -> Option<(BandIndex, Vec<u32>)> {
        let rows = Some(batch.num_rows() as u32).filter(|rows| *rows as usize >= LEAST_ROWS)?;
        let side = |limit: &Option<Limit>, of_null| limit.as_ref().and_then(|it| values_of(&it.build, batch, of_null));
        let (lows, highs) = (side(&self.low, i64::MAX), side(&self.high, i64::MIN));
        let mut sorted: Vec<(i64, u32)> = lows.as_ref().or(highs.as_ref())?.iter().copied().zip(0..rows).collect();
        sorted.sort_unstable();
        let order: Vec<u32> = sorted.into_iter().map(|(_, row)| row).collect();
        let rising = |values: Vec<i64>| {
            let greatest = |most: &mut i64, row: &u32| {
                *most = values[*row as usize].max(*most);
                Some(*most)
            };
            order.iter().scan(i64::MIN, greatest).collect()
        };
        Some((BandIndex { lows: lows.map_or(Vec::new(), rising), reaches: highs.map_or(Vec::new(), rising) }, order))
    }

    /// For each probe row, the places that may match it.
    pub fn spans(&self, index: &BandIndex, batch: &RecordBatch) -> Vec<Range<u32>> {
        let mut spans = vec![0..index.lows.len().max(index.reaches.len()) as u32; batch.num_rows()];
        let side = |limit: &Option<Limit>, known: &[i64], of_null| {
            limit.as_ref().filter(|_| !known.is_empty()).and_then(|it| values_of(&it.probe, batch, of_null))
        };
        for (span, value) in spans.iter_mut().zip(side(&self.low, &index.lows, i64::MIN).unwrap_or_default()) {
            span.end = index.lows.partition_point(|low| *low <= value) as u32;
        }
        for (span, value) in spans.iter_mut().zip(side(&self.high, &index.reaches, i64::MAX).unwrap_or_default()) {
            span.start = span.end.min(index.reaches.partition_point(|reach| *reach < value) as u32);
        }
        spans
    }
}
