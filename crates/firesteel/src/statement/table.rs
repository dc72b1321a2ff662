//! Making and dropping tables.
//!
//! The files are written before the catalog names them and deleted after it stops, so a failure between the two can
//! leave a folder that no table names, but never a table without its data.

use firesteel_catalog::{Body, Bucketing, Columns, Storage, Table, table_exists};
use firesteel_delta::Snapshot;
use firesteel_plan::{Files, Name, PlanKind};
use firesteel_sources::format_name;
use firesteel_sql::{IfExists, Insert, TableDefinition};
use firesteel_storage::Location;
use firesteel_types::{Field, Result, bail, error, unsupported};

use super::{check_distinct, check_folder_name};
use crate::delta::{DeltaWrite, path_named};
use crate::files::format_or_default;
use crate::schema::default_of;
use crate::scope::{Found, Scope};
use crate::stored::{Stored, text_options};
use crate::{Frame, SaveMode, Session, Write};

const MOST_BUCKETS: usize = 100_000;

impl Frame {
    /// Makes a table of the rows or, as the mode says, adds them to it by name.
    pub fn save_as_table(&self, name: Name, write: Write) -> Result<()> {
        let session = &self.session;
        let name = if path_named(&name).is_some() { name } else { Scope::new(session).address(&name)?.parts() };
        let Write { format, options, partition_by, buckets, mode } = write;
        let is_delta = || format.as_deref().is_none_or(|format| format.eq_ignore_ascii_case("delta"));
        let if_exists = match (mode, session.stored(&name)) {
            (SaveMode::Append | SaveMode::Overwrite, Ok(table))
                if table.is_delta() && (mode == SaveMode::Append || is_delta()) =>
            {
                return self
                    .save_to_delta(&DeltaWrite { partition_by, ..DeltaWrite::new(table.folder, mode, options) });
            }
            (SaveMode::Append, _) if session.table_info(&name).is_ok() => {
                return session.insert(Insert { options, ..Insert::new(name, false, true, self.plan()) });
            }
            (SaveMode::Append | SaveMode::ErrorIfExists, _) => IfExists::Fail,
            (SaveMode::Overwrite, _) => IfExists::Replace,
            (SaveMode::Ignore, _) => IfExists::Ignore,
        };
        let query = Some(self.plan());
        session.create_table(TableDefinition {
            name,
            if_exists,
            format,
            options,
            partition_by,
            buckets,
            query,
            ..Default::default()
        })
    }
}

impl Session {
    pub(super) fn create_table(&self, mut table: TableDefinition) -> Result<()> {
        if let Some(path) = path_named(&table.name) {
            return self.create_delta(&Location::parse(path, &self.settings())?, &table, table.if_exists);
        }
        let (address, catalog) = (Scope::new(self).address(&table.name)?, self.catalog()?);
        check_folder_name(&address.name)?;
        let old = catalog.database(&address.database).and_then(|_| catalog.table(&address.database, &address.name))?;
        let exists = || table_exists(&address.database, &address.name);
        let old = match (old, table.if_exists) {
            (Some(_), IfExists::Ignore) => return Ok(()),
            (Some(_), IfExists::Fail) | (Some(Table { body: Body::View(_), .. }), _) => return Err(exists()),
            (old, _) => old.map(|old| self.stored_at(&address, &old)).transpose()?.flatten(),
        };
        let mut storage = self.storage_for(&mut table)?;
        let was_managed = old.as_ref().filter(|old| old.storage.location.is_none() && storage.location.is_none());
        storage.metastore.folder = was_managed.and_then(|old| old.storage.metastore.folder.clone());
        let folder = self.table_folder(&address, &storage)?;
        let is_ours = match storage.location {
            None => was_managed.is_some() || storage.format == "jdbc",
            Some(_) => table.query.is_none() || table.if_exists == IfExists::Replace,
        };
        if !is_ours && !folder.list_files()?.is_empty() {
            bail!(
                Analysis,
                "LOCATION_ALREADY_EXISTS",
                "{folder} already holds files. Remove them, or choose another place."
            );
        }
        let mut stored = Stored { address: address.clone(), columns: table.columns.clone(), storage, folder, catalog };
        let written = self.fill_new_table(&mut stored, &table, was_managed.is_some())?;
        // A Delta table's log holds its properties.
        let properties = table.properties.into_iter().filter(|_| !stored.is_delta()).collect();
        let (columns, body) = (Columns(stored.columns.clone()), Body::Files(stored.storage.clone()));
        let saved = Table { columns, comment: table.comment, properties, body };
        stored.catalog.change_table(
            &address.database,
            &address.name,
            &mut |entry| match entry.replace(saved.clone()) {
                Some(_) if old.is_none() => Err(exists()),
                _ => Ok(()),
            },
        )?;
        if stored.storage.partition_by.is_empty() || stored.has_own_columns() {
            return Ok(());
        }
        let made = self.stored(&address.parts())?;
        match written {
            Some(files) => made.register(&files, made.listed_partitions()?),
            None if table.columns.is_empty() => self.repair(&made),
            None => Ok(()),
        }
    }

    /// Settles its columns and writes its query's rows. Gives their files, if any that were there have gone.
    fn fill_new_table(
        &self,
        stored: &mut Stored,
        table: &TableDefinition,
        replaces: bool,
    ) -> Result<Option<Vec<firesteel_sources::WrittenFile>>> {
        if stored.is_delta() {
            let is_adopted = table.if_exists != IfExists::Replace && table.query.is_none();
            self.create_delta(&stored.folder, table, if is_adopted { IfExists::Ignore } else { table.if_exists })?;
            let metadata = Snapshot::latest(&stored.folder)?.metadata.clone();
            (stored.columns, stored.storage.partition_by) = (metadata.fields()?, metadata.partition_columns);
            stored.storage.options.clear();
            return Ok(None);
        }
        let query = table.query.as_ref().map(|query| self.frame(query)).transpose()?;
        self.settle_columns(stored, query.as_ref())?;
        let mut whole = text_options(&stored.storage, table.properties.iter().map(|(key, value)| (key, value)));
        whole.push(("partitionOverwriteMode".into(), "static".into()));
        match &query {
            Some(rows) if stored.storage.format == "jdbc" => {
                return stored.write(rows, SaveMode::ErrorIfExists, &whole, None).map(Some);
            }
            Some(rows) => return stored.write(rows, SaveMode::Overwrite, &whole, None).map(Some),
            None if stored.has_own_columns() => return Ok(None),
            None if replaces => stored.folder.delete_all().map(|()| self.engine().files_changed(&stored.folder))?,
            None => {}
        }
        if !stored.folder.is_flat() && !stored.folder.exists()? {
            stored.folder.create_folder()?;
        }
        Ok(replaces.then(Vec::new))
    }

    fn storage_for(&self, table: &mut TableDefinition) -> Result<Storage> {
        let mut buckets =
            table.buckets.clone().map(|it| Bucketing { columns: it.columns, sort_by: it.sort_by, count: it.count });
        if let Some(model) = &table.like {
            table.columns = self.table(model)?.fields();
            if let Ok(Stored { columns, storage, .. }) = self.stored(model) {
                (table.columns, table.partition_by, buckets) = (columns, storage.partition_by, storage.buckets);
                table.is_hive_table |= table.format.is_none() && storage.is_hive_table;
                table.format.get_or_insert(storage.format);
            }
        }
        let (settings, paths) =
            (self.settings(), table.options.extract_if(.., |(key, _)| key.eq_ignore_ascii_case("path")));
        let location = table.location.take().or(paths.last().map(|(_, path)| path));
        let location = location.map(|path| Location::parse(&path, &settings)).transpose()?;
        let (mut options, mut format) = (table.options.clone(), format_or_default(table.format.as_deref(), &settings));
        if format.eq_ignore_ascii_case("hive") {
            let named = options.extract_if(.., |(key, _)| key.eq_ignore_ascii_case("fileFormat")).last();
            (format, table.is_hive_table) = (named.map_or("textfile".into(), |(_, name)| name), true);
            options
                .iter_mut()
                .filter(|(key, _)| key.eq_ignore_ascii_case("fieldDelim"))
                .for_each(|(key, _)| *key = "field.delim".into());
        }
        let format = match (format.to_lowercase().as_str(), table.is_hive_table) {
            ("textfile", true) => firesteel_sources::HIVE_TEXT.into(),
            ("sequencefile" | "rcfile", true) => return Err(unsupported!("Hive tables that are stored as {format}")),
            ("delta" | "iceberg" | "jdbc", _) if buckets.is_some() => {
                return Err(unsupported!("buckets in a {format} table"));
            }
            ("iceberg", _) if location.is_none() => return Err(unsupported!("writing Iceberg tables")),
            ("delta" | "iceberg" | "jdbc", _) => format,
            _ => format_name(&format)?.into(),
        };
        let (partition_by, location, is_hive_table) =
            (table.partition_by.clone(), location.map(|it| it.to_string()), table.is_hive_table);
        Ok(Storage { format, options, partition_by, location, buckets, is_hive_table, ..Storage::default() })
    }

    /// Takes the columns from the query or the files if none were given, and puts the partition columns last.
    fn settle_columns(&self, table: &mut Stored, query: Option<&Frame>) -> Result<()> {
        if let Some(query) = query {
            table.columns = query.fields().iter().map(Field::with_length_limits).collect();
        } else if table.columns.is_empty() || table.has_own_columns() {
            let (format, options) = (Some(table.storage.format.clone()), table.storage.options.clone());
            let schema = Some(std::mem::take(&mut table.columns)).filter(|given| !given.is_empty());
            table.columns = self
                .frame(&PlanKind::Files(Files { format, paths: vec![table.folder.url()], schema, options }).plan())?
                .fields();
            if table.storage.partition_by.is_empty() && !table.has_own_columns() {
                table.storage.partition_by = super::partition::discover_columns(&table.folder)?;
            }
        }
        check_distinct(table.columns.iter().map(|field| &*field.name), "COLUMN_ALREADY_EXISTS")?;
        let place = |columns: &[Field], name: &str, role: &str| {
            let missing =
                || error!(Analysis, "COLUMN_NOT_DEFINED_IN_TABLE", "The {role} column `{name}` is not in the table.");
            columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)).ok_or_else(missing)
        };
        for name in &mut table.storage.partition_by {
            let column = table.columns.remove(place(&table.columns, name, "partition")?);
            *name = column.name.to_string();
            table.columns.push(column);
        }
        let own = &table.columns[..table.columns.len().saturating_sub(table.storage.partition_by.len())];
        if own.is_empty() {
            bail!(
                Analysis,
                "ALL_PARTITION_COLUMNS_NOT_ALLOWED",
                "A table needs a column that is not a partition column."
            );
        }
        if let Some(Bucketing { columns, sort_by, count }) = &mut table.storage.buckets {
            if !(1..=MOST_BUCKETS).contains(count) {
                bail!(Analysis, "INVALID_BUCKET_COUNT", "A table has from 1 to {MOST_BUCKETS} buckets, not {count}.");
            }
            columns
                .iter_mut()
                .chain(sort_by)
                .try_for_each(|name| place(own, name, "bucket").map(|at| *name = own[at].name.to_string()))?;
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
            Ok(_) if path_named(name).is_some() => {
                return Err(unsupported!("dropping a table that is named by its path"));
            }
            Ok(Found::Temporary { view, global }) => {
                self.drop_view(&view.name, global);
                return Ok(());
            }
            Ok(Found::Saved(address, table)) => (address, table),
            Err(failure) => return Err(failure),
        };
        let stored = self.stored_at(&address, &table)?;
        if is_view && stored.is_some() {
            bail!(Analysis, "WRONG_COMMAND_FOR_OBJECT_TYPE", "{address} is a table: use DROP TABLE.");
        }
        self.catalog()?.change_table(&address.database, &address.name, &mut |entry| {
            *entry = None;
            Ok(())
        })?;
        let Some(Stored { folder, storage, .. }) = stored.filter(|it| it.storage.format != "jdbc") else {
            return Ok(());
        };
        self.engine().files_changed(&folder);
        if storage.location.is_none() { folder.delete_all() } else { Ok(()) }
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
