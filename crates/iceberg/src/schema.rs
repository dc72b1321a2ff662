//! Iceberg's types as Spark's.

use firesteel_sources::FIELD_ID_KEY;
use firesteel_types::{DataType, Field, Result, unsupported};
use serde_json::{Value as Json, json};

/// The fields of a schema or a struct, each with its id if they are to be found in files.
pub(crate) fn fields(structure: &Json, with_ids: bool) -> Result<Vec<Field>> {
    let field = |json: &Json| {
        let metadata = with_ids.then(|| json!({ FIELD_ID_KEY: json["id"] }).to_string().into());
        Ok(Field {
            metadata,
            ..Field::new(json["name"].as_str().unwrap_or_default(), type_of(&json["type"], with_ids)?, true)
        })
    };
    crate::items(&structure["fields"]).iter().map(field).collect()
}

fn type_of(json: &Json, with_ids: bool) -> Result<DataType> {
    Ok(match json.as_str().or(json["type"].as_str()).unwrap_or_default() {
        "struct" => DataType::structure(fields(json, with_ids)?),
        "list" => DataType::array(type_of(&json["element"], with_ids)?, true),
        "map" => DataType::map(type_of(&json["key"], with_ids)?, type_of(&json["value"], with_ids)?, true),
        "int" => DataType::Int,
        "timestamp" => DataType::TimestampNtz,
        "timestamptz" => DataType::Timestamp,
        "time" => DataType::Time(6),
        fixed if fixed.starts_with("fixed[") => DataType::Binary,
        same @ ("boolean" | "long" | "float" | "double" | "date" | "string" | "binary") => {
            DataType::from_json(&same.into())?
        }
        decimal if decimal.starts_with("decimal(") => DataType::from_json(&decimal.replace(' ', "").into())?,
        other => return Err(unsupported!("Iceberg's type {other}")),
    })
}
