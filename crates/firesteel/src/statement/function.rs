//! Making and dropping functions written in SQL.

use std::cell::RefCell;
use std::sync::Arc;

use firesteel_analyzer::{FunctionBody, SqlFunction};
use firesteel_catalog::{Columns, Function};
use firesteel_plan::{Expr, Name, Plan, PlanKind};
use firesteel_sql::{FunctionDefinition, IfExists, Returns};
use firesteel_types::{Field, Literal, Result, bail};

use super::check_distinct;
use crate::Session;
use crate::scope::{References, Scope, parse_function, session_name};

impl Session {
    pub(super) fn create_function(&self, definition: FunctionDefinition) -> Result<()> {
        let FunctionDefinition { name, temporary, if_exists, parameters, returns, may_read, body } = definition;
        let (result, returns_table) = match returns {
            Returns::Value(data_type) => (Vec::from_iter(data_type.map(|it| Field::new("value", it, true))), false),
            Returns::Table(columns) => (columns, true),
        };
        check_distinct(parameters.iter().map(|field| &*field.name), "DUPLICATE_ROUTINE_PARAMETER_NAMES")?;
        check_distinct(result.iter().map(|field| &*field.name), "DUPLICATE_ROUTINE_RETURNS_COLUMNS")?;
        if parameters.iter().chain(&result).any(|field| !field.nullable) {
            bail!(
                Analysis,
                "USER_DEFINED_FUNCTIONS.NOT_NULL_ON_FUNCTION_PARAMETERS",
                "A parameter or a result cannot be NOT NULL."
            );
        }
        let saved = Function {
            parameters: Columns(parameters),
            result: Columns(result),
            returns_table,
            body: self.saved_text(body),
        };
        let address = Scope::new(self).address(&name)?;
        let full_name = if temporary { address.name.clone() } else { address.parts().join(".") };
        let function = parse_function(full_name, &saved, &self.settings())?;
        let references = self.try_function(&function)?;
        if !may_read && !references.tables.is_empty() {
            bail!(Analysis, "INVALID_SQL_FUNCTION_DATA_ACCESS", "A function that reads a table needs READS SQL DATA.");
        }
        if let Some(used) = references.temporary.filter(|_| !temporary) {
            bail!(
                Analysis,
                "INVALID_TEMP_OBJ_REFERENCE",
                "A lasting function cannot use `{used}`, which is temporary."
            );
        }
        if temporary {
            return define(&mut self.state.write().functions, &address.name, function, if_exists);
        }
        self.catalog()?
            .change_functions(&address.database, &mut |all| define(all, &address.name, saved.clone(), if_exists))
    }

    /// Analyzes a call, so that a mistake in the body is found now.
    fn try_function(&self, function: &Arc<SqlFunction>) -> Result<References> {
        if function.parameters.iter().skip_while(|(_, default)| default.is_none()).any(|(_, default)| default.is_none())
        {
            bail!(
                Analysis,
                "USER_DEFINED_FUNCTIONS.NOT_A_VALID_DEFAULT_PARAMETER_POSITION",
                "Parameters with defaults come last."
            );
        }
        let (references, mut scope) = (RefCell::default(), Scope::new(self));
        (scope.references, scope.pending_function) = (Some(&references), Some(function.clone()));
        scope.analyze(&trial_call(function))?;
        Ok(references.take())
    }

    pub(super) fn drop_function(&self, name: &Name, temporary: bool, if_exists: bool) -> Result<()> {
        let (address, catalog) = (Scope::new(self).address(name)?, self.catalog()?);
        let dropped = match temporary {
            true => session_name(name).is_some_and(|_| {
                let state = &mut self.state.write();
                state.functions.remove(&address.name).is_some() | state.python.functions.remove(&address.name).is_some()
            }),
            false => {
                let is_there = catalog
                    .database(&address.database)
                    .and(catalog.functions(&address.database))?
                    .contains_key(&address.name);
                if is_there {
                    catalog.change_functions(&address.database, &mut |all| {
                        all.remove(&address.name);
                        Ok(())
                    })?;
                }
                is_there
            }
        };
        if !dropped && !if_exists {
            bail!(Analysis, "ROUTINE_NOT_FOUND", "There is no function `{}` to drop.", name.join("."));
        }
        Ok(())
    }
}

fn define<F>(
    known: &mut std::collections::BTreeMap<String, F>,
    name: &str,
    function: F,
    if_exists: IfExists,
) -> Result<()> {
    match (known.contains_key(name), if_exists) {
        (true, IfExists::Fail) => bail!(Analysis, "ROUTINE_ALREADY_EXISTS", "The function `{name}` already exists."),
        (true, IfExists::Ignore) => {}
        _ => drop(known.insert(name.into(), function)),
    }
    Ok(())
}

/// A query that calls the function with nulls, and its defaults.
pub(super) fn trial_call(function: &SqlFunction) -> Arc<Plan> {
    let argument = |(field, default): &(Field, Option<Expr>)| {
        default.clone().unwrap_or_else(|| Expr::Literal(Literal::null(field.data_type.without_length_limits())))
    };
    let call = firesteel_plan::Function {
        name: function.name.clone(),
        args: function.parameters.iter().map(argument).collect(),
        ..Default::default()
    };
    match function.body {
        FunctionBody::Table(..) => PlanKind::TableFunction(call),
        FunctionBody::Scalar(..) => PlanKind::Project { input: PlanKind::OneRow.plan(), columns: vec![call.into()] },
    }
    .plan()
}
