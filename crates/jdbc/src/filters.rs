//! Hands the database the filters and limits that lie directly above its scans.
//!
//! The plan keeps them too, so the database may let more rows through than they do, but never fewer. Its collations
//! are unknown, so a string is only ever tested there for being equal.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};

use firesteel_expr::text::{Style, value_to_string};
use firesteel_expr::{Column, Expr, Op};
use firesteel_logical::{Logical, Node};
use firesteel_operators::Table;
use firesteel_types::{DataType, Settings, Value, Zone, descend};
use foldhash::HashMap;

use crate::columns::Described;
use crate::dialect::Dialect;
use crate::source::{DatabaseRows, Query};

static SOURCES: AtomicUsize = AtomicUsize::new(0);

/// Counts the live sources, so that plans are not searched where there are none.
pub(crate) struct Census;

impl Census {
    pub fn new() -> Self {
        SOURCES.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        SOURCES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Takes an optimized plan.
pub fn push_down(plan: Logical) -> Logical {
    if SOURCES.load(Ordering::Relaxed) == 0 { plan } else { rewrite(&plan, &mut HashMap::default()) }
}

fn rewrite(plan: &Logical, done: &mut HashMap<usize, Logical>) -> Logical {
    if let Some(known) = done.get(&plan.address()) {
        return known.clone();
    }
    let narrowed = match plan.node() {
        Node::Filter(condition) => with_query(&plan.inputs()[0], &|query, fields| {
            let writer = Writer { query, fields, machine: Settings::default().zone };
            let filters = condition.conjuncts().iter().filter_map(|part| writer.condition(part, false)).collect();
            query.takes_filters.then(|| Query { filters, ..query.clone() })
        }),
        Node::Limit { skip, fetch: Some(fetch) } => with_query(&plan.inputs()[0], &|query, _| {
            query
                .takes_limit
                .then(|| Query { limit: Some(skip.saturating_add(*fetch).min(i64::MAX as usize)), ..query.clone() })
        }),
        _ => None,
    };
    let inputs = || descend(|| plan.inputs().iter().map(|input| rewrite(input, done)).collect());
    let rewritten = plan.with_inputs(narrowed.map_or_else(inputs, |input| vec![input]));
    done.insert(plan.address(), rewritten.clone());
    rewritten
}

type Fields = [(usize, Column)];

/// Changes the query of a scan that has only projections above it.
fn with_query(plan: &Logical, change: &dyn Fn(&Query, &Fields) -> Option<Query>) -> Option<Logical> {
    match plan.node() {
        Node::Project(_) => Some(plan.with_inputs(vec![descend(|| with_query(&plan.inputs()[0], change))?])),
        Node::Scan { source, fields } => {
            let rows = (Table::of(source.as_ref())?.0.as_ref() as &dyn Any).downcast_ref::<DatabaseRows>()?;
            let source = change(&rows.query, fields)?.source();
            Some(Logical::new(Node::Scan { source, fields: fields.clone() }, Vec::new()))
        }
        _ => None,
    }
}

struct Writer<'a> {
    query: &'a Query,
    fields: &'a Fields,
    machine: Zone,
}

impl Writer<'_> {
    /// Under a negation it must be exact.
    fn condition(&self, condition: &Expr, is_negated: bool) -> Option<String> {
        let parts = condition.args().iter().map(|part| descend(|| self.condition(part, is_negated)));
        let joined = |parts: Option<Vec<String>>, word: &str| Some(format!("({})", parts?.join(word)));
        match (condition.op(), condition.as_call()) {
            (Op::And, _) => joined(parts.collect(), " AND "),
            (Op::Or, _) => joined(parts.collect(), " OR "),
            (Op::Column(_), _) => Some(self.column(condition)?.selected.clone()),
            (_, Some(("not" | "!", [inner]))) => Some(format!("(NOT {})", self.condition(inner, true)?)),
            (_, Some(("isnull", [inner]))) => Some(format!("({} IS NULL)", self.column(inner)?.selected)),
            (_, Some(("isnotnull", [inner]))) => Some(format!("({} IS NOT NULL)", self.column(inner)?.selected)),
            (_, Some(("in", [tested, values @ ..]))) if !values.is_empty() => {
                let column = self.compared(tested, !is_negated)?;
                let values = values.iter().map(|value| self.literal(value, column)).collect();
                Some(format!("({} IN {})", column.selected, joined(values, ", ")?))
            }
            (_, Some((name @ ("=" | "!=" | "<" | "<=" | ">" | ">="), [a, b]))) => {
                let is_equality = name == "=" && !is_negated;
                Some(match (self.compared(a, is_equality), self.compared(b, is_equality)) {
                    (Some(column), _) => format!("({} {name} {})", column.selected, self.literal(b, column)?),
                    (_, column) => format!("({} {name} {})", self.literal(a, column?)?, column?.selected),
                })
            }
            _ => None,
        }
    }

    fn column(&self, expr: &Expr) -> Option<&Described> {
        let (field, _) = self.fields.iter().find(|(_, column)| Some(column.id) == expr.as_column())?;
        self.query.columns.get(*field)
    }

    fn compared(&self, expr: &Expr, is_equality: bool) -> Option<&Described> {
        let widened = match expr.as_call() {
            Some(("cast", [inner])) if inner.data_type().is_integral() && *expr.data_type() == DataType::Long => inner,
            _ => expr,
        };
        self.column(widened).filter(|column| match &column.field.data_type {
            DataType::String => is_equality && *expr.data_type() == DataType::String,
            // Wall clocks are in the order of their instants only where the offset never changes.
            DataType::Timestamp => !column.is_wall_clock || self.machine.name().ends_with("UTC"),
            DataType::Float => false,
            other => {
                column.is_exact
                    && (other.is_numeric()
                        || matches!(other, DataType::Boolean | DataType::Date | DataType::TimestampNtz))
            }
        })
    }

    fn literal(&self, expr: &Expr, column: &Described) -> Option<String> {
        let (value, dialect) = (expr.as_literal()?, self.query.server.dialect);
        let text = value_to_string(value, expr.data_type(), Style::Ansi, &Zone::utc()).ok()?;
        let is_plain_year = text.starts_with(|first: char| ('1'..='8').contains(&first));
        match (value, expr.data_type()) {
            (Value::Null, _) => Some("NULL".into()),
            (Value::Float(number), _) if !number.is_finite() => None,
            // MySQL fails on letters that the column's character set lacks.
            (Value::String(_), _) => (!text.contains('\0') && (dialect == Dialect::Postgres || text.is_ascii()))
                .then(|| dialect.string(&text)),
            (_, DataType::Timestamp) if !column.is_wall_clock => is_plain_year.then(|| format!("'{text}Z'")),
            (_, DataType::Date | DataType::Timestamp | DataType::TimestampNtz) => {
                is_plain_year.then(|| format!("'{text}'"))
            }
            _ => Some(text),
        }
    }
}
