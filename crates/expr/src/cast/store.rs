//! Fits a value to the column of a table that it is written to.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use firesteel_types::arrow::struct_array;
use firesteel_types::{DataType, Result, Settings, bail};

use super::rules::{can_store, is_relabel};
use super::{CastMode, Caster, can_up_cast, cast};
use crate::kernel::{Lists, collect, field_of};
use crate::recipe::{Step, record};
use crate::{Expr, Kernel, Vector};

pub fn store_cast(expr: Expr, to: &DataType, column: &str, settings: &Settings) -> Result<Expr> {
    record(Step::Store(expr.clone(), to.clone(), column.into()), settings, || bind_store(expr, to, column, settings))
}

fn bind_store(expr: Expr, to: &DataType, column: &str, settings: &Settings) -> Result<Expr> {
    if expr.data_type().has_collation() || to.has_collation() {
        let plain = |data_type: &DataType| data_type.with_strings(&DataType::String);
        let stored = store_cast(expr.relabel(plain(expr.data_type()), expr.nullable()), &plain(to), column, settings)?;
        return Ok(stored.relabel(to.without_length_limits(), stored.nullable()));
    }
    let policy = settings.get("spark.sql.storeAssignmentPolicy").unwrap_or("ANSI").to_uppercase();
    let (from, plain) = (expr.data_type().clone(), to.without_length_limits());
    let allowed = if policy == "STRICT" { can_up_cast(&from, &plain) } else { can_store(&from, &plain) };
    let stored = if policy == "LEGACY" || is_relabel(&from, &plain) {
        cast(expr, &plain.as_nullable(), CastMode::Legacy, settings)?
    } else if allowed {
        checked_cast(expr, plain.clone(), column, settings)
    } else {
        bail!(
            Analysis,
            "INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST",
            "Column `{column}` holds {}, and a {} cannot safely be cast to that.",
            to.sql(),
            from.sql()
        )
    };
    if plain == *to {
        return Ok(stored.relabel(plain, stored.nullable()));
    }
    let declared = to.clone();
    Ok(Expr::strict("fit_length", to, vec![stored], plain, Kernel::unary(move |array| fit_lengths(array, &declared))))
}

fn checked_cast(expr: Expr, to: DataType, column: &str, settings: &Settings) -> Expr {
    let caster = Caster { mode: CastMode::Ansi, zone: settings.zone.clone() };
    let (from, target, name) = (expr.data_type().clone(), to.clone(), column.to_owned());
    let kernel = Kernel::unary(move |array| match caster.cast(array, &from, &target) {
        Err(cause) if cause.class() == firesteel_types::ErrorClass::Arithmetic => {
            bail!(Arithmetic, "CAST_OVERFLOW_IN_TABLE_INSERT", "Cannot write to column `{name}`. {}", cause.message())
        }
        outcome => outcome,
    });
    Expr::strict("store_cast", (column, settings.zone.name()), vec![expr], to, kernel)
}

/// Drops spaces past a limit, refuses anything else there, and pads a `CHAR`.
fn fit_length(text: &str, limit: usize, pad: bool) -> Result<Cow<'_, str>> {
    match text.char_indices().nth(limit) {
        Some((end, _)) if text[end..].bytes().all(|byte| byte == b' ') => Ok(text[..end].into()),
        Some(_) => {
            bail!(Runtime, "EXCEED_LIMIT_LENGTH", "A value is longer than its column's limit of {limit} characters.")
        }
        None if pad => Ok(text.chars().chain(std::iter::repeat(' ')).take(limit).collect()),
        None => Ok(text.into()),
    }
}

fn fit_lengths(array: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
    match declared {
        DataType::Char(limit) | DataType::Varchar(limit) => {
            let (texts, pad) = (array.as_string_view(), matches!(declared, DataType::Char(_)));
            let source = Vector::of(array.clone());
            collect(array.len(), Some(&source), array.logical_nulls(), |row| {
                fit_length(texts.value(row), *limit as usize, pad)
            })
        }
        DataType::Array(element, _) => {
            let lists = Lists::of(array)?;
            lists.with_elements(fit_lengths(&lists.items, element)?)
        }
        DataType::Map(key, value, _) => {
            let maps = Lists::of(array)?;
            maps.with_entries(fit_lengths(&maps.items, key)?, fit_lengths(&maps.values, value)?)
        }
        DataType::Struct(fields) => {
            let field = |at: usize| fit_lengths(&field_of(array.as_struct(), at)?, &fields[at].data_type);
            struct_array((0..fields.len()).map(field).collect::<Result<_>>()?, array.nulls().cloned(), array.len())
        }
        _ => Ok(array.clone()),
    }
}
