//! `fillna`, `dropna` and `replace`. NaN counts as missing, as it does in Spark.

use firesteel_expr::{CastMode, Expr, cast};
use firesteel_types::{DataType, Literal, Result, bail};

use crate::Analyzer;
use crate::expression::Resolved;
use crate::relation::{Attribute, Relation};

/// Whether a value is of the kind that a column holds: number, string or boolean.
fn suits(value: &DataType, column: &DataType) -> bool {
    value == column || (value.is_numeric() && column.is_numeric())
}

impl Analyzer<'_> {
    fn nan_as_null(&self, value: Expr) -> Result<Expr> {
        let missing = Expr::null(value.data_type().clone());
        if value.data_type().is_floating() { self.call("nanvl", [value, missing]) } else { Ok(value) }
    }

    /// Changes the columns for which `change` gives an expression.
    fn change_columns(input: &Relation, change: &dyn Fn(&Attribute) -> Result<Option<Expr>>) -> Result<Relation> {
        let item = |attribute: &Attribute| {
            Ok(change(attribute)?
                .map_or_else(|| Resolved::of(attribute), |expr| Resolved::named(expr, &attribute.name)))
        };
        Ok(Self::named(input, input.logical.clone(), input.output.iter().map(item).collect::<Result<_>>()?))
    }

    pub(crate) fn fill_nulls(&mut self, input: Relation, names: &[String], values: &[Literal]) -> Result<Relation> {
        let chosen = self.chosen_columns(&input, names)?;
        Self::change_columns(&input, &|attribute| {
            let data_type = &attribute.column.data_type;
            let value = match (chosen.iter().position(|column| column.expr == attribute.expr()), values) {
                (Some(_), [only]) => Some(only).filter(|only| suits(&only.data_type, data_type)),
                (position, each) => position.and_then(|position| each.get(position)),
            };
            let Some(value) = value else { return Ok(None) };
            let filler = self.cast(Expr::literal(value.clone()), data_type)?;
            Ok(Some(Expr::coalesce(vec![self.nan_as_null(attribute.expr())?, filler])))
        })
    }

    pub(crate) fn drop_nulls(&mut self, input: Relation, names: &[String], least: Option<usize>) -> Result<Relation> {
        let columns = self.chosen_columns(&input, names)?;
        let present = columns
            .into_iter()
            .map(|column| self.call("isnotnull", [self.nan_as_null(column.expr)?]))
            .collect::<Result<Vec<_>>>()?;
        let condition = match least {
            None => Expr::all(present),
            Some(1) => Expr::any(present),
            Some(least) => {
                let add = |count: Expr, present: Expr| self.call("+", [count, self.cast(present, &DataType::Int)?]);
                self.call(">=", [present.into_iter().try_fold(Expr::literal(0), add)?, Expr::literal(least as i64)])?
            }
        };
        Ok(input.with_plan(input.logical.clone().filter(vec![condition])))
    }

    pub(crate) fn replace(
        &mut self,
        input: Relation,
        names: &[String],
        replacements: &[(Literal, Literal)],
    ) -> Result<Relation> {
        let chosen = self.chosen_columns(&input, names)?;
        if let Some(nested) = chosen.iter().find(|column| column.expr.as_column().is_none()) {
            bail!(
                Unsupported,
                "UNSUPPORTED_FEATURE.REPLACE_NESTED_COLUMN",
                "`replace` cannot change the nested field `{}`.",
                nested.title
            );
        }
        Self::change_columns(&input, &|attribute| {
            let data_type = &attribute.column.data_type;
            if !chosen.iter().any(|column| column.expr == attribute.expr())
                || !replacements.iter().any(|(old, _)| suits(&old.data_type, data_type))
            {
                return Ok(None);
            }
            let branch = |(old, new): &(Literal, Literal)| {
                let new = cast(Expr::literal(new.clone()), data_type, CastMode::of(self.settings), self.settings)?;
                Ok((self.call("=", [attribute.expr(), Expr::literal(old.clone())])?, new))
            };
            Ok(Some(Expr::case(replacements.iter().map(branch).collect::<Result<Vec<_>>>()?, attribute.expr())))
        })
    }
}
