//! What the catalog holds. These structures are its file format, and every key of a map is in lower case.

use std::collections::BTreeMap;

use firesteel_types::{DataType, Field, Result, error};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const DEFAULT_DATABASE: &str = "default";

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    version: u32,
    pub databases: BTreeMap<String, Database>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Database {
    pub comment: Option<String>,
    /// Without one, it is in the warehouse.
    pub location: Option<String>,
    pub properties: Properties,
    pub tables: BTreeMap<String, Table>,
    pub functions: BTreeMap<String, Function>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// Partition columns come last.
    pub columns: Columns,
    pub comment: Option<String>,
    pub properties: Properties,
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Files(Storage),
    View(SavedText),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Storage {
    pub format: String,
    pub options: Vec<(String, String)>,
    pub partition_by: Vec<String>,
    /// Without one the table is managed: its files are in its database's folder, and go when it is dropped.
    pub location: Option<String>,
}

/// SQL, with what gave it its meaning when it was saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedText {
    pub text: String,
    pub database: String,
    pub settings: Properties,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub parameters: Columns,
    /// A table's columns, or one for a value.
    pub result: Columns,
    pub returns_table: bool,
    pub body: SavedText,
}

/// Saved as a schema in Spark's JSON.
#[derive(Clone, Debug, Default)]
pub struct Columns(pub Vec<Field>);

impl Serialize for Columns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        DataType::structure(self.0.clone()).to_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match DataType::from_json(&Deserialize::deserialize(deserializer)?).map_err(de::Error::custom)? {
            DataType::Struct(fields) => Ok(Self(fields.to_vec())),
            _ => Err(de::Error::custom("a schema must be a struct")),
        }
    }
}

impl Contents {
    pub(crate) fn new(version: u32) -> Self {
        let default = Database { comment: Some("default database".into()), ..Database::default() };
        Self { version, databases: [(DEFAULT_DATABASE.into(), default)].into() }
    }

    pub fn database(&mut self, name: &str) -> Result<&mut Database> {
        let missing = || error!(Analysis, "SCHEMA_NOT_FOUND", "The schema `spark_catalog`.`{name}` cannot be found.");
        self.databases.get_mut(name).ok_or_else(missing)
    }
}
