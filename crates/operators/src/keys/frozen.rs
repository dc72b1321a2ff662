//! The keys of a large join table, indexed by all cores at once and then only read.
//!
//! A key's id is the number of one of its rows, so no core waits for another to hand ids out. A long string stands in
//! the packed key as its hash and is not copied: what a hash finds is then compared with the string itself.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use firesteel_expr::kernel::as_binary;
use firesteel_types::{Result, internal};
use futures::future::try_join_all;

use super::index::{find_in_slots, hash_words};
use super::layout::{Layout, Strings};
use super::{ABSENT, STRIP_ROWS, forget_nulls, strips};
use crate::{BATCH_ROWS, Runtime};

pub(crate) struct FrozenKeys {
    layout: Layout,
    /// As those of a hashed [`super::index::Index`].
    slots: Vec<u64>,
    /// Of every row.
    keys: Vec<u64>,
    columns: Vec<ArrayRef>,
}

struct Filling {
    layout: Layout,
    slots: Vec<AtomicU64>,
    keys: Vec<AtomicU64>,
    columns: Vec<ArrayRef>,
}

/// It has the length where a view has, so that it is no short string's view.
fn stand_in(text: &[u8]) -> u128 {
    u128::from(Strings::hash(text)) << 64 | text.len() as u128
}

fn zeros(count: usize) -> Vec<AtomicU64> {
    vec![0; count].into_iter().map(AtomicU64::new).collect()
}

/// Forgets the id of each row whose strings are not those of the row that it found. Says whether there was one.
fn forget_collisions(own: &[ArrayRef], found: &[ArrayRef], ids: &mut [u32]) -> bool {
    let texts = own.iter().zip(found).filter_map(|(own, found)| as_binary(own).zip(as_binary(found)));
    let mut collided = false;
    for (own, found) in texts.filter(|(own, _): &(BinaryViewArray, _)| !own.data_buffers().is_empty()) {
        let hits = || ids.iter().enumerate().filter(|(row, id)| **id != ABSENT && own.is_valid(*row));
        // Gathered first, so that the cache misses overlap.
        let pairs: Vec<(usize, &[u8])> = hits().map(|(row, id)| (row, found.value(*id as usize))).collect();
        std::hint::black_box(pairs.iter().fold(0, |all, (_, text)| all ^ text.first().copied().unwrap_or(0)));
        for (row, _) in pairs.into_iter().filter(|(row, text)| own.value(*row) != *text) {
            (ids[row], collided) = (ABSENT, true);
        }
    }
    collided
}

impl Filling {
    fn slice(&self, rows: &Range<usize>) -> Vec<ArrayRef> {
        self.columns.iter().map(|column| column.slice(rows.start, rows.len())).collect()
    }

    /// The rows' ids, or nothing if two strings have one hash.
    fn insert(&self, rows: Range<usize>) -> Result<Option<Vec<u32>>> {
        let (width, mask, mut packed) = (self.layout.width, self.slots.len() - 1, Vec::new());
        let columns = self.slice(&rows);
        self.layout.pack(&columns, rows.len(), &mut packed, &mut stand_in)?;
        self.keys[rows.start * width..].iter().zip(&packed).for_each(|(kept, word)| kept.store(*word, Relaxed));
        let hashes: Vec<u64> = packed.chunks_exact(width).map(hash_words).collect();
        let place_of = |hash: u64| (hash >> 32) as usize & mask;
        std::hint::black_box(hashes.iter().fold(0, |all, hash| all ^ self.slots[place_of(*hash)].load(Relaxed)));
        let claim = |(row, (key, hash)): (usize, (&[u64], u64))| {
            use std::sync::atomic::Ordering::{Acquire, Release};
            let mut place = place_of(hash);
            loop {
                let (slot, own) = (&self.slots[place], hash >> 32 << 32 | (row as u64 + 1));
                // Whoever sees a slot filled also sees the key that was stored before.
                let held = match slot.load(Acquire) {
                    0 if slot.compare_exchange(0, own, Release, Relaxed).is_ok() => return row as u32,
                    0 => continue,
                    held => held,
                };
                let id = held as u32 - 1;
                let known = self.keys[id as usize * width..].iter().map(|word| word.load(Relaxed));
                if (held ^ hash) >> 32 == 0 && key.iter().zip(known).all(|(word, known)| *word == known) {
                    return id;
                }
                place = (place + 1) & mask;
            }
        };
        let mut ids: Vec<u32> = rows.zip(packed.chunks_exact(width).zip(hashes)).map(claim).collect();
        Ok((!forget_collisions(&columns, &self.columns, &mut ids)).then_some(ids))
    }
}

impl FrozenKeys {
    /// With each row's id. Nothing for keys that it cannot tell apart.
    pub async fn of(columns: &[ArrayRef], runtime: &Runtime) -> Result<Option<(Self, Vec<u32>)>> {
        if columns.iter().any(|column| column.data_type().is_nested()) {
            return Ok(None);
        }
        let (rows, mut layout) = (columns[0].len(), Layout::new(columns.iter().map(Array::data_type))?);
        if layout.nulls(columns).next().is_some() {
            layout.width += columns.len().div_ceil(64);
        }
        let (slots, keys) = (zeros((rows + rows / 2).next_power_of_two()), zeros(rows * layout.width));
        let filling = Arc::new(Filling { layout, slots, keys, columns: columns.to_vec() });
        let fill = |core: usize| {
            let (filling, own) = (filling.clone(), core * rows / runtime.cores()..(core + 1) * rows / runtime.cores());
            runtime.spawn(async move {
                let mut ids = Vec::with_capacity(own.len());
                for start in own.clone().step_by(STRIP_ROWS) {
                    let Some(more) = filling.insert(start..own.end.min(start + STRIP_ROWS))? else { return Ok(None) };
                    ids.extend(more);
                    if ids.len() % BATCH_ROWS == 0 {
                        crate::take_turns().await;
                    }
                }
                drop(filling);
                Ok(Some(ids))
            })
        };
        let ids: Option<Vec<Vec<u32>>> = try_join_all((0..runtime.cores()).map(fill)).await?.into_iter().collect();
        let Some(ids) = ids else { return Ok(None) };
        let Filling { layout, slots, keys, columns } =
            Arc::into_inner(filling).ok_or_else(|| internal!("A join's table is still being filled."))?;
        let plain = |words: Vec<AtomicU64>| words.into_iter().map(AtomicU64::into_inner).collect();
        Ok(Some((Self { layout, slots: plain(slots), keys: plain(keys), columns }, ids.concat())))
    }

    /// Each row's id, or [`ABSENT`].
    pub fn find(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let (mut ids, mut keys) = (vec![0; rows], Vec::new());
        for (strip, ids) in strips(columns, rows).zip(ids.chunks_mut(STRIP_ROWS)) {
            self.layout.pack(&strip, ids.len(), &mut keys, &mut stand_in)?;
            find_in_slots(&self.slots, &self.keys, &keys, ids, self.layout.width);
            forget_collisions(&strip, &self.columns, ids);
        }
        if self.layout.width == self.layout.value_words {
            self.layout.nulls(columns).for_each(|valid| forget_nulls(&mut ids, valid));
        }
        Ok(ids)
    }
}
