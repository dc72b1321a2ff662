//! The lines of a commit, as the Delta protocol spells them.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_storage::Location;
use firesteel_types::{DataType, Error, Field, Result, error};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub(crate) const LOG: &str = "_delta_log";

/// Those that are not known here are passed over.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Action {
    pub add: Option<Arc<Add>>,
    pub remove: Option<Add>,
    pub meta_data: Option<Metadata>,
    pub protocol: Option<Protocol>,
    pub txn: Option<Application>,
    pub commit_info: Option<Json>,
}

/// A data file. An action that removes one has the same names for what it has.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// A URI, most often relative to the table.
    pub path: String,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_values: BTreeMap<String, Option<String>>,
    #[serde(default, deserialize_with = "or_default")]
    pub size: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub modification_time: i64,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<DeletionVector>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    pub size_in_bytes: u64,
    pub cardinality: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub name: Option<String>,
    pub description: Option<String>,
    format: Json,
    schema_string: String,
    pub partition_columns: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub configuration: BTreeMap<String, String>,
    pub created_time: Option<i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Application {
    pub app_id: String,
    pub version: i64,
}

fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

pub(crate) fn damaged(place: &dyn std::fmt::Display, cause: &dyn std::fmt::Display) -> Error {
    error!(Execution, "DELTA_LOG_UNREADABLE", "The Delta log of {place} cannot be read: {cause}")
}

pub(crate) fn commit_file(table: &Location, version: i64) -> Location {
    table.join(LOG).join(format!("{version:020}.json"))
}

/// Nothing if there is no such commit.
pub(crate) fn read_commit(table: &Location, version: i64) -> Result<Option<Vec<Action>>> {
    let Some(bytes) = commit_file(table, version).read_if_exists()? else { return Ok(None) };
    let actions = serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>();
    actions.map(Some).map_err(|cause| damaged(table, &format!("version {version}: {cause}")))
}

impl Add {
    /// What tells one file of a table from another.
    pub fn key(&self) -> (std::borrow::Cow<'_, str>, Option<&DeletionVector>) {
        (percent_encoding::percent_decode_str(&self.path).decode_utf8_lossy(), self.deletion_vector.as_ref())
    }

    pub fn has_deleted_rows(&self) -> bool {
        self.deletion_vector.is_some()
    }

    /// Those that are not deleted, if the log says.
    pub fn rows(&self) -> Option<u64> {
        let all = serde_json::from_str::<Json>(self.stats.as_ref()?).ok()?["numRecords"].as_u64()?;
        all.checked_sub(self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality))
    }
}

impl Metadata {
    pub fn new(fields: &[Field], partition_columns: Vec<String>) -> Self {
        let format = serde_json::json!({ "provider": "parquet", "options": {} });
        let (id, created_time) = (uuid::Uuid::new_v4().to_string(), Some(crate::now_millis()));
        let (schema_string, configuration) = Default::default();
        Self {
            id,
            name: None,
            description: None,
            format,
            schema_string,
            partition_columns,
            configuration,
            created_time,
        }
        .with_fields(fields)
    }

    #[must_use]
    pub fn with_fields(mut self, fields: &[Field]) -> Self {
        let schema = DataType::structure(fields.iter().map(Field::without_length_limits));
        if self.fields().ok().map(DataType::structure).as_ref() != Some(&schema) {
            self.schema_string = schema.to_json().to_string();
        }
        self
    }

    pub fn fields(&self) -> Result<Vec<Field>> {
        match DataType::from_json(
            &serde_json::from_str(&self.schema_string).map_err(|cause| damaged(&self.id, &cause))?,
        )? {
            DataType::Struct(fields) => Ok(fields.to_vec()),
            _ => Err(damaged(&self.id, &"its schema is no struct")),
        }
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.configuration.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.property(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Whether a column at any depth has metadata whose key begins so.
    pub(crate) fn marks_a_column(&self, key: &str) -> bool {
        self.schema_string.contains(&format!("\"{key}"))
    }

    pub(crate) fn maps_columns(&self) -> bool {
        self.property("delta.columnMapping.mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("none"))
    }
}
