//! Avro's binary encoding to values.

use firesteel_expr::decimal;
use firesteel_expr::prelude::*;

use super::schema::{AvroSchema, Form};

/// Items such as nulls take no bytes, so a message's length alone does not bound their number.
const MOST_EMPTY_ITEMS: usize = 1 << 20;

/// Nothing if the message is malformed. As in Spark, bytes after the value are passed over.
pub(super) fn read(schema: &AvroSchema, message: &[u8]) -> Option<Value> {
    Input { rest: message, items_left: message.len() + MOST_EMPTY_ITEMS }.value(schema)
}

struct Input<'a> {
    rest: &'a [u8],
    items_left: usize,
}

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn integer(&mut self) -> Option<i64> {
        let length = 1 + self.rest.iter().take(10).position(|byte| byte & 0x80 == 0)?;
        let zigzag = self.take(length)?.iter().rev().fold(0, |bits: u64, byte| bits << 7 | u64::from(byte & 0x7F));
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn index(&mut self) -> Option<usize> {
        usize::try_from(self.integer()?).ok()
    }

    fn bytes(&mut self, size: Option<usize>) -> Option<&'a [u8]> {
        let length = size.or_else(|| self.index())?;
        self.take(length)
    }

    fn text(&mut self) -> Option<Value> {
        Some(Value::String(String::from_utf8_lossy(self.bytes(None)?).into()))
    }

    /// Items come in blocks. A negative count has the block's size in bytes after it.
    fn items<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = match self.integer()? {
                0 => return Some(items),
                count @ ..0 => self.integer().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            self.items_left = self.items_left.checked_sub(usize::try_from(count).ok()?)?;
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
    }

    fn value(&mut self, schema: &AvroSchema) -> Option<Value> {
        Some(match (&schema.form, &schema.data_type) {
            (Form::Null, _) => Value::Null,
            (Form::Boolean, _) => Value::Boolean(self.take(1)? == [1]),
            (Form::Integer(_), DataType::Int | DataType::Date | DataType::YearMonth(..)) => {
                Value::Int(i32::try_from(self.integer()?).ok()?.into())
            }
            (Form::Integer(unit), _) => Value::Int(self.integer()?.checked_mul(*unit)?),
            (Form::Float, _) => Value::Float(f32::from_le_bytes(self.take(4)?.try_into().ok()?).into()),
            (Form::Double, _) => Value::Float(f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            (Form::Bytes(_), DataType::String) => self.text()?,
            (Form::Bytes(size), DataType::Decimal(precision, _)) => {
                let (first, rest) = self.bytes(*size)?.split_first()?;
                let push = |value: i128, byte: &u8| Some(value.checked_mul(256)? + i128::from(*byte));
                Value::Decimal(
                    rest.iter()
                        .try_fold((*first as i8).into(), push)
                        .filter(|value| decimal::fits(*value, *precision))?,
                )
            }
            (Form::Bytes(size), _) => Value::Binary(self.bytes(*size)?.into()),
            (Form::Enum(symbols), _) => Value::String(symbols.get(self.index()?)?.clone()),
            (Form::Array(item), _) => Value::Array(self.items(|input| input.value(item))?),
            (Form::Map(value), _) => Value::Map(self.items(|input| Some((input.text()?, input.value(value)?)))?),
            (Form::Record(fields), _) => {
                Value::Struct(fields.iter().map(|field| self.value(field)).collect::<Option<_>>()?)
            }
            (Form::Union { branches, members }, _) => {
                let chosen = self.index()?;
                match self.value(branches.get(chosen)?)? {
                    value if value.is_null() || !members => value,
                    value => {
                        let present =
                            branches.iter().enumerate().filter(|(_, branch)| branch.data_type != DataType::Null);
                        Value::Struct(
                            present.map(|(at, _)| if at == chosen { value.clone() } else { Value::Null }).collect(),
                        )
                    }
                }
            }
        })
    }
}
