//! Runs statements. A command's result is a frame of rows at hand, which most often has no columns.

mod alter;
pub(crate) mod collation;
mod database;
mod defaults;
mod describe;
mod function;
mod insert;
mod inspect;
mod partition;
mod script;
mod session;
mod table;
mod variable;
mod view;

use std::collections::HashSet;

use firesteel_catalog::{Properties, SavedText};
use firesteel_plan::Name;
use firesteel_sql::{IfExists, Statement, ViewDefinition, ViewScope};
use firesteel_types::{DataType, Field, Result, Value, bail, unsupported};

use crate::{Frame, SaveMode, Session, StorageLevel, Write, contain_panic};

impl Session {
    pub fn run(&self, statement: Statement) -> Result<Frame> {
        contain_panic(|| match statement {
            Statement::Query(plan) => self.frame(&plan),
            Statement::Explain { extended, statement } => self.explain(*statement, extended),
            Statement::ExplainAnalyze(query) => self.strings(&["plan"], [vec![Some(self.frame(&query)?.profile()?)]]),
            Statement::Script(script, parameters) => self.script(&script, &parameters),
            Statement::Session(command) => self.session_command(command),
            Statement::ChangeRows(change) => self.change_rows(*change),
            Statement::Upkeep { table, task } => self.keep_up(&table, &task),
            Statement::Inspect(inspection) => self.inspect(inspection),
            command => self.effect(command).and_then(|()| self.nothing()),
        })
    }

    fn effect(&self, command: Statement) -> Result<()> {
        match command {
            Statement::CreateDatabase { name, if_exists, location, comment, properties } => {
                self.create_database(&name, if_exists, location, comment, properties)
            }
            Statement::AlterDatabase { name, properties } => self.alter_database(&name, properties),
            Statement::DropDatabase { name, if_exists, cascade } => self.drop_database(&name, if_exists, cascade),
            Statement::CreateTable(table) => self.create_table(*table),
            Statement::CreateView(view) => self.create_view(*view),
            Statement::Alter { name, change } => self.alter(&name, change),
            Statement::Drop { name, is_view, if_exists } => self.drop_table(&name, is_view, if_exists),
            Statement::Truncate { name, partition } => self.truncate(&name, &partition),
            Statement::Insert(insert) => self.insert(insert),
            Statement::Inserts(inserts) => inserts.into_iter().try_for_each(|insert| self.effect(insert)),
            Statement::InsertDirectory { path, format, options, query } => {
                let write = Write { format: Some(format), options, mode: SaveMode::Overwrite, ..Write::default() };
                self.frame(&query)?.save(Some(&path), &write)
            }
            Statement::Cache { name, lazy, level, query } => {
                if let Some(query) = query {
                    self.create_view(ViewDefinition::temporary(
                        name.clone(),
                        ViewScope::Session,
                        IfExists::Fail,
                        query,
                    ))?;
                }
                self.cache_table(&name, lazy, level.map(|level| level.parse()).transpose()?.unwrap_or_default())
            }
            Statement::Uncache { name, if_exists: true } if self.table_info(&name).is_err() => Ok(()),
            Statement::Uncache { name, .. } => self.table(&name).map(|frame| frame.unpersist()),
            Statement::ClearCache => {
                self.engine().cache.clear();
                Ok(())
            }
            Statement::Repair(name) => self.repair(&self.stored(&name)?).and_then(|()| self.refresh(&name)),
            Statement::Refresh(name) => self.refresh(&name),
            Statement::RefreshPath(path) => firesteel_storage::Location::parse(&path, &self.settings())
                .map(|path| self.engine().files_changed(&path)),
            Statement::CreateFunction(function) => self.create_function(*function),
            Statement::DropFunction { name, temporary, if_exists } => self.drop_function(&name, temporary, if_exists),
            answered => self.run(answered).map(drop),
        }
    }

    fn explain(&self, statement: Statement, extended: bool) -> Result<Frame> {
        let query = match statement {
            Statement::Query(query) | Statement::InsertDirectory { query, .. } => Some(query),
            Statement::Insert(insert) => Some(insert.query),
            Statement::CreateTable(table) => table.query,
            Statement::CreateView(view) => Some(view.query),
            _ => None,
        };
        let query = query.ok_or_else(|| unsupported!("EXPLAIN of a command that has no query"))?;
        self.strings(&["plan"], [vec![Some(self.frame(&query)?.explain(extended)?)]])
    }

    fn cache_table(&self, name: &Name, lazy: bool, level: StorageLevel) -> Result<()> {
        let frame = self.persist_table(name, level)?;
        if lazy { Ok(()) } else { frame.fill() }
    }

    fn nothing(&self) -> Result<Frame> {
        self.rows(Vec::new(), &[])
    }

    fn strings(&self, names: &[&str], rows: impl IntoIterator<Item = Vec<Option<String>>>) -> Result<Frame> {
        let value = |cell: Option<String>| cell.map_or(Value::Null, |text| Value::String(text.into()));
        let rows: Vec<Vec<Value>> = rows.into_iter().map(|row| row.into_iter().map(value).collect()).collect();
        let field = |(index, name): (usize, &&str)| {
            Field::new(*name, DataType::String, rows.iter().any(|row| row[index].is_null()))
        };
        self.rows(names.iter().enumerate().map(field).collect(), &rows)
    }

    /// Only the engine's own settings are kept, since others may be secrets.
    fn saved_text(&self, text: String) -> SavedText {
        let current = self.settings();
        let mut settings: Properties = current.explicit().clone();
        settings.retain(|key, _| firesteel_types::Settings::is_known(key));
        settings.insert("spark.sql.session.timeZone".into(), current.zone.name().into());
        SavedText { text, database: self.current_database(), settings }
    }
}

/// Refuses two names that differ at most in case.
pub(crate) fn check_distinct<'a>(names: impl IntoIterator<Item = &'a str>, condition: &'static str) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => bail!(Analysis, condition, "The name `{name}` is given twice."),
        None => Ok(()),
    }
}

/// Such a name becomes a folder's, so it must not be able to lead anywhere else.
fn check_folder_name(name: &str) -> Result<()> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        bail!(Analysis, "INVALID_SCHEMA_OR_RELATION_NAME", "`{name}` may hold only letters, digits and underscores.");
    }
    Ok(())
}
