//! Casts: which are allowed, what they give, and how they fail.
//!
//! Each conversion is written once, and gives null for a value that it cannot convert. Under ANSI the
//! first such row becomes the error.

mod convert;
mod numbers;
mod rules;
mod store;

use firesteel_types::{DataType, Literal, Result, Settings, Value, Zone, error};
use serde::{Deserialize, Serialize};

pub use convert::Caster;
pub(crate) use rules::may_give_null;
pub use rules::{can_cast, can_up_cast};
pub use store::store_cast;

use crate::recipe::{Step, record};
use crate::{Expr, Kernel, calendar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CastMode {
    Legacy,
    Ansi,
    Try,
}

impl CastMode {
    pub fn of(settings: &Settings) -> Self {
        if settings.ansi { Self::Ansi } else { Self::Legacy }
    }
}

pub fn cast(expr: Expr, to: &DataType, mode: CastMode, settings: &Settings) -> Result<Expr> {
    record(Step::Cast(expr.clone(), to.clone(), mode), settings, || bind_cast(expr, to, mode, settings))
}

fn bind_cast(expr: Expr, to: &DataType, mode: CastMode, settings: &Settings) -> Result<Expr> {
    if expr.data_type().has_collation() || to.has_collation() {
        let plain = |data_type: &DataType| data_type.with_strings(&DataType::String);
        let result = cast(expr.relabel(plain(expr.data_type()), expr.nullable()), &plain(to), mode, settings)?;
        return Ok(result.relabel(to.without_length_limits(), result.nullable()));
    }
    let from = expr.data_type().clone();
    let to = if mode == CastMode::Try { to.as_nullable() } else { to.clone() }.without_length_limits();
    if rules::is_relabel(&from, &to) {
        let nullable = expr.nullable();
        return Ok(if from == to { expr.with_nullable(nullable) } else { expr.relabel(to, nullable) });
    }
    if !can_cast(&from, &to, mode) {
        let (kind, advice) = match mode == CastMode::Ansi && can_cast(&from, &to, CastMode::Legacy) {
            true => ("CAST_WITH_CONF_SUGGESTION", " unless spark.sql.ansi.enabled is false"),
            false => ("CAST_WITHOUT_SUGGESTION", ""),
        };
        let condition = format!("DATATYPE_MISMATCH.{kind}");
        return Err(error!(Analysis, condition, "{} cannot be cast to {}{advice}.", from.sql(), to.sql()));
    }
    let may_fail = mode == CastMode::Try && !can_up_cast(&from, &to) && to != DataType::Binary;
    let nullable = expr.nullable() || may_fail || may_give_null(&from, &to, mode);
    if expr.as_literal() == Some(&Value::Null) {
        return Ok(Expr::null(to));
    }
    if from == DataType::String
        && let Some(moment) = expr.as_literal().and_then(|word| named_moment(word.as_str()?, &to, &settings.zone))
    {
        return Ok(Expr::literal(Literal::new(Value::Int(moment), to)).with_nullable(nullable));
    }
    let caster = Caster { mode, zone: settings.zone.clone() };
    let (variant, target) = ((mode, settings.zone.name(), from.clone()), to.clone());
    let kernel = Kernel::unary(move |array| caster.cast(array, &from, &target));
    Ok(Expr::strict("cast", variant, vec![expr], to, kernel).with_nullable(nullable))
}

/// A constant such as `'today'` stands for a date or a timestamp, though the same word in a column does not.
fn named_moment(word: &str, to: &DataType, zone: &Zone) -> Option<i64> {
    let words = ["yesterday", "today", "tomorrow", "now", "epoch"];
    let index = words.iter().position(|known| known.eq_ignore_ascii_case(word.trim()))?;
    let now = calendar::now();
    let local = match words[index] {
        "epoch" => 0,
        "now" => zone.to_local(now),
        _ => calendar::join(calendar::split(zone.to_local(now)).0 + index as i32 - 1, 0)?,
    };
    match (to, words[index]) {
        (DataType::Date, _) => Some(calendar::split(local).0.into()),
        (DataType::TimestampNtz, _) | (DataType::Timestamp, "epoch") => Some(local),
        (DataType::Timestamp, "now") => Some(now),
        (DataType::Timestamp, _) => Some(zone.to_utc(local)),
        _ => None,
    }
}
