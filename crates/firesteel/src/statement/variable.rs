//! The variables of a session and of its scripts, and `EXECUTE IMMEDIATE`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_plan::{CastMode, Expr, Name, Plan, PlanKind};
use firesteel_sql::Parameters;
use firesteel_types::arrow::value_at;
use firesteel_types::{DataType, Literal, Result, bail, descend, error};

use super::check_distinct;
use super::defaults::with_defaults;
use crate::scope::session_name;
use crate::session::{Locals, Variable};
use crate::{Frame, Session};

fn unresolved(name: &Name) -> firesteel_types::Error {
    error!(Analysis, "UNRESOLVED_VARIABLE", "There is no variable `{}`.", name.join("`.`"))
}

fn misplaced_default(cause: firesteel_types::Error) -> firesteel_types::Error {
    match cause.condition().starts_with("UNRESOLVED_COLUMN")
        && cause.message().to_uppercase().starts_with("THE NAME `DEFAULT`")
    {
        true => {
            error!(Analysis, "DEFAULT_PLACEMENT_INVALID", "DEFAULT stands for a whole value, not for a part of one.")
        }
        false => cause,
    }
}

fn converted(value: Expr, to: &DataType) -> Expr {
    Expr::Cast { child: Box::new(value), to: to.without_length_limits(), mode: CastMode::Ansi, span: None }
}

impl Session {
    fn variable_key(&self, name: &Name) -> Result<String> {
        session_name(name).map(|last| self.key(last)).ok_or_else(|| unresolved(name))
    }

    /// The innermost block of a script that has this variable.
    fn block_of(&self, name: &[String]) -> Option<&Arc<Locals>> {
        let (last, within) = name.split_last()?;
        let is_named = |block: &Locals| within.is_empty() || block.label == Some(within.join(".").to_lowercase());
        self.locals.iter().rfind(|block| is_named(block) && block.variables.read().contains_key(&self.key(last)))
    }

    /// With no block, the session's own.
    fn among<T>(&self, block: Option<&Arc<Locals>>, work: impl FnOnce(&mut BTreeMap<String, Variable>) -> T) -> T {
        match block {
            Some(block) => work(&mut block.variables.write()),
            None => work(&mut self.state.write().variables),
        }
    }

    pub(crate) fn variable(&self, name: &[String]) -> Option<Variable> {
        match self.block_of(name) {
            Some(block) => block.variables.read().get(&self.key(name.last()?)).cloned(),
            None => {
                let key = self.key(session_name(name)?);
                self.state.read().variables.get(&key).cloned()
            }
        }
    }

    /// A frame's rows, in batches that are not empty.
    pub(super) fn batches(&self, frame: &Frame) -> Result<Vec<RecordBatch>> {
        let has_rows = |batch: &Result<RecordBatch>| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0);
        self.execute(&frame.relation.plan())?.filter(has_rows).collect()
    }

    pub(super) fn declare(
        &self,
        names: &[Name],
        data_type: Option<DataType>,
        default: Option<Expr>,
        replace: bool,
    ) -> Result<()> {
        let keys = names.iter().map(|name| self.variable_key(name)).collect::<Result<Vec<_>>>()?;
        check_distinct(keys.iter().map(String::as_str), "DUPLICATE_VARIABLE_NAME_INSIDE_DECLARE")?;
        let default = default.unwrap_or(Expr::Literal(Literal::null(DataType::Null)));
        if matches!(default, Expr::ScalarSubquery(_)) {
            bail!(Analysis, "INVALID_DEFAULT_VALUE.SUBQUERY_EXPRESSION", "A variable's default cannot be a subquery.");
        }
        let default = if let Some(data_type) = &data_type { converted(default, data_type) } else { default };
        let variable = Variable { value: self.evaluate(&default)?, default };
        self.among(self.locals.last(), |variables| {
            if let Some(key) = keys.iter().find(|key| !replace && variables.contains_key(*key)) {
                bail!(Analysis, "VARIABLE_ALREADY_EXISTS", "The variable `{key}` exists. Use OR REPLACE.");
            }
            variables.extend(keys.into_iter().map(|key| (key, variable.clone())));
            Ok(())
        })
    }

    /// All values are computed before any variable changes.
    pub(super) fn set_variables(&self, assignments: Vec<(Name, Option<Expr>)>) -> Result<()> {
        let mut changed = Vec::new();
        for (name, value) in assignments {
            let Variable { value: old, default } = self.variable(&name).ok_or_else(|| unresolved(&name))?;
            let value = self
                .evaluate(&converted(value.unwrap_or_else(|| default.clone()), &old.data_type))
                .map_err(misplaced_default)?;
            changed.push((self.key(&name[name.len() - 1]), self.block_of(&name), Variable { value, default }));
        }
        check_distinct(changed.iter().map(|(key, ..)| key.as_str()), "DUPLICATE_ASSIGNMENTS")?;
        for (key, block, variable) in changed {
            self.among(block, |variables| variables.insert(key, variable));
        }
        Ok(())
    }

    pub(super) fn set_variables_by_query(&self, names: &[Name], query: &Arc<Plan>) -> Result<()> {
        let default_at = |position: usize| Ok(names.get(position).and_then(|name| Some(self.variable(name)?.default)));
        // A column that is named `default` goes before the word.
        let rows = self.frame(query).or_else(|_| self.frame(&*with_defaults(query, &default_at)?));
        self.set_variables_from(names, &rows.map_err(misplaced_default)?)
    }

    fn set_variables_from(&self, names: &[Name], query: &Frame) -> Result<()> {
        let fields = query.fields();
        if fields.len() != names.len() {
            bail!(
                Analysis,
                "ASSIGNMENT_ARITY_MISMATCH",
                "{} variables cannot take {} values.",
                names.len(),
                fields.len()
            );
        }
        let first_two = self.frame(&PlanKind::Limit { input: query.plan(), count: Expr::literal(2) }.plan())?;
        let batches = self.batches(&first_two)?;
        if batches.iter().map(|batch| batch.num_rows()).sum::<usize>() > 1 {
            bail!(Runtime, "ROW_SUBQUERY_TOO_MANY_ROWS", "The query gives more than one row.");
        }
        let value = |index: usize| {
            let value = batches.first().map(|batch| value_at(batch.column(index), 0)).unwrap_or_default();
            Some(Expr::Literal(Literal::new(value, fields[index].data_type.clone())))
        };
        self.set_variables(names.iter().cloned().zip((0..).map(value)).collect())
    }

    pub(super) fn drop_variable(&self, name: &Name, if_exists: bool) -> Result<()> {
        let key = self.variable_key(name)?;
        if self.state.write().variables.remove(&key).is_none() && !if_exists {
            bail!(Analysis, "VARIABLE_NOT_FOUND", "There is no variable `{key}`.");
        }
        Ok(())
    }

    pub(super) fn execute_immediate(&self, text: &Expr, into: &[Name], arguments: Vec<Expr>) -> Result<Frame> {
        let Some(text) = self.evaluate(text)?.value.as_str().map(str::to_owned) else {
            bail!(Analysis, "INVALID_EXPR_TYPE_FOR_QUERY_EXECUTE_IMMEDIATE", "The statement must be a string.");
        };
        let mut parameters = Parameters::default();
        for argument in arguments {
            let value = Expr::Literal(self.evaluate(&argument)?);
            if let Expr::Alias { names: mut parts, .. } | Expr::Column { mut parts, .. } = argument {
                parameters.named.extend(parts.pop().map(|name| (name, value.clone())));
            }
            parameters.positional.push(value);
        }
        let has_unnamed = parameters.named.len() < parameters.positional.len();
        let statement = self.parse(&text, &parameters).map_err(|cause| match cause.condition() {
            "UNBOUND_SQL_PARAMETER" if has_unnamed && !text.contains('?') => {
                error!(
                    Analysis,
                    "ALL_PARAMETERS_MUST_BE_NAMED",
                    "{} Give each value after USING a name.",
                    cause.message()
                )
            }
            _ => cause,
        })?;
        if matches!(
            statement,
            firesteel_sql::Statement::Session(firesteel_sql::SessionCommand::ExecuteImmediate { .. })
        ) {
            bail!(Analysis, "NESTED_EXECUTE_IMMEDIATE", "EXECUTE IMMEDIATE cannot run another.");
        }
        if matches!(statement, firesteel_sql::Statement::Script(..)) {
            bail!(Analysis, "SQL_SCRIPT_IN_EXECUTE_IMMEDIATE", "EXECUTE IMMEDIATE cannot run a script.");
        }
        let mut outside = self.clone();
        outside.locals.clear();
        let result = descend(|| outside.run(statement))?;
        if into.is_empty() { Ok(result) } else { self.set_variables_from(into, &result).and_then(|()| self.nothing()) }
    }
}
