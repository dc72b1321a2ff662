//! Counts, sums, averages and products, and the bitwise and logical aggregates.

use std::marker::PhantomData;

use arrow::array::Int64Array;
use arrow::datatypes::{ArrowNativeType, Float64Type, Int64Type};
use firesteel_expr::prelude::*;
use firesteel_expr::{aggregate, decimal};

use crate::binding::{bound, flag};
use crate::fold::{Fold, column_of, natives};

const SUMMABLE: Param = Param::OneOf(&[NUMERIC, Param::YearMonth, Param::DayTime]);

pub(crate) fn definitions() -> Vec<Definition> {
    let total =
        |name, doc, mean, or_null| aggregate(name).doc(doc).arity(1..=1).bind(move |call| total(call, mean, or_null));
    let bitwise =
        |name, doc, combine| aggregate(name).doc(doc).takes([INTEGRAL]).bind(move |call| bits(&call, combine));
    let logical = |name, doc, combine| aggregate(name).doc(doc).takes([BOOLEAN]).bind(move |call| bits(&call, combine));
    let regression_mean = |name, doc, argument: usize| {
        aggregate(name).doc(doc).takes([NUMERIC, NUMERIC]).bind(move |call| {
            let (value, other) = (call.args[argument].clone(), call.args[1 - argument].clone());
            let paired = Expr::case(
                [(call.invoke("isnotnull", vec![other])?, value.clone())],
                Expr::null(value.data_type().clone()),
            );
            call.invoke("avg", vec![paired])
        })
    };
    vec![
        aggregate("count")
            .doc("The number of rows, or of those in which no argument is null.")
            .title(|name, args| format!("{name}({})", if args.is_empty() { "1".into() } else { args.join(", ") }))
            .bind(|call| count(&call, call.args.clone())),
        aggregate("count_if").doc("The number of rows in which the condition is true.").takes([BOOLEAN]).bind(|call| {
            bound(&call, call.args.clone(), DataType::Long, CountTrue.aggregate())
                .map(|count| count.with_nullable(false))
        }),
        aggregate("regr_count")
            .doc("The number of pairs with no null.")
            .takes([NUMERIC, NUMERIC])
            .bind(|call| count(&call, call.args.clone())),
        total("sum", "The sum of the values.", false, false),
        total("try_sum", "The sum of the values, or null if it overflows.", false, true),
        total("avg", "The mean of the values.", true, false).aliases(&["mean"]),
        total("try_avg", "The mean of the values, or null if it overflows.", true, true),
        regression_mean("regr_avgx", "The mean of x in the pairs (y, x) with no null.", 1),
        regression_mean("regr_avgy", "The mean of y in the pairs (y, x) with no null.", 0),
        aggregate("product").doc("The product of the values.").takes([DOUBLE]).bind(|call| product(&call)),
        aggregate("pandas_product").takes([NUMERIC, BOOLEAN]).bind(pandas_product),
        bitwise("bit_and", "The bitwise AND of the values.", Combine::And),
        bitwise("bit_or", "The bitwise OR of the values.", Combine::Or),
        bitwise("bit_xor", "The bitwise XOR of the values.", Combine::Xor),
        logical("bool_and", "Whether every value is true.", Combine::And).aliases(&["every"]),
        logical("bool_or", "Whether some value is true.", Combine::Or).aliases(&["any", "some"]),
    ]
}

fn count(call: &Call, mut args: Vec<Expr>) -> Result<Expr> {
    args.retain(|arg| call.distinct || arg.as_literal().is_none_or(Value::is_null));
    Ok(bound(call, args, DataType::Long, Count.aggregate())?.with_nullable(false))
}

fn counts(states: &[[i64; 1]]) -> Result<ArrayRef> {
    Ok(Arc::new(Int64Array::from(states.as_flattened().to_vec())))
}

#[derive(Clone)]
struct Count;

impl Fold<1> for Count {
    type Word = Int64Type;

    fn adder(&self, _: &[ArrayRef]) -> impl Fn(&mut [i64; 1], usize) {
        |[count], _| *count += 1
    }

    fn merge(&self, [count]: &mut [i64; 1], [later]: &[i64; 1]) {
        *count += later;
    }

    fn finish(&self, states: &[[i64; 1]]) -> Result<ArrayRef> {
        counts(states)
    }
}

#[derive(Clone)]
struct CountTrue;

impl Fold<1> for CountTrue {
    type Word = Int64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut [i64; 1], usize) {
        let flags = args[0].as_boolean().values();
        |[count], row| *count += i64::from(flags.value(row))
    }

    fn merge(&self, state: &mut [i64; 1], later: &[i64; 1]) {
        Count.merge(state, later);
    }

    fn finish(&self, states: &[[i64; 1]]) -> Result<ArrayRef> {
        counts(states)
    }
}

fn total(mut call: Call, mean: bool, or_null: bool) -> Result<Expr> {
    match call.type_of(0) {
        DataType::Timestamp => call.cast_argument(0, &DataType::Double)?,
        _ => call.expect(0, SUMMABLE)?,
    }
    let input = call.type_of(0).clone();
    let result = match (&input, mean) {
        (DataType::Decimal(precision, scale), false) => decimal::bounded(i32::from(*precision) + 10, (*scale).into()),
        (DataType::Decimal(precision, scale), true) => {
            decimal::bounded(i32::from(*precision) + 4, i32::from(*scale) + 4)
        }
        (DataType::YearMonth(..), true) => DataType::YEAR_TO_MONTH,
        (DataType::DayTime(..), true) => DataType::DAY_TO_SECOND,
        (interval, false) if interval.is_ansi_interval() => input.clone(),
        (number, false) if number.is_integral() => DataType::Long,
        _ => DataType::Double,
    };
    let on_overflow = match (or_null, call.settings.ansi || input.is_ansi_interval()) {
        (false, true) => Overflow::Fail,
        (false, false) if input.is_integral() => Overflow::Wrap,
        _ => Overflow::Null,
    };
    let total = Total { input: input.clone(), result: result.clone(), mean, on_overflow };
    let aggregate = match input {
        DataType::Float | DataType::Double => {
            call.cast_argument(0, &DataType::Double)?;
            FloatSum { mean }.aggregate().ordered(true)
        }
        DataType::Decimal(..) => ExactSum::<i128>(total, PhantomData).aggregate(),
        DataType::Long | DataType::DayTime(..) => ExactSum::<i64>(total, PhantomData).aggregate(),
        DataType::Int | DataType::YearMonth(..) => ExactSum::<i32>(total, PhantomData).aggregate(),
        _ => {
            call.cast_argument(0, &DataType::Int)?;
            ExactSum::<i32>(total, PhantomData).aggregate()
        }
    };
    bound(&call, call.args.clone(), result, aggregate)
}

#[derive(Clone, Copy)]
enum Overflow {
    Fail,
    Wrap,
    Null,
}

#[derive(Clone)]
struct Total {
    input: DataType,
    result: DataType,
    mean: bool,
    on_overflow: Overflow,
}

impl Total {
    /// The result's stored value, which `fit` checks.
    fn value<T>(&self, state: &[i64; 3], fit: impl Fn(i128) -> Option<T>) -> Result<Option<T>> {
        let (sum, count) = (wide(state), i128::from(state[2]));
        let exact = match (&self.input, &self.result) {
            _ if count == 0 => return Ok(None),
            _ if count < 0 => None,
            _ if !self.mean => Some(sum),
            (DataType::Decimal(_, from), DataType::Decimal(_, to)) => {
                let factor = decimal::POWERS[(to - from) as usize];
                let fraction = decimal::divide_rounding(sum % count * factor, count);
                (sum / count).checked_mul(factor).and_then(|whole| whole.checked_add(fraction))
            }
            _ => fit(sum).map(|_| decimal::divide_rounding(sum, count)),
        };
        match (exact.and_then(&fit), self.on_overflow) {
            (None, Overflow::Wrap) => Ok(fit(i128::from(sum as i64))),
            (None, Overflow::Fail) if matches!(self.result, DataType::Decimal(..)) => {
                Err(decimal::out_of_range("The total", &self.result))
            }
            (None, Overflow::Fail) if self.result.is_ansi_interval() => {
                bail!(
                    Arithmetic,
                    "INTERVAL_ARITHMETIC_OVERFLOW.WITH_SUGGESTION",
                    "The sum of the intervals overflows. `try_sum` and `try_avg` give null instead."
                )
            }
            (None, Overflow::Fail) => {
                bail!(
                    Arithmetic,
                    "ARITHMETIC_OVERFLOW",
                    "The sum overflows {}. `try_sum` and `try_avg` give null instead.",
                    self.result.sql()
                )
            }
            (value, _) => Ok(value),
        }
    }

    fn finish(&self, states: &[[i64; 3]]) -> Result<ArrayRef> {
        let (states, result) = (states.iter(), &self.result);
        match result {
            DataType::Double => {
                column_of(states.map(|state| Ok((state[2] > 0).then(|| wide(state) as f64 / state[2] as f64))), result)
            }
            DataType::Decimal(precision, _) => column_of(
                states.map(|state| self.value(state, |sum| decimal::fits(sum, *precision).then_some(sum))),
                result,
            ),
            DataType::YearMonth(..) => {
                column_of(states.map(|state| self.value(state, |sum| i32::try_from(sum).ok())), result)
            }
            _ => column_of(states.map(|state| self.value(state, |sum| i64::try_from(sum).ok())), result),
        }
    }
}

/// The 128-bit number in a state's first two words.
#[inline]
pub(crate) fn wide(state: &[i64; 3]) -> i128 {
    i128::from(state[1]) << 64 | i128::from(state[0] as u64)
}

/// Sums in 128 bits, so the order of the rows never matters. The third word counts; its sign marks an overflow.
#[derive(Clone)]
struct ExactSum<T>(Total, PhantomData<T>);

#[inline]
fn add_exactly(state: &mut [i64; 3], value: i128, count: i64, may_overflow: bool) {
    let (sum, overflowed) = wide(state).overflowing_add(value);
    *state = [sum as i64, (sum >> 64) as i64, state[2].wrapping_add(count)];
    if may_overflow && overflowed {
        std::hint::cold_path();
        state[2] |= i64::MIN;
    }
}

impl<T: ArrowNativeType + Into<i128>> Fold<3> for ExactSum<T> {
    type Word = Int64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut [i64; 3], usize) {
        let values = natives::<T>(&args[0]);
        move |state, row| add_exactly(state, values[row].into(), 1, size_of::<T>() > 8)
    }

    fn merge(&self, state: &mut [i64; 3], later: &[i64; 3]) {
        add_exactly(state, wide(later), later[2] & i64::MAX, true);
        state[2] |= later[2] & i64::MIN;
    }

    fn finish(&self, states: &[[i64; 3]]) -> Result<ArrayRef> {
        self.0.finish(states)
    }
}

#[derive(Clone)]
struct FloatSum {
    mean: bool,
}

impl Fold<2> for FloatSum {
    type Word = Float64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut [f64; 2], usize) {
        let values = natives::<f64>(&args[0]);
        move |state, row| self.merge(state, &[values[row], 1.0])
    }

    #[inline]
    fn merge(&self, state: &mut [f64; 2], later: &[f64; 2]) {
        *state = [state[0] + later[0], state[1] + later[1]];
    }

    fn finish(&self, states: &[[f64; 2]]) -> Result<ArrayRef> {
        let value = |[sum, count]: &[f64; 2]| Ok((*count > 0.0).then(|| if self.mean { sum / count } else { *sum }));
        column_of(states.iter().map(value), &DataType::Double)
    }
}

fn product(call: &Call) -> Result<Expr> {
    bound(call, call.args[..1].to_vec(), DataType::Double, Product.aggregate().ordered(true))
}

/// Whole numbers stay whole, and a null that is not skipped makes the product null.
fn pandas_product(mut call: Call) -> Result<Expr> {
    let product = if call.type_of(0).is_integral() {
        call.cast_argument(0, &DataType::Long)?;
        bound(&call, call.args[..1].to_vec(), DataType::Long, Combine::Multiply.aggregate())?
    } else {
        call.cast_argument(0, &DataType::Double)?;
        product(&call)?
    };
    if flag(&call, 1)? {
        return Ok(product);
    }
    let has_null = call.invoke("bool_or", vec![call.invoke("isnull", call.args[..1].to_vec())?])?;
    Ok(Expr::case([(has_null, Expr::null(product.data_type().clone()))], product))
}

#[derive(Clone)]
struct Product;

impl Fold<2> for Product {
    type Word = Float64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut [f64; 2], usize) {
        let values = natives::<f64>(&args[0]);
        move |state, row| self.merge(state, &[values[row], 1.0])
    }

    fn merge(&self, state: &mut [f64; 2], later: &[f64; 2]) {
        if later[1] > 0.0 {
            *state = [if state[1] > 0.0 { state[0] * later[0] } else { later[0] }, 1.0];
        }
    }

    fn finish(&self, states: &[[f64; 2]]) -> Result<ArrayRef> {
        FloatSum { mean: false }.finish(states)
    }
}

/// Works on `BIGINT`s, and gives the argument's own type back.
pub(crate) fn bits(call: &Call, combine: Combine) -> Result<Expr> {
    let combined =
        bound(call, vec![call.cast(call.args[0].clone(), &DataType::Long)?], DataType::Long, combine.aggregate())?;
    call.cast(combined, call.type_of(0))
}

#[derive(Clone, Copy)]
pub(crate) enum Combine {
    And,
    Or,
    Xor,
    Multiply,
}

impl Fold<2> for Combine {
    type Word = Int64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut [i64; 2], usize) {
        let values = natives::<i64>(&args[0]);
        move |state, row| self.merge(state, &[values[row], 1])
    }

    #[inline]
    fn merge(&self, [value, seen]: &mut [i64; 2], [later, later_seen]: &[i64; 2]) {
        *value = match self {
            _ if *later_seen == 0 => return,
            _ if *seen == 0 => *later,
            Self::And => *value & later,
            Self::Or => *value | later,
            Self::Xor => *value ^ later,
            Self::Multiply => value.wrapping_mul(*later),
        };
        *seen = 1;
    }

    fn finish(&self, states: &[[i64; 2]]) -> Result<ArrayRef> {
        column_of(states.iter().map(|[value, seen]| Ok((*seen > 0).then_some(*value))), &DataType::Long)
    }
}
