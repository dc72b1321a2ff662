//! The JSON form of types that Spark uses in schemas, Parquet footers and its protocol.

use serde_json::{Value as Json, json};

use crate::{DataType, DayTimeUnit, Field, MAX_PRECISION, Result, UserType, YearMonthUnit, error, unsupported};

impl DataType {
    pub fn to_json(&self) -> Json {
        match self {
            Self::Array(element, nulls) => {
                json!({"type": "array", "elementType": element.to_json(), "containsNull": nulls})
            }
            Self::Map(key, value, nulls) => {
                json!({"type": "map", "keyType": key.to_json(), "valueType": value.to_json(), "valueContainsNull": nulls})
            }
            Self::Struct(fields) => {
                json!({"type": "struct", "fields": fields.iter().map(field_to_json).collect::<Vec<_>>()})
            }
            Self::UserDefined(user) => {
                let (class, python, stored) = (&user.jvm_class, &user.python_class, user.stored.to_json());
                match &user.pickled_class {
                    None => json!({"type": "udt", "class": class, "pyClass": python, "sqlType": stored}),
                    pickled => json!({"type": "udt", "pyClass": python, "serializedClass": pickled, "sqlType": stored}),
                }
            }
            other => other.type_name().into(),
        }
    }

    pub fn from_json_text(text: &str) -> Result<Self> {
        Self::from_json(&serde_json::from_str(text).unwrap_or_default())
    }

    pub fn from_json(json: &Json) -> Result<Self> {
        let invalid = || error!(IllegalArgument, "INVALID_JSON_DATA_TYPE", "`{json}` is not the JSON of a data type.");
        if let Some(name) = json.as_str() {
            return named_type(name).ok_or_else(invalid);
        }
        let part = |key: &str| Self::from_json(&json[key]);
        let flag = |key: &str| json[key].as_bool().unwrap_or(true);
        match json["type"].as_str() {
            Some("array") => Ok(Self::array(part("elementType")?, flag("containsNull"))),
            Some("map") => Ok(Self::map(part("keyType")?, part("valueType")?, flag("valueContainsNull"))),
            Some("struct") => {
                let field = |json: &Json| {
                    let metadata = json["metadata"].as_object().filter(|entries| !entries.is_empty());
                    Ok(Field {
                        name: json["name"].as_str().ok_or_else(invalid)?.into(),
                        data_type: with_collation(Self::from_json(&json["type"])?, json)?,
                        nullable: json["nullable"].as_bool().unwrap_or(true),
                        metadata: metadata.map(|_| json["metadata"].to_string().into()),
                    })
                };
                Ok(Self::Struct(
                    json["fields"].as_array().ok_or_else(invalid)?.iter().map(field).collect::<Result<_>>()?,
                ))
            }
            Some("udt") => {
                let [jvm_class, python_class, pickled_class] =
                    ["class", "pyClass", "serializedClass"].map(|key| json[key].as_str().map(String::from));
                Ok(Self::user_defined(UserType { jvm_class, python_class, pickled_class, stored: part("sqlType")? }))
            }
            _ => Err(invalid()),
        }
    }
}

/// Spark writes a field's collation in its metadata, so that older readers see a plain string.
fn with_collation(data_type: DataType, field: &Json) -> Result<DataType> {
    let Some(collations) = field["metadata"]["__COLLATIONS"].as_object() else { return Ok(data_type) };
    match (collations.values().next().and_then(Json::as_str), &data_type) {
        (Some(name), DataType::String | DataType::Array(..)) => {
            Ok(data_type.with_strings(&DataType::collated(name.rsplit('.').next().unwrap_or(name))?))
        }
        _ => Err(unsupported!("collated strings in a map")),
    }
}

fn field_to_json(field: &Field) -> Json {
    let metadata = field.metadata.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(json!({}));
    json!({"name": &*field.name, "type": field.data_type.to_json(), "nullable": field.nullable, "metadata": metadata})
}

fn named_type(name: &str) -> Option<DataType> {
    use DataType::*;
    if let Some(collation) = name.strip_prefix("string collate ") {
        return DataType::collated(collation).ok();
    }
    if let Some((kind, arguments)) = name.strip_suffix(')').and_then(|call| call.split_once('(')) {
        return match (kind, arguments.split_once(',')) {
            ("decimal", Some((precision, scale))) => {
                let precision = precision.trim().parse().ok().filter(|digits| (1..=MAX_PRECISION).contains(digits))?;
                Some(Decimal(precision, scale.trim().parse().ok()?))
            }
            ("char", None) => arguments.parse().ok().map(Char),
            ("varchar", None) => arguments.parse().ok().map(Varchar),
            ("time", None) => arguments.parse().ok().map(Time),
            _ => None,
        };
    }
    let plain = [Null, Boolean, Byte, Short, Int, Long, Float, Double, String, Binary, Date, Timestamp, TimestampNtz];
    let months = YearMonthUnit::ALL.into_iter().flat_map(|first| YearMonthUnit::ALL.map(|last| YearMonth(first, last)));
    let days = DayTimeUnit::ALL.into_iter().flat_map(|first| DayTimeUnit::ALL.map(|last| DayTime(first, last)));
    plain.into_iter().chain([CalendarInterval, Variant]).chain(months).chain(days).find(|kind| kind.type_name() == name)
}

/// Where Spark notes that a string column was declared as `CHAR` or `VARCHAR`.
const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

impl Field {
    /// As queries see it: a `STRING`, whose metadata tells if it had a length.
    pub fn without_length_limits(&self) -> Field {
        let mut plain = Field { data_type: self.data_type.without_length_limits(), ..self.clone() };
        if let DataType::Char(_) | DataType::Varchar(_) = self.data_type {
            let mut metadata = field_to_json(self)["metadata"].take();
            metadata[DECLARED_TYPE] = self.data_type.to_string().into();
            plain.metadata = Some(metadata.to_string().into());
        }
        plain
    }

    /// As it was declared: the inverse of [`Field::without_length_limits`].
    pub fn with_length_limits(&self) -> Field {
        let mut metadata = field_to_json(self)["metadata"].take();
        let declared =
            metadata.as_object_mut().and_then(|entries| named_type(entries.remove(DECLARED_TYPE)?.as_str()?));
        let Some(data_type) = declared.filter(|_| self.data_type == DataType::String) else { return self.clone() };
        let metadata =
            metadata.as_object().is_some_and(|entries| !entries.is_empty()).then(|| metadata.to_string().into());
        Field { data_type, metadata, ..self.clone() }
    }
}

/// The declared length of the `CHAR` column that has this metadata.
pub fn char_length_in(metadata: &str) -> Option<usize> {
    match named_type(serde_json::from_str::<Json>(metadata).ok()?[DECLARED_TYPE].as_str()?)? {
        DataType::Char(length) => Some(length as usize),
        _ => None,
    }
}
