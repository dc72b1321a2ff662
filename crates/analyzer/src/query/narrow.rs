//! The operators that keep their input's columns: filters, sorts, limits and repartitioning.

use firesteel_logical::{Node, Scheme};
use firesteel_plan::{self as ast, SortOrder};
use firesteel_types::{DataType, Result, Value, bail};

use crate::Analyzer;
use crate::expression::find;
use crate::hoisted::Item;
use crate::level::Clause;
use crate::relation::Relation;

const NOT_BOOLEAN: &str = "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN";

pub(super) fn repartition(input: &Relation, scheme: Scheme, count: Option<usize>) -> Result<Relation> {
    if count == Some(0) {
        bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "The number of partitions must be positive.");
    }
    Ok(input.under(Node::Repartition { scheme, count }))
}

impl Analyzer<'_> {
    pub(crate) fn filter(&mut self, input: Relation, condition: &ast::Expr, clause: Clause) -> Result<Relation> {
        let (condition, hoisted) = self.over(&input, clause, |this| {
            if clause == Clause::Having { this.resolve_either_way(condition) } else { this.resolve(condition) }
        })?;
        if hoisted.has(Item::is_window) {
            bail!(
                Analysis,
                "WINDOW_FUNCTION_NOT_ALLOWED_IN_CLAUSE",
                "A filter cannot hold a window function. Make that a column first, or use QUALIFY."
            );
        }
        if input.grouped.is_none() && hoisted.has(|item| matches!(item, Item::Aggregate(_))) {
            bail!(
                Analysis,
                "INVALID_WHERE_CONDITION",
                "`{}` holds an aggregate. Filter groups with HAVING.",
                condition.title
            );
        }
        let mut condition = match condition.expr.data_type() {
            _ if clause == Clause::Having => self.cast(condition.expr, &DataType::Boolean)?,
            _ => self.condition(condition.expr, NOT_BOOLEAN)?,
        };
        let input = self.provide(&input, vec![&mut condition], hoisted)?;
        Ok(input.with_plan(input.logical.clone().filter(vec![condition])))
    }

    pub(super) fn qualify(&mut self, input: Relation, condition: &ast::Expr) -> Result<Relation> {
        let (condition, hoisted) = self.over(&input, Clause::Narrow, |this| this.typed(condition))?;
        let mut condition = self.condition(condition, NOT_BOOLEAN)?;
        let input = self.provide(&input, vec![&mut condition], hoisted)?;
        if !input.logical.contains(&mut |plan| matches!(plan.node(), Node::Window { .. })) {
            bail!(
                Analysis,
                "QUALIFY_REQUIRES_WINDOW_FUNCTION",
                "QUALIFY needs a window function, in it or in the select list."
            );
        }
        Ok(input.with_plan(input.logical.clone().filter(vec![condition])))
    }

    pub(crate) fn sort(&mut self, input: Relation, order: &[SortOrder], global: bool) -> Result<Relation> {
        let (input, keys) = match order {
            [key @ SortOrder { expr: ast::Expr::Column { parts, plan_id: None, .. }, .. }]
                if parts.concat().eq_ignore_ascii_case("all")
                    && find(&input.output, parts, self.settings)?.is_none() =>
            {
                let each = (1..=input.output.len() as i64)
                    .map(|position| SortOrder { expr: ast::Expr::Ordinal(position), ..key.clone() });
                self.ordered(&input, &each.collect::<Vec<_>>())?
            }
            _ => self.ordered(&input, order)?,
        };
        Ok(input.with_plan(input.logical.clone().under(Node::Sort { keys, global })))
    }

    pub(crate) fn ordered(
        &mut self,
        input: &Relation,
        order: &[SortOrder],
    ) -> Result<(Relation, Vec<firesteel_expr::SortKey>)> {
        let ((mut keys, _), hoisted) = self.over(input, Clause::Narrow, |this| this.sort_keys(order))?;
        let input = self.provide(input, keys.iter_mut().map(|key| &mut key.expr).collect(), hoisted)?;
        Ok((input, keys))
    }

    pub(super) fn row_count(&mut self, clause: &str, count: &ast::Expr) -> Result<usize> {
        let count = self.standalone(count)?;
        let (problem, cause) = match (count.expr.data_type(), count.expr.constant()?) {
            (_, None) => ("IS_UNFOLDABLE", "is not constant"),
            (DataType::Int, Some(Value::Int(rows))) if rows >= 0 => return Ok(rows as usize),
            (DataType::Int, Some(Value::Null)) => ("IS_NULL", "is null"),
            (DataType::Int, _) => ("IS_NEGATIVE", "is negative"),
            _ => ("DATA_TYPE", "is not an INT"),
        };
        bail!(Analysis, format!("INVALID_LIMIT_LIKE_EXPRESSION.{problem}"), "The {clause} `{}` {cause}.", count.title)
    }

    pub(crate) fn repartition_by(
        &mut self,
        input: Relation,
        keys: &[ast::Expr],
        count: Option<usize>,
    ) -> Result<Relation> {
        let order =
            keys.iter().map(|key| if let ast::Expr::SortOrder(order) = key { Some((**order).clone()) } else { None });
        match order.collect::<Option<Vec<_>>>() {
            _ if keys.is_empty() => repartition(&input, Scheme::RoundRobin, count),
            Some(order) => {
                let (input, keys) = self.ordered(&input, &order)?;
                repartition(&input, Scheme::Range(keys), count)
            }
            None => {
                let (target, hoisted) = self.over(&input, Clause::Narrow, |this| this.partition_number(keys))?;
                let mut target = self.cast(target, &DataType::Int)?;
                let input = self.provide(&input, vec![&mut target], hoisted)?;
                repartition(&input, Scheme::ByValue(target), count)
            }
        }
    }

    fn partition_number(&mut self, keys: &[ast::Expr]) -> Result<firesteel_expr::Expr> {
        if let [ast::Expr::Function(direct)] = keys
            && direct.name == "direct_shuffle_partition_id"
        {
            return self.typed(&ast::Expr::call("nvl", direct.args.iter().cloned().chain([ast::Expr::literal(0)])));
        }
        let keys = self.resolve_all(keys)?;
        let comparable = |key: crate::expression::Resolved| match key.expr.data_type().has_collation() {
            true => self.call("collation_key", [key.expr]),
            false => Ok(key.expr),
        };
        self.call("hash", keys.into_iter().map(comparable).collect::<Result<Vec<_>>>()?)
    }

    /// Only the hints that set partitions change what users see. The optimizer chooses joins by size.
    pub(super) fn hint(&mut self, input: Relation, name: &str, parameters: &[ast::Expr]) -> Result<Relation> {
        let count = match parameters.first() {
            Some(ast::Expr::Literal(count)) => count.value.as_int().map(|count| usize::try_from(count).unwrap_or(0)),
            _ => None,
        };
        let key = |parameter: &ast::Expr| match parameter {
            ast::Expr::Literal(name) if let Some(name) = name.value.as_str() => ast::Expr::column(name),
            other => other.clone(),
        };
        let keys = parameters[usize::from(count.is_some())..].iter().map(key);
        match name.to_lowercase().as_str() {
            "coalesce" if count.is_some() => repartition(&input, Scheme::Coalesce, count),
            "coalesce" => {
                bail!(Analysis, "INVALID_COALESCE_HINT_PARAMETER", "The COALESCE hint takes a number of partitions.")
            }
            "repartition" | "rebalance" => self.repartition_by(input, &keys.collect::<Vec<_>>(), count),
            "repartition_by_range" => self.repartition_by(
                input,
                &keys.map(|key| ast::Expr::SortOrder(key.ascending().into())).collect::<Vec<_>>(),
                count,
            ),
            _ => Ok(input),
        }
    }
}
