//! Values of any orderable type as bytes that compare and hash as Spark's values do.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use firesteel_types::Result;
use firesteel_types::arrow::struct_array;

use super::{Lists, Native, natives};

/// With one NaN and one zero.
pub fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        ArrowType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        ArrowType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        ArrowType::List(_) => {
            let lists = Lists::of(array)?;
            lists.with_elements(normalize(&lists.items)?)?
        }
        ArrowType::Struct(_) => {
            let columns = array.as_struct().columns().iter().map(normalize).collect::<Result<_>>()?;
            struct_array(columns, array.nulls().cloned(), array.len())?
        }
        _ => array.clone(),
    })
}

/// One value's bytes. The first 16 are held as a number, which settles nearly every comparison.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    head: u128,
    tail: &'a [u8],
}

impl Key<'_> {
    pub fn to_vec(self) -> Vec<u8> {
        [&self.head.to_be_bytes(), self.tail].concat()
    }
}

impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let by_tail = || if self.tail.is_empty() { 0.cmp(&other.tail.len()) } else { self.tail.cmp(other.tail) };
        self.head.cmp(&other.head).then_with(by_tail)
    }
}

impl PartialOrd for Key<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key<'_> {}

impl Hash for Key<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.head);
        if !self.tail.is_empty() {
            state.write(self.tail);
        }
    }
}

/// Nulls come first. Keys from different arrays of one type may be compared.
pub struct Keys {
    heads: Vec<u128>,
    /// `None` if the heads are the whole keys.
    rows: Option<Rows>,
}

impl Keys {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        fn numbers<T: Native + Into<i128>>(array: &ArrayRef) -> Result<Vec<u128>> {
            Ok(natives::<T>(array)?.iter().map(|value| ((*value).into() + (1 << 64)) as u128).collect())
        }
        let mut heads = match array.data_type().primitive_width().filter(|_| !array.data_type().is_floating()) {
            Some(4) => numbers::<i32>(array)?,
            Some(8) => numbers::<i64>(array)?,
            _ => return Self::of_rows(array),
        };
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|index| heads[index] = 0);
        }
        Ok(Self { heads, rows: None })
    }

    fn of_rows(array: &ArrayRef) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())])?;
        let rows = converter.convert_columns(&[normalize(array)?])?;
        let head = |bytes: &[u8]| match bytes.first_chunk() {
            Some(first) => u128::from_be_bytes(*first),
            None => bytes
                .iter()
                .fold(0, |head: u128, byte| head << 8 | u128::from(*byte))
                .unbounded_shl(8 * (16 - bytes.len() as u32)),
        };
        Ok(Self { heads: rows.iter().map(|row| head(row.data())).collect(), rows: Some(rows) })
    }

    #[inline]
    pub fn at(&self, index: usize) -> Key<'_> {
        let tail = self.rows.as_ref().and_then(|rows| rows.row(index).data().get(16..));
        Key { head: self.heads[index], tail: tail.unwrap_or_default() }
    }
}
