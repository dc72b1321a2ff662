//! Bytes and numbers as digits: hexadecimal, base 32, base 64 and any radix.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use firesteel_expr::prelude::*;

const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// The bytes that make one line of MIME's base 64.
const LINE_BYTES: usize = 57;

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("hex")
            .doc("A number or bytes in hexadecimal.")
            .takes([Param::OneOf(&[LONG, BINARY, STRING])])
            .returns(STRING)
            .prepare(|call| {
                Ok(match call.type_of(0) {
                    DataType::Long => writer!(|out: &mut String, number: i64| write_radix(number as u64, 16, out)),
                    _ => writer!(|out: &mut String, bytes: &[u8]| {
                        bytes
                            .iter()
                            .flat_map(|byte| [byte >> 4, byte & 15])
                            .for_each(|nibble| out.push(b"0123456789ABCDEF"[usize::from(nibble)].into()))
                    }),
                })
            }),
        scalar("bin")
            .doc("A number in binary digits.")
            .takes([LONG])
            .returns(STRING)
            .kernel(writer!(|out: &mut String, number: i64| write_radix(number as u64, 2, out))),
        scalar("unhex")
            .doc("The bytes that hexadecimal digits spell.")
            .takes([STRING])
            .returns(BINARY)
            .nullable()
            .kernel(kernel!(|text: &str| unhex(text))),
        scalar("conv")
            .doc("A number's digits, from one radix to another.")
            .takes([STRING, INT, INT])
            .returns(STRING)
            .nullable()
            .prepare(|call| {
                let ansi = call.settings.ansi;
                Ok(writer!(|out: &mut String, digits: &str, from: i32, to: i32| convert_radix(
                    digits.trim_matches(' '),
                    from,
                    to,
                    ansi,
                    out
                )?))
            }),
        scalar("base64").doc("Bytes in base 64, in lines of 76 characters.").takes([BINARY]).returns(STRING).kernel(
            writer!(|out: &mut String, bytes: &[u8]| {
                for line in bytes.chunks(LINE_BYTES) {
                    out.push_str(if out.is_empty() { "" } else { "\r\n" });
                    STANDARD.encode_string(line, out);
                }
            }),
        ),
        scalar("unbase64").doc("The bytes that base 64 spells.").takes([STRING]).returns(BINARY).kernel(kernel!(
            |text: &str| {
                unbase64(text)
                    .ok_or_else(|| malformed(text, "base64").with_class(firesteel_types::ErrorClass::IllegalArgument))?
            }
        )),
        scalar("to_base32").doc("Bytes in base 32.").takes([BINARY]).returns(STRING).kernel(writer!(
            |out: &mut String, bytes: &[u8]| {
                let spare = (5 - bytes.len() * 8 % 5) % 5;
                let digits = regroup(bytes.iter().copied().chain((spare > 0).then_some(0)), 8, 5)
                    .take((bytes.len() * 8 + spare) / 5);
                out.extend(digits.map(|digit| char::from(BASE32[usize::from(digit)])));
                out.extend(std::iter::repeat_n('=', out.len().next_multiple_of(8) - out.len()));
            }
        )),
        scalar("from_base32").doc("The bytes that base 32 spells.").takes([STRING]).returns(BINARY).kernel(kernel!(
            |text: &str| { regroup(digits_in(BASE32, &text.to_ascii_uppercase()), 5, 8).collect::<Vec<u8>>() }
        )),
        to_binary("to_binary", true).doc("The bytes that text spells in 'hex', 'base64' or 'utf-8'."),
        to_binary("try_to_binary", false).doc("Like `to_binary`, but null for text or a format that is not valid."),
    ]
}

fn write_radix(mut number: u64, radix: u32, out: &mut String) {
    let (mut digits, mut count) = (['0'; 64], 0);
    while count == 0 || number > 0 {
        digits[count] = char::from_digit((number % u64::from(radix)) as u32, radix).unwrap_or('0').to_ascii_uppercase();
        (number, count) = (number / u64::from(radix), count + 1);
    }
    out.extend(digits[..count].iter().rev());
}

/// Numbers are unsigned, unless `to` is negative.
fn convert_radix(text: &str, from: i32, to: i32, ansi: bool, out: &mut String) -> Result<bool> {
    if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) {
        return Ok(false);
    }
    let (negative, digits) = text.strip_prefix('-').map_or((false, text), |digits| (true, digits));
    let push = |number: u64, digit: u32| number.checked_mul(from as u64)?.checked_add(digit.into());
    let number = match digits.chars().map_while(|c| c.to_digit(from as u32)).try_fold(0, push) {
        None if ansi => bail!(Arithmetic, "ARITHMETIC_OVERFLOW", "'{text}' does not fit in 64 bits."),
        number => number.unwrap_or(u64::MAX) as i64,
    };
    if to < 0 && (negative || number < 0) {
        out.push('-');
    }
    let magnitude = match (to < 0, negative) {
        (true, _) => number.unsigned_abs(),
        (_, true) if number < 0 => u64::MAX,
        (_, true) => number.wrapping_neg() as u64,
        _ => number as u64,
    };
    write_radix(magnitude, to.unsigned_abs(), out);
    Ok(true)
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    if text.len().is_multiple_of(2) { hex::decode(text).ok() } else { hex::decode(format!("0{text}")).ok() }
}

/// The values of the digits before any padding. Other characters are skipped.
fn digits_in(alphabet: &[u8], text: &str) -> impl Iterator<Item = u8> {
    text.bytes()
        .take_while(|byte| *byte != b'=')
        .filter_map(|byte| memchr::memchr(byte, alphabet))
        .map(|digit| digit as u8)
}

/// Cuts a stream of `from`-bit numbers into `to`-bit ones. Bits left over are dropped.
fn regroup(mut numbers: impl Iterator<Item = u8>, from: u32, to: u32) -> impl Iterator<Item = u8> {
    let (mut bits, mut count) = (0u32, 0);
    std::iter::from_fn(move || {
        while count < to {
            (bits, count) = (bits << from | u32::from(numbers.next()?), count + from);
        }
        count -= to;
        Some((bits >> count & ((1 << to) - 1)) as u8)
    })
}

fn unbase64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok().or_else(|| {
        (digits_in(BASE64, text).count() % 4 != 1).then(|| regroup(digits_in(BASE64, text), 6, 8).collect())
    })
}

/// Takes only digits, white space and the right padding.
fn unbase64_strictly(text: &str) -> Option<Vec<u8>> {
    let (digits, padding) = text.split_at(text.find('=').unwrap_or(text.len()));
    let (count, padding) = (digits_in(BASE64, digits).count(), padding.trim_end());
    let only_digits = digits.chars().filter(|c| !c.is_whitespace()).count() == count;
    (only_digits && matches!((count % 4, padding), (_, "") | (2, "==") | (3, "="))).then(|| unbase64(text))?
}

fn malformed(text: &str, format: &str) -> Error {
    error!(
        IllegalArgument,
        "CONVERSION_INVALID_INPUT", "'{text}' is no valid {format}. Use `try_to_binary` to get NULL instead."
    )
}

fn to_binary(name: &'static str, fails: bool) -> Definition {
    scalar(name).takes([STRING, STRING]).optional(1).nullable().bind(move |call| {
        let format = if call.args.len() == 1 { Value::String("hex".into()) } else { call.constant(1)? };
        let format = format.as_str().unwrap_or("hex").to_lowercase();
        let read: fn(&str) -> Option<Vec<u8>> = match format.as_str() {
            "hex" => unhex,
            "base64" => unbase64_strictly,
            "utf-8" | "utf8" => |text| Some(text.into()),
            _ if fails => return Err(call.mismatch("INVALID_ARG_VALUE")),
            _ => |_| None,
        };
        let kernel = Kernel::rows(move |arguments| {
            let texts = firesteel_expr::kernel::Reader::<&str>::new(&arguments.vectors[0])?;
            firesteel_expr::kernel::collect(arguments.rows, None, arguments.nulls(), |row| match read(texts.at(row)) {
                None if fails => Err(malformed(texts.at(row), &format)),
                bytes => Ok(bytes),
            })
        });
        // Unlike the other `try_` forms, it hides its argument's errors too.
        let bytes = call.strict(BINARY, kernel);
        Ok(if fails { bytes } else { bytes.null_on_error() })
    })
}
