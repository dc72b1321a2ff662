//! Functions of real numbers.

use std::f64::consts;

use firesteel_expr::kernel::total;
use firesteel_expr::prelude::*;

fn real(name: &'static str, title: &'static str, doc: &'static str, compute: fn(f64) -> f64) -> Definition {
    scalar(name).titled(title).doc(doc).takes([DOUBLE]).returns(DOUBLE).nullable().kernel(kernel!(|x: f64| compute(x)))
}

/// Null at and below `least`.
fn logarithm(name: &'static str, title: &'static str, least: f64, compute: fn(f64) -> f64) -> Definition {
    let kernel = kernel!(|x: f64| (x > least || x.is_nan()).then(|| compute(x)));
    scalar(name).titled(title).takes([DOUBLE]).returns(DOUBLE).nullable().kernel(kernel)
}

fn binary(name: &'static str, title: &'static str, doc: &'static str, compute: fn(f64, f64) -> f64) -> Definition {
    scalar(name).titled(title).doc(doc).takes([DOUBLE, DOUBLE]).returns(DOUBLE).kernel(total(compute))
}

fn sign(x: f64) -> f64 {
    if x == 0.0 { x } else { x.signum() }
}

/// Java's power is NaN where C's is 1.
fn power(base: f64, exponent: f64) -> f64 {
    match exponent {
        2.0 => base * base,
        _ if base.abs() == 1.0 && !exponent.is_finite() => f64::NAN,
        _ => libm::pow(base, exponent),
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        real("acos", "ACOS", "The inverse cosine, in radians.", libm::acos),
        real("acosh", "ACOSH", "The inverse hyperbolic cosine.", |x| match x {
            ..1.0 => f64::NAN,
            1e154.. => libm::log(x) + consts::LN_2,
            _ => libm::log(x + (x * x - 1.0).sqrt()),
        }),
        real("asin", "ASIN", "The inverse sine, in radians.", libm::asin),
        real("asinh", "ASINH", "The inverse hyperbolic sine.", libm::asinh),
        real("atan", "ATAN", "The inverse tangent, in radians.", libm::atan),
        real("atanh", "ATANH", "The inverse hyperbolic tangent.", |x| 0.5 * (libm::log1p(x) - libm::log1p(-x))),
        real("cbrt", "CBRT", "The cube root.", libm::cbrt),
        real("cos", "COS", "The cosine of an angle in radians.", f64::cos),
        real("cosh", "COSH", "The hyperbolic cosine.", libm::cosh),
        real("cot", "COT", "The cotangent of an angle in radians.", |x| 1.0 / x.tan()),
        real("csc", "CSC", "The cosecant of an angle in radians.", |x| 1.0 / x.sin()),
        real("degrees", "DEGREES", "Radians in degrees.", f64::to_degrees),
        real("exp", "EXP", "The number e to this power.", libm::exp),
        real("expm1", "EXPM1", "One less than `exp`, exact near zero.", libm::expm1),
        real("radians", "RADIANS", "Degrees in radians.", f64::to_radians),
        real("rint", "rint", "The nearest whole number, with halves going to the even one.", f64::round_ties_even),
        real("sec", "SEC", "The secant of an angle in radians.", |x| 1.0 / x.cos()),
        real("sin", "SIN", "The sine of an angle in radians.", f64::sin),
        real("sinh", "SINH", "The hyperbolic sine.", libm::sinh),
        real("sqrt", "SQRT", "The square root.", f64::sqrt),
        real("tan", "TAN", "The tangent of an angle in radians.", f64::tan),
        real("tanh", "TANH", "The hyperbolic tangent.", libm::tanh),
        logarithm("ln", "ln", 0.0, libm::log).doc("The natural logarithm."),
        logarithm("log10", "LOG10", 0.0, log10).doc("The logarithm to base 10."),
        logarithm("log2", "LOG2", 0.0, |x| libm::log(x) / consts::LN_2).doc("The logarithm to base 2."),
        logarithm("log1p", "LOG1P", -1.0, libm::log1p).doc("The natural logarithm of one more than the number."),
        binary("atan2", "ATAN2", "The angle of the point (y, x), in radians.", |y, x| libm::atan2(y + 0.0, x + 0.0)),
        binary("hypot", "HYPOT", "The length of the vector (x, y).", libm::hypot),
        binary("power", "POWER", "The first number to the power of the second.", power),
        binary("pow", "pow", "The first number to the power of the second.", power),
        scalar("e").titled("E").doc("Euler's number.").arity(0..=0).bind(|_| Ok(Expr::literal(consts::E))),
        scalar("pi").titled("PI").doc("The number pi.").arity(0..=0).bind(|_| Ok(Expr::literal(consts::PI))),
        scalar("log")
            .doc("The logarithm of the last argument, to the base before it or else to base e.")
            .title(|_, args| format!("LOG({}{})", if args.len() == 1 { "E(), " } else { "" }, args.join(", ")))
            .takes([DOUBLE, DOUBLE])
            .optional(1)
            .nullable()
            .bind(|call| match call.args.len() {
                1 => call.invoke("ln", call.args.clone()),
                _ => Ok(call.strict(
                    DOUBLE,
                    kernel!(|base: f64, x: f64| if base <= 0.0 || x <= 0.0 {
                        None
                    } else {
                        Some(libm::log(x) / libm::log(base))
                    }),
                )),
            }),
        scalar("signum")
            .aliases(&["sign"])
            .doc("-1, 0 or 1, by the sign of a number or an interval.")
            .title(|name, args| format!("{}({})", if name == "sign" { name } else { "SIGNUM" }, args.join(", ")))
            .takes([Param::OneOf(&[DOUBLE, Param::YearMonth, Param::DayTime])])
            .returns(DOUBLE)
            .nullable()
            .prepare(|call| match call.type_of(0) {
                DataType::Double => Ok(kernel!(|x: f64| sign(x))),
                _ => Ok(kernel!(|interval: Value| sign(real_of(&interval)))),
            }),
        scalar("factorial")
            .doc("The product of 1 to n, for n from 0 to 20.")
            .takes([INT])
            .returns(LONG)
            .nullable()
            .kernel(kernel!(|n: i32| (0..=20).contains(&n).then(|| (1..=i64::from(n)).product::<i64>()))),
        scalar("width_bucket")
            .doc("Which of so many equal buckets between two bounds holds a value.")
            .takes([BUCKETED, BUCKETED, BUCKETED, LONG])
            .nullable()
            .bind(|call| {
                let kind = |argument| std::mem::discriminant(call.type_of(argument));
                if let Some(other) = (1..3).find(|argument| kind(*argument) != kind(0)) {
                    return Err(call.wrong_type(other, &call.type_of(0).sql()));
                }
                let kernel = kernel!(|value: Value, from: Value, to: Value, count: i64| {
                    bucket(real_of(&value), real_of(&from), real_of(&to), count)
                });
                Ok(call.strict(LONG, kernel))
            }),
    ]
}

const BUCKETED: Param = Param::OneOf(&[DOUBLE, Param::YearMonth, Param::DayTime]);

/// The steps of Java's `StrictMath.log10`, whose last digit differs from C's.
fn log10(x: f64) -> f64 {
    const LOG10_2_HIGH: f64 = f64::from_bits(0x3FD3_4413_509F_6000);
    const LOG10_2_LOW: f64 = f64::from_bits(0x3D59_FEF3_11F1_2B36);
    if !x.is_finite() {
        return x;
    }
    let exponent = libm::ilogb(x) + i32::from(x < 1.0);
    let (mantissa, exponent) = (libm::scalbn(x, -exponent), f64::from(exponent));
    exponent * LOG10_2_LOW + consts::LOG10_E * libm::log(mantissa) + exponent * LOG10_2_HIGH
}

fn real_of(value: &Value) -> f64 {
    value.as_float().unwrap_or_else(|| value.as_int().unwrap_or(0) as f64)
}

fn bucket(value: f64, from: f64, to: f64, count: i64) -> Option<i64> {
    if !(1..i64::MAX).contains(&count) || value.is_nan() || from == to || !from.is_finite() || !to.is_finite() {
        return None;
    }
    let direction = (to - from).signum();
    Some(match value * direction {
        ahead if ahead < from * direction => 0,
        ahead if ahead >= to * direction => count + 1,
        _ => (count as f64 * (value - from) / (to - from)) as i64 + 1,
    })
}
