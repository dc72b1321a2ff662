//! A whole query: `WITH`, set operations, and the clauses that order and cut its result.

mod from;
mod pipe;
mod pivot;
mod select;

use std::sync::Arc;

use firesteel_plan::{CommonTable, Expr, Plan, PlanKind, SetOperation, SetOperator, SortOrder};
use firesteel_types::Result;

use crate::lexer::Kind;
use crate::parser::{Parser, balance};

/// A run of unions up to this long keeps the left-deep shape that decides how its types are widened.
const SHORT_UNION: usize = 32;

impl Parser<'_> {
    /// Tells a query from an expression or a join, any of which may open with parentheses.
    pub fn starts_query(&self, mut ahead: usize) -> bool {
        const CONTINUATIONS: &[&str] =
            &[")", "|>", "UNION", "EXCEPT", "INTERSECT", "MINUS", "ORDER BY", "SORT BY", "LIMIT", "OFFSET"];
        while self.is_at(ahead, "(") {
            if !self.is_any_at(self.past(ahead), CONTINUATIONS) && self.kind(self.past(ahead)) != Kind::End {
                return false;
            }
            ahead += 1;
        }
        self.is_any_at(ahead, &["SELECT", "WITH", "VALUES", "FROM", "TABLE"])
            && !self.is_any_at(ahead + 1, &[")", ",", ".", "=", "[", "AS", "IS"])
    }

    pub fn query(&mut self) -> Result<Arc<Plan>> {
        self.nested(|parser| {
            let outer_windows = parser.windows.len();
            let with = parser.with_clause()?;
            let body = parser.query_body()?;
            parser.windows.truncate(outer_windows);
            Ok(with(body))
        })
    }

    /// Takes a `WITH` clause if one comes next, and gives what puts it around a body.
    pub fn with_clause(&mut self) -> Result<impl Fn(Arc<Plan>) -> Arc<Plan> + use<>> {
        let (start, mut tables, mut recursive) = (self.at, Vec::<CommonTable>::new(), false);
        if self.eat("WITH") {
            recursive = !self.is_any_at(1, &["AS", "("]) && self.eat("RECURSIVE");
            tables = self.list(|parser| parser.common_table(recursive))?;
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = tables.iter().find(|table| !seen.insert(table.name.to_lowercase())) {
            return Err(self.refuse(start, "DUPLICATED_CTE_NAMES", &format!("WITH defines `{}` twice.", twice.name)));
        }
        Ok(
            move |body| {
                if tables.is_empty() { body } else { PlanKind::With { tables: tables.clone(), recursive, body }.plan() }
            },
        )
    }

    fn common_table(&mut self, recursive: bool) -> Result<CommonTable> {
        let (start, name) = (self.at, self.strict_identifier()?);
        let columns = if self.is("(") && !self.starts_query(1) { self.identifiers()? } else { Vec::new() };
        let max_recursion = self.after("MAX RECURSION LEVEL", Self::integer)?;
        if max_recursion.is_some() && !recursive {
            return Err(self.not_allowed(start, "MAX RECURSION LEVEL needs WITH RECURSIVE."));
        }
        self.eat("AS");
        Ok(CommonTable { name, columns, query: self.enclosed(Self::query)?, max_recursion })
    }

    pub fn query_body(&mut self) -> Result<Arc<Plan>> {
        let terms = self.set_operations(false)?;
        let mut plan = self.result_clauses(terms, false)?;
        while self.is_pipe() {
            self.advance();
            plan = self.pipe_operator(plan)?;
            self.deepen()?;
        }
        Ok(plan)
    }

    /// A `SELECT` whose `FROM` came before it, with its `ORDER BY` and `LIMIT`.
    pub fn select_from(&mut self, input: Arc<Plan>) -> Result<Arc<Plan>> {
        let selected = self.select(Some(input))?;
        self.result_clauses(selected, false)
    }

    /// `INTERSECT` binds tighter than the others.
    fn set_operations(&mut self, tight: bool) -> Result<Arc<Plan>> {
        let flat = self.settings.flag("spark.sql.legacy.setopsPrecedence.enabled");
        let operand =
            |parser: &mut Self| if tight || flat { parser.query_primary() } else { parser.set_operations(true) };
        let mut plan = operand(self)?;
        while let Some(kind) = self.set_operator(tight) {
            let mut operands = vec![plan, self.nested(operand)?];
            loop {
                let resume = self.at;
                if kind.0 != SetOperator::Union || self.set_operator(tight) != Some(kind) {
                    self.at = resume;
                    break;
                }
                operands.push(self.nested(operand)?);
            }
            (1..operands.len().min(SHORT_UNION)).try_for_each(|_| self.deepen())?;
            let join = |left, right| set_operation(kind, left, right);
            let joined =
                if operands.len() > SHORT_UNION { balance(operands, &join) } else { operands.into_iter().reduce(join) };
            plan = joined.ok_or_else(|| self.expected("a query"))?;
        }
        Ok(plan)
    }

    /// The operator, and whether duplicates stay.
    fn set_operator(&mut self, only_intersect: bool) -> Option<(SetOperator, bool)> {
        use SetOperator::{Except, Intersect, Union};
        let operators = [("INTERSECT", Intersect), ("UNION", Union), ("EXCEPT", Except), ("MINUS", Except)];
        let operator = self.choose(if only_intersect { &operators[..1] } else { &operators })?;
        Some((operator, self.choose(&[("ALL", true), ("DISTINCT", false)]).unwrap_or(false)))
    }

    fn query_primary(&mut self) -> Result<Arc<Plan>> {
        match self.keyword().as_str() {
            "SELECT" => self.select(None),
            "(" => self.enclosed(Self::query),
            "VALUES" => self.inline_table(),
            "TABLE" => self.expect("TABLE").and_then(|()| self.table()),
            "FROM" => {
                let input = self.source_clause()?;
                if self.is("SELECT") { self.select(Some(input)) } else { Ok(input) }
            }
            _ => Err(self.expected("a query")),
        }
    }

    /// `ORDER BY` and its kin, `LIMIT` and `OFFSET`. A pipe operator is only one of the three.
    fn result_clauses(&mut self, mut input: Arc<Plan>, in_pipe: bool) -> Result<Arc<Plan>> {
        let start = self.at;
        let order = self.after("ORDER BY", Self::result_order)?;
        let cluster = self.after("CLUSTER BY", |parser| parser.list(Self::expression))?;
        let distribute = self.after("DISTRIBUTE BY", |parser| parser.list(Self::expression))?;
        let sort = self.after("SORT BY", Self::result_order)?;
        let arrangements = [order.is_some(), cluster.is_some(), distribute.is_some() || sort.is_some()];
        if arrangements.iter().filter(|&&given| given).count() > 1 {
            let message = "Only one of ORDER BY, CLUSTER BY, and DISTRIBUTE BY with SORT BY can be used.";
            return Err(self.refuse(start, "UNSUPPORTED_FEATURE.COMBINATION_QUERY_RESULT_CLAUSES", message));
        }
        if let Some(keys) = distribute.or_else(|| cluster.clone()) {
            input = PlanKind::RepartitionBy { input, keys, partitions: None }.plan();
        }
        let global = order.is_some();
        if let Some(order) = order.or(sort).or(cluster.map(|keys| keys.into_iter().map(Expr::ascending).collect())) {
            input = PlanKind::Sort { input, order, global }.plan();
        }
        self.window_clause()?;
        let limit = if self.eat("LIMIT ALL") { None } else { self.after("LIMIT", Self::expression)? };
        let offset = self.after("OFFSET", Self::expression)?;
        if in_pipe && arrangements.contains(&true) && (limit.is_some() || offset.is_some()) {
            let message = "Put a `|>` before each of these clauses.";
            return Err(self.refuse(start, "MULTIPLE_QUERY_RESULT_CLAUSES_WITH_PIPE_OPERATORS", message));
        }
        if let Some(count) = offset {
            input = PlanKind::Offset { input, count }.plan();
        }
        Ok(if let Some(count) = limit { PlanKind::Limit { input, count }.plan() } else { input })
    }

    fn result_order(&mut self) -> Result<Vec<SortOrder>> {
        self.list(|parser| {
            let order = parser.sort_order()?;
            Ok(SortOrder { expr: parser.as_ordinal(order.expr, "spark.sql.orderByOrdinal"), ..order })
        })
    }

    fn as_ordinal(&self, expr: Expr, setting: &str) -> Expr {
        match &expr {
            Expr::Literal(literal)
                if literal.data_type == firesteel_types::DataType::Int && self.settings.flag(setting) =>
            {
                literal.value.as_int().map_or(expr, Expr::Ordinal)
            }
            _ => expr,
        }
    }
}

fn set_operation((operator, all): (SetOperator, bool), left: Arc<Plan>, right: Arc<Plan>) -> Arc<Plan> {
    PlanKind::SetOperation(SetOperation { left, right, operator, all, by_name: false, allow_missing_columns: false })
        .plan()
}
