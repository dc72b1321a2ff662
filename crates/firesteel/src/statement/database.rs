//! Making, changing and dropping databases.

use firesteel_catalog::{DEFAULT_DATABASE, Database};
use firesteel_plan::{Name, Options};
use firesteel_sql::IfExists;
use firesteel_types::{Result, bail};

use super::check_folder_name;
use crate::listing::database_key;
use crate::{GLOBAL_VIEWS, Session};
use firesteel_sources::local_path;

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
        let location = location.map(|path| local_path(&path)).transpose()?.map(|path| path.display().to_string());
        let database =
            Database { comment, location, properties: properties.into_iter().collect(), ..Database::default() };
        self.engine().catalog.change(|contents| {
            if !contents.databases.contains_key(&key) && key != GLOBAL_VIEWS {
                std::fs::create_dir_all(self.database_folder(&key, &database)?)?;
                contents.databases.insert(key, database);
            } else if if_exists == IfExists::Fail {
                bail!(Analysis, "SCHEMA_ALREADY_EXISTS", "The schema `{key}` already exists.");
            }
            Ok(())
        })
    }

    pub(super) fn alter_database(&self, name: &Name, properties: Options) -> Result<()> {
        self.engine()
            .catalog
            .change(|contents| contents.database(&database_key(name)).map(|it| it.properties.extend(properties)))
    }

    /// Only its managed tables' files are deleted: its folder goes if nothing else is in it.
    pub(super) fn drop_database(&self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        let key = database_key(name);
        let database = match self.engine().catalog.read()?.database(&key) {
            Err(_) if if_exists => return Ok(()),
            found => found?.clone(),
        };
        if key == DEFAULT_DATABASE {
            bail!(Analysis, "UNSUPPORTED_FEATURE.DROP_DATABASE", "The default database cannot be dropped.");
        } else if !cascade && (!database.tables.is_empty() || !database.functions.is_empty()) {
            bail!(Analysis, "SCHEMA_NOT_EMPTY", "The schema `{key}` is not empty. Use CASCADE to drop what it holds.");
        }
        database.tables.keys().try_for_each(|table| self.drop_table(&vec![key.clone(), table.clone()], false, true))?;
        self.engine().catalog.change(|contents| Ok(contents.databases.remove(&key)))?;
        std::fs::remove_dir(self.database_folder(&key, &database)?).ok();
        Ok(())
    }
}
