//! Durable databases, tables, views and functions: what any catalog does, and the embedded one.
//!
//! Every name is in lower case. Nothing here knows of plans, or touches a table's data.

mod embedded;
mod entries;

use std::collections::BTreeMap;

use firesteel_types::{Error, Result, error};

pub use embedded::Embedded;
pub use entries::*;

/// Edits an entry in place. It may be called again, if someone else changed the catalog meanwhile.
pub type Change<'a, T> = &'a mut dyn FnMut(&mut T) -> Result<()>;

pub trait Catalog: Send + Sync {
    fn databases(&self) -> Result<Vec<String>>;

    fn find_database(&self, name: &str) -> Result<Option<Database>>;

    /// An entry that is taken away is dropped, and one that is put in is made.
    fn change_database(&self, name: &str, change: Change<Option<Database>>) -> Result<()>;

    /// With the views.
    fn tables(&self, database: &str) -> Result<BTreeMap<String, Table>>;

    /// Nothing also if there is no such database.
    fn table(&self, database: &str, name: &str) -> Result<Option<Table>>;

    fn change_table(&self, database: &str, name: &str, change: Change<Option<Table>>) -> Result<()>;

    /// `move_files` moves a managed table's folder, and is not called by a catalog that does so itself.
    fn rename_table(&self, database: &str, from: &str, to: &str, move_files: &dyn Fn() -> Result<()>) -> Result<()>;

    /// None if there is no such database.
    fn functions(&self, database: &str) -> Result<BTreeMap<String, Function>>;

    fn change_functions(&self, database: &str, change: Change<BTreeMap<String, Function>>) -> Result<()>;

    /// Only of a table whose partitions the catalog lists.
    fn partitions(&self, _database: &str, _table: &str) -> Result<Vec<Partition>> {
        Ok(Vec::new())
    }

    /// Drops some, and then adds those that are not there.
    fn change_partitions(
        &self,
        _database: &str,
        _table: &str,
        _dropped: &[Partition],
        _added: &[Partition],
    ) -> Result<()> {
        Ok(())
    }

    fn database(&self, name: &str) -> Result<Database> {
        self.find_database(name)?.ok_or_else(|| no_database(name))
    }
}

pub fn no_database(name: &str) -> Error {
    error!(Analysis, "SCHEMA_NOT_FOUND", "The schema `spark_catalog`.`{name}` cannot be found.")
}

pub fn table_exists(database: &str, name: &str) -> Error {
    error!(
        Analysis,
        "TABLE_OR_VIEW_ALREADY_EXISTS", "The table or view `spark_catalog`.`{database}`.`{name}` already exists."
    )
}
