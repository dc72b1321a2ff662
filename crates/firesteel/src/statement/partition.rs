//! A table's partitions, which are the `column=value` folders that it has on disk.

use std::path::{Path, PathBuf};

use firesteel_plan::Name;
use firesteel_sources::{parse_partition_folder, partition_folder};
use firesteel_sql::PartitionSpec;
use firesteel_types::{DataType, Result, bail, unsupported};

use super::table::Stored;
use crate::Session;

/// For each partition column, the name of its folder if a value is asked for.
pub(super) type Selection = Vec<Option<String>>;

/// The entries of a folder that a reader would not pass over, sorted.
pub(super) fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = if folder.is_dir() {
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?
    } else {
        Vec::new()
    };
    entries.retain(|path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') && (!name.starts_with('_') || name.contains('='))
    });
    entries.sort();
    Ok(entries)
}

/// The column and the value that a folder's name gives.
fn assignment(folder: &Path) -> Option<(String, Option<String>)> {
    parse_partition_folder(folder.file_name()?.to_str().filter(|_| folder.is_dir())?)
}

pub(super) fn discover_columns(folder: &Path) -> Result<Vec<String>> {
    match visible_entries(folder)?.iter().find_map(|entry| Some((entry, assignment(entry)?.0))) {
        Some((inner, column)) => Ok([vec![column], discover_columns(inner)?].concat()),
        None => Ok(Vec::new()),
    }
}

impl Stored {
    /// The folders that hold the selected rows' files: the table's own if it has no partitions.
    pub fn partitions(&self, selection: &Selection) -> Result<Vec<PathBuf>> {
        selection.iter().try_fold(vec![self.folder.clone()], |folders, wanted| {
            let mut inner = folders.iter().map(|folder| visible_entries(folder)).collect::<Result<Vec<_>>>()?.concat();
            inner.retain(|folder| {
                assignment(folder).is_some_and(|found| {
                    wanted.as_ref().is_none_or(|name| parse_partition_folder(name).is_some_and(|it| it.1 == found.1))
                })
            });
            Ok(inner)
        })
    }

    pub fn files(&self, selection: &Selection) -> Result<Vec<PathBuf>> {
        let entries =
            self.partitions(selection)?.iter().map(|folder| visible_entries(folder)).collect::<Result<Vec<_>>>()?;
        Ok(entries.into_iter().flatten().filter(|path| path.is_file()).collect())
    }

    fn check_managed(&self, action: &str) -> Result<()> {
        if self.storage.location.is_some() { Err(unsupported!("{action} an external table")) } else { Ok(()) }
    }
}

impl Session {
    pub(super) fn select_partitions(&self, table: &Stored, spec: &PartitionSpec) -> Result<Selection> {
        let columns = &table.columns[table.columns.len() - table.storage.partition_by.len()..];
        let mut selection = vec![None; columns.len()];
        for (name, value) in spec {
            let Some(index) = columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)) else {
                bail!(Analysis, "NON_PARTITION_COLUMN", "`{name}` is not a partition column of {}.", table.address);
            };
            let typed = value.clone().map(|value| value.cast(columns[index].data_type.without_length_limits()));
            let text = typed.map(|value| self.evaluate(&value.cast(DataType::String))).transpose()?;
            selection[index] = text.map(|text| partition_folder(&columns[index].name, text.value.as_str()));
        }
        Ok(selection)
    }

    pub(super) fn truncate(&self, name: &Name, spec: &PartitionSpec) -> Result<()> {
        let table = self.stored(name)?;
        table.check_managed("truncating")?;
        self.remove_files(&table, table.files(&self.select_partitions(&table, spec)?)?)
    }

    pub(super) fn remove_files(&self, table: &Stored, files: Vec<PathBuf>) -> Result<()> {
        let removed = files.into_iter().try_for_each(std::fs::remove_file);
        self.engine().files_changed(&table.folder);
        Ok(removed?)
    }

    pub(super) fn add_partition(&self, table: &Stored, spec: &PartitionSpec, if_not_exists: bool) -> Result<()> {
        let mut folder = table.folder.clone();
        for (column, name) in table.storage.partition_by.iter().zip(self.select_partitions(table, spec)?) {
            let Some(name) = name else {
                bail!(Analysis, "_LEGACY_ERROR_TEMP_1232", "The partition needs a value for `{column}`.")
            };
            folder.push(name);
        }
        if folder.exists() && !if_not_exists {
            bail!(Analysis, "PARTITIONS_ALREADY_EXIST", "{} already has this partition.", table.address);
        }
        Ok(std::fs::create_dir_all(folder)?)
    }

    pub(super) fn drop_partitions(&self, table: &Stored, spec: &PartitionSpec, if_exists: bool) -> Result<()> {
        table.check_managed("dropping a partition of")?;
        let folders = self.existing_partitions(table, spec, if_exists)?;
        Ok(folders
            .into_iter()
            .try_for_each(std::fs::remove_dir_all)
            .inspect(|()| self.engine().files_changed(&table.folder))?)
    }

    pub(super) fn existing_partitions(
        &self,
        table: &Stored,
        spec: &PartitionSpec,
        if_exists: bool,
    ) -> Result<Vec<PathBuf>> {
        if let Some((column, _)) = spec.iter().find(|(_, value)| value.is_none()) {
            bail!(Parse, "INVALID_SQL_SYNTAX.EMPTY_PARTITION_VALUE", "The partition needs a value for `{column}`.");
        }
        let folders = table.partitions(&self.select_partitions(table, spec)?)?;
        if folders.is_empty() && !if_exists {
            bail!(Analysis, "PARTITIONS_NOT_FOUND", "{} has no such partition.", table.address);
        }
        Ok(folders)
    }
}
