//! The digits that Java 17 prints for a floating number, where they are not the shortest that read back.
//!
//! Java takes off one digit after another until the rest is within a margin of the value, after Steele and White. It
//! differs from the shortest form in three ways: a value on the margin's edge may not count as within, below a power of
//! two the narrow margin holds on both sides, and a number with an exponent has at least two digits.

use num_bigint::BigUint;
use num_traits::{Pow, ToPrimitive};

/// How a type stores its numbers.
#[derive(Clone, Copy)]
pub(super) struct Width {
    pub mantissa_bits: u32,
    /// The power of two of the least number above 0.
    pub least_power: i32,
}

/// The value as `mantissa * 2^power`, with one unit of the mantissa being the gap to the next number.
fn parts(value: f64, width: Width) -> (u64, i32) {
    let power = (libm::ilogb(value) + 1 - width.mantissa_bits as i32).max(width.least_power);
    (libm::scalbn(value, -power) as u64, power)
}

/// The digits and their power of ten, or nothing where the shortest digits are Java's too.
pub(super) fn unusual_digits(value: f64, width: Width) -> Option<(u64, i64)> {
    let (mantissa, power) = parts(value, width);
    if power <= 0 && !mantissa.is_power_of_two() && mantissa.ilog2() + 1 == width.mantissa_bits {
        return None;
    }
    let magnitude = libm::ilogb(value);
    // Java's own guess at the logarithm, which may be one too high.
    let guess = (libm::scalbn(value, -magnitude) - 1.5) * 0.289_529_654 + 0.176_091_259;
    let exponent = (guess + f64::from(magnitude) * std::f64::consts::LOG10_2).floor() as i32;
    let margin_power = power - 1 - i32::from(mantissa.is_power_of_two());
    let scaled = |number: u64, twos: i32, tens: i32| {
        (BigUint::from(number) * Pow::pow(BigUint::from(5_u8), tens.max(0) as u32)) << (twos + tens.max(0)) as u32
    };
    let lift = (-margin_power).max(0);
    let numbers = [
        scaled(mantissa, power + lift, -exponent),
        scaled(1, margin_power + lift, -exponent),
        scaled(1, lift, exponent),
    ];
    let shared_twos = numbers.iter().filter_map(BigUint::trailing_zeros).min().unwrap_or(0);
    let [mut rest, mut margin, unit] = numbers.map(|number| number >> shared_twos);
    let ten_units = &unit * 10_u8;
    // Only with numbers too long for 64 bits does Java count the upper edge as within.
    let edge_is_within = rest.bits() > 63 || ten_units.bits() > 63;
    let (mut digits, mut count) = (0, 0);
    loop {
        digits = digits * 10 + (&rest / &unit).to_u64()?;
        (rest, margin, count) = (rest % &unit * 10_u8, margin * 10_u8, count + 1);
        let reach = &rest + &margin;
        // Java's 64 bits overflow, and it then misses that the next digit up is within the margin, or stops early.
        let overflows = |number: &BigUint| !edge_is_within && number.bits() > 63;
        let is_within = (reach > ten_units && !overflows(&reach)) || (edge_is_within && reach == ten_units);
        let (low, high) = (rest < margin || overflows(&margin), is_within || overflows(&margin));
        if count > 1 && (low || high) {
            let twice = &rest * 2_u8;
            let rounds_up = high && (!low || twice > ten_units || (twice == ten_units && digits % 2 == 1));
            return Some((digits + u64::from(rounds_up), i64::from(exponent + 1 - count)));
        }
    }
}
