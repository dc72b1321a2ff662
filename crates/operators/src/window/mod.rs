//! Window functions, evaluated on sorted batches that hold whole partitions, however many and however small.

mod leaders;
mod lower;
mod pieces;

use std::cmp::Ordering;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, cast, concat};
use arrow::datatypes::SchemaRef;
use firesteel_expr::{Expr, Frame, Partition, Program, SortKey};
use firesteel_functions_aggregate::{
    Accumulator, Aggregate, Groups, Outside, WindowFunction, WindowRows, comparable_rows,
};
use firesteel_logical::{Bound, WindowCall};
use firesteel_types::Result;
use firesteel_types::arrow::batch_of;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::Runtime;
use crate::aggregate::{accumulator_for, passing_rows};
use crate::batches::{Batches, Output, batch_bytes, concatenate, emit_sliced, produce, take, take_all};
use crate::ordering::{changes, options_of};
use crate::spool::{Spool, SpoolWriter};
pub(crate) use leaders::most_rank;
use pieces::{Carried, Overlap};

/// How many rows of overlapping frames are copied out at a time.
const FRAME_COPY_ROWS: usize = 1 << 20;
/// A larger partition is quicker in pieces even when memory is ample.
const LONG_PARTITION_BYTES: usize = 16 << 20;

struct Window {
    program: Program,
    partition: Vec<Expr>,
    order: Vec<SortKey>,
    calls: Vec<WindowCall>,
    kept: Vec<usize>,
    schema: SchemaRef,
    runtime: Arc<Runtime>,
}

/// Where each run starts and the last ends, given which rows differ from the one before.
fn boundaries(changed: &BooleanBuffer) -> Vec<u32> {
    let starts = changed.set_indices_u32().map(|row| row + 1);
    std::iter::once(0).chain(starts).chain([changed.len() as u32 + 1]).collect()
}

fn arrays<'a>(frame: &Frame, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<ArrayRef>> {
    exprs.into_iter().map(|expr| frame.array(expr)).collect()
}

impl Window {
    fn run(self: Arc<Self>, mut input: Batches, partition: Partition) -> Batches {
        produce(move |mut out| async move {
            let (mut held, room) = (Vec::new(), self.runtime.budget().reservation("a window"));
            let (mut last_keys, mut long) = (Vec::new(), None::<(SpoolWriter, Overlap)>);
            while let Some(batch) = input.try_next().await? {
                let (rows, starts) = (batch.num_rows(), self.starts_in(&batch, &mut last_keys, &partition)?);
                let mut from = 0;
                if let Some((mut writer, overlap)) = long.take() {
                    from = starts.as_ref().map_or(rows, |starts| *starts.start());
                    writer.push(0, &batch.slice(0, from))?;
                    if starts.is_none() {
                        long = Some((writer, overlap));
                        continue;
                    }
                    self.in_pieces(Spool::chain(writer.spools), overlap, &partition, &mut out).await?;
                }
                if let Some(starts) = starts {
                    held.push(batch.slice(from, starts.end() - from));
                    self.give(std::mem::take(&mut held), &partition, &mut out).await?;
                    (from, _) = (*starts.end(), room.free());
                }
                held.push(batch.slice(from, rows - from));
                room.grow(batch_bytes(&held[held.len() - 1]));
                if room.size() > self.runtime.worker_bytes().min(LONG_PARTITION_BYTES)
                    && let Some(overlap) = Overlap::of(&self.calls)
                {
                    room.free();
                    let (writer, _) = long.insert((SpoolWriter::new(&self.runtime, 1), overlap));
                    held.drain(..).try_for_each(|batch| writer.push(0, &batch))?;
                }
                self.runtime.budget().check_fits(room.size(), "With this frame, each partition of the window")?;
            }
            match long {
                Some((writer, overlap)) => {
                    self.in_pieces(Spool::chain(writer.spools), overlap, &partition, &mut out).await
                }
                None => self.give(held, &partition, &mut out).await,
            }
        })
    }

    /// The first and the last row at which a partition starts.
    fn starts_in(
        &self,
        batch: &RecordBatch,
        last_keys: &mut Vec<ArrayRef>,
        partition: &Partition,
    ) -> Result<Option<RangeInclusive<usize>>> {
        let rows = batch.num_rows();
        let keys = arrays(&self.program.frame(batch.columns(), rows, partition), &self.partition)?;
        let across = last_keys.iter().zip(&keys).map(|(last, key)| concat(&[last, &key.slice(0, 1)]));
        let at_first_row = changes(&across.collect::<Result<Vec<_>, _>>()?, 2)?.value(0);
        *last_keys = keys.iter().map(|key| key.slice(rows - 1, 1)).collect();
        let within = changes(&keys, rows)?;
        let mut starts = at_first_row.then_some(0).into_iter().chain(within.set_indices().map(|row| row + 1));
        Ok(starts.next().map(|first| first..=starts.last().unwrap_or(first)))
    }

    async fn give(&self, partitions: Vec<RecordBatch>, partition: &Partition, out: &mut Output) -> Result<()> {
        if let Some(whole) = concatenate(partitions)?.filter(|whole| whole.num_rows() > 0) {
            emit_sliced(out, self.evaluate(&whole, Outside::default(), &[], partition)?).await;
        }
        Ok(())
    }

    fn evaluate(
        &self,
        batch: &RecordBatch,
        outside: Outside,
        carried: &[Carried],
        partition: &Partition,
    ) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let frame = self.program.frame(batch.columns(), rows, partition);
        let order = arrays(&frame, self.order.iter().map(|key| &key.expr))?;
        let new_partition = changes(&arrays(&frame, &self.partition)?, rows)?;
        let (partitions, peers) = (boundaries(&new_partition), boundaries(&(&new_partition | &changes(&order, rows)?)));
        let edges = Edges {
            frame: &frame,
            partitions: &partitions,
            peers: &peers,
            order: order.first().zip(self.order.first().map(options_of)),
        };
        let mut columns: Vec<ArrayRef> = self.kept.iter().map(|position| batch.column(*position).clone()).collect();
        for (index, call) in self.calls.iter().enumerate() {
            let frames = || -> Result<Vec<Range<u32>>> {
                let ends = edges.of(&call.start, false)?.into_iter().zip(edges.of(&call.end, true)?);
                Ok(ends.map(|(start, end)| start..end.max(start)).collect())
            };
            columns.push(match (WindowFunction::of(&call.call), carried.get(index)) {
                (Some(function), _) => {
                    let window = WindowRows { rows, partitions: &partitions, peers: &peers, outside, frames: &frames };
                    (function.kernel)(&arrays(&frame, call.call.args())?, &window)?
                }
                (_, Some(Carried::Result(result))) => Carried::repeated(result, rows)?,
                (_, Some(Carried::Earlier(earlier))) => {
                    aggregate_frames(call, &frame, frames()?, Some(earlier.as_ref()))?
                }
                _ => aggregate_frames(call, &frame, frames()?, None)?,
            });
        }
        batch_of(&self.schema, columns, rows)
    }
}

struct Edges<'a> {
    frame: &'a Frame<'a>,
    partitions: &'a [u32],
    peers: &'a [u32],
    order: Option<(&'a ArrayRef, SortOptions)>,
}

impl Edges<'_> {
    /// For each row, the first row of its frame or the one after the last.
    fn of(&self, bound: &Bound, is_end: bool) -> Result<Vec<u32>> {
        let mut edges = Vec::with_capacity(self.frame.rows());
        let runs = if *bound == Bound::Peers { self.peers } else { self.partitions }.iter().copied().tuple_windows();
        match (bound, self.order) {
            (Bound::Rows(offset), _) => runs.for_each(|(start, end): (u32, u32)| {
                let shifted = |row: u32| (i64::from(row) + i64::from(is_end)).saturating_add(*offset);
                edges.extend((start..end).map(|row| shifted(row).clamp(start.into(), end.into()) as u32));
            }),
            (Bound::Value(limit), Some((key, options))) => {
                let limits = self.frame.array(limit)?;
                let keys = comparable_rows(&[cast(key, limits.data_type())?], &[options])?;
                let limits = comparable_rows(&[limits], &[options])?;
                let first_outside = if is_end { Ordering::Greater } else { Ordering::Equal };
                for (start, end) in runs {
                    let mut edge = start;
                    for row in start..end {
                        while edge < end && keys.row(edge as usize).cmp(&limits.row(row as usize)) < first_outside {
                            edge += 1;
                        }
                        edges.push(edge);
                    }
                }
            }
            _ => runs.for_each(|(start, end)| edges.resize(end as usize, if is_end { end } else { start })),
        }
        Ok(edges)
    }
}

fn aggregate_frames(
    call: &WindowCall,
    frame: &Frame,
    mut frames: Vec<Range<u32>>,
    earlier: Option<&dyn Accumulator>,
) -> Result<ArrayRef> {
    let args = match &call.filter {
        None => arrays(frame, call.call.args())?,
        Some(filter) => {
            let rows = passing_rows(filter, frame)?;
            let rank = |row: u32| rows.values().partition_point(|passing| *passing < row) as u32;
            frames.iter_mut().for_each(|frame| *frame = rank(frame.start)..rank(frame.end));
            arrays(&frame.choose(rows), call.call.args())?
        }
    };
    let aggregate = Aggregate::of(&call.call)?;
    let start = || accumulator_for(&aggregate, &call.call, false);
    if let Some(result) = earlier.unwrap_or(start()?.as_ref()).slide(&args, &frames) {
        return result;
    }
    let (mut distinct, mut places) = (Vec::<Range<u32>>::new(), Vec::with_capacity(frames.len()));
    for frame in frames {
        distinct.extend((distinct.last() != Some(&frame)).then_some(frame));
        places.push(distinct.len() as u32 - 1);
    }
    let (mut results, mut pending) = (Vec::new(), distinct.into_iter().peekable());
    while pending.peek().is_some() {
        let (mut rows, mut ids, mut count) = (Vec::new(), Vec::new(), 0);
        while let Some(frame) = pending.next_if(|_| rows.len() < FRAME_COPY_ROWS) {
            rows.extend(frame);
            ids.resize(rows.len(), count as u32);
            count += 1;
        }
        let mut accumulator = start()?;
        accumulator.update(&take_all(&args, &rows.into())?, Groups { ids: &ids, count })?;
        results.push(accumulator.finish(count)?);
    }
    take(&concat(&results.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?, &UInt32Array::from(places))
}
