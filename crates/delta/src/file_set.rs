//! From a log's files to those that a source reads, and from written files to a log's.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_expr::text::{Style, parse_date, parse_timestamp, parse_wall_clock, value_to_string};
use firesteel_sources::{Bounds, FIELD_ID_KEY, FileSet, TableFile, WrittenFile, in_parallel, partition_value};
use firesteel_storage::{Entry, Location};
use firesteel_types::{DataType, Field, Result, Settings, Value, Zone};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value as Json, json};

use crate::actions::{Add, Metadata};

const NOT_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=').remove(b'~');
const INDEXED_COLUMNS: usize = 32;
/// Writers cut longer strings short in their statistics.
const WHOLE_STRING_BYTES: usize = 32;
const READING_THREADS: usize = 16;

/// What a path in the log names.
pub(crate) fn locate(table: &Location, uri: &str, settings: &Settings) -> Result<Location> {
    let path = percent_decode_str(uri).decode_utf8_lossy();
    match uri.split('/').next() {
        Some("") => Ok(table.root().join(&*path)),
        Some(scheme) if scheme.ends_with(':') => Location::parse(&path, settings),
        _ => Ok(table.join(&*path)),
    }
}

impl Add {
    pub fn location(&self, table: &Location, settings: &Settings) -> Result<Location> {
        locate(table, &self.path, settings)
    }
}

fn value_in(file: &Add, key: &Field, settings: &Settings) -> Result<Value> {
    match file.partition_values.get(&*key.name) {
        Some(Some(text)) if !text.is_empty() => partition_value(text, key, settings),
        _ => Ok(Value::Null),
    }
}

fn partition_texts(keys: &[Field], values: &[Value]) -> Result<BTreeMap<String, Option<String>>> {
    let text = |(key, value): (&Field, &Value)| {
        let text = (!value.is_null()).then(|| text_of(value, &key.data_type)).transpose()?;
        Ok((key.name.to_string(), text.filter(|text| !text.is_empty())))
    };
    keys.iter().zip(values).map(text).collect()
}

/// The field as the files name it.
fn physical(field: &Field, by_id: bool) -> Field {
    fn within(data_type: &DataType, by_id: bool) -> DataType {
        match data_type {
            DataType::Struct(fields) => DataType::structure(fields.iter().map(|field| physical(field, by_id))),
            DataType::Array(element, nulls) => DataType::array(within(element, by_id), *nulls),
            DataType::Map(key, value, nulls) => DataType::map(within(key, by_id), within(value, by_id), *nulls),
            other => other.clone(),
        }
    }
    let marks: Json = field.metadata.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let name = marks["delta.columnMapping.physicalName"].as_str().unwrap_or(&field.name);
    let metadata = by_id.then(|| json!({ FIELD_ID_KEY: marks["delta.columnMapping.id"] }).to_string().into());
    Field { metadata, ..Field::new(name, within(&field.data_type, by_id), field.nullable) }
}

fn bounds_of(stats: &Json, field: &Field) -> Option<Bounds> {
    // Timestamps are cut to milliseconds.
    let value = |part: &str, slack: i64| {
        let value = &stats[part][&*field.name];
        Some(match &field.data_type {
            DataType::String => Value::String(value.as_str().filter(|text| text.len() < WHOLE_STRING_BYTES)?.into()),
            DataType::Date => Value::Int(parse_date(value.as_str()?)?.into()),
            DataType::Timestamp => Value::Int(parse_timestamp(value.as_str()?, &Zone::utc())? + slack),
            DataType::TimestampNtz => Value::Int(parse_wall_clock(value.as_str()?)? + slack),
            other => Value::Int(value.as_i64().filter(|_| other.is_integral())?),
        })
    };
    Some(Bounds { least: value("minValues", -1000)?, most: value("maxValues", 1000)? })
}

impl Metadata {
    /// The columns in the files, and then the partition columns in their order.
    fn split_fields(&self) -> Result<(Vec<Field>, Vec<Field>)> {
        let place =
            |field: &Field| self.partition_columns.iter().position(|name| name.eq_ignore_ascii_case(&field.name));
        Ok(self.fields()?.into_iter().sorted_by_key(place).partition(|field| place(field).is_none()))
    }

    /// Some files of the table in this folder. Its partition columns come last.
    pub fn file_set(&self, folder: &Location, files: &[Arc<Add>], settings: &Settings) -> Result<FileSet> {
        let ((own, keys), by_id) = (self.split_fields()?, self.property("delta.columnMapping.mode") == Some("id"));
        let stored_form = |field: &Field| if self.maps_columns() { physical(field, by_id) } else { field.clone() };
        let (stored, stored_keys) =
            (own.iter().map(stored_form).collect_vec(), keys.iter().map(stored_form).collect_vec());
        let describe = |file: &Arc<Add>| {
            let stats: Json = file.stats.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            let deleted = file.deletion_vector.as_ref().map(|vector| vector.rows(folder, settings)).transpose()?;
            Ok(TableFile {
                entry: Entry::immutable(
                    locate(folder, &file.path, settings)?,
                    file.size,
                    file.modification_time * 1000,
                ),
                partition: stored_keys.iter().map(|key| value_in(file, key, settings)).try_collect()?,
                rows: stats["numRecords"].as_u64().map(|rows| rows as usize),
                bounds: stored.iter().take(INDEXED_COLUMNS).map(|field| bounds_of(&stats, field)).collect(),
                deleted: deleted.unwrap_or_default().into(),
            })
        };
        let threads = READING_THREADS.min(files.iter().filter(|file| file.has_deleted_rows()).count());
        let shown = |field: Field| Field { nullable: true, data_type: field.data_type.as_nullable(), ..field };
        Ok(FileSet {
            format: "parquet".into(),
            roots: vec![folder.clone()],
            files: in_parallel(files, threads, describe)?,
            fields: own.into_iter().chain(keys).map(shown).collect(),
            stored,
            ..FileSet::default()
        })
    }

    /// Tells a file's partition as it would be spelt here, since writers spell one value in several ways.
    pub fn partition_reader(
        &self,
        settings: &Settings,
    ) -> Result<impl Fn(&Add) -> Result<BTreeMap<String, Option<String>>> + use<>> {
        let (keys, settings) = (self.split_fields()?.1, settings.clone());
        Ok(move |file: &Add| {
            partition_texts(&keys, &keys.iter().map(|key| value_in(file, key, &settings)).collect::<Result<Vec<_>>>()?)
        })
    }

    /// How the log will name files that were written with this table's columns.
    pub fn adds_for(&self, files: &[WrittenFile]) -> Result<Vec<Arc<Add>>> {
        let ((own, keys), now) = (self.split_fields()?, crate::now_millis());
        let add = |file: &WrittenFile| {
            Ok(Arc::new(Add {
                path: utf8_percent_encode(&file.path, NOT_IN_PATHS).to_string(),
                partition_values: partition_texts(&keys, &file.partition)?,
                size: file.length,
                modification_time: now,
                stats: Some(stats_of(file, &own).to_string()),
                ..Add::default()
            }))
        };
        files.iter().map(add).collect()
    }
}

/// An instant is in UTC, so that it means the same to every reader.
fn text_of(value: &Value, data_type: &DataType) -> Result<String> {
    let text = value_to_string(value, data_type, Style::Ansi, &Zone::utc())?;
    Ok(if *data_type == DataType::Timestamp { text.replacen(' ', "T", 1) + "Z" } else { text })
}

fn stats_of(file: &WrittenFile, fields: &[Field]) -> Json {
    let mut stats = json!({ "numRecords": file.rows, "minValues": {}, "maxValues": {}, "nullCount": {} });
    for (field, column) in fields.iter().zip(&file.columns).take(INDEXED_COLUMNS) {
        column.nulls.iter().for_each(|nulls| stats["nullCount"][&*field.name] = json!(nulls));
        let json_of = |value: &Value| match (value, &field.data_type) {
            (Value::Int(number), data_type) if data_type.is_integral() => Some(json!(number)),
            (Value::String(text), _) => Some(json!(&**text)),
            (_, data_type @ (DataType::Date | DataType::Timestamp | DataType::TimestampNtz)) => {
                let text = text_of(value, data_type).ok()?.replacen(' ', "T", 1);
                text.starts_with(|first: char| first.is_ascii_digit()).then(|| json!(text))
            }
            _ => None,
        };
        if let Some((least, most)) = column.bounds.as_ref().and_then(|it| json_of(&it.least).zip(json_of(&it.most))) {
            (stats["minValues"][&*field.name], stats["maxValues"][&*field.name]) = (least, most);
        }
    }
    stats
}
