//! Session windows. The other keys make the stored key, whose value lists its open sessions in order.
//!
//! A session is its start, its end and its state's length, as little-endian numbers of 8 bytes, and then that state.
//! A key expires when its first session ends.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use firesteel_functions_aggregate::Groups;
use firesteel_operators::BATCH_ROWS;
use firesteel_state::{NEVER, RowWriter};
use firesteel_types::Result;
use firesteel_types::arrow::struct_array;

use super::{Accumulators, Aggregation, Keys, Task, reader_for, times_of};
use crate::OutputMode;

struct Session<'a> {
    start: i64,
    end: i64,
    state: &'a [u8],
}

impl<'a> Session<'a> {
    /// Takes the first of a list.
    fn next(list: &mut &'a [u8]) -> Option<Self> {
        let mut number = || Some(i64::from_le_bytes(list.split_off(..8)?.try_into().ok()?));
        let (start, end, length) = (number()?, number()?, number()?);
        Some(Self { start, end, state: list.split_off(..length as usize)? })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.start, self.end, self.state.len() as i64].map(i64::to_le_bytes).as_flattened());
        out.extend_from_slice(self.state);
    }
}

/// A stretch of time under a key. `place` counts the new rows and then the old sessions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    key: u32,
    start: i64,
    end: i64,
    place: usize,
}

/// The sessions that spans make where they touch, by key and in order, and the session of each span's place.
fn merge(mut spans: Vec<Span>) -> (Vec<Span>, Vec<u32>) {
    spans.sort_unstable();
    let (mut sessions, mut ids) = (Vec::<Span>::new(), vec![0; spans.len()]);
    for span in spans {
        match sessions.last_mut() {
            Some(open) if open.key == span.key && span.start <= open.end => open.end = open.end.max(span.end),
            _ => sessions.push(span),
        }
        ids[span.place] = sessions.len() as u32 - 1;
    }
    (sessions, ids)
}

impl Aggregation {
    fn expiry_of(&self, first_end: i64) -> i64 {
        if self.time.is_some() { first_end } else { NEVER }
    }

    pub(super) fn add_to_sessions(
        &self,
        place: usize,
        accumulators: &Accumulators,
        batch: &RecordBatch,
        task: &mut Task,
    ) -> Result<()> {
        let ((keys, input), rows) = (batch.columns().split_at(self.keys.len()), batch.num_rows());
        let (starts, ends) = (times_of(keys[place].as_struct().column(0)), times_of(&keys[place]));
        let keys = Keys::of(&[&keys[..place], &keys[place + 1..]].concat(), rows)?;
        let mut spans: Vec<Span> =
            (0..rows).map(|row| Span { key: keys.ids[row], start: starts[row], end: ends[row], place: row }).collect();
        let (mut old, mut key, mut state, mut list) = (accumulators.reader()?, Vec::new(), Vec::new(), Vec::new());
        for id in 0..keys.count {
            let mut list = task.store.get(keys.writer.only(id, &mut key))?.map_or(&[][..], |record| record.value);
            while let Some(Session { start, end, state }) = Session::next(&mut list) {
                old.read(state)?;
                spans.push(Span { key: id as u32, start, end, place: spans.len() });
            }
        }
        let (sessions, ids) = merge(spans);
        let groups = Groups { ids: &ids[..rows], count: sessions.len() };
        let (states, mut numbers) = (RowWriter::new(&accumulators.advance(old, &ids[rows..], input, groups)?)?, 0..);
        for own in sessions.chunk_by(|a, b| a.key == b.key) {
            list.clear();
            for (&Span { start, end, .. }, number) in own.iter().zip(&mut numbers) {
                Session { start, end, state: states.only(number, &mut state) }.write(&mut list);
            }
            task.store.put(keys.writer.only(own[0].key as usize, &mut key), &list, self.expiry_of(own[0].end))?;
        }
        task.report.updated += sessions.len() as u64;
        Ok(())
    }

    /// All sessions in complete mode, and else those that have ended.
    pub(super) async fn emit_sessions(
        &self,
        place: usize,
        accumulators: &Accumulators<'_>,
        task: &mut Task,
    ) -> Result<()> {
        let (is_complete, others) =
            (self.mode == OutputMode::Complete, [&self.keys[..place], &self.keys[place + 1..]].concat());
        let (mut cursor, until) = (task.store.all(), if is_complete { NEVER } else { task.moment.watermark });
        loop {
            let (mut keys, mut states, mut bounds) =
                (reader_for(&others)?, accumulators.reader()?, [Vec::new(), Vec::new()]);
            while states.rows() < BATCH_ROWS
                && let Some(record) =
                    if is_complete { task.store.next(&mut cursor)? } else { task.store.take_expired(until)? }
            {
                let (mut list, mut open) = (record.value, record.value);
                while let Some(session) = Session::next(&mut list).filter(|session| session.end <= until) {
                    keys.read(record.key)?;
                    states.read(session.state)?;
                    bounds[0].push(session.start);
                    bounds[1].push(session.end);
                    open = list;
                }
                if let Some(first) = Session::next(&mut { open }) {
                    let (key, open, expiry) = (record.key.to_vec(), open.to_vec(), first.end);
                    task.store.put(&key, &open, expiry)?;
                }
            }
            let (rows, mut columns) = (states.rows(), keys.finish()?);
            let bounds = bounds.map(|times| Arc::new(TimestampMicrosecondArray::from(times)) as ArrayRef);
            columns.insert(place, struct_array(bounds.into(), None, rows)?);
            task.report.removed += if is_complete { 0 } else { rows as u64 };
            task.emit([columns, accumulators.results(states)?].concat(), rows).await?;
            if rows < BATCH_ROWS {
                return Ok(());
            }
        }
    }
}
