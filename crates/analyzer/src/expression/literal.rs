//! Literals, and how Spark spells them in column names.

use firesteel_expr::{CastMode, Expr, cast, interval_literal};
use firesteel_plan::TextKind;
use firesteel_types::{DataType, ErrorClass, Literal, Result, Value, error};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;

impl Analyzer<'_> {
    pub(super) fn literal(&self, literal: Literal) -> Result<Resolved> {
        let title = match (&literal.value, &literal.data_type) {
            (Value::String(text), DataType::Collated(collation)) => format!("'{text}' collate {collation}"),
            (Value::String(text), _) => text.to_string(),
            (_, DataType::UserDefined(_)) => literal.data_type.to_string(),
            (Value::Int(number), kind) if kind.is_integral() => number.to_string(),
            (Value::Float(_) | Value::Decimal(_), _) => self.text_of(&literal)?,
            _ => self.sql_of(&literal)?,
        };
        Ok(Resolved::new(Expr::literal(literal), title))
    }

    /// The value as a cast to `STRING` gives it.
    pub(crate) fn text_of(&self, literal: &Literal) -> Result<String> {
        let text =
            cast(Expr::literal(literal.clone()), &DataType::String, CastMode::Legacy, self.settings)?.constant()?;
        Ok(text.as_ref().and_then(Value::as_str).unwrap_or("null").to_string())
    }

    pub(super) fn sql_of(&self, literal: &Literal) -> Result<String> {
        let part = |value: &Value, kind: &DataType| self.sql_of(&Literal::new(value.clone(), kind.clone()));
        let list = |name: &str, parts: Result<Vec<String>>| {
            Ok::<_, firesteel_types::Error>(format!("{name}({})", parts?.join(", ")))
        };
        Ok(match (&literal.value, &literal.data_type) {
            (Value::Null, _) => "NULL".into(),
            (Value::String(text), _) => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
            (Value::Binary(bytes), _) => format!("X'{:02X}'", bytes.iter().format("")),
            (Value::Array(items), DataType::Array(element, _)) => {
                list("ARRAY", items.iter().map(|item| part(item, element)).collect())?
            }
            (Value::Map(entries), DataType::Map(key, value, _)) => {
                list("MAP", entries.iter().flat_map(|entry| [part(&entry.0, key), part(&entry.1, value)]).collect())?
            }
            (Value::Struct(items), DataType::Struct(fields)) => {
                let parts = fields
                    .iter()
                    .zip(items)
                    .flat_map(|(field, item)| [Ok(format!("'{}'", field.name)), part(item, &field.data_type)]);
                list("NAMED_STRUCT", parts.collect())?
            }
            (_, kind) => {
                let (before, after) = match kind {
                    DataType::Byte => ("", "Y"),
                    DataType::Short => ("", "S"),
                    DataType::Long => ("", "L"),
                    DataType::Double => ("", "D"),
                    DataType::Decimal(..) => ("", "BD"),
                    DataType::Float => ("CAST('", "' AS FLOAT)"),
                    DataType::Date => ("DATE '", "'"),
                    DataType::Time(_) => ("TIME '", "'"),
                    DataType::Timestamp => ("TIMESTAMP '", "'"),
                    DataType::TimestampNtz => ("TIMESTAMP_NTZ '", "'"),
                    DataType::CalendarInterval => ("INTERVAL '", "'"),
                    _ => ("", ""),
                };
                format!("{before}{}{after}", self.text_of(literal)?)
            }
        })
    }

    pub(super) fn typed_text(&self, kind: &TextKind, text: &str) -> Result<Resolved> {
        let parse = |data_type: DataType| {
            let value = cast(Expr::literal(text), &data_type, CastMode::Ansi, self.settings)?.constant()?;
            Ok::<_, firesteel_types::Error>(Literal::new(value.unwrap_or_default(), data_type))
        };
        let datetime = |data_type: DataType| {
            let invalid = error!(Parse, "INVALID_TYPED_LITERAL", "'{text}' is not a valid {}.", data_type.sql());
            self.special_datetime(text, &data_type).unwrap_or_else(|| parse(data_type)).map_err(|_| invalid)
        };
        let literal = match kind {
            TextKind::Date => datetime(DataType::Date),
            TextKind::Time => {
                let digits = text
                    .split_once('.')
                    .map_or(0, |(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count());
                datetime(DataType::Time(digits.clamp(6, 9) as u8))
            }
            TextKind::Timestamp if names_a_zone(text) => datetime(DataType::Timestamp),
            TextKind::Timestamp => datetime(self.settings.timestamp_type()),
            TextKind::TimestampLtz => datetime(DataType::Timestamp),
            TextKind::TimestampNtz => datetime(DataType::TimestampNtz),
            TextKind::MultiUnitInterval => interval_literal(text),
            TextKind::UnitToUnitInterval(data_type) => parse(data_type.clone()),
        };
        self.literal(literal.map_err(|error| error.with_class(ErrorClass::Parse))?)
    }

    /// `epoch`, `now`, `today` and their kin.
    fn special_datetime(&self, text: &str, data_type: &DataType) -> Option<Result<Literal>> {
        let now = Expr::literal(Literal::new(Value::Int(self.now), DataType::Timestamp));
        let day =
            |offset: i32| self.call("date_add", [self.cast(now.clone(), &DataType::Date)?, Expr::literal(offset)]);
        let moment = match text.split_whitespace().next()?.to_lowercase().as_str() {
            _ if matches!(data_type, DataType::Time(_)) => return None,
            "epoch" => Ok(Expr::literal(Literal::new(Value::Int(0), data_type.clone()))),
            "now" => Ok(now.clone()),
            "yesterday" => day(-1),
            "today" => day(0),
            "tomorrow" => day(1),
            _ => return None,
        };
        let zone = text.split_whitespace().nth(1);
        if zone.is_some_and(|zone| firesteel_types::Zone::parse(zone).is_err()) {
            return None;
        }
        let value = moment.and_then(|moment| self.cast(moment, data_type)?.constant());
        Some(value.map(|value| Literal::new(value.unwrap_or_default(), data_type.clone())))
    }
}

/// Whether anything follows a timestamp's time of day.
fn names_a_zone(text: &str) -> bool {
    text.trim()
        .split_once(':')
        .is_some_and(|(_, rest)| rest.contains(|c: char| !c.is_ascii_digit() && c != ':' && c != '.'))
}
