//! A join of two streams: each new row meets the other side's stored rows, and is then stored itself.
//!
//! A side's rows under one join key are numbered. The stored key of their [`Numbers`] is the side and the join key,
//! and a row's is that and its number. A row's value is whether it has had a match, and then its columns.

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use firesteel_expr::{Column, Expr, Partition, Program};
use firesteel_logical::JoinKind;
use firesteel_operators::{BATCH_ROWS, Batches};
use firesteel_state::{NEVER, RowReader, RowWriter, Store};
use firesteel_types::Result;
use firesteel_types::arrow::{batch_of, schema_of};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Task, key_writer, take_all, times_of};

/// Under it is the number of all stored rows.
const TOTAL_KEY: &[u8] = &[0xFF];
const NUMBER_BYTES: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StreamJoin {
    /// Inner, outer or semi.
    pub kind: JoinKind,
    pub sides: [JoinSide; 2],
    /// What a pair with equal keys must also meet.
    pub conditions: Vec<Expr>,
}

/// Its input is its columns, its keys, and whether the row can have a match at all. Where only a null key rules that
/// out the flag is null, and as in Spark the row waits for its expiry like any other.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JoinSide {
    pub columns: Vec<Column>,
    /// The column by which rows are late.
    pub time: Option<usize>,
    /// The input column that tells when a row can have no more matches, and the microseconds to add to it.
    pub expiry: Option<(usize, i64)>,
}

/// Those in use lie from `first` up to `next`, and there are `count` of them.
#[derive(Default)]
struct Numbers {
    first: u64,
    next: u64,
    count: u64,
}

impl Numbers {
    fn load(store: &mut Store, key: &[u8]) -> Result<Self> {
        Ok(match store.get(key)?.map(|record| record.value.as_chunks().0) {
            Some(&[first, next, count]) => {
                let [first, next, count] = [first, next, count].map(u64::from_le_bytes);
                Self { first, next, count }
            }
            _ => Self::default(),
        })
    }

    fn save(&self, store: &mut Store, key: &[u8]) -> Result<()> {
        match self.count {
            0 => store.remove(key),
            _ => store.put(key, [self.first, self.next, self.count].map(u64::to_le_bytes).as_flattened(), NEVER),
        }
    }

    /// Notes that the row with this stored key was removed.
    fn release(store: &mut Store, row_key: &mut [u8]) -> Result<()> {
        let split = row_key.len() - NUMBER_BYTES;
        let mut numbers = Self::load(store, &row_key[..split])?;
        numbers.count -= 1;
        while numbers.count > 0 {
            row_key[split..].copy_from_slice(&numbers.first.to_le_bytes());
            if store.get(row_key)?.is_some() {
                break;
            }
            numbers.first += 1;
        }
        numbers.save(store, &row_key[..split])
    }
}

/// One batch of a side, on its way past the other side's rows.
struct Arrival<'a> {
    side: usize,
    columns: &'a [ArrayRef],
    keys: RowWriter,
    matched: Vec<bool>,
    key: Vec<u8>,
}

impl Arrival<'_> {
    /// The stored key, on a side, of the numbers for a row's join key or of the stored row with one of them.
    fn key(&mut self, side: usize, row: u32, number: Option<u64>) -> &[u8] {
        self.key.clear();
        self.key.push(side as u8);
        self.keys.write(row as usize, &mut self.key);
        self.key.extend(number.iter().flat_map(|number| number.to_le_bytes()));
        &self.key
    }
}

/// Pairs with equal keys: each a new row and a stored row's number, with the stored rows themselves.
struct Pairs {
    places: Vec<(u32, u64)>,
    stored: RowReader,
}

impl JoinSide {
    fn reader(&self) -> Result<RowReader> {
        RowReader::new(&self.columns.iter().map(|column| column.data_type.to_arrow()).collect::<Vec<_>>())
    }
}

impl StreamJoin {
    /// Whether a side's rows that never match are given.
    fn keeps(&self, side: usize) -> bool {
        matches!((self.kind, side), (JoinKind::Full, _) | (JoinKind::Left, 0) | (JoinKind::Right, 1))
    }

    /// Gives how many rows are stored.
    pub(super) async fn run(&self, inputs: [Batches; 2], task: &mut Task) -> Result<u64> {
        for (side, mut input) in inputs.into_iter().enumerate() {
            while let Some(batch) = input.try_next().await? {
                let batch = task.drop_late(batch, self.sides[side].time)?;
                self.arrive(side, &batch, task).await?;
            }
        }
        self.evict(task).await?;
        let mut total = Numbers::load(&mut task.store, TOTAL_KEY)?;
        if task.report.updated != task.report.removed {
            total.count = total.count + task.report.updated - task.report.removed;
            total.save(&mut task.store, TOTAL_KEY)?;
        }
        Ok(total.count)
    }

    async fn arrive(&self, side: usize, batch: &RecordBatch, task: &mut Task) -> Result<()> {
        let (last, other) = (batch.num_columns() - 1, 1 - side);
        let (columns, keys) = batch.columns()[..last].split_at(self.sides[side].columns.len());
        let can_match = batch.column(last).as_boolean();
        let rows_where = |test: fn(Option<bool>) -> bool| {
            can_match.iter().zip(0..).filter(move |(flag, _)| test(*flag)).map(|(_, row)| row)
        };
        let mut arrival =
            Arrival { side, columns, keys: key_writer(keys)?, matched: vec![false; batch.num_rows()], key: Vec::new() };
        let no_pairs = || self.sides[other].reader().map(|stored| Pairs { places: Vec::new(), stored });
        let mut pairs = no_pairs()?;
        for row in rows_where(|can_match| can_match == Some(true)) {
            let numbers = Numbers::load(&mut task.store, arrival.key(other, row, None))?;
            for number in numbers.first..numbers.next {
                if let Some(record) = task.store.get(arrival.key(other, row, Some(number)))? {
                    pairs.stored.read(&record.value[1..])?;
                    pairs.places.push((row, number));
                }
                if pairs.places.len() == BATCH_ROWS {
                    self.test(std::mem::replace(&mut pairs, no_pairs()?), &mut arrival, task).await?;
                }
            }
        }
        self.test(pairs, &mut arrival, task).await?;
        let times = self.sides[side].expiry.map(|(place, added)| (times_of(batch.column(place)), added));
        let expiry = |row: u32| match &times {
            Some((times, added)) if times[row as usize] != NEVER => times[row as usize].saturating_add(*added),
            _ => NEVER,
        };
        self.store(&mut arrival, rows_where(|can_match| can_match != Some(false)).map(|row| (row, expiry(row))), task)?;
        if self.keeps(side) {
            let lone = UInt32Array::from_iter_values(rows_where(|can_match| can_match == Some(false)));
            self.emit_padded(side, take_all(columns, &lone)?, lone.len(), task).await?;
        }
        Ok(())
    }

    fn store(&self, arrival: &mut Arrival, rows: impl Iterator<Item = (u32, i64)>, task: &mut Task) -> Result<()> {
        let (side, writer, mut value) = (arrival.side, RowWriter::new(arrival.columns)?, Vec::new());
        for (row, expiry) in rows {
            let has_matched = arrival.matched[row as usize];
            if has_matched && (self.kind, side) == (JoinKind::Semi, 0) {
                continue;
            }
            value.clear();
            value.push(has_matched.into());
            writer.write(row as usize, &mut value);
            let Numbers { first, next, count } = Numbers::load(&mut task.store, arrival.key(side, row, None))?;
            Numbers { first, next: next + 1, count: count + 1 }.save(&mut task.store, &arrival.key)?;
            task.store.put(arrival.key(side, row, Some(next)), &value, expiry)?;
            task.report.updated += 1;
        }
        Ok(())
    }

    /// Gives the pairs that meet the conditions, and marks their rows.
    async fn test(&self, pairs: Pairs, arrival: &mut Arrival<'_>, task: &mut Task) -> Result<()> {
        let (other, is_semi) = (1 - arrival.side, self.kind == JoinKind::Semi);
        let mut sides =
            [take_all(arrival.columns, &pairs.places.iter().map(|(row, _)| *row).collect())?, pairs.stored.finish()?];
        sides.rotate_left(arrival.side);
        let columns = || self.sides.iter().flat_map(|side| &side.columns);
        let both = batch_of(&schema_of(columns().map(|column| &column.data_type)), sides.concat(), pairs.places.len())?;
        let program = Program::new(self.conditions.clone(), columns().map(|column| column.id));
        let (mut given, mut value) = (Vec::new(), Vec::new());
        for pair in program.select(&both, &Partition::default())?.set_indices() {
            let (row, number) = pairs.places[pair];
            let had_matched = std::mem::replace(&mut arrival.matched[row as usize], true);
            if is_semi && other == 0 {
                // A stored left row is given once, and then has no further use.
                if task.store.get(arrival.key(other, row, Some(number)))?.is_none() {
                    continue;
                }
                task.store.remove(&arrival.key)?;
                Numbers::release(&mut task.store, &mut arrival.key)?;
                task.report.removed += 1;
            } else if is_semi && had_matched {
                continue;
            } else if self.keeps(other)
                && let Some(record) =
                    task.store.get(arrival.key(other, row, Some(number)))?.filter(|record| record.value[0] == 0)
            {
                let expiry = record.expiry;
                record.value.clone_into(&mut value);
                value[0] = 1;
                task.store.put(&arrival.key, &value, expiry)?;
            }
            given.push(pair as u32);
        }
        let given = UInt32Array::from(given);
        task.emit(take_all(if is_semi { &sides[0] } else { both.columns() }, &given)?, given.len()).await
    }

    async fn evict(&self, task: &mut Task) -> Result<()> {
        let (mut key, mut is_done) = (Vec::new(), false);
        while !is_done {
            let mut lone = [self.sides[0].reader()?, self.sides[1].reader()?];
            while lone.iter().all(|rows| rows.rows() < BATCH_ROWS) {
                let Some(record) = task.store.take_expired(task.moment.watermark)? else {
                    is_done = true;
                    break;
                };
                let side = usize::from(record.key[0]);
                if self.keeps(side) && record.value[0] == 0 {
                    lone[side].read(&record.value[1..])?;
                }
                record.key.clone_into(&mut key);
                Numbers::release(&mut task.store, &mut key)?;
                task.report.removed += 1;
            }
            for (side, rows) in lone.into_iter().enumerate() {
                let count = rows.rows();
                self.emit_padded(side, rows.finish()?, count, task).await?;
            }
        }
        Ok(())
    }

    async fn emit_padded(&self, side: usize, columns: Vec<ArrayRef>, rows: usize, task: &mut Task) -> Result<()> {
        let nulls =
            self.sides[1 - side].columns.iter().map(|column| new_null_array(&column.data_type.to_arrow(), rows));
        let mut sides = [columns, nulls.collect()];
        sides.rotate_left(side);
        task.emit(sides.concat(), rows).await
    }
}
