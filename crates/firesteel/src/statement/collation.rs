//! Default collations. A table or a lasting view takes its database's, unless it names its own.
//!
//! Which one holds is known only once a statement is parsed, so a statement that has one is parsed again with it.

use firesteel_catalog::Properties;
use firesteel_plan::{Name, Options};
use firesteel_sql::{Alteration, COLLATION_KEY, Statement, ViewScope};
use firesteel_types::{DataType, Result};

use crate::Session;
use crate::scope::{Found, Scope};

/// The type of the strings in an object with these properties.
pub(crate) fn string_type(properties: &Properties) -> Result<DataType> {
    properties.get(COLLATION_KEY).map_or(Ok(DataType::String), |name| DataType::collated(name))
}

impl Session {
    /// The type of the statement's strings. What it defines is given the collation that it inherits.
    pub(crate) fn settle_collation(&self, statement: &mut Statement) -> Result<DataType> {
        let properties = match statement {
            Statement::CreateTable(table) => self.inherit_collation(&table.name, &mut table.properties)?,
            Statement::CreateView(view) if view.scope == ViewScope::Persistent => {
                self.inherit_collation(&view.name, &mut view.properties)?
            }
            Statement::CreateView(view) => view.properties.iter().cloned().collect(),
            Statement::Alter {
                name,
                change: Alteration::Query { .. } | Alteration::AddColumns(_) | Alteration::TypeColumn { .. },
            } => match Scope::new(self).require(name) {
                Ok(Found::Saved(_, table)) => table.properties,
                Ok(Found::Temporary { view, .. }) => view.properties.iter().cloned().collect(),
                Err(_) => Properties::new(),
            },
            _ => Properties::new(),
        };
        string_type(&properties)
    }

    fn inherit_collation(&self, name: &Name, properties: &mut Options) -> Result<Properties> {
        let address = Scope::new(self).address(name)?;
        if properties.iter().all(|(key, _)| key != COLLATION_KEY)
            && let Some(mut database) = self.catalog()?.find_database(&address.database)?
        {
            properties.extend(database.properties.remove_entry(COLLATION_KEY));
        }
        Ok(properties.iter().cloned().collect())
    }
}
