//! The embedded catalog: one JSON document in the warehouse folder, which several processes can share.
//!
//! On local disk a change takes a lock, reads the file, and renames a new one over it. A remote store has no locks, so
//! there each change is a new numbered file, which only one writer can put. A reader never sees half of a change, and
//! nothing is written until the first.

use std::collections::BTreeMap;
use std::fs::File;

use firesteel_storage::Location;
use firesteel_types::{Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Change, DEFAULT_DATABASE, Database, Function, Table, no_database, table_exists};

const FORMAT_VERSION: u32 = 1;

/// Spark's readers pass over names that start with an underscore.
const FILE: &str = "_firesteel_catalog.json";
const LOCK: &str = "_firesteel_catalog.lock";
const REVISIONS: &str = "_firesteel_catalog";
/// A writer that is further behind than this could take an old number for a free one.
const KEPT_REVISIONS: u64 = 100;

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    databases: BTreeMap<String, Held>,
}

#[derive(Default, Serialize, Deserialize)]
struct Held {
    #[serde(flatten)]
    database: Database,
    tables: BTreeMap<String, Table>,
    functions: BTreeMap<String, Function>,
}

impl Contents {
    fn held(&mut self, name: &str) -> Result<&mut Held> {
        self.databases.get_mut(name).ok_or_else(|| no_database(name))
    }
}

pub struct Embedded {
    pub warehouse: Location,
}

impl Embedded {
    fn revision(&self, number: u64) -> Location {
        self.warehouse.join(REVISIONS).join(format!("{number:020}.json"))
    }

    /// With the number of its revision, in a remote store.
    fn load(&self) -> Result<(Contents, u64)> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let (file, number) = match self.warehouse.as_local() {
            Some(_) => (self.warehouse.join(FILE), 0),
            None => {
                let files = self.warehouse.join(REVISIONS).list()?;
                let last =
                    files.iter().filter_map(|file| file.location.name().strip_suffix(".json")?.parse().ok()).max();
                (self.revision(last.unwrap_or(0)), last.unwrap_or(0))
            }
        };
        let Some(bytes) = (if number == 0 { file.read_if_exists()? } else { Some(file.read()?) }) else {
            let database = Database { comment: Some("default database".into()), ..Database::default() };
            let databases = [(DEFAULT_DATABASE.into(), Held { database, ..Held::default() })].into();
            return Ok((Contents { version: FORMAT_VERSION, databases }, number));
        };
        let damaged = |cause| error!(Execution, "CATALOG_UNREADABLE", "The catalog {file} is damaged: {cause}.");
        let Header { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version > FORMAT_VERSION {
            bail!(Execution, "CATALOG_UNREADABLE", "A newer Firesteel wrote {file}, in format {version}.");
        }
        Ok((serde_json::from_slice(&bytes).map_err(damaged)?, number))
    }

    fn read(&self, database: &str) -> Result<Option<Held>> {
        Ok(self.load()?.0.databases.remove(database))
    }

    /// Nothing is kept if the change fails.
    fn change(&self, change: Change<Contents>) -> Result<()> {
        let mut changed = || {
            let (mut contents, number) = self.load()?;
            change(&mut contents)?;
            Ok::<_, firesteel_types::Error>((
                serde_json::to_vec_pretty(&contents).map_err(std::io::Error::other)?,
                number + 1,
            ))
        };
        if let Some(folder) = self.warehouse.as_local() {
            self.warehouse.create_folder()?;
            let lock = File::create(folder.join(LOCK))?;
            lock.lock()?;
            return self.warehouse.join(FILE).put(changed()?.0);
        }
        loop {
            let (bytes, number) = changed()?;
            if self.revision(number).put_if_absent(bytes)? {
                number.checked_sub(KEPT_REVISIONS).into_iter().for_each(|old| _ = self.revision(old).delete());
                return Ok(());
            }
        }
    }
}

impl Catalog for Embedded {
    fn databases(&self) -> Result<Vec<String>> {
        Ok(self.load()?.0.databases.into_keys().collect())
    }

    fn find_database(&self, name: &str) -> Result<Option<Database>> {
        Ok(self.read(name)?.map(|held| held.database))
    }

    fn change_database(&self, name: &str, change: Change<Option<Database>>) -> Result<()> {
        self.change(&mut |contents| {
            let held = contents.databases.remove(name);
            let mut entry = held.as_ref().map(|held| held.database.clone());
            change(&mut entry)?;
            contents
                .databases
                .extend(entry.map(|database| (name.into(), Held { database, ..held.unwrap_or_default() })));
            Ok(())
        })
    }

    fn tables(&self, database: &str) -> Result<BTreeMap<String, Table>> {
        Ok(self.read(database)?.ok_or_else(|| no_database(database))?.tables)
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Table>> {
        Ok(self.read(database)?.and_then(|mut held| held.tables.remove(name)))
    }

    fn change_table(&self, database: &str, name: &str, change: Change<Option<Table>>) -> Result<()> {
        self.change(&mut |contents| {
            let tables = &mut contents.held(database)?.tables;
            let mut entry = tables.remove(name);
            change(&mut entry).map(|()| tables.extend(entry.map(|table| (name.into(), table))))
        })
    }

    fn rename_table(&self, database: &str, from: &str, to: &str, move_files: &dyn Fn() -> Result<()>) -> Result<()> {
        self.change(&mut |contents| {
            let tables = &mut contents.held(database)?.tables;
            if tables.contains_key(to) {
                return Err(table_exists(database, to));
            }
            let Some(table) = tables.remove(from) else { return Ok(()) };
            move_files().map(|()| _ = tables.insert(to.into(), table))
        })
    }

    fn functions(&self, database: &str) -> Result<BTreeMap<String, Function>> {
        Ok(self.read(database)?.unwrap_or_default().functions)
    }

    fn change_functions(&self, database: &str, change: Change<BTreeMap<String, Function>>) -> Result<()> {
        self.change(&mut |contents| change(&mut contents.held(database)?.functions))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn add(folder: &tempfile::TempDir, name: &str) -> Result<()> {
        let catalog = Embedded { warehouse: Location::local(folder)? };
        catalog.change_database(name, &mut |entry| {
            *entry = Some(Database::default());
            Ok(())
        })
    }

    #[test]
    fn concurrent_changes_all_last() {
        let folder = &tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                scope.spawn(move || (0..10).for_each(|index| add(folder, &format!("d{writer}_{index}")).unwrap()));
            }
        });
        assert_eq!(Embedded { warehouse: Location::local(folder).unwrap() }.databases().unwrap().len(), 41);
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), r#"{"version": 2}"#).unwrap();
        assert!(add(&folder, "d").unwrap_err().message().contains("newer"));
        assert_eq!(fs::read_to_string(folder.path().join(FILE)).unwrap(), r#"{"version": 2}"#);
    }
}
