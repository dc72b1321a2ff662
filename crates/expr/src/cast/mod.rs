//! Casts: which are allowed, what they give, and how they fail.
//!
//! Each conversion is written once, and gives null for a value that it cannot convert. Under ANSI the
//! first such row becomes the error.

mod convert;
mod numbers;
mod rules;
mod store;

use firesteel_types::{DataType, Literal, Result, Settings, error};

pub use convert::Caster;
pub(crate) use rules::may_give_null;
pub use rules::{can_cast, can_up_cast};
pub use store::store_cast;

use crate::{Expr, Kernel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    let from = expr.data_type().clone();
    let to = if mode == CastMode::Try { to.as_nullable() } else { to.clone() }.without_length_limits();
    if rules::is_relabel(&from, &to) {
        let nullable = expr.nullable() || mode == CastMode::Try;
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
    let nullable = expr.nullable() || mode == CastMode::Try || may_give_null(&from, &to, mode);
    if from == DataType::Null && expr.as_literal().is_some() {
        return Ok(Expr::literal(Literal::null(to)));
    }
    let caster = Caster { mode, zone: settings.zone.clone() };
    let (variant, target) = ((mode, settings.zone.name(), from.clone()), to.clone());
    let kernel = Kernel::unary(move |array| caster.cast(array, &from, &target));
    Ok(Expr::strict("cast", variant, vec![expr], to, kernel).with_nullable(nullable))
}
