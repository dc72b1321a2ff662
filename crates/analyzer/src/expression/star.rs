//! Expands `*` and column patterns.

use firesteel_expr::Expr;
use firesteel_plan as ast;
use firesteel_types::{DataType, Result, Value, bail, error};
use itertools::Itertools;

use super::column::has_qualifier;
use super::{Resolved, find, unresolved_column};
use crate::Analyzer;
use crate::relation::{Attribute, Relation};

impl Analyzer<'_> {
    /// The columns that an expression stands for: one, unless it is a star or a pattern.
    pub(crate) fn expand(&mut self, expr: &ast::Expr) -> Result<Vec<Resolved>> {
        match expr {
            ast::Expr::Star { plan_id: Some(id), .. } => self.frame_star(*id),
            ast::Expr::Star { qualifier, except, .. } => {
                let columns = self.star(qualifier)?;
                if except.is_empty() { Ok(columns) } else { self.except(columns, except) }
            }
            ast::Expr::Regex { qualifier, pattern, .. } => {
                let pattern = format!("{}^(?:{pattern})$", if self.settings.case_sensitive { "" } else { "(?i)" });
                let mut columns = Vec::new();
                for attribute in self
                    .level
                    .input
                    .output
                    .iter()
                    .filter(|attribute| has_qualifier(attribute, qualifier.as_slice(), self.settings))
                {
                    let matched = self.call("rlike", [&*attribute.name, &pattern].map(Expr::literal))?.constant()?;
                    columns.extend((matched == Some(Value::Boolean(true))).then(|| Resolved::of(attribute)));
                }
                Ok(columns)
            }
            other => Ok(vec![self.resolve(other)?]),
        }
    }

    fn frame_star(&self, plan_id: i64) -> Result<Vec<Resolved>> {
        let level = &self.level;
        let traced = level.ancestries(plan_id).find_map(|ancestry| {
            let reach = |attribute: &Attribute| Some(Resolved::of(level.reach(ancestry.trace(attribute.column.id))?.0));
            ancestry.frame.output.iter().map(reach).collect()
        });
        traced.ok_or_else(|| {
            error!(
                Analysis,
                "CANNOT_RESOLVE_DATAFRAME_COLUMN", "`*` was taken from a DataFrame whose columns are not all here."
            )
        })
    }

    fn star(&mut self, qualifier: &[String]) -> Result<Vec<Resolved>> {
        if qualifier.is_empty() {
            return Ok(self.level.input.output.iter().map(Resolved::of).collect());
        }
        let of_table = |relation: &Relation| -> Vec<Resolved> {
            let columns = relation
                .hidden
                .iter()
                .filter(|attribute| !attribute.is_file_metadata())
                .chain(&*relation.output)
                .filter(|attribute| has_qualifier(attribute, qualifier, self.settings));
            columns.map(Resolved::of).collect()
        };
        let tables = std::iter::once(&self.level).chain(self.enclosing.last()).map(|level| of_table(&level.input));
        if let Some(columns) = tables.into_iter().find(|columns| !columns.is_empty()) {
            return Ok(columns);
        }
        let name = qualifier.join(".");
        let target = match self.column(qualifier) {
            Err(cause) if cause.condition().starts_with("UNRESOLVED_COLUMN") => {
                let known = self.level.input.output.iter().map(|attribute| format!("`{}`", attribute.name)).join(", ");
                bail!(
                    Analysis,
                    "CANNOT_RESOLVE_STAR_EXPAND",
                    "`{name}` in `{name}.*` is no table or struct. The columns are {known}."
                )
            }
            target => target?,
        };
        let DataType::Struct(fields) = target.expr.data_type() else {
            bail!(
                Analysis,
                "_LEGACY_ERROR_TEMP_1050",
                "`{name}.*` needs a struct, not {}.",
                target.expr.data_type().sql()
            )
        };
        let field = |(index, field): (usize, &firesteel_types::Field)| {
            Ok(Resolved {
                metadata: field.metadata.clone(),
                aliased: true,
                ..Resolved::named(self.field_at(&target.expr, index)?, &field.name)
            })
        };
        fields.iter().enumerate().map(field).collect()
    }

    /// Leaves out columns, or fields inside them.
    fn except(&self, columns: Vec<Resolved>, except: &[ast::Name]) -> Result<Vec<Resolved>> {
        let attribute = |column: &Resolved| Attribute {
            qualifier: column.qualifier.clone().unwrap_or_default(),
            ..Attribute::new(column.column_name(), firesteel_expr::Column::fresh(DataType::Null, true))
        };
        let attributes: Vec<Attribute> = columns.iter().map(attribute).collect();
        let mut paths: Vec<Vec<&[String]>> = vec![Vec::new(); columns.len()];
        for name in except {
            let (found, used) =
                find(&attributes, name, self.settings)?.ok_or_else(|| unresolved_column(name, &attributes))?;
            let index =
                attributes.iter().position(|attribute| attribute.column.id == found.column.id).unwrap_or_default();
            let path = &name[used..];
            self.fields_of(columns[index].clone(), path)?;
            if paths[index].iter().any(|known| known.iter().zip(path).all(|(a, b)| self.settings.names_match(a, b))) {
                bail!(
                    Analysis,
                    "EXCEPT_OVERLAPPING_COLUMNS",
                    "EXCEPT names `{}` twice, or both it and a part of it.",
                    name.join(".")
                );
            }
            paths[index].push(path);
        }
        let kept = columns.into_iter().zip(paths).filter(|(_, paths)| paths.iter().all(|path| !path.is_empty()));
        let trimmed = kept.map(|(column, paths)| {
            if paths.is_empty() {
                return Ok(column);
            }
            let expr =
                paths.iter().try_fold(column.expr.clone(), |expr: Expr, path| self.with_field(&expr, path, None))?;
            Ok(Resolved::named(expr, column.column_name()))
        });
        trimmed.collect()
    }
}
