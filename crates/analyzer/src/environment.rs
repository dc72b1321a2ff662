//! What the analyzer asks of a session.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_logical::{Logical, Routine};
use firesteel_plan::{Expr, Files, Options, Plan, PythonFunction};
use firesteel_types::{DataType, Field, Literal, Result, Settings};

use crate::Relation;

pub trait Environment {
    fn settings(&self) -> &Settings;

    /// A view or table, [`Relation::qualified`] by its full name. `None` if there is none of that name.
    fn table(&self, name: &[String], options: &Options) -> Result<Option<Relation>>;

    fn files(&self, files: &Files) -> Result<Relation>;

    /// Optimizes and runs a plan whose result is small, such as a pivot's values.
    fn collect(&self, plan: &Logical) -> Result<Vec<RecordBatch>>;

    /// Prepares a Python function to take and give batches with these fields.
    fn routine(&self, function: &PythonFunction, input: &[Field], output: &[Field]) -> Result<Arc<dyn Routine>>;

    /// A Python function that was registered under this lower-case name. It hides a built-in one.
    fn python_function(&self, name: &str) -> Option<Arc<PythonFunction>>;

    /// Parses text that a Python function gave.
    fn expression(&self, text: &str) -> Result<Expr>;

    /// Runs `n_degree_association`.
    fn association(&self, edges: Relation, hops: i32, top: i32) -> Result<Relation>;

    fn current_database(&self) -> String;

    fn current_user(&self) -> String;

    /// The live DataFrame with this plan id, for a column taken from a frame that is no ancestor of the one it is used on.
    fn frame(&self, _plan_id: i64) -> Option<Relation> {
        None
    }

    /// The session variable with this name, which may begin with `session` or `system.session`.
    fn variable(&self, _name: &[String]) -> Option<Literal> {
        None
    }

    /// A function made with `CREATE FUNCTION`, by its name as called.
    fn function(&self, _name: &str) -> Result<Option<Arc<SqlFunction>>> {
        Ok(None)
    }
}

#[derive(Clone, Debug)]
pub struct SqlFunction {
    /// In full, as result columns show it.
    pub name: String,
    /// Each with its default.
    pub parameters: Vec<(Field, Option<Expr>)>,
    pub body: FunctionBody,
    /// Those that it was made under.
    pub settings: Settings,
}

/// Where no result type is declared, it is the body's.
#[derive(Clone, Debug)]
pub enum FunctionBody {
    Scalar(Expr, Option<DataType>),
    Table(Arc<Plan>, Option<Vec<Field>>),
}
