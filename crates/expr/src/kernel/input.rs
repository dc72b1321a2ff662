//! Reads typed values out of a kernel's arguments.

use arrow::array::{Array, AsArray, BinaryViewArray, StringViewArray, downcast_primitive_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::*;
use firesteel_types::arrow::value_at;
use firesteel_types::{Error, Result, Value, internal};

use crate::Vector;

/// The stored form of a fixed-width type.
pub trait Native: ArrowNativeType {
    type Plain: ArrowPrimitiveType<Native = Self>;
}

pub trait Input<'a>: Sized {
    type Source: Copy;
    /// Whether a null in this argument makes the result null.
    const STRICT: bool = true;

    fn source(array: &'a dyn Array) -> Result<Self::Source>;
    fn read(source: Self::Source, index: usize) -> Self;
}

fn misread<T>(array: &dyn Array) -> Error {
    internal!("An array of {} was read as {}.", array.data_type(), std::any::type_name::<T>())
}

fn stored_bytes(array: &dyn Array) -> Option<&arrow::buffer::Buffer> {
    downcast_primitive_array!(array => Some(array.values().inner()), _ => None)
}

/// The stored values of any fixed-width array of that width.
pub fn natives<T: Native>(array: &dyn Array) -> Result<&[T]> {
    let bytes = stored_bytes(array).filter(|_| array.data_type().primitive_width() == Some(size_of::<T>()));
    Ok(bytes.ok_or_else(|| misread::<T>(array))?.typed_data())
}

macro_rules! native {
    ($($native:ty => $plain:ty),+) => {$(
        impl Native for $native {
            type Plain = $plain;
        }
    )+};
}

native!(i8 => Int8Type, i16 => Int16Type, i32 => Int32Type, i64 => Int64Type, i128 => Decimal128Type);
native!(f32 => Float32Type, f64 => Float64Type, IntervalMonthDayNano => IntervalMonthDayNanoType);

impl<'a, T: Native> Input<'a> for T {
    type Source = &'a [T];

    fn source(array: &'a dyn Array) -> Result<&'a [T]> {
        natives(array)
    }

    #[inline(always)]
    fn read(source: &'a [T], index: usize) -> T {
        source[index]
    }
}

impl<'a> Input<'a> for bool {
    type Source = &'a BooleanBuffer;

    fn source(array: &'a dyn Array) -> Result<Self::Source> {
        Ok(array.as_boolean_opt().ok_or_else(|| misread::<Self>(array))?.values())
    }

    #[inline(always)]
    fn read(source: Self::Source, index: usize) -> bool {
        source.value(index)
    }
}

impl<'a> Input<'a> for &'a str {
    type Source = &'a StringViewArray;

    fn source(array: &'a dyn Array) -> Result<Self::Source> {
        array.as_string_view_opt().ok_or_else(|| misread::<Self>(array))
    }

    #[inline(always)]
    fn read(source: Self::Source, index: usize) -> Self {
        source.value(index)
    }
}

#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    Text(&'a StringViewArray),
    Binary(&'a BinaryViewArray),
}

/// Reads strings too.
impl<'a> Input<'a> for &'a [u8] {
    type Source = Bytes<'a>;

    fn source(array: &'a dyn Array) -> Result<Self::Source> {
        let bytes = array.as_string_view_opt().map(Bytes::Text).or(array.as_binary_view_opt().map(Bytes::Binary));
        bytes.ok_or_else(|| misread::<Self>(array))
    }

    #[inline(always)]
    fn read(source: Self::Source, index: usize) -> Self {
        match source {
            Bytes::Text(array) => array.value(index).as_bytes(),
            Bytes::Binary(array) => array.value(index),
        }
    }
}

impl<'a> Input<'a> for Value {
    type Source = &'a dyn Array;

    fn source(array: &'a dyn Array) -> Result<Self::Source> {
        Ok(array)
    }

    fn read(source: Self::Source, index: usize) -> Self {
        value_at(source, index)
    }
}

impl<'a, T: Input<'a>> Input<'a> for Option<T> {
    type Source = (T::Source, Option<&'a NullBuffer>);
    const STRICT: bool = false;

    fn source(array: &'a dyn Array) -> Result<Self::Source> {
        Ok((T::source(array)?, array.nulls()))
    }

    #[inline(always)]
    fn read((source, nulls): Self::Source, index: usize) -> Self {
        nulls.is_none_or(|nulls| nulls.is_valid(index)).then(|| T::read(source, index))
    }
}

/// One argument, constant or not.
pub struct Reader<'a, T: Input<'a>> {
    source: T::Source,
    row_mask: usize,
}

impl<'a, T: Input<'a>> Reader<'a, T> {
    pub fn new(vector: &'a Vector) -> Result<Self> {
        Ok(Self { source: T::source(&vector.array)?, row_mask: if vector.constant { 0 } else { usize::MAX } })
    }

    /// Reads the next argument, and adds the rows that it makes null to `nulls`.
    pub fn next(
        vectors: &mut std::slice::Iter<'a, Vector>,
        rows: usize,
        nulls: &mut Option<NullBuffer>,
    ) -> Result<Self> {
        let vector = vectors.next().ok_or_else(|| internal!("A kernel lacks an argument."))?;
        if T::STRICT {
            *nulls = NullBuffer::union(nulls.as_ref(), vector.nulls(rows).as_ref());
        }
        Self::new(vector)
    }

    #[inline(always)]
    pub fn at(&self, row: usize) -> T {
        T::read(self.source, row & self.row_mask)
    }
}

impl Vector {
    /// The rows that are null, if any is.
    pub fn nulls(&self, rows: usize) -> Option<NullBuffer> {
        let nulls = self.array.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if self.constant { NullBuffer::new_null(rows) } else { nulls })
    }
}

impl crate::Arguments<'_> {
    /// The rows in which some argument is null.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.vectors.iter().fold(None, |all, vector| NullBuffer::union(all.as_ref(), vector.nulls(self.rows).as_ref()))
    }

    /// One argument, with a value for each row.
    pub fn array(&self, argument: usize) -> Result<arrow::array::ArrayRef> {
        self.vectors[argument].expand(self.rows)
    }
}
