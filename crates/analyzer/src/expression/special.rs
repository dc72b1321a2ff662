//! The functions that need more than their arguments' values: names, the grouping or the session.

use firesteel_expr::{Column, Expr};
use firesteel_plan as ast;
use firesteel_types::{DataType, Field, Result, bail};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;
use crate::hoisted::Item;

/// The built-in functions that are not in the table of functions, since the analyzer or the parser binds them.
pub const SPECIAL_FUNCTIONS: &[&str] = &[
    "case",
    "cast",
    "collations",
    "current_catalog",
    "current_database",
    "current_path",
    "current_schema",
    "current_user",
    "explode_outer",
    "grouping",
    "grouping_id",
    "inline_outer",
    "posexplode_outer",
    "range",
    "session_user",
    "session_window",
    "sql_keywords",
    "struct",
    "user",
    "variant_explode_outer",
    "window",
];

impl Analyzer<'_> {
    pub(super) fn special_function(&mut self, name: &str, function: &ast::Function) -> Result<Option<Resolved>> {
        let session_value = |value: String, title: &str| match function.args.len() {
            0 => Ok(Resolved::new(Expr::literal(value), format!("{title}()"))),
            count => bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`{name}` takes no arguments, not {count}."),
        };
        let resolved = match name {
            "struct" | ast::ROW => self.structure(&function.args, name == ast::ROW),
            "grouping" | "grouping_id" => self.grouping_id(name, &function.args),
            "window" => self.time_window(&function.args),
            "current_database" | "current_schema" => {
                session_value(self.environment.current_database(), "current_schema")
            }
            "current_catalog" => session_value("spark_catalog".into(), name),
            "current_path" => session_value(
                format!("system.builtin,system.session,spark_catalog.{}", self.environment.current_database()),
                name,
            ),
            "current_user" | "user" | "session_user" => session_value(self.environment.current_user(), name),
            "session_window" => self.session_window(&function.args),
            _ => return Ok(None),
        };
        resolved.map(Some)
    }

    fn structure(&mut self, args: &[ast::Expr], is_row: bool) -> Result<Resolved> {
        let mut parts = Vec::new();
        for arg in args {
            // A cast column is named for the column in a select list, but not as a field.
            let anonymous = matches!(arg, ast::Expr::Cast { .. });
            let key = match arg {
                ast::Expr::Extract { key, .. } if let ast::Expr::Literal(key) = &**key => key.value.as_str(),
                _ => None,
            };
            for part in self.expand(arg)? {
                let name = key
                    .or(part.name.as_deref().filter(|_| !anonymous))
                    .map_or_else(|| format!("col{}", parts.len() + 1), String::from);
                parts.push((name, part));
            }
        }
        let expr = self.named_struct(parts.iter().map(|(name, part)| (name.as_str(), part.expr.clone())))?;
        let field = |(name, part): &(String, Resolved)| Field {
            metadata: part.metadata.clone(),
            ..Field::new(name.as_str(), part.expr.data_type().clone(), part.expr.nullable())
        };
        let title = match is_row {
            true => format!(
                "named_struct({})",
                parts.iter().map(|(name, part)| format!("{name}, {}", part.title)).join(", ")
            ),
            false => format!("struct({})", parts.iter().map(|(_, part)| &part.title).join(", ")),
        };
        Ok(Resolved::new(expr.relabel(DataType::structure(parts.iter().map(field)), false), title))
    }

    fn grouping_id(&mut self, name: &str, args: &[ast::Expr]) -> Result<Resolved> {
        if name == "grouping" && args.len() != 1 {
            bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`grouping` takes 1 argument, not {}.", args.len());
        }
        let outside = std::mem::replace(&mut self.level.in_aggregate, true);
        let keys = self.resolve_all(args);
        self.level.in_aggregate = outside;
        let (keys, titles): (Vec<_>, Vec<_>) = keys?.into_iter().map(|key| (key.expr, key.title)).unzip();
        let column = Column::fresh(if name == "grouping" { DataType::Byte } else { DataType::Long }, false);
        let resolved = Resolved::new(column.expr(), format!("{name}({})", titles.join(", ")));
        self.level.hoisted.0.push(Item::GroupingId { column, keys });
        Ok(resolved)
    }
}
