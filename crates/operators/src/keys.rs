//! Numbers distinct keys, for grouping and for joins.
//!
//! Every key is packed into a fixed number of words, so that hashing and comparing never look at types. A long
//! string stands in them as the view of its one stored copy, and a nested value as such a string of bytes. Words
//! for null flags are added only when the first null comes.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ByteView, NullArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType};
use arrow::row::{RowConverter, SortField};
use firesteel_functions_aggregate::normalize;
use firesteel_types::Result;
use hashbrown::HashTable;

/// The id of a key that is not in the table.
pub(crate) const ABSENT: u32 = u32::MAX;

const INLINE_BYTES: u32 = 12;
const STRING_BLOCK_BYTES: usize = 1 << 30;
/// Rows packed at a time, so that their words stay in the nearest cache.
const STRIP_ROWS: usize = 1024;

/// One copy of each string that is too long for a view.
#[derive(Default)]
struct Strings {
    views: HashTable<(u64, u128)>,
    blocks: Vec<Vec<u8>>,
}

impl Strings {
    fn hash(text: &[u8]) -> u64 {
        foldhash::fast::FixedState::default().hash_one(text)
    }

    fn find(&self, text: &[u8], hash: u64) -> Option<u128> {
        let same = |(known, view): &(u64, u128)| {
            let view = ByteView::from(*view);
            *known == hash
                && &self.blocks[view.buffer_index as usize][view.offset as usize..][..view.length as usize] == text
        };
        self.views.find(hash, same).map(|(_, view)| *view)
    }

    fn intern(&mut self, text: &[u8]) -> u128 {
        let hash = Self::hash(text);
        self.find(text, hash).unwrap_or_else(|| {
            if self.blocks.last().is_none_or(|block| block.len() + text.len() > STRING_BLOCK_BYTES) {
                self.blocks.push(Vec::new());
            }
            let index = self.blocks.len() - 1;
            let view = arrow::array::make_view(text, index as u32, self.blocks[index].len() as u32);
            self.blocks[index].extend_from_slice(text);
            self.views.insert_unique(hash, (hash, view), |(hash, _)| *hash);
            view
        })
    }
}

/// Where one column lies in a packed key.
struct Part {
    data_type: ArrowType,
    bits: usize,
    word: usize,
    shift: usize,
    nested: Option<RowConverter>,
}

impl Part {
    fn is_view(&self) -> bool {
        self.nested.is_some() || matches!(self.data_type, ArrowType::Utf8View | ArrowType::BinaryView)
    }

    fn pack(
        &self,
        column: &ArrayRef,
        keys: &mut [u64],
        width: usize,
        long: &mut dyn FnMut(&[u8]) -> u128,
    ) -> Result<()> {
        let keys = keys.chunks_exact_mut(width);
        let wide = |(key, value): (&mut [u64], u128)| {
            key[self.word..self.word + 2].copy_from_slice(&[value as u64, (value >> 64) as u64]);
        };
        if self.is_view() {
            let views = match &self.nested {
                Some(converter) => {
                    BinaryViewArray::from_iter_values(&converter.convert_columns(std::slice::from_ref(column))?)
                }
                None => column
                    .as_string_view_opt()
                    .map_or_else(|| column.as_binary_view().clone(), |text| text.clone().to_binary_view()),
            };
            let canonical = |(row, view): (usize, &u128)| match *view as u32 <= INLINE_BYTES {
                true => *view,
                false => long(views.value(row)),
            };
            keys.zip(views.views().iter().enumerate().map(canonical)).for_each(wide);
            return Ok(());
        }
        let narrow = |(key, value): (&mut [u64], u64)| key[self.word] |= value << self.shift;
        let data = column.to_data();
        match self.bits {
            0 => {}
            1 => keys.zip(column.as_boolean().values().iter().map(u64::from)).for_each(narrow),
            8 => keys.zip(data.buffer::<u8>(0).iter().map(|value| u64::from(*value))).for_each(narrow),
            16 => keys.zip(data.buffer::<u16>(0).iter().map(|value| u64::from(*value))).for_each(narrow),
            32 => keys.zip(data.buffer::<u32>(0).iter().map(|value| u64::from(*value))).for_each(narrow),
            64 => keys.zip(data.buffer::<u64>(0).iter().copied()).for_each(narrow),
            _ => {
                let halves = data.buffers()[0].typed_data::<u64>()[2 * data.offset()..].chunks_exact(2);
                keys.zip(halves).for_each(|(key, value)| key[self.word..self.word + 2].copy_from_slice(value));
            }
        }
        Ok(())
    }

    fn clear(&self, key: &mut [u64]) {
        match self.bits {
            0 => {}
            128 => key[self.word..self.word + 2].fill(0),
            bits => key[self.word] &= !(u64::MAX >> (64 - bits) << self.shift),
        }
    }

    fn unpack(&self, keys: &[u64], width: usize, nulls: Option<NullBuffer>, blocks: &[Buffer]) -> Result<ArrayRef> {
        fn buffer<T: ArrowNativeType>(values: impl Iterator<Item = T>) -> Buffer {
            Buffer::from_vec(values.collect())
        }
        let (count, keys) = (keys.len() / width, keys.chunks_exact(width));
        let narrow = keys.clone().map(|key| key[self.word] >> self.shift);
        let values = match self.bits {
            0 => return Ok(Arc::new(NullArray::new(count))),
            1 => return Ok(Arc::new(BooleanArray::new(narrow.map(|value| value & 1 == 1).collect(), nulls))),
            8 => buffer(narrow.map(|value| value as u8)),
            16 => buffer(narrow.map(|value| value as u16)),
            32 => buffer(narrow.map(|value| value as u32)),
            64 => buffer(narrow),
            _ => buffer(keys.map(|key| u128::from(key[self.word]) | u128::from(key[self.word + 1]) << 64)),
        };
        let stored = if self.nested.is_some() { ArrowType::BinaryView } else { self.data_type.clone() };
        let blocks = blocks.iter().filter(|_| self.is_view()).cloned();
        let data = ArrayData::builder(stored).len(count).add_buffer(values).add_buffers(blocks).nulls(nulls);
        // SAFETY: the values are those of valid arrays of this type, and each long view was made for these blocks.
        let array = make_array(unsafe { data.build_unchecked() });
        let Some(converter) = &self.nested else { return Ok(array) };
        let (parser, encoded) = (converter.parser(), array.as_binary_view());
        Ok(converter.convert_rows((0..count).map(|row| parser.parse(encoded.value(row))))?.swap_remove(0))
    }
}

struct Layout {
    parts: Vec<Part>,
    value_words: usize,
    /// With the words for null flags, if there are any.
    width: usize,
}

impl Layout {
    fn pack(
        &self,
        columns: &[ArrayRef],
        rows: usize,
        keys: &mut Vec<u64>,
        long: &mut dyn FnMut(&[u8]) -> u128,
    ) -> Result<()> {
        keys.clear();
        keys.resize(rows * self.width, 0);
        for (index, (part, column)) in self.parts.iter().zip(columns).enumerate() {
            part.pack(&normalize(column)?, keys, self.width, long)?;
            if let Some(valid) = column.nulls().filter(|_| part.nested.is_none() && self.width > self.value_words) {
                for row in (!valid.inner()).set_indices() {
                    let key = &mut keys[row * self.width..][..self.width];
                    part.clear(key);
                    key[self.value_words + index / 64] |= 1 << (index % 64);
                }
            }
        }
        Ok(())
    }

    /// The columns with nulls that only a flag can tell from values.
    fn nulls<'a>(&'a self, columns: &'a [ArrayRef]) -> impl Iterator<Item = &'a NullBuffer> {
        let flat = columns.iter().zip(&self.parts).filter(|(_, part)| part.nested.is_none());
        flat.filter_map(|(column, _)| column.nulls()).filter(|valid| valid.null_count() > 0)
    }
}

/// Open addressing. A slot holds the high half of a key's hash and its id plus one, or 0.
struct Slots {
    slots: Vec<u64>,
    keys: Vec<u64>,
    count: usize,
}

#[inline(always)]
fn hash_words(key: &[u64]) -> u64 {
    key.iter().fold(0x243F_6A88_85A3_08D3, |hash, word| {
        let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
        product as u64 ^ (product >> 64) as u64
    })
}

impl Slots {
    /// The key's id, or else the free slot where it belongs.
    #[inline(always)]
    fn probe(&self, key: &[u64], hash: u64) -> Result<u32, usize> {
        let mask = self.slots.len() - 1;
        let mut place = (hash >> 32) as usize & mask;
        loop {
            let slot = self.slots[place];
            if slot == 0 {
                return Err(place);
            }
            let id = slot as u32 - 1;
            if (slot ^ hash) >> 32 == 0 && self.keys[id as usize * key.len()..][..key.len()] == *key {
                return Ok(id);
            }
            place = (place + 1) & mask;
        }
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (2 * (self.count + more)).next_power_of_two();
        if wanted > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![0; wanted.max(self.count.next_power_of_two() * 4)]);
            let mask = self.slots.len() - 1;
            for slot in old.into_iter().filter(|slot| *slot != 0) {
                let mut place = (slot >> 32) as usize & mask;
                while self.slots[place] != 0 {
                    place = (place + 1) & mask;
                }
                self.slots[place] = slot;
            }
        }
    }

    /// Touches each key's first slot in a loop with no branch, so that the cache misses overlap.
    #[inline(always)]
    fn warm(&self, keys: &[u64], width: usize) {
        if self.slots.len() > 1 << 15 {
            let slot = |key| self.slots[(hash_words(key) >> 32) as usize & (self.slots.len() - 1)];
            std::hint::black_box(keys.chunks_exact(width).map(slot).fold(0, |all, slot| all ^ slot));
        }
    }

    #[inline(always)]
    fn insert(&mut self, keys: &[u64], ids: &mut [u32], width: usize) {
        self.warm(keys, width);
        for (key, id) in keys.chunks_exact(width).zip(ids) {
            let hash = hash_words(key);
            *id = self.probe(key, hash).unwrap_or_else(|place| {
                self.count += 1;
                self.slots[place] = hash >> 32 << 32 | self.count as u64;
                self.keys.extend_from_slice(key);
                self.count as u32 - 1
            });
        }
    }

    #[inline(always)]
    fn find(&self, keys: &[u64], ids: &mut [u32], width: usize) {
        self.warm(keys, width);
        keys.chunks_exact(width)
            .zip(ids)
            .for_each(|(key, id)| *id = self.probe(key, hash_words(key)).unwrap_or(ABSENT));
    }
}

/// Calls a method with a width that the compiler knows, when it is a common one.
macro_rules! by_width {
    ($slots:expr, $method:ident($($argument:expr),+), $width:expr) => {
        match $width {
            1 => $slots.$method($($argument),+, 1),
            2 => $slots.$method($($argument),+, 2),
            3 => $slots.$method($($argument),+, 3),
            4 => $slots.$method($($argument),+, 4),
            width => $slots.$method($($argument),+, width),
        }
    };
}

/// Ids count up from 0 in the order that keys first come. Nulls are equal, and so are NaNs and zeros.
pub struct KeyTable {
    layout: Layout,
    strings: Strings,
    slots: Slots,
}

fn strips(columns: &[ArrayRef], rows: usize) -> impl Iterator<Item = Vec<ArrayRef>> {
    let strip = move |start| columns.iter().map(|column| column.slice(start, STRIP_ROWS.min(rows - start))).collect();
    (0..rows).step_by(STRIP_ROWS).map(strip)
}

impl KeyTable {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a ArrowType>) -> Result<Self> {
        let (mut parts, mut end) = (Vec::new(), 0usize);
        for data_type in types {
            let nested = data_type.is_nested().then(|| RowConverter::new(vec![SortField::new(data_type.clone())]));
            let bits = match data_type {
                ArrowType::Null => 0,
                ArrowType::Boolean => 1,
                other => other.primitive_width().map_or(128, |bytes| 8 * bytes),
            };
            let start = if bits == 0 { 0 } else { end.next_multiple_of(bits.min(64)) };
            end = end.max(start + bits);
            parts.push(Part {
                data_type: data_type.clone(),
                bits,
                word: start / 64,
                shift: start % 64,
                nested: nested.transpose()?,
            });
        }
        let width = end.div_ceil(64).max(1);
        let slots = Slots { slots: vec![0; 16], keys: Vec::new(), count: 0 };
        Ok(Self { layout: Layout { parts, value_words: width, width }, strings: Strings::default(), slots })
    }

    pub fn count(&self) -> usize {
        self.slots.count
    }

    pub fn bytes(&self) -> usize {
        let strings = self.strings.blocks.iter().map(Vec::capacity).sum::<usize>() + 33 * self.strings.views.capacity();
        8 * (self.slots.slots.len() + self.slots.keys.capacity()) + strings
    }

    pub fn reserve(&mut self, keys: usize) {
        self.slots.reserve(keys);
        self.slots.keys.reserve(keys * self.layout.width);
    }

    /// Sets `ids` to each row's id, giving new keys new ones.
    pub fn intern(&mut self, columns: &[ArrayRef], rows: usize, ids: &mut Vec<u32>) -> Result<()> {
        if self.layout.width == self.layout.value_words && self.layout.nulls(columns).next().is_some() {
            self.add_null_flags();
        }
        ids.resize(rows, 0);
        let mut keys = Vec::new();
        for (strip, ids) in strips(columns, rows).zip(ids.chunks_mut(STRIP_ROWS)) {
            self.layout.pack(&strip, ids.len(), &mut keys, &mut |text| self.strings.intern(text))?;
            self.slots.reserve(ids.len());
            by_width!(self.slots, insert(&keys, ids), self.layout.width);
        }
        Ok(())
    }

    /// Each row's id, or [`ABSENT`].
    pub(crate) fn find(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let (mut ids, mut keys) = (vec![0; rows], Vec::new());
        let mut long = |text: &[u8]| self.strings.find(text, Strings::hash(text)).unwrap_or(u128::MAX);
        for (strip, ids) in strips(columns, rows).zip(ids.chunks_mut(STRIP_ROWS)) {
            self.layout.pack(&strip, ids.len(), &mut keys, &mut long)?;
            by_width!(self.slots, find(&keys, ids), self.layout.width);
        }
        if self.layout.width == self.layout.value_words {
            self.layout.nulls(columns).for_each(|valid| forget_nulls(&mut ids, valid));
        }
        Ok(ids)
    }

    fn add_null_flags(&mut self) {
        let (old, flags) = (self.layout.width, self.layout.parts.len().div_ceil(64));
        let padded =
            self.slots.keys.chunks_exact(old).flat_map(|key| key.iter().copied().chain(std::iter::repeat_n(0, flags)));
        let (keys, mut ids): (Vec<u64>, _) = (padded.collect(), vec![0; self.count()]);
        self.layout.width += flags;
        self.slots = Slots { slots: vec![0; self.slots.slots.len()], keys: Vec::new(), count: 0 };
        self.slots.insert(&keys, &mut ids, self.layout.width);
    }

    /// The keys, in the order of their ids.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let (Layout { parts, value_words, width }, keys) = (self.layout, self.slots.keys);
        let blocks: Vec<Buffer> = self.strings.blocks.into_iter().map(Buffer::from_vec).collect();
        let column = |(index, part): (usize, &Part)| {
            let is_valid = |id: usize| keys[id * width + value_words + index / 64] >> (index % 64) & 1 == 0;
            let nulls = (width > value_words).then(|| BooleanBuffer::collect_bool(self.slots.count, is_valid).into());
            part.unpack(&keys, width, nulls, &blocks)
        };
        parts.iter().enumerate().map(column).collect()
    }
}

pub(crate) fn forget_nulls(ids: &mut [u32], valid: &NullBuffer) {
    (!valid.inner()).set_indices().for_each(|row| ids[row] = ABSENT);
}
