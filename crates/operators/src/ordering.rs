//! Finds the order of a batch's rows. Rows that tie stay in the order they had.
//!
//! Keys of fixed width are squeezed, with the row's number, into one integer, using only the bits in which the
//! batch's values differ. Other keys are sorted as Arrow's row format, a few bytes at a time.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType as ArrowType, Decimal128Type, Float32Type, Float64Type};
use firesteel_expr::SortKey;
use firesteel_functions_aggregate::{comparable_rows, normalize};
use firesteel_types::Result;
use itertools::Itertools;

pub(crate) fn options_of(key: &SortKey) -> SortOptions {
    SortOptions { descending: key.descending, nulls_first: key.nulls_first }
}

/// Integers in the order of the values, if the type has such.
pub(crate) fn ordinals(column: &ArrayRef) -> Result<Option<Vec<i64>>> {
    let float = |value: f64| value.to_bits() as i64 ^ ((value.to_bits() as i64 >> 63) as u64 >> 1) as i64;
    let column = normalize(column)?;
    let (data, rows) = (column.to_data(), column.len());
    Ok(Some(match column.data_type() {
        ArrowType::Boolean => column.as_boolean().values().iter().map(i64::from).collect(),
        ArrowType::Float32 => {
            column.as_primitive::<Float32Type>().values().iter().map(|x| float((*x).into())).collect()
        }
        ArrowType::Float64 => column.as_primitive::<Float64Type>().values().iter().map(|x| float(*x)).collect(),
        ArrowType::Decimal128(..) => {
            return Ok(column
                .as_primitive::<Decimal128Type>()
                .values()
                .iter()
                .map(|x| i64::try_from(*x).ok())
                .collect());
        }
        other => match other.primitive_width() {
            Some(1) => data.buffer::<i8>(0)[..rows].iter().map(|x| i64::from(*x)).collect(),
            Some(2) => data.buffer::<i16>(0)[..rows].iter().map(|x| i64::from(*x)).collect(),
            Some(4) => data.buffer::<i32>(0)[..rows].iter().map(|x| i64::from(*x)).collect(),
            Some(8) => data.buffer::<i64>(0)[..rows].to_vec(),
            _ => return Ok(None),
        },
    }))
}

/// Each row's keys as one integer, and how many bits that takes, if it is no more than `room`.
fn squeeze(keys: &[ArrayRef], options: &[SortOptions], room: u32) -> Result<Option<(Vec<u128>, u32)>> {
    let (mut packed, mut used) = (vec![0u128; keys[0].len()], 0);
    for (key, options) in keys.iter().zip(options) {
        let Some(values) = ordinals(key)? else { return Ok(None) };
        let (least, most) = values.iter().fold((i64::MAX, i64::MIN), |(low, high), x| (low.min(*x), high.max(*x)));
        let varying = values.iter().fold(0, |bits, value| bits | value.abs_diff(least));
        let (nulls, idle) = (key.nulls().filter(|valid| valid.null_count() > 0), varying.trailing_zeros() % 64);
        let value_bits = 64 - (most.abs_diff(least) >> idle).leading_zeros();
        let bits = value_bits + u32::from(nulls.is_some());
        used += bits;
        if used > room {
            return Ok(None);
        }
        let origin = if options.descending { most } else { least };
        let rank = |value: &i64| u128::from(value.abs_diff(origin) >> idle);
        let rows = packed.iter_mut().zip(&values);
        match nulls {
            None => rows.for_each(|(packed, value)| *packed = *packed << bits | rank(value)),
            Some(valid) => rows.zip(valid).for_each(|((packed, value), valid)| {
                let late = u128::from(valid == options.nulls_first) << value_bits;
                *packed = *packed << bits | late | if valid { rank(value) } else { 0 };
            }),
        }
    }
    Ok(Some((packed, used)))
}

/// The first `fetch` rows in order.
pub(crate) fn sorted_rows(keys: &[ArrayRef], options: &[SortOptions], fetch: usize) -> Result<Vec<u32>> {
    fn least<T: Ord>(mut items: Vec<T>, fetch: usize) -> Vec<T> {
        if fetch < items.len() {
            items.select_nth_unstable(fetch);
            items.truncate(fetch);
        }
        items.sort_unstable();
        items
    }
    let rows = keys[0].len();
    let row_bits = usize::BITS - rows.leading_zeros();
    let mask = ((1u64 << row_bits) - 1) as u32;
    if let Some((packed, bits)) = squeeze(keys, options, 128 - row_bits)? {
        let numbered = packed.into_iter().enumerate().map(|(row, key)| key << row_bits | row as u128);
        return Ok(if bits + row_bits <= 64 {
            least(numbered.map(|key| key as u64).collect(), fetch).iter().map(|key| *key as u32 & mask).collect()
        } else {
            least(numbered.collect(), fetch).iter().map(|key| *key as u32 & mask).collect()
        });
    }
    let encoded = comparable_rows(keys, options)?;
    let bytes: Vec<&[u8]> = encoded.iter().map(|row| row.data()).collect();
    let mut order: Vec<u32> = (0..rows as u32).collect();
    if fetch < rows {
        order.select_nth_unstable_by_key(fetch, |row| (bytes[*row as usize], *row));
        order.truncate(fetch);
    }
    sort_by_bytes(&mut order, &bytes);
    Ok(order)
}

/// Sorts by twelve bytes and the row's number as one integer, and then each run that ties by the next twelve.
/// No row's bytes are a prefix of another's, so zeros may stand for those past the end.
fn sort_by_bytes(order: &mut [u32], bytes: &[&[u8]]) {
    const STEP: usize = 12;
    let (mut pending, mut keys) = (vec![(0..order.len(), 0)], Vec::with_capacity(order.len()));
    while let Some((run, depth)) = pending.pop() {
        let key = |row: &u32| {
            let rest = bytes[*row as usize].get(depth..).unwrap_or_default();
            let padded = || std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0));
            u128::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded)) >> 32 << 32 | u128::from(*row)
        };
        keys.clear();
        keys.extend(order[run.clone()].iter().map(key));
        keys.sort_unstable();
        order[run.clone()].iter_mut().zip(&keys).for_each(|(row, key)| *row = *key as u32);
        let mut start = run.start;
        for ties in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
            if ties.len() > 1 && bytes[order[start] as usize].len() > depth + STEP {
                pending.push((start..start + ties.len(), depth + STEP));
            }
            start += ties.len();
        }
    }
}

/// For each row but the first, whether its keys differ from those of the row before.
pub(crate) fn changes(keys: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    keys.iter().try_fold(BooleanBuffer::new_unset(rows - 1), |changed, key| {
        let differs = if key.data_type().is_nested() || key.data_type().is_null() {
            comparable_rows(std::slice::from_ref(key), &[])?.iter().tuple_windows().map(|(a, b)| a != b).collect()
        } else {
            let key = normalize(key)?;
            arrow::compute::kernels::cmp::distinct(&key.slice(0, rows - 1), &key.slice(1, rows - 1))?.into_parts().0
        };
        Ok(&changed | &differs)
    })
}
