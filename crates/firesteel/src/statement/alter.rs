//! `ALTER TABLE` and `ALTER VIEW`.

use std::sync::Arc;

use firesteel_catalog::{Body, Table};
use firesteel_plan::Name;
use firesteel_sql::{Alteration, DEFAULT_KEY, IfExists, ViewDefinition, ViewScope};
use firesteel_storage::Location;
use firesteel_types::{Field, Result, bail, error, unsupported};

use super::{check_distinct, check_folder_name};
use crate::Session;
use crate::schema::{COMMENT_KEY, entry, set_entry};
use crate::scope::{Address, Found, Scope};
use crate::session::View;

impl Session {
    pub(super) fn alter(&self, name: &Name, change: Alteration) -> Result<()> {
        match (Scope::new(self).require(name)?, change) {
            (found, Alteration::Query { query, text }) => {
                let (name, text) = (name[name.len() - 1..].to_vec(), Some(text));
                let view = ViewDefinition {
                    text,
                    ..ViewDefinition::temporary(name, ViewScope::Session, IfExists::Replace, query)
                };
                self.create_view(match found {
                    Found::Temporary { view: old, global } => {
                        let scope = if global { ViewScope::Global } else { ViewScope::Session };
                        ViewDefinition { scope, properties: old.properties.clone(), ..view }
                    }
                    Found::Saved(address, old) => {
                        let (name, properties) = (address.parts(), old.properties.into_iter().collect());
                        ViewDefinition { name, scope: ViewScope::Persistent, comment: old.comment, properties, ..view }
                    }
                })
            }
            (Found::Temporary { view, global }, Alteration::Rename(to)) => {
                self.rename_view(&view, global, &to.join("."))
            }
            (Found::Saved(address, table), Alteration::Rename(to)) => self.rename(&address, &table, &to),
            (_, Alteration::AddPartitions { partitions, if_not_exists }) => {
                self.add_partitions(&self.stored(name)?, &partitions, if_not_exists)
            }
            (_, Alteration::RenamePartition { from, to }) => self.rename_partition(&self.stored(name)?, &from, &to),
            (_, Alteration::DropPartitions { partitions, if_exists }) => {
                partitions.iter().try_for_each(|spec| self.drop_partitions(&self.stored(name)?, spec, if_exists))
            }
            (Found::Temporary { .. }, _) => self.stored(name).map(drop),
            (Found::Saved(address, table), change) => match self.stored_at(&address, &table)? {
                Some(table) if table.is_delta() && !matches!(change, Alteration::SetLocation(_)) => {
                    self.alter_delta(&table.folder, &change)
                }
                _ => self.catalog()?.change_table(&address.database, &address.name, &mut |entry| {
                    entry.as_mut().map_or(Ok(()), |table| self.change_entry(table, change.clone()))
                }),
            },
        }
    }

    pub(crate) fn change_entry(&self, table: &mut Table, change: Alteration) -> Result<()> {
        let columns = &mut table.columns.0;
        match (change, &mut table.body) {
            (Alteration::SetProperties(properties), _) => {
                table.properties.extend(properties);
                table.comment =
                    table.properties.remove(COMMENT_KEY).or(table.comment.take()).filter(|text| !text.is_empty());
            }
            (Alteration::AddConstraint { .. } | Alteration::DropConstraint { .. }, _) => {
                return Err(unsupported!("constraints outside a Delta table"));
            }
            (Alteration::UnsetProperties(keys), _) => table.properties.retain(|key, _| !keys.contains(key)),
            (Alteration::SetLocation(path), Body::Files(storage)) => {
                storage.location = Some(Location::parse(&path, &self.settings())?.to_string())
            }
            (Alteration::AddColumns(added), Body::Files(storage)) => {
                if added.iter().any(|column| entry(column, DEFAULT_KEY).is_some()) {
                    return Err(unsupported!("adding a column with a default"));
                }
                let end = columns.len() - if storage.format == "delta" { 0 } else { storage.partition_by.len() };
                columns.splice(end..end, added.into_iter().map(|column| Field { nullable: true, ..column }));
                check_distinct(columns.iter().map(|column| &*column.name), "COLUMN_ALREADY_EXISTS")?;
            }
            (Alteration::CommentColumn { column, comment }, Body::Files(_)) => {
                set_entry(find(columns, &column)?, COMMENT_KEY, Some(comment))
            }
            (Alteration::TypeColumn { column, data_type }, Body::Files(_)) => {
                if !find(columns, &column)?.data_type.same_as(&data_type) {
                    bail!(
                        Analysis,
                        "NOT_SUPPORTED_CHANGE_COLUMN",
                        "The files hold `{column}`, so its type cannot change."
                    );
                }
            }
            (Alteration::DefaultColumn { column, default }, Body::Files(_)) => {
                let column = find(columns, &column)?;
                set_entry(column, DEFAULT_KEY, default);
                self.check_default(column)?;
            }
            _ => bail!(Analysis, "EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE", "This change is for a table, not a view."),
        }
        Ok(())
    }

    fn rename_view(&self, view: &View, global: bool, name: &str) -> Result<()> {
        let (old_key, key) = (self.key(&view.name), self.key(name));
        self.with_views(global, |views| {
            if views.contains_key(&key) {
                bail!(Analysis, "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", "The temporary view `{name}` already exists.");
            }
            views.remove(&old_key);
            views.insert(key, Arc::new(View { name: name.into(), ..view.clone() }));
            Ok(())
        })
    }

    /// A managed table's folder is renamed with it.
    fn rename(&self, from: &Address, table: &Table, to: &Name) -> Result<()> {
        let to = Scope::new(self).address(&if to.len() == 1 {
            vec![from.database.clone(), to[0].clone()]
        } else {
            to.clone()
        })?;
        if to.database != from.database {
            return Err(unsupported!("renaming a table into another database"));
        }
        check_folder_name(&to.name)?;
        let managed =
            self.stored_at(from, table)?.filter(|it| it.storage.location.is_none() && it.storage.format != "jdbc");
        managed.iter().for_each(|table| self.engine().files_changed(&table.folder));
        let move_files = || {
            let Some(old) = managed.as_ref().map(|table| &table.folder) else { return Ok(()) };
            let new = old.parent().unwrap_or_else(|| old.root()).join(&to.name);
            if !new.list_files()?.is_empty() {
                bail!(Analysis, "LOCATION_ALREADY_EXISTS", "{new} already holds files.");
            }
            old.rename(&new).map(drop)
        };
        self.catalog()?.rename_table(&from.database, &from.name, &to.name, &move_files)
    }
}

fn find<'a>(columns: &'a mut [Field], name: &str) -> Result<&'a mut Field> {
    let missing = || error!(Analysis, "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", "The table has no column `{name}`.");
    columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(name)).ok_or_else(missing)
}
