//! A column of vectors, read and written in place.
//!
//! Dense rows of one size are a matrix by rows as they stand, and sparse rows are compressed sparse rows. So
//! algorithms work on cached batches, with no form of their own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int8Array, Int32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{Float64Type, Int8Type, Int32Type};
use firesteel_types::Result;
use firesteel_types::arrow::{list_array, struct_array};

use crate::{bad_input, wide};

const SPARSE: i8 = 0;
const DENSE: i8 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub size: usize,
    /// Rising. Nothing for a dense row.
    pub indices: Option<&'a [i32]>,
    pub values: &'a [f64],
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn dense(values: &'a [f64]) -> Self {
        Self { size: values.len(), indices: None, values }
    }

    /// The stored values with their indices. Some may be zero.
    #[inline(always)]
    pub fn entries(self) -> impl Iterator<Item = (usize, f64)> + Clone + 'a {
        let index = move |place: usize| self.indices.map_or(place, |indices| indices[place] as usize);
        self.values.iter().enumerate().map(move |(place, value)| (index(place), *value))
    }

    #[inline(always)]
    pub fn nonzero(self) -> impl Iterator<Item = (usize, f64)> + Clone + 'a {
        self.entries().filter(|(_, value)| *value != 0.0)
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> f64 {
        match self.indices {
            None => self.values[index],
            Some(indices) => indices.binary_search(&(index as i32)).map_or(0.0, |place| self.values[place]),
        }
    }

    #[inline(always)]
    pub fn dot(self, dense: &[f64]) -> f64 {
        match self.indices {
            None => wide::dot(self.values, dense),
            Some(indices) => indices.iter().zip(self.values).map(|(index, value)| dense[*index as usize] * value).sum(),
        }
    }

    /// `sum += factor * self`
    #[inline(always)]
    pub fn add_to(self, sum: &mut [f64], factor: f64) {
        match self.indices {
            None => wide::add_scaled(sum, factor, self.values),
            Some(indices) => {
                indices.iter().zip(self.values).for_each(|(at, value)| sum[*at as usize] += factor * value)
            }
        }
    }

    #[inline(always)]
    pub fn squared_norm(self) -> f64 {
        wide::dot(self.values, self.values)
    }

    /// With its zeros.
    pub fn append_to(self, values: &mut Vec<f64>) {
        if self.indices.is_none() {
            return values.extend_from_slice(self.values);
        }
        let start = values.len();
        values.resize(start + self.size, 0.0);
        self.entries().for_each(|(index, value)| values[start + index] = value);
    }

    pub fn to_dense(self) -> Vec<f64> {
        let mut values = Vec::with_capacity(self.size);
        self.append_to(&mut values);
        values
    }
}

pub fn expect_size(found: usize, expected: usize) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(bad_input!("The vectors differ in size: one has {found} values, where {expected} are expected.")),
    }
}

#[derive(Clone, Copy)]
pub struct Vectors<'a> {
    kinds: &'a [i8],
    sizes: &'a [i32],
    index_offsets: &'a [i32],
    indices: &'a [i32],
    offsets: &'a [i32],
    values: &'a [f64],
}

impl<'a> Vectors<'a> {
    /// Refuses a null.
    pub fn of(array: &'a dyn Array) -> Result<Self> {
        if array.null_count() > 0 {
            return Err(bad_input!("A vector is null. Drop such rows, or fill them in."));
        }
        Self::or_null(array)
    }

    /// A null's row must not be read.
    pub fn or_null(array: &'a dyn Array) -> Result<Self> {
        let parts = array.as_struct().columns();
        let (indices, values) = (parts[2].as_list::<i32>(), parts[3].as_list::<i32>());
        let vectors = Self {
            kinds: parts[0].as_primitive::<Int8Type>().values(),
            sizes: parts[1].as_primitive::<Int32Type>().values(),
            index_offsets: indices.offsets(),
            indices: indices.values().as_primitive::<Int32Type>().values(),
            offsets: values.offsets(),
            values: values.values().as_primitive::<Float64Type>().values(),
        };
        let is_sound = |row: usize| {
            let Row { indices: Some(indices), values, .. } = vectors.row(row) else { return true };
            let (first, last) = (*indices.first().unwrap_or(&0), *indices.last().unwrap_or(&-1));
            let rises = indices.windows(2).fold(true, |rises, pair| rises & (pair[0] < pair[1]));
            indices.len() == values.len() && first >= 0 && last < vectors.sizes[row] && rises
        };
        if !vectors.are_dense() && !(0..array.len()).all(|row| array.is_null(row) || is_sound(row)) {
            return Err(bad_input!("A sparse vector's indices must rise, stay below its size, and match its values."));
        }
        Ok(vectors)
    }

    /// Refuses a null, and any other size.
    pub fn sized(array: &'a dyn Array, size: usize) -> Result<Self> {
        let vectors = Self::of(array)?;
        if vectors.matrix(size).is_none() {
            vectors.rows().try_for_each(|row| expect_size(row.size, size))?;
        }
        Ok(vectors)
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    fn are_dense(&self) -> bool {
        self.kinds.iter().fold(true, |dense, kind| dense & (*kind != SPARSE))
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> Row<'a> {
        let values = &self.values[self.offsets[row] as usize..self.offsets[row + 1] as usize];
        if self.kinds[row] != SPARSE {
            return Row::dense(values);
        }
        let indices = &self.indices[self.index_offsets[row] as usize..self.index_offsets[row + 1] as usize];
        Row { size: self.sizes[row] as usize, indices: Some(indices), values }
    }

    #[inline(always)]
    pub fn rows(self) -> impl ExactSizeIterator<Item = Row<'a>> + Clone {
        (0..self.len()).map(
            #[inline(always)]
            move |row| self.row(row),
        )
    }

    #[must_use]
    pub fn slice(&self, start: usize, end: usize) -> Self {
        Self {
            kinds: &self.kinds[start..end],
            sizes: &self.sizes[start..end],
            index_offsets: &self.index_offsets[start..=end],
            offsets: &self.offsets[start..=end],
            ..*self
        }
    }

    /// Runs of at most this many rows, each with the number of its first.
    pub fn chunks(self, rows: usize) -> impl Iterator<Item = (usize, Self)> {
        (0..self.len()).step_by(rows.max(1)).map(move |at| (at, self.slice(at, self.len().min(at + rows.max(1)))))
    }

    /// The stored values of all rows.
    pub fn values(&self) -> &'a [f64] {
        &self.values[self.offsets[0] as usize..self.offsets[self.len()] as usize]
    }

    /// The values by rows, if all rows are dense and of this size.
    pub fn matrix(&self, size: usize) -> Option<&'a [f64]> {
        let even = self.offsets.windows(2).fold(true, |even, ends| even & ((ends[1] - ends[0]) as usize == size));
        (even && self.are_dense()).then(|| self.values())
    }

    /// The values by rows, which are all of this size. Sparse rows are spread out in `room`.
    pub fn spread<'b>(&self, size: usize, room: &'b mut Vec<f64>) -> &'b [f64]
    where
        'a: 'b,
    {
        self.matrix(size).unwrap_or_else(|| {
            room.clear();
            self.rows().for_each(|row| row.append_to(room));
            room
        })
    }
}

/// A row is written to `values`, and to `indices` if it is sparse, and then ended.
#[derive(Default)]
pub struct VectorsBuilder {
    pub indices: Vec<i32>,
    pub values: Vec<f64>,
    /// Nothing for a dense row.
    sizes: Vec<Option<i32>>,
    /// Where each row's indices and values end.
    ends: Vec<(usize, usize)>,
}

impl VectorsBuilder {
    #[inline]
    pub fn push(&mut self, index: usize, value: f64) {
        self.indices.push(index as i32);
        self.values.push(value);
    }

    fn end(&mut self, size: Option<i32>) {
        self.sizes.push(size);
        self.ends.push((self.indices.len(), self.values.len()));
    }

    pub fn end_dense(&mut self) {
        self.end(None);
    }

    pub fn end_sparse(&mut self, size: usize) {
        self.end(Some(size as i32));
    }

    /// Ends a row that was pushed as a sparse one with no zeros, in the form that takes less room.
    pub fn end_compressed(&mut self, size: usize) {
        let (first_index, first) = self.ends.last().copied().unwrap_or_default();
        let count = self.values.len() - first;
        if Self::is_better_sparse(count, size) {
            return self.end_sparse(size);
        }
        self.values.resize(first + size, 0.0);
        for (place, index) in self.indices.drain(first_index..).enumerate().rev() {
            self.values.swap(first + place, first + index as usize);
        }
        self.end_dense();
    }

    /// Spark's rule.
    #[inline]
    pub fn is_better_sparse(nonzero: usize, size: usize) -> bool {
        3 * nonzero + 4 < 2 * size
    }

    /// A row of the same form, with each stored value changed.
    #[inline]
    pub fn push_mapped(&mut self, row: Row, change: impl Fn(usize, f64) -> f64) {
        self.values.extend(row.entries().map(|(index, value)| change(index, value)));
        self.indices.extend_from_slice(row.indices.unwrap_or_default());
        self.end(row.indices.map(|_| row.size as i32));
    }

    pub fn finish(self) -> Result<ArrayRef> {
        expect_room(self.values.len())?;
        let offsets = |end: fn(&(usize, usize)) -> usize| {
            OffsetBuffer::new([0].into_iter().chain(self.ends.iter().map(|ends| end(ends) as i32)).collect())
        };
        let sizes = Int32Array::from_iter(&self.sizes);
        let kinds = Int8Array::from_iter_values(self.sizes.iter().map(|size| size.map_or(DENSE, |_| SPARSE)));
        let indices =
            list_array(offsets(|ends| ends.0), Arc::new(Int32Array::from(self.indices)), sizes.nulls().cloned());
        let values = list_array(offsets(|ends| ends.1), Arc::new(Float64Array::from(self.values)), None)?;
        struct_array(vec![Arc::new(kinds), Arc::new(sizes), indices?, values], None, self.ends.len())
    }
}

fn expect_room(values: usize) -> Result<()> {
    i32::try_from(values).map(drop).map_err(|_| bad_input!("A batch of vectors has over two billion values."))
}

pub(crate) fn dense_from(offsets: OffsetBuffer<i32>, values: Vec<f64>) -> Result<ArrayRef> {
    let rows = offsets.len() - 1;
    let none = Arc::new(Int32Array::from(Vec::<i32>::new()));
    let parts: Vec<ArrayRef> = vec![
        Arc::new(Int8Array::from(vec![DENSE; rows])),
        Arc::new(Int32Array::new_null(rows)),
        list_array(OffsetBuffer::new_zeroed(rows), none, Some(NullBuffer::new_null(rows)))?,
        list_array(offsets, Arc::new(Float64Array::from(values)), None)?,
    ];
    struct_array(parts, None, rows)
}

/// From a matrix by rows.
pub fn dense_vectors(values: Vec<f64>, rows: usize) -> Result<ArrayRef> {
    expect_room(values.len())?;
    dense_from(OffsetBuffer::from_repeated_length(values.len() / rows.max(1), rows), values)
}
