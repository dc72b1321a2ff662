//! Making and dropping views.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_catalog::{Body, Columns, Table};
use firesteel_optimizer::Caches;
use firesteel_plan::Name;
use firesteel_sql::{IfExists, ViewDefinition, ViewScope};
use firesteel_types::{Field, Result, bail, unsupported};

use super::{check_distinct, check_folder_name};
use crate::schema::{COMMENT_KEY, set_entry};
use crate::scope::{References, Scope, session_name};
use crate::session::View;
use crate::view_schema::names_property;
use crate::{GLOBAL_VIEWS, Session};

impl Session {
    pub(super) fn create_view(&self, mut view: ViewDefinition) -> Result<()> {
        let references = RefCell::new(References::default());
        let mut scope = Scope::new(self);
        scope.references = Some(&references);
        let relation = scope.analyze(&view.query)?;
        let fields = named_fields(relation.fields(), &view.columns)?;
        let names = names_property(&relation.fields());
        view.properties.retain(|(key, _)| *key != names.0);
        view.properties.push(names);
        let full_name = match (view.scope, session_name(&view.name)) {
            (ViewScope::Persistent, _) => scope.address(&view.name)?.parts(),
            (ViewScope::Session, Some(name)) => vec![name.clone()],
            (ViewScope::Global, Some(name)) => vec![GLOBAL_VIEWS.into(), name.clone()],
            (_, None) => bail!(Analysis, "TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS", "A temporary view's name has one part."),
        };
        let References { tables, temporary } = references.take();
        let is_this_view = |name: &Name| name.join(".").eq_ignore_ascii_case(&full_name.join("."));
        if view.text.is_none() {
            view.query = relation.to_plan();
        } else if view.if_exists == IfExists::Replace && tables.iter().any(is_this_view) {
            bail!(Analysis, "RECURSIVE_VIEW", "The view `{}` would read itself.", full_name.join("."));
        } else {
            check_distinct(fields.iter().map(|field| &*field.name), "COLUMN_ALREADY_EXISTS")?;
        }
        match (view.scope, temporary) {
            (ViewScope::Persistent, Some(name)) => {
                bail!(Analysis, "INVALID_TEMP_OBJ_REFERENCE", "A lasting view cannot use `{name}`, which is temporary.")
            }
            (ViewScope::Persistent, None) => self.save_view(view, fields),
            _ => self.keep_view(view, fields),
        }
    }

    fn keep_view(&self, definition: ViewDefinition, fields: Vec<Field>) -> Result<()> {
        let ViewDefinition { mut name, scope, if_exists, comment, properties, query, .. } = definition;
        let name = name.pop().unwrap_or_default();
        let key = self.key(&name);
        let view = Arc::new(View {
            name,
            comment,
            properties,
            fields,
            query,
            settings: self.settings(),
            database: self.current_database(),
        });
        self.with_views(scope == ViewScope::Global, |views| match if_exists {
            IfExists::Fail if views.contains_key(&key) => {
                bail!(
                    Analysis,
                    "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS",
                    "The temporary view `{}` already exists.",
                    view.name
                )
            }
            IfExists::Ignore if views.contains_key(&key) => Ok(()),
            _ => {
                views.insert(key, view);
                Ok(())
            }
        })
    }

    fn save_view(&self, view: ViewDefinition, fields: Vec<Field>) -> Result<()> {
        let address = Scope::new(self).address(&view.name)?;
        check_folder_name(&address.name)?;
        let body =
            Body::View(self.saved_text(view.text.ok_or_else(|| unsupported!("a lasting view made with USING"))?));
        let saved = Table {
            columns: Columns(fields),
            comment: view.comment,
            properties: view.properties.into_iter().collect(),
            body,
        };
        self.catalog()?.change_table(&address.database, &address.name, &mut |entry| {
            match (entry.as_ref().map(|table| &table.body), view.if_exists) {
                (Some(_), IfExists::Ignore) => {}
                (Some(Body::Files(_)), IfExists::Replace) => {
                    bail!(Analysis, "EXPECT_VIEW_NOT_TABLE.NO_ALTERNATIVE", "{address} is a table.")
                }
                (Some(_), IfExists::Fail) => {
                    bail!(Analysis, "TABLE_OR_VIEW_ALREADY_EXISTS", "The table or view {address} already exists.")
                }
                _ => *entry = Some(saved.clone()),
            }
            Ok(())
        })
    }

    pub(super) fn with_views<T>(&self, global: bool, act: impl FnOnce(&mut BTreeMap<String, Arc<View>>) -> T) -> T {
        if global { act(&mut self.engine().global_views.write()) } else { act(&mut self.state.write().views) }
    }

    /// Drops a temporary view and what was cached of it, and tells whether there was one.
    pub fn drop_view(&self, name: &str, global: bool) -> bool {
        let key = self.key(name);
        let Some(view) = self.with_views(global, |views| views.remove(&key)) else { return false };
        if !self.engine().cache.is_empty() {
            self.frame(&view.query).inspect(|frame| frame.unpersist()).ok();
        }
        true
    }
}

fn named_fields(mut fields: Vec<Field>, columns: &[(String, Option<String>)]) -> Result<Vec<Field>> {
    if !columns.is_empty() && columns.len() != fields.len() {
        let condition = match columns.len() < fields.len() {
            true => "CREATE_VIEW_COLUMN_ARITY_MISMATCH.TOO_MANY_DATA_COLUMNS",
            false => "CREATE_VIEW_COLUMN_ARITY_MISMATCH.NOT_ENOUGH_DATA_COLUMNS",
        };
        bail!(Analysis, condition, "The view names {} columns, but its query gives {}.", columns.len(), fields.len());
    }
    for (field, (name, comment)) in fields.iter_mut().zip(columns) {
        field.name = name.as_str().into();
        set_entry(field, COMMENT_KEY, comment.clone());
    }
    Ok(fields)
}
