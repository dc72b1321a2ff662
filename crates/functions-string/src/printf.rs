//! Java's `String.format` and `DecimalFormat`, in the US locale.

use firesteel_expr::prelude::*;
use firesteel_expr::text::{Style, value_to_string, write_decimal};

use crate::{byte_offset, char_count, check_length, is_binary};

/// A number that is not negative, as the decimal digits around its point.
struct Digits {
    digits: Vec<u8>,
    /// How many of them stand before the point.
    point: i32,
}

impl Digits {
    fn parse(plain: &str) -> Self {
        let plain = plain.trim_start_matches('-');
        let (point, digits) = (plain.find('.').unwrap_or(plain.len()), plain.replace('.', ""));
        let significant = digits.trim_start_matches('0');
        let point = if significant.is_empty() { 1 } else { point as i32 - (digits.len() - significant.len()) as i32 };
        Self { digits: significant.trim_end_matches('0').into(), point }
    }

    /// Keeps so many digits, counted from the first that is not zero.
    fn round(mut self, kept: i32, half_even: bool) -> Self {
        let dropped = self.digits.split_off((kept.max(0) as usize).min(self.digits.len()));
        let stays = half_even && dropped == b"5" && self.digits.last().is_none_or(|digit| digit % 2 == 0);
        if kept >= 0 && dropped.first() >= Some(&b'5') && !stays {
            while self.digits.pop_if(|digit| *digit == b'9').is_some() {}
            match self.digits.last_mut() {
                Some(digit) => *digit += 1,
                None => (self.digits, self.point) = (vec![b'1'], self.point + 1),
            }
        }
        self
    }

    fn span(&self, places: std::ops::Range<i32>) -> String {
        places
            .map(|at| {
                usize::try_from(at).ok().and_then(|at| self.digits.get(at)).map_or('0', |digit| char::from(*digit))
            })
            .collect()
    }

    /// The whole part, with at least `width` digits, and the fraction.
    fn fixed(self, width: usize, places: usize, half_even: bool) -> (String, String) {
        let kept = self.point + places as i32;
        let rounded = self.round(kept, half_even);
        let whole = rounded.span(0..rounded.point);
        (
            format!("{:0>width$}", whole.trim_start_matches('0')),
            rounded.span(rounded.point..rounded.point + places as i32),
        )
    }

    fn scientific(self, places: usize) -> String {
        let rounded = self.round(places as i32 + 1, false);
        format!("{}e{:+03}", with_point(rounded.span(0..1), &rounded.span(1..places as i32 + 1)), rounded.point - 1)
    }
}

fn with_point(whole: String, fraction: &str) -> String {
    if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") }
}

fn grouped(whole: &str, size: usize) -> String {
    let groups: Vec<_> = whole.as_bytes().rchunks(size).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A number's plain digits, with its sign.
fn plain(value: &Value, data_type: &DataType) -> Option<String> {
    let mut out = String::new();
    match (value, data_type) {
        (Value::Decimal(value), DataType::Decimal(_, scale)) => write_decimal(*value, *scale, &mut out),
        (Value::Int(value), _) => out = value.to_string(),
        _ => out = value.as_float().filter(|float| float.is_finite())?.to_string(),
    }
    Some(out)
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        scalar("format_string")
            .aliases(&["printf"])
            .doc("Fills in a format as Java's `String.format` does.")
            .takes([STRING, ANY])
            .optional(1)
            .repeating()
            .bind(|call| {
                if let Some(argument) = (1..call.args.len()).find(|argument| is_binary(&call, *argument)) {
                    return Err(call.wrong_type(argument, "a value that has a text"));
                }
                let types: Vec<DataType> = call.args.iter().map(|arg| arg.data_type().clone()).collect();
                let kernel = Kernel::values(DataType::String, move |row| {
                    row[0]
                        .as_str()
                        .map_or(Ok(Value::Null), |format| Ok(Value::String(fill_in(format, &row, &types)?.into())))
                });
                Ok(call.lenient(STRING, call.args[0].nullable(), kernel))
            }),
        scalar("format_number")
            .doc("Writes a number with commas and so many decimals, or by a pattern such as '#,##0.00'.")
            .takes([NUMERIC, Param::OneOf(&[INT, STRING])])
            .exact()
            .returns(STRING)
            .nullable()
            .prepare(|call| {
                let data_type = call.type_of(0).clone();
                Ok(kernel!(|number: Value, format: Value| match format {
                    Value::Int(..0) => None,
                    Value::Int(0) => Some(by_pattern(&number, &data_type, "#,##0")?),
                    Value::Int(places) => Some(by_pattern(
                        &number,
                        &data_type,
                        &format!("#,##0.{}", "0".repeat(places.min(340) as usize))
                    )?),
                    _ => Some(by_pattern(
                        &number,
                        &data_type,
                        format.as_str().filter(|pattern| !pattern.is_empty()).unwrap_or("#,##0")
                    )?),
                }))
            }),
    ]
}

/// The prefix, the digits' pattern and the suffix of a pattern for positive numbers, and of one for negative ones if any.
fn pattern_parts(pattern: &str) -> Result<(Vec<[String; 3]>, bool)> {
    let (mut patterns, mut parts) = (Vec::new(), <[String; 3]>::default());
    let (mut letters, mut quoted, mut is_percent) = (pattern.chars().peekable(), false, false);
    while let Some(letter) = letters.next() {
        let affix = if parts[1].is_empty() { 0 } else { 2 };
        match letter {
            '\'' if letters.next_if_eq(&letter).is_some() => parts[affix].push(letter),
            '\'' => quoted = !quoted,
            _ if quoted => parts[affix].push(letter),
            ';' => patterns.push(std::mem::take(&mut parts)),
            '#' | '0' | ',' | '.' => parts[1].push(letter),
            'E' if affix == 2 && parts[2].is_empty() => {
                return Err(unsupported!("an exponent in the number pattern '{pattern}'"));
            }
            '‰' => return Err(unsupported!("per mille in the number pattern '{pattern}'")),
            '¤' if letters.next_if_eq(&letter).is_some() => parts[affix].push_str("USD"),
            '¤' => parts[affix].push('$'),
            _ => {
                is_percent |= letter == '%';
                parts[affix].push(letter);
            }
        }
    }
    patterns.push(parts);
    Ok((patterns, is_percent))
}

fn by_pattern(number: &Value, data_type: &DataType, pattern: &str) -> Result<String> {
    let (patterns, is_percent) = pattern_parts(pattern)?;
    let [prefix, core, suffix] = &patterns[0];
    let negative =
        patterns.get(1).filter(|[before, core, after]| !core.is_empty() && (before, after) != (prefix, suffix));
    let around = |is_negative: bool, digits: &str| match negative {
        Some([before, _, after]) if is_negative => format!("{before}{digits}{after}"),
        _ => format!("{}{prefix}{digits}{suffix}", if is_negative { "-" } else { "" }),
    };
    let (whole_pattern, fraction_pattern) = core.split_once('.').unwrap_or((core, ""));
    let places = fraction_pattern.len();
    let text = match number.as_float().map(|float| if is_percent { float * 100.0 } else { float }) {
        Some(float) if float.is_nan() => return Ok("NaN".into()),
        Some(float) if float.is_infinite() => return Ok(around(float < 0.0, "∞")),
        // A tie in the shortest digits is decided by the exact binary value.
        Some(float) if float.to_string().split_once('.').is_some_and(|(_, fraction)| fraction.len() > places) => {
            format!("{float:.places$}")
        }
        Some(float) => float.to_string(),
        None => plain(number, data_type).unwrap_or_default(),
    };
    let mut digits = Digits::parse(&text);
    digits.point += if is_percent && !data_type.is_floating() { 2 } else { 0 };
    let width = whole_pattern.matches('0').count().max(usize::from(!core.contains('0') && !whole_pattern.is_empty()));
    let (whole, fraction) = digits.fixed(width, places, true);
    let least = fraction_pattern.matches('0').count().max(usize::from(core.starts_with(".#") && !core.contains('0')));
    let fraction = &fraction[..fraction.trim_end_matches('0').len().max(least)];
    let whole = if whole.is_empty() && fraction.is_empty() { "0".into() } else { whole };
    let whole = whole_pattern.rsplit_once(',').map_or(whole.clone(), |(_, group)| grouped(&whole, group.len().max(1)));
    let digits = if core.ends_with('.') { whole + "." } else { with_point(whole, fraction) };
    Ok(around(text.starts_with('-'), &digits))
}

struct Specifier<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

fn split_while(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()))
}

/// `values` starts with the format itself.
fn fill_in(format: &str, values: &[Value], types: &[DataType]) -> Result<String> {
    let invalid = || {
        error!(IllegalArgument, "INVALID_PARAMETER_VALUE.FORMAT", "The format '{format}' does not fit its arguments.")
    };
    let (mut out, mut rest, mut next, mut last) = (String::with_capacity(4 * format.len()), format, 0, 0);
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        let (digits, after_digits) = split_while(after, |c| c.is_ascii_digit());
        let (index, after) = after_digits.strip_prefix('$').map_or((None, after), |after| (digits.parse().ok(), after));
        if index == Some(0) {
            bail!(Analysis, "INVALID_PARAMETER_VALUE.ZERO_INDEX", "The arguments of a format count from 1$.");
        }
        let (flags, after) = split_while(after, |c| matches!(c, '-' | '#' | '+' | ' ' | '0' | ',' | '(' | '<'));
        let (width, after) = split_while(after, |c| c.is_ascii_digit());
        let (precision, after) =
            after.strip_prefix('.').map_or(("", after), |after| split_while(after, |c| c.is_ascii_digit()));
        let conversion = after.chars().next().ok_or_else(invalid)?;
        rest = &after[conversion.len_utf8()..];
        if conversion == '%' || conversion == 'n' {
            out.push(if conversion == 'n' { '\n' } else { '%' });
            continue;
        }
        next += usize::from(index.is_none() && !flags.contains('<'));
        last = index.unwrap_or(if flags.contains('<') { last } else { next });
        let precision = precision.parse().ok().map(check_length).transpose()?;
        let specifier = Specifier { flags, width: check_length(width.parse().unwrap_or(0))?, precision, conversion };
        let text = values.get(last).and_then(|value| specifier.convert(value, &types[last])).ok_or_else(invalid)?;
        let text = if conversion.is_uppercase() { text.to_uppercase() } else { text };
        let start = out.len();
        out.extend(std::iter::repeat_n(' ', specifier.width.saturating_sub(char_count(&text))));
        out.insert_str(if flags.contains('-') { start } else { out.len() }, &text);
    }
    Ok(out + rest)
}

impl Specifier<'_> {
    fn convert(&self, value: &Value, data_type: &DataType) -> Option<String> {
        let shown = || match value {
            Value::Int(stored) => Some(stored.to_string()),
            _ => value_to_string(value, data_type, Style::Legacy, &Zone::utc()).ok(),
        };
        let bits =
            |int: i64| int as u64 & u64::MAX >> (64 - 8 * data_type.to_arrow().primitive_width().unwrap_or(8).min(8));
        let radix_mark = |mark| if self.flags.contains('#') { mark } else { "" };
        let (places, text) = (self.precision.unwrap_or(6), plain(value, data_type));
        let magnitude = match (self.conversion.to_ascii_lowercase(), value) {
            ('s', Value::String(text)) if self.precision.is_none() => return Some(text.to_string()),
            ('d', Value::Int(int)) if !self.flags.contains(',') => int.unsigned_abs().to_string(),
            ('b', _) => return Some(value.as_bool().unwrap_or(!value.is_null()).to_string()),
            ('s', _) | (_, Value::Null) => {
                return shown().map(|text| text[..byte_offset(&text, self.precision.unwrap_or(usize::MAX))].into());
            }
            ('c', Value::Int(code)) => return char::from_u32(*code as u32).map(String::from),
            ('x', Value::Int(int)) => return Some(self.fill(radix_mark("0x"), &format!("{:x}", bits(*int)), "")),
            ('o', Value::Int(int)) => return Some(self.fill(radix_mark("0"), &format!("{:o}", bits(*int)), "")),
            ('d', Value::Int(_)) => self.fixed(Digits::parse(text.as_ref()?), 0),
            ('e' | 'f' | 'g', Value::Float(float)) if !float.is_finite() => return shown(),
            (_, Value::Int(_)) => return None,
            ('f', _) => self.fixed(Digits::parse(text.as_ref()?), places),
            ('e', _) => Digits::parse(text.as_ref()?).scientific(places),
            ('g', _) => match Digits::parse(text.as_ref()?).round(places.max(1) as i32, false) {
                digits if (-3..=places.max(1) as i32).contains(&digits.point) => {
                    let places = (places.max(1) as i32 - digits.point) as usize;
                    self.fixed(digits, places)
                }
                digits => digits.scientific(places.max(1) - 1),
            },
            _ => return None,
        };
        Some(match text?.starts_with('-') {
            true if self.flags.contains('(') => self.fill("(", &magnitude, ")"),
            true => self.fill("-", &magnitude, ""),
            false => {
                self.fill(["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or(""), &magnitude, "")
            }
        })
    }

    fn fixed(&self, digits: Digits, places: usize) -> String {
        let (whole, fraction) = digits.fixed(1, places, false);
        with_point(if self.flags.contains(',') { grouped(&whole, 3) } else { whole }, &fraction)
    }

    /// With zeros between the sign and the digits, if they are asked for.
    fn fill(&self, before: &str, digits: &str, after: &str) -> String {
        let missing = if self.flags.contains('0') {
            self.width.saturating_sub(before.len() + digits.len() + after.len())
        } else {
            0
        };
        [before, &"0".repeat(missing), digits, after].concat()
    }
}
