//! Reads a snapshot's manifests.

use firesteel_sources::{Bounds, TableFile, in_parallel, read_values};
use firesteel_storage::{Entry, HadoopSettings, Location};
use firesteel_types::{DataType, Field, Result, Settings, Value, unsupported};
use foldhash::HashMap;
use itertools::Itertools;
use serde_json::Value as Json;

use crate::{damaged, items};

const THREADS: usize = 16;
const DELETED: i64 = 2;

/// A value with its type, so that its parts can be reached by name.
#[derive(Clone, Copy)]
struct Typed<'a>(&'a Value, &'a DataType);

impl<'a> Typed<'a> {
    fn get(self, name: &str) -> Self {
        let DataType::Struct(fields) = self.1 else { return Self(&Value::Null, &DataType::Null) };
        let mut parts = fields.iter().zip(self.0.as_items().unwrap_or_default());
        parts
            .find(|(field, _)| &*field.name == name)
            .map_or(Self(&Value::Null, &DataType::Null), |(field, value)| Self(value, &field.data_type))
    }

    fn int(self, name: &str) -> Option<i64> {
        self.get(name).0.as_int()
    }

    fn text(self, name: &str) -> &'a str {
        self.get(name).0.as_str().unwrap_or_default()
    }

    /// In a map from ids, which Avro stores as a list of pairs.
    fn of_id(self, id: i64) -> Option<&'a Value> {
        let mut pairs = self.0.as_items()?.iter().filter_map(Value::as_items);
        pairs.find(|pair| pair.first() == Some(&Value::Int(id)))?.get(1)
    }
}

struct Listed {
    /// As the manifests spell it.
    path: String,
    sequence: i64,
    is_deletes: bool,
    file: TableFile,
}

pub(crate) struct Manifests<'a> {
    pub table: &'a Json,
    pub schema: &'a Json,
    pub stored: &'a [Field],
    pub hadoop: &'a HadoopSettings,
    pub settings: &'a Settings,
}

impl Manifests<'_> {
    fn records(&self, path: &str) -> Result<(DataType, Vec<Value>)> {
        let file = Location::parse_with(path, self.hadoop)?;
        read_values("avro", &file.status()?.ok_or_else(|| damaged(&file, "it is gone"))?, None, self.settings)
    }

    pub fn files(&self, snapshot: &Json) -> Result<Vec<TableFile>> {
        if self.table["properties"].get("schema.name-mapping.default").is_some()
            && items(&self.table["schemas"]).len() > 1
        {
            return Err(unsupported!("Iceberg tables whose schema changed after files without ids were added"));
        }
        let manifests: Vec<(String, i64)> = match snapshot["manifest-list"].as_str() {
            Some(list) => {
                let (data_type, rows) = self.records(list)?;
                let rows = rows.iter().map(|row| Typed(row, &data_type));
                rows.map(|row| (row.text("manifest_path").into(), row.int("sequence_number").unwrap_or(0))).collect()
            }
            None => items(&snapshot["manifests"]).iter().filter_map(|path| Some((path.as_str()?.into(), 0))).collect(),
        };
        let listed = in_parallel(&manifests, THREADS, |(path, sequence)| self.entries(path, *sequence))?;
        let (deletes, data): (Vec<_>, Vec<_>) = listed.into_iter().flatten().partition(|listed| listed.is_deletes);
        let columns = [Field::new("file_path", DataType::String, true), Field::new("pos", DataType::Long, true)];
        let sequences: HashMap<&str, i64> = data.iter().map(|listed| (&*listed.path, listed.sequence)).collect();
        let positions = in_parallel(&deletes, THREADS, |listed| {
            let (data_type, rows) = read_values("parquet", &listed.file.entry, Some(&columns), self.settings)?;
            let applies = |row: Typed| {
                let (path, _) =
                    sequences.get_key_value(row.text("file_path")).filter(|(_, it)| **it <= listed.sequence)?;
                Some((*path, row.int("pos")? as u64))
            };
            Ok(rows.iter().filter_map(|row| applies(Typed(row, &data_type))).collect_vec())
        })?;
        let deleted = positions.into_iter().flatten().into_group_map();
        let without_deleted = |listed: &Listed| {
            let rows = deleted.get(&*listed.path).into_iter().flatten().copied().sorted_unstable().dedup();
            TableFile { deleted: rows.collect(), ..listed.file.clone() }
        };
        Ok(data.iter().map(without_deleted).collect())
    }

    fn entries(&self, manifest: &str, inherited: i64) -> Result<Vec<Listed>> {
        let (data_type, rows) = self.records(manifest)?;
        let entry = |row: Typed| {
            let file = row.get("data_file");
            let (path, format, content) =
                (file.text("file_path"), file.text("file_format"), file.int("content").unwrap_or(0));
            if content > 1 {
                return Err(unsupported!("Iceberg's equality deletes"));
            } else if !format.eq_ignore_ascii_case("parquet") {
                return Err(unsupported!("Iceberg tables with files of {format}"));
            }
            let length = file.int("file_size_in_bytes").unwrap_or(0) as u64;
            let ids = items(&self.schema["fields"]).iter().map(|field| field["id"].as_i64());
            Ok(Listed {
                file: TableFile {
                    rows: file.int("record_count").map(|rows| rows as usize),
                    bounds: self
                        .stored
                        .iter()
                        .zip(ids)
                        .map(|(field, id)| bounds_of(file, id?, &field.data_type))
                        .collect(),
                    ..TableFile::new(Entry::immutable(Location::parse_with(path, self.hadoop)?, length, 0), Vec::new())
                },
                path: path.into(),
                sequence: row.int("sequence_number").unwrap_or(inherited),
                is_deletes: content == 1,
            })
        };
        rows.iter()
            .map(|row| Typed(row, &data_type))
            .filter(|row| row.int("status") != Some(DELETED))
            .map(entry)
            .collect()
    }
}

fn bounds_of(file: Typed, id: i64, data_type: &DataType) -> Option<Bounds> {
    let value = |name: &str| {
        let bytes = file.get(name).of_id(id)?.as_bytes()?;
        let number = || {
            bytes.try_into().map(i64::from_le_bytes).or(bytes.try_into().map(|it| i32::from_le_bytes(it).into())).ok()
        };
        match data_type {
            DataType::String => Some(Value::String(std::str::from_utf8(bytes).ok()?.into())),
            DataType::Int | DataType::Long | DataType::Date | DataType::Timestamp | DataType::TimestampNtz => {
                number().map(Value::Int)
            }
            _ => None,
        }
    };
    Some(Bounds { least: value("lower_bounds")?, most: value("upper_bounds")? })
}
