//! One user's settings, temporary objects and current database.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_analyzer::{Relation, SqlFunction};
use firesteel_catalog::DEFAULT_DATABASE;
use firesteel_operators::Reports;
use firesteel_plan::{Expr, Name, Options, Plan, PlanKind};
use firesteel_sql::{Context, Parameters, Statement};
use firesteel_types::arrow::{array_of, batch_of, schema_of};
use firesteel_types::{DataType, Field, Literal, Result, Settings, Value};
use parking_lot::RwLock;

use crate::engine::{Shared, apply_setting};
use crate::pools::Pools;
use crate::scope::Scope;
use crate::{Engine, Frame, Job, contain_panic};

/// Finds a live DataFrame by its plan id.
pub type FrameLookup = Arc<dyn Fn(i64) -> Option<Frame> + Send + Sync>;

/// Clones are handles to the same session.
#[derive(Clone)]
pub struct Session {
    engine: Engine,
    pub(crate) state: Arc<RwLock<State>>,
    pub(crate) job: Job,
    pub(crate) frames: Option<FrameLookup>,
    /// Within a script, innermost last.
    pub(crate) locals: Vec<Arc<Locals>>,
}

/// Maps are keyed by [`Session::key`].
#[derive(Clone)]
pub(crate) struct State {
    pub settings: Arc<Settings>,
    pub database: String,
    pub views: BTreeMap<String, Arc<View>>,
    pub functions: BTreeMap<String, Arc<SqlFunction>>,
    pub variables: BTreeMap<String, Variable>,
    pub python: crate::python::Python,
    pub streams: crate::stream::Streams,
    pub pools: Arc<Pools>,
    pub reports: Reports,
    pub graphs: crate::graph::NumberedGraphs,
}

/// A temporary view. A DataFrame's is already analyzed, and one made in SQL is analyzed again at each use.
#[derive(Clone)]
pub(crate) struct View {
    pub name: String,
    pub comment: Option<String>,
    pub properties: Options,
    pub fields: Vec<Field>,
    pub query: Arc<Plan>,
    pub settings: Arc<Settings>,
    pub database: String,
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub value: Literal,
    pub default: Expr,
}

/// The variables of a script's block, or of the row that a loop is at.
pub(crate) struct Locals {
    pub label: Option<String>,
    pub variables: RwLock<BTreeMap<String, Variable>>,
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        let state = State {
            settings: engine.0.settings.clone(),
            database: DEFAULT_DATABASE.into(),
            views: BTreeMap::new(),
            functions: BTreeMap::new(),
            variables: BTreeMap::new(),
            python: Default::default(),
            streams: Default::default(),
            pools: engine.0.pools.clone(),
            reports: Reports::default(),
            graphs: Default::default(),
        };
        Self { engine, state: Arc::new(RwLock::new(state)), job: Job::default(), frames: None, locals: Vec::new() }
            .under(&Job::default())
    }

    /// A new session that starts as a copy of this one.
    pub fn fork(&self) -> Self {
        let state = State { graphs: Default::default(), ..self.state.read().clone() };
        Self { state: Arc::new(RwLock::new(state)), ..Self::new(self.engine.clone()) }.under(&Job::default())
    }

    /// A handle to this session whose work, and whose frames' work, belongs to the job.
    pub fn under(&self, job: &Job) -> Self {
        let mut job = job.clone();
        job.session = Arc::downgrade(&self.state);
        Self { job, ..self.clone() }
    }

    /// A handle whose plans may take a column from any frame that the lookup knows.
    pub fn knowing(self, frames: FrameLookup) -> Self {
        Self { frames: Some(frames), ..self }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.state.read().settings.clone()
    }

    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        apply_setting(Arc::make_mut(&mut self.state.write().settings), key, value)
    }

    pub fn unset(&self, key: &str) {
        Arc::make_mut(&mut self.state.write().settings).unset(key);
    }

    /// What finished tasks have added to accumulators since the last call, as their workers put it.
    pub fn take_reports(&self) -> Vec<Vec<u8>> {
        self.state.read().reports.take()
    }

    pub fn current_database(&self) -> String {
        self.state.read().database.clone()
    }

    /// A command runs now. A query is analyzed now, and runs when its frame does.
    pub fn sql(&self, text: &str) -> Result<Frame> {
        self.run(self.parse(text, &Parameters::default())?)
    }

    pub fn parse(&self, text: &str, parameters: &Parameters) -> Result<Statement> {
        let evaluate = |expr: &Expr| self.evaluate(expr);
        let settings = self.settings();
        let parse = |string| {
            let context = Context { settings: &settings, parameters, evaluate: Some(&evaluate), string };
            let mut statement = firesteel_sql::parse_statement(text, &context)?;
            self.settle_collation(&mut statement).map(|string| (statement, string))
        };
        match parse(DataType::String)? {
            (statement, DataType::String) => Ok(statement),
            (_, collated) => Ok(parse(collated)?.0),
        }
    }

    /// Analyzes a plan.
    pub fn frame(&self, plan: &Plan) -> Result<Frame> {
        contain_panic(|| Scope::new(self).analyze(plan)).map(|relation| self.frame_of(relation))
    }

    pub fn table(&self, name: &Name) -> Result<Frame> {
        self.frame(&PlanKind::Table { name: name.clone(), options: Vec::new(), span: None }.plan())
    }

    /// A frame of rows at hand, each with a value for every field.
    pub fn rows(&self, fields: Vec<Field>, rows: &[Vec<Value>]) -> Result<Frame> {
        let column =
            |(index, field): (usize, &Field)| array_of(rows.iter().filter_map(|row| row.get(index)), &field.data_type);
        let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        let batch = batch_of(&schema_of(fields.iter().map(|field| &field.data_type)), columns, rows.len())?;
        Ok(self.frame_of(Relation::local(&fields, batch)))
    }

    pub(crate) fn frame_of(&self, relation: Relation) -> Frame {
        Frame::new(Self { frames: None, locals: Vec::new(), ..self.clone() }, relation)
    }

    pub(crate) fn engine(&self) -> &Shared {
        &self.engine.0
    }

    pub(crate) fn evaluate(&self, expr: &Expr) -> Result<Literal> {
        firesteel_analyzer::evaluate(expr, &Scope::new(self))
    }

    /// The form of a temporary object's name under which it is kept.
    pub(crate) fn key(&self, name: &str) -> String {
        if self.settings().case_sensitive { name.into() } else { name.to_lowercase() }
    }
}
