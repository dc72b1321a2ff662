//! Operators, conditions, arithmetic, hashes and random numbers.

mod arithmetic;
mod bits;
mod comparison;
mod conditions;
mod conversion;
mod decimals;
mod hash;
mod membership;
mod random;
mod reals;
mod rounding;

pub fn definitions() -> Vec<firesteel_expr::Definition> {
    let families = [
        arithmetic::definitions(),
        bits::definitions(),
        comparison::definitions(),
        conditions::definitions(),
        conversion::definitions(),
        hash::definitions(),
        membership::definitions(),
        random::definitions(),
        reals::definitions(),
        rounding::definitions(),
    ];
    families.into_iter().flatten().collect()
}

/// Runs `$body` with `$native` standing for the stored form of an integral type.
macro_rules! for_integer {
    ($data_type:expr, $native:ident => $body:expr) => {
        match $data_type {
            DataType::Byte => {
                type $native = i8;
                $body
            }
            DataType::Short => {
                type $native = i16;
                $body
            }
            DataType::Int | DataType::YearMonth(..) => {
                type $native = i32;
                $body
            }
            _ => {
                type $native = i64;
                $body
            }
        }
    };
}
use for_integer;
