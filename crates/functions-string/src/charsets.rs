//! Between strings and bytes, by a character set.

use std::borrow::Cow;

use firesteel_expr::kernel::Prepared;
use firesteel_expr::prelude::*;

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// One byte for each code point up to this one.
    Narrow(u8),
    /// UTF-16 or UTF-32, by the bytes in a unit. Without a byte order, a mark at the start tells it.
    Wide(usize, Option<Order>),
    Other(&'static encoding_rs::Encoding),
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Big,
    Little,
}

impl Charset {
    fn named(name: &str, allows_others: bool) -> Result<Self> {
        Ok(match name.to_uppercase().as_str() {
            "UTF-8" => Self::Utf8,
            "US-ASCII" => Self::Narrow(0x7F),
            "ISO-8859-1" => Self::Narrow(0xFF),
            "UTF-16" => Self::Wide(2, None),
            "UTF-16BE" => Self::Wide(2, Some(Order::Big)),
            "UTF-16LE" => Self::Wide(2, Some(Order::Little)),
            "UTF-32" => Self::Wide(4, None),
            _ => match encoding_rs::Encoding::for_label(name.as_bytes()).filter(|_| allows_others) {
                Some(encoding) => Self::Other(encoding),
                None => bail!(
                    IllegalArgument,
                    "INVALID_PARAMETER_VALUE.CHARSET",
                    "'{name}' is not one of US-ASCII, ISO-8859-1, UTF-8, UTF-16, UTF-16BE, UTF-16LE and UTF-32."
                ),
            },
        })
    }

    /// The bytes, and whether some character had to be replaced.
    fn encode(self, text: &str) -> (Vec<u8>, bool) {
        match self {
            Self::Utf8 => (text.into(), false),
            Self::Narrow(last) => {
                let byte = |c: char| u8::try_from(c).ok().filter(|byte| *byte <= last);
                (text.chars().map(|c| byte(c).unwrap_or(b'?')).collect(), text.chars().any(|c| byte(c).is_none()))
            }
            Self::Wide(4, _) => (text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(), false),
            Self::Wide(_, order) => {
                let units =
                    (order.is_none() && !text.is_empty()).then_some(0xFEFF).into_iter().chain(text.encode_utf16());
                let mut bytes = Vec::with_capacity(2 * text.len() + 2);
                units.for_each(|unit| {
                    bytes.extend_from_slice(&if order == Some(Order::Little) {
                        unit.to_le_bytes()
                    } else {
                        unit.to_be_bytes()
                    })
                });
                (bytes, false)
            }
            Self::Other(encoding) => match encoding.encode(text) {
                (bytes, _, false) => (bytes.into(), false),
                _ => {
                    let one = |c: char| {
                        Some(encoding.encode(&c.to_string()))
                            .filter(|coded| !coded.2)
                            .map_or(vec![b'?'], |coded| coded.0.to_vec())
                    };
                    (text.chars().flat_map(one).collect(), true)
                }
            },
        }
    }

    fn decode(self, bytes: &[u8]) -> (Cow<'_, str>, bool) {
        let gather = |chars: Vec<Option<char>>| {
            (chars.iter().map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect(), chars.contains(&None))
        };
        match self {
            Self::Utf8 => encoding_rs::UTF_8.decode_without_bom_handling(bytes),
            Self::Narrow(last) => {
                gather(bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect())
            }
            Self::Wide(4, _) => {
                let is_little = bytes.starts_with(&[0xFF, 0xFE, 0, 0]);
                let code = |unit: &[u8]| {
                    unit.try_into().ok().map(if is_little { u32::from_le_bytes } else { u32::from_be_bytes })
                };
                gather(
                    bytes
                        .chunks(4)
                        .map(code)
                        .enumerate()
                        .filter(|first| *first != (0, Some(0xFEFF)))
                        .map(|(_, code)| char::from_u32(code?))
                        .collect(),
                )
            }
            Self::Wide(_, None) if bytes.starts_with(&[0xFF, 0xFE]) => {
                encoding_rs::UTF_16LE.decode_with_bom_removal(bytes)
            }
            Self::Wide(_, None) => encoding_rs::UTF_16BE.decode_with_bom_removal(bytes),
            Self::Wide(_, Some(Order::Big)) => encoding_rs::UTF_16BE.decode_without_bom_handling(bytes),
            Self::Wide(..) => encoding_rs::UTF_16LE.decode_without_bom_handling(bytes),
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes),
        }
    }
}

/// The character sets of the second argument, and whether what does not fit one is replaced.
fn charsets(call: &Call) -> (Prepared<Charset>, bool) {
    let allows_others = call.settings.flag("spark.sql.legacy.javaCharsets");
    (
        call.prepared(1, move |name| Charset::named(name, allows_others)),
        call.settings.flag("spark.sql.legacy.codingErrorAction"),
    )
}

fn checked<T>((coded, replaced): (T, bool), may_replace: bool, charset: &str) -> Result<T> {
    if replaced && !may_replace {
        bail!(Runtime, "MALFORMED_CHARACTER_CODING", "A value is not valid in the character set {charset}.");
    }
    Ok(coded)
}

pub(crate) fn definitions() -> Vec<Definition> {
    let of_bytes = |name, doc, result, kernel| {
        scalar(name).doc(doc).takes([STRING_OR_BINARY]).returns(result).nullable().kernel(kernel)
    };
    vec![
        scalar("encode")
            .doc("A string's bytes in a character set.")
            .takes([STRING, STRING])
            .returns(BINARY)
            .nullable()
            .prepare(|call| {
                let (charsets, may_replace) = charsets(call);
                Ok(kernel!(|text: &str, name: &str| checked(charsets.get(name)?.encode(text), may_replace, name)?))
            }),
        scalar("decode")
            .doc("Reads bytes in a character set; with more arguments, picks the result paired with a value.")
            .arity(2..=usize::MAX)
            .bind(|mut call| {
                if call.args.len() > 2 {
                    return choose(&call);
                }
                call.expect_all(&[BINARY, STRING])?;
                let (charsets, may_replace) = charsets(&call);
                let kernel =
                    kernel!(|bytes: &[u8], name: &str| checked(charsets.get(name)?.decode(bytes), may_replace, name)?);
                Ok(call.strict(STRING, kernel).with_nullable(true))
            }),
        of_bytes(
            "is_valid_utf8",
            "Whether bytes are valid UTF-8.",
            BOOLEAN,
            kernel!(|bytes: &[u8]| str::from_utf8(bytes).is_ok()),
        ),
        of_bytes(
            "make_valid_utf8",
            "A string with U+FFFD for bytes that are not valid UTF-8.",
            STRING,
            kernel!(|bytes: &[u8]| String::from_utf8_lossy(bytes)),
        ),
        of_bytes(
            "try_validate_utf8",
            "The string if it is valid UTF-8, and else null.",
            STRING,
            kernel!(|bytes: &[u8]| str::from_utf8(bytes).ok()),
        ),
        of_bytes(
            "validate_utf8",
            "The string if it is valid UTF-8, and else an error.",
            STRING,
            kernel!(|bytes: &[u8]| {
                str::from_utf8(bytes).map_err(|_| {
                    error!(IllegalArgument, "INVALID_UTF8_STRING", "'{}' is not valid UTF-8.", bytes.escape_ascii())
                })?
            }),
        ),
    ]
}

fn choose(call: &Call) -> Result<Expr> {
    let mut branches = call.args[1..].to_vec();
    for pair in branches.chunks_exact_mut(2) {
        pair[0] = call.invoke("<=>", vec![call.args[0].clone(), pair[0].clone()])?;
    }
    if branches.len().is_multiple_of(2) {
        branches.push(Expr::null(DataType::String));
    }
    call.invoke("when", branches)
}
