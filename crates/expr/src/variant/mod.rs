//! `VARIANT`: values that carry their own type, in the binary encoding that Spark and Parquet share.
//!
//! A [`View`] walks the encoding in place, and a [`Writer`] makes it.
//! A [`Variant`] is the same value as a tree, to change or convert one.

mod convert;
mod read;
mod write;

use std::collections::BTreeMap;

use firesteel_types::{DataType, Literal, Value};

pub use convert::{from_variants, to_variants};
pub use read::{View, Views};
pub use write::Writer;

pub const MAX_DEPTH: usize = 1000;

#[derive(Clone, Debug)]
pub enum Variant {
    /// Of type `VOID` for the variant null, and `BIGINT` for any integer.
    Scalar(Literal),
    Array(Vec<Variant>),
    Object(BTreeMap<String, Variant>),
}

impl Variant {
    pub const NULL: Self = Self::Scalar(Literal { value: Value::Null, data_type: DataType::Null });

    /// A decimal without trailing zeros, in the least precision that holds it.
    pub fn decimal(mut value: i128, mut scale: i8) -> Self {
        while scale > 0 && value % 10 == 0 {
            (value, scale) = (value / 10, scale - 1);
        }
        let digits = value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
        Self::Scalar(Literal::new(Value::Decimal(value), DataType::Decimal(digits.max(scale as u8), scale)))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Literal { value: Value::Null, .. }))
    }
}
