//! Rounding. A float is rounded as the decimal that it prints as, so `round(2.675, 2)` is 2.68.

use firesteel_expr::decimal::{self, POWERS};
use firesteel_expr::prelude::*;

use crate::arithmetic::overflow;
use crate::for_integer;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

pub(crate) fn definitions() -> Vec<Definition> {
    let nearest =
        |name, mode| scalar(name).takes([NUMERIC, INT]).defaults([0.into()]).bind(move |call| round(&call, mode));
    vec![
        nearest("round", Mode::HalfUp).doc("Rounds to so many digits, with halves going away from zero."),
        nearest("bround", Mode::HalfEven).doc("Rounds to so many digits, with halves going to the even digit."),
        directed("ceil", Mode::Ceiling).aliases(&["ceiling"]).doc("Rounds up, to a whole number or to so many digits."),
        directed("floor", Mode::Floor).doc("Rounds down, to a whole number or to so many digits."),
    ]
}

/// Drops the last `digits` of a number.
fn drop_digits(value: i128, digits: i32, mode: Mode) -> i128 {
    let unit = POWERS.get(digits as usize).copied().unwrap_or(i128::MAX);
    let (kept, dropped) = (value / unit, (value % unit).abs());
    let away = match mode {
        Mode::HalfUp => dropped >= unit - dropped,
        Mode::HalfEven => dropped > unit - dropped || (dropped == unit - dropped && kept % 2 != 0),
        Mode::Ceiling => value > 0 && dropped > 0,
        Mode::Floor => value < 0 && dropped > 0,
    };
    kept + i128::from(away) * value.signum()
}

fn round_double(value: f64, digits: i32, mode: Mode) -> f64 {
    if !value.is_finite() {
        return value;
    }
    if (0..=15).contains(&digits) {
        let unit = POWERS[digits as usize] as i64 as f64;
        let scaled = value * unit;
        let nearest = scaled.round_ties_even();
        // Far enough from a half for the product's own error not to matter.
        if scaled.abs() < 1e12 && (scaled - nearest).abs() < 0.499 {
            return nearest / unit + 0.0;
        }
    }
    let printed = format!("{value:e}");
    let (mantissa, exponent) = printed.split_once('e').unwrap_or((&printed, "0"));
    let scale =
        mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32) - exponent.parse().unwrap_or(0);
    if digits >= scale {
        return value + 0.0;
    }
    let kept = drop_digits(mantissa.replace('.', "").parse().unwrap_or(0), scale - digits, mode);
    format!("{kept}e{}", -digits).parse().unwrap_or(f64::NAN)
}

fn round(call: &Call, mode: Mode) -> Result<Expr> {
    let digits = call.constant(1)?.as_int().unwrap_or(0).clamp(-1000, 1000) as i32;
    let (mut result, ansi) = (call.type_of(0).clone(), call.settings.ansi);
    let kernel = match result {
        DataType::Double => kernel!(|value: f64, _digits: i32| round_double(value, digits, mode)),
        DataType::Float => kernel!(|value: f32, _digits: i32| round_double(value.into(), digits, mode) as f32),
        DataType::Decimal(precision, scale) => {
            let (scale, whole) = (i32::from(scale), i32::from(precision) - i32::from(scale) + 1);
            let kept = digits.clamp(0, scale.max(0));
            result = decimal::bounded((whole + kept).max(1 - digits), kept);
            let target = result.clone();
            kernel!(|value: i128, _digits: i32| {
                let rounded = decimal::shift(drop_digits(value, (scale - digits).max(0), mode), (-digits).max(0));
                let fitting = rounded.filter(|rounded| decimal::fits(*rounded, 38));
                fitting.ok_or_else(|| decimal::out_of_range("The rounded value", &target))?
            })
        }
        _ => for_integer!(result, T => kernel!(|value: T, _digits: i32| {
            let dropped = (-digits).max(0);
            match decimal::shift(drop_digits(value.into(), dropped, mode), dropped).unwrap_or(0) {
                rounded if ansi && T::try_from(rounded).is_err() => {
                    return Err(overflow(format_args!("Rounding {value}")));
                }
                rounded => rounded as T,
            }
        })),
    };
    Ok(call.strict(result, kernel).with_nullable(true))
}

fn directed(name: &'static str, mode: Mode) -> Definition {
    let title = |name: &str, args: &[String]| match args {
        [value] if name != "ceiling" => format!("{}({value})", name.to_uppercase()),
        _ => format!("{name}({})", args.join(", ")),
    };
    scalar(name).title(title).parameters(&["expr", "scale"]).arity(1..=2).bind(move |mut call| {
        if call.args.len() == 2 {
            if *call.type_of(1) != DataType::Int || call.known(1).is_none_or(|digits| digits.is_null()) {
                bail!(Analysis, "NON_FOLDABLE_ARGUMENT", "The scale of `{name}` must be a constant INT.");
            }
            call.expect(0, DECIMAL)?;
            return round(&call, mode);
        }
        call.expect(0, Param::OneOf(&[DOUBLE, DECIMAL, LONG]))?;
        let rounded = match *call.type_of(0) {
            DataType::Double => {
                let ansi = call.settings.ansi;
                call.strict(
                    LONG,
                    kernel!(|value: f64| {
                        if ansi && value.abs() > i64::MAX as f64 {
                            return Err(overflow(format_args!("{name}({value})")));
                        }
                        (if mode == Mode::Ceiling { value.ceil() } else { value.floor() }) as i64
                    }),
                )
            }
            DataType::Decimal(precision, scale @ 1..) => call.strict(
                decimal::bounded(i32::from(precision) - i32::from(scale) + 1, 0),
                kernel!(|value: i128| drop_digits(value, scale.into(), mode)),
            ),
            _ => call.args[0].clone(),
        };
        Ok(rounded.with_nullable(true))
    })
}
