//! Resolves names, types and subqueries by Spark's rules, in one pass from the leaves up.
//!
//! Each plan node becomes a [`Relation`]: a logical plan, and the names under which some of its columns are known.
//! A relation is immutable, so a DataFrame's next step builds on it without analyzing it again.
//! Nothing here knows of protobuf or SQL text.

mod dataframe;
mod environment;
mod expression;
mod hoisted;
mod level;
mod python;
mod python_table;
mod query;
mod relation;
mod stream;

use firesteel_expr::{Call, CastMode, Expr, cast};
use firesteel_plan::Plan;
use firesteel_types::{DataType, Literal, Result, Settings, error, internal};

pub use environment::{Environment, FunctionBody, SqlFunction};
pub use expression::SPECIAL_FUNCTIONS;
pub use relation::Relation;
pub use stream::duration_millis;

use crate::level::{Clause, Level};
use crate::query::CommonTable;

pub fn analyze(plan: &Plan, environment: &dyn Environment) -> Result<Relation> {
    Analyzer::new(environment).relation(plan)
}

/// The value of an expression that needs no input, such as a variable's. It may hold subqueries.
pub fn evaluate(expr: &firesteel_plan::Expr, environment: &dyn Environment) -> Result<Literal> {
    let mut analyzer = Analyzer::new(environment);
    let relation = analyzer.project(Relation::one_row(), std::slice::from_ref(expr))?;
    let value = analyzer.collect(&relation)?.into_iter().flatten().next().unwrap_or_default();
    Ok(Literal::new(value, relation.fields().first().map_or(DataType::Null, |field| field.data_type.clone())))
}

struct Analyzer<'a> {
    environment: &'a dyn Environment,
    settings: &'a Settings,
    /// Microseconds since 1970, the same for the whole query.
    now: i64,
    /// The operator whose expressions are being resolved. Those around it, if it is in a subquery, are in `enclosing`.
    level: Level,
    enclosing: Vec<Level>,
    common_tables: Vec<CommonTable>,
    /// The arguments of the SQL function whose body is being resolved, and that function's name.
    parameters: Vec<(String, Expr)>,
    open_functions: Vec<String>,
    /// The tables and aliases that the hints around this point ask to broadcast.
    to_broadcast: Vec<String>,
}

impl<'a> Analyzer<'a> {
    fn new(environment: &'a dyn Environment) -> Self {
        Self {
            environment,
            settings: environment.settings(),
            now: firesteel_expr::calendar::now(),
            level: Level::new(Relation::one_row(), Clause::Select),
            enclosing: Vec::new(),
            common_tables: Vec::new(),
            parameters: Vec::new(),
            open_functions: Vec::new(),
            to_broadcast: Vec::new(),
        }
    }

    /// Binds a built-in function to resolved arguments.
    fn call(&self, name: &str, args: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        let definition = firesteel_functions::lookup(name).ok_or_else(|| internal!("`{name}` is not built in."))?;
        definition.apply(Call::new(
            definition,
            args.into_iter().collect(),
            self.settings,
            firesteel_functions::lookup,
            self.now,
        ))
    }

    fn cast(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        if expr.data_type() == to { Ok(expr) } else { cast(expr, to, CastMode::of(self.settings), self.settings) }
    }

    /// Checks that a clause's condition is one, under the given kind of `DATATYPE_MISMATCH` or other condition name.
    fn condition(&self, expr: Expr, mismatch: &'static str) -> Result<Expr> {
        match expr.data_type() {
            DataType::Boolean => Ok(expr),
            DataType::Null => self.cast(expr, &DataType::Boolean),
            other => Err(error!(Analysis, mismatch, "A condition must be BOOLEAN, not {}.", other.sql())),
        }
    }

    /// Runs a small query now.
    fn collect(&self, relation: &Relation) -> Result<Vec<Vec<firesteel_types::Value>>> {
        let batches = self.environment.collect(&relation.plan())?;
        let row = |batch: &arrow::array::RecordBatch, row| {
            batch.columns().iter().map(|column| firesteel_types::arrow::value_at(column, row)).collect()
        };
        Ok(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect())
    }
}
