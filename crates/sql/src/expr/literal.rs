//! Numbers, typed strings and intervals.

use firesteel_plan::{Expr, TextKind};
use firesteel_types::{DataType, ErrorClass, Literal, Result, Value};

use crate::lexer::Kind;
use crate::parser::Parser;
use crate::types::decimal;

const UNITS: &[&str] =
    &["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond", "nanosecond"];

impl Parser<'_> {
    /// A minus sign is part of the number, so that the least integer has its own type.
    pub fn is_negative_number(&self) -> bool {
        self.is("-") && self.kind(1) == Kind::Number
    }

    pub fn number(&mut self) -> Result<Literal> {
        let start = self.at;
        let text = format!("{}{}", if self.eat("-") { "-" } else { "" }, self.advance().to_ascii_uppercase());
        let (digits, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let integer = |data_type, bits: u32| {
            let value = digits.parse::<i64>().ok().filter(|value| matches!(value >> (bits - 1), 0 | -1))?;
            Some(Literal::new(Value::Int(value), data_type))
        };
        let float = |value: Option<f64>, data_type| {
            value.filter(|value| value.is_finite()).map(|value| Literal::new(Value::Float(value), data_type))
        };
        let exact =
            || decimal_literal(digits).map_err(|e| e.with_class(ErrorClass::Parse).at(self.span(start).as_ref()));
        let literal = match suffix {
            "Y" => integer(DataType::Byte, 8),
            "S" => integer(DataType::Short, 16),
            "L" => integer(DataType::Long, 64),
            "F" => float(digits.parse::<f32>().ok().map(f64::from), DataType::Float),
            "BD" => return exact(),
            "" if digits.contains('E') && self.settings.flag("spark.sql.legacy.exponentLiteralAsDecimal.enabled") => {
                return exact();
            }
            _ if suffix == "D" || digits.contains('E') => float(digits.parse().ok(), DataType::Double),
            _ => return integer(DataType::Int, 32).or_else(|| integer(DataType::Long, 64)).map_or_else(exact, Ok),
        };
        literal.ok_or_else(|| {
            self.refuse(start, "INVALID_NUMERIC_LITERAL_RANGE", &format!("{text} does not fit its type."))
        })
    }

    /// A word and then a string, such as `DATE '2020-01-01'`.
    pub fn typed_string(&mut self) -> Result<Expr> {
        let (start, name) = (self.at, self.advance().to_ascii_uppercase());
        let text = self.string()?;
        let kind = match name.as_str() {
            "DATE" => TextKind::Date,
            "TIME" => TextKind::Time,
            "TIMESTAMP" => TextKind::Timestamp,
            "TIMESTAMP_LTZ" => TextKind::TimestampLtz,
            "TIMESTAMP_NTZ" => TextKind::TimestampNtz,
            "INTERVAL" => TextKind::MultiUnitInterval,
            "X" => {
                let invalid = |_| self.refuse(start, "INVALID_TYPED_LITERAL", &format!("'{text}' is not hexadecimal."));
                let bytes = hex::decode("0".repeat(text.len() % 2) + &text).map_err(invalid)?;
                return Ok(Expr::Literal(Literal::new(Value::Binary(bytes.into()), DataType::Binary)));
            }
            _ => return Err(self.refuse(start, "UNSUPPORTED_TYPED_LITERAL", &format!("{name} has no literals."))),
        };
        Ok(Expr::TypedText { kind, text, span: self.span(start) })
    }

    /// Whether an amount and its unit come this far ahead.
    pub fn is_interval_part(&self, ahead: usize) -> bool {
        let amount = ahead + usize::from(self.is_any_at(ahead, &["+", "-"]));
        let unit = self.word(amount + 1).to_ascii_lowercase();
        (self.kind(amount) == Kind::Number || self.is_string(amount))
            && UNITS.contains(&unit.strip_suffix('s').unwrap_or(&unit))
    }

    /// `INTERVAL 1 DAY 2 HOURS` or `INTERVAL '1 02' DAY TO HOUR`.
    pub fn interval(&mut self) -> Result<Expr> {
        let start = self.at;
        self.expect("INTERVAL")?;
        let (mut parts, mut span_of_units) = (Vec::new(), None);
        while self.is_interval_part(0) {
            let negative = self.choose(&[("-", true), ("+", false)]).unwrap_or(false);
            let quoted = self.is_string(0);
            let amount = if quoted { self.string()? } else { self.advance().into() };
            let amount = match amount.trim_start().strip_prefix('-') {
                Some(positive) if negative => positive.into(),
                None if negative => format!("-{amount}"),
                _ => amount,
            };
            if self.is_at(1, "TO") {
                if !quoted {
                    return Err(self.refuse(
                        start,
                        "_LEGACY_ERROR_TEMP_0027",
                        "Put the value of this interval in quotes.",
                    ));
                }
                span_of_units = self.interval_units()?;
                parts.push(amount);
            } else if amount.contains(char::is_alphabetic) && quoted {
                return Err(self.refuse(start, "_LEGACY_ERROR_TEMP_0026", "Only a number can come before the unit."));
            } else if self.is_any_at(0, &["NANOSECOND", "NANOSECONDS"]) {
                return Err(self.refuse(
                    self.at,
                    "INVALID_INTERVAL_FORMAT.INVALID_UNIT",
                    "The least unit is a microsecond.",
                ));
            } else {
                parts.push(format!("{amount} {}", self.advance().to_ascii_lowercase()));
            }
        }
        if span_of_units.is_some() && parts.len() > 1 {
            return Err(self.refuse(start, "_LEGACY_ERROR_TEMP_0024", "An interval with TO can have no other part."));
        }
        let kind = span_of_units.map_or(TextKind::MultiUnitInterval, TextKind::UnitToUnitInterval);
        Ok(Expr::TypedText { kind, text: parts.join(" "), span: self.span(start) })
    }
}

/// The exact value of text such as `-1.50` or `12E3`, in the narrowest decimal type.
pub fn decimal_literal(text: &str) -> Result<Literal> {
    let (mantissa, exponent) = text.split_once(['E', 'e']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().unwrap_or(i32::MAX));
    let significant = digits.trim_start_matches(['-', '+', '0']).len().max(1) as i64;
    let data_type = decimal((significant - scale.min(0)).max(scale), scale.max(0))?;
    let invalid = |_| firesteel_types::error!(Parse, "INVALID_TYPED_LITERAL", "`{text}` is not a decimal number.");
    let unscaled = digits.parse::<i128>().map_err(invalid)? * 10_i128.pow((-scale).max(0) as u32);
    Ok(Literal::new(Value::Decimal(unscaled), data_type))
}
