//! What a session can see: its databases, tables and functions, described.

use firesteel_analyzer::Environment;
use firesteel_catalog::{Body, DEFAULT_DATABASE, Database, Storage};
use firesteel_plan::Name;
use firesteel_storage::Location;
use firesteel_types::{Result, bail};
use itertools::Itertools;

use crate::scope::{Address, Found, Scope};
use crate::{CATALOG, GLOBAL_VIEWS, Session};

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
    pub bucket_by: Vec<String>,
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
                return Self {
                    name,
                    database,
                    kind: TableKind::Temporary,
                    comment,
                    partition_by: Vec::new(),
                    bucket_by: Vec::new(),
                };
            }
            Found::Saved(address, table) => (address, table),
        };
        let buckets = if let Body::Files(storage) = &table.body { storage.buckets.clone() } else { None };
        let bucket_by = buckets.map(|buckets| buckets.columns).unwrap_or_default();
        let (kind, partition_by) = match table.body {
            Body::View(_) => (TableKind::View, Vec::new()),
            Body::Files(Storage { location: None, partition_by, .. }) => (TableKind::Managed, partition_by),
            Body::Files(storage) => (TableKind::External, storage.partition_by),
        };
        Self {
            name: address.name,
            database: Some(address.database),
            kind,
            comment: table.comment,
            partition_by,
            bucket_by,
        }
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
    pub(crate) fn database_folder(&self, name: &str, database: &Database) -> Result<Location> {
        match &database.location {
            Some(location) => Location::saved(location, &self.settings()),
            None if name == DEFAULT_DATABASE => self.warehouse(),
            None => Ok(self.warehouse()?.join(format!("{name}.db"))),
        }
    }

    pub(crate) fn table_folder(&self, address: &Address, storage: &Storage) -> Result<Location> {
        match storage.location.as_ref().or(storage.metastore.folder.as_ref()) {
            Some(location) => Location::saved(location, &self.settings()),
            None => Ok(self
                .database_folder(&address.database, &self.catalog()?.database(&address.database)?)?
                .join(&address.name)),
        }
    }

    pub fn databases(&self, pattern: Option<&str>) -> Result<Vec<DatabaseInfo>> {
        let (all, wanted) = (self.catalog()?.databases()?, matcher(pattern));
        all.into_iter().filter(|name| wanted(name)).sorted().map(|name| self.database_info(&vec![name])).collect()
    }

    pub fn database_info(&self, name: &Name) -> Result<DatabaseInfo> {
        let name = database_key(name);
        let database = self.catalog()?.database(&name)?;
        let location = self.database_folder(&name, &database)?.url();
        Ok(DatabaseInfo { name, comment: database.comment.unwrap_or_default(), location })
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
            let tables = self.catalog()?.tables(&database)?;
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
        all.extend(self.state.read().python.functions.keys().map(|name| defined(name, None)));
        all.extend(self.catalog()?.functions(&current)?.keys().map(|name| defined(name, Some(current.clone()))));
        let names = firesteel_functions::all()
            .iter()
            .flat_map(|definition| definition.aliases.iter().chain([&definition.name]));
        all.extend(names.chain(firesteel_analyzer::SPECIAL_FUNCTIONS).filter_map(|name| built_in(name)));
        let wanted = matcher(pattern);
        all.retain(|function| wanted(&function.name));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn function_info(&self, name: &Name) -> Result<FunctionInfo> {
        let called = name.join(".").to_lowercase();
        if self.state.read().python.functions.contains_key(&called) {
            return Ok(FunctionInfo { name: called, database: None, description: String::new(), built_in: false });
        } else if let Some(function) = built_in(&called) {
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
    let doc = firesteel_functions::lookup(name).map(|definition| definition.doc).filter(|doc| !doc.is_empty());
    let doc = doc.or(firesteel_analyzer::SPECIAL_FUNCTIONS.contains(&name).then_some("A part of the language."))?;
    Some(FunctionInfo { name: name.into(), database: None, description: doc.into(), built_in: true })
}
