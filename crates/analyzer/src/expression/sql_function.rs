//! Functions that users define in SQL. A call becomes its body, with the arguments in place.

use firesteel_expr::Expr;
use firesteel_plan as ast;
use firesteel_types::{Result, bail};
use itertools::Itertools;

use super::Resolved;
use super::call::{by_position, missing_parameter};
use crate::level::Clause;
use crate::relation::Relation;
use crate::{Analyzer, FunctionBody, SqlFunction};

impl Analyzer<'_> {
    /// A parameter, by its name alone or after its function's.
    pub(super) fn parameter(&self, parts: &[String]) -> Option<(Expr, usize)> {
        let function = self.open_functions.last()?.rsplit('.').next()?;
        let named = |used: usize| {
            let name = parts.get(used - 1)?;
            self.parameters
                .iter()
                .find(|(known, _)| self.settings.names_match(known, name))
                .map(|(_, value)| (value.clone(), used))
        };
        named(2).filter(|_| self.settings.names_match(&parts[0], function)).or_else(|| named(1))
    }

    pub(super) fn scalar_sql_function(&mut self, function: &SqlFunction, args: &[ast::Expr]) -> Result<Resolved> {
        let FunctionBody::Scalar(body, returns) = &function.body else {
            bail!(Analysis, "NOT_A_SCALAR_FUNCTION", "`{}` gives a table: call it in FROM.", function.name)
        };
        let resolve_body = |analyzer: &mut Analyzer| {
            analyzer.over(&Relation::one_row(), Clause::Select, |analyzer| analyzer.typed(body))
        };
        let ((value, hoisted), titles) = self.in_body(function, args, resolve_body)?;
        if hoisted.has(|item| !matches!(item, crate::hoisted::Item::Subquery(..))) {
            bail!(
                Analysis,
                "USER_DEFINED_FUNCTIONS.CANNOT_CONTAIN_COMPLEX_FUNCTIONS",
                "The body of `{}` needs a query around its aggregates, windows or generators.",
                function.name
            );
        }
        self.level.hoisted.0.extend(hoisted.0);
        let value = match returns {
            Some(data_type) => self.cast(value, &data_type.without_length_limits())?,
            None => value,
        };
        Ok(Resolved::new(value.with_nullable(true), format!("{}({titles})", function.name)))
    }

    pub(crate) fn table_sql_function(&mut self, function: &SqlFunction, args: &[ast::Expr]) -> Result<Relation> {
        let FunctionBody::Table(body, returns) = &function.body else {
            bail!(Analysis, "NOT_A_TABLE_FUNCTION", "`{}` gives a value, not a table.", function.name)
        };
        let (relation, _) = self.in_body(function, args, |analyzer| analyzer.relation(body))?;
        let relation = match returns {
            Some(fields) if fields.len() != relation.output.len() => {
                bail!(
                    Analysis,
                    "USER_DEFINED_FUNCTIONS.RETURN_COLUMN_COUNT_MISMATCH",
                    "`{}` declares {} columns and gives {}.",
                    function.name,
                    fields.len(),
                    relation.output.len()
                )
            }
            Some(fields) => {
                let declared = relation.output.iter().zip(fields).map(|(attribute, field)| {
                    Ok(Resolved::named(
                        self.cast(attribute.expr(), &field.data_type.without_length_limits())?,
                        &field.name,
                    ))
                });
                Self::named(&relation, relation.logical.clone(), declared.collect::<Result<_>>()?)
            }
            None => relation,
        };
        Ok(relation.qualified(&function.name.split('.').map(String::from).collect_vec()))
    }

    /// Resolves the arguments here, then runs `work` where only the parameters can be named.
    fn in_body<T>(
        &mut self,
        function: &SqlFunction,
        args: &[ast::Expr],
        work: impl FnOnce(&mut Analyzer) -> Result<T>,
    ) -> Result<(T, String)> {
        if self.open_functions.contains(&function.name) {
            bail!(
                Analysis,
                "CYCLIC_FUNCTION_REFERENCE",
                "`{}` calls itself: {}.",
                function.name,
                self.open_functions.join(" -> ")
            );
        }
        let names: Vec<&str> = function.parameters.iter().map(|(field, _)| &*field.name).collect();
        let placed = by_position(&function.name, &names, args)?;
        let has_names = args.iter().any(|arg| matches!(arg, ast::Expr::NamedArgument { .. }));
        let required = function.parameters.iter().filter(|(_, default)| default.is_none()).count();
        if placed.len() > names.len() || (placed.len() < required && !has_names) {
            bail!(
                Analysis,
                "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                "`{}` takes {} arguments, not {}.",
                function.name,
                names.len(),
                args.len()
            );
        }
        let (mut parameters, mut titles) = (Vec::new(), Vec::new());
        for (index, (field, default)) in function.parameters.iter().enumerate() {
            let value = match (placed.get(index).copied().flatten(), default) {
                (Some(given), _) => self.resolve(given).inspect(|value| titles.push(value.title.clone()))?,
                (None, Some(default)) => self.standalone(default)?,
                (None, None) => return Err(missing_parameter(&function.name, &field.name)),
            };
            parameters.push((field.name.to_string(), self.cast(value.expr, &field.data_type.without_length_limits())?));
        }
        let open_functions = [self.open_functions.as_slice(), std::slice::from_ref(&function.name)].concat();
        let mut body = Analyzer {
            settings: &function.settings,
            now: self.now,
            parameters,
            open_functions,
            ..Analyzer::new(self.environment)
        };
        Ok((work(&mut body)?, titles.join(", ")))
    }
}
