//! Aggregates whose state is a fixed row of bytes that merge one by one: HyperLogLog, and bitmaps.

use arrow::array::{BinaryViewArray, Int64Array};
use arrow::datatypes::Int64Type;
use firesteel_expr::aggregate;
use firesteel_expr::prelude::*;

use crate::binding::{bound, first_only};
use crate::{Accumulator, Aggregate, Groups};

const BITMAP_BYTES: usize = 4096;
const DEFAULT_DEVIATION: f64 = 0.05;
const MOST_INDEX_BITS: u32 = 24;
/// Heule, Nunkesser and Hall's limits for linear counting, from 4 index bits up.
const LINEAR_LIMITS: [f64; 15] =
    [10., 20., 40., 80., 220., 400., 900., 1800., 3100., 6500., 15500., 20000., 50000., 120000., 350000.];

pub(crate) fn definitions() -> Vec<Definition> {
    let bitmap = |name, doc, param: Param, kind| {
        aggregate(name)
            .doc(doc)
            .takes([param])
            .bind(move |call| registers(&call, call.args.clone(), kind, BITMAP_BYTES, DataType::Binary))
    };
    vec![
        aggregate("approx_count_distinct")
            .doc("An estimate of the number of different values, with this relative standard deviation.")
            .title(first_only)
            .takes([ANY, DOUBLE])
            .optional(1)
            .bind(approx_count_distinct),
        bitmap("bitmap_construct_agg", "A bitmap with the bits at these positions set.", LONG, Kind::Positions),
        bitmap("bitmap_or_agg", "The union of the bitmaps.", BINARY, Kind::Or),
        bitmap("bitmap_and_agg", "The intersection of the bitmaps.", BINARY, Kind::And),
    ]
}

fn approx_count_distinct(call: Call) -> Result<Expr> {
    let deviation = call.constant(1)?.as_float().unwrap_or(DEFAULT_DEVIATION);
    let bits = (2.0 * (1.106 / deviation).log2()).ceil() as u32;
    if !(4..=MOST_INDEX_BITS).contains(&bits) {
        bail!(
            IllegalArgument,
            "INVALID_PARAMETER_VALUE.RELATIVE_SD",
            "`approx_count_distinct` needs a deviation from 0.0003 to 0.39, not {deviation}."
        );
    }
    let args = vec![call.invoke("xxhash64", call.args[..1].to_vec())?, call.args[0].clone()];
    registers(&call, args, Kind::Hashes, 1 << bits, DataType::Long)
}

fn registers(call: &Call, args: Vec<Expr>, kind: Kind, width: usize, result: DataType) -> Result<Expr> {
    Ok(bound(call, args, result, Aggregate::new(move || Registers { kind, width, bytes: Vec::new() }))?
        .with_nullable(false))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Hashes,
    Positions,
    Or,
    And,
}

struct Registers {
    kind: Kind,
    width: usize,
    bytes: Vec<u8>,
}

impl Registers {
    fn grow(&mut self, groups: usize) {
        self.bytes.resize(groups * self.width, if self.kind == Kind::And { u8::MAX } else { 0 });
    }
}

impl Accumulator for Registers {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        if matches!(self.kind, Kind::Or | Kind::And) {
            return self.merge(args, groups);
        }
        self.grow(groups.count);
        let (values, valid, bits) =
            (args[0].as_primitive::<Int64Type>().values(), args[args.len() - 1].logical_nulls(), self.width.ilog2());
        for row in (0..values.len()).filter(|row| valid.as_ref().is_none_or(|valid| valid.is_valid(*row))) {
            let (registers, value) =
                (&mut self.bytes[groups.ids[row] as usize * self.width..][..self.width], values[row] as u64);
            if self.kind == Kind::Hashes {
                let register = &mut registers[(value >> (64 - bits)) as usize];
                *register = (*register).max((value << bits | 1 << (bits - 1)).leading_zeros() as u8 + 1);
            } else if let Some(byte) = registers.get_mut((value / 8) as usize) {
                *byte |= 1 << (value % 8);
            } else {
                bail!(
                    IndexOutOfBounds,
                    "INVALID_BITMAP_POSITION",
                    "A bitmap has {} bits, and none at {}.",
                    8 * self.width,
                    values[row]
                );
            }
        }
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        self.grow(groups.count);
        for (id, other) in groups.ids.iter().zip(state[0].as_binary_view()).filter_map(|(id, other)| Some((id, other?)))
        {
            let registers = &mut self.bytes[*id as usize * self.width..][..self.width];
            let pairs = registers.iter_mut().zip(other.iter().chain(std::iter::repeat(&0)));
            match self.kind {
                Kind::Hashes => pairs.for_each(|(register, other)| *register = (*register).max(*other)),
                Kind::Positions | Kind::Or => pairs.for_each(|(register, other)| *register |= other),
                Kind::And => pairs.for_each(|(register, other)| *register &= other),
            }
        }
        Ok(())
    }

    fn state(mut self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.grow(count);
        Ok(vec![Arc::new(BinaryViewArray::from_iter_values(self.bytes.chunks_exact(self.width)))])
    }

    fn finish(mut self: Box<Self>, count: usize) -> Result<ArrayRef> {
        if self.kind != Kind::Hashes {
            return Ok(self.state(count)?.swap_remove(0));
        }
        self.grow(count);
        Ok(Arc::new(Int64Array::from_iter_values(
            self.bytes.chunks_exact(self.width).map(|registers| estimate(registers).round() as i64),
        )))
    }

    fn bytes(&self) -> usize {
        self.bytes.capacity()
    }
}

/// Small and large counts are estimated as in Spark. Between them Spark corrects a bias from measured tables,
/// and this uses Ertl's formula for the empty registers, so the two may differ there, within the deviation.
fn estimate(registers: &[u8]) -> f64 {
    let (m, empty) = (registers.len() as f64, registers.iter().filter(|register| **register == 0).count() as f64);
    let linear = m * (m / empty).ln();
    if linear <= LINEAR_LIMITS.get(registers.len().ilog2() as usize - 4).copied().unwrap_or(m) {
        return linear;
    }
    let alpha = match registers.len() {
        16 => 0.673,
        32 => 0.697,
        64 => 0.709,
        _ => 0.7213 / (1.0 + 1.079 / m),
    };
    let sum: f64 = registers.iter().map(|register| 0.5f64.powi((*register).into())).sum();
    let raw = alpha * m * m / sum;
    if raw >= 5.0 * m {
        return raw;
    }
    let unseen: f64 = (1..64).map(|k| (empty / m).powf(2f64.powi(k)) * 2f64.powi(k - 1)).sum();
    alpha * m * m / (sum + m * unseen)
}
