//! Functions whose value depends on the partition and on the row's place in it.

use firesteel_expr::kernel::{collect, collect_written, primitives};
use firesteel_expr::prelude::*;
use firesteel_expr::{CastMode, Twister, XorShift, cast};

const SEED: Param = Param::OneOf(&[INT, LONG]);

fn draw(name: &'static str, next: fn(&mut XorShift) -> f64) -> Definition {
    scalar(name).arity(0..=1).bind(move |call| {
        if call.args.first().is_some_and(|seed| !SEED.accepts(seed.data_type()) && *seed.data_type() != DataType::Null)
        {
            return Err(call.wrong_type(0, "INT or BIGINT"));
        }
        call.seeded(0, DOUBLE, XorShift::new, move |random, arguments| {
            Ok(primitives((0..arguments.rows).map(|_| next(random)).collect(), None))
        })
    })
}

/// For functions whose title leaves out the seed, which is the last of `count` arguments.
fn without_seed(count: usize) -> impl Fn(&str, &[String]) -> String {
    move |name, args| format!("{name}({})", args[..args.len().min(count - 1)].join(", "))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        draw("rand", XorShift::next_double).aliases(&["random"]).titled("rand").doc("A random number from 0 up to 1."),
        draw("randn", XorShift::next_gaussian).doc("A random number from the standard normal distribution."),
        scalar("uniform").doc("A random number between two constants.").arity(2..=3).bind(uniform),
        scalar("randstr").doc("So many random letters and digits.").takes([INT, SEED]).optional(1).bind(random_string),
        scalar("uuid").doc("A random version 4 UUID.").title(without_seed(1)).takes([LONG]).optional(1).bind(|call| {
            call.seeded(0, STRING, Twister::new, |random, arguments| {
                collect(arguments.rows, None, None, |_| {
                    let high = random.next_long() & !0xF000 | 0x4000;
                    let low = (random.next_long() | 1 << 63) & !(1 << 62);
                    let digits = format!("{high:016x}{low:016x}");
                    Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
                })
            })
        }),
        scalar("input_file_name").doc("The URL of the file that the row was read from.").arity(0..=0).bind(|call| {
            // The operators put a column of the scan in its place wherever they can.
            call.seeded(0, STRING, drop, |(), _| Err(unsupported!("`input_file_name` outside a projection or filter")))
        }),
        scalar("spark_partition_id")
            .titled("SPARK_PARTITION_ID")
            .doc("The index of the row's partition.")
            .arity(0..=0)
            .bind(|call| {
                call.seeded(0, INT, drop, |(), arguments| {
                    Ok(primitives(vec![arguments.partition.index as i32; arguments.rows], None))
                })
            }),
        scalar("monotonically_increasing_id")
            .aliases(&["distributed_id"])
            .doc("A unique, increasing number: the partition's index, then 33 bits that count its rows.")
            .arity(0..=0)
            .bind(|call| {
                call.seeded(
                    0,
                    LONG,
                    |_| 0,
                    |count: &mut i64, arguments| {
                        let first = ((arguments.partition.index as i64) << 33) + *count;
                        *count += arguments.rows as i64;
                        Ok(primitives((first..first + arguments.rows as i64).collect(), None))
                    },
                )
            }),
    ]
}

fn uniform(call: Call) -> Result<Expr> {
    for argument in 0..call.args.len() {
        call.constant(argument)?;
        if !call.type_of(argument).is_numeric() && *call.type_of(argument) != DataType::Null {
            return Err(call.wrong_type(argument, "NUMERIC"));
        }
    }
    let result = match (call.type_of(0), call.type_of(1)) {
        (DataType::Null, _) | (_, DataType::Null) => return Ok(Expr::null(DataType::Null)),
        (DataType::Double, _) | (_, DataType::Double) => DataType::Double,
        (DataType::Float, _) | (_, DataType::Float) => DataType::Float,
        (a @ DataType::Decimal(p, _), b @ DataType::Decimal(q, _)) => if p > q { a } else { b }.clone(),
        (decimal @ DataType::Decimal(..), _) | (_, decimal @ DataType::Decimal(..)) => decimal.clone(),
        (a, b) => firesteel_expr::wider_type(&[a.clone(), b.clone()], call.settings).unwrap_or(DataType::Long),
    };
    let bound = |argument: usize| call.cast(call.args[argument].clone(), &DataType::Double);
    let width = call.invoke("-", vec![bound(1)?, bound(0)?])?;
    let offset = call.invoke("*", vec![width, call.invoke("rand", call.args[2..].to_vec())?])?;
    Ok(cast(call.invoke("+", vec![bound(0)?, offset])?, &result, CastMode::Legacy, call.settings)?
        .with_nullable(call.any_nullable()))
}

fn random_string(call: Call) -> Result<Expr> {
    const ALPHABET: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let length = call.constant(0)?.as_int().unwrap_or(0);
    call.constant(1)?;
    if length < 0 {
        bail!(Runtime, "INVALID_PARAMETER_VALUE.LENGTH", "The length of `randstr` must not be negative.");
    }
    call.seeded(1, STRING, XorShift::new, move |random, arguments| {
        collect_written(arguments.rows, None, |_, out: &mut String| {
            out.extend((0..length).map(|_| char::from(ALPHABET[(random.next_int() % 62).unsigned_abs() as usize])));
            Ok(())
        })
    })
}
