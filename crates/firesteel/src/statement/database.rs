//! Making, changing and dropping databases.

use firesteel_catalog::{DEFAULT_DATABASE, Database, no_database};
use firesteel_plan::{Name, Options};
use firesteel_sql::IfExists;
use firesteel_storage::Location;
use firesteel_types::{Result, bail};

use super::check_folder_name;
use crate::listing::database_key;
use crate::{GLOBAL_VIEWS, Session};

impl Session {
    pub(super) fn create_database(
        &self,
        name: &Name,
        if_exists: IfExists,
        location: Option<String>,
        comment: Option<String>,
        properties: Options,
    ) -> Result<()> {
        let key = database_key(name);
        check_folder_name(&key)?;
        let location = location.map(|path| Location::parse(&path, &self.settings())).transpose()?;
        let database = Database {
            comment,
            location: location.map(|it| it.to_string()),
            properties: properties.into_iter().collect(),
        };
        let catalog = self.catalog()?;
        catalog.change_database(&key, &mut |entry| {
            if entry.is_none() && key != GLOBAL_VIEWS {
                *entry = Some(database.clone());
            } else if if_exists == IfExists::Fail {
                bail!(Analysis, "SCHEMA_ALREADY_EXISTS", "The schema `{key}` already exists.");
            }
            Ok(())
        })?;
        catalog.find_database(&key)?.map_or(Ok(()), |made| self.database_folder(&key, &made)?.create_folder())
    }

    /// The property `comment` is its comment.
    pub(super) fn alter_database(&self, name: &Name, properties: Options) -> Result<()> {
        let key = database_key(name);
        self.catalog()?.change_database(&key, &mut |entry| {
            let database = entry.as_mut().ok_or_else(|| no_database(&key))?;
            database.properties.extend(properties.clone());
            database.comment = database.properties.remove("comment").or(database.comment.take());
            Ok(())
        })
    }

    /// Only its managed tables' files are deleted: its folder goes if nothing else is in it.
    pub(super) fn drop_database(&self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        let (key, catalog) = (database_key(name), self.catalog()?);
        let Some(database) = catalog.find_database(&key)? else {
            return if if_exists { Ok(()) } else { Err(no_database(&key)) };
        };
        let tables = catalog.tables(&key)?;
        if key == DEFAULT_DATABASE {
            bail!(Analysis, "UNSUPPORTED_FEATURE.DROP_DATABASE", "The default database cannot be dropped.");
        } else if !cascade && (!tables.is_empty() || !catalog.functions(&key)?.is_empty()) {
            bail!(Analysis, "SCHEMA_NOT_EMPTY", "The schema `{key}` is not empty. Use CASCADE to drop what it holds.");
        }
        tables.keys().try_for_each(|table| self.drop_table(&vec![key.clone(), table.clone()], false, true))?;
        catalog.change_database(&key, &mut |entry| {
            *entry = None;
            Ok(())
        })?;
        self.database_folder(&key, &database)?.delete_if_empty();
        Ok(())
    }
}
