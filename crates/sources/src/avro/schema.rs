//! The schema of a file's rows as Spark's types.

use firesteel_functions_structured::AvroSchema;
use firesteel_types::{DataType, Field, Result};

use crate::batches::invalid;

pub(super) fn fields_of(schema: &serde_json::Value) -> Result<Vec<Field>> {
    match AvroSchema::parse(schema)?.data_type.as_nullable() {
        DataType::Struct(fields) if schema["type"] == "record" => Ok(fields.to_vec()),
        other => Err(invalid(format_args!("Its rows are of type {}, and not records.", other.sql()))),
    }
}
