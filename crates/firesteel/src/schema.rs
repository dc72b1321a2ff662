//! Schemas as text, and the entries that SQL keeps in a field's metadata.

use firesteel_plan::Expr;
use firesteel_sql::DEFAULT_KEY;
use firesteel_types::{DataType, Field, Result, Settings, quote_if_needed};
use serde_json::{Map, Value as Json};

pub(crate) const COMMENT_KEY: &str = "comment";

fn metadata(field: &Field) -> Map<String, Json> {
    field.metadata.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

pub(crate) fn entry(field: &Field, key: &str) -> Option<String> {
    metadata(field).get(key)?.as_str().map(Into::into)
}

/// Sets an entry, or removes it.
pub(crate) fn set_entry(field: &mut Field, key: &str, value: Option<String>) {
    let mut entries = metadata(field);
    entries.remove(key);
    entries.extend(value.map(|value| (key.into(), value.into())));
    field.metadata = (!entries.is_empty()).then(|| Json::Object(entries).to_string().into());
}

pub fn comment_of(field: &Field) -> Option<String> {
    entry(field, COMMENT_KEY)
}

pub(crate) fn default_of(field: &Field, settings: &Settings) -> Result<Option<Expr>> {
    entry(field, DEFAULT_KEY).map(|text| firesteel_sql::parse_expression(&text, settings)).transpose()
}

pub(crate) fn sql_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

pub(crate) fn column_ddl(field: &Field) -> String {
    let constraint = if field.nullable { "" } else { " NOT NULL" };
    let default = entry(field, DEFAULT_KEY).map(|text| format!(" DEFAULT {text}")).unwrap_or_default();
    let comment = comment_of(field).map(|text| format!(" COMMENT {}", sql_string(&text))).unwrap_or_default();
    format!("{} {}{constraint}{default}{comment}", quote_if_needed(&field.name), field.data_type.sql())
}

/// As in `a INT,b STRING NOT NULL`.
pub fn schema_ddl(fields: &[Field]) -> String {
    fields.iter().map(column_ddl).collect::<Vec<_>>().join(",")
}

/// What `printSchema` prints, down to so many levels.
pub fn schema_tree(fields: &[Field], levels: Option<usize>) -> String {
    let mut tree = String::from("root\n");
    branches(&DataType::structure(fields.to_vec()), " |", levels.unwrap_or(usize::MAX), &mut tree);
    tree
}

fn branches(parent: &DataType, prefix: &str, levels: usize, tree: &mut String) {
    let mut branch = |name: &str, data_type: &DataType, remark: String| {
        *tree += &format!("{prefix}-- {name}: {}{remark}\n", data_type.type_name());
        branches(data_type, &format!("{prefix}    |"), levels - 1, tree);
    };
    match parent {
        _ if levels == 0 => {}
        DataType::Struct(fields) => {
            fields.iter().for_each(|it| branch(&it.name, &it.data_type, format!(" (nullable = {})", it.nullable)))
        }
        DataType::Array(element, nulls) => branch("element", element, format!(" (containsNull = {nulls})")),
        DataType::Map(key, value, nulls) => {
            branch("key", key, String::new());
            branch("value", value, format!(" (valueContainsNull = {nulls})"));
        }
        _ => {}
    }
}
