//! What a scan asks of a source. The source only hands out columns as it stores them; filters, pruning and late
//! decoding are the scan's, and so are the same for files and for cached blocks.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringArray, StringViewArray, UInt8Array, UInt32Array};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType as ArrowType, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use firesteel_logical::{Packed, Source, Statistics};
use firesteel_types::{Field, Result, Value};
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::batches::take;
use crate::views::view_of;
use crate::{Arrangement, Runtime};

pub trait Scannable: Source {
    /// A field after those that the source declares, which holds the URL of each row's file.
    fn file_name_field(&self) -> Option<usize> {
        None
    }

    /// Plans one scan of these fields.
    fn splits(self: Arc<Self>, fields: &[usize], runtime: &Arc<Runtime>) -> Result<Arc<dyn Splits>>;
}

/// A source's rows, cut into pieces that cores can share.
pub trait Splits: Send + Sync {
    /// How many neighbouring splits make up each partition that users can observe.
    fn groups(&self) -> Vec<usize>;

    /// About how many rows there are in all.
    fn rows(&self) -> usize;

    fn arrangement(&self) -> Arrangement {
        Arrangement::default()
    }

    fn bounds(&self, _split: usize, _field: usize) -> Option<Bounds> {
        None
    }

    /// The value that a field has in all of a split's rows, if it is that kind of field.
    fn constant(&self, _split: usize, _field: usize) -> Option<Value> {
        None
    }

    /// Does no work until the stream is polled.
    fn open(self: Arc<Self>, split: usize) -> Readers;
}

/// The parts of a split, in order.
pub type Readers = BoxStream<'static, Result<Box<dyn Reader>>>;

/// No value that is not null lies outside them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub least: Value,
    pub most: Value,
}

pub trait Reader: Send {
    /// About how many rows the split has.
    fn rows(&self) -> usize;

    /// Moves to the next batch, and says how many rows it has.
    fn advance(&mut self) -> Result<Option<usize>>;

    /// A field in the current batch. It is asked for once at most, and what is not asked for need not be decoded.
    fn column(&mut self, field: usize) -> Result<Stored>;
}

/// A column that is yet to be brought to the inside form.
#[derive(Clone, Debug)]
pub enum Stored {
    Plain(ArrayRef),
    /// Unsigned places in a dictionary that has the inside form and no nulls. Batches that share a dictionary give
    /// the same `Arc`, so that a filter is evaluated on it once.
    Coded {
        codes: ArrayRef,
        dictionary: ArrayRef,
    },
    /// Decimals or `BIGINT`s as narrower signed integers.
    Narrow(ArrayRef),
    /// Strings one after another, with offsets in place of views.
    Packed(ArrayRef),
}

impl Stored {
    /// The one value in `value`, for each of `rows`.
    pub fn repeated(value: &ArrayRef, rows: usize) -> Self {
        match value.logical_null_count() {
            0 => Self::Coded { codes: Arc::new(UInt8Array::from(vec![0; rows])), dictionary: value.clone() },
            _ => Self::Plain(arrow::array::new_null_array(value.data_type(), rows)),
        }
    }

    #[must_use]
    pub fn slice(&self, start: usize, rows: usize) -> Self {
        match self {
            Self::Plain(values) => Self::Plain(values.slice(start, rows)),
            Self::Coded { codes, dictionary } => {
                Self::Coded { codes: codes.slice(start, rows), dictionary: dictionary.clone() }
            }
            Self::Narrow(values) => Self::Narrow(values.slice(start, rows)),
            Self::Packed(values) => Self::Packed(values.slice(start, rows)),
        }
    }

    /// The inside form of these rows, or of all.
    pub fn decode(&self, rows: Option<&UInt32Array>, data_type: &ArrowType) -> Result<ArrayRef> {
        let chosen = |values: &ArrayRef| rows.map_or_else(|| Ok(values.clone()), |rows| take(values, rows));
        Ok(match self {
            Self::Plain(values) => chosen(values)?,
            Self::Packed(values) => views_of(values.as_string(), rows),
            Self::Coded { codes, dictionary } => arrow::compute::take(dictionary, &chosen(codes)?, None)?,
            Self::Narrow(values) => match (chosen(values)?, data_type) {
                (values, ArrowType::Int64) => widen::<Int64Type>(&values, data_type),
                (values, _) => widen::<Decimal128Type>(&values, data_type),
            },
        })
    }
}

fn views_of(strings: &StringArray, rows: Option<&UInt32Array>) -> ArrayRef {
    let (bytes, offsets) = (strings.values(), strings.value_offsets());
    let view = |row: usize| view_of(bytes, offsets[row] as usize..offsets[row + 1] as usize);
    let (views, nulls) = match rows.map(UInt32Array::values) {
        None => ((0..strings.len()).map(view).collect(), strings.nulls().cloned()),
        Some(rows) => (
            rows.iter().map(|row| view(*row as usize)).collect(),
            strings.nulls().map(|valid| rows.iter().map(|row| valid.is_valid(*row as usize)).collect()),
        ),
    };
    // SAFETY: each view stands for one whole string of a valid array, whose bytes are buffer 0.
    Arc::new(unsafe { StringViewArray::new_unchecked(views, vec![bytes.clone()], nulls) })
}

fn widen<T: ArrowPrimitiveType<Native: From<i64>>>(values: &ArrayRef, data_type: &ArrowType) -> ArrayRef {
    let wide: PrimitiveArray<T> = match values.data_type() {
        ArrowType::Int8 => values.as_primitive::<Int8Type>().unary(|value| i64::from(value).into()),
        ArrowType::Int16 => values.as_primitive::<Int16Type>().unary(|value| i64::from(value).into()),
        ArrowType::Int32 => values.as_primitive::<Int32Type>().unary(|value| i64::from(value).into()),
        _ => values.as_primitive::<Int64Type>().unary(From::from),
    };
    Arc::new(wide.with_data_type(data_type.clone()))
}

/// The [`Source`] that plans hold, from which the scan gets back to a [`Scannable`].
#[derive(Debug)]
pub struct Table(pub Arc<dyn Scannable>);

impl Table {
    pub fn of(source: &dyn Source) -> Option<&Self> {
        (source as &dyn Any).downcast_ref()
    }

    /// What the source scans, if it is a `T`.
    pub fn holding<T: Scannable>(source: &dyn Source) -> Option<Arc<T>> {
        (Self::of(source)?.0.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}

impl Source for Table {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn fields(&self) -> &[Field] {
        self.0.fields()
    }

    fn identity(&self) -> u64 {
        self.0.identity()
    }

    fn statistics(&self) -> Statistics {
        self.0.statistics()
    }

    fn sample(&self, field: usize) -> Option<ArrayRef> {
        self.0.sample(field)
    }

    fn files(&self) -> Vec<String> {
        self.0.files()
    }

    fn pack(&self) -> Result<Option<Packed>> {
        self.0.pack()
    }
}
