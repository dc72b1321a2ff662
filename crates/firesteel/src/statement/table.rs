//! Making and dropping tables.
//!
//! The files are written before the catalog names them and deleted after it stops, so a failure between the two can
//! leave a folder that no table names, but never a table without its data.

use std::path::PathBuf;

use firesteel_catalog::{Body, Columns, Storage, Table};
use firesteel_plan::{Files, Name, PlanKind};
use firesteel_sources::{format_name, local_path};
use firesteel_sql::{IfExists, Insert, TableDefinition};
use firesteel_types::{Field, Result, bail, error};

use super::{check_distinct, check_folder_name};
use crate::files::format_or_default;
use crate::schema::default_of;
use crate::scope::{Address, Found, Scope};
use crate::{Frame, SaveMode, Session, Write};

/// A table that has files, as opposed to a view.
pub(super) struct Stored {
    pub address: Address,
    pub columns: Vec<Field>,
    pub storage: Storage,
    pub folder: PathBuf,
}

impl Stored {
    pub fn write(&self, rows: &Frame, mode: SaveMode) -> Result<()> {
        let Storage { format, options, partition_by, .. } = self.storage.clone();
        rows.save(Some(&self.folder.to_string_lossy()), &Write { format: Some(format), options, partition_by, mode })
    }
}

impl Frame {
    /// Makes a table of the rows or, as the mode says, adds them to it by name.
    pub fn save_as_table(&self, name: Name, write: Write) -> Result<()> {
        let name = Scope::new(&self.session).address(&name)?.parts();
        let if_exists = match write.mode {
            SaveMode::Append if self.session.table_info(&name).is_ok() => {
                return self.session.insert(Insert::new(name, false, true, self.plan()));
            }
            SaveMode::Append | SaveMode::ErrorIfExists => IfExists::Fail,
            SaveMode::Overwrite => IfExists::Replace,
            SaveMode::Ignore => IfExists::Ignore,
        };
        let Write { format, options, partition_by, .. } = write;
        let query = Some(self.plan());
        self.session.create_table(TableDefinition {
            name,
            if_exists,
            format,
            options,
            partition_by,
            query,
            ..Default::default()
        })
    }
}

impl Session {
    pub(super) fn stored(&self, name: &Name) -> Result<Stored> {
        match Scope::new(self).require(name)? {
            Found::Saved(address, table) if let Body::Files(storage) = table.body.clone() => Ok(Stored {
                folder: self.table_folder(&address, &storage)?,
                address,
                columns: table.columns.0,
                storage,
            }),
            _ => bail!(
                Analysis,
                "EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE",
                "`{}` is a view, and this needs a table.",
                name.join(".")
            ),
        }
    }

    pub(super) fn create_table(&self, mut table: TableDefinition) -> Result<()> {
        let address = Scope::new(self).address(&table.name)?;
        check_folder_name(&address.name)?;
        let old = self.engine().catalog.read()?.database(&address.database)?.tables.remove(&address.name);
        let exists = || error!(Analysis, "TABLE_OR_VIEW_ALREADY_EXISTS", "The table or view {address} already exists.");
        match (&old, table.if_exists) {
            (Some(_), IfExists::Ignore) => return Ok(()),
            (Some(_), IfExists::Fail) | (Some(Table { body: Body::View(_), .. }), _) => return Err(exists()),
            _ => {}
        }
        let storage = self.storage_for(&mut table)?;
        let folder = self.table_folder(&address, &storage)?;
        let was_managed = matches!(old, Some(Table { body: Body::Files(Storage { location: None, .. }), .. }));
        let is_ours = if storage.location.is_none() {
            was_managed
        } else {
            table.query.is_none() || table.if_exists == IfExists::Replace
        };
        if !is_ours && folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            bail!(
                Analysis,
                "LOCATION_ALREADY_EXISTS",
                "{} already holds files. Remove them, or choose another place.",
                folder.display()
            );
        }
        let query = table.query.as_ref().map(|query| self.frame(query)).transpose()?;
        let mut stored = Stored { address: address.clone(), columns: table.columns, storage, folder };
        self.settle_columns(&mut stored, query.as_ref())?;
        match &query {
            Some(rows) => stored.write(rows, SaveMode::Overwrite)?,
            None if was_managed && stored.storage.location.is_none() => self.truncate(&address.parts(), &Vec::new())?,
            None if stored.folder.exists() => {}
            None => std::fs::create_dir_all(&stored.folder)?,
        }
        let (columns, properties) = (Columns(stored.columns), table.properties.into_iter().collect());
        let saved = Table { columns, comment: table.comment, properties, body: Body::Files(stored.storage) };
        self.engine().catalog.change(|contents| {
            match contents.database(&address.database)?.tables.insert(address.name.clone(), saved) {
                Some(_) if old.is_none() => Err(exists()),
                _ => Ok(()),
            }
        })
    }

    fn storage_for(&self, table: &mut TableDefinition) -> Result<Storage> {
        if let Some(model) = &table.like {
            table.columns = self.table(model)?.fields();
            if let Ok(Stored { columns, storage, .. }) = self.stored(model) {
                (table.columns, table.partition_by) = (columns, storage.partition_by);
                table.format.get_or_insert(storage.format);
            }
        }
        let (mut paths, options): (Vec<_>, _) =
            table.options.drain(..).partition(|(key, _)| key.eq_ignore_ascii_case("path"));
        let location =
            table.location.take().or(paths.pop().map(|(_, path)| path)).map(|path| local_path(&path)).transpose()?;
        let format = format_name(&format_or_default(table.format.as_deref(), &self.settings()))?.into();
        Ok(Storage {
            format,
            options,
            partition_by: table.partition_by.clone(),
            location: location.map(|path| path.display().to_string()),
        })
    }

    /// Takes the columns from the query or the files if none were given, and puts the partition columns last.
    fn settle_columns(&self, table: &mut Stored, query: Option<&Frame>) -> Result<()> {
        if let Some(query) = query {
            table.columns = query.fields();
        } else if table.columns.is_empty() {
            let (format, options) = (Some(table.storage.format.clone()), table.storage.options.clone());
            let files = Files { format, paths: vec![table.folder.display().to_string()], schema: None, options };
            table.columns = self.frame(&PlanKind::Files(files).plan())?.fields();
            if table.storage.partition_by.is_empty() {
                table.storage.partition_by = super::partition::discover_columns(&table.folder)?;
            }
        }
        check_distinct(table.columns.iter().map(|field| &*field.name), "COLUMN_ALREADY_EXISTS")?;
        for name in &mut table.storage.partition_by {
            let missing = || {
                error!(Analysis, "COLUMN_NOT_DEFINED_IN_TABLE", "The partition column `{name}` is not in the table.")
            };
            let column = table
                .columns
                .remove(table.columns.iter().position(|it| it.name.eq_ignore_ascii_case(name)).ok_or_else(missing)?);
            *name = column.name.to_string();
            table.columns.push(column);
        }
        if table.columns.len() == table.storage.partition_by.len() {
            bail!(
                Analysis,
                "ALL_PARTITION_COLUMNS_NOT_ALLOWED",
                "A table needs a column that is not a partition column."
            );
        }
        for column in &mut table.columns {
            (column.nullable, column.data_type) = (true, column.data_type.as_nullable());
            self.check_default(column)?;
        }
        Ok(())
    }

    pub(super) fn check_default(&self, column: &Field) -> Result<()> {
        let Some(default) = default_of(column, &self.settings())? else { return Ok(()) };
        self.evaluate(&default.cast(column.data_type.without_length_limits())).map(drop)
    }

    /// `DROP TABLE` takes a view too. An external table's files stay.
    pub(super) fn drop_table(&self, name: &Name, is_view: bool, if_exists: bool) -> Result<()> {
        let (address, table) = match Scope::new(self).require(name) {
            Err(missing) if if_exists && missing.condition() == "TABLE_OR_VIEW_NOT_FOUND" => return Ok(()),
            Ok(Found::Temporary { view, global }) => {
                self.drop_view(&view.name, global);
                return Ok(());
            }
            Ok(Found::Saved(address, table)) => (address, table),
            Err(failure) => return Err(failure),
        };
        let folder = match &table.body {
            Body::Files(_) if is_view => {
                bail!(Analysis, "WRONG_COMMAND_FOR_OBJECT_TYPE", "{address} is a table: use DROP TABLE.")
            }
            Body::Files(storage) => Some((self.table_folder(&address, storage)?, storage.location.is_none())),
            Body::View(_) => None,
        };
        self.engine()
            .catalog
            .change(|contents| Ok(contents.database(&address.database)?.tables.remove(&address.name)))?;
        let Some((folder, is_managed)) = folder else { return Ok(()) };
        self.engine().files_changed(&folder);
        Ok(if is_managed && folder.exists() { std::fs::remove_dir_all(folder) } else { Ok(()) }?)
    }

    /// Files are listed for each query, so only cached data can be out of date.
    pub(super) fn refresh(&self, name: &Name) -> Result<()> {
        let was_cached = self.table(name)?.storage_level();
        if let Ok(table) = self.stored(name) {
            self.engine().files_changed(&table.folder);
        }
        was_cached.map_or(Ok(()), |level| self.persist_table(name, level).map(drop))
    }
}
