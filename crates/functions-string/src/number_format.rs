//! `to_number` and `to_char`, with formats such as `S$999,990.00`.

use firesteel_expr::prelude::*;
use firesteel_expr::text::{parse_decimal, write_decimal};

#[derive(Clone, PartialEq)]
enum Token {
    /// The groups between commas before the point: each one's width, and whether it must be full.
    Whole(Vec<(usize, bool)>),
    Point,
    Fraction(usize),
    Dollar,
    Sign,
    Minus,
    Open,
    Close,
}

struct Format {
    tokens: Vec<Token>,
    whole: usize,
    scale: usize,
}

impl Format {
    fn parse(text: &str) -> Result<Self> {
        let invalid =
            |kind: &str| error!(Analysis, format!("INVALID_FORMAT.{kind}"), "'{text}' is no valid number format.");
        let upper = text.to_uppercase();
        let (mut rest, mut tokens) = (upper.as_str(), Vec::new());
        let mut take = |tokens: &mut Vec<Token>, choices: &[(&str, Token)]| {
            let found =
                choices.iter().find_map(|(spelling, token)| Some((rest.strip_prefix(spelling)?, token.clone())));
            tokens.extend(found.map(|(after, token)| (rest = after, token).1));
            let (digits, after) = rest.split_at(rest.find(|c| !"09,G".contains(c)).unwrap_or(rest.len()));
            rest = after;
            (digits, rest)
        };
        let signs = [("S", Token::Sign), ("MI", Token::Minus), ("PR", Token::Close)];
        let (mut whole, _) = take(&mut tokens, &signs[..2]);
        if whole.is_empty() {
            (whole, _) = take(&mut tokens, &[("$", Token::Dollar)]);
        }
        let groups: Vec<_> = whole.split([',', 'G']).map(|group| (group.len(), group.starts_with('0'))).collect();
        if groups.len() > 1 && groups.iter().any(|(width, _)| *width == 0) {
            return Err(invalid("CONT_THOUSANDS_SEPS"));
        }
        let whole = groups.iter().map(|(width, _)| width).sum();
        tokens.push(Token::Whole(groups));
        let (fraction, _) = take(&mut tokens, &[(".", Token::Point), ("D", Token::Point)]);
        tokens.push(Token::Fraction(fraction.len()));
        match take(&mut tokens, &signs) {
            _ if fraction.contains([',', 'G']) => return Err(invalid("THOUSANDS_SEPS_MUST_BEFORE_DEC")),
            ("", "") if (1..=38).contains(&(whole + fraction.len())) => {}
            ("", "") => return Err(invalid("WRONG_NUM_DIGIT")),
            _ => return Err(invalid("UNEXPECTED_TOKEN")),
        }
        if [Token::Sign, Token::Minus].iter().any(|sign| tokens.first() == Some(sign) && tokens.last() == Some(sign)) {
            return Err(invalid("WRONG_NUM_TOKEN"));
        }
        if tokens.last() == Some(&Token::Close) {
            tokens.insert(0, Token::Open);
        }
        Ok(Self { tokens, whole, scale: fraction.len() })
    }

    fn read(&self, text: &str) -> Option<i128> {
        let compact: String = text.split_whitespace().collect();
        let (mut rest, mut number, mut negative, mut is_open) = (compact.as_str(), String::new(), false, false);
        for token in &self.tokens {
            let mut skip = |c: char| rest.strip_prefix(c).map(|after| rest = after).is_some();
            match token {
                Token::Dollar => skip('$').then_some(())?,
                Token::Sign if skip('+') => {}
                Token::Sign | Token::Minus => negative ^= skip('-'),
                Token::Open => is_open = skip('<'),
                Token::Close if is_open => negative ^= skip('>').then_some(true)?,
                Token::Close => {}
                Token::Point => number.extend(skip('.').then_some('.')),
                Token::Whole(_) | Token::Fraction(_) => {
                    let (digits, after) =
                        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ',').unwrap_or(rest.len()));
                    let expected = if let Token::Whole(groups) = token { &groups[..] } else { &[(self.scale, false)] };
                    let mut given = digits.rsplit(',').map(str::len);
                    let fits = |&(width, full): &(usize, bool)| {
                        given.next().map_or(!full, |count| if full { count == width } else { count <= width })
                    };
                    (expected.iter().rev().all(fits) && given.next().is_none()).then_some(())?;
                    number.extend(digits.split(','));
                    rest = after;
                }
            }
        }
        let value = parse_decimal(&number, 38, self.scale as i8)?.filter(|_| rest.is_empty())?;
        Some(if negative { -value } else { value })
    }

    fn write(&self, value: i128, scale: i8, out: &mut String) {
        let mut plain = String::new();
        write_decimal(value.abs(), scale, &mut plain);
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let fits = whole.len() <= self.whole && fraction.len() <= self.scale;
        let digit = |c: char| if fits { c } else { '#' };
        // A sign stays next to the digits, so spaces go in front of it.
        let space = |out: &mut String| out.insert(out.trim_end_matches(['+', '-', '<']).len(), ' ');
        let mut whole =
            std::iter::repeat_n(' ', self.whole.saturating_sub(whole.len())).chain(whole.chars()).map(digit);
        for token in &self.tokens {
            match token {
                Token::Whole(groups) => {
                    for (index, (width, full)) in groups.iter().enumerate() {
                        match out.ends_with(|c: char| c.is_ascii_digit()) {
                            _ if index == 0 => {}
                            true => out.push(','),
                            false => space(out),
                        }
                        for c in whole.by_ref().take(*width).map(|c| if c == ' ' && *full { '0' } else { c }) {
                            if c == ' ' { space(out) } else { out.push(c) }
                        }
                    }
                    if self.tokens.contains(&Token::Point) && out.ends_with(' ') {
                        out.replace_range(out.len() - 1.., "0");
                    }
                }
                Token::Fraction(width) => {
                    out.extend(fraction.chars().chain(std::iter::repeat('0')).take(*width).map(digit))
                }
                Token::Point => out.push(if self.scale > 0 { '.' } else { ' ' }),
                Token::Dollar => out.push('$'),
                Token::Sign | Token::Minus if value < 0 => out.push('-'),
                Token::Sign => out.push('+'),
                Token::Minus => out.push(' '),
                Token::Open => out.push_str(if value < 0 { "<" } else { "" }),
                Token::Close => out.push_str(if value < 0 { ">" } else { "  " }),
            }
        }
    }
}

/// Any format will do in place of a null one, since no row reaches the kernel.
fn constant_format(call: &Call) -> Result<Format> {
    Format::parse(call.constant(1)?.as_str().unwrap_or("9999999999"))
}

fn reader(name: &'static str, fails: bool) -> Definition {
    scalar(name).takes([STRING, STRING]).bind(move |call| {
        let format = constant_format(&call)?;
        let result = DataType::Decimal((format.whole + format.scale) as u8, format.scale as i8);
        let kernel = kernel!(|text: &str, spelling: &str| match format.read(text) {
            None if fails => bail!(
                IllegalArgument,
                "INVALID_FORMAT.MISMATCH_INPUT",
                "'{text}' does not fit the format '{spelling}'."
            ),
            number => number,
        });
        Ok(call.strict(result, kernel).with_nullable(!fails || call.any_nullable()))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        reader("to_number", true).doc("Reads a decimal by a format."),
        reader("try_to_number", false).doc("Like `to_number`, but null for text that does not fit."),
        scalar("to_char")
            .aliases(&["to_varchar"])
            .doc("Writes a number, a datetime or bytes by a format.")
            .titled("to_char")
            .typed_title(|args, types| match (args, types) {
                ([value, format], [DataType::Binary, _]) if format.starts_with(['u', 'U']) => {
                    Some(format!("decode({value}, {format})"))
                }
                ([value, format], [DataType::Binary, _]) => Some(format!("{}({value})", format.to_lowercase())),
                (_, [kind, _]) => is_datetime(kind).then(|| format!("date_format({})", args.join(", "))),
                _ => None,
            })
            .takes([ANY, STRING])
            .bind(to_char),
    ]
}

fn is_datetime(data_type: &DataType) -> bool {
    Param::OneOf(&[DATE, ANY_TIMESTAMP, TIME]).accepts(data_type)
}

fn to_char(mut call: Call) -> Result<Expr> {
    if is_datetime(call.type_of(0)) {
        return call.invoke("date_format", call.args.clone());
    }
    if *call.type_of(0) == DataType::Binary {
        return match call.constant(1)?.as_str().unwrap_or_default().to_lowercase().as_str() {
            name @ ("base64" | "hex") => call.invoke(name, call.args[..1].to_vec()),
            "utf-8" => call.invoke("decode", call.args.clone()),
            _ => bail!(
                Analysis,
                "INVALID_PARAMETER_VALUE.BINARY_FORMAT",
                "Bytes are written as 'base64', 'hex' or 'utf-8'."
            ),
        };
    }
    call.expect(0, DECIMAL)?;
    let (format, scale) =
        (constant_format(&call)?, firesteel_expr::decimal::digits_of(call.type_of(0)).map_or(0, |(_, scale)| scale));
    Ok(call.strict(STRING, writer!(|out: &mut String, value: i128, _format: &str| format.write(value, scale, out))))
}
