//! The embedded, durable catalog of databases, tables, views and functions.
//!
//! It is one JSON file in the warehouse folder. A change takes a lock, reads the file, and renames a new one over it, so
//! several processes can share it and a reader never sees half of a change. Nothing is written until the first change.
//! Nothing here knows of plans, or touches a table's data.

mod entries;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use firesteel_types::{Result, bail, error};
use serde::Deserialize;

pub use entries::*;

const FORMAT_VERSION: u32 = 1;

/// Spark's readers pass over names that start with an underscore.
const FILE: &str = "_firesteel_catalog.json";
const LOCK: &str = "_firesteel_catalog.lock";

pub struct Catalog {
    warehouse: PathBuf,
}

impl Catalog {
    pub fn new(warehouse: PathBuf) -> Self {
        Self { warehouse }
    }

    pub fn warehouse(&self) -> &Path {
        &self.warehouse
    }

    pub fn read(&self) -> Result<Contents> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let file = self.warehouse.join(FILE);
        let bytes = match fs::read(&file) {
            Err(missing) if missing.kind() == ErrorKind::NotFound => return Ok(Contents::new(FORMAT_VERSION)),
            other => other?,
        };
        let damaged =
            |cause| error!(Execution, "CATALOG_UNREADABLE", "The catalog {} is damaged: {cause}.", file.display());
        let Header { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version > FORMAT_VERSION {
            bail!(Execution, "CATALOG_UNREADABLE", "A newer Firesteel wrote {}, in format {version}.", file.display());
        }
        serde_json::from_slice(&bytes).map_err(damaged)
    }

    /// Nothing is kept if the change fails.
    pub fn change<T>(&self, change: impl FnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        fs::create_dir_all(&self.warehouse)?;
        let lock = File::create(self.warehouse.join(LOCK))?;
        lock.lock()?;
        let mut contents = self.read()?;
        let outcome = change(&mut contents)?;
        let staged = self.warehouse.join(FILE).with_extension("new");
        let mut file = File::create(&staged)?;
        file.write_all(&serde_json::to_vec_pretty(&contents).map_err(std::io::Error::other)?)?;
        file.sync_data()?;
        fs::rename(staged, self.warehouse.join(FILE))?;
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_changes_all_last() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Catalog::new(folder.path().into());
        let add =
            |name: String| open().change(|contents| Ok(contents.databases.insert(name, Database::default()))).unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                scope.spawn(move || (0..10).for_each(|index| drop(add(format!("d{writer}_{index}")))));
            }
        });
        assert_eq!(open().read().unwrap().databases.len(), 41);
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), r#"{"version": 2}"#).unwrap();
        let refusal = Catalog::new(folder.path().into()).change(|_| Ok(())).unwrap_err();
        assert!(refusal.message().contains("newer"));
        assert_eq!(fs::read_to_string(folder.path().join(FILE)).unwrap(), r#"{"version": 2}"#);
    }
}
