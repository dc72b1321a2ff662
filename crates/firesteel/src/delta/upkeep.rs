//! `DESCRIBE HISTORY`, `DESCRIBE DETAIL`, `OPTIMIZE`, `VACUUM` and `RESTORE`.

use std::collections::HashSet;
use std::sync::Arc;

use firesteel_delta::{Add, Commit, Snapshot, Transaction};
use firesteel_plan::{Expr, Name, Options, PlanKind};
use firesteel_sql::{Condition, Upkeep};
use firesteel_storage::Location;
use firesteel_types::{DataType, Result, Value, bail};
use itertools::Itertools;
use serde_json::Value as Json;

use super::rows::{Rewrite, finish};
use crate::{Frame, Session};

const FILE_BYTES: u64 = 1 << 30;
const HISTORY: &str = "version BIGINT, timestamp TIMESTAMP, userId STRING, userName STRING, operation STRING, \
    operationParameters MAP<STRING, STRING>, job STRUCT<jobId: STRING>, notebook STRUCT<notebookId: STRING>, \
    clusterId STRING, readVersion BIGINT, isolationLevel STRING, isBlindAppend BOOLEAN, \
    operationMetrics MAP<STRING, STRING>, userMetadata STRING, engineInfo STRING";
const DETAIL: &str = "format STRING, id STRING, name STRING, description STRING, location STRING, createdAt TIMESTAMP, \
    lastModified TIMESTAMP, partitionColumns ARRAY<STRING>, clusteringColumns ARRAY<STRING>, numFiles BIGINT, \
    sizeInBytes BIGINT, properties MAP<STRING, STRING>, minReaderVersion INT, minWriterVersion INT, \
    tableFeatures ARRAY<STRING>";
const OPTIMIZED: &str = "path STRING, metrics STRUCT<numFilesAdded: BIGINT, numFilesRemoved: BIGINT>";
const RESTORED: &str = "table_size_after_restore BIGINT, num_of_files_after_restore BIGINT, num_removed_files BIGINT, \
    num_restored_files BIGINT, removed_files_size BIGINT, restored_files_size BIGINT";

/// Nothing for JSON that is not of the type.
fn value_of(json: &Json, data_type: &DataType) -> Value {
    let text = |json: &Json| Value::String(json.as_str().map_or_else(|| json.to_string(), String::from).into());
    match (json, data_type) {
        (Json::Null, _) => Value::Null,
        (_, DataType::String) => text(json),
        (Json::Bool(flag), DataType::Boolean) => Value::Boolean(*flag),
        (Json::Number(number), DataType::Int | DataType::Long | DataType::Timestamp) => {
            number.as_i64().map_or(Value::Null, Value::Int)
        }
        (Json::Array(items), DataType::Array(..)) => Value::Array(items.iter().map(text).collect()),
        (Json::Object(pairs), DataType::Map(..)) => {
            Value::Map(pairs.iter().map(|(key, it)| (Value::String(key.as_str().into()), text(it))).collect())
        }
        (Json::Object(_), DataType::Struct(fields)) => {
            Value::Struct(fields.iter().map(|it| value_of(&json[&*it.name], &it.data_type)).collect())
        }
        _ => Value::Null,
    }
}

fn bytes_of(files: &[Arc<Add>]) -> u64 {
    files.iter().map(|file| file.size).sum()
}

impl Session {
    fn report(&self, schema: &str, rows: impl IntoIterator<Item = Json>) -> Result<Frame> {
        let fields = firesteel_sql::parse_schema(schema, &Default::default())?;
        let values = |row: Json| fields.iter().map(|field| value_of(&row[&*field.name], &field.data_type)).collect();
        let rows = rows.into_iter().map(values).collect_vec();
        self.rows(fields, &rows)
    }

    pub(crate) fn keep_up(&self, name: &Name, task: &Upkeep) -> Result<Frame> {
        let table = self.stored(name)?;
        if !table.is_delta() {
            bail!(Analysis, "DELTA_ONLY_OPERATION", "This is only for Delta tables, and {} is not one.", table.address);
        }
        let (folder, snapshot) = (&table.folder, Snapshot::latest(&table.folder)?);
        match task {
            Upkeep::History { limit } => {
                let row = |Commit { version, time, mut info }| {
                    info = if info.is_object() { info } else { Json::Null };
                    (info["version"], info["timestamp"]) = (version.into(), time.into());
                    info
                };
                self.report(
                    HISTORY,
                    firesteel_delta::history(folder, limit.unwrap_or(usize::MAX))?.into_iter().map(row),
                )
            }
            Upkeep::Detail => {
                let (metadata, (reader, writer, features)) = (&snapshot.metadata, snapshot.requirements());
                let name = super::path_named(name).is_none().then(|| table.address.parts().join("."));
                let detail = serde_json::json!({
                    "format": "delta", "id": metadata.id, "name": name, "description": metadata.description,
                    "location": folder.url(), "createdAt": metadata.created_time.map(|millis| millis * 1000),
                    "lastModified": snapshot.modified()? / 1000 * 1000, "partitionColumns": metadata.partition_columns,
                    "clusteringColumns": [], "numFiles": snapshot.files.len(), "sizeInBytes": bytes_of(&snapshot.files),
                    "properties": metadata.configuration, "minReaderVersion": reader, "minWriterVersion": writer,
                    "tableFeatures": features,
                });
                self.report(DETAIL, [detail])
            }
            Upkeep::Vacuum { hours, is_dry } => {
                let garbage = firesteel_delta::vacuum(&snapshot, *hours, *is_dry, &self.settings())?;
                let shown = if *is_dry { garbage } else { vec![folder.clone()] };
                self.report("path STRING", shown.iter().map(|file| serde_json::json!({ "path": file.url() })))
            }
            Upkeep::Optimize { condition, order } => {
                self.report(OPTIMIZED, [self.transact(folder, || self.compact(folder, condition.as_ref(), order))?])
            }
            Upkeep::Restore(options) => {
                self.report(RESTORED, [self.transact(folder, || self.restore(folder, options))?])
            }
        }
    }

    /// Joins the small files of each partition. With an order it sorts all the files' rows.
    fn compact(&self, folder: &Location, condition: Option<&Condition>, order: &[Name]) -> Result<Json> {
        let base = Snapshot::latest(folder)?;
        let mut transaction =
            Transaction { changes_data: false, reads_table: false, ..Transaction::on(&base, "OPTIMIZE")? };
        self.sign(&mut transaction, &Vec::new())?;
        let mut files = base.files.clone();
        if let Some(condition) = condition {
            let rewrite =
                Rewrite { session: self, base: &base, metadata: base.metadata.clone(), name: &[], source: Vec::new() };
            let rows = PlanKind::Filter { input: rewrite.target(&files)?, condition: condition.expr.clone() }.plan();
            files = rewrite.files_of(rows, false)?.into_iter().map(|(file, _)| file).collect();
        }
        let most = self.settings().bytes("spark.databricks.delta.optimize.maxFileSize")?.unwrap_or(FILE_BYTES).max(1);
        files.retain(|file| !order.is_empty() || file.size < most || file.has_deleted_rows());
        let partitions = files.into_iter().into_group_map_by(|file| file.partition_values.clone()).into_values();
        let is_worth_it = |files: &Vec<Arc<Add>>| {
            !order.is_empty()
                || files.len() as u64 > bytes_of(files).div_ceil(most)
                || files.iter().any(|file| file.has_deleted_rows())
        };
        let files = partitions.filter(is_worth_it).concat();
        let (input, bytes) = (self.delta_files(folder, &base.metadata, &files)?.to_plan(), bytes_of(&files).max(1));
        let (count, keys) =
            (bytes.div_ceil(most) as usize, base.metadata.partition_columns.iter().map(Expr::column).collect_vec());
        let column = |parts: &Name| Expr::Column { parts: parts.clone(), plan_id: None, span: None };
        let order = order.iter().map(column).map(Expr::ascending).collect_vec();
        let input = match (keys.is_empty(), order.is_empty()) {
            (true, true) => PlanKind::Repartition { input, partitions: count, shuffle: false },
            (true, false) => PlanKind::RepartitionBy {
                input,
                keys: order.iter().map(|it| Expr::SortOrder(it.clone().into())).collect(),
                partitions: Some(count),
            },
            _ => PlanKind::RepartitionBy {
                input,
                keys,
                partitions: Some(count.max(self.engine().runtime.parallelism())),
            },
        };
        let rows = if order.is_empty() {
            input.plan()
        } else {
            PlanKind::Sort { input: input.plan(), order, global: false }.plan()
        };
        let rows_in_a_file = files
            .iter()
            .map(|file| file.rows())
            .sum::<Option<u64>>()
            .map(|rows| (rows as f64 * most as f64 / bytes as f64).ceil());
        let options =
            Vec::from_iter(rows_in_a_file.map(|rows| ("maxRecordsPerFile".into(), (rows as i64).to_string())));
        self.write_rows(&mut transaction, rows, &options, None)?;
        let metrics = serde_json::json!({ "numFilesAdded": transaction.added.len(), "numFilesRemoved": files.len() });
        transaction.removed = files;
        finish(transaction, ["numAddedFiles", "numRemovedFiles"])
            .map(|()| serde_json::json!({ "path": folder.url(), "metrics": metrics }))
    }

    fn restore(&self, folder: &Location, options: &Options) -> Result<Json> {
        let (base, settings) = (Snapshot::latest(folder)?, self.settings());
        let old = Snapshot::at(folder, super::version_asked(folder, options, &settings)?.unwrap_or(base.version))?;
        let mut transaction = Transaction {
            reads_table: true,
            ..Transaction::new(folder, Some(base.clone()), old.metadata.clone(), "RESTORE")?
        };
        self.sign(&mut transaction, &Vec::new())?;
        let only_in = |a: &Snapshot, b: &Snapshot| {
            let others: HashSet<_> = b.files.iter().map(|file| file.key()).collect();
            a.files.iter().filter(|file| !others.contains(&file.key())).cloned().collect_vec()
        };
        (transaction.added, transaction.removed) = (only_in(&old, &base), only_in(&base, &old));
        for file in &transaction.added {
            if !file.location(folder, &settings)?.exists()? {
                bail!(
                    IllegalArgument,
                    "DELTA_RESTORE_MISSING_FILES",
                    "Version {} needs {}, which was vacuumed.",
                    old.version,
                    file.path
                );
            }
        }
        transaction.parameters.insert("version", old.version.to_string());
        let report = serde_json::json!({
            "table_size_after_restore": bytes_of(&old.files), "num_of_files_after_restore": old.files.len(),
            "num_removed_files": transaction.removed.len(), "num_restored_files": transaction.added.len(),
            "removed_files_size": bytes_of(&transaction.removed), "restored_files_size": bytes_of(&transaction.added),
        });
        transaction.commit().map(|()| report)
    }
}
