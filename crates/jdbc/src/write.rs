//! Writes a plan's rows in one transaction, so that a write which fails or is retried leaves none or all of them.
//!
//! Rows are encoded wherever they are computed, and loaded over one connection of the driver's. What replaces or updates
//! rows is loaded into a table of its own first, so the plan may read the table that it writes.

use std::sync::Arc;

use arrow::array::AsArray;
use bytes::Bytes;
use firesteel_expr::Column;
use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Node};
use firesteel_operators::{Observation, Runtime, io_runtime};
use firesteel_types::{DataType, Field, Result, Settings, bail, error, internal};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::sync::{mpsc, oneshot};

use crate::connection::{Connection, NO_TABLE};
use crate::dialect::Dialect;
use crate::encode::EncodeRows;
use crate::server::Server;

/// Holds the last version that each application wrote. Its name ends with the version of its own layout.
const VERSIONS: &str = "firesteel_batches_v1";

/// What becomes of a table that is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Fail,
    Keep,
    Append,
    Replace,
}

struct Job {
    server: Server,
    table: String,
    fields: Vec<Field>,
    existing: Existing,
    /// What follows the table's name in `CREATE TABLE`.
    definition: String,
    /// Places among the fields.
    keys: Vec<usize>,
    /// Whether an overwrite keeps the table itself, and with which statement it empties it.
    clear: Option<String>,
    version: Option<(String, i64)>,
    case_sensitive: bool,
}

/// Takes an optimized plan. `declared` gives some columns the types that a new table has for them.
pub async fn write(
    plan: &Logical,
    (fields, declared): (&[Field], &[Field]),
    options: &[(String, String)],
    existing: Existing,
    settings: &Settings,
    runtime: &Arc<Runtime>,
) -> Result<Vec<Observation>> {
    let job = Job::new(fields, declared, &Options::new(options), existing, settings)?;
    let types = fields.iter().map(|field| field.data_type.clone()).collect();
    let routine = Arc::new(EncodeRows { dialect: job.server.dialect, types, zone: Settings::default().zone });
    let columns = vec![Column::fresh(DataType::Binary, false)];
    let mut execution = runtime.execute(&plan.clone().under(Node::MapPartitions { routine, columns }))?;
    let ((sender, mut receiver), (start, started)) = (mpsc::channel::<Option<Bytes>>(8), oneshot::channel());
    // Only an explicit end commits. If the sender is dropped, the plan failed or was cancelled.
    let unfinished = || error!(Execution, "OPERATION_CANCELED", "The rows did not all arrive.");
    let chunks =
        stream::poll_fn(move |context| receiver.poll_recv(context).map(|sent| sent.ok_or_else(unfinished).transpose()));
    let chunks = stream::once(async { _ = start.send(()) }).filter_map(async |()| None).chain(chunks);
    let loading = io_runtime()?.spawn(job.run(chunks.boxed()));
    let computed = async {
        if started.await.is_ok() {
            while let Some(batch) = execution.try_next().await? {
                for chunk in batch.column(0).as_binary_view().iter().flatten() {
                    if sender.send(Some(Bytes::copy_from_slice(chunk))).await.is_err() {
                        return Ok(());
                    }
                }
            }
        }
        _ = sender.send(None).await;
        Ok::<_, firesteel_types::Error>(())
    };
    let computed = computed.await;
    drop(sender);
    let loaded = loading.await.map_err(|cause| internal!("A database's client failed: {cause}"))?;
    computed.and(loaded).map(|()| execution.observations.take())
}

impl Job {
    fn new(
        fields: &[Field],
        declared: &[Field],
        options: &Options,
        existing: Existing,
        settings: &Settings,
    ) -> Result<Self> {
        let server = Server::new(options)?;
        let (dialect, Some(table)) = (server.dialect, options.get("dbtable")) else {
            bail!(IllegalArgument, "INVALID_OPTIONS.JDBC_TABLE", "A write needs the option `dbtable`.");
        };
        let place = |name: &str| {
            let missing =
                || error!(Analysis, "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", "The rows have no column `{name}`.");
            fields.iter().position(|field| settings.names_match(&field.name, name)).ok_or_else(missing)
        };
        let keys = options.get("upsertKeys").into_iter().flat_map(|names| names.split(','));
        let (keys, mut columns): (Vec<usize>, _) =
            (keys.map(|name| place(name.trim())).try_collect()?, fields.to_vec());
        declared
            .iter()
            .try_for_each(|field| place(&field.name).map(|place| columns[place].data_type = field.data_type.clone()))?;
        let column = |(place, field): (usize, &Field)| {
            let constraint = if field.nullable { "" } else { " NOT NULL" };
            Ok(format!(
                "{} {}{constraint}",
                dialect.name(&field.name),
                dialect.column_type(field, keys.contains(&place))?
            ))
        };
        let mut parts: Vec<String> = columns.iter().enumerate().map(column).collect::<Result<_>>()?;
        if !keys.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", keys.iter().map(|key| dialect.name(&fields[*key].name)).join(", ")));
        }
        let version = match (options.get("txnAppId"), options.number("txnVersion")?) {
            (Some(application), Some(version)) => Some((application.to_owned(), version)),
            (None, None) => None,
            _ => bail!(
                IllegalArgument,
                "INVALID_OPTIONS.JDBC_VERSION",
                "Give both `txnAppId` and `txnVersion`, or neither."
            ),
        };
        let cascade = if options.flag("cascadeTruncate")? == Some(true) { " CASCADE" } else { "" };
        let clear = match (options.flag("truncate")? == Some(true), dialect) {
            (true, Dialect::Postgres) => Some(format!("TRUNCATE TABLE ONLY {table}{cascade}")),
            // MySQL's TRUNCATE would end the transaction.
            (truncates, _) => (truncates || version.is_some()).then(|| format!("DELETE FROM {table}")),
        };
        let definition = format!("({}) {}", parts.join(", "), options.get("createTableOptions").unwrap_or_default());
        let (table, fields, case_sensitive) = (table.trim().to_owned(), fields.to_vec(), settings.case_sensitive);
        Ok(Self { server, table, fields, existing, definition, keys, clear, version, case_sensitive })
    }

    async fn run(self, chunks: BoxStream<'static, Result<Bytes>>) -> Result<()> {
        let mut connection =
            if self.version.is_some() { self.server.reuse_or_connect().await? } else { self.server.connect().await? };
        let fresh =
            format!("{}firesteel_{}", self.server.dialect.split_table(&self.table).0, uuid::Uuid::new_v4().simple());
        let outcome = self.transact(connection.as_mut(), &fresh, chunks).await;
        if outcome.is_err() && self.server.dialect == Dialect::MySql {
            // MySQL cannot take back the making of a table.
            _ = connection.execute("ROLLBACK").await;
            _ = connection.execute(&format!("DROP TABLE IF EXISTS {fresh}")).await;
        }
        if outcome.is_ok() && self.version.is_some() {
            self.server.keep(connection)
        } else {
            connection.close().await
        }
        outcome
    }

    async fn transact(
        &self,
        connection: &mut dyn Connection,
        fresh: &str,
        chunks: BoxStream<'_, Result<Bytes>>,
    ) -> Result<()> {
        let Self { table, definition, .. } = self;
        let mut found = match connection.describe(&format!("SELECT * FROM {table} WHERE 1=0")).await {
            Err(cause) if cause.condition() == NO_TABLE => None,
            described => Some(described?.into_iter().map(|column| column.field).collect_vec()),
        };
        match (&found, self.existing) {
            (Some(_), Existing::Fail) => {
                bail!(Analysis, "TABLE_OR_VIEW_ALREADY_EXISTS", "The table {table} already exists.")
            }
            (Some(_), Existing::Keep) => return Ok(()),
            (None, _) if self.version.is_some() => {
                connection.execute(&format!("CREATE TABLE IF NOT EXISTS {table} {definition}")).await?;
                found = Some(self.fields.clone());
            }
            _ => {}
        }
        if !self.begin(connection).await? {
            return connection.execute("ROLLBACK").await;
        }
        match found.as_ref().filter(|_| self.existing != Existing::Replace || self.clear.is_some()) {
            Some(columns) => {
                let clear = self.clear.as_deref().filter(|_| self.existing == Existing::Replace);
                self.fill(connection, table, columns, clear, chunks).await?;
            }
            None => {
                connection.execute(&format!("CREATE TABLE {fresh} {definition}")).await?;
                // In MySQL that ended the transaction.
                connection.execute(if self.server.dialect == Dialect::MySql { "BEGIN" } else { "" }).await?;
                self.fill(connection, fresh, &self.fields, None, chunks).await?;
                for statement in self.swap(fresh, found.is_some()) {
                    connection.execute(&statement).await?;
                }
            }
        }
        connection.execute("COMMIT").await
    }

    /// False if this version was written before. The row stays locked, so two writers of one version take turns.
    async fn begin(&self, connection: &mut dyn Connection) -> Result<bool> {
        let Some((application, version)) = &self.version else {
            return connection.execute("BEGIN").await.map(|()| true);
        };
        let dialect = self.server.dialect;
        let (versions, key) =
            (format!("{}{VERSIONS}", dialect.split_table(&self.table).0), dialect.string(application));
        if connection.describe(&format!("SELECT * FROM {versions} WHERE 1=0")).await.is_err() {
            let text = dialect.column_type(&Field::new("", DataType::String, false), true)?;
            let columns = format!("application {text} PRIMARY KEY, version BIGINT NOT NULL");
            // Another writer may make it at the same moment. If nobody did, the next statement says so.
            _ = connection.execute(&format!("CREATE TABLE {versions} ({columns})")).await;
        }
        connection.execute("BEGIN").await?;
        let unless_there = match dialect {
            Dialect::Postgres => "ON CONFLICT DO NOTHING",
            Dialect::MySql => "ON DUPLICATE KEY UPDATE version = version",
        };
        connection.execute(&format!("INSERT INTO {versions} VALUES ({key}, {}) {unless_there}", -i64::MAX)).await?;
        let update =
            format!("UPDATE {versions} SET version = {version} WHERE application = {key} AND version < {version}");
        Ok(connection.change(&update).await? > 0)
    }

    async fn fill(
        &self,
        connection: &mut dyn Connection,
        table: &str,
        columns: &[Field],
        clear: Option<&str>,
        chunks: BoxStream<'_, Result<Bytes>>,
    ) -> Result<()> {
        let dialect = self.server.dialect;
        let name_of = |field: &Field| {
            let similar =
                || columns.iter().find(|it| !self.case_sensitive && it.name.eq_ignore_ascii_case(&field.name));
            let missing =
                || error!(Analysis, "COLUMN_NOT_DEFINED_IN_TABLE", "{} has no column `{}`.", self.table, field.name);
            columns
                .iter()
                .find(|it| it.name == field.name)
                .or_else(similar)
                .map(|it| dialect.name(&it.name))
                .ok_or_else(missing)
        };
        let names: Vec<String> = self.fields.iter().map(name_of).try_collect()?;
        let (all, keys) = (names.join(", "), self.keys.iter().map(|key| &names[*key]).join(", "));
        if clear.is_none() && keys.is_empty() {
            return connection.load(&format!("{table} ({all})"), chunks).await;
        }
        connection
            .execute(&format!("CREATE TEMPORARY TABLE firesteel_rows AS SELECT {all} FROM {table} WHERE 1=0"))
            .await?;
        // Of rows with one key, the last counts.
        let rows = match dialect {
            _ if keys.is_empty() => format!("{all} FROM firesteel_rows"),
            Dialect::Postgres => {
                connection.execute("ALTER TABLE firesteel_rows ADD firesteel_order BIGSERIAL").await?;
                let updates = names.iter().map(|name| format!("{name} = EXCLUDED.{name}")).join(", ");
                format!(
                    "DISTINCT ON ({keys}) {all} FROM firesteel_rows ORDER BY {keys}, firesteel_order DESC \
                     ON CONFLICT ({keys}) DO UPDATE SET {updates}"
                )
            }
            Dialect::MySql => {
                self.check_unique(connection, table).await?;
                // The columns are qualified, since the table that the rows come from has the same ones.
                let updates = names.iter().map(|name| format!("{table}.{name} = VALUES({name})")).join(", ");
                format!("{all} FROM firesteel_rows ON DUPLICATE KEY UPDATE {updates}")
            }
        };
        connection.load(&format!("firesteel_rows ({all})"), chunks).await?;
        let discard =
            if dialect == Dialect::MySql { "DROP TEMPORARY TABLE firesteel_rows" } else { "DROP TABLE firesteel_rows" };
        for statement in clear.into_iter().chain([&*format!("INSERT INTO {table} ({all}) SELECT {rows}"), discard]) {
            connection.execute(statement).await?;
        }
        Ok(())
    }

    /// MySQL's upsert names no key, and in a table without one it would only add rows.
    async fn check_unique(&self, connection: &mut dyn Connection, table: &str) -> Result<()> {
        let dialect = self.server.dialect;
        let (schema, name) = dialect.split_table(table);
        let literal = |name: &str| dialect.string(&name.trim_end_matches('.').trim_matches('`').replace("``", "`"));
        let schema = if schema.is_empty() { "DATABASE()".into() } else { literal(schema) };
        let keys = self.keys.iter().map(|key| dialect.string(&self.fields[*key].name)).join(", ");
        let query = format!(
            "SELECT 1 INTO @firesteel_unique FROM information_schema.statistics WHERE table_schema = {schema} \
             AND table_name = {} AND non_unique = 0 GROUP BY index_name \
             HAVING count(*) = {count} AND sum(column_name IN ({keys})) = {count} LIMIT 1",
            literal(name),
            count = self.keys.len()
        );
        if connection.change(&query).await? == 0 {
            return Err(self.server.failure(false, format!("{} has no unique index of the `upsertKeys`.", self.table)));
        }
        Ok(())
    }

    /// The statements that give a filled table the target's name.
    fn swap(&self, fresh: &str, replaces: bool) -> Vec<String> {
        let (table, own_name) = (&self.table, self.server.dialect.split_table(&self.table).1);
        let rename = format!("ALTER TABLE {fresh} RENAME TO {own_name}");
        match (self.server.dialect, replaces) {
            (Dialect::Postgres, true) => vec![format!("DROP TABLE {table}"), rename],
            (Dialect::Postgres, false) => vec![rename],
            (Dialect::MySql, true) => vec![
                format!("RENAME TABLE {table} TO {fresh}_old, {fresh} TO {table}"),
                format!("DROP TABLE {fresh}_old"),
            ],
            (Dialect::MySql, false) => vec![format!("RENAME TABLE {fresh} TO {table}")],
        }
    }
}
