//! Gathers a kernel's results into an array.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, PrimitiveArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType as ArrowType;
use firesteel_types::Result;

use super::{Input, Native, ViewBuilder};
use crate::Vector;

/// A value that is never null.
pub trait Item: Sized {
    type Sink;

    fn sink(rows: usize, source: Option<&Vector>) -> Self::Sink;
    fn push(value: Option<Self>, row: usize, sink: &mut Self::Sink);
    fn finish(sink: Self::Sink, nulls: Option<NullBuffer>) -> ArrayRef;
}

/// An [`Item`] or an `Option` of one.
pub trait Output {
    type Item: Item;

    fn into_option(self) -> Option<Self::Item>;
}

impl<T: Item> Output for T {
    type Item = T;

    #[inline(always)]
    fn into_option(self) -> Option<T> {
        Some(self)
    }
}

impl<T: Item> Output for Option<T> {
    type Item = T;

    #[inline(always)]
    fn into_option(self) -> Self {
        self
    }
}

/// An array of the plainest type with this stored form. See [`retype`].
pub fn primitives<T: Native>(values: Vec<T>, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T::Plain>::new(values.into(), nulls))
}

/// The same stored values under another type of the same width.
pub fn retype(array: ArrayRef, arrow_type: &ArrowType) -> Result<ArrayRef> {
    if array.data_type() == arrow_type {
        return Ok(array);
    }
    Ok(make_array(array.to_data().into_builder().data_type(arrow_type.clone()).build()?))
}

impl<T: Native> Item for T {
    type Sink = Vec<T>;

    fn sink(rows: usize, _: Option<&Vector>) -> Vec<T> {
        vec![T::default(); rows]
    }

    #[inline(always)]
    fn push(value: Option<T>, row: usize, sink: &mut Vec<T>) {
        sink[row] = value.unwrap_or_default();
    }

    fn finish(sink: Vec<T>, nulls: Option<NullBuffer>) -> ArrayRef {
        primitives(sink, nulls)
    }
}

impl Item for bool {
    type Sink = Vec<bool>;

    fn sink(rows: usize, _: Option<&Vector>) -> Self::Sink {
        vec![false; rows]
    }

    #[inline(always)]
    fn push(value: Option<bool>, row: usize, sink: &mut Self::Sink) {
        sink[row] = value.unwrap_or_default();
    }

    fn finish(sink: Self::Sink, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(BooleanArray::new(arrow::buffer::BooleanBuffer::collect_bool(sink.len(), |row| sink[row]), nulls))
    }
}

macro_rules! viewed {
    ($target:ty: $($item:ty),+) => {$(
        impl Item for $item {
            type Sink = ViewBuilder<$target>;

            fn sink(rows: usize, source: Option<&Vector>) -> Self::Sink {
                ViewBuilder::sharing(rows, source)
            }

            #[inline(always)]
            fn push(value: Option<Self>, row: usize, sink: &mut Self::Sink) {
                match value {
                    Some(value) => sink.push_part_of(row, &value),
                    None => sink.push_empty(),
                }
            }

            fn finish(sink: Self::Sink, nulls: Option<NullBuffer>) -> ArrayRef {
                sink.finish(nulls)
            }
        }
    )+};
}

viewed!(str: &str, String, Cow<'_, str>);
viewed!([u8]: &[u8], Vec<u8>);

/// The nulls of the arguments, and those that the rows add.
struct Validity {
    given: Option<NullBuffer>,
    found: Option<BooleanBufferBuilder>,
    rows: usize,
}

impl Validity {
    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.given.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(never)]
    fn set_null(&mut self, row: usize) {
        let found = self.found.get_or_insert_with(|| {
            let mut valid = BooleanBufferBuilder::new(self.rows);
            valid.append_n(self.rows, true);
            valid
        });
        found.set_bit(row, false);
    }

    fn finish(self) -> Option<NullBuffer> {
        NullBuffer::union(self.given.as_ref(), self.found.map(|mut valid| valid.finish().into()).as_ref())
    }
}

/// Computes each row that is not among `nulls`. Text that lies inside the same row of `source` is shared with it.
#[inline]
pub fn collect<R: Output>(
    rows: usize,
    source: Option<&Vector>,
    nulls: Option<NullBuffer>,
    mut compute: impl FnMut(usize) -> Result<R>,
) -> Result<ArrayRef> {
    let (mut sink, mut validity) = (R::Item::sink(rows, source), Validity { given: nulls, found: None, rows });
    for row in 0..rows {
        let mut value = None;
        if !validity.is_null(row) {
            value = compute(row)?.into_option();
            if value.is_none() {
                validity.set_null(row);
            }
        }
        R::Item::push(value, row, &mut sink);
    }
    Ok(R::Item::finish(sink, validity.finish()))
}

/// Maps the values of one array that are not null.
#[inline]
pub fn map_array<'a, T: Input<'a>, R: Output>(array: &'a ArrayRef, mut map: impl FnMut(T) -> R) -> Result<ArrayRef> {
    let source = T::source(array)?;
    collect(array.len(), Some(&Vector::of(array.clone())), array.logical_nulls(), |row| Ok(map(T::read(source, row))))
}

/// A buffer that one row's result is written to.
pub trait Scratch: Default + std::ops::Deref<Target: AsRef<[u8]> + super::views::Viewed> {
    fn reset(&mut self);
}

impl Scratch for String {
    fn reset(&mut self) {
        self.clear();
    }
}

impl Scratch for Vec<u8> {
    fn reset(&mut self) {
        self.clear();
    }
}

/// Tells whether a row has a value.
pub trait Written {
    fn is_valid(&self) -> bool;
}

impl Written for () {
    fn is_valid(&self) -> bool {
        true
    }
}

impl Written for bool {
    fn is_valid(&self) -> bool {
        *self
    }
}

impl Written for Option<()> {
    fn is_valid(&self) -> bool {
        self.is_some()
    }
}

/// Like [`collect`], for results that are written piece by piece.
pub fn collect_written<S: Scratch, W: Written>(
    rows: usize,
    nulls: Option<NullBuffer>,
    mut write: impl FnMut(usize, &mut S) -> Result<W>,
) -> Result<ArrayRef> {
    let (mut sink, mut scratch) = (ViewBuilder::<S::Target>::new(rows), S::default());
    let mut validity = Validity { given: nulls, found: None, rows };
    for row in 0..rows {
        scratch.reset();
        if !validity.is_null(row) && !write(row, &mut scratch)?.is_valid() {
            validity.set_null(row);
            scratch.reset();
        }
        sink.push(&scratch);
    }
    Ok(sink.finish(validity.finish()))
}
