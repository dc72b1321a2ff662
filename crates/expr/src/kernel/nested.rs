//! Takes arrays, maps and structs apart without exposing the values that hide under a null or outside a slice.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{nullif, take};
use firesteel_types::arrow::{list_array, map_array};
use firesteel_types::{Result, internal};

/// The array, null also where `nulls` says so.
pub fn with_nulls(array: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    match nulls.filter(|nulls| nulls.null_count() > 0 && !array.data_type().is_null()) {
        Some(nulls) => Ok(nullif(array, &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(array.clone()),
    }
}

/// A struct's field, null where the struct is.
pub fn field_of(structs: &StructArray, ordinal: usize) -> Result<ArrayRef> {
    with_nulls(structs.column(ordinal), structs.nulls())
}

/// Arrays or maps whose items are exactly those of the rows that are not null.
#[derive(Clone)]
pub struct Lists {
    pub offsets: OffsetBuffer<i32>,
    pub nulls: Option<NullBuffer>,
    /// The elements, or a map's keys.
    pub items: ArrayRef,
    /// A map's values; the elements again for an array.
    pub values: ArrayRef,
}

impl Lists {
    pub fn of(array: &dyn Array) -> Result<Self> {
        let (offsets, items, values) = match (array.as_list_opt::<i32>(), array.as_map_opt()) {
            (Some(list), _) => (list.offsets(), list.values(), None),
            (_, Some(map)) => (map.offsets(), map.keys(), Some(map.values())),
            _ => return Err(internal!("An array of {} was read as lists.", array.data_type())),
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        let is_null = |row: usize| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let visible = |row: usize| offsets[row] as u32..offsets[row + usize::from(!is_null(row))] as u32;
        let (first, last) = (offsets[0], offsets[array.len()]);
        let (offsets, kept) = match nulls.is_none() && first == 0 {
            true => (offsets.clone(), None),
            false => {
                let compact = OffsetBuffer::from_lengths((0..array.len()).map(|row| visible(row).len()));
                let hides_items = compact[array.len()] != last - first;
                (compact, hides_items.then(|| UInt32Array::from_iter_values((0..array.len()).flat_map(visible))))
            }
        };
        let compact = |child: &ArrayRef| match &kept {
            Some(kept) => take(child, kept, None),
            None => Ok(child.slice(first as usize, (last - first) as usize)),
        };
        let items = compact(items)?;
        let values = values.map_or(Ok(items.clone()), compact)?;
        Ok(Self { offsets, nulls, items, values })
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Arrays of the same lengths with other elements.
    pub fn with_elements(&self, elements: ArrayRef) -> Result<ArrayRef> {
        list_array(self.offsets.clone(), elements, self.nulls.clone())
    }

    /// Maps of the same sizes with other entries.
    pub fn with_entries(&self, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
        map_array(self.offsets.clone(), keys, values, self.nulls.clone())
    }
}
