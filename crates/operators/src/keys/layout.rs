//! Packs keys into a fixed number of words, so that hashing and comparing never look at types.
//!
//! A long string stands in them as the view of its one stored copy, and a nested value as such a string of bytes.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ByteView, NullArray, make_array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType};
use arrow::row::{RowConverter, SortField};
use firesteel_functions_aggregate::normalize;
use firesteel_types::Result;
use hashbrown::HashTable;

const INLINE_BYTES: u32 = 12;
const RECENT_VIEWS: usize = 128;
const STRING_BLOCK_BYTES: usize = 1 << 30;

/// One copy of each string that is too long for a view.
#[derive(Default)]
pub(super) struct Strings {
    views: HashTable<(u64, u128)>,
    pub blocks: Vec<Vec<u8>>,
}

impl Strings {
    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(Vec::capacity).sum::<usize>() + 33 * self.views.capacity()
    }

    pub fn hash(text: &[u8]) -> u64 {
        foldhash::fast::FixedState::default().hash_one(text)
    }

    pub fn find(&self, text: &[u8], hash: u64) -> Option<u128> {
        let same = |(known, view): &(u64, u128)| {
            let view = ByteView::from(*view);
            *known == hash
                && &self.blocks[view.buffer_index as usize][view.offset as usize..][..view.length as usize] == text
        };
        self.views.find(hash, same).map(|(_, view)| *view)
    }

    pub fn intern(&mut self, text: &[u8]) -> u128 {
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
pub(super) struct Part {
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
            // Rows that came from a dictionary or a join repeat the very same view, which is looked up once.
            let mut recent = vec![(0, 0); if views.data_buffers().is_empty() { 0 } else { RECENT_VIEWS }];
            let canonical = |(row, view): (usize, &u128)| {
                if *view as u32 <= INLINE_BYTES {
                    return *view;
                }
                let mixed = ((view >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56;
                let known = &mut recent[mixed as usize % RECENT_VIEWS];
                if known.0 != *view {
                    *known = (*view, long(views.value(row)));
                }
                known.1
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

    pub fn unpack(&self, keys: &[u64], width: usize, nulls: Option<NullBuffer>, blocks: &[Buffer]) -> Result<ArrayRef> {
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

pub(super) struct Layout {
    pub parts: Vec<Part>,
    pub value_words: usize,
    /// With the words for null flags, if there are any.
    pub width: usize,
}

impl Layout {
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
        Ok(Self { parts, value_words: width, width })
    }

    pub fn pack(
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
    pub fn nulls<'a>(&'a self, columns: &'a [ArrayRef]) -> impl Iterator<Item = &'a NullBuffer> {
        let flat = columns.iter().zip(&self.parts).filter(|(_, part)| part.nested.is_none());
        flat.filter_map(|(column, _)| column.nulls()).filter(|valid| valid.null_count() > 0)
    }
}
