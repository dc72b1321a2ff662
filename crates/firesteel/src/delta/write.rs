//! Making a Delta table, appending to it and overwriting it.

use std::collections::HashSet;
use std::sync::Arc;

use firesteel_delta::{Metadata, Snapshot, Transaction};
use firesteel_plan::{Expr, Options, Plan, PlanKind};
use firesteel_sources::{Save, roots_of, write_files};
use firesteel_sql::{Condition, IfExists, RowAction, TableDefinition};
use firesteel_storage::Location;
use firesteel_types::{DataType, Field, Result, bail, error};

use super::schema::{Violation, merged};
use crate::files::{is_on, option_of, sources_of};
use crate::{Frame, SaveMode, Session};

/// Begins the names of the observations that a write makes for itself.
pub(super) const OWN: &str = "firesteel.delta.";
const DEFAULT_PROPERTIES: &str = "spark.databricks.delta.properties.defaults.";
pub(super) const AUTO_MERGE: &str = "spark.databricks.delta.schema.autoMerge.enabled";

pub(crate) struct DeltaWrite {
    pub folder: Location,
    pub mode: SaveMode,
    pub options: Options,
    pub partition_by: Vec<String>,
    pub replace_where: Option<Condition>,
    /// What `CREATE` or `REPLACE` makes of the table, and the name of that operation.
    pub definition: Option<(Metadata, &'static str)>,
}

impl DeltaWrite {
    pub fn new(folder: Location, mode: SaveMode, options: Options) -> Self {
        Self { folder, mode, options, partition_by: Vec::new(), replace_where: None, definition: None }
    }
}

/// What a write observed, by the end of each observation's name.
pub(super) struct Counts(Vec<(String, Vec<u64>)>);

impl Counts {
    pub fn of(&self, name: &str) -> &[u64] {
        self.0.iter().find(|(known, _)| known == name).map_or(&[], |(_, counts)| counts)
    }
}

pub(super) fn counting(input: Arc<Plan>, name: &str, tests: impl Iterator<Item = Expr>) -> Arc<Plan> {
    let metrics: Vec<_> =
        tests.enumerate().map(|(index, test)| Expr::call("count_if", [test]).alias(index.to_string())).collect();
    if metrics.is_empty() { input } else { PlanKind::Observe { input, name: format!("{OWN}{name}"), metrics }.plan() }
}

pub(super) fn relaxed(field: &Field) -> Field {
    Field { nullable: true, data_type: field.data_type.as_nullable(), ..field.clone() }
}

impl Session {
    fn new_metadata(
        &self,
        fields: &[Field],
        partition_by: &[String],
        properties: &[(String, String)],
    ) -> Result<Metadata> {
        crate::statement::check_distinct(fields.iter().map(|field| &*field.name), "DELTA_DUPLICATE_COLUMNS_FOUND")?;
        let key = |name: &String| {
            let missing =
                || error!(Analysis, "DELTA_PARTITION_COLUMN_NOT_FOUND", "There is no column `{name}` to partition by.");
            let found =
                fields.iter().find(|field| field.name.eq_ignore_ascii_case(name) && !field.data_type.is_nested());
            found.map(|field| field.name.to_string()).ok_or_else(missing)
        };
        let (mut metadata, settings) =
            (Metadata::new(fields, partition_by.iter().map(key).collect::<Result<_>>()?), self.settings());
        let default = |(key, value): (&String, &String)| {
            Some((format!("delta.{}", key.strip_prefix(DEFAULT_PROPERTIES)?), value.clone()))
        };
        metadata.configuration.extend(settings.explicit().iter().filter_map(default).chain(properties.iter().cloned()));
        Ok(metadata)
    }

    pub(crate) fn create_delta(&self, folder: &Location, table: &TableDefinition, if_exists: IfExists) -> Result<()> {
        let query = table.query.as_ref().map(|query| self.frame(query)).transpose()?;
        let fields =
            query.as_ref().map_or_else(|| table.columns.clone(), |rows| rows.fields().iter().map(relaxed).collect());
        let names = |fields: &[Field]| {
            fields
                .iter()
                .map(|it| (it.name.to_lowercase(), it.data_type.without_length_limits().as_nullable()))
                .collect::<Vec<_>>()
        };
        match (Snapshot::find(folder)?, if_exists) {
            (Some(found), IfExists::Ignore)
                if query.is_some() || fields.is_empty() || names(&found.metadata.fields()?) == names(&fields) =>
            {
                return Ok(());
            }
            (Some(_), IfExists::Ignore) => {
                bail!(
                    Analysis,
                    "DELTA_CREATE_TABLE_SCHEME_MISMATCH",
                    "The table at {folder} has other columns than these."
                )
            }
            (Some(_), IfExists::Fail) => {
                bail!(Analysis, "TABLE_OR_VIEW_ALREADY_EXISTS", "There is a Delta table at {folder}.")
            }
            _ if fields.is_empty() => bail!(
                Analysis,
                "DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_SCHEMA",
                "{folder} holds no Delta table, and no columns are given."
            ),
            _ => {}
        }
        let mut metadata = self.new_metadata(
            &fields,
            &table.partition_by,
            &[&table.properties[..], &own_properties(&table.options)].concat(),
        )?;
        metadata.description = table.comment.clone();
        let (mode, operation) = match (if_exists, query.is_some()) {
            (IfExists::Replace, true) => (SaveMode::Overwrite, "CREATE OR REPLACE TABLE AS SELECT"),
            (IfExists::Replace, false) => (SaveMode::Overwrite, "CREATE OR REPLACE TABLE"),
            (_, true) => (SaveMode::ErrorIfExists, "CREATE TABLE AS SELECT"),
            (_, false) => (SaveMode::ErrorIfExists, "CREATE TABLE"),
        };
        let write = DeltaWrite {
            definition: Some((metadata, operation)),
            ..DeltaWrite::new(folder.clone(), mode, table.options.clone())
        };
        let no_rows = || self.rows(fields.iter().map(|field| relaxed(field).without_length_limits()).collect(), &[]);
        query.map_or_else(no_rows, Ok)?.save_to_delta(&write)
    }

    /// Writes rows that have the table's columns, in its order, and adds their files to the transaction.
    pub(super) fn write_rows(
        &self,
        transaction: &mut Transaction,
        rows: Arc<Plan>,
        options: &Options,
        also: Option<Violation>,
    ) -> Result<Counts> {
        let (metadata, settings) = (&transaction.metadata, self.settings());
        let fields: Vec<_> = metadata.fields()?.iter().map(relaxed).collect();
        let limited: Vec<_> = fields.iter().map(Field::with_length_limits).collect();
        let violations: Vec<_> = self.violations(metadata)?.into_iter().chain(also).collect();
        let stored = self.frame(&rows)?.relation.stored_as(&limited, &settings)?.to_plan();
        let checked = self.frame(&counting(stored, "violations", violations.iter().map(|it| it.test.clone())))?;
        let is_kept = |(key, _): &&(String, String)| {
            ["compression", "maxRecordsPerFile"].iter().any(|it| key.eq_ignore_ascii_case(it)) || key.starts_with("fs.")
        };
        let (path, partition_by) = (transaction.folder.url(), metadata.partition_columns.clone());
        let options = options.iter().filter(is_kept).cloned().collect();
        let save = Save { format: "parquet".into(), path, options, fields, partition_by, ..Save::default() };
        let plan = self.optimize(&checked.relation.plan())?;
        let written = self.job.wait(write_files(&plan, &save, &settings, &self.engine().runtime))?;
        let (own, others): (Vec<_>, _) = written.observations.into_iter().partition(|it| it.name.starts_with(OWN));
        self.job.record(others);
        let numbers = |it: &crate::Observation| {
            it.metrics.iter().map(|(_, count)| count.value.as_int().unwrap_or(0) as u64).collect()
        };
        let counts = Counts(own.iter().map(|it| (it.name[OWN.len()..].into(), numbers(it))).collect());
        if let Some((broken, _)) = violations.iter().zip(counts.of("violations")).find(|(_, count)| **count > 0) {
            written.files.iter().for_each(|file| _ = transaction.folder.join(&file.path).delete());
            bail!(Runtime, broken.condition, "{}", broken.message);
        }
        transaction.added.extend(metadata.adds_for(&written.files)?);
        *transaction.metrics.entry("numOutputRows").or_default() += written.rows as u64;
        Ok(counts)
    }

    /// Takes what Delta lets a session's settings or a writer's options say of a commit.
    pub(super) fn sign(&self, transaction: &mut Transaction, options: &Options) -> Result<()> {
        let settings = self.settings();
        let get = |name: &str, group: &str| {
            option_of(options, name)
                .or(settings.get(&format!("spark.databricks.delta.{group}.{name}")))
                .map(String::from)
        };
        transaction.user_metadata = get("userMetadata", "commitInfo");
        transaction.application =
            match (get("txnAppId", "write"), get("txnVersion", "write").map(|text| text.trim().parse())) {
                (Some(application), Some(Ok(version))) => Some((application, version)),
                (None, None) => None,
                _ => bail!(
                    IllegalArgument,
                    "DELTA_INVALID_IDEMPOTENT_WRITES_OPTIONS",
                    "Give `txnAppId` with a number for `txnVersion`, or neither."
                ),
            };
        Ok(())
    }
}

/// A writer's options that begin with `delta.` are a new table's properties.
fn own_properties(options: &Options) -> Options {
    options.iter().filter(|(key, _)| key.starts_with("delta.")).cloned().collect()
}

impl Frame {
    /// Columns are matched by name.
    pub(crate) fn save_to_delta(&self, write: &DeltaWrite) -> Result<()> {
        let DeltaWrite { folder, mode, options, .. } = write;
        let (session, settings) = (&self.session, self.session.settings());
        let written = |text: &str| {
            Ok::<_, firesteel_types::Error>(Condition {
                expr: firesteel_sql::parse_expression(text, &settings)?,
                text: text.into(),
            })
        };
        let replace_where =
            write.replace_where.clone().or(option_of(options, "replaceWhere").map(written).transpose()?);
        let replace_where = replace_where.filter(|_| *mode == SaveMode::Overwrite);
        session.transact(folder, || {
            let base = Snapshot::find(folder)?;
            match (&base, mode) {
                (Some(_), SaveMode::ErrorIfExists) => bail!(
                    Analysis,
                    "DELTA_PATH_EXISTS",
                    "Path {} already exists. Set the mode to \"overwrite\" or \"append\".",
                    folder.url()
                ),
                (Some(_), SaveMode::Ignore) => return Ok(()),
                _ => {}
            }
            let metadata = self.metadata_after(write, base.as_deref(), replace_where.is_some())?;
            let operation = write.definition.as_ref().map_or("WRITE", |(_, operation)| operation);
            let mut transaction = Transaction::new(folder, base.clone(), metadata, operation)?;
            session.sign(&mut transaction, options)?;
            if transaction.is_done()? {
                return Ok(());
            }
            let reads_folder = |source: &Arc<dyn firesteel_logical::Source>| {
                roots_of(&**source).iter().any(|root| root.overlaps(folder))
            };
            transaction.reads_table =
                *mode == SaveMode::Overwrite || sources_of(&self.relation.plan()).iter().any(reads_folder);
            transaction.parameters.insert("mode", format!("{mode:?}"));
            transaction
                .parameters
                .insert("partitionBy", serde_json::json!(transaction.metadata.partition_columns).to_string());
            let outside = replace_where.clone().map(|it| {
                Violation::unless(
                    it.expr,
                    "DELTA_REPLACE_WHERE_MISMATCH",
                    format!("Written data does not conform to replaceWhere '{}'.", it.text),
                )
            });
            let schema = transaction.metadata.fields()?.iter().map(relaxed).collect();
            session.write_rows(
                &mut transaction,
                PlanKind::ToSchema { input: self.plan(), schema }.plan(),
                options,
                outside,
            )?;
            let (files, bytes) = (transaction.added.len() as u64, transaction.added.iter().map(|file| file.size).sum());
            transaction.metrics.extend([("numFiles", files), ("numOutputBytes", bytes)]);
            match (&base, &replace_where) {
                (Some(base), Some(condition)) => {
                    _ = session.change_where(&mut transaction, base, &[], Some(condition), &RowAction::Delete)?
                }
                (Some(base), None) if *mode == SaveMode::Overwrite => {
                    let written: HashSet<_> = transaction.added.iter().map(|file| &file.partition_values).collect();
                    let is_dynamic = self.is_dynamic(write) && !transaction.metadata.partition_columns.is_empty();
                    let partition_of = transaction.metadata.partition_reader(&settings)?;
                    for file in &base.files {
                        if !is_dynamic || written.contains(&partition_of(file)?) {
                            transaction.removed.push(file.clone());
                        }
                    }
                }
                _ => {}
            }
            transaction.commit()
        })
    }

    fn is_dynamic(&self, write: &DeltaWrite) -> bool {
        let settings = self.session.settings();
        let mode = option_of(&write.options, "partitionOverwriteMode")
            .or(settings.get("spark.sql.sources.partitionOverwriteMode"));
        write.definition.is_none() && mode.is_some_and(|mode| mode.eq_ignore_ascii_case("dynamic"))
    }

    fn metadata_after(&self, write: &DeltaWrite, base: Option<&Snapshot>, is_partial: bool) -> Result<Metadata> {
        let (session, DeltaWrite { options, partition_by, .. }) = (&self.session, write);
        let given: Vec<_> =
            self.fields().iter().filter(|field| field.data_type != DataType::Null).map(relaxed).collect();
        let replaces_schema = write.mode == SaveMode::Overwrite && is_on(options, "overwriteSchema");
        let mut metadata = match (&write.definition, base.map(|base| &base.metadata)) {
            (Some((metadata, _)), _) => metadata.clone(),
            (None, None) => session.new_metadata(&given, partition_by, &own_properties(options))?,
            (None, Some(old)) if replaces_schema => {
                if is_partial || (self.is_dynamic(write) && !old.partition_columns.is_empty()) {
                    bail!(
                        IllegalArgument,
                        "DELTA_OVERWRITE_SCHEMA_WITH_DYNAMIC_PARTITION_OVERWRITE",
                        "`overwriteSchema` needs an overwrite of the whole table."
                    );
                }
                let mut metadata = old.clone().with_fields(&given);
                metadata.partition_columns = session.new_metadata(&given, partition_by, &[])?.partition_columns;
                metadata
            }
            (None, Some(old)) => {
                let (known, lower) = (old.fields()?, |names: &[String]| names.join(", ").to_lowercase());
                let fields = merged(&known, &self.fields())?;
                let may_grow = option_of(options, "mergeSchema")
                    .map_or(session.settings().flag(AUTO_MERGE), |_| is_on(options, "mergeSchema"));
                if !partition_by.is_empty() && lower(partition_by) != lower(&old.partition_columns) {
                    bail!(
                        Analysis,
                        "DELTA_METADATA_MISMATCH",
                        "Partition columns do not match the table's, which are ({}).",
                        lower(&old.partition_columns)
                    );
                } else if fields != known && !may_grow {
                    let (table, rows) = (crate::schema_ddl(&known), crate::schema_ddl(&given));
                    bail!(
                        Analysis,
                        "DELTA_METADATA_MISMATCH",
                        "A schema mismatch detected when writing to the Delta table. It has ({table}), and the rows have ({rows}). Set `mergeSchema` to add columns."
                    );
                }
                old.clone().with_fields(&fields)
            }
        };
        base.iter().for_each(|base| metadata.id.clone_from(&base.metadata.id));
        Ok(metadata)
    }
}
