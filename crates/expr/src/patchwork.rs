//! Collects a result whose rows come from several arrays, as those of `CASE` and `coalesce` do.
//!
//! Which rows are null is worked out a word at a time. The first patch's values stand wherever no other's do, so a
//! `CASE` with one branch copies nothing.

use arrow::array::{Array, ArrayData, ArrayRef, BooleanArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow::compute::{interleave, nullif};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType};
use firesteel_types::Result;

use crate::Vector;

/// Puts each of `bits` at the place of the next set bit of `places`.
pub(crate) fn scatter(bits: &BooleanBuffer, places: &BooleanBuffer) -> BooleanBuffer {
    let mut spread = MutableBuffer::new_null(places.len());
    let bytes = spread.as_slice_mut();
    places.set_indices().zip(bits).for_each(|(place, bit)| bytes[place / 8] |= u8::from(bit) << (place % 8));
    BooleanBuffer::new(spread.into(), 0, places.len())
}

struct Patch {
    rows: BooleanBuffer,
    values: Vector,
    /// Whether `values` holds just these rows, rather than all.
    dense: bool,
}

impl Patch {
    fn has_all_rows(&self) -> bool {
        !self.dense && !self.values.constant
    }

    /// Each of its rows, and where in `values` that is.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        let place = |(index, row)| (row, self.values.index(if self.dense { index } else { row }));
        self.rows.set_indices().enumerate().map(place)
    }
}

/// A row that is never filled is null.
pub(crate) struct Patchwork {
    patches: Vec<Patch>,
    valid: BooleanBuffer,
}

impl Patchwork {
    pub fn new(rows: usize) -> Self {
        Self { patches: Vec::new(), valid: BooleanBuffer::new_unset(rows) }
    }

    /// The rows that have a value so far.
    pub fn valid(&self) -> &BooleanBuffer {
        &self.valid
    }

    /// Fills `rows`, which are still null, from `values`. It holds all rows of the frame or, when `dense`, just these.
    pub fn fill(&mut self, rows: &BooleanBuffer, values: Vector, dense: bool) {
        let filled = match values.array.logical_nulls().filter(|valid| valid.null_count() > 0) {
            None => rows.clone(),
            Some(_) if values.constant => return,
            Some(valid) if dense => scatter(valid.inner(), rows),
            Some(valid) => rows & valid.inner(),
        };
        self.valid = &self.valid | &filled;
        self.patches.push(Patch { rows: if dense { rows.clone() } else { filled }, values, dense });
    }

    pub fn finish(mut self, data_type: &ArrowType) -> Result<ArrayRef> {
        self.patches.retain(|patch| patch.rows.count_set_bits() > 0);
        let is_inline = |patch: &Patch| patch.values.array.to_data().buffers().len() == 1;
        let values = match (&self.patches[..], data_type, data_type.primitive_width()) {
            ([], ..) | (_, ArrowType::Null, _) => return Ok(arrow::array::new_null_array(data_type, self.valid.len())),
            ([only], ..) if only.has_all_rows() && !data_type.is_nested() => {
                return Ok(nullif(&only.values.array, &BooleanArray::new(!&self.valid, None))?);
            }
            (_, _, Some(4)) => self.values::<u32>(),
            (_, _, Some(8)) if !matches!(data_type, ArrowType::Interval(_)) => self.values::<u64>(),
            (_, ArrowType::Decimal128(..), _) => self.values::<u128>(),
            (patches, ArrowType::Utf8View, _) if patches.iter().all(is_inline) => self.values::<u128>(),
            _ => return self.interleaved(),
        };
        let data = ArrayData::builder(self.patches[0].values.array.data_type().clone()).len(self.valid.len());
        let nulls = Some(NullBuffer::new(self.valid)).filter(|valid| valid.null_count() > 0);
        // SAFETY: each value is zero or one of a valid array of this type, and no view points to a buffer.
        Ok(make_array(unsafe { data.add_buffer(values).nulls(nulls).build_unchecked() }))
    }

    fn values<T: ArrowNativeType>(&self) -> Buffer {
        let (rows, mut all) = (self.valid.len(), Vec::new());
        for patch in &self.patches {
            let data = patch.values.array.to_data();
            let values = data.buffer::<T>(0);
            if all.is_empty() && patch.has_all_rows() {
                all.extend_from_slice(&values[..rows]);
            } else if all.is_empty() && patch.values.constant {
                all.resize(rows, values[0]);
            } else {
                all.resize(rows, T::default());
                patch.places().for_each(|(row, place)| all[row] = values[place]);
            }
        }
        Buffer::from_vec(all)
    }

    fn interleaved(&self) -> Result<ArrayRef> {
        let null = arrow::array::new_null_array(self.patches[0].values.array.data_type(), 1);
        let mut arrays: Vec<&dyn Array> = self.patches.iter().map(|patch| patch.values.array.as_ref()).collect();
        let mut origins = vec![(arrays.len(), 0); self.valid.len()];
        arrays.extend((self.valid.count_set_bits() < origins.len()).then_some(null.as_ref()));
        for (index, patch) in self.patches.iter().enumerate() {
            patch.places().for_each(|(row, place)| origins[row] = (index, place));
        }
        Ok(interleave(&arrays, &origins)?)
    }
}
