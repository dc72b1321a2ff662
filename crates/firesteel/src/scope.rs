//! What names mean to one piece of SQL: a statement, or the text of a view that it uses.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_analyzer::{Environment, FunctionBody, Relation, SqlFunction};
use firesteel_catalog::{Body, SavedText, Storage, Table};
use firesteel_delta::Snapshot;
use firesteel_logical::{Logical, Routine};
use firesteel_plan::{Expr, Files, Name, Options, Plan, PythonFunction};
use firesteel_storage::Location;
use firesteel_types::{Field, Literal, Result, Settings, bail, descend, error};

use crate::delta::{entry_of, path_named};
use crate::schema::default_of;
use crate::session::View;
use crate::view_schema::ViewSchema;
use crate::{CATALOG, GLOBAL_VIEWS, Session};

const MAX_VIEW_DEPTH: usize = 100;
const FILE_FORMATS: &[&str] = &["avro", "binaryfile", "csv", "iceberg", "json", "orc", "parquet", "text", "xml"];

/// Something's place in the catalog, in lower case.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    pub database: String,
    pub name: String,
}

impl Address {
    pub fn parts(&self) -> Name {
        vec![CATALOG.into(), self.database.clone(), self.name.clone()]
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{CATALOG}`.`{}`.`{}`", self.database, self.name)
    }
}

/// What a table's name stands for.
pub(crate) enum Found {
    Temporary { view: Arc<View>, global: bool },
    Saved(Address, Box<Table>),
}

impl Found {
    pub fn full_name(&self) -> Name {
        match self {
            Self::Temporary { view, global: true } => vec![GLOBAL_VIEWS.into(), view.name.clone()],
            Self::Temporary { view, .. } => vec![view.name.clone()],
            Self::Saved(address, _) => address.parts(),
        }
    }
}

/// Notes what a definition refers to, so that it can be checked before it is kept.
#[derive(Default)]
pub(crate) struct References {
    pub tables: Vec<Name>,
    pub temporary: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Scope<'a> {
    session: &'a Session,
    settings: Arc<Settings>,
    database: String,
    /// False within a saved view, whose meaning no session may change.
    sees_temporary: bool,
    depth: usize,
    pub references: Option<&'a RefCell<References>>,
    /// A function that is being defined, and is not kept yet.
    pub pending_function: Option<Arc<SqlFunction>>,
}

impl<'a> Scope<'a> {
    pub fn new(session: &'a Session) -> Self {
        let (settings, database) = (session.settings(), session.current_database());
        Self { session, settings, database, sees_temporary: true, depth: 0, references: None, pending_function: None }
    }

    pub fn analyze(&self, plan: &Plan) -> Result<Relation> {
        descend(|| firesteel_analyzer::analyze(plan, self))
    }

    pub fn address(&self, name: &[String]) -> Result<Address> {
        let (database, last) = match name {
            [last] => (&self.database, last),
            [database, last] => (database, last),
            [catalog, database, last] if catalog.eq_ignore_ascii_case(CATALOG) => (database, last),
            _ => bail!(
                Analysis,
                "REQUIRES_SINGLE_PART_NAMESPACE",
                "`{}` has too many parts, or an unknown catalog.",
                name.join(".")
            ),
        };
        Ok(Address { database: database.to_lowercase(), name: last.to_lowercase() })
    }

    /// A temporary view hides a table of its name.
    pub fn find(&self, name: &[String]) -> Result<Option<Found>> {
        let temporary = match name {
            _ if !self.sees_temporary => None,
            [database, view] if database.eq_ignore_ascii_case(GLOBAL_VIEWS) => {
                self.session.engine().global_views.read().get(&self.session.key(view)).cloned().map(|view| (view, true))
            }
            _ => session_name(name)
                .map(|view| self.session.key(view))
                .and_then(|key| self.session.state.read().views.get(&key).cloned())
                .zip(Some(false)),
        };
        if let Some((view, global)) = temporary {
            return Ok(Some(Found::Temporary { view, global }));
        }
        let Ok(address) = self.address(name) else { return Ok(None) };
        let table = match path_named(name) {
            Some(path) => {
                let folder = Location::parse(path, &self.session.settings())?;
                let storage = Storage { location: Some(folder.to_string()), ..Storage::default() };
                Snapshot::find(&folder)?.map(|snapshot| entry_of(&snapshot, storage)).transpose()?
            }
            None => {
                self.session.catalog()?.table(&address.database, &address.name)?.map(|it| self.as_it_is(&address, it))
            }
        };
        Ok(table.map(|table| Found::Saved(address, Box::new(table))))
    }

    /// A Delta table's log knows better than the catalog. One whose log is lost can still be dropped.
    fn as_it_is(&self, address: &Address, table: Table) -> Table {
        let current = |storage: &Storage| {
            entry_of(&*Snapshot::latest(&self.session.table_folder(address, storage)?)?, storage.clone())
        };
        match &table.body {
            Body::Files(storage) if storage.format == "delta" => current(storage).unwrap_or(table),
            _ => table,
        }
    }

    pub fn require(&self, name: &[String]) -> Result<Found> {
        let missing =
            || error!(Analysis, "TABLE_OR_VIEW_NOT_FOUND", "The table or view `{}` cannot be found.", name.join("`.`"));
        self.find(name)?.ok_or_else(missing)
    }

    fn note_temporary(&self, name: &str) {
        self.references.inspect(|references| references.borrow_mut().temporary = Some(name.into()));
    }

    fn read(&self, found: &Found, options: &Options) -> Result<Relation> {
        self.references.inspect(|references| references.borrow_mut().tables.push(found.full_name()));
        if !matches!(found, Found::Saved(_, table) if matches!(table.body, Body::Files(_))) {
            crate::files::refuse_time_travel(options)?;
        }
        let (address, table) = match found {
            Found::Temporary { view, .. } => {
                self.note_temporary(&view.name);
                let schema = ViewSchema::of(view.properties.iter().map(|(key, value)| (key, value)));
                return self.inner(view.settings.clone(), &view.database)?.view(&view.query, &view.fields, &schema);
            }
            Found::Saved(address, table) => (address, table),
        };
        match &table.body {
            Body::View(saved) => {
                let scope = Self { sees_temporary: false, ..self.inner(self.settings_of(saved)?, &saved.database)? };
                let string = crate::statement::collation::string_type(&table.properties)?;
                scope.view(
                    &*firesteel_sql::parse_view(&saved.text, &scope.settings, string)?,
                    &table.columns.0,
                    &ViewSchema::of(&table.properties),
                )
            }
            Body::Files(storage) => self.session.read_table(
                self.session.stored_as(address, table, storage)?,
                options,
                &self.with_credentials()?,
            ),
        }
    }

    /// A saved view keeps no credentials, and reads with the session's.
    fn with_credentials(&self) -> Result<Arc<Settings>> {
        if self.depth == 0 {
            return Ok(self.settings.clone());
        }
        let (own, mut settings) = (self.session.settings(), Settings::clone(&self.settings));
        let mut of_stores =
            own.explicit().iter().filter(|(key, _)| key.starts_with("spark.hadoop.") || key.starts_with("fs."));
        of_stores.try_for_each(|(key, value)| settings.set(key, value)).map(|()| Arc::new(settings))
    }

    fn inner(&self, settings: Arc<Settings>, database: &str) -> Result<Self> {
        if self.depth >= MAX_VIEW_DEPTH {
            bail!(Analysis, "VIEW_EXCEED_MAX_NESTED_DEPTH", "Views are nested more than {MAX_VIEW_DEPTH} deep.");
        }
        Ok(Self { settings, database: database.into(), depth: self.depth + 1, ..self.clone() })
    }

    fn settings_of(&self, saved: &SavedText) -> Result<Arc<Settings>> {
        let mut settings = Settings::default();
        saved.settings.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        Ok(Arc::new(settings))
    }

    fn view(&self, query: &Plan, fields: &[Field], schema: &ViewSchema) -> Result<Relation> {
        schema.apply(self, self.analyze(query)?, fields)
    }

    fn saved_function(&self, name: &[String]) -> Result<Option<Arc<SqlFunction>>> {
        let Ok(address) = self.address(name) else { return Ok(None) };
        let saved = self.session.catalog()?.functions(&address.database)?.remove(&address.name);
        saved
            .map(|saved| parse_function(address.parts().join("."), &saved, &*self.settings_of(&saved.body)?))
            .transpose()
    }
}

pub(crate) fn parse_function(
    name: String,
    saved: &firesteel_catalog::Function,
    settings: &Settings,
) -> Result<Arc<SqlFunction>> {
    let (text, result) = (&saved.body.text, &saved.result.0);
    let body = match saved.returns_table {
        true => FunctionBody::Table(
            firesteel_sql::parse_query(text, settings)?,
            Some(result.clone()).filter(|all| !all.is_empty()),
        ),
        false => FunctionBody::Scalar(
            firesteel_sql::parse_function_body(text, settings)?,
            result.first().map(|it| it.data_type.clone()),
        ),
    };
    let parameters = saved
        .parameters
        .0
        .iter()
        .map(|field| Ok((field.clone(), default_of(field, settings)?)))
        .collect::<Result<_>>()?;
    Ok(Arc::new(SqlFunction { name, parameters, body, settings: settings.clone() }))
}

/// The last part of a name that is bare, or within `session` or `system.session`.
pub(crate) fn session_name(name: &[String]) -> Option<&String> {
    let (last, within) = name.split_last()?;
    ["", "session", "system.session"].contains(&within.join(".").to_ascii_lowercase().as_str()).then_some(last)
}

impl Environment for Scope<'_> {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn table(&self, name: &[String], options: &Options) -> Result<Option<Relation>> {
        match (self.find(name)?, name) {
            (Some(found), _) => Ok(Some(self.read(&found, options)?.qualified(&found.full_name()))),
            (None, [format, path]) if FILE_FORMATS.contains(&format.to_ascii_lowercase().as_str()) => {
                let files = Files {
                    format: Some(format.clone()),
                    paths: vec![path.clone()],
                    schema: None,
                    options: options.clone(),
                };
                self.files(&files).map(Some)
            }
            (None, _) => Ok(None),
        }
    }

    fn files(&self, files: &Files) -> Result<Relation> {
        self.session.open_files(files, &self.with_credentials()?)
    }

    fn collect(&self, plan: &Logical) -> Result<Vec<RecordBatch>> {
        self.session.execute(plan)?.collect()
    }

    fn routine(&self, function: &PythonFunction, input: &[Field], output: &[Field]) -> Result<Arc<dyn Routine>> {
        Ok(self.session.routine(function, input, output, &self.settings))
    }

    fn python_function(&self, name: &str) -> Option<Arc<PythonFunction>> {
        let function = self.session.state.read().python.functions.get(name).filter(|_| self.sees_temporary).cloned();
        function.inspect(|_| self.note_temporary(name))
    }

    fn expression(&self, text: &str) -> Result<Expr> {
        firesteel_sql::parse_expression(text, &self.settings)
    }

    fn association(&self, edges: Relation, hops: i32, top: i32) -> Result<Relation> {
        Ok(self.session.n_degree_association(self.session.frame_of(edges), hops, top)?.relation)
    }

    fn current_database(&self) -> String {
        self.session.current_database()
    }

    fn current_user(&self) -> String {
        ["SPARK_USER", "USER", "LOGNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok())
            .unwrap_or_else(|| "unknown".into())
    }

    fn frame(&self, plan_id: i64) -> Option<Relation> {
        self.session.frames.as_ref()?(plan_id).map(|frame| frame.relation)
    }

    fn variable(&self, name: &[String]) -> Option<Literal> {
        let variable = self.sees_temporary.then(|| self.session.variable(name))??;
        self.note_temporary(&self.session.key(name.last()?));
        Some(variable.value)
    }

    fn function(&self, name: &str) -> Result<Option<Arc<SqlFunction>>> {
        let parts: Name = name.to_lowercase().split('.').map(Into::into).collect();
        let names = |function: &&Arc<SqlFunction>| {
            function.name == parts.join(".")
                || self.address(&parts).is_ok_and(|address| address.parts().join(".") == function.name)
        };
        if let Some(pending) = self.pending_function.as_ref().filter(names) {
            return Ok(Some(pending.clone()));
        }
        let key = session_name(&parts).filter(|_| self.sees_temporary);
        match key.and_then(|key| self.session.state.read().functions.get(key).cloned()) {
            Some(temporary) => {
                self.note_temporary(name);
                Ok(Some(temporary))
            }
            None => self.saved_function(&parts),
        }
    }
}
