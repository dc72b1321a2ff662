//! Numbers distinct keys, for grouping and for joins. Words for null flags are added only when the first null comes.

mod frozen;
mod index;
mod layout;

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType as ArrowType;
use firesteel_types::Result;

pub(crate) use frozen::FrozenKeys;
use index::Index;
use layout::{Layout, Part, Strings};

/// The id of a key that is not in the table.
pub(crate) const ABSENT: u32 = u32::MAX;

/// Rows packed at a time, so that their words stay in the nearest cache.
const STRIP_ROWS: usize = 1024;

/// Ids count up from 0 in the order that keys first come. Nulls are equal, and so are NaNs and zeros.
pub struct KeyTable {
    layout: Layout,
    strings: Strings,
    index: Index,
}

fn strips(columns: &[ArrayRef], rows: usize) -> impl Iterator<Item = Vec<ArrayRef>> {
    let strip = move |start| columns.iter().map(|column| column.slice(start, STRIP_ROWS.min(rows - start))).collect();
    (0..rows).step_by(STRIP_ROWS).map(strip)
}

impl KeyTable {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a ArrowType>) -> Result<Self> {
        let layout = Layout::new(types)?;
        Ok(Self { index: Index::new(layout.width), layout, strings: Strings::default() })
    }

    pub fn count(&self) -> usize {
        self.index.count
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.strings.bytes()
    }

    /// Whether keys are found with no hashing.
    pub(crate) fn is_direct(&self) -> bool {
        self.index.is_direct()
    }

    pub fn reserve(&mut self, keys: usize) {
        self.index.reserve(keys);
    }

    /// Sets `ids` to each row's id, giving new keys new ones.
    pub fn intern(&mut self, columns: &[ArrayRef], rows: usize, ids: &mut Vec<u32>) -> Result<()> {
        if self.layout.width == self.layout.value_words && self.layout.nulls(columns).next().is_some() {
            self.add_null_flags();
        }
        ids.resize(rows, 0);
        self.index.announce(rows);
        let mut keys = Vec::new();
        for (strip, ids) in strips(columns, rows).zip(ids.chunks_mut(STRIP_ROWS)) {
            self.layout.pack(&strip, ids.len(), &mut keys, &mut |text| self.strings.intern(text))?;
            self.index.insert(&keys, ids);
        }
        Ok(())
    }

    /// Each row's id, or [`ABSENT`].
    pub(crate) fn find(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let (mut ids, mut keys) = (vec![0; rows], Vec::new());
        let mut long = |text: &[u8]| self.strings.find(text, Strings::hash(text)).unwrap_or(u128::MAX);
        for (strip, ids) in strips(columns, rows).zip(ids.chunks_mut(STRIP_ROWS)) {
            self.layout.pack(&strip, ids.len(), &mut keys, &mut long)?;
            self.index.find(&keys, ids);
        }
        if self.layout.width == self.layout.value_words {
            self.layout.nulls(columns).for_each(|valid| forget_nulls(&mut ids, valid));
        }
        Ok(ids)
    }

    fn add_null_flags(&mut self) {
        let (old, flags) = (self.layout.width, self.layout.parts.len().div_ceil(64));
        let padded =
            self.index.keys.chunks_exact(old).flat_map(|key| key.iter().copied().chain(std::iter::repeat_n(0, flags)));
        let (keys, mut ids): (Vec<u64>, _) = (padded.collect(), vec![0; self.count()]);
        self.layout.width += flags;
        self.index = Index::new(self.layout.width);
        self.index.insert(&keys, &mut ids);
    }

    /// The keys, in the order of their ids.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let (Layout { parts, value_words, width }, keys) = (self.layout, self.index.keys);
        let blocks: Vec<Buffer> = self.strings.blocks.into_iter().map(Buffer::from_vec).collect();
        let column = |(index, part): (usize, &Part)| {
            let is_valid = |id: usize| keys[id * width + value_words + index / 64] >> (index % 64) & 1 == 0;
            let nulls = (width > value_words).then(|| BooleanBuffer::collect_bool(self.index.count, is_valid).into());
            part.unpack(&keys, width, nulls, &blocks)
        };
        parts.iter().enumerate().map(column).collect()
    }
}

pub(crate) fn forget_nulls(ids: &mut [u32], valid: &NullBuffer) {
    (!valid.inner()).set_indices().for_each(|row| ids[row] = ABSENT);
}
