//! Pivots: a column for each value and aggregate.

use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Node};
use firesteel_plan::{self as ast, Pivot};
use firesteel_types::{DataType, Literal, Result, bail};

use super::grouping_sets::Keys;
use super::set_operation::distinct;
use crate::Analyzer;
use crate::expression::Resolved;
use crate::hoisted::{Hoisted, Item};
use crate::level::Clause;
use crate::relation::Relation;

fn keys_of<'a>(keys: impl IntoIterator<Item = &'a Resolved>) -> Option<Keys> {
    Some(Keys { exprs: keys.into_iter().map(|key| key.expr.clone()).collect(), ..Keys::default() })
}

impl Analyzer<'_> {
    pub(super) fn pivot(&mut self, pivot: &Pivot) -> Result<Relation> {
        let input = self.relation(&pivot.input)?;
        self.pivot_relation(input, pivot.keys.as_deref(), &pivot.column, &pivot.values, &pivot.aggregates)
    }

    pub(crate) fn pivot_relation(
        &mut self,
        input: Relation,
        keys: Option<&[ast::Expr]>,
        pivoted: &ast::Expr,
        values: &[ast::Expr],
        aggregates: &[ast::Expr],
    ) -> Result<Relation> {
        let ((keys, column, aggregates), mut hoisted) = self.over(&input, Clause::Select, |this| {
            Ok((
                keys.map(|keys| this.resolve_all(keys)).transpose()?,
                this.resolve(pivoted)?,
                this.resolve_all(aggregates)?,
            ))
        })?;
        if !column.expr.data_type().is_orderable() {
            bail!(Analysis, "INCOMPARABLE_PIVOT_COLUMN", "The pivot column `{}` cannot be compared.", column.title);
        }
        let is_aggregated =
            |expr: &Expr| expr.columns().iter().all(|id| hoisted.0.iter().any(|item| item.provides().contains(id)));
        if let Some(plain) = aggregates.iter().find(|aggregate| !is_aggregated(&aggregate.expr)) {
            bail!(Analysis, "_LEGACY_ERROR_TEMP_1006", "A pivot needs aggregates, and `{}` is none.", plain.title);
        }
        let keys = keys.unwrap_or_else(|| {
            let mentioned: Vec<_> = hoisted.0.iter().flat_map(Item::uses).chain(column.expr.columns()).collect();
            input
                .output
                .iter()
                .filter(|attribute| !mentioned.contains(&attribute.column.id))
                .map(Resolved::of)
                .collect()
        });
        let values = match values {
            [] => self.distinct_values(&input, pivoted)?,
            given => {
                self.over(&input, Clause::Select, |this| {
                    given.iter().map(|value| this.pivot_value(value, column.expr.data_type())).collect()
                })?
                .0
            }
        };
        let name = |value: &Resolved, aggregate: &Resolved| match aggregates.len() {
            1 => value.column_name().to_string(),
            _ => format!("{}_{}", value.column_name(), aggregate.column_name()),
        };

        // As in Spark, numbers are aggregated by the pivot column first, so a missing group is null even for `count`.
        let in_two_steps = aggregates.iter().all(|aggregate| {
            aggregate.expr.data_type().is_numeric() || *aggregate.expr.data_type() == DataType::Boolean
        });
        let (mut input, mut keys, mut column, mut cells) = (input, keys, column, aggregates.clone());
        if in_two_steps {
            let items = keys.iter().chain([&column]).chain(&aggregates).cloned().collect();
            input = self.finish_select(
                &input,
                items,
                keys_of(keys.iter().chain([&column])),
                std::mem::take(&mut hoisted),
                None,
            )?;
            let mut columns = input.output.iter().map(Resolved::of);
            keys = columns.by_ref().take(keys.len()).collect();
            column = columns.next().unwrap_or(column);
            cells = columns
                .map(|cell| Ok(Resolved::new(hoist(&mut hoisted, self.call("max", [cell.expr])?, false, None), "")))
                .collect::<Result<_>>()?;
        }
        let (unfiltered, mut items) = (hoisted.clone(), keys.clone());
        for value in &values {
            let chosen = self.call("<=>", [column.expr.clone(), value.expr.clone()])?;
            for (cell, aggregate) in cells.iter().zip(&aggregates) {
                let filtered = cell.expr.replace(&mut |part| {
                    unfiltered.0.iter().find_map(|item| match item {
                        Item::Aggregate(call) if part.as_column() == Some(call.id) => {
                            let filter = Expr::all(std::iter::once(chosen.clone()).chain(call.filter.clone()));
                            Some(hoist(&mut hoisted, call.call.clone(), call.distinct, Some(filter)))
                        }
                        _ => None,
                    })
                });
                items.push(Resolved::named(filtered, &name(value, aggregate)));
            }
        }
        Ok(self.finish_select(&input, items, keys_of(&keys), hoisted, None)?.edit(|parts| parts.grouped = None))
    }

    fn pivot_value(&mut self, value: &ast::Expr, data_type: &DataType) -> Result<Resolved> {
        let value = self.resolve(value)?;
        let Some(constant) = value.expr.constant()? else {
            bail!(Analysis, "NON_LITERAL_PIVOT_VALUES", "A pivot's value must be constant, unlike `{}`.", value.title)
        };
        let text = self.text_of(&Literal::new(constant, value.expr.data_type().clone()))?;
        let Ok(expr) = self.cast(value.expr.clone(), &data_type.as_nullable()) else {
            bail!(Analysis, "PIVOT_VALUE_DATA_TYPE_MISMATCH", "The pivot value {text} cannot be a {}.", data_type.sql())
        };
        Ok(Resolved::named(expr, if value.aliased { value.column_name() } else { &text }))
    }

    fn distinct_values(&mut self, input: &Relation, pivoted: &ast::Expr) -> Result<Vec<Resolved>> {
        let most = self.settings.number("spark.sql.pivotMaxValues").unwrap_or(i64::MAX).unsigned_abs() as usize;
        let values = distinct(&self.project(input.clone(), std::slice::from_ref(pivoted))?)?;
        let plan: Logical = values.logical.clone().under(Node::Limit { skip: 0, fetch: Some(most + 1) });
        let mut rows = self.collect(&values.with_plan(plan))?.concat();
        if rows.len() > most {
            bail!(
                Analysis,
                "_LEGACY_ERROR_TEMP_1324",
                "The pivot column has more than {most} values. List those you want, or raise spark.sql.pivotMaxValues."
            );
        }
        rows.sort();
        let data_type = &values.output[0].column.data_type;
        rows.into_iter()
            .map(|value| self.pivot_value(&ast::Expr::Literal(Literal::new(value, data_type.clone())), data_type))
            .collect()
    }
}

fn hoist(hoisted: &mut Hoisted, call: Expr, distinct: bool, filter: Option<Expr>) -> Expr {
    let (data_type, nullable) = (call.data_type().clone(), call.nullable());
    Column { id: hoisted.aggregate(call, distinct, filter), data_type, nullable }.expr()
}
