//! Arithmetic on decimals, with Spark's result types.
//!
//! Values that fit 64 bits take a path without checks. The rest are computed exactly, in 256 bits.

use arrow::datatypes::i256;
use firesteel_expr::decimal::{self, POWERS};
use firesteel_expr::kernel::{guarded, total};
use firesteel_expr::prelude::*;

use crate::arithmetic::Operator::{self, *};
use crate::arithmetic::{by_zero, overflow};

/// Makes both operands decimals, if one is a decimal and the other is exact. A literal takes just the digits it has.
pub(crate) fn cast_operands(call: &mut Call) -> Result<bool> {
    let is_decimal = |side| matches!(call.type_of(side), DataType::Decimal(..));
    let Some(other) = [0, 1].into_iter().find(|side| is_decimal(1 - side)) else { return Ok(false) };
    let to = match (call.type_of(other), call.args[other].as_literal()) {
        (DataType::Short | DataType::Int | DataType::Long, Some(Value::Int(value))) => {
            DataType::Decimal(value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0)
        }
        (DataType::Null, _) => call.type_of(1 - other).clone(),
        (exact, _) => match decimal::digits_of(exact) {
            Some((precision, scale)) => DataType::Decimal(precision, scale),
            None => return Ok(false),
        },
    };
    call.cast_argument(other, &to).map(|()| true)
}

fn digits(data_type: &DataType) -> (i32, i32) {
    decimal::digits_of(data_type).map_or((0, 0), |(precision, scale)| (precision.into(), scale.into()))
}

fn result_type(operator: Operator, (p, s): (i32, i32), (q, t): (i32, i32), may_round: bool) -> DataType {
    let (precision, scale) = match operator {
        Add | Subtract => ((p - s).max(q - t) + s.max(t) + 1, s.max(t)),
        Multiply => (p + q + 1, s + t),
        Divide if may_round => (p - s + t + (s + q + 1).max(6), (s + q + 1).max(6)),
        Divide => {
            let (whole, fraction) = ((p - s + t).min(38), (s + q + 1).clamp(6, 38));
            let excess = whole + fraction - 38;
            if excess > 0 { (38, fraction - (excess / 2 + 1)) } else { (whole + fraction, fraction) }
        }
        Quotient => return DataType::Long,
        Remainder | Modulo => ((p - s).min(q - t) + s.max(t), s.max(t)),
    };
    if may_round { decimal::adjusted(precision, scale) } else { decimal::bounded(precision, scale) }
}

fn power(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent as u32)
}

fn divide_rounding(dividend: i256, divisor: i256) -> i256 {
    let (quotient, rest) = (dividend / divisor, (dividend % divisor).wrapping_abs());
    let away = rest >= divisor.wrapping_abs() - rest;
    if away { quotient + dividend.signum() * divisor.signum() } else { quotient }
}

/// One operation between two decimal types.
#[derive(Clone, Copy)]
struct Exact {
    operator: Operator,
    scales: (i32, i32),
    precision: u8,
    scale: i32,
    ansi: bool,
}

impl Exact {
    fn aligned(self, a: i128, b: i128) -> Option<(i256, i256)> {
        let (s, t) = self.scales;
        Some((i256::from_i128(a) * power(s.max(t) - s)?, i256::from_i128(b) * power(s.max(t) - t)?))
    }

    fn unchecked(self, a: i128, b: i128) -> Option<i128> {
        let (s, t) = self.scales;
        let (value, scale) = match self.operator {
            Add => self.aligned(a, b).map(|(a, b)| (a + b, s.max(t)))?,
            Subtract => self.aligned(a, b).map(|(a, b)| (a - b, s.max(t)))?,
            Multiply => (i256::from_i128(a) * i256::from_i128(b), s + t),
            Divide => {
                let shift = self.scale - s + t;
                let dividend = i256::from_i128(a).checked_mul(power(shift.max(0))?)?;
                (divide_rounding(dividend, i256::from_i128(b) * power((-shift).max(0))?), self.scale)
            }
            Quotient => return self.aligned(a, b).map(|(a, b)| (a / b).as_i128()),
            Remainder | Modulo => {
                let (a, b) = self.aligned(a, b)?;
                (if self.operator == Modulo && (a % b).is_negative() { (a % b + b) % b } else { a % b }, s.max(t))
            }
        };
        if scale == self.scale { value } else { divide_rounding(value, power(scale - self.scale)?) }.to_i128()
    }

    fn compute(self, a: i128, b: i128) -> Result<Option<i128>> {
        if b == 0 && !matches!(self.operator, Add | Subtract | Multiply) {
            return by_zero(self.operator, self.ansi);
        }
        match self.unchecked(a, b).filter(|value| decimal::fits(*value, self.precision)) {
            None if self.ansi => {
                Err(decimal::out_of_range("The result", &DataType::Decimal(self.precision, self.scale as i8)))
            }
            value => Ok(value),
        }
    }
}

#[inline(always)]
fn is_wide(value: i128) -> bool {
    i128::from(value as i64) != value
}

pub(crate) fn bind(mut call: Call, operator: Operator) -> Result<Expr> {
    let ((p, s), (q, t), ansi) = (digits(call.type_of(0)), digits(call.type_of(1)), call.settings.ansi);
    let may_round = call.settings.flag("spark.sql.decimalOperations.allowPrecisionLoss");
    let result = result_type(operator, (p, s), (q, t), may_round);
    let (precision, scale) = if operator == Quotient { (38, 0) } else { digits(&result) };
    let exact = Exact { operator, scales: (s, t), precision: precision as u8, scale, ansi };
    let careful = move |a, b| exact.compute(a, b);
    let nullable = call.any_nullable() || !ansi;
    let narrow_product = |a: i128, b: i128| i128::from(a as i64) * i128::from(b as i64);
    let kernel = match operator {
        Add | Subtract if (p - s).max(q - t) + s.max(t) < 38 => {
            for (side, whole) in [(0, p - s), (1, q - t)] {
                call.cast_argument(side, &decimal::bounded(whole + scale, scale))?;
            }
            if operator == Add { total(i128::wrapping_add) } else { total(i128::wrapping_sub) }
        }
        Add | Subtract if s.max(t) == scale && s.abs_diff(t) < 18 => {
            let (left, right) = (POWERS[(scale - s) as usize], POWERS[(scale - t) as usize]);
            let right = if operator == Add { right } else { -right };
            let fast = move |a, b| (narrow_product(a, left) + narrow_product(b, right), is_wide(a) | is_wide(b));
            guarded(fast, careful)
        }
        Multiply if s + t == scale => guarded(move |a, b| (narrow_product(a, b), is_wide(a) | is_wide(b)), careful),
        Multiply => guarded(
            move |a, b| (decimal::shift(narrow_product(a, b), scale - s - t).unwrap_or(0), is_wide(a) | is_wide(b)),
            careful,
        ),
        Divide if scale >= s - t => {
            let fast = move |a: i128, b: i128| match decimal::shift(a, scale - s + t) {
                Some(dividend) if b != 0 && decimal::fits(dividend, 38) => {
                    let quotient = decimal::divide_rounding(dividend, b);
                    (quotient, !decimal::fits(quotient, precision as u8))
                }
                _ => (0, true),
            };
            guarded(fast, careful)
        }
        Quotient => kernel!(|a: i128, b: i128| match careful(a, b)? {
            Some(quotient) if ansi && is_wide(quotient) =>
                return Err(overflow(format_args!("The quotient {quotient}"))),
            quotient => quotient.map(|quotient| quotient as i64),
        }),
        _ => kernel!(|a: i128, b: i128| careful(a, b)?),
    };
    Ok(call.strict(result, kernel).with_nullable(nullable))
}
