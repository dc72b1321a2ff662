//! A table that holds rows, as opposed to a view: how it is found, read and written, whatever its format.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use firesteel_analyzer::Relation;
use firesteel_catalog::{Body, Catalog, Embedded, Partition, Storage, Table};
use firesteel_logical::Source;
use firesteel_operators::Runtime;
use firesteel_optimizer::Caches;
use firesteel_plan::{Expr, Files, Name, Options, PlanKind};
use firesteel_sources::{Buckets, FileSet, HIVE_TEXT, Open, Save, TableFile, WrittenFile, in_parallel, list_files};
use firesteel_sources::{parse_partition_folder, partition_value};
use firesteel_storage::Location;
use firesteel_types::{Field, Result, Settings, Value, bail, unsupported};
use itertools::Itertools;

use crate::delta::DeltaWrite;
use crate::files::refuse_time_travel;
use crate::scope::{Address, Found, Scope};
use crate::{Frame, SaveMode, Session};

const LISTING_THREADS: usize = 16;

#[derive(Clone)]
pub(crate) struct Stored {
    pub address: Address,
    pub columns: Vec<Field>,
    pub storage: Storage,
    pub folder: Location,
    pub catalog: Arc<dyn Catalog>,
}

/// Those of a table's properties that say how Hive's text is read.
pub(crate) fn text_options<'a>(
    storage: &Storage,
    properties: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Options {
    let of_text = |key: &str| {
        storage.format == HIVE_TEXT && ["skip.", "serialization.", "timestamp."].iter().any(|it| key.starts_with(it))
    };
    properties.into_iter().filter(|(key, _)| of_text(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Session {
    /// The one that this session's settings choose, with this session's credentials.
    pub(crate) fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(match firesteel_hive::configured(&self.settings())? {
            Some(metastore) => Arc::new(metastore),
            None => Arc::new(Embedded { warehouse: self.warehouse()? }),
        })
    }

    pub(crate) fn warehouse(&self) -> Result<Location> {
        Location::saved(&self.engine().warehouse, &self.settings())
    }

    pub(crate) fn stored(&self, name: &Name) -> Result<Stored> {
        match Scope::new(self).require(name)? {
            Found::Saved(address, table) if let Some(stored) = self.stored_at(&address, &table)? => Ok(stored),
            _ => bail!(
                Analysis,
                "EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE",
                "`{}` is a view, and this needs a table.",
                name.join(".")
            ),
        }
    }

    /// Nothing for a view.
    pub(crate) fn stored_at(&self, address: &Address, table: &Table) -> Result<Option<Stored>> {
        let Body::Files(storage) = &table.body else { return Ok(None) };
        self.stored_as(address, table, storage).map(Some)
    }

    pub(crate) fn stored_as(&self, address: &Address, table: &Table, storage: &Storage) -> Result<Stored> {
        let (folder, catalog) = (self.table_folder(address, storage)?, self.catalog()?);
        let storage = Storage {
            options: [&storage.options[..], &text_options(storage, &table.properties)].concat(),
            ..storage.clone()
        };
        Ok(Stored { address: address.clone(), columns: table.columns.0.clone(), storage, folder, catalog })
    }

    pub(crate) fn read_table(&self, table: Stored, given: &Options, settings: &Arc<Settings>) -> Result<Relation> {
        let (options, format) = ([given.as_slice(), &table.storage.options].concat(), &table.storage.format);
        table.storage.metastore.unreadable.iter().try_for_each(|what| Err(unsupported!("{what}")))?;
        if table.has_own_columns() {
            let paths = Vec::from_iter((format != "jdbc").then(|| table.folder.url()));
            return self.open_files(&Files { format: Some(format.clone()), paths, schema: None, options }, settings);
        }
        refuse_time_travel(given)?;
        let (settings, engine) = (settings.clone(), self.engine());
        let reading = (&table.folder, &table.columns, format, &options, settings.zone.name(), settings.case_sensitive);
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(reading);
        // As in Spark, a cached table keeps its rows until it is refreshed, whatever others do to its files.
        let known = if engine.cache.is_empty() { Vec::new() } else { engine.table_scans.live(key) };
        if let Some(cached) =
            known.into_iter().map(Relation::scan).find(|it| self.frame_of(it.clone()).storage_level().is_some())
        {
            return Ok(cached);
        }
        let open = move |runtime: &Runtime| table.source(&options, &settings, runtime);
        engine.table_scans.open(Some(key), &engine.runtime, open).map(Relation::scan)
    }
}

impl Stored {
    /// Whether it is more than a folder of files, and knows its columns without the catalog.
    pub fn has_own_columns(&self) -> bool {
        ["delta", "iceberg", "jdbc"].contains(&self.storage.format.as_str())
    }

    pub fn is_delta(&self) -> bool {
        self.storage.format == "delta"
    }

    /// In their order.
    pub fn keys(&self) -> Vec<&Field> {
        let column = |name: &String| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        self.storage.partition_by.iter().filter_map(column).collect()
    }

    fn source(&self, options: &Options, settings: &Settings, runtime: &Runtime) -> Result<Arc<dyn Source>> {
        let request = Open {
            format: self.storage.format.clone(),
            paths: vec![self.folder.url()],
            options: options.clone(),
            schema: Some(self.columns.clone()),
            is_table: true,
            buckets: self.storage.buckets.as_ref().map(|it| Buckets { columns: it.columns.clone(), count: it.count }),
        };
        if !self.storage.metastore.lists_partitions {
            return firesteel_sources::open(&request, settings, runtime);
        }
        let files_under = |folder: &Location| {
            let options = [options.as_slice(), &[("recursiveFileLookup".into(), "true".into())]].concat();
            list_files(&Open { paths: vec![folder.url()], options, ..request.clone() }, settings)
        };
        let listed = self.catalog.partitions(&self.address.database, &self.address.name)?;
        let inside = files_under(&self.folder)?
            .into_iter()
            .into_group_map_by(|file| file.location.path().parent().map(ToOwned::to_owned));
        let files_of = |partition: &Partition| {
            let folder = Location::saved(&partition.location, settings)?;
            let value = |(text, key): (&Option<String>, &Field)| {
                text.as_ref().map_or(Ok(Value::Null), |text| partition_value(text, key, settings))
            };
            let values: Vec<Value> = partition.values.iter().zip(self.keys()).map(value).try_collect()?;
            let files = match inside.get(&Some(folder.path().into())).filter(|_| self.folder.contains(&folder)) {
                Some(files) => files.clone(),
                None => files_under(&folder)?,
            };
            Ok(files.into_iter().map(|file| TableFile::new(file, values.clone())).collect_vec())
        };
        let fields = self.columns.iter().map(Field::without_length_limits).collect_vec();
        let set = FileSet {
            files: in_parallel(&listed, LISTING_THREADS, files_of)?.concat(),
            stored: fields[..fields.len() - self.storage.partition_by.len()].to_vec(),
            roots: vec![self.folder.clone()],
            format: request.format.clone(),
            options: options.clone(),
            buckets: request.buckets.clone(),
            advice: None,
            fields,
        };
        set.open(settings, runtime)
    }

    /// The rows have the table's columns. An overwrite may be confined to some partitions' folders.
    pub fn write(
        &self,
        rows: &Frame,
        mode: SaveMode,
        given: &Options,
        replaced: Option<Vec<Location>>,
    ) -> Result<Vec<WrittenFile>> {
        let Storage { format, options, partition_by, buckets, metastore, .. } = self.storage.clone();
        metastore.unreadable.iter().chain(&metastore.unwritable).try_for_each(|what| Err(unsupported!("{what}")))?;
        let (options, mut plan) = ([options, given.clone()].concat(), rows.plan());
        match format.as_str() {
            "delta" => {
                return rows.save_to_delta(&DeltaWrite::new(self.folder.clone(), mode, options)).map(|()| Vec::new());
            }
            "iceberg" => return Err(unsupported!("writing Iceberg tables")),
            "jdbc" => {
                return rows
                    .save_to_database(&[vec![("truncate".into(), "true".into())], options].concat(), mode)
                    .map(|()| Vec::new());
            }
            _ => {}
        }
        if let Some(buckets) = &buckets {
            let order = buckets.sort_by.iter().map(|name| Expr::column(name).ascending()).collect_vec();
            plan = if order.is_empty() { plan } else { PlanKind::Sort { input: plan, order, global: false }.plan() };
            let hash = Expr::call("hash", buckets.columns.iter().map(Expr::column));
            let columns = vec![Expr::star(), Expr::call("pmod", [hash, Expr::literal(buckets.count as i32)])];
            plan = PlanKind::Project { input: plan, columns }.plan();
        }
        let (path, fields, is_bucketed) = (self.folder.url(), rows.fields(), buckets.is_some());
        let save = Save { format, path, options, mode, fields, partition_by, is_bucketed, replaced };
        Ok(if is_bucketed { rows.session.frame(&plan)?.save_files(save)? } else { rows.save_files(save)? }.files)
    }

    /// Tells a catalog that lists partitions of those that files were written to, and drops the rest of `replaced`.
    pub fn register(&self, files: &[WrittenFile], mut replaced: Vec<Partition>) -> Result<()> {
        if !self.storage.metastore.lists_partitions {
            return Ok(());
        }
        let folders = files.iter().filter_map(|file| Some(file.path.rsplit_once('/')?.0)).unique();
        let partition = |folder: &str| {
            let values = folder.split('/').filter_map(parse_partition_folder).map(|(_, value)| value).collect();
            Partition { values, location: self.folder.join(folder).url() }
        };
        let written = folders.map(partition).collect_vec();
        let kept: std::collections::HashSet<_> = written.iter().map(|partition| &partition.location).collect();
        replaced.retain(|old| !kept.contains(&old.location));
        self.catalog.change_partitions(&self.address.database, &self.address.name, &replaced, &written)
    }
}
