//! An Avro schema as Spark's types.

use firesteel_types::{DataType, Field, Result, unsupported};
use foldhash::HashMap;
use serde_json::Value;

use crate::batches::invalid;

pub(super) fn fields_of(schema: &Value) -> Result<Vec<Field>> {
    match Names::default().type_of(schema, "")? {
        DataType::Struct(fields) if schema["type"] == "record" => Ok(fields.to_vec()),
        other => Err(invalid(format_args!("Its rows are of type {}, and not records.", other.sql()))),
    }
}

/// The named types that are complete, by their full names.
#[derive(Default)]
struct Names(HashMap<String, DataType>);

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

impl Names {
    fn type_of(&mut self, schema: &Value, namespace: &str) -> Result<DataType> {
        Ok(match schema {
            Value::Array(branches) => self.union(branches, namespace)?,
            Value::String(name) => match name.as_str() {
                "null" => DataType::Null,
                "boolean" => DataType::Boolean,
                "int" => DataType::Int,
                "long" => DataType::Long,
                "float" => DataType::Float,
                "double" => DataType::Double,
                "bytes" => DataType::Binary,
                "string" => DataType::String,
                _ => (self.0.get(&full_name(name, namespace)).or(self.0.get(name)).cloned())
                    .ok_or_else(|| unsupported!("the recursive Avro type `{name}`"))?,
            },
            _ => {
                let name = schema["name"]
                    .as_str()
                    .map(|name| full_name(name, schema["namespace"].as_str().unwrap_or(namespace)));
                let namespace = name.as_ref().map_or(namespace, |name| name.rsplit_once('.').unwrap_or_default().0);
                let data_type = self.described(schema, namespace)?;
                self.0.extend(name.map(|name| (name, data_type.clone())));
                data_type
            }
        })
    }

    fn described(&mut self, schema: &Value, namespace: &str) -> Result<DataType> {
        let (kind, logical) =
            (schema["type"].as_str().unwrap_or_default(), schema["logicalType"].as_str().unwrap_or_default());
        let spark_type = &schema["spark.sql.catalyst.type"];
        Ok(match (kind, logical) {
            ("int", "date") => DataType::Date,
            ("long", "timestamp-millis" | "timestamp-micros") => DataType::Timestamp,
            ("long", "local-timestamp-millis" | "local-timestamp-micros") => DataType::TimestampNtz,
            ("int" | "long", _) if spark_type.is_string() => DataType::from_json(spark_type)?,
            ("long", "time-micros") => DataType::Time(6),
            ("bytes" | "fixed", "decimal") => {
                match (schema["precision"].as_u64(), schema["scale"].as_u64().unwrap_or(0)) {
                    (Some(precision @ 1..=38), scale) if scale <= precision => {
                        DataType::Decimal(precision as u8, scale as i8)
                    }
                    _ => return Err(unsupported!("an Avro decimal of precision {}", schema["precision"])),
                }
            }
            ("fixed", "duration") => return Err(unsupported!("Avro durations")),
            ("fixed", _) => DataType::Binary,
            ("enum", _) => DataType::String,
            ("array", _) => DataType::array(self.type_of(&schema["items"], namespace)?, true),
            ("map", _) => DataType::map(DataType::String, self.type_of(&schema["values"], namespace)?, true),
            ("record", _) => {
                let fields = schema["fields"].as_array().into_iter().flatten().map(|field| {
                    Ok(Field::new(
                        field["name"].as_str().unwrap_or_default(),
                        self.type_of(&field["type"], namespace)?,
                        true,
                    ))
                });
                DataType::structure(fields.collect::<Result<Vec<_>>>()?)
            }
            _ if schema["type"].is_null() => return Err(invalid("Its schema lacks a type.")),
            _ => self.type_of(&schema["type"], namespace)?,
        })
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<DataType> {
        use DataType::*;
        let mut types = branches.iter().map(|branch| self.type_of(branch, namespace)).collect::<Result<Vec<_>>>()?;
        types.retain(|data_type| *data_type != Null);
        let member =
            |(index, data_type): (usize, &DataType)| Field::new(&*format!("member{index}"), data_type.clone(), true);
        Ok(match types.as_slice() {
            [] => Null,
            [only] => only.clone(),
            [Int, Long] | [Long, Int] => Long,
            [Float, Double] | [Double, Float] => Double,
            _ => DataType::structure(types.iter().enumerate().map(member).collect::<Vec<_>>()),
        })
    }
}
