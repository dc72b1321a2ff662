//! A table's partitions: those that a metastore lists, or else the `column=value` folders that it has.

use firesteel_catalog::Partition;
use firesteel_delta::Snapshot;
use firesteel_plan::Name;
use firesteel_sources::{in_parallel, is_hidden, parse_partition_folder, partition_folder, settled_list};
use firesteel_sql::{PartitionSpec, RowAction, RowChange, RowChangeKind};
use firesteel_storage::{Entry, Location};
use firesteel_types::{DataType, Result, bail, unsupported};
use itertools::Itertools;

use crate::Session;
use crate::stored::Stored;

const THREADS: usize = 16;

/// For each partition column, its value as text if one is asked for.
pub(super) type Selection = Vec<Option<Option<String>>>;

/// The folders within one whose names give a column and a value.
fn assignments(folder: &Location) -> Result<Vec<(String, Option<String>, Location)>> {
    let parse = |Entry { location, .. }| {
        parse_partition_folder(&location.name()).map(|(column, value)| (column, value, location.clone()))
    };
    Ok(settled_list(folder)?
        .into_iter()
        .filter(|entry| entry.is_folder && !is_hidden(&entry.location.name()))
        .filter_map(parse)
        .collect())
}

pub(super) fn discover_columns(folder: &Location) -> Result<Vec<String>> {
    match assignments(folder)?.into_iter().next() {
        Some((column, _, inner)) => Ok([vec![column], discover_columns(&inner)?].concat()),
        None => Ok(Vec::new()),
    }
}

fn is_selected(values: &[Option<String>], selection: &Selection) -> bool {
    values.iter().zip(selection).all(|(value, wanted)| wanted.as_ref().is_none_or(|wanted| wanted == value))
}

impl Stored {
    /// Such as `year=2020/month=1`.
    pub(super) fn partition_name(&self, values: &[Option<String>]) -> String {
        self.storage
            .partition_by
            .iter()
            .zip(values)
            .map(|(column, value)| partition_folder(column, value.as_deref()))
            .join("/")
    }

    /// None unless the catalog lists them.
    pub(super) fn listed_partitions(&self) -> Result<Vec<Partition>> {
        let is_listed = self.storage.metastore.lists_partitions;
        if is_listed { self.catalog.partitions(&self.address.database, &self.address.name) } else { Ok(Vec::new()) }
    }

    fn folders(&self, selection: &Selection) -> Result<Vec<Partition>> {
        let mut found = vec![(Vec::new(), self.folder.clone())];
        for _ in &self.storage.partition_by {
            let inner = in_parallel(&found, THREADS, |(values, folder)| {
                let longer = |(_, value, folder)| ([&values[..], &[value]].concat(), folder);
                Ok(assignments(folder)?.into_iter().map(longer).collect_vec())
            })?;
            found = inner.into_iter().flatten().filter(|(values, _)| is_selected(values, selection)).collect();
        }
        Ok(found.into_iter().map(|(values, folder)| Partition { values, location: folder.url() }).collect())
    }

    /// Those that are selected. A table with no partition columns is its own one partition.
    pub(super) fn partitions(&self, selection: &Selection) -> Result<Vec<Partition>> {
        let mut all = if self.is_delta() {
            let snapshot = Snapshot::latest(&self.folder)?;
            let values = |file: &std::sync::Arc<firesteel_delta::Add>| {
                self.storage
                    .partition_by
                    .iter()
                    .map(|column| file.partition_values.get(column).cloned().flatten())
                    .collect()
            };
            snapshot
                .files
                .iter()
                .map(values)
                .unique()
                .map(|values| Partition { values, location: self.folder.url() })
                .collect()
        } else if self.storage.metastore.lists_partitions {
            self.listed_partitions()?
        } else {
            self.folders(selection)?
        };
        all.retain(|partition| is_selected(&partition.values, selection));
        Ok(all)
    }

    fn change_partitions(&self, dropped: &[Partition], added: &[Partition]) -> Result<()> {
        match self.storage.metastore.lists_partitions {
            true => self.catalog.change_partitions(&self.address.database, &self.address.name, dropped, added),
            false => Ok(()),
        }
    }

    fn check_plain(&self, action: &str) -> Result<()> {
        if self.has_own_columns() { Err(unsupported!("{action} a {} table", self.storage.format)) } else { Ok(()) }
    }
}

impl Session {
    pub(super) fn select_partitions(&self, table: &Stored, spec: &PartitionSpec) -> Result<Selection> {
        let columns = table.keys();
        let mut selection = vec![None; columns.len()];
        for (name, value) in spec {
            let Some(index) = columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)) else {
                bail!(Analysis, "NON_PARTITION_COLUMN", "`{name}` is not a partition column of {}.", table.address);
            };
            let typed = value.clone().map(|value| value.cast(columns[index].data_type.without_length_limits()));
            let text = typed.map(|value| self.evaluate(&value.cast(DataType::String))).transpose()?;
            selection[index] = text.map(|text| text.value.as_str().filter(|text| !text.is_empty()).map(String::from));
        }
        Ok(selection)
    }

    pub(super) fn folders_of(&self, partitions: &[Partition]) -> Result<Vec<Location>> {
        partitions.iter().map(|partition| Location::saved(&partition.location, &self.settings())).collect()
    }

    /// The values of one partition, which must all be given.
    pub(super) fn whole_partition(&self, table: &Stored, spec: &PartitionSpec) -> Result<Vec<Option<String>>> {
        let value = |(column, value): (&String, Option<_>)| match value {
            Some(value) => Ok(value),
            None => bail!(Analysis, "_LEGACY_ERROR_TEMP_1232", "The partition needs a value for `{column}`."),
        };
        table.storage.partition_by.iter().zip(self.select_partitions(table, spec)?).map(value).collect()
    }

    pub(super) fn truncate(&self, name: &Name, spec: &PartitionSpec) -> Result<()> {
        let table = self.stored(name)?;
        if table.is_delta() && spec.is_empty() {
            let everything = RowChangeKind::Where(None, RowAction::Delete);
            return self.change_rows(RowChange { table: name.clone(), alias: None, kind: everything }).map(drop);
        } else if table.storage.location.is_some() {
            return Err(unsupported!("truncating an external table"));
        }
        table.check_plain("truncating partitions of")?;
        let folders = self.folders_of(&table.partitions(&self.select_partitions(&table, spec)?)?)?;
        let mut files = in_parallel(&folders, THREADS, settled_list)?.concat();
        files.retain(|file| !file.is_folder && !is_hidden(&file.location.name()));
        let removed = in_parallel(&files, THREADS, |file| file.location.delete());
        self.engine().files_changed(&table.folder);
        removed.map(drop)
    }

    pub(super) fn add_partitions(
        &self,
        table: &Stored,
        added: &[(PartitionSpec, Option<String>)],
        if_not_exists: bool,
    ) -> Result<()> {
        table.check_plain("adding a partition to")?;
        let (existing, mut partitions) = (table.partitions(&Vec::new())?, Vec::new());
        for (spec, location) in added {
            let values = self.whole_partition(table, spec)?;
            let own = table.folder.join(table.partition_name(&values));
            let folder = location.as_ref().map_or(Ok(own.clone()), |path| Location::parse(path, &self.settings()))?;
            if folder != own && !table.storage.metastore.lists_partitions {
                return Err(unsupported!("a partition with a location of its own, outside a Hive metastore"));
            } else if !existing.iter().any(|known| known.values == values) {
                partitions.push(Partition { values, location: folder.url() });
            } else if !if_not_exists {
                bail!(Analysis, "PARTITIONS_ALREADY_EXIST", "{} already has this partition.", table.address);
            }
        }
        self.folders_of(&partitions)?.iter().try_for_each(Location::create_folder)?;
        table.change_partitions(&[], &partitions).map(|()| self.engine().files_changed(&table.folder))
    }

    /// An external table's files stay, so only a metastore can drop its partitions.
    pub(super) fn drop_partitions(&self, table: &Stored, spec: &PartitionSpec, if_exists: bool) -> Result<()> {
        table.check_plain("dropping a partition of")?;
        let is_managed = table.storage.location.is_none();
        if !is_managed && !table.storage.metastore.lists_partitions {
            return Err(unsupported!("dropping a partition of an external table"));
        }
        let partitions = self.existing_partitions(table, spec, if_exists)?;
        table.change_partitions(&partitions, &[])?;
        self.engine().files_changed(&table.folder);
        if is_managed { self.folders_of(&partitions)?.iter().try_for_each(Location::delete_all) } else { Ok(()) }
    }

    /// The files move with the name, unless a metastore keeps them apart as an external table's.
    pub(super) fn rename_partition(&self, table: &Stored, from: &PartitionSpec, to: &PartitionSpec) -> Result<()> {
        table.check_plain("renaming a partition of")?;
        let (values, old) = (
            self.whole_partition(table, to)?,
            self.whole_partition(table, from).and_then(|_| self.existing_partitions(table, from, false))?,
        );
        if !self.existing_partitions(table, to, true)?.is_empty() {
            bail!(Analysis, "PARTITIONS_ALREADY_EXIST", "{} already has this partition.", table.address);
        }
        let (mut location, folder) = (old[0].location.clone(), table.folder.join(table.partition_name(&values)));
        if table.storage.location.is_none() || !table.storage.metastore.lists_partitions {
            folder.parent().iter().try_for_each(Location::create_folder)?;
            self.folders_of(&old)?[0].rename(&folder)?;
            location = folder.url();
        }
        self.engine().files_changed(&table.folder);
        table
            .change_partitions(&[], &[Partition { values, location }])
            .and_then(|()| table.change_partitions(&old, &[]))
    }

    /// Tells a metastore of the folders that it does not know.
    pub(super) fn repair(&self, table: &Stored) -> Result<()> {
        if table.storage.metastore.lists_partitions {
            table.change_partitions(&[], &table.folders(&Vec::new())?)?;
        }
        Ok(())
    }

    pub(super) fn existing_partitions(
        &self,
        table: &Stored,
        spec: &PartitionSpec,
        if_exists: bool,
    ) -> Result<Vec<Partition>> {
        if let Some((column, _)) = spec.iter().find(|(_, value)| value.is_none()) {
            bail!(Parse, "INVALID_SQL_SYNTAX.EMPTY_PARTITION_VALUE", "The partition needs a value for `{column}`.");
        }
        let partitions = table.partitions(&self.select_partitions(table, spec)?)?;
        if partitions.is_empty() && !if_exists {
            bail!(Analysis, "PARTITIONS_NOT_FOUND", "{} has no such partition.", table.address);
        }
        Ok(partitions)
    }
}
