//! Binds a function call: its arguments, named or lambdas, and the modifiers of an aggregate.

use firesteel_expr::{Call, Column, Definition, Expr, FunctionKind, Kernel, Lambdas, Op, SortKey};
use firesteel_plan as ast;
use firesteel_types::{DataType, Error, Field, Result, bail, error};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;
use crate::hoisted::Item;

/// Resolves a call's lambdas when the function asks, and keeps their titles.
struct PendingLambdas<'p, 'a> {
    analyzer: &'p mut Analyzer<'a>,
    sources: Vec<Option<&'p ast::Expr>>,
    args: Vec<Resolved>,
}

impl Lambdas for PendingLambdas<'_, '_> {
    fn parameter_count(&self, argument: usize) -> Option<usize> {
        match self.sources.get(argument)? {
            Some(ast::Expr::Lambda { parameters, .. }) => Some(parameters.len()),
            _ => None,
        }
    }

    fn resolve(&mut self, argument: usize, types: &[(DataType, bool)]) -> Result<Expr> {
        let columns: Vec<Column> =
            types.iter().map(|(data_type, nullable)| Column::fresh(data_type.clone(), *nullable)).collect();
        let body = match self.sources[argument] {
            Some(ast::Expr::Lambda { parameters, body }) => {
                if parameters.len() != columns.len() {
                    bail!(
                        Analysis,
                        "INVALID_LAMBDA_FUNCTION_CALL.NUM_ARGS_MISMATCH",
                        "The lambda must take {} parameters, not {}.",
                        columns.len(),
                        parameters.len()
                    );
                }
                if parameters.iter().array_combinations().any(|[a, b]| self.analyzer.settings.names_match(a, b)) {
                    bail!(
                        Analysis,
                        "INVALID_LAMBDA_FUNCTION_CALL.DUPLICATE_ARG_NAMES",
                        "The lambda's parameters repeat a name."
                    );
                }
                let outside = self.analyzer.level.lambda_parameters.len();
                self.analyzer.level.lambda_parameters.extend(parameters.iter().cloned().zip(columns.iter().cloned()));
                let body = self.analyzer.resolve(body);
                self.analyzer.level.lambda_parameters.truncate(outside);
                body?
            }
            _ => self.args[argument].clone(),
        };
        let title = format!("lambdafunction({}{})", body.title, ", namedlambdavariable()".repeat(columns.len()));
        let (data_type, nullable) = (body.expr.data_type().clone(), body.expr.nullable());
        let lambda = Expr::new(
            Op::Lambda(columns.iter().map(|column| column.id).collect()),
            vec![body.expr],
            data_type,
            nullable,
        );
        self.args[argument].title = title;
        Ok(lambda)
    }
}

/// Puts named arguments in their places. One that was skipped is `None`.
pub(super) fn by_position<'e>(
    function: &str,
    parameters: &[&str],
    args: &'e [ast::Expr],
) -> Result<Vec<Option<&'e ast::Expr>>> {
    let positional = args.iter().take_while(|arg| !matches!(arg, ast::Expr::NamedArgument { .. })).count();
    let mut placed: Vec<_> = args[..positional].iter().map(Some).collect();
    for arg in &args[positional..] {
        if parameters.is_empty() {
            bail!(Analysis, "NAMED_PARAMETERS_NOT_SUPPORTED", "`{function}` takes no named arguments.");
        }
        let ast::Expr::NamedArgument { name, value } = arg else {
            bail!(
                Analysis,
                "UNEXPECTED_POSITIONAL_ARGUMENT",
                "In the call of `{function}`, an argument with no name follows a named one."
            )
        };
        let Some(index) = parameters.iter().position(|parameter| parameter.eq_ignore_ascii_case(name)) else {
            bail!(
                Analysis,
                "UNRECOGNIZED_PARAMETER_NAME",
                "`{function}` has no parameter `{name}`, only {}.",
                parameters.join(", ")
            )
        };
        placed.resize(placed.len().max(index + 1), None);
        if placed[index].replace(value).is_some() {
            let kind = if index < positional { "BOTH_POSITIONAL_AND_NAMED" } else { "DOUBLE_NAMED_ARGUMENT_REFERENCE" };
            bail!(
                Analysis,
                format!("DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.{kind}"),
                "`{function}` is given `{name}` twice."
            );
        }
    }
    Ok(placed)
}

pub(super) fn missing_parameter(function: &str, parameter: &str) -> Error {
    error!(Analysis, "REQUIRED_PARAMETER_NOT_FOUND", "`{function}` needs a value for `{parameter}`.")
}

fn unresolved_routine(name: &str) -> Error {
    let names = firesteel_functions::all().iter().map(|definition| definition.name);
    let nearest = names
        .min_by_key(|known| strsim::levenshtein(known, name))
        .filter(|known| strsim::levenshtein(known, name) <= 2);
    let hint = nearest.map(|known| format!(" Did you mean `{known}`?")).unwrap_or_default();
    error!(Analysis, "UNRESOLVED_ROUTINE", "There is no function `{name}`.{hint}")
}

/// The lower-case name of a call, without the qualifiers that built-in functions may have.
pub(super) fn plain_name(function: &ast::Function) -> String {
    let name = function.name.to_lowercase();
    ["system.builtin.", "builtin."]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .map(String::from)
        .unwrap_or(name)
}

fn check_modifiers(function: &ast::Function, kind: FunctionKind) -> Result<()> {
    let takes_null_treatment = [
        "first",
        "last",
        "first_value",
        "last_value",
        "any_value",
        "nth_value",
        "lag",
        "lead",
        "collect_list",
        "collect_set",
        "array_agg",
    ];
    let aggregate = kind == FunctionKind::Aggregate;
    let refused = [
        ("DISTINCT", function.distinct && !aggregate),
        ("FILTER", function.filter.is_some() && !aggregate),
        ("WITHIN GROUP", !function.within_group.is_empty() && !aggregate),
        (
            "IGNORE NULLS",
            function.ignore_nulls == Some(true) && !takes_null_treatment.contains(&plain_name(function).as_str()),
        ),
    ];
    match refused.iter().find(|(_, refused)| *refused) {
        Some((syntax, _)) => bail!(
            Analysis,
            "INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX",
            "`{}` does not take {syntax}.",
            function.name
        ),
        None => Ok(()),
    }
}

impl Analyzer<'_> {
    pub(super) fn function(&mut self, function: &ast::Function, window: Option<&ast::Window>) -> Result<Resolved> {
        let name = plain_name(function);
        if let Some(python) = self.environment.python_function(&name) {
            check_modifiers(function, FunctionKind::Scalar)?;
            return self.python_call(&python, &function.args, window);
        }
        if window.is_none()
            && let Some(special) = self.special_function(&name, function)?
        {
            return Ok(special);
        }
        let Some(definition) = firesteel_functions::lookup(&name) else {
            if Self::generator_of(function).is_some() {
                return Err(nested_generator(&name));
            }
            let defined = self.environment.function(&function.name)?.ok_or_else(|| unresolved_routine(&name))?;
            return self.scalar_sql_function(&defined, &function.args);
        };
        check_modifiers(function, definition.kind)?;
        match (definition.kind, window) {
            (FunctionKind::Scalar, None) => self.bind(definition, function, Vec::new()),
            (FunctionKind::Generator, None) => Err(nested_generator(&name)),
            (FunctionKind::Aggregate, None) => self.aggregate_call(definition, function),
            (FunctionKind::Window, None) => {
                bail!(Analysis, "WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE", "`{name}` needs an OVER clause.")
            }
            (FunctionKind::Aggregate | FunctionKind::Window, Some(window)) => {
                self.window_call(definition, function, window)
            }
            (_, Some(_)) => {
                bail!(Analysis, "UNSUPPORTED_EXPR_FOR_WINDOW", "`{name}` is no window or aggregate function.")
            }
        }
    }

    fn bind(
        &mut self,
        definition: &'static Definition,
        function: &ast::Function,
        order: Vec<SortKey>,
    ) -> Result<Resolved> {
        let (mut sources, mut args) = (Vec::new(), Vec::new());
        let placeholder = || vec![Resolved::new(Expr::null(DataType::Null), "NULL")];
        let counts_rows = definition.name == "count" && !function.distinct;
        for (index, source) in
            by_position(definition.name, definition.parameters, &function.args)?.into_iter().enumerate()
        {
            args.extend(match source {
                None if index < *definition.arity.start() => {
                    return Err(missing_parameter(definition.name, definition.parameters[index]));
                }
                None | Some(ast::Expr::Lambda { .. }) => placeholder(),
                Some(ast::Expr::Star { qualifier, .. }) if counts_rows && function.args.len() == 1 => {
                    match qualifier.is_empty() {
                        true => vec![Resolved::new(Expr::literal(1), "1")],
                        false
                            if let Some(star) = source.filter(|_| {
                                self.settings.flag("spark.sql.legacy.allowStarWithSingleTableIdentifierInCount")
                            }) =>
                        {
                            self.expand(star)?
                        }
                        false => bail!(
                            Analysis,
                            "INVALID_USAGE_OF_STAR_WITH_TABLE_IDENTIFIER_IN_COUNT",
                            "Write count(*), or name the columns to count."
                        ),
                    }
                }
                Some(other) => self.expand(other)?,
            });
            sources.resize(args.len(), source);
        }
        if definition.name == "count"
            && args.is_empty()
            && self.settings.flag("spark.sql.legacy.allowParameterlessCount")
        {
            return Ok(Resolved::new(self.call("count", [Expr::null(DataType::Int)])?, "count()"));
        } else if definition.name == "count" && args.is_empty() {
            bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`count` needs an argument: write count(*).");
        }
        let counts_all =
            counts_rows && args.iter().all(|arg| arg.expr.as_literal().is_some_and(|value| !value.is_null()));
        let exprs = if counts_all { Vec::new() } else { self.operands(definition.name, &args)? };
        let mut call = Call::new(definition, exprs, self.settings, firesteel_functions::lookup, self.now);
        (call.distinct, call.ignore_nulls, call.order) =
            (function.distinct, function.ignore_nulls == Some(true), order);
        call.respect_nulls = function.ignore_nulls == Some(false);
        let mut lambdas = PendingLambdas { analyzer: self, sources, args };
        let mut expr = definition.apply(Call { lambdas: Some(&mut lambdas), ..call })?;

        let PendingLambdas { sources, mut args, .. } = lambdas;
        if sources
            .iter()
            .zip(&args)
            .any(|(source, arg)| matches!(source, Some(ast::Expr::Lambda { .. })) && arg.title == "NULL")
        {
            bail!(
                Analysis,
                "INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION",
                "`{}` takes no lambda there.",
                definition.name
            );
        }
        if definition.name == "arrays_zip" {
            expr = name_zipped_fields(&expr, &args);
        }
        let shared = firesteel_functions::common_collation(&args.iter().map(|arg| arg.expr.clone()).collect_vec());
        if let Some(DataType::Collated(collation)) =
            shared.filter(|_| !["collate", "encode", "decode", "to_binary"].contains(&definition.name))
        {
            let literals = args
                .iter_mut()
                .filter(|arg| arg.expr.as_literal().is_some() && *arg.expr.data_type() == DataType::String);
            literals.for_each(|arg| arg.title = format!("'{}' collate {collation}", arg.title));
        }
        let (exprs, mut titles): (Vec<_>, Vec<String>) = args.into_iter().map(|arg| (arg.expr, arg.title)).unzip();
        let types: Vec<_> = exprs.iter().map(Expr::data_type).collect();
        if let (true, Some(first)) = (function.distinct, titles.first_mut()) {
            first.insert_str(0, "DISTINCT ");
        }
        Ok(Resolved::new(expr, definition.title_with_types(&plain_name(function), &titles, &types)))
    }

    /// Binds an aggregate or window function, and gives its `FILTER` too.
    pub(super) fn bind_with_modifiers(
        &mut self,
        definition: &'static Definition,
        function: &ast::Function,
        window_order: Vec<SortKey>,
    ) -> Result<(Resolved, Option<Expr>)> {
        let (within, order_title) = self.sort_keys(&function.within_group)?;
        // Spark titles `mode` by the reverse of its order.
        let descending = within.first().is_some_and(|key| key.descending != (definition.name == "mode"));
        let mut bound = self.bind(
            definition,
            function,
            if definition.kind == FunctionKind::Window { window_order } else { within },
        )?;
        if !order_title.is_empty() {
            let column = order_title.rsplitn(4, ' ').last().unwrap_or_default();
            let order = if definition.name.contains("agg") {
                order_title.clone()
            } else {
                format!("{column}{}", if descending { " DESC" } else { "" })
            };
            bound.title = format!("{} WITHIN GROUP (ORDER BY {order})", bound.title);
        }
        let Some(filter) = &function.filter else { return Ok((bound, None)) };
        let filter = self.resolve(filter)?;
        bound.title = format!("{} FILTER (WHERE {})", bound.title, filter.title);
        let filter = self.condition(filter.expr, "INVALID_AGGREGATE_FILTER.NOT_BOOLEAN")?;
        if filter.is_volatile() {
            bail!(
                Analysis,
                "INVALID_AGGREGATE_FILTER.NON_DETERMINISTIC",
                "An aggregate's FILTER must be deterministic."
            );
        }
        Ok((bound, Some(filter)))
    }

    fn aggregate_call(&mut self, definition: &'static Definition, function: &ast::Function) -> Result<Resolved> {
        let outside = std::mem::replace(&mut self.level.in_aggregate, true);
        let bound = self.bind_with_modifiers(definition, function, Vec::new());
        self.level.in_aggregate = outside;
        let (bound, filter) = bound?;
        let hoisted = &self.level.hoisted;
        if filter.as_ref().is_some_and(|filter| hoisted.reaches(filter, Item::is_aggregate)) {
            bail!(
                Analysis,
                "INVALID_AGGREGATE_FILTER.CONTAINS_AGGREGATE",
                "An aggregate's FILTER cannot hold another aggregate."
            );
        }
        if filter.as_ref().is_some_and(|filter| hoisted.reaches(filter, Item::is_window)) {
            bail!(
                Analysis,
                "INVALID_AGGREGATE_FILTER.CONTAINS_WINDOW_FUNCTION",
                "An aggregate's FILTER cannot hold a window function."
            );
        }
        if hoisted.reaches(&bound.expr, Item::is_aggregate) {
            bail!(
                Analysis,
                "NESTED_AGGREGATE_FUNCTION",
                "An aggregate cannot hold another. Compute the inner one in a subquery."
            );
        }
        if hoisted.reaches(&bound.expr, Item::is_window) {
            bail!(
                Analysis,
                "_LEGACY_ERROR_TEMP_1033",
                "An aggregate cannot hold a window function. Compute that in a subquery."
            );
        }
        if bound.expr.is_volatile() {
            bail!(
                Analysis,
                "AGGREGATE_FUNCTION_WITH_NONDETERMINISTIC_EXPRESSION",
                "`{}` has a nondeterministic argument. Make that a column first.",
                bound.title
            );
        }
        let owner = self.owner_of(&bound)?;
        let expr = bound.expr.replace(&mut |part| {
            matches!(part.as_function()?.kernel, Kernel::Aggregate(_)).then(|| {
                let id = owner.hoisted.aggregate(part.clone(), function.distinct, filter.clone());
                Column { id, data_type: part.data_type().clone(), nullable: part.nullable() }.expr()
            })
        });
        Ok(Resolved::new(expr, bound.title))
    }

    /// An aggregate of outer columns alone is the outer query's.
    fn owner_of(&mut self, aggregate: &Resolved) -> Result<&mut crate::level::Level> {
        let Some(outer) = self.enclosing.last_mut() else { return Ok(&mut self.level) };
        let columns = aggregate.expr.columns();
        let borrowed =
            columns.iter().filter(|id| self.level.reach(**id).is_none() && outer.reach(**id).is_some()).count();
        match borrowed {
            0 => Ok(&mut self.level),
            all if all == columns.len() && outer.input.grouped.is_some() => Ok(outer),
            all if all == columns.len() => bail!(
                Analysis,
                "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.CORRELATED_REFERENCE",
                "`{}` aggregates outer columns, which only a subquery in HAVING may.",
                aggregate.title
            ),
            _ => bail!(
                Analysis,
                "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.AGGREGATE_FUNCTION_MIXED_OUTER_LOCAL_REFERENCES",
                "`{}` mixes the subquery's columns with outer ones.",
                aggregate.title
            ),
        }
    }

    /// The generator that a call names, and whether it keeps rows with no elements.
    pub(crate) fn generator_of(function: &ast::Function) -> Option<(&'static Definition, bool)> {
        let name = plain_name(function);
        let plain = name.strip_suffix("_outer").unwrap_or(&name);
        firesteel_functions::lookup(plain)
            .filter(|found| found.kind == FunctionKind::Generator)
            .map(|found| (found, plain != name))
    }

    /// Binds a generator, and gives its columns under the given names or its own.
    pub(crate) fn generate(
        &mut self,
        function: &ast::Function,
        outer: bool,
        names: &[String],
    ) -> Result<Vec<Resolved>> {
        let Some((definition, named_outer)) = Self::generator_of(function) else {
            return Err(match firesteel_functions::lookup(&plain_name(function)) {
                Some(_) => {
                    error!(Analysis, "UNSUPPORTED_GENERATOR.NOT_GENERATOR", "`{}` does not give rows.", function.name)
                }
                None => unresolved_routine(&function.name),
            });
        };
        let elements =
            self.bind(definition, function, Vec::new()).map_err(|error| error.at(function.span.as_ref()))?.expr;
        self.hoist_generator(elements, outer || named_outer, names)
    }

    pub(crate) fn hoist_generator(&mut self, elements: Expr, outer: bool, names: &[String]) -> Result<Vec<Resolved>> {
        let (fields, null_rows) = match elements.data_type() {
            DataType::Array(row, null_rows) if let DataType::Struct(fields) = &**row => (fields.clone(), *null_rows),
            other => return Err(firesteel_types::internal!("A generator gave {other}.")),
        };
        if !names.is_empty() && names.len() != fields.len() {
            bail!(
                Analysis,
                "UDTF_ALIAS_NUMBER_MISMATCH",
                "The generator gives {} columns, and {} are named.",
                fields.len(),
                names.len()
            );
        }
        let columns: Vec<Column> = fields
            .iter()
            .map(|field| Column::fresh(field.data_type.clone(), field.nullable || outer || null_rows))
            .collect();
        let name = |index: usize| names.get(index).map_or(&*fields[index].name, String::as_str);
        let resolved = columns
            .iter()
            .enumerate()
            .map(|(index, column)| Resolved { aliased: true, ..Resolved::named(column.expr(), name(index)) });
        let resolved = resolved.collect();
        self.level.hoisted.0.push(Item::Operator(firesteel_logical::Node::Generate { elements, outer, columns }));
        Ok(resolved)
    }
}

fn nested_generator(name: &str) -> Error {
    error!(
        Analysis,
        "UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS",
        "`{name}` gives rows, so it must stand alone in the select list."
    )
}

/// `arrays_zip` names each field for the column that it came from.
fn name_zipped_fields(zipped: &Expr, args: &[Resolved]) -> Expr {
    let DataType::Array(row, nulls) = zipped.data_type() else { return zipped.clone() };
    let DataType::Struct(fields) = &**row else { return zipped.clone() };
    let named = fields.iter().zip(args).map(|(field, arg)| Field {
        name: arg.name.as_deref().map_or(field.name.clone(), Into::into),
        ..field.clone()
    });
    zipped.relabel(DataType::array(DataType::structure(named), *nulls), zipped.nullable())
}
