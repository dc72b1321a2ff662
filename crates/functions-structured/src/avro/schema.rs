//! Avro schemas, and the types that Spark gives them.

use firesteel_expr::prelude::*;
use foldhash::HashMap;
use serde_json::{Value as Json, json};

/// A named type may be used twice in the next, and so on, which makes a short text stand for a huge type.
const MOST_PARTS: usize = 100_000;

pub struct AvroSchema {
    pub data_type: DataType,
    pub(super) nullable: bool,
    pub(super) form: Form,
    parts: usize,
}

pub(super) enum Form {
    Null,
    Boolean,
    /// An `int` or a `long`, one of which stands for so many of the type's own units.
    Integer(i64),
    Float,
    Double,
    /// `bytes` or `string`, or else `fixed` of this size.
    Bytes(Option<usize>),
    Enum(Vec<Arc<str>>),
    Array(Arc<AvroSchema>),
    Map(Arc<AvroSchema>),
    Record(Vec<Arc<AvroSchema>>),
    /// With `members`, the value is a struct with a field for each branch but null.
    Union {
        branches: Vec<Arc<AvroSchema>>,
        members: bool,
    },
}

pub(super) fn invalid(reason: impl std::fmt::Display) -> Error {
    error!(Analysis, "INVALID_SCHEMA.PARSE_ERROR", "The Avro schema is not valid: {reason}.")
}

impl AvroSchema {
    pub fn parse(json: &Json) -> Result<Arc<Self>> {
        Names::default().schema_of(json, "")
    }

    fn new(form: Form, data_type: DataType) -> Result<Arc<Self>> {
        let inner = match &form {
            Form::Array(part) | Form::Map(part) => std::slice::from_ref(part),
            Form::Record(parts) | Form::Union { branches: parts, .. } => parts,
            _ => &[],
        };
        let parts = 1 + inner.iter().map(|part| part.parts).sum::<usize>();
        if parts > MOST_PARTS {
            return Err(invalid(format_args!("it has more than {MOST_PARTS} parts")));
        }
        let nullable =
            matches!(form, Form::Null) || (matches!(form, Form::Union { .. }) && inner.iter().any(|it| it.nullable));
        Ok(Arc::new(Self { data_type, nullable, form, parts }))
    }
}

/// The named types that are complete, by their full names.
#[derive(Default)]
struct Names(HashMap<String, Arc<AvroSchema>>);

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

impl Names {
    fn schema_of(&mut self, json: &Json, namespace: &str) -> Result<Arc<AvroSchema>> {
        let (form, data_type) = match json {
            Json::Array(branches) => return self.union(branches, namespace),
            Json::String(name) => match name.as_str() {
                "null" => (Form::Null, DataType::Null),
                "boolean" => (Form::Boolean, DataType::Boolean),
                "int" => (Form::Integer(1), DataType::Int),
                "long" => (Form::Integer(1), DataType::Long),
                "float" => (Form::Float, DataType::Float),
                "double" => (Form::Double, DataType::Double),
                "bytes" => (Form::Bytes(None), DataType::Binary),
                "string" => (Form::Bytes(None), DataType::String),
                _ => {
                    let known = self.0.get(&full_name(name, namespace)).or(self.0.get(name));
                    return known.cloned().ok_or_else(|| unsupported!("the recursive or unknown Avro type `{name}`"));
                }
            },
            _ => {
                let name =
                    json["name"].as_str().map(|name| full_name(name, json["namespace"].as_str().unwrap_or(namespace)));
                let namespace = name.as_ref().map_or(namespace, |name| name.rsplit_once('.').unwrap_or_default().0);
                let schema = self.described(json, namespace)?;
                self.0.extend(name.map(|name| (name, schema.clone())));
                return Ok(schema);
            }
        };
        AvroSchema::new(form, data_type)
    }

    fn described(&mut self, json: &Json, namespace: &str) -> Result<Arc<AvroSchema>> {
        let (kind, logical) =
            (json["type"].as_str().unwrap_or_default(), json["logicalType"].as_str().unwrap_or_default());
        let (spark_type, all) =
            (&json["spark.sql.catalyst.type"], |key: &str| json[key].as_array().into_iter().flatten());
        let size = || match json["size"].as_u64() {
            _ if kind != "fixed" => Ok(None),
            size => size.map(|size| Some(size as usize)).ok_or_else(|| invalid("a `fixed` has no size")),
        };
        let micros = Form::Integer(if logical.ends_with("millis") { 1000 } else { 1 });
        let (form, data_type) = match (kind, logical) {
            ("int", "date") => (Form::Integer(1), DataType::Date),
            ("long", "timestamp-millis" | "timestamp-micros") => (micros, DataType::Timestamp),
            ("long", "local-timestamp-millis" | "local-timestamp-micros") => (micros, DataType::TimestampNtz),
            ("long", "time-micros") if spark_type.is_string() => {
                (Form::Integer(1000), DataType::from_json(spark_type)?)
            }
            ("int" | "long", _) if spark_type.is_string() => (Form::Integer(1), DataType::from_json(spark_type)?),
            ("long", "time-micros") => (Form::Integer(1000), DataType::Time(6)),
            ("bytes" | "fixed", "decimal") => match (json["precision"].as_u64(), json["scale"].as_u64().unwrap_or(0)) {
                (Some(precision @ 1..=38), scale) if scale <= precision => {
                    (Form::Bytes(size()?), DataType::Decimal(precision as u8, scale as i8))
                }
                _ => return Err(unsupported!("an Avro decimal of precision {}", json["precision"])),
            },
            ("fixed", "duration") => return Err(unsupported!("Avro durations")),
            ("fixed", _) => (Form::Bytes(size()?), DataType::Binary),
            ("enum", _) => {
                (Form::Enum(all("symbols").filter_map(Json::as_str).map(Into::into).collect()), DataType::String)
            }
            ("array", _) => {
                let item = self.schema_of(&json["items"], namespace)?;
                (Form::Array(item.clone()), DataType::array(item.data_type.clone(), item.nullable))
            }
            ("map", _) => {
                let value = self.schema_of(&json["values"], namespace)?;
                (Form::Map(value.clone()), DataType::map(DataType::String, value.data_type.clone(), value.nullable))
            }
            ("record", _) => {
                let parts =
                    all("fields").map(|field| self.schema_of(&field["type"], namespace)).collect::<Result<Vec<_>>>()?;
                let field = |(field, part): (&Json, &Arc<AvroSchema>)| {
                    Field::new(field["name"].as_str().unwrap_or_default(), part.data_type.clone(), part.nullable)
                };
                let data_type = DataType::structure(all("fields").zip(&parts).map(field));
                (Form::Record(parts), data_type)
            }
            _ if json["type"].is_null() => return Err(invalid("it lacks a type")),
            _ => return self.schema_of(&json["type"], namespace),
        };
        if matches!(form, Form::Integer(_))
            && (data_type.is_floating() || !matches!(data_type.to_arrow().primitive_width(), Some(..=8)))
        {
            return Err(invalid(format_args!("a whole number cannot hold {}", data_type.sql())));
        }
        AvroSchema::new(form, data_type)
    }

    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<Arc<AvroSchema>> {
        use DataType::{Double, Float, Int, Long, Null};
        let branches = branches.iter().map(|branch| self.schema_of(branch, namespace)).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = branches.iter().map(|branch| branch.data_type.clone()).filter(|it| *it != Null).collect();
        let member =
            |(index, data_type): (usize, &DataType)| Field::new(format!("member{index}"), data_type.clone(), true);
        let (data_type, members) = match types.as_slice() {
            [] => (Null, false),
            [only] => (only.clone(), false),
            [Int, Long] | [Long, Int] => (Long, false),
            [Float, Double] | [Double, Float] => (Double, false),
            _ => (DataType::structure(types.iter().enumerate().map(member)), true),
        };
        AvroSchema::new(Form::Union { branches, members }, data_type)
    }
}

/// The schema that Spark writes a type by. Names do not show in the encoding, so records have none.
pub(super) fn json_for(data_type: &DataType, nullable: bool) -> Result<Json> {
    let logical = |kind: &str, logical: &str| json!({"type": kind, "logicalType": logical});
    let marked = |kind: &str| json!({"type": kind, "spark.sql.catalyst.type": data_type.to_json()});
    let plain = match data_type {
        DataType::Null => return Ok(json!("null")),
        DataType::Byte | DataType::Short | DataType::Int => json!("int"),
        DataType::Boolean | DataType::Long | DataType::Float | DataType::Double => json!(data_type.type_name()),
        DataType::String | DataType::Collated(_) => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date => logical("int", "date"),
        DataType::Timestamp => logical("long", "timestamp-micros"),
        DataType::TimestampNtz => logical("long", "local-timestamp-micros"),
        DataType::Time(_) => logical("long", "time-micros"),
        DataType::YearMonth(..) => marked("int"),
        DataType::DayTime(..) => marked("long"),
        DataType::Decimal(precision, scale) => {
            let size = (10_u128.pow((*precision).into()).ilog2() + 2).div_ceil(8);
            json!({"type": "fixed", "size": size, "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        DataType::Array(element, nulls) => json!({"type": "array", "items": json_for(element, *nulls)?}),
        DataType::Map(key, value, nulls) if **key == DataType::String => {
            json!({"type": "map", "values": json_for(value, *nulls)?})
        }
        DataType::Struct(fields) => {
            let field =
                |field: &Field| Ok(json!({"name": &*field.name, "type": json_for(&field.data_type, field.nullable)?}));
            json!({"type": "record", "fields": fields.iter().map(field).collect::<Result<Vec<_>>>()?})
        }
        other => return Err(unsupported!("writing {} as Avro", other.sql())),
    };
    Ok(if nullable { json!([plain, "null"]) } else { plain })
}
