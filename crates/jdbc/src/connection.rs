//! What is asked of either database. A connection lives on the network runtime.

use async_trait::async_trait;
use bytes::Bytes;
use firesteel_operators::io_runtime;
use firesteel_types::{Result, internal};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::columns::{Described, Rows};
use crate::dialect::Dialect;
use crate::server::Server;

/// The condition of a statement that names a table which is not there.
pub(crate) const NO_TABLE: &str = "TABLE_OR_VIEW_NOT_FOUND";
const MOST_IDLE: usize = 8;

/// Those that streams will want again for their next batch.
static IDLE: Mutex<Vec<(Server, Box<dyn Connection>)>> = Mutex::new(Vec::new());

#[async_trait]
pub(crate) trait Connection: Send {
    async fn execute(&mut self, sql: &str) -> Result<()>;

    /// How many rows one statement changed.
    async fn change(&mut self, sql: &str) -> Result<u64>;

    async fn describe(&mut self, query: &str) -> Result<Vec<Described>>;

    /// The query gives the columns of `rows`, and any more are passed over.
    async fn read(&mut self, query: &str, rows: &mut Rows) -> Result<()>;

    /// Adds encoded rows to a table with a list of columns.
    async fn load(&mut self, target: &str, chunks: BoxStream<'_, Result<Bytes>>) -> Result<()>;

    async fn close(self: Box<Self>);
}

impl Server {
    pub async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match self.dialect {
            Dialect::Postgres => Box::new(crate::postgres::Postgres::connect(self).await?),
            Dialect::MySql => Box::new(crate::mysql::MySql::connect(self).await?),
        })
    }

    pub async fn connect_to_read(&self) -> Result<Box<dyn Connection>> {
        let mut connection = self.connect().await?;
        if let Some(statement) = &self.first_statement {
            connection.execute(statement).await?;
        }
        Ok(connection)
    }

    pub async fn reuse_or_connect(&self) -> Result<Box<dyn Connection>> {
        let idle = IDLE.lock().extract_if(.., |(server, _)| server == self).next();
        if let Some((_, mut connection)) = idle
            && connection.execute("SELECT 1").await.is_ok()
        {
            return Ok(connection);
        }
        self.connect().await
    }

    pub fn keep(&self, connection: Box<dyn Connection>) {
        let mut idle = IDLE.lock();
        idle.insert(0, (self.clone(), connection));
        idle.truncate(MOST_IDLE);
    }
}

/// Starts work on the network runtime. Dropping the result stops it.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<impl Future<Output = Result<T>>> {
    let task = AbortOnDropHandle::new(io_runtime()?.spawn(work));
    Ok(async { task.await.map_err(|cause| internal!("A database's client failed: {cause}"))? })
}
