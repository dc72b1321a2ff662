//! What a session can see: its databases, tables and functions, described.

use std::path::PathBuf;

use firesteel_analyzer::Environment;
use firesteel_catalog::{Body, DEFAULT_DATABASE, Database, Storage};
use firesteel_plan::Name;
use firesteel_types::{Result, bail};

use crate::scope::{Address, Found, Scope};
use crate::{CATALOG, GLOBAL_VIEWS, Session};
use firesteel_sources::local_path;

pub struct DatabaseInfo {
    pub name: String,
    pub comment: String,
    pub location: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    Managed,
    External,
    View,
    Temporary,
}

pub struct TableInfo {
    pub name: String,
    /// A session's temporary view has none.
    pub database: Option<String>,
    pub kind: TableKind,
    pub comment: Option<String>,
    pub partition_by: Vec<String>,
}

pub struct FunctionInfo {
    pub name: String,
    /// A built-in or temporary function has none.
    pub database: Option<String>,
    pub description: String,
    pub built_in: bool,
}

impl TableKind {
    pub fn name(self) -> &'static str {
        ["MANAGED", "EXTERNAL", "VIEW", "TEMPORARY"][self as usize]
    }
}

impl From<Found> for TableInfo {
    fn from(found: Found) -> Self {
        let (address, table) = match found {
            Found::Temporary { view, global } => {
                let (name, comment, database) =
                    (view.name.clone(), view.comment.clone(), global.then(|| GLOBAL_VIEWS.into()));
                return Self { name, database, kind: TableKind::Temporary, comment, partition_by: Vec::new() };
            }
            Found::Saved(address, table) => (address, table),
        };
        let (kind, partition_by) = match table.body {
            Body::View(_) => (TableKind::View, Vec::new()),
            Body::Files(Storage { location: None, partition_by, .. }) => (TableKind::Managed, partition_by),
            Body::Files(storage) => (TableKind::External, storage.partition_by),
        };
        Self { name: address.name, database: Some(address.database), kind, comment: table.comment, partition_by }
    }
}

/// The pattern of `SHOW .. LIKE`: regular expressions between `|`, in which `*` is any text. Case does not matter.
pub fn matches_pattern(pattern: Option<&str>, name: &str) -> bool {
    matcher(pattern)(name)
}

fn matcher(pattern: Option<&str>) -> impl Fn(&str) -> bool + use<> {
    let compile = |choice: &str| regex::Regex::new(&format!("(?i)^(?:{})$", choice.replace('*', ".*"))).ok();
    let choices: Option<Vec<_>> = pattern.map(|pattern| pattern.trim().split('|').filter_map(compile).collect());
    move |name| choices.as_ref().is_none_or(|choices| choices.iter().any(|choice| choice.is_match(name)))
}

/// A database's name in the catalog, without the catalog's own before it.
pub(crate) fn database_key(name: &[String]) -> String {
    let skipped = usize::from(name.len() > 1 && name[0].eq_ignore_ascii_case(CATALOG));
    name[skipped..].join(".").to_lowercase()
}

impl Session {
    pub(crate) fn database_folder(&self, name: &str, database: &Database) -> Result<PathBuf> {
        let warehouse = self.engine().catalog.warehouse();
        match &database.location {
            Some(location) => local_path(location),
            None if name == DEFAULT_DATABASE => Ok(warehouse.into()),
            None => Ok(warehouse.join(format!("{name}.db"))),
        }
    }

    pub(crate) fn table_folder(&self, address: &Address, storage: &Storage) -> Result<PathBuf> {
        match &storage.location {
            Some(location) => local_path(location),
            None => {
                let mut contents = self.engine().catalog.read()?;
                Ok(self.database_folder(&address.database, contents.database(&address.database)?)?.join(&address.name))
            }
        }
    }

    fn describe_database(&self, name: String, database: &Database) -> Result<DatabaseInfo> {
        let location = format!("file:{}", self.database_folder(&name, database)?.display());
        Ok(DatabaseInfo { name, comment: database.comment.clone().unwrap_or_default(), location })
    }

    pub fn databases(&self, pattern: Option<&str>) -> Result<Vec<DatabaseInfo>> {
        let (all, wanted) = (self.engine().catalog.read()?.databases, matcher(pattern));
        all.into_iter()
            .filter(|(name, _)| wanted(name))
            .map(|(name, database)| self.describe_database(name, &database))
            .collect()
    }

    pub fn database_info(&self, name: &Name) -> Result<DatabaseInfo> {
        self.describe_database(database_key(name), self.engine().catalog.read()?.database(&database_key(name))?)
    }

    /// A database's tables and views, and then the session's temporary views.
    pub fn tables(&self, database: Option<&Name>, pattern: Option<&str>) -> Result<Vec<TableInfo>> {
        let database = database.map_or_else(|| self.current_database(), |name| database_key(name));
        let mut found: Vec<_> = if database == GLOBAL_VIEWS {
            self.engine()
                .global_views
                .read()
                .values()
                .map(|view| Found::Temporary { view: view.clone(), global: true })
                .collect()
        } else {
            let tables = std::mem::take(&mut self.engine().catalog.read()?.database(&database)?.tables);
            tables
                .into_iter()
                .map(|(name, table)| Found::Saved(Address { database: database.clone(), name }, Box::new(table)))
                .collect()
        };
        found.extend(
            self.state.read().views.values().map(|view| Found::Temporary { view: view.clone(), global: false }),
        );
        let wanted = matcher(pattern);
        Ok(found.into_iter().map(TableInfo::from).filter(|table| wanted(&table.name)).collect())
    }

    pub fn table_info(&self, name: &Name) -> Result<TableInfo> {
        Scope::new(self).require(name).map(Into::into)
    }

    /// The built-in functions, the temporary ones and the current database's, by name.
    pub fn functions(&self, pattern: Option<&str>) -> Result<Vec<FunctionInfo>> {
        let current = self.current_database();
        let defined = |name: &String, database| FunctionInfo {
            name: name.clone(),
            database,
            description: String::new(),
            built_in: false,
        };
        let mut all: Vec<_> = self.state.read().functions.keys().map(|name| defined(name, None)).collect();
        all.extend(
            self.engine()
                .catalog
                .read()?
                .database(&current)?
                .functions
                .keys()
                .map(|name| defined(name, Some(current.clone()))),
        );
        let names = firesteel_functions::all()
            .iter()
            .flat_map(|definition| definition.aliases.iter().chain([&definition.name]));
        all.extend(names.filter_map(|name| built_in(name)));
        let wanted = matcher(pattern);
        all.retain(|function| wanted(&function.name));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn function_info(&self, name: &Name) -> Result<FunctionInfo> {
        let called = name.join(".").to_lowercase();
        if let Some(function) = built_in(&called) {
            return Ok(function);
        }
        let Some(function) = Scope::new(self).function(&called)? else {
            bail!(Analysis, "UNRESOLVED_ROUTINE", "There is no function `{called}`.");
        };
        let mut parts = function.name.rsplit('.').map(str::to_owned);
        Ok(FunctionInfo {
            name: parts.next().unwrap_or_default(),
            database: parts.next(),
            description: String::new(),
            built_in: false,
        })
    }
}

fn built_in(name: &str) -> Option<FunctionInfo> {
    let definition = firesteel_functions::lookup(name).filter(|definition| !definition.doc.is_empty())?;
    Some(FunctionInfo { name: name.into(), database: None, description: definition.doc.into(), built_in: true })
}
