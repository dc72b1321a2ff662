//! From packed keys to ids: an array when the keys are single words that lie close together, and else a hash table.

use super::ABSENT;

/// An array may have this many places for each row that it has seen, up to the second limit.
const PLACES_PER_ROW: u64 = 64;
const MOST_PLACES: u64 = 1 << 22;
/// With more slots than this, a table no longer fits in the nearer caches.
const CACHED_SLOTS: usize = 1 << 15;

enum Lookup {
    /// For each word from `base` on, its id plus one, or 0.
    Direct { base: u64, ids: Vec<u32> },
    /// Open addressing. A slot holds the high half of a key's hash and its id plus one, or 0.
    Hashed(Vec<u64>),
}

pub(super) struct Index {
    lookup: Lookup,
    /// The keys, in the order of their ids.
    pub keys: Vec<u64>,
    pub count: usize,
    width: usize,
    /// How many keys there may come to be, and how many rows have been announced.
    expected: usize,
    rows: u64,
}

#[inline(always)]
pub(super) fn hash_words(key: &[u64]) -> u64 {
    key.iter().fold(0x243F_6A88_85A3_08D3, |hash, word| {
        let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
        product as u64 ^ (product >> 64) as u64
    })
}

/// The key's id, or else the free slot where it belongs.
#[inline(always)]
fn probe(slots: &[u64], known: &[u64], key: &[u64], hash: u64) -> Result<u32, usize> {
    let mask = slots.len() - 1;
    let mut place = (hash >> 32) as usize & mask;
    loop {
        let slot = slots[place];
        if slot == 0 {
            return Err(place);
        }
        let id = slot as u32 - 1;
        let differences = |known: &[u64]| known.iter().zip(key).fold(0, |bits, (a, b)| bits | (a ^ b));
        if (slot ^ hash) >> 32 == 0 && differences(&known[id as usize * key.len()..][..key.len()]) == 0 {
            return Ok(id);
        }
        place = (place + 1) & mask;
    }
}

/// Each key's hash. What the keys will need is touched in a loop with no branch, so that the cache misses overlap.
#[inline(always)]
fn warm_hashes(slots: &[u64], known: &[u64], keys: &[u64], width: usize) -> Vec<u64> {
    let hashes: Vec<u64> = keys.chunks_exact(width).map(hash_words).collect();
    if slots.len() > CACHED_SLOTS && !known.is_empty() {
        let touch = |hash: &u64| {
            let slot = slots[(hash >> 32) as usize & (slots.len() - 1)];
            let id = std::hint::select_unpredictable((slot ^ hash) >> 32 == 0, (slot as u32).saturating_sub(1), 0);
            known[id as usize * width]
        };
        std::hint::black_box(hashes.iter().map(touch).fold(0, |all, word| all ^ word));
    }
    hashes
}

#[inline(always)]
fn insert_hashed(slots: &mut [u64], known: &mut Vec<u64>, keys: &[u64], ids: &mut [u32], width: usize) {
    let (hashes, mut count) = (warm_hashes(slots, known, keys, width), (known.len() / width) as u64);
    for ((key, hash), id) in keys.chunks_exact(width).zip(hashes).zip(ids) {
        *id = probe(slots, known, key, hash).unwrap_or_else(|place| {
            count += 1;
            slots[place] = hash >> 32 << 32 | count;
            known.extend_from_slice(key);
            count as u32 - 1
        });
    }
}

#[inline(always)]
fn find_hashed(slots: &[u64], known: &[u64], keys: &[u64], ids: &mut [u32], width: usize) {
    let hashed = keys.chunks_exact(width).zip(warm_hashes(slots, known, keys, width));
    hashed.zip(ids).for_each(|((key, hash), id)| *id = probe(slots, known, key, hash).unwrap_or(ABSENT));
}

/// Has no branch on whether a key is new.
fn insert_direct(base: u64, places: &mut [u32], known: &mut Vec<u64>, keys: &[u64], ids: &mut [u32]) {
    let mut count = known.len();
    known.resize(count + keys.len(), 0);
    for (key, id) in keys.iter().zip(ids) {
        let place = &mut places[key.wrapping_sub(base) as usize];
        let is_new = *place == 0;
        known[count] = *key;
        count += usize::from(is_new);
        *place = std::hint::select_unpredictable(is_new, count as u32, *place);
        *id = *place - 1;
    }
    known.truncate(count);
}

/// Calls a function with a width that the compiler knows, when it is a common one.
macro_rules! by_width {
    ($function:ident($($argument:expr),+), $width:expr) => {
        match $width {
            1 => $function($($argument),+, 1),
            2 => $function($($argument),+, 2),
            3 => $function($($argument),+, 3),
            4 => $function($($argument),+, 4),
            width => $function($($argument),+, width),
        }
    };
}

pub(super) fn find_in_slots(slots: &[u64], known: &[u64], keys: &[u64], ids: &mut [u32], width: usize) {
    by_width!(find_hashed(slots, known, keys, ids), width);
}

impl Index {
    pub fn new(width: usize) -> Self {
        let lookup = if width == 1 { Lookup::Direct { base: 0, ids: Vec::new() } } else { Lookup::Hashed(vec![0]) };
        Self { lookup, keys: Vec::new(), count: 0, width, expected: 0, rows: 0 }
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.lookup, Lookup::Direct { .. })
    }

    pub fn bytes(&self) -> usize {
        8 * self.keys.capacity()
            + match &self.lookup {
                Lookup::Direct { ids, .. } => 4 * ids.len(),
                Lookup::Hashed(slots) => 8 * slots.len(),
            }
    }

    pub fn reserve(&mut self, keys: usize) {
        self.expected = self.count + keys;
        self.keys.reserve(keys * self.width);
    }

    /// Says how many more rows are about to come.
    pub fn announce(&mut self, rows: usize) {
        self.rows += rows as u64;
    }

    pub fn insert(&mut self, keys: &[u64], ids: &mut [u32]) {
        if self.is_direct() && !self.cover(keys) {
            self.lookup = Lookup::Hashed(vec![0]);
            let known = std::mem::take(&mut self.keys);
            self.insert(&known, &mut vec![0; known.len()]);
        }
        match &mut self.lookup {
            Lookup::Direct { base, ids: places } => insert_direct(*base, places, &mut self.keys, keys, ids),
            Lookup::Hashed(slots) => {
                grow(slots, self.expected.max(self.count + ids.len()));
                by_width!(insert_hashed(slots, &mut self.keys, keys, ids), self.width);
            }
        }
        self.count = self.keys.len() / self.width;
    }

    pub fn find(&self, keys: &[u64], ids: &mut [u32]) {
        match &self.lookup {
            Lookup::Direct { base, ids: places } => {
                let place = |key: &u64| places.get(key.wrapping_sub(*base) as usize).map_or(0, |id| *id);
                keys.iter().zip(ids).for_each(|(key, id)| *id = place(key).wrapping_sub(1));
            }
            Lookup::Hashed(slots) => find_in_slots(slots, &self.keys, keys, ids, self.width),
        }
    }

    /// Widens the array to hold these keys, unless that would make it too sparse.
    fn cover(&mut self, keys: &[u64]) -> bool {
        let Lookup::Direct { base, ids } = &mut self.lookup else { return false };
        let length = ids.len() as u64;
        let beyond = keys.iter().fold(false, |beyond, key| beyond | (key.wrapping_sub(*base) >= length));
        if !beyond {
            return true;
        }
        let held = [*base, base.wrapping_add(length).wrapping_sub(1)];
        let words = keys.iter().chain(&held[..if length > 0 { 2 } else { 0 }]).map(|word| *word as i64);
        let (least, most) = words.fold((i64::MAX, i64::MIN), |(low, high), word| (low.min(word), high.max(word)));
        let (span, limit) = (most.abs_diff(least), MOST_PLACES.min(PLACES_PER_ROW * self.rows));
        if span >= limit {
            return false;
        }
        if length == 0 || least == *base as i64 {
            *base = least as u64;
            ids.resize(span as usize + 1, 0);
            return true;
        }
        // Room to spare below, so that falling keys do not move the array again and again.
        let start = least.saturating_sub((span / 2).min(limit - span) as i64);
        let mut wider = vec![0; most.abs_diff(start) as usize + 1];
        wider[(*base as i64).abs_diff(start) as usize..][..ids.len()].copy_from_slice(ids);
        (*base, *ids) = (start as u64, wider);
        true
    }
}

fn grow(slots: &mut Vec<u64>, keys: usize) {
    let wanted = (2 * keys).next_power_of_two();
    if wanted > slots.len() {
        let length = wanted.max(slots.len() * if slots.len() < CACHED_SLOTS * 4 { 4 } else { 2 });
        let mut old = std::mem::replace(slots, vec![0; length]);
        let mut used = 0;
        for place in 0..old.len() {
            old[used] = old[place];
            used += usize::from(old[place] != 0);
        }
        for slot in &old[..used] {
            let mut place = (slot >> 32) as usize & (length - 1);
            while slots[place] != 0 {
                place = (place + 1) & (length - 1);
            }
            slots[place] = *slot;
        }
    }
}
