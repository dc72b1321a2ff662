//! The arithmetic operators on integers and floats. Decimals and datetimes are handed on.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_expr::decimal;
use firesteel_expr::kernel::{Native, guarded, total};
use firesteel_expr::prelude::*;
use firesteel_expr::{Widening, common_type};

use crate::{decimals, for_integer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    Modulo,
}
use Operator::*;

pub(crate) fn definitions() -> Vec<Definition> {
    let operator = |name, doc, operator| scalar(name).doc(doc).arity(2..=2).bind(move |call| bind(call, operator));
    let attempt = |name, doc, symbol| {
        scalar(name).doc(doc).arity(2..=2).bind(move |mut call| {
            if !call.settings.ansi && !call.args.iter().any(|arg| is_temporal(arg.data_type())) {
                promote_strings(&mut call)?;
            }
            call.attempt(symbol)
        })
    };
    let signed = [Param::OneOf(&[NUMERIC, Param::DayTime, Param::YearMonth, Param::CalendarInterval])];
    vec![
        operator("+", "Adds numbers or intervals, or moves a datetime forward.", Add).infix("+").typed_title(sum_title),
        operator("-", "Subtracts numbers, intervals or datetimes.", Subtract)
            .arity(1..=2)
            .title(|_, args| format!("({}{})", if args.len() == 1 { "- " } else { "" }, args.join(" - ")))
            .typed_title(difference_title),
        operator("*", "Multiplies numbers, or an interval by a number.", Multiply)
            .infix("*")
            .typed_title(product_title),
        operator("/", "Divides, giving a double, a decimal or an interval.", Divide).infix("/").typed_title(
            |args, types| {
                (types.first() == Some(&&DataType::CalendarInterval))
                    .then(|| format!("divide_interval({})", args.join(", ")))
            },
        ),
        operator("div", "Divides and drops the fraction.", Quotient).infix("div"),
        operator("%", "The remainder, with the sign of the dividend.", Remainder).infix("%"),
        operator("mod", "The remainder, with the sign of the dividend.", Remainder),
        operator("pmod", "The remainder, made positive.", Modulo),
        attempt("try_add", "Adds, giving null on overflow.", "+"),
        attempt("try_subtract", "Subtracts, giving null on overflow.", "-"),
        attempt("try_multiply", "Multiplies, giving null on overflow.", "*"),
        attempt("try_divide", "Divides, giving null for a divisor of zero.", "/"),
        attempt("try_mod", "The remainder, or null for a divisor of zero.", "%"),
        scalar("negative").doc("Changes the sign.").takes(signed).bind(|call| Ok(change_sign(&call, true))),
        scalar("positive")
            .doc("The value itself.")
            .title(|_, args| format!("(+ {})", args.join(", ")))
            .takes(signed)
            .bind(|call| Ok(call.args[0].clone())),
        scalar("abs")
            .doc("The value without its sign.")
            .takes([Param::OneOf(&[NUMERIC, Param::DayTime, Param::YearMonth])])
            .bind(|call| Ok(change_sign(&call, false))),
    ]
}

fn is_interval(data_type: &DataType) -> bool {
    data_type.is_ansi_interval() || *data_type == DataType::CalendarInterval
}

fn is_temporal(data_type: &DataType) -> bool {
    is_interval(data_type) || data_type.is_timestamp() || matches!(data_type, DataType::Date | DataType::Time(_))
}

fn is_whole_days(data_type: &DataType) -> bool {
    matches!(data_type, DataType::DayTime(_, firesteel_types::DayTimeUnit::Day))
}

fn sum_title(args: &[String], types: &[&DataType]) -> Option<String> {
    let ([a, b], &[left, right]) = (args, types) else { return None };
    let is_start = |side: &DataType, other| {
        !is_interval(side) && (is_temporal(side) || (*side == DataType::String && is_interval(other)))
    };
    let (start, step, start_type, step_type) = match (is_start(left, right), is_start(right, left)) {
        (true, _) => (a, b, left, right),
        (_, true) => (b, a, right, left),
        _ => return None,
    };
    Some(match start_type {
        DataType::Date if is_whole_days(step_type) => format!("date_add({start}, extractansiintervaldays({step}))"),
        DataType::Date if step_type.is_numeric() => format!("date_add({start}, {step})"),
        _ => format!("{start} + {step}"),
    })
}

fn product_title(args: &[String], types: &[&DataType]) -> Option<String> {
    match (args, types) {
        ([span, number], [DataType::CalendarInterval, _]) | ([number, span], [_, DataType::CalendarInterval]) => {
            Some(format!("multiply_interval({span}, {number})"))
        }
        ([number, span], [_, right]) if right.is_ansi_interval() => Some(format!("({span} * {number})")),
        _ => None,
    }
}

fn difference_title(args: &[String], types: &[&DataType]) -> Option<String> {
    let ([a, b], &[left, right]) = (args, types) else { return None };
    match left {
        DataType::Date if is_whole_days(right) => Some(format!("date_add({a}, (- extractansiintervaldays({b})))")),
        DataType::Date if right.is_numeric() => Some(format!("date_sub({a}, {b})")),
        _ => (is_interval(right) && !is_interval(left) && *left != DataType::Null).then(|| format!("{a} - {b}")),
    }
}

/// Casts strings among two operands as arithmetic does.
pub(crate) fn promote_strings(call: &mut Call) -> Result<()> {
    for (side, other) in [(0, 1), (1, 0)] {
        if *call.type_of(side) == DataType::String {
            let to = match call.settings.ansi {
                true => common_type(&DataType::String, call.type_of(other), Widening::Strings, call.settings),
                false => Some(DataType::Double),
            };
            call.cast_argument(side, &to.unwrap_or(DataType::String))?;
        }
    }
    Ok(())
}

/// Casts two operands to one type, which must be accepted by `param`.
pub(crate) fn unify_operands(call: &mut Call, param: Param) -> Result<DataType> {
    let (left, right) = (call.type_of(0), call.type_of(1));
    let common = match common_type(left, right, Widening::Decimals, call.settings) {
        Some(DataType::Null) => param.into(),
        Some(common) if param.accepts(&common) => common,
        _ if left == right => return Err(call.mismatch("BINARY_OP_WRONG_TYPE")),
        _ => return Err(call.mismatch("BINARY_OP_DIFF_TYPES")),
    };
    (0..2).try_for_each(|side| call.cast_argument(side, &common))?;
    Ok(common)
}

fn bind(mut call: Call, operator: Operator) -> Result<Expr> {
    if call.args.len() == 1 {
        return call.invoke("negative", call.args.clone());
    }
    let (left, right) = (call.type_of(0), call.type_of(1));
    let handed_on = match operator {
        Add if is_temporal(left) || is_temporal(right) => Some("datetime_add"),
        Subtract if is_temporal(left) || is_temporal(right) => Some("datetime_subtract"),
        Multiply if is_interval(left) || is_interval(right) => Some("interval_multiply"),
        Divide if is_interval(left) => Some("interval_divide"),
        _ => None,
    };
    if let Some(name) = handed_on {
        return call.invoke(name, call.args.clone());
    }
    promote_strings(&mut call)?;
    let ansi = call.settings.ansi;
    let bound = if decimals::cast_operands(&mut call)? {
        decimals::bind(call, operator)?
    } else {
        let numbers = (0..2).all(|side| call.type_of(side).is_numeric() || *call.type_of(side) == DataType::Null);
        if operator == Divide && numbers {
            call.expect_all(&[DOUBLE])?;
        }
        let divisible = Param::OneOf(&[INTEGRAL, Param::YearMonth, Param::DayTime]);
        let mut operands = unify_operands(&mut call, if operator == Quotient { divisible } else { NUMERIC })?;
        if operator == Quotient && operands.is_integral() {
            call.expect_all(&[LONG])?;
            operands = DataType::Long;
        }
        let kernel = match operands {
            DataType::Float => floating::<f32>(operator, ansi),
            DataType::Double => floating::<f64>(operator, ansi),
            _ => for_integer!(operands, T => integral::<T>(operator, ansi)),
        };
        call.strict(if operator == Quotient { DataType::Long } else { operands }, kernel)
    };
    Ok(bound.with_nullable(bound.nullable() || !matches!(operator, Add | Subtract | Multiply)))
}

const ADVICE: &str = "Use a `try_` function, or set spark.sql.ansi.enabled to false";

pub(crate) fn by_zero<T>(operator: Operator, ansi: bool) -> Result<Option<T>> {
    let condition = if matches!(operator, Divide | Quotient) { "DIVIDE_BY_ZERO" } else { "REMAINDER_BY_ZERO" };
    if ansi { Err(error!(Arithmetic, condition, "Division by zero. {ADVICE}, to get NULL instead.")) } else { Ok(None) }
}

pub(crate) fn overflow(what: std::fmt::Arguments) -> Error {
    error!(Arithmetic, "ARITHMETIC_OVERFLOW", "{what} overflows. {ADVICE}, to go on.")
}

fn floating<T: Native + num_traits::Float>(operator: Operator, ansi: bool) -> Kernel {
    let careful = move |_, _| by_zero(operator, ansi);
    match operator {
        Add => total(|a: T, b: T| a + b),
        Subtract => total(|a: T, b: T| a - b),
        Multiply => total(|a: T, b: T| a * b),
        Divide | Quotient => guarded(|a: T, b: T| (a / b, b.is_zero()), careful),
        Remainder => guarded(|a: T, b: T| (a % b, b.is_zero()), careful),
        Modulo => guarded(|a: T, b: T| (if a % b < T::zero() { (a % b + b) % b } else { a % b }, b.is_zero()), careful),
    }
}

trait Integer: Native + num_traits::PrimInt + Into<i64> + std::fmt::Display {
    fn wrapped(wide: i64) -> Self;
    fn times(self, other: Self) -> (Self, bool);
}

macro_rules! integer {
    ($($native:ty),+) => {$(
        impl Integer for $native {
            fn wrapped(wide: i64) -> Self {
                wide as Self
            }

            fn times(self, other: Self) -> (Self, bool) {
                self.overflowing_mul(other)
            }
        }
    )+};
}
integer!(i8, i16, i32, i64);

/// Dividing 32 bits is several times faster than dividing 64.
#[inline]
fn remainder(a: i64, b: i64) -> i64 {
    match (u32::try_from(a), u32::try_from(b)) {
        (Ok(a), Ok(b)) => a.checked_rem(b).unwrap_or(0).into(),
        _ => a.checked_rem(b).unwrap_or(0),
    }
}

fn integral<T: Integer>(operator: Operator, ansi: bool) -> Kernel {
    let fails = |symbol: char| {
        move |a: T, b: T| match size_of::<T>() {
            ..4 => {
                Err(error!(Arithmetic, "BINARY_ARITHMETIC_OVERFLOW", "{a} {symbol} {b} overflows. {ADVICE}, to go on."))
            }
            _ => Err(overflow(format_args!("{a} {symbol} {b}"))),
        }
    };
    let add = |a: T, b: T| T::wrapped(a.into().wrapping_add(b.into()));
    let subtract = |a: T, b: T| T::wrapped(a.into().wrapping_sub(b.into()));
    let undivided = move |_, _| by_zero(operator, ansi);
    match operator {
        // Tests of the sign bits vectorise, where the processor's overflow flag does not.
        Add => guarded(move |a, b| (add(a, b), ansi & ((a ^ add(a, b)) & (b ^ add(a, b)) < T::zero())), fails('+')),
        Subtract => {
            guarded(move |a, b| (subtract(a, b), ansi & ((a ^ b) & (a ^ subtract(a, b)) < T::zero())), fails('-'))
        }
        Multiply => guarded(move |a: T, b| (a.times(b).0, ansi & a.times(b).1), fails('*')),
        Divide | Quotient => guarded(
            |a: T, b: T| a.into().checked_div(b.into()).map_or((0, true), |quotient| (quotient, false)),
            move |a, b| match b.is_zero() {
                true => by_zero(operator, ansi),
                false if ansi => Err(overflow(format_args!("{a} div {b}"))),
                false => Ok(Some(i64::MIN)),
            },
        ),
        Remainder => guarded(|a: T, b: T| (T::wrapped(remainder(a.into(), b.into())), b.is_zero()), undivided),
        Modulo => {
            let modulo = |a: i64, b: i64| match remainder(a, b) {
                // Java adds narrower integers in 32 bits, and lets the sum wrap.
                negative @ ..0 if size_of::<T>() <= 4 => remainder((negative + b) as i32 as i64, b),
                negative @ ..0 => remainder(negative.wrapping_add(b), b),
                rest => rest,
            };
            guarded(move |a: T, b: T| (T::wrapped(modulo(a.into(), b.into())), b.is_zero()), undivided)
        }
    }
}

/// Negates all values, or just the negative ones.
fn change_sign(call: &Call, all: bool) -> Expr {
    let (data_type, name) = (call.type_of(0).clone(), call.name);
    let (checked, is_interval) = (call.settings.ansi, data_type.is_ansi_interval());
    let kernel = match data_type {
        DataType::Float => kernel!(|value: f32| if all { -value } else { value.abs() }),
        DataType::Double => kernel!(|value: f64| if all { -value } else { value.abs() }),
        DataType::Decimal(precision @ 35.., _) => {
            let result = data_type.clone();
            kernel!(|value: i128| match if all || value < 0 { to_34_digits(-value) } else { value } {
                changed if decimal::fits(changed, precision) => changed,
                _ => bail!(
                    Arithmetic,
                    "NUMERIC_VALUE_OUT_OF_RANGE.WITHOUT_SUGGESTION",
                    "Rounded to 34 digits, the value does not fit {}.",
                    result.sql()
                ),
            })
        }
        DataType::Decimal(..) => kernel!(|value: i128| if all { -value } else { value.abs() }),
        DataType::CalendarInterval => kernel!(|value: IntervalMonthDayNano| match value.checked_neg() {
            None if checked => return Err(overflow(format_args!("Negating the interval"))),
            _ => value.wrapping_neg(),
        }),
        _ => for_integer!(data_type, T => kernel!(|value: T| match value {
            T::MIN if is_interval => {
                bail!(Arithmetic, "INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION", "The interval is too long.")
            }
            T::MIN if checked => return Err(overflow(format_args!("{name}({value})"))),
            _ if all => value.wrapping_neg(),
            _ => value.wrapping_abs(),
        })),
    };
    call.strict(data_type, kernel)
}

/// Spark changes a decimal's sign in IEEE's decimal128, which keeps 34 digits and rounds halves to even.
fn to_34_digits(value: i128) -> i128 {
    if value.abs() < decimal::POWERS[34] {
        return value;
    }
    let unit = decimal::POWERS[value.abs().ilog10() as usize - 33];
    let (kept, dropped) = (value.abs() / unit, value.abs() % unit);
    value.signum() * (kept + i128::from(2 * dropped + kept % 2 > unit)) * unit
}
