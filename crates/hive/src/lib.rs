//! A Hive metastore as the catalog, over Thrift.
//!
//! Tables are kept as Spark keeps them, so that Spark and Hive see what is made here. The metastore is never asked to
//! delete data. What Firesteel cannot read is still listed, and is refused by name when it is used.

mod client;
mod formats;
mod tables;

use std::collections::BTreeMap;

use firesteel_catalog::{Catalog, Change, Database, Function, Partition, Table, no_database, table_exists};
use firesteel_storage::HadoopSettings;
use firesteel_types::{Result, Settings, unsupported};
use futures::{StreamExt, TryStreamExt, stream};
use hive_metastore as hms;

pub use client::Metastore;
use client::{answer, found};
use tables::{parameters_of, properties_of, text};

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
const CALLS_AT_ONCE: usize = 8;
const PARTITIONS_AT_ONCE: usize = 300;

/// The metastore that the settings name, if they do. A catalog of any other kind is refused.
pub fn configured(settings: &Settings) -> Result<Option<Metastore>> {
    if settings.get("spark.sql.catalogImplementation") == Some("in-memory") {
        return Ok(None);
    }
    let hadoop = HadoopSettings::of(settings, &[])?;
    let factories = ["hive.metastore.client.factory.class", "hive.imetastoreclient.factory.class"];
    let is_on = |key: &&str| hadoop.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let security = ["hive.metastore.sasl.enabled", "hive.metastore.use.SSL"].into_iter().find(is_on);
    let database = hadoop.get("javax.jdo.option.ConnectionURL").filter(|url| !url.starts_with("jdbc:derby"));
    match (factories.iter().find_map(|key| hadoop.get(key)), hadoop.get("hive.metastore.uris"), security) {
        (Some(factory), ..) if factory.contains("Glue") => Err(unsupported!("the AWS Glue Data Catalog")),
        (Some(factory), ..) if !factory.contains("SessionHiveMetaStoreClientFactory") => {
            Err(unsupported!("the catalog of {factory}"))
        }
        (_, Some(_), Some(setting)) => Err(unsupported!("a Hive metastore with Kerberos or TLS (`{setting}`)")),
        (_, Some(uris), None) => {
            Metastore::at(uris, is_on(&"hive.metastore.thrift.framed.transport.enabled")).map(Some)
        }
        _ if database.is_some() => {
            Err(unsupported!("a metastore's database without its server. Set `hive.metastore.uris`"))
        }
        _ => Ok(None),
    }
}

impl Metastore {
    fn stored_database(&self, name: &str) -> Result<Option<hms::Database>> {
        let name = text(name);
        self.ask(async |client| found(client.get_database(name).await))
    }

    fn stored_table(&self, database: &str, name: &str) -> Result<Option<hms::Table>> {
        let (database, name) = (text(database), text(name));
        self.ask(async |client| client::get_table(&client, database, name).await)
    }

    fn alter(&self, database: &str, name: &str, table: hms::Table) -> Result<()> {
        let (database, name) = (text(database), text(name));
        self.ask(async |client| answer(client.alter_table(database, name, table).await))
    }

    fn create(&self, database: &str, name: &str, table: &Table) -> Result<()> {
        let folder = self.stored_database(database)?.ok_or_else(|| no_database(database))?.location_uri;
        let stored = tables::to_hive(database, name, table, folder.as_deref().unwrap_or_default())?;
        match self.ask(async |client| answer(client.create_table(stored).await)) {
            Err(cause) if cause.message().contains("AlreadyExistsException") => Err(table_exists(database, name)),
            outcome => outcome,
        }
    }
}

fn database_of(stored: &hms::Database) -> Database {
    let owned = |value: &Option<pilota::FastStr>| value.as_deref().map(String::from);
    Database {
        comment: owned(&stored.description),
        location: owned(&stored.location_uri),
        properties: properties_of(&stored.parameters),
    }
}

impl Catalog for Metastore {
    fn databases(&self) -> Result<Vec<String>> {
        Ok(self
            .ask(async |client| answer(client.get_all_databases().await))?
            .iter()
            .map(|name| name.to_string())
            .collect())
    }

    fn find_database(&self, name: &str) -> Result<Option<Database>> {
        Ok(self.stored_database(name)?.as_ref().map(database_of))
    }

    fn change_database(&self, name: &str, change: Change<Option<Database>>) -> Result<()> {
        let (old, name) = (self.stored_database(name)?, text(name));
        let mut entry = old.as_ref().map(database_of);
        change(&mut entry)?;
        let new = entry.map(|database| hms::Database {
            name: Some(name.clone()),
            description: database.comment.as_deref().map(text),
            location_uri: database.location.as_deref().map(tables::url),
            parameters: parameters_of(&database.properties),
            ..old.clone().unwrap_or_default()
        });
        self.ask(async |client| match (old, new) {
            (None, Some(new)) => answer(client.create_database(new).await),
            (Some(old), Some(new)) if old != new => answer(client.alter_database(name, new).await),
            (Some(_), None) => answer(client.drop_database(name, false, false).await),
            _ => Ok(()),
        })
    }

    fn tables(&self, database: &str) -> Result<BTreeMap<String, Table>> {
        let database = self.database(database).map(|_| text(database))?;
        let all: Vec<Option<hms::Table>> = self.ask(async move |client| {
            let names = answer(client.get_all_tables(database.clone()).await)?;
            let tables = stream::iter(names).map(|name| client::get_table(&client, database.clone(), name));
            tables.buffered(CALLS_AT_ONCE).try_collect().await
        })?;
        let named =
            |table: &hms::Table| (table.table_name.as_deref().unwrap_or_default().into(), tables::from_hive(table));
        Ok(all.iter().flatten().map(named).collect())
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Table>> {
        Ok(self.stored_table(database, name)?.as_ref().map(tables::from_hive))
    }

    fn change_table(&self, database: &str, name: &str, change: Change<Option<Table>>) -> Result<()> {
        let stored = self.stored_table(database, name)?;
        let mut entry = stored.as_ref().map(tables::from_hive);
        change(&mut entry)?;
        let Some(stored) = stored else { return entry.map_or(Ok(()), |table| self.create(database, name, &table)) };
        if let Some(altered) = entry.as_ref().map(|table| tables::altered(&stored, table)).transpose()?.flatten() {
            return if altered == stored { Ok(()) } else { self.alter(database, name, altered) };
        }
        let names = (text(database), text(name));
        self.ask(async |client| answer(client.drop_table(names.0, names.1, false).await))?;
        // A table of another shape can only be made afresh. If that fails, the old one is put back.
        let put_back = |_: &_| _ = self.ask(async |client| answer(client.create_table(stored).await));
        entry.map_or(Ok(()), |table| self.create(database, name, &table).inspect_err(put_back))
    }

    fn rename_table(&self, database: &str, from: &str, to: &str, _: &dyn Fn() -> Result<()>) -> Result<()> {
        if self.stored_table(database, to)?.is_some() {
            return Err(table_exists(database, to));
        }
        let Some(stored) = self.stored_table(database, from)? else { return Ok(()) };
        let is_managed = tables::is_managed(&stored);
        self.alter(database, from, hms::Table { table_name: Some(text(to)), ..stored })?;
        let moved = self.stored_table(database, to)?.filter(|_| is_managed).and_then(tables::with_path_at_location);
        moved.map_or(Ok(()), |table| self.alter(database, to, table))
    }

    fn functions(&self, _: &str) -> Result<BTreeMap<String, Function>> {
        Ok(BTreeMap::new())
    }

    fn change_functions(&self, _: &str, _: Change<BTreeMap<String, Function>>) -> Result<()> {
        Err(unsupported!("keeping a function in a Hive metastore. Make it TEMPORARY"))
    }

    fn partitions(&self, database: &str, table: &str) -> Result<Vec<Partition>> {
        let own = self.stored_table(database, table)?.and_then(|table| table.sd).unwrap_or_default();
        let names = (text(database), text(table));
        let partition = |stored: hms::Partition| {
            let (values, place) = (stored.values.unwrap_or_default(), stored.sd.unwrap_or_default());
            if !formats::are_alike(&own, &place) {
                return Err(unsupported!(
                    "a Hive table whose partition ({}) is stored in another format",
                    values.join(", ")
                ));
            }
            let values = values.iter().map(|value| (value != NULL_VALUE).then(|| value.to_string())).collect();
            Ok(Partition { values, location: place.location.unwrap_or_default().to_string() })
        };
        self.ask(async |client| answer(client.get_partitions(names.0, names.1, -1).await))?
            .into_iter()
            .map(partition)
            .collect()
    }

    fn change_partitions(&self, database: &str, table: &str, dropped: &[Partition], added: &[Partition]) -> Result<()> {
        let own = self.stored_table(database, table)?.and_then(|table| table.sd).unwrap_or_default();
        let values = |partition: &Partition| {
            partition.values.iter().map(|value| text(value.as_deref().unwrap_or(NULL_VALUE))).collect()
        };
        for partition in dropped {
            let (database, table, values) = (text(database), text(table), values(partition));
            self.ask(async |client| found(client.drop_partition(database, table, values, false).await))?;
        }
        let stored = |partition: &Partition| hms::Partition {
            values: Some(values(partition)),
            db_name: Some(text(database)),
            table_name: Some(text(table)),
            sd: Some(hms::StorageDescriptor { location: Some(tables::url(&partition.location)), ..own.clone() }),
            parameters: Some(Default::default()),
            ..Default::default()
        };
        added.chunks(PARTITIONS_AT_ONCE).try_for_each(|partitions| {
            let (db_name, tbl_name, parts) = (text(database), text(table), partitions.iter().map(stored).collect());
            let request = hms::AddPartitionsRequest {
                db_name,
                tbl_name,
                parts,
                if_not_exists: true,
                need_result: Some(false),
                cat_name: None,
            };
            self.ask(async |client| answer(client.add_partitions_req(request).await).map(drop))
        })
    }
}
