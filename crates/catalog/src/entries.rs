//! What a catalog holds. These structures are the embedded one's file format, and every key of a map is in lower case.

use std::collections::BTreeMap;

use firesteel_types::{DataType, Field, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const DEFAULT_DATABASE: &str = "default";

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Database {
    pub comment: Option<String>,
    /// Without one, it is in the warehouse.
    pub location: Option<String>,
    pub properties: Properties,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// Partition columns come last, but for a Delta table's.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Storage {
    pub format: String,
    pub options: Vec<(String, String)>,
    pub partition_by: Vec<String>,
    /// Without one the table is managed: its files are in its database's folder, and go when it is dropped.
    pub location: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<Bucketing>,
    /// Whether it was declared with a SerDe, so that an overwrite of it replaces only the partitions that it writes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hive_table: bool,
    #[serde(skip)]
    pub metastore: MetastoreFacts,
}

/// What only a metastore says of a table.
#[derive(Clone, Debug, Default)]
pub struct MetastoreFacts {
    /// That of a managed table.
    pub folder: Option<String>,
    /// Whether its partitions are those that the catalog lists, and not the folders that there are.
    pub lists_partitions: bool,
    /// What it has that cannot be read here, and what cannot be written.
    pub unreadable: Option<String>,
    pub unwritable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucketing {
    pub columns: Vec<String>,
    pub sort_by: Vec<String>,
    pub count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// As text, one for each partition column.
    pub values: Vec<Option<String>>,
    pub location: String,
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
