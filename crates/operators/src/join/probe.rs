//! Matches batches against a table, and makes the join's rows from the matches.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::SchemaRef;
use firesteel_expr::{Partition, Program};
use firesteel_types::arrow::batch_of;
use firesteel_types::{Result, bail};

use super::band::Band;
use super::filter::rows_where;
use super::table::{Hits, JoinTable};
use crate::batches::{BATCH_ROWS, Output, set_rows, take};
use crate::keys::ABSENT;
use crate::meter::Meter;

/// What a join gives for the rows of one side, apart from pairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Report {
    Nothing,
    Matched,
    Unmatched,
    /// Every row, with whether it matched.
    Marked,
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    Probe(usize),
    Build(usize),
    Mark,
}

/// A batch made of some columns of both sides.
pub(super) struct Shape {
    pub origins: Vec<Origin>,
    pub schema: SchemaRef,
}

/// Some rows of a batch: all of them, once each, if none is named.
type Chosen<'a> = (&'a RecordBatch, Option<&'a UInt32Array>);

impl Shape {
    /// A side that is not given is all nulls.
    fn assemble(
        &self,
        probe: Option<Chosen>,
        build: Option<Chosen>,
        marks: Option<BooleanBuffer>,
        rows: usize,
    ) -> Result<RecordBatch> {
        let column = |(origin, field): (&Origin, &arrow::datatypes::FieldRef)| match (*origin, probe, build, &marks) {
            (Origin::Probe(at), Some((batch, chosen)), _, _) | (Origin::Build(at), _, Some((batch, chosen)), _) => {
                chosen.map_or_else(|| Ok(batch.column(at).clone()), |chosen| take(batch.column(at), chosen))
            }
            (Origin::Mark, _, _, Some(marks)) => Ok(Arc::new(BooleanArray::new(marks.clone(), None)) as ArrayRef),
            _ => Ok(new_null_array(field.data_type(), rows)),
        };
        batch_of(&self.schema, self.origins.iter().zip(self.schema.fields()).map(column).collect::<Result<_>>()?, rows)
    }

    fn pairs(
        &self,
        batch: &RecordBatch,
        table: &JoinTable,
        probe: &UInt32Array,
        build: &UInt32Array,
    ) -> Result<RecordBatch> {
        let is_whole = probe.values().iter().copied().eq(0..batch.num_rows() as u32);
        let build = (table.batch.num_rows() > 0).then_some((&table.batch, Some(build)));
        self.assemble(Some((batch, (!is_whole).then_some(probe))), build, None, probe.len())
    }
}

pub(super) struct Matcher {
    pub probe_keys: Program,
    /// Over the columns of its shape.
    pub condition: Option<(Program, Shape)>,
    pub band: Option<Band>,
    pub output: Shape,
    pub gives_pairs: bool,
    pub probe_report: Report,
    pub build_report: Report,
    pub at_most_one: bool,
}

/// Walks through the pairs of rows with equal keys, in the order of the probe rows.
struct Candidates<'a> {
    table: &'a JoinTable,
    hits: Hits,
    /// If there are any, the only places that each probe row need be tried with.
    spans: Vec<Range<u32>>,
    next: usize,
    /// How many of the next hit's rows have been given.
    given: u32,
}

impl Candidates<'_> {
    /// Leaves out the probe rows that are `settled`.
    fn next(&mut self, settled: &[bool]) -> Option<(Vec<u32>, Vec<u32>)> {
        let (table, Hits { rows, ids }) = (self.table, &mut self.hits);
        if self.next >= rows.len() {
            return None;
        }
        if table.is_unique() {
            ids.iter_mut().for_each(|id| *id = table.row_at(*id));
            return Some((std::mem::take(rows), std::mem::take(ids)));
        }
        let (mut probe, mut build) = (Vec::with_capacity(BATCH_ROWS), Vec::with_capacity(BATCH_ROWS));
        while self.next < rows.len() && build.len() < BATCH_ROWS {
            let row = rows[self.next];
            let places = self.spans.get(row as usize).cloned().unwrap_or_else(|| table.places(ids[self.next]));
            let start = if settled.get(row as usize) == Some(&true) { places.end } else { places.start + self.given };
            let end = places.end.min(start + (BATCH_ROWS - build.len()) as u32);
            build.extend((start..end).map(|place| table.row_at(place)));
            probe.resize(build.len(), row);
            (self.next, self.given) =
                if end == places.end { (self.next + 1, 0) } else { (self.next, end - places.start) };
        }
        // One pair stands for the batch. A table with one key or none says nothing of skew.
        let sampled = probe.get(probe.len() / 2).map(|row| table.places(ids[rows.partition_point(|hit| hit < row)]));
        if let Some(places) = sampled.filter(|places| places.len() < table.batch.num_rows()) {
            Meter::count_pairs(u64::from(places.start) << 32 | u64::from(places.end), probe.len());
        }
        Some((probe, build))
    }
}

impl Matcher {
    /// `matched` carries what is known of the batch's rows from one table to the next, when a build side comes in
    /// several. Rows without a match are reported with the last.
    pub async fn probe(
        &self,
        table: &JoinTable,
        batch: &RecordBatch,
        matched: &mut Vec<bool>,
        is_last: bool,
        partition: &Partition,
        out: &mut Output,
    ) -> Result<()> {
        let rows = batch.num_rows();
        let hits = table.find(&self.probe_keys.evaluate(batch, partition)?, rows)?;
        matched.resize(if self.probe_report == Report::Nothing { 0 } else { rows }, false);
        let (pads, mut reported) = (is_last && self.gives_pairs && !matched.is_empty(), 0);
        if !self.gives_pairs && self.condition.is_none() {
            self.mark_hits(table, &hits, matched);
        } else {
            let band = self.band.as_ref().zip(table.band.as_ref());
            let spans = band.map_or(Vec::new(), |(band, index)| band.spans(index, batch));
            let mut candidates = Candidates { table, hits, spans, next: 0, given: 0 };
            while let Some((probe, build)) = candidates.next(if self.gives_pairs { &[] } else { matched }) {
                let (mut probe, mut build) = self.passing(batch, table, probe.into(), build.into(), partition)?;
                self.mark_pairs(table, probe.values(), build.values(), matched)?;
                if pads {
                    (probe, build) =
                        pad(probe, build, matched, &mut reported, candidates.next >= candidates.hits.rows.len());
                }
                let is_given = self.gives_pairs && !probe.is_empty();
                out.emit(if is_given { self.output.pairs(batch, table, &probe, &build)? } else { batch.slice(0, 0) })
                    .await;
            }
        }
        if is_last && reported < matched.len() {
            let rest = batch.slice(reported, rows - reported);
            let marks = BooleanBuffer::collect_bool(rest.num_rows(), |row| matched[reported + row]);
            out.emit(self.report(&rest, marks, self.probe_report, true)?).await;
        }
        Ok(())
    }

    fn mark_hits(&self, table: &JoinTable, hits: &Hits, matched: &mut [bool]) {
        for (row, places) in hits.rows.iter().zip(hits.ids.iter().map(|id| table.places(*id))) {
            if self.build_report == Report::Nothing {
                matched[*row as usize] |= !places.is_empty();
            } else if !places.is_empty() && !table.is_matched(table.row_at(places.start)) {
                places.for_each(|place| table.mark(table.row_at(place)));
            }
        }
    }

    fn mark_pairs(&self, table: &JoinTable, probe: &[u32], build: &[u32], matched: &mut [bool]) -> Result<()> {
        if self.build_report != Report::Nothing {
            build.iter().for_each(|row| table.mark(*row));
        }
        if !matched.is_empty() {
            let again =
                probe.iter().fold(false, |again, row| again | std::mem::replace(&mut matched[*row as usize], true));
            if again && self.at_most_one {
                bail!(
                    Runtime,
                    "SCALAR_SUBQUERY_TOO_MANY_ROWS",
                    "A subquery that is used as a value gave more than one row."
                );
            }
        }
        Ok(())
    }

    fn passing(
        &self,
        batch: &RecordBatch,
        table: &JoinTable,
        probe: UInt32Array,
        build: UInt32Array,
        partition: &Partition,
    ) -> Result<(UInt32Array, UInt32Array)> {
        let Some((condition, shape)) = self.condition.as_ref().filter(|_| !probe.is_empty()) else {
            return Ok((probe, build));
        };
        let passing = set_rows(&condition.select(&shape.pairs(batch, table, &probe, &build)?, partition)?);
        let kept = |rows: &UInt32Array| {
            passing.values().iter().map(|at| rows.values()[*at as usize]).collect::<Vec<_>>().into()
        };
        Ok((kept(&probe), kept(&build)))
    }

    /// Reports on these rows of the table, once all probe rows have been matched.
    pub async fn report_table(&self, table: &JoinTable, rows: Range<usize>, out: &mut Output) -> Result<()> {
        for start in rows.clone().step_by(BATCH_ROWS) {
            let batch = table.batch.slice(start, BATCH_ROWS.min(rows.end - start));
            let marks = BooleanBuffer::collect_bool(batch.num_rows(), |row| table.is_matched((start + row) as u32));
            out.emit(self.report(&batch, marks, self.build_report, false)?).await;
        }
        Ok(())
    }

    fn report(&self, batch: &RecordBatch, marks: BooleanBuffer, report: Report, is_probe: bool) -> Result<RecordBatch> {
        let chosen = match report {
            Report::Marked => None,
            _ => Some(UInt32Array::from(rows_where(marks.iter().map(|mark| mark == (report == Report::Matched))))),
        };
        let rows = chosen.as_ref().map_or(batch.num_rows(), UInt32Array::len);
        let side = Some((batch, chosen.as_ref().filter(|_| rows < batch.num_rows())));
        self.output.assemble(side.filter(|_| is_probe), side.filter(|_| !is_probe), Some(marks), rows)
    }
}

/// Puts the probe rows that have no match in their places among the pairs, from row `reported` on.
fn pad(
    probe: UInt32Array,
    build: UInt32Array,
    matched: &[bool],
    reported: &mut usize,
    to_end: bool,
) -> (UInt32Array, UInt32Array) {
    let end = if to_end { matched.len() } else { probe.values().last().map_or(*reported, |row| *row as usize + 1) };
    let start = std::mem::replace(reported, end);
    let mut lone = (start..end).filter(|row| !matched[*row]).map(|row| row as u32).peekable();
    if lone.peek().is_none() {
        return (probe, build);
    }
    let mut pairs = Vec::with_capacity(probe.len() + end - start);
    for (row, partner) in probe.values().iter().zip(build.values()) {
        while let Some(before) = lone.next_if(|lone| lone < row) {
            pairs.push((before, ABSENT));
        }
        pairs.push((*row, *partner));
    }
    pairs.extend(lone.map(|row| (row, ABSENT)));
    let valid = NullBuffer::from(BooleanBuffer::collect_bool(pairs.len(), |at| pairs[at].1 != ABSENT));
    let build = pairs.iter().map(|(_, partner)| if *partner == ABSENT { 0 } else { *partner }).collect();
    (UInt32Array::from_iter_values(pairs.iter().map(|(row, _)| *row)), UInt32Array::new(build, Some(valid)))
}
