//! The operators after `|>`, each of which is an ordinary node on top of what came before.

use std::sync::Arc;

use firesteel_plan::{Expr, Grouping, NamedColumn, Plan, PlanKind};
use firesteel_types::Result;

use super::from::with_alias;
use super::set_operation;
use crate::parser::Parser;

/// What may follow a lone `|` for it to be a pipe, and not a bitwise or.
const OPERATORS: &[&str] = &[
    "SELECT",
    "EXTEND",
    "SET",
    "DROP",
    "AS",
    "WHERE",
    "AGGREGATE",
    "PIVOT",
    "UNPIVOT",
    "TABLESAMPLE",
    "JOIN",
    "INNER",
    "CROSS",
    "LEFT JOIN",
    "RIGHT JOIN",
    "FULL",
    "NATURAL",
    "UNION",
    "EXCEPT",
    "INTERSECT",
    "ORDER BY",
    "LIMIT",
];

impl Parser<'_> {
    pub fn is_pipe(&self) -> bool {
        self.is("|>")
            || (self.is("|") && self.is_any_at(1, OPERATORS) && !self.ends_at(2) && !self.is_any_at(2, &[",", "FROM"]))
    }

    pub(super) fn pipe_operator(&mut self, input: Arc<Plan>) -> Result<Arc<Plan>> {
        let start = self.at;
        self.windows.clear();
        if self.is("SELECT") {
            let mut list = self.select_list()?;
            let columns = std::mem::take(&mut list.columns);
            let plan = match self.after("GROUP BY", |parser| parser.list(Self::expression))? {
                Some(keys) => PlanKind::Aggregate { input, grouping: Grouping::keys(keys), columns },
                None => PlanKind::Project { input, columns },
            };
            self.window_clause()?;
            return Ok(list.finish(plan.plan()));
        }
        let kind = if self.eat("EXTEND") {
            PlanKind::Project { input, columns: [vec![Expr::star()], self.list(Self::named_expression)?].concat() }
        } else if self.eat("SET") {
            PlanKind::SetColumns { input, columns: self.list(Self::assignment)? }
        } else if self.eat("DROP") {
            let rest = Expr::Star { qualifier: Vec::new(), except: self.list(Self::name)?, plan_id: None };
            PlanKind::Project { input, columns: vec![rest] }
        } else if self.eat("AS") {
            return Ok(with_alias(input, Some((self.strict_identifier()?, Vec::new()))));
        } else if self.eat("WHERE") {
            self.read_windows_ahead()?;
            let condition = self.expression()?;
            if self.window_clause()? {
                return Err(self.refuse(
                    start,
                    "NOT_ALLOWED_IN_PIPE_OPERATOR_WHERE.WINDOW_CLAUSE",
                    "WHERE has no WINDOW clause.",
                ));
            }
            PlanKind::Filter { input, condition }
        } else if self.eat("AGGREGATE") {
            self.pipe_aggregate(input)?
        } else if self.is_pivot() {
            return self.pivot_or_unpivot(input);
        } else if self.is("TABLESAMPLE") {
            return self.sample(input);
        } else if self.is_join() {
            return self.join(input);
        } else if let Some(kind) = self.set_operator(false) {
            return Ok(set_operation(kind, input, self.nested(Self::query_primary)?));
        } else {
            let plan = self.result_clauses(input, true)?;
            return if self.at > start { Ok(plan) } else { Err(self.expected("a pipe operator")) };
        };
        Ok(kind.plan())
    }

    fn assignment(&mut self) -> Result<NamedColumn> {
        let (start, name) = (self.at, self.strict_identifier()?);
        if self.is(".") {
            return Err(self.not_allowed(start, "SET takes a column's name, not a field's."));
        }
        self.expect("=")?;
        Ok(NamedColumn { name, value: self.expression()?, metadata: None })
    }

    fn pipe_aggregate(&mut self, input: Arc<Plan>) -> Result<PlanKind> {
        const UNSUPPORTED: &str = "UNSUPPORTED_FEATURE.PIPE_OPERATOR_AGGREGATE_UNSUPPORTED_CASE";
        let start = self.at;
        if self.ends_at(0) {
            return Err(self.not_allowed(start, "AGGREGATE needs aggregates, or GROUP BY."));
        }
        let aggregates = if self.is("GROUP BY") { Vec::new() } else { self.list(Self::named_expression)? };
        let key = |parser: &mut Self| {
            if parser.is_any_at(0, &["ALL", "ROLLUP (", "CUBE (", "GROUPING SETS"]) {
                return Err(parser.refuse(parser.at, UNSUPPORTED, "AGGREGATE takes only plain keys."));
            }
            let key = parser.named_expression()?;
            Ok(parser.as_ordinal(key, "spark.sql.groupByOrdinal"))
        };
        let keys = self.after("GROUP BY", |parser| parser.list(key))?.unwrap_or_default();
        let uses =
            |word| (start..self.at).any(|index| self.text[self.tokens[index].range.clone()].eq_ignore_ascii_case(word));
        if ["GROUPING", "GROUPING_ID", "OVER"].into_iter().any(uses) {
            return Err(self.refuse(start, UNSUPPORTED, "AGGREGATE takes no grouping sets or windows."));
        }
        Ok(PlanKind::GroupedAggregate { input, grouping: Grouping::keys(keys), aggregates })
    }
}
