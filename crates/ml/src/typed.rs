//! Rust values with a Spark type: parameters, a model's attributes, and the rows of a saved model.

use firesteel_types::arrow::array_of;
use firesteel_types::{DataType, Field, Literal, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Row, VectorsBuilder, raw};

pub trait Typed: Sized {
    fn data_type() -> DataType;

    fn to_value(&self) -> Value;

    fn from_value(value: &Value) -> Option<Self>;

    fn field(name: &str) -> Field {
        let data_type = Self::data_type();
        Field::new(name, data_type.clone(), !data_type.is_numeric() && data_type != DataType::Boolean)
    }

    /// Those of a record.
    fn fields() -> Vec<Field> {
        if let DataType::Struct(fields) = Self::data_type() { fields.to_vec() } else { Vec::new() }
    }

    fn literal(&self) -> Literal {
        Literal::new(self.to_value(), Self::data_type())
    }
}

macro_rules! scalars {
    ($($native:ty: $data_type:ident, $to:expr, $from:expr;)+) => {$(
        impl Typed for $native {
            fn data_type() -> DataType {
                DataType::$data_type
            }

            fn to_value(&self) -> Value {
                $to(self)
            }

            fn from_value(value: &Value) -> Option<Self> {
                $from(value)
            }
        }
    )+};
}

scalars! {
    bool: Boolean, |it: &bool| Value::Boolean(*it), Value::as_bool;
    i32: Int, |it: &i32| Value::Int((*it).into()), |it: &Value| it.as_int()?.try_into().ok();
    usize: Int, |it: &usize| Value::Int(*it as i64), |it: &Value| it.as_int()?.try_into().ok();
    i64: Long, |it: &i64| Value::Int(*it), Value::as_int;
    f32: Float, |it: &f32| Value::Float((*it).into()), |it| f64::from_value(it).map(|it| it as f32);
    f64: Double, |it: &f64| Value::Float(*it), |it: &Value| it.as_float().or(it.as_int().map(|it| it as f64));
    String: String, |it: &String| Value::String(it.as_str().into()), |it: &Value| it.as_str().map(String::from);
    Value: Null, Value::clone, |it: &Value| Some(it.clone());
}

impl<T: Typed> Typed for Vec<T> {
    fn data_type() -> DataType {
        DataType::array(T::data_type(), T::field("").nullable)
    }

    fn to_value(&self) -> Value {
        Value::Array(self.iter().map(T::to_value).collect())
    }

    fn from_value(value: &Value) -> Option<Self> {
        value.as_items()?.iter().map(T::from_value).collect()
    }
}

impl<T: Typed> Typed for Option<T> {
    fn data_type() -> DataType {
        T::data_type()
    }

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }

    fn from_value(value: &Value) -> Option<Self> {
        if value.is_null() { Some(None) } else { T::from_value(value).map(Some) }
    }

    fn field(name: &str) -> Field {
        Field { nullable: true, ..T::field(name) }
    }
}

macro_rules! tuples {
    ($(($($part:ident $place:tt),+))+) => {$(
        impl<$($part: Typed),+> Typed for ($($part,)+) {
            fn data_type() -> DataType {
                DataType::structure([$($part::field(&format!("_{}", $place + 1))),+])
            }

            fn to_value(&self) -> Value {
                Value::Struct(vec![$(self.$place.to_value()),+])
            }

            fn from_value(value: &Value) -> Option<Self> {
                Some(($($part::from_value(value.as_items()?.get($place)?)?,)+))
            }
        }
    )+};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

pub fn camel_case(name: &str) -> String {
    let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
    name.split('_').enumerate().map(|(at, word)| if at == 0 { word.into() } else { capital(word) }).collect()
}

/// Declares a struct that is also a Spark struct, whose fields have the same names in camel case.
#[macro_export]
macro_rules! record {
    ($($(#[$remark:meta])* $seen:vis struct $name:ident {
        $($(#[$note:meta])* $open:vis $field:ident: $kind:ty),+ $(,)?
    })+) => {$(
        $(#[$remark])*
        $seen struct $name { $($(#[$note])* $open $field: $kind),+ }

        impl $crate::Typed for $name {
            fn data_type() -> firesteel_types::DataType {
                let fields = [$(<$kind as $crate::Typed>::field(&$crate::camel_case(stringify!($field)))),+];
                firesteel_types::DataType::structure(fields)
            }

            fn to_value(&self) -> firesteel_types::Value {
                firesteel_types::Value::Struct(vec![$($crate::Typed::to_value(&self.$field)),+])
            }

            fn from_value(value: &firesteel_types::Value) -> Option<Self> {
                let mut items = value.as_items()?.iter();
                Some(Self { $($field: $crate::Typed::from_value(items.next()?)?),+ })
            }
        }
    )+};
}

/// Held with all of its zeros, whichever form users see.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vector {
    #[serde(with = "raw")]
    pub values: Vec<f64>,
    pub is_sparse: bool,
}

impl From<Vec<f64>> for Vector {
    fn from(values: Vec<f64>) -> Self {
        Self { values, is_sparse: false }
    }
}

impl std::ops::Deref for Vector {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.values
    }
}

impl Vector {
    /// In the form that takes less room.
    pub fn compressed(values: Vec<f64>) -> Self {
        Self {
            is_sparse: VectorsBuilder::is_better_sparse(Row::dense(&values).nonzero().count(), values.len()),
            values,
        }
    }

    /// A column of one row.
    pub fn to_array(&self) -> Result<arrow::array::ArrayRef> {
        array_of([&self.to_value()], &DataType::vector())
    }
}

/// A vector's or a matrix's size is checked before room is made for it.
const MOST_VALUES: usize = i32::MAX as usize;

impl Typed for Vector {
    fn data_type() -> DataType {
        DataType::vector()
    }

    fn to_value(&self) -> Value {
        if !self.is_sparse {
            return (1, None::<i32>, None::<i32>, self.values.clone()).to_value();
        }
        let (indices, values): (Vec<usize>, Vec<f64>) = Row::dense(self).nonzero().unzip();
        (0, self.len(), indices, values).to_value()
    }

    fn from_value(value: &Value) -> Option<Self> {
        let (kind, size, indices, stored): (i32, Option<usize>, Option<Vec<usize>>, Vec<f64>) =
            Typed::from_value(value)?;
        if kind != 0 {
            return Some(stored.into());
        }
        let mut values = vec![0.0; size.filter(|size| *size <= MOST_VALUES)?];
        for (index, value) in indices?.into_iter().zip(stored) {
            *values.get_mut(index)? = value;
        }
        Some(Self { values, is_sparse: true })
    }
}

/// A vector or a matrix under its class in `pyspark.mllib`, as some saved models have them.
pub struct Old<T>(pub T);

impl<T: Typed> Typed for Old<T> {
    fn data_type() -> DataType {
        let DataType::UserDefined(new) = T::data_type() else { return T::data_type() };
        let jvm_class = new.jvm_class.as_ref().map(|class| class.replace(".ml.", ".mllib."));
        DataType::user_defined(firesteel_types::UserType { jvm_class, ..(*new).clone() })
    }

    fn to_value(&self) -> Value {
        self.0.to_value()
    }

    fn from_value(value: &Value) -> Option<Self> {
        T::from_value(value).map(Self)
    }
}

/// Held by rows and with all of its zeros, whichever form users see.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    #[serde(with = "raw")]
    pub values: Vec<f64>,
    pub is_sparse: bool,
    /// Whether users see it stored by rows.
    pub is_transposed: bool,
}

impl Matrix {
    pub fn by_rows(rows: usize, columns: usize, values: Vec<f64>) -> Self {
        Self { rows, columns, values, is_sparse: false, is_transposed: true }
    }

    #[must_use]
    pub fn shown_by_columns(self) -> Self {
        Self { is_transposed: false, ..self }
    }

    /// In the form that takes the least room, by Spark's count of bytes.
    #[must_use]
    pub fn compressed(self) -> Self {
        let sparse = 12 * Row::dense(&self.values).nonzero().count() + 4 * (self.rows.min(self.columns) + 1) + 45;
        let is_sparse = sparse < 8 * self.values.len() + 21;
        Self { is_sparse, is_transposed: if is_sparse { self.rows < self.columns } else { self.is_transposed }, ..self }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub fn each_row(&self) -> impl ExactSizeIterator<Item = &[f64]> + Clone {
        (0..self.rows).map(|row| self.row(row))
    }

    #[must_use]
    pub fn transposed(&self) -> Self {
        let column = |column| self.each_row().map(move |row| row[column]);
        Self::by_rows(self.columns, self.rows, (0..self.columns).flat_map(column).collect())
    }
}

impl Typed for Matrix {
    fn data_type() -> DataType {
        DataType::matrix()
    }

    fn to_value(&self) -> Value {
        let stored = if self.is_transposed { self } else { &self.transposed() };
        let (mut starts, mut places, mut values) = (vec![0], Vec::new(), Vec::new());
        for line in stored.each_row().filter(|_| self.is_sparse) {
            Row::dense(line).nonzero().for_each(|entry| (places.push(entry.0), values.push(entry.1)).0);
            starts.push(places.len());
        }
        let lists = match self.is_sparse {
            true => [starts.to_value(), places.to_value(), values.to_value()],
            false => [Value::Null, Value::Null, stored.values.to_value()],
        };
        let shape = [usize::from(!self.is_sparse), self.rows, self.columns].map(|number| number.to_value());
        Value::Struct(shape.into_iter().chain(lists).chain([Value::Boolean(self.is_transposed)]).collect())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let (kind, rows, columns): (i32, usize, usize) = Typed::from_value(value)?;
        let [.., starts, places, stored, is_transposed] = value.as_items()? else { return None };
        let (mut values, is_transposed) = (Vec::<f64>::from_value(stored)?, is_transposed.as_bool()?);
        let (lines, length) = if is_transposed { (rows, columns) } else { (columns, rows) };
        let count = rows.checked_mul(columns).filter(|count| *count <= MOST_VALUES)?;
        if kind == 0 {
            let (places, stored) =
                (Vec::<usize>::from_value(places)?, std::mem::replace(&mut values, vec![0.0; count]));
            for (line, ends) in Vec::<usize>::from_value(starts)?.windows(2).enumerate() {
                for at in ends[0]..ends[1] {
                    *values.get_mut(line * length + places.get(at)?)? = *stored.get(at)?;
                }
            }
        }
        let stored = (values.len() == count).then(|| Self::by_rows(lines, length, values))?;
        Some(Self { is_sparse: kind == 0, is_transposed, ..if is_transposed { stored } else { stored.transposed() } })
    }
}
