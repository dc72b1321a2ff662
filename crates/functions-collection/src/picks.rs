//! Reads arrays row by row, and builds new ones by choosing items.

use std::ops::Range;

use arrow::array::{NullBufferBuilder, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use firesteel_expr::kernel::Lists;
use firesteel_expr::prelude::*;
use firesteel_types::arrow::{list_array, map_array};

/// The most items that the arrays of one batch may hold together.
pub(crate) const MAX_ITEMS: usize = i32::MAX as usize / 4;

/// An argument of arrays or maps. A constant one is not repeated for each row.
pub(crate) struct Operand {
    pub lists: Lists,
    constant: bool,
    /// Where its items start among those that [`pool`] joins.
    base: usize,
}

impl Operand {
    pub fn new(vector: &Vector) -> Result<Self> {
        Ok(Self { lists: Lists::of(&vector.array)?, constant: vector.constant, base: 0 })
    }

    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        let range = self.lists.range(if self.constant { 0 } else { row });
        self.base + range.start..self.base + range.end
    }
}

/// The items of several arguments in one array, which their ranges then point into.
pub(crate) fn pool(vectors: &[Vector]) -> Result<(Vec<Operand>, ArrayRef)> {
    let mut operands = vectors.iter().map(Operand::new).collect::<Result<Vec<_>>>()?;
    for next in 1..operands.len() {
        operands[next].base = operands[next - 1].base + operands[next - 1].lists.items.len();
    }
    let items = join(operands.iter().map(|operand| &operand.lists.items))?;
    Ok((operands, items))
}

pub(crate) fn join<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<ArrayRef> {
    Ok(concat(&arrays.into_iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

pub(crate) fn too_many() -> Error {
    error!(Runtime, "COLLECTION_SIZE_LIMIT_EXCEEDED.FUNCTION", "Arrays of over {MAX_ITEMS} elements cannot be made.")
}

/// The positions of the chosen items.
pub(crate) struct Picks {
    pub positions: Vec<u32>,
    /// Those among `positions` that stand for a null.
    gaps: Vec<usize>,
}

impl Picks {
    #[inline]
    pub fn push(&mut self, position: usize) {
        self.positions.push(position as u32);
    }

    #[inline]
    pub fn extend(&mut self, positions: impl IntoIterator<Item = usize>) {
        self.positions.extend(positions.into_iter().map(|position| position as u32));
    }

    #[inline]
    pub fn push_or_null(&mut self, position: Option<usize>) {
        if position.is_none() {
            self.gaps.push(self.positions.len());
        }
        self.push(position.unwrap_or(0));
    }

    /// Fails rather than grow past the limit.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        if self.positions.len().saturating_add(more) > MAX_ITEMS { Err(too_many()) } else { Ok(()) }
    }

    fn finish(self) -> UInt32Array {
        let mut valid = NullBufferBuilder::new(self.positions.len());
        valid.append_n_non_nulls(self.positions.len());
        self.gaps.iter().for_each(|gap| valid.set_bit(*gap, false));
        UInt32Array::new(self.positions.into(), valid.finish())
    }
}

/// For each row, a run of chosen items.
pub(crate) struct Choice {
    pub offsets: OffsetBuffer<i32>,
    pub positions: UInt32Array,
    pub nulls: Option<NullBuffer>,
}

impl Choice {
    /// `choose` is called for each row that is not among `nulls`.
    pub fn of(
        rows: usize,
        nulls: Option<NullBuffer>,
        mut choose: impl FnMut(usize, &mut Picks) -> Result<()>,
    ) -> Result<Self> {
        let mut picks = Picks { positions: Vec::with_capacity(rows), gaps: Vec::new() };
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                choose(row, &mut picks)?;
                picks.reserve(0)?;
            }
            offsets.push(picks.positions.len() as i32);
        }
        Ok(Self { offsets: OffsetBuffer::new(offsets.into()), positions: picks.finish(), nulls })
    }

    pub fn gather(&self, items: &ArrayRef) -> Result<ArrayRef> {
        gather(items, &self.positions)
    }

    pub fn arrays(self, items: &ArrayRef) -> Result<ArrayRef> {
        let elements = self.gather(items)?;
        list_array(self.offsets, elements, self.nulls)
    }

    pub fn maps(self, keys: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
        let (keys, values) = (self.gather(keys)?, self.gather(values)?);
        map_array(self.offsets, keys, values, self.nulls)
    }
}

pub(crate) fn gather(items: &ArrayRef, positions: &UInt32Array) -> Result<ArrayRef> {
    match items.is_empty() {
        true => Ok(arrow::array::new_null_array(items.data_type(), positions.len())),
        false => Ok(take(items, positions, None)?),
    }
}

/// One item, or null, for each row that is not among `nulls`.
pub(crate) fn pick_one(
    items: &ArrayRef,
    rows: usize,
    nulls: Option<NullBuffer>,
    mut choose: impl FnMut(usize) -> Result<Option<usize>>,
) -> Result<ArrayRef> {
    let mut picks = Picks { positions: Vec::with_capacity(rows), gaps: Vec::new() };
    for row in 0..rows {
        picks.push_or_null(if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { None } else { choose(row)? });
    }
    gather(items, &picks.finish())
}

/// Whether each item is null, for arrays of any type.
pub(crate) fn null_test(items: &ArrayRef) -> impl Fn(usize) -> bool + use<> {
    let nulls = items.logical_nulls();
    move |position| nulls.as_ref().is_some_and(|nulls| nulls.is_null(position))
}
