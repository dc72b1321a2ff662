//! Subqueries in expressions. Each becomes a join that adds a column to the operator's input.

use std::mem::discriminant;

use firesteel_expr::{Column, ColumnId, Expr};
use firesteel_logical::{AggregateCall, Join, JoinKind, Logical, Named, Node};
use firesteel_plan::{self as ast, Plan};
use firesteel_types::{DataType, Result, Value, bail, descend};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;
use crate::hoisted::Item;
use crate::level::Clause;

const JOINS_FOR_IN: &str = "spark.sql.optimizer.optimizeUncorrelatedInSubqueriesInJoinCondition.enabled";

fn added_by(kind: JoinKind, subquery: &Logical) -> Vec<Column> {
    match kind {
        JoinKind::Mark(id) => vec![Column { id, data_type: DataType::Boolean, nullable: false }],
        _ => subquery.columns().to_vec(),
    }
}

/// As before Spark 4, a correlated aggregate of no rows gives no row.
fn without_empty_groups(plan: &Logical) -> Logical {
    if !plan.is_correlated() {
        return plan.clone();
    }
    let inputs = descend(|| plan.inputs().iter().map(without_empty_groups).collect());
    match plan.node() {
        Node::Aggregate { keys, calls } if keys.is_empty() => {
            let grouped = Node::Aggregate { keys: vec![Named::fresh(Expr::literal(true))], calls: calls.clone() };
            Logical::new(grouped, inputs).select(plan.columns())
        }
        _ => plan.with_inputs(inputs),
    }
}

/// [`crate::level::Level::is_negated`] for the inside of an expression.
pub(super) fn is_negated_within(expr: &ast::Expr, around: bool) -> bool {
    let is = |name: &str| matches!(expr, ast::Expr::Function(function) if function.name.eq_ignore_ascii_case(name));
    if is("not") { !around } else { around && (is("and") || is("or") || matches!(expr, ast::Expr::InSubquery { .. })) }
}

impl Analyzer<'_> {
    /// The plan, and the names of the outer columns that it uses.
    fn subquery(&mut self, query: &Plan) -> Result<(Logical, String)> {
        if !self.level.lambda_parameters.is_empty() {
            bail!(
                Analysis,
                "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.HIGHER_ORDER_FUNCTION",
                "A lambda cannot hold a subquery."
            );
        }
        self.level.lent.clear();
        let relation = self.nested(|analyzer| analyzer.relation(query))?;
        Ok((relation.plan(), self.level.lent.drain(..).join(", ")))
    }

    /// The columns that the join adds. Equal subqueries share them, so that one can be a key of `GROUP BY`.
    fn hoist_subquery(&mut self, kind: JoinKind, conditions: Vec<Expr>, plan: Logical) -> Vec<Column> {
        let known = self.level.hoisted.0.iter().find_map(|item| {
            let Item::Subquery(join, other) = item else { return None };
            let in_its_terms = |condition: &Expr| {
                condition.substitute(&|id| Some(other.columns().get(plan.ids().position(|own| own == id)?)?.expr()))
            };
            let alike = discriminant(&join.kind) == discriminant(&kind)
                && other.fingerprint() == plan.fingerprint()
                && !plan.is_volatile();
            (alike && conditions.iter().map(in_its_terms).eq(join.conditions.iter().cloned()))
                .then(|| added_by(join.kind, other))
        });
        known.unwrap_or_else(|| {
            let (added, join) =
                (added_by(kind, &plan), Join { lateral: plan.is_correlated(), ..Join::new(kind, conditions) });
            self.level.hoisted.0.push(Item::Subquery(join, plan));
            added
        })
    }

    /// Whether the plan has a row for which the conditions hold.
    fn mark(&mut self, plan: Logical, conditions: Vec<Expr>) -> Expr {
        self.hoist_subquery(JoinKind::Mark(ColumnId::fresh()), conditions, plan)[0].expr()
    }

    pub(super) fn scalar_subquery(&mut self, query: &Plan) -> Result<Resolved> {
        let (plan, outer) = self.subquery(query)?;
        let [_] = plan.columns() else {
            bail!(
                Analysis,
                "INVALID_SUBQUERY_EXPRESSION.SCALAR_SUBQUERY_RETURN_MORE_THAN_ONE_OUTPUT_COLUMN",
                "A scalar subquery must give one column, not {}.",
                plan.columns().len()
            )
        };
        let value = self.hoist_subquery(JoinKind::Single, Vec::new(), plan)[0].expr().with_nullable(true);
        Ok(Resolved::new(value, format!("scalarsubquery({outer})")))
    }

    /// A subquery of `EXISTS` or `IN`.
    fn predicate_subquery(&mut self, query: &Plan) -> Result<(Logical, String)> {
        let (plan, outer) = self.subquery(query)?;
        let loses_empty_groups =
            self.settings.flag("spark.sql.optimizer.decorrelateExistsSubqueryLegacyIncorrectCountHandling.enabled");
        Ok((if loses_empty_groups { without_empty_groups(&plan) } else { plan }, outer))
    }

    pub(super) fn exists(&mut self, query: &Plan) -> Result<Resolved> {
        let (plan, outer) = self.predicate_subquery(query)?;
        Ok(Resolved::new(self.mark(plan, Vec::new()), format!("exists({outer})")))
    }

    /// Where the SQL standard has null, Spark has false, both for `IN` and for `NOT IN`. Only in a join's
    /// condition, and only where it makes no join of the subquery, does it follow the standard.
    pub(super) fn in_subquery(&mut self, values: &[ast::Expr], query: &Plan) -> Result<Resolved> {
        let mut values = self.resolve_all(values)?;
        let (plan, outer) = self.predicate_subquery(query)?;
        let title = match values.as_slice() {
            [value] => value.title.clone(),
            _ => format!(
                "named_struct({})",
                values.iter().map(|value| format!("{}, {}", value.column_name(), value.title)).join(", ")
            ),
        };
        if let [row] = values.as_slice()
            && matches!(row.expr.data_type(), DataType::Struct(fields) if fields.len() == plan.columns().len() && fields.len() > 1)
        {
            let field = |index| Ok(Resolved::new(self.field_at(&row.expr, index)?, ""));
            values = (0..plan.columns().len()).map(field).collect::<Result<_>>()?;
        }
        if values.len() != plan.columns().len() {
            bail!(
                Analysis,
                "DATATYPE_MISMATCH.IN_SUBQUERY_LENGTH_MISMATCH",
                "IN has {} values on its left, and {} columns on its right.",
                values.len(),
                plan.columns().len()
            );
        }
        let equality = |(value, column): (&Resolved, &Column)| {
            let types = [value.expr.data_type().clone(), column.data_type.clone()];
            let Some(wider) = firesteel_expr::wider_type(&types, self.settings) else {
                bail!(
                    Analysis,
                    "DATATYPE_MISMATCH.IN_SUBQUERY_DATA_TYPE_MISMATCH",
                    "IN cannot compare {} with {}.",
                    types[0].sql(),
                    types[1].sql()
                )
            };
            self.call("=", [self.cast(value.expr.clone(), &wider)?, self.cast(column.expr(), &wider)?])
        };
        let equalities = values.iter().zip(plan.columns()).map(equality).collect::<Result<Vec<_>>>()?;
        let title = format!("({title} IN (listquery({outer})))");
        let null_is_final = self.settings.null_in_nothing_is_null();
        if null_is_final
            && matches!(values.as_slice(), [value] if value.expr.constant().is_ok_and(|value| value == Some(Value::Null)))
        {
            return Ok(Resolved::new(Expr::null(DataType::Boolean), title));
        }
        let stays_in_condition = values.iter().all(|value| value.expr.is_foldable())
            || self.settings.get(JOINS_FOR_IN).is_some_and(|flag| flag.eq_ignore_ascii_case("false"));
        let three_valued =
            matches!(self.level.clause, Clause::Join | Clause::SelfJoin) && !plan.is_correlated() && stays_in_condition;
        let unknown = match values.as_slice() {
            _ if !(self.level.is_negated || three_valued) || !equalities.iter().any(Expr::nullable) => None,
            [value] => Some(self.meets_null(&value.expr, plan.clone())?),
            _ => Some(self.mark(plan.clone(), vec![self.call("isnull", [Expr::all(equalities.clone())])?])),
        };
        let found = self.mark(plan, equalities);
        let unknown = match unknown {
            Some(unknown) if three_valued => {
                let null_value = values.first().filter(|_| null_is_final && values.len() == 1);
                let null_value = null_value.map(|value| self.call("isnull", [value.expr.clone()])).transpose()?;
                Some(Expr::all([Expr::any(std::iter::once(unknown).chain(null_value)), Expr::null(DataType::Boolean)]))
            }
            unknown => unknown,
        };
        Ok(Resolved::new(Expr::any(std::iter::once(found).chain(unknown)), title))
    }

    /// Whether comparing a value with a plan's one column gives null for some row, found by counting.
    fn meets_null(&mut self, value: &Expr, plan: Logical) -> Result<Expr> {
        let count = |args: Vec<Expr>| {
            Ok(AggregateCall { id: ColumnId::fresh(), call: self.call("count", args)?, distinct: false, filter: None })
        };
        let calls = [Vec::new(), vec![plan.columns()[0].expr()]].into_iter().map(count).collect::<Result<_>>()?;
        let counts = plan.under(Node::Aggregate { keys: Vec::new(), calls });
        let counts = self.hoist_subquery(JoinKind::Single, Vec::new(), counts);
        let (rows, present) = (counts[0].expr(), counts[1].expr());
        let null_value =
            Expr::all([self.call("isnull", [value.clone()])?, self.call(">", [rows.clone(), Expr::literal(0_i64)])?]);
        Ok(Expr::any([self.call(">", [rows, present])?, null_value]))
    }
}
