//! Calls of table functions that are written in Python.
//!
//! A worker is given a row of arguments for each call of `eval`. A table argument is one struct among them, so there is
//! a call for each of the table's rows, and its partition keys follow the arguments. A field's metadata tells the
//! worker which is which.

use firesteel_expr::Expr;
use firesteel_logical::{Node, Scheme};
use firesteel_plan::{self as ast, PythonFunction, PythonShape, SortOrder, TableArgument};
use firesteel_types::{DataType, Field, Result, Value, bail, error, internal, unsupported};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::Resolved;
use crate::level::Clause;
use crate::python::{keyword, row_fields};
use crate::relation::{Attribute, Relation};

/// PySpark's number for `arrow_udtf`.
const ARROW_EVALUATION: i32 = 302;
/// Our own numbers: for a call that gives each row's rows as an array, and for a call of `analyze`.
const LATERAL_EVALUATION: i32 = 398;
const ANALYZE_EVALUATION: i32 = 399;

fn marked(field: Field, role: &str) -> Field {
    Field { metadata: Some(format!(r#"{{"role":"{role}"}}"#).into()), ..field }
}

fn table_in(arg: &ast::Expr) -> Option<&TableArgument> {
    if let ast::Expr::Table(table) = keyword(arg).1 { Some(&**table) } else { None }
}

/// What `analyze` gives: the schema as JSON, its own result pickled, and what it asks of the table argument.
fn analysis_type() -> DataType {
    let row = |types: &[DataType]| {
        DataType::structure(types.iter().enumerate().map(|(at, part)| Field::new(at.to_string(), part.clone(), true)))
    };
    let (text, flag) = (DataType::String, DataType::Boolean);
    let lists = [text.clone(), row(&[text.clone(), flag.clone(), flag.clone()]), row(&[text.clone(), text.clone()])];
    row(&[[text, DataType::Binary, flag], lists.map(|element| DataType::array(element, true))].concat())
}

/// A call as `analyze` has completed it.
struct TableCall {
    function: PythonFunction,
    table: Option<TableArgument>,
    /// What the function sees of the table's rows.
    selected: Vec<ast::Expr>,
}

impl Analyzer<'_> {
    pub(crate) fn python_table(&mut self, function: &PythonFunction, args: &[ast::Expr]) -> Result<Relation> {
        let Ok(table) = args.iter().filter_map(table_in).at_most_one() else {
            bail!(
                Analysis,
                "TABLE_VALUED_FUNCTION_TOO_MANY_TABLE_ARGUMENTS",
                "`{}` is given two tables.",
                function.name
            )
        };
        let mut input = table.map_or_else(|| Ok(Relation::one_row()), |table| self.relation(&table.query))?;
        let mut call =
            TableCall { function: function.clone(), table: table.cloned(), selected: vec![ast::Expr::star()] };
        if function.returns == DataType::Null {
            let (fields, values, _) = self.table_arguments(&input, args, &call.selected, &[])?;
            self.complete(&mut call, fields, &values)?;
        }
        let keys = call.table.as_ref().map_or([].as_slice(), |table| &table.partition_by);
        if let Some(table) = &call.table {
            input = self.arranged(input, table)?;
        }
        let (fields, _, rows) = self.table_arguments(&input, args, &call.selected, keys)?;
        match rows.logical.is_correlated() {
            false => self.map_partitions(&call.function, &rows, &fields),
            true if table.is_some() => Err(unsupported!("a table argument in a lateral join")),
            true => self.for_each_row(&call.function, &rows, &fields),
        }
    }

    /// The fields that a worker is given, their values, and a relation of those.
    fn table_arguments(
        &mut self,
        input: &Relation,
        args: &[ast::Expr],
        selected: &[ast::Expr],
        keys: &[ast::Expr],
    ) -> Result<(Vec<Field>, Vec<Expr>, Relation)> {
        let row = || ast::Expr::call("struct", selected.iter().cloned());
        let written = |arg: &ast::Expr| match (table_in(arg), keyword(arg).0) {
            (None, _) => arg.clone(),
            (Some(_), "") => row(),
            (Some(_), name) => ast::Expr::NamedArgument { name: name.into(), value: row().into() },
        };
        let (((mut fields, mut values), keys), hoisted) = self.over(input, Clause::Select, |this| {
            Ok((this.python_arguments(&args.iter().map(written).collect_vec())?, this.resolve_all(keys)?))
        })?;
        if let Some(field) = args.iter().position(|arg| table_in(arg).is_some()).and_then(|at| fields.get_mut(at)) {
            *field = marked(field.clone(), "table");
        }
        fields.extend(keys.iter().map(|key| marked(Field::new("", key.expr.data_type().as_nullable(), true), "key")));
        values.extend(keys);
        let exprs = values.iter().map(|value| value.expr.clone()).collect();
        Ok((fields, exprs, Self::named(input, hoisted.attach(input.logical.clone())?, values)))
    }

    /// Runs the function's `analyze`, which sees the values of the constant arguments alone.
    fn complete(&mut self, call: &mut TableCall, fields: Vec<Field>, values: &[Expr]) -> Result<()> {
        let shown = |(field, value): (Field, &Expr)| match field.metadata.is_none() && value.is_foldable() {
            true => (marked(field, "constant"), Resolved::new(value.clone(), "")),
            false => (field, Resolved::new(Expr::null(value.data_type().clone()), "")),
        };
        let (fields, values): (Vec<_>, Vec<_>) = fields.into_iter().zip(values).map(shown).unzip();
        let (name, one_row) = (call.function.name.clone(), Relation::one_row());
        let analyze =
            PythonFunction { evaluation: ANALYZE_EVALUATION, returns: analysis_type(), ..call.function.clone() };
        let answer = self.map_partitions(&analyze, &Self::named(&one_row, one_row.logical.clone(), values), &fields)?;
        let answer = self.collect(&answer).map_err(|cause| match cause.condition() {
            "PYTHON_EXCEPTION" => {
                error!(Analysis, "TABLE_VALUED_FUNCTION_FAILED_TO_ANALYZE_IN_PYTHON", "{}", cause.message())
            }
            _ => cause,
        })?;
        let Some([schema, result, single, keys, order, selected]) = answer.first().map(Vec::as_slice) else {
            return Err(internal!("`analyze` of `{name}` gave no answer."));
        };
        call.function.returns = DataType::from_json_text(schema.as_str().unwrap_or_default())?;
        // The worker reads one pickle after the other.
        call.function.pickled = [&call.function.pickled, result.as_bytes().unwrap_or_default()].concat().into();
        let [keys, order, selected] = [keys, order, selected].map(|list| list.as_items().unwrap_or_default());
        let single = single.as_bool() == Some(true);
        let Some(table) = call.table.as_mut() else { return Ok(()) };
        let parse = |text: &Value| self.environment.expression(text.as_str().unwrap_or_default());
        if single || !keys.is_empty() {
            if table.single_partition || !table.partition_by.is_empty() {
                bail!(
                    Analysis,
                    "TABLE_VALUED_FUNCTION_REQUIRED_METADATA_INCOMPATIBLE_WITH_CALL",
                    "`{name}` partitions its table itself, so the call must not."
                );
            }
            let sort_order = |key: &[Value]| {
                let flag = |at: usize| key[at].as_bool() == Some(true);
                Ok(SortOrder { expr: parse(&key[0])?, ascending: flag(1), nulls_first: flag(2) })
            };
            table.single_partition = single;
            table.partition_by = keys.iter().map(parse).collect::<Result<_>>()?;
            table.order_by = order.iter().filter_map(Value::as_items).map(sort_order).collect::<Result<_>>()?;
        }
        let column = |pair: &[Value]| match (parse(&pair[0])?, pair[1].as_str().unwrap_or_default()) {
            (column @ ast::Expr::Column { .. }, "") => Ok(column),
            (_, "") => bail!(
                Analysis,
                "UDTF_INVALID_REQUESTED_SELECTED_EXPRESSION_FROM_ANALYZE_METHOD_REQUIRES_ALIAS",
                "`{name}` selects an expression with no alias."
            ),
            (expr, alias) => Ok(expr.alias(alias)),
        };
        if !selected.is_empty() {
            call.selected = selected.iter().filter_map(Value::as_items).map(column).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// With the rows of each key together, and in the order that the call asks for.
    fn arranged(&mut self, input: Relation, table: &TableArgument) -> Result<Relation> {
        let keys = table.partition_by.as_slice();
        let input = match (table.single_partition, keys) {
            (true, _) => input.under(Node::Repartition { scheme: Scheme::ByValue(Expr::literal(0)), count: Some(1) }),
            (false, []) => return Ok(input),
            (false, _) => self.repartition_by(input, keys, None)?,
        };
        let order = keys.iter().cloned().map(ast::Expr::ascending).chain(table.order_by.iter().cloned()).collect_vec();
        let (input, keys) = self.ordered(&input, &order)?;
        Ok(if keys.is_empty() { input } else { input.under(Node::Sort { keys, global: false }) })
    }

    /// Called for each row of an outer query, the function gives that row's rows as an array.
    fn for_each_row(&mut self, function: &PythonFunction, args: &Relation, fields: &[Field]) -> Result<Relation> {
        if function.evaluation == ARROW_EVALUATION {
            bail!(
                Analysis,
                "LATERAL_JOIN_WITH_ARROW_UDTF_UNSUPPORTED",
                "`{}` takes batches, so it cannot be in a lateral join.",
                function.name
            );
        }
        let rows = DataType::array(DataType::structure(row_fields(function)?), true);
        let each_row =
            PythonFunction { shape: PythonShape::ScalarIterator, evaluation: LATERAL_EVALUATION, ..function.clone() };
        let (columns, hoisted) = self.over(args, Clause::Select, |this| {
            let rows = this.hoist_python(&each_row, fields, args.output.iter().map(Attribute::expr).collect(), rows)?;
            this.hoist_generator(rows, false, &[])
        })?;
        Ok(Self::named(args, hoisted.attach(args.logical.clone())?, columns))
    }
}
