//! Operations on the bits of integers and of bitmaps.

use firesteel_expr::kernel::total;
use firesteel_expr::prelude::*;

use crate::arithmetic::{promote_strings, unify_operands};
use crate::for_integer;

const BITS_PER_BUCKET: i64 = 32_768;

fn bitwise(symbol: &'static str, doc: &'static str, kernel: fn(&DataType) -> Kernel) -> Definition {
    scalar(symbol).doc(doc).infix(symbol).arity(2..=2).bind(move |mut call| {
        promote_strings(&mut call)?;
        let operands = unify_operands(&mut call, INTEGRAL)?;
        let kernel = kernel(&operands);
        Ok(call.strict(operands, kernel))
    })
}

fn shift(
    name: &'static str,
    symbol: &'static [&'static str],
    narrow: fn(i32, u32) -> i32,
    wide: fn(i64, u32) -> i64,
) -> Definition {
    let title = move |called: &str, args: &[String]| match called == name {
        true => format!("{name}({})", args.join(", ")),
        false => format!("({})", args.join(&format!(" {called} "))),
    };
    scalar(name).aliases(symbol).title(title).takes([Param::OneOf(&[INT, LONG]), INT]).bind(move |call| {
        Ok(match call.type_of(0) {
            DataType::Int => call.strict(INT, total(move |value, by: i32| narrow(value, by as u32))),
            _ => call.strict(LONG, total(move |value, by: i32| wide(value, by as u32))),
        })
    })
}

fn bit_at(data_type: &DataType) -> Kernel {
    let missing =
        |position| error!(IllegalArgument, "INVALID_PARAMETER_VALUE.BIT_POSITION_RANGE", "There is no bit {position}.");
    for_integer!(data_type, T => kernel!(|value: T, position: i32| {
        i8::from(value.checked_shr(position as u32).ok_or_else(|| missing(position))? & 1 == 1)
    }))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        bitwise("&", "The bits that both integers have.", |kind| for_integer!(kind, T => total(|a: T, b: T| a & b))),
        bitwise("|", "The bits that either integer has.", |kind| for_integer!(kind, T => total(|a: T, b: T| a | b))),
        bitwise("^", "The bits that just one integer has.", |kind| for_integer!(kind, T => total(|a: T, b: T| a ^ b))),
        scalar("~").doc("Flips every bit.").title(|_, args| format!("~{}", args.join(", "))).takes([INTEGRAL]).bind(
            |call| {
                Ok(call.strict(call.type_of(0).clone(), for_integer!(call.type_of(0), T => kernel!(|value: T| !value))))
            },
        ),
        shift("shiftleft", &["<<"], i32::wrapping_shl, i64::wrapping_shl).doc("Shifts the bits to the left."),
        shift("shiftright", &[">>"], i32::wrapping_shr, i64::wrapping_shr)
            .doc("Shifts the bits to the right, keeping the sign."),
        shift(
            "shiftrightunsigned",
            &[">>>"],
            |value, by| (value as u32).wrapping_shr(by) as i32,
            |value, by| (value as u64).wrapping_shr(by) as i64,
        )
        .doc("Shifts the bits to the right, filling with zeros."),
        scalar("bit_count").doc("The number of bits that are set.").arity(1..=1).bind(|mut call| {
            if !call.type_of(0).is_integral() && !matches!(call.type_of(0), DataType::Boolean | DataType::Null) {
                return Err(call.wrong_type(0, "INTEGRAL or BOOLEAN"));
            }
            call.cast_argument(0, &DataType::Long)?;
            Ok(call.strict(INT, kernel!(|value: i64| value.count_ones() as i32)))
        }),
        scalar("bit_get")
            .aliases(&["getbit"])
            .doc("The bit at a position, counted from the right and from zero.")
            .takes([INTEGRAL, INT])
            .returns(DataType::Byte)
            .prepare(|call| Ok(bit_at(call.type_of(0)))),
        scalar("bitmap_bit_position")
            .doc("A number's place in its bitmap.")
            .takes([LONG])
            .returns(LONG)
            .kernel(kernel!(|value: i64| if value > 0 { value - 1 } else { value.wrapping_neg() } % BITS_PER_BUCKET)),
        scalar("bitmap_bucket_number").doc("The bitmap that a number belongs to.").takes([LONG]).returns(LONG).kernel(
            kernel!(|value: i64| if value > 0 { 1 + (value - 1) / BITS_PER_BUCKET } else { value / BITS_PER_BUCKET }),
        ),
        scalar("bitmap_count")
            .doc("The number of bits that are set in a bitmap.")
            .takes([BINARY])
            .returns(LONG)
            .kernel(kernel!(|bitmap: &[u8]| bitmap.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())),
    ]
}
