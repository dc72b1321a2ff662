//! Calls of Python functions.
//!
//! A worker is only ever given rows. A group is collected into an array first, so grouping, windows and spilling
//! are the engine's own, and a function over groups is one over rows of arrays.

use std::sync::Arc;

use firesteel_expr::{Column, Expr};
use firesteel_logical::{Join, JoinKind, Named, Node};
use firesteel_plan::{self as ast, Grouped, Grouping, PythonFunction, PythonShape};
use firesteel_types::{DataType, Field, Result, bail};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::Resolved;
use crate::hoisted::Item;
use crate::relation::{Attribute, Relation};

/// Joins the names of chained functions, the outermost first.
const CHAIN: &str = " \u{2218} ";

/// An argument's keyword, or an empty name, and its value.
pub(crate) fn keyword(arg: &ast::Expr) -> (&str, &ast::Expr) {
    match arg {
        ast::Expr::NamedArgument { name, value } => (name, value),
        positional => ("", positional),
    }
}

pub(crate) fn row_fields(function: &PythonFunction) -> Result<Vec<Field>> {
    match function.returns.without_length_limits() {
        DataType::Struct(fields) => Ok(fields.to_vec()),
        other => bail!(
            Analysis,
            "INVALID_SCHEMA.NON_STRUCT_TYPE",
            "`{}` must give rows, not {}.",
            function.name,
            other.sql()
        ),
    }
}

impl Analyzer<'_> {
    pub(crate) fn python_call(
        &mut self,
        function: &PythonFunction,
        args: &[ast::Expr],
        window: Option<&ast::Window>,
    ) -> Result<Resolved> {
        let aggregates = function.shape == PythonShape::Aggregate;
        if function.shape == PythonShape::Rows {
            bail!(Analysis, "NOT_A_SCALAR_FUNCTION", "`{}` gives a table: call it in FROM.", function.name);
        } else if window.is_some() && !aggregates {
            bail!(Analysis, "UNSUPPORTED_EXPR_FOR_WINDOW", "`{}` is no aggregate function.", function.name);
        }
        if let Some((chain, args)) = self.chained(function, args).filter(|_| window.is_none()) {
            return firesteel_types::descend(|| self.python_call(&chain, args, None));
        }
        let outside = self.level.in_aggregate;
        self.level.in_aggregate |= aggregates && window.is_none();
        let resolved = self.python_arguments(args);
        self.level.in_aggregate = outside;
        let (mut fields, resolved) = resolved?;
        let listed = resolved.iter().map(|arg| &arg.title).join(", ");
        let mut title = function.name.rsplit(CHAIN).fold(listed, |inside, name| format!("{name}({inside})"));
        let mut values = resolved.into_iter().map(|arg| arg.expr).collect_vec();
        if aggregates {
            let row = ast::Expr::call("struct", args.iter().map(|arg| keyword(arg).1.clone()));
            let rows = ast::Expr::call("collect_list", [row]);
            let rows = self.resolve(&window.map_or(rows.clone(), |window| ast::Expr::Window {
                function: rows.into(),
                window: window.clone().into(),
            }))?;
            title.extend(window.and(rows.title.rfind(" OVER (")).map(|start| &rows.title[start..]));
            // The names go to the worker beside the type, since positional arguments all have the same one.
            let keywords = fields.iter().map(|field| &field.name).join(",");
            fields = vec![Field::new(keywords, rows.expr.data_type().as_nullable(), true)];
            values = vec![rows.expr];
        }
        let result = self.hoist_python(function, &fields, values, function.returns.without_length_limits())?;
        Ok(Resolved::new(result, title))
    }

    /// `outer(inner(..))` as one function, which a worker runs in one trip. Not where `inner(..)` might be a group's key.
    fn chained<'e>(&self, outer: &PythonFunction, args: &'e [ast::Expr]) -> Option<(PythonFunction, &'e [ast::Expr])> {
        let (inner, args) = match args {
            [ast::Expr::Python { function, args }] => (function.clone(), args),
            [ast::Expr::Function(call)] if !call.distinct && call.filter.is_none() => {
                (self.environment.python_function(&call.name.to_lowercase())?, &call.args)
            }
            _ => return None,
        };
        let may_be_key = !self.level.in_aggregate && (self.level.makes_groups || self.level.input.grouped.is_some());
        let alike = outer.shape == PythonShape::Scalar
            && (inner.evaluation, &inner.version) == (outer.evaluation, &outer.version);
        (alike && !may_be_key).then(|| {
            let (name, pickled) =
                (format!("{}{CHAIN}{}", outer.name, inner.name), [&*inner.pickled, &*outer.pickled].concat().into());
            (
                PythonFunction {
                    name,
                    pickled,
                    deterministic: inner.deterministic && outer.deterministic,
                    ..outer.clone()
                },
                args.as_slice(),
            )
        })
    }

    pub(crate) fn python_arguments(&mut self, args: &[ast::Expr]) -> Result<(Vec<Field>, Vec<Resolved>)> {
        let (mut fields, mut resolved) = (Vec::new(), Vec::new());
        for (name, value) in args.iter().map(keyword) {
            if name.is_empty() && fields.iter().any(|field: &Field| !field.name.is_empty()) {
                bail!(Analysis, "UNEXPECTED_POSITIONAL_ARGUMENT", "An argument with no name follows a named one.");
            }
            if !name.is_empty() && fields.iter().any(|field| *field.name == *name) {
                bail!(
                    Analysis,
                    "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT.DOUBLE_NAMED_ARGUMENT_REFERENCE",
                    "`{name}` is given twice."
                );
            }
            for mut arg in self.expand(value)? {
                fields.push(Field::new(name, arg.expr.data_type().as_nullable(), true));
                arg.title = if name.is_empty() { arg.title } else { format!("{name} => {}", arg.title) };
                resolved.push(arg);
            }
        }
        Ok((fields, resolved))
    }

    /// Equal calls of a deterministic function share one column, so that the call can be a key of `GROUP BY`.
    pub(crate) fn hoist_python(
        &mut self,
        function: &PythonFunction,
        input: &[Field],
        args: Vec<Expr>,
        returns: DataType,
    ) -> Result<Expr> {
        if !self.level.lambda_parameters.is_empty() {
            bail!(
                Analysis,
                "UNSUPPORTED_FEATURE.LAMBDA_FUNCTION_WITH_PYTHON_UDF",
                "A lambda cannot call the Python function `{}`.",
                function.name
            );
        }
        let routine = self.environment.routine(function, input, &[Field::new("result", returns.clone(), true)])?;
        let known = self.level.hoisted.0.iter().find_map(|item| match item {
            Item::Operator(Node::Call { routine: other, args: given, column })
                if other.identity() == routine.identity() && *given == args =>
            {
                Some(column)
            }
            _ => None,
        });
        if let Some(column) = known.filter(|_| function.deterministic) {
            return Ok(column.expr());
        }
        let column = Column::fresh(returns, true);
        self.level.hoisted.0.push(Item::Operator(Node::Call { routine, args, column: column.clone() }));
        Ok(column.expr())
    }

    pub(crate) fn map_partitions(
        &self,
        function: &PythonFunction,
        input: &Relation,
        input_fields: &[Field],
    ) -> Result<Relation> {
        let fields = row_fields(function)?;
        let output = fields.iter().map(Attribute::fresh).collect_vec();
        let routine = self.environment.routine(function, input_fields, &fields)?;
        let node =
            Node::MapPartitions { routine, columns: output.iter().map(|attribute| attribute.column.clone()).collect() };
        Ok(Relation::new(input.plan().under(node), output))
    }

    /// The worker gets a row for each key: the key, and each input's rows that have it.
    pub(crate) fn map_groups(&mut self, function: &Arc<PythonFunction>, inputs: &[Grouped]) -> Result<Relation> {
        let mut groups: Option<Relation> = None;
        for Grouped { input, keys } in inputs {
            let input = self.relation(input)?;
            let rows = ast::Expr::call("collect_list", [ast::Expr::call("struct", [ast::Expr::star()])]);
            // The constant key spares an empty input from becoming one empty group.
            let keys = keys.iter().cloned().chain(keys.is_empty().then(|| ast::Expr::literal(true).alias("")));
            let grouped = self.group_by(input, &Grouping::keys(keys), &[rows])?.with_fresh_ids();
            groups = Some(match groups {
                Some(first) => self.cogroup(&first, &grouped)?,
                None => grouped,
            });
        }
        let groups = groups.unwrap_or_else(Relation::one_row);
        let order = groups.output[..groups.output.len() - inputs.len()]
            .iter()
            .filter(|key| key.column.data_type.is_orderable());
        let keys = order
            .map(|key| firesteel_expr::SortKey { expr: key.expr(), descending: false, nulls_first: true })
            .collect();
        let groups =
            if reads_many_rows(&groups.logical) { groups } else { groups.under(Node::Sort { keys, global: false }) };
        self.map_partitions(function, &groups, &groups.fields())
    }

    fn cogroup(&self, left: &Relation, right: &Relation) -> Result<Relation> {
        let (Some((left_rows, left_keys)), Some((right_rows, right_keys))) =
            (left.output.split_last(), right.output.split_last())
        else {
            return Ok(left.clone());
        };
        if !left_keys
            .iter()
            .map(|key| key.column.data_type.to_arrow())
            .eq(right_keys.iter().map(|key| key.column.data_type.to_arrow()))
        {
            bail!(
                IllegalArgument,
                "CONNECT_INVALID_PLAN.COGROUP_KEYS",
                "Both sides of a cogroup need keys of the same number and types."
            );
        }
        let pairs = || {
            left_keys.iter().zip(right_keys).map(|(a, b)| [a.expr().with_nullable(true), b.expr().with_nullable(true)])
        };
        let join = Join::new(JoinKind::Full, pairs().map(|pair| self.call("<=>", pair)).collect::<Result<_>>()?);
        let rows = [left_rows, right_rows].map(|rows| rows.expr().with_nullable(true));
        let outputs = pairs().map(|pair| Expr::coalesce(pair.into())).chain(rows).map(Named::fresh).collect();
        let fields = left.output.iter().chain([right_rows]).map(Attribute::field).collect_vec();
        Ok(Relation::of(left.logical.clone().join(right.logical.clone(), join).project(outputs), &fields))
    }
}

/// Spark's groups come in the order of their keys only while they fit one partition, and a sort copies all their rows.
fn reads_many_rows(plan: &firesteel_logical::Logical) -> bool {
    const MANY: f64 = 1e6;
    !plan.is_stream()
        && plan
            .contains(&mut |part| matches!(part.node(), Node::Scan { source, .. } if source.statistics().rows > MANY))
}
