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

pub(crate) fn comment_clause(field: &Field) -> String {
    comment_of(field).map(|text| format!(" COMMENT {}", sql_string(&text))).unwrap_or_default()
}

/// With every string's collation, so that it means the same under any default.
fn explicit_type(data_type: &DataType) -> String {
    let member = |field: &Field| {
        let constraint = if field.nullable { "" } else { " NOT NULL" };
        format!(
            "{}: {}{constraint}{}",
            quote_if_needed(&field.name),
            explicit_type(&field.data_type),
            comment_clause(field)
        )
    };
    match data_type {
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => {
            format!("{} COLLATE UTF8_BINARY", data_type.sql())
        }
        DataType::Array(element, _) => format!("ARRAY<{}>", explicit_type(element)),
        DataType::Map(key, value, _) => format!("MAP<{}, {}>", explicit_type(key), explicit_type(value)),
        DataType::Struct(fields) => format!("STRUCT<{}>", fields.iter().map(member).collect::<Vec<_>>().join(", ")),
        other => other.sql(),
    }
}

/// As `SHOW CREATE TABLE` has it.
pub(crate) fn column_definition(field: &Field) -> String {
    column_ddl(field, &explicit_type(&field.data_type))
}

fn column_ddl(field: &Field, data_type: &str) -> String {
    let constraint = if field.nullable { "" } else { " NOT NULL" };
    let default = entry(field, DEFAULT_KEY).map(|text| format!(" DEFAULT {text}")).unwrap_or_default();
    format!("{} {data_type}{constraint}{default}{}", quote_if_needed(&field.name), comment_clause(field))
}

/// As in `a INT,b STRING NOT NULL`.
pub fn schema_ddl(fields: &[Field]) -> String {
    fields.iter().map(|field| column_ddl(field, &field.data_type.sql())).collect::<Vec<_>>().join(",")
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
