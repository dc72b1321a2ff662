//! A table or query as a source. Each partition is one query, on a connection of its own.

use std::hash::BuildHasher;
use std::sync::Arc;

use firesteel_functions_structured::Options;
use firesteel_logical::{Packed, Source, Statistics};
use firesteel_operators::{BatchReader, Readers, Runtime, Scannable, Splits, Table, produce};
use firesteel_types::{DataType, Field, Result, Settings, bail};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::columns::{Described, Rows};
use crate::connection::spawn;
use crate::filters::Census;
use crate::server::Server;

/// The kind of a packed query.
pub const DATABASE_ROWS: &str = "database rows";
/// An option that is given once for each partition, with that partition's condition.
pub const PREDICATE: &str = "firesteel.predicate";
/// A database is not asked how many rows it has.
const ASSUMED_ROWS: usize = 1 << 20;

#[derive(Clone, Hash, Serialize, Deserialize)]
pub(crate) struct Query {
    pub server: Server,
    /// What comes before `SELECT`.
    pub prefix: String,
    pub table: String,
    pub columns: Vec<Described>,
    pub partitions: Vec<String>,
    pub takes_filters: bool,
    pub takes_limit: bool,
    pub filters: Vec<String>,
    pub limit: Option<usize>,
}

pub(crate) struct DatabaseRows {
    pub query: Query,
    fields: Vec<Field>,
    _census: Census,
}

/// Blocks while it asks the database for the columns.
pub fn open(pairs: &[(String, String)], settings: &Settings) -> Result<Arc<dyn Source>> {
    let options = Options::new(pairs);
    let (server, prefix) = (Server::new(&options)?, options.get("prepareQuery").unwrap_or_default().to_owned());
    let table = match (options.get("dbtable"), options.get("query")) {
        (Some(table), None) => table.to_owned(),
        (None, Some(query)) if options.get("partitionColumn").is_none() => format!("({query}\n) firesteel_query"),
        _ => bail!(
            IllegalArgument,
            "INVALID_OPTIONS.JDBC_TABLE",
            "Give one of the options `dbtable` and `query`. With `partitionColumn` it must be `dbtable`."
        ),
    };
    let (asked, probe) = (server.clone(), format!("{prefix} SELECT * FROM {table} WHERE 1=0"));
    let mut columns = firesteel_storage::wait(async move {
        let mut connection = asked.connect_to_read().await?;
        let columns = connection.describe(&probe).await;
        connection.close().await;
        columns
    })?;
    if let Some(name) = columns.iter().map(|column| &column.field.name).duplicates().next() {
        bail!(Analysis, "COLUMN_ALREADY_EXISTS", "The column `{name}` appears twice. Rename one of them.");
    }
    let prefers_clocks =
        options.flag("preferTimestampNTZ")?.unwrap_or(settings.timestamp_type() == DataType::TimestampNtz);
    for column in
        columns.iter_mut().filter(|it| prefers_clocks && it.is_wall_clock && it.field.data_type == DataType::Timestamp)
    {
        column.field.data_type = DataType::TimestampNtz;
    }
    let mut partitions = crate::ranges::conditions(&options, &columns, settings)?;
    if partitions.is_empty() {
        partitions.extend(pairs.iter().filter(|(name, _)| name == PREDICATE).map(|(_, condition)| condition.clone()));
    }
    let (takes_filters, takes_limit) =
        (options.flag("pushDownPredicate")? != Some(false), options.flag("pushDownLimit")? != Some(false));
    Ok(Query {
        server,
        prefix,
        table,
        columns,
        partitions,
        takes_filters,
        takes_limit,
        filters: Vec::new(),
        limit: None,
    }
    .source())
}

pub fn unpack_source(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Source>> {
    packed.open().map(Query::source)
}

impl Query {
    pub fn source(self) -> Arc<dyn Source> {
        let fields = self.columns.iter().map(|column| column.field.clone()).collect();
        Arc::new(Table(Arc::new(DatabaseRows { query: self, fields, _census: Census::new() })))
    }

    fn text(&self, columns: &[&Described], partition: usize) -> String {
        let selected = columns.iter().map(|column| &*column.selected).pad_using(1, |_| "1").join(", ");
        let conditions =
            self.filters.iter().chain(self.partitions.get(partition)).map(|it| format!(" AND ({it})")).join("");
        let limit = self.limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
        format!("{} SELECT {selected} FROM {} WHERE 1=1{conditions}{limit}", self.prefix, self.table)
    }
}

impl std::fmt::Debug for DatabaseRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Source for DatabaseRows {
    fn describe(&self) -> String {
        let Query { server, table, filters, limit, .. } = &self.query;
        let pushed = filters.iter().cloned().chain(limit.map(|rows| format!("LIMIT {rows}"))).join(", ");
        format!("jdbc {server} {} pushed: [{pushed}]", table.split_whitespace().join(" "))
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(&self.query)
    }

    fn statistics(&self) -> Statistics {
        Statistics { rows: ASSUMED_ROWS as f64, columns: Vec::new() }
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(DATABASE_ROWS, &self.query).map(Some)
    }
}

impl Scannable for DatabaseRows {
    fn splits(self: Arc<Self>, fields: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(Arc::new(Queries { source: self, fields: fields.into() }))
    }
}

struct Queries {
    source: Arc<DatabaseRows>,
    fields: Arc<[usize]>,
}

impl Splits for Queries {
    fn groups(&self) -> Vec<usize> {
        vec![1; self.source.query.partitions.len().max(1)]
    }

    fn rows(&self) -> usize {
        ASSUMED_ROWS
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        let (fields, (sender, mut batches)) = (self.fields.clone(), tokio::sync::mpsc::channel(4));
        let read = async move {
            let query = &self.source.query;
            let columns = self.fields.iter().map(|field| &query.columns[*field]).collect_vec();
            let mut connection = query.server.connect_to_read().await?;
            connection.read(&query.text(&columns, split), &mut Rows::new(&columns, sender)).await?;
            connection.close().await;
            Ok(())
        };
        let batches = produce(|mut out| async move {
            let reading = spawn(read)?;
            while let Some(batch) = batches.recv().await {
                out.emit(batch).await;
            }
            reading.await
        });
        batches.map_ok(move |batch| BatchReader::of(batch, fields.clone())).boxed()
    }
}
