//! `VARIANT`: values that carry their own type, in the binary encoding that Spark and Parquet share.
//!
//! A [`View`] walks the encoding in place. A [`Variant`] is the same value as a tree, to build or change one.

mod convert;
mod read;
mod write;

use std::collections::BTreeMap;

use base64::Engine;
use firesteel_types::{DataType, Literal, Result, Value, Zone, descend};

pub use convert::{from_variants, to_variants};
pub use read::{View, Views};

use crate::pattern::Pattern;
use crate::text::{self, Style};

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

    pub fn write_json(&self, zone: &Zone, out: &mut String) -> Result<()> {
        let separate = |index: usize, out: &mut String| out.push_str(if index > 0 { "," } else { "" });
        match self {
            Self::Scalar(scalar) => write_scalar(scalar, zone, out)?,
            Self::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    separate(index, out);
                    descend(|| item.write_json(zone, out))?;
                }
                out.push(']');
            }
            Self::Object(fields) => {
                out.push('{');
                for (index, (name, value)) in fields.iter().enumerate() {
                    separate(index, out);
                    text::write_json_string(name, out);
                    out.push(':');
                    descend(|| value.write_json(zone, out))?;
                }
                out.push('}');
            }
        }
        Ok(())
    }
}

fn write_scalar(Literal { value, data_type }: &Literal, zone: &Zone, out: &mut String) -> Result<()> {
    let plain = || text::value_to_string(value, data_type, Style::Ansi, zone);
    match (value, data_type) {
        (Value::Int(int), DataType::Long) => text::write_integer(*int, out),
        (Value::String(string), _) => text::write_json_string(string, out),
        (Value::Binary(bytes), _) => {
            text::write_json_string(&base64::engine::general_purpose::STANDARD.encode(bytes), out)
        }
        (Value::Int(instant), DataType::Timestamp) => {
            let mut shown = plain()?;
            Pattern::for_formatting("xxx")?.format(*instant, zone, &mut shown)?;
            text::write_json_string(&shown, out);
        }
        (Value::Int(_), _) => text::write_json_string(&plain()?, out),
        (Value::Float(float), _) if !float.is_finite() => text::write_json_string(&plain()?, out),
        _ => out.push_str(&plain()?),
    }
    Ok(())
}
