//! `hash` and `xxhash64`, bit for bit. Each value's hash seeds the next, and a null leaves it as it is.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_expr::kernel::{Input, Native, primitives};
use firesteel_expr::murmur;
use firesteel_expr::prelude::*;

trait Digest: Native + From<i8> {
    fn int(self, value: i32) -> Self;
    fn long(self, value: i64) -> Self;
    fn bytes(self, value: &[u8]) -> Self;
}

impl Digest for i32 {
    fn int(self, value: i32) -> Self {
        murmur::finish(murmur::mix(self as u32, value as u32), 4) as i32
    }

    fn long(self, value: i64) -> Self {
        murmur::long(value, self as u32) as i32
    }

    /// Unlike the standard hash, Spark's mixes each byte of the tail as a signed word.
    fn bytes(self, value: &[u8]) -> Self {
        let (words, tail) = value.as_chunks();
        let words =
            words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|byte| *byte as i8 as u32));
        murmur::finish(words.fold(self as u32, murmur::mix), value.len() as u32) as i32
    }
}

impl Digest for i64 {
    fn int(self, value: i32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn long(self, value: i64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn bytes(self, value: &[u8]) -> Self {
        twox_hash::XxHash64::oneshot(self as u64, value) as i64
    }
}

/// Folds one row's value into a hash.
type Step<'a, D> = Box<dyn Fn(D, usize) -> D + 'a>;

fn each<'a, D: Digest, T: Input<'a> + 'a>(array: &'a dyn Array, fold: impl Fn(D, T) -> D + 'a) -> Result<Step<'a, D>> {
    let source = <Option<T>>::source(array)?;
    Ok(Box::new(move |hash, row| <Option<T>>::read(source, row).map_or(hash, |value| fold(hash, value))))
}

fn step<'a, D: Digest>(array: &'a dyn Array, data_type: &DataType) -> Result<Step<'a, D>> {
    match data_type.stored() {
        DataType::Null => Ok(Box::new(|hash, _| hash)),
        DataType::Boolean => each(array, |hash: D, value: bool| hash.int(value.into())),
        DataType::Byte => each(array, |hash: D, value: i8| hash.int(value.into())),
        DataType::Short => each(array, |hash: D, value: i16| hash.int(value.into())),
        DataType::Int | DataType::Date | DataType::YearMonth(..) => each(array, D::int),
        DataType::Float => {
            each(array, |hash: D, x: f32| hash.int(if x.is_nan() { f32::NAN } else { x + 0.0 }.to_bits() as i32))
        }
        DataType::Double => {
            each(array, |hash: D, x: f64| hash.long(if x.is_nan() { f64::NAN } else { x + 0.0 }.to_bits() as i64))
        }
        DataType::Decimal(..=18, _) => each(array, |hash: D, value: i128| hash.long(value as i64)),
        DataType::Decimal(..) => each(array, |hash: D, value: i128| {
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            hash.bytes(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }),
        DataType::String | DataType::Binary => each(array, D::bytes),
        DataType::CalendarInterval => each(array, |hash: D, value: IntervalMonthDayNano| {
            hash.long(value.nanoseconds).int(value.days).int(value.months)
        }),
        DataType::Array(element, _) => {
            let lists = array.as_list::<i32>();
            let fold = step(lists.values(), element)?;
            let range = |row: usize| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
            Ok(Box::new(move |hash, row| if lists.is_null(row) { hash } else { range(row).fold(hash, &fold) }))
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields.iter());
            let steps = columns.map(|(column, field)| step(column, &field.data_type)).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(
                move |hash, row| {
                    if array.is_null(row) { hash } else { steps.iter().fold(hash, |hash, fold| fold(hash, row)) }
                },
            ))
        }
        _ => each(array, D::long),
    }
}

fn hash<D: Digest>(name: &'static str, result: Param) -> Definition {
    scalar(name).arity(1..=usize::MAX).bind(move |call| {
        let types: Vec<DataType> = call.args.iter().map(|arg| arg.data_type().clone()).collect();
        for (kind, refused) in [("HASH_MAP_TYPE", MAP), ("HASH_VARIANT_TYPE", VARIANT)] {
            if types.iter().any(|data_type| data_type.contains(&|part| refused.accepts(part))) {
                return Err(call.mismatch(kind));
            }
        }
        let kernel = Kernel::rows(move |arguments| {
            let mut hashes = vec![D::from(42); arguments.rows];
            for (vector, data_type) in arguments.vectors.iter().zip(&types) {
                let fold = step(&vector.array, data_type)?;
                hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = fold(*hash, vector.index(row)));
            }
            Ok(primitives(hashes, None))
        });
        Ok(call.lenient(result, false, kernel))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        hash::<i32>("hash", INT).doc("The 32-bit Murmur3 hash of the values."),
        hash::<i64>("xxhash64", LONG).doc("The 64-bit xxHash of the values."),
    ]
}
