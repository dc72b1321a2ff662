//! MySQL and MariaDB. Rows come as text, and go as long `INSERT` statements.

use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use firesteel_expr::text;
use firesteel_types::{DataType, Error, ErrorClass, Field, MAX_PRECISION, Result};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, DriverError, OptsBuilder, SslOpts, Value};

use crate::columns::{Described, Rows, Values};
use crate::connection::{Connection, NO_TABLE};
use crate::dialect::Dialect;
use crate::server::{Security, Server};

const BINARY_CHARACTERS: u16 = 63;
const NO_SUCH_TABLE: u16 = 1146;
/// Strings are escaped with backslashes, and a value that does not fit its column is an error.
const SESSION: &str = "SET NAMES utf8mb4, net_write_timeout = 86400, \
    sql_mode = CONCAT(REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), ',STRICT_ALL_TABLES')";

pub(crate) struct MySql {
    connection: Conn,
    server: Server,
}

fn failure(server: &Server, cause: mysql_async::Error) -> Error {
    match &cause {
        mysql_async::Error::Server(answer) if answer.code == NO_SUCH_TABLE => {
            Error::new(ErrorClass::Analysis, NO_TABLE, server.failure(false, answer).message().into())
        }
        mysql_async::Error::Server(answer) => server.failure(answer.state.starts_with("08"), answer),
        _ => server.failure(true, cause),
    }
}

impl MySql {
    pub async fn connect(server: &Server) -> Result<Self> {
        let tls = SslOpts::default()
            .with_root_certs(server.authority.iter().map(|file| PathBuf::from(file).into()).collect())
            .with_disable_built_in_roots(server.authority.is_some())
            .with_danger_accept_invalid_certs(server.security < Security::Certified)
            .with_danger_skip_domain_validation(server.security < Security::Identified);
        let (host, port) = server.hosts.first().cloned().unwrap_or_default();
        let plain = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(port)
            .prefer_socket(false)
            .user(Some(&server.user))
            .pass(server.password.as_ref())
            .db_name(Some(&server.database).filter(|name| !name.is_empty()));
        let connection =
            match Conn::new(plain.clone().ssl_opts((server.security > Security::Plain).then_some(tls))).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if server.security == Security::Preferred =>
                {
                    Conn::new(plain).await
                }
                outcome => outcome,
            };
        let mut connection =
            Self { connection: connection.map_err(|cause| failure(server, cause))?, server: server.clone() };
        connection.execute(SESSION).await?;
        if let seconds @ 1.. = server.timeout_seconds {
            // Each of the two servers has a name of its own for it.
            let of_mariadb = connection.execute(&format!("SET max_statement_time = {seconds}")).await;
            if of_mariadb.is_err() {
                connection.execute(&format!("SET max_execution_time = {seconds}000")).await?;
            }
        }
        Ok(connection)
    }
}

fn describe(column: &Column) -> Described {
    use ColumnType::*;
    let (name, is_unsigned) =
        (Dialect::MySql.name(&column.name_str()), column.flags().contains(ColumnFlags::UNSIGNED_FLAG));
    let either = |signed, unsigned| if is_unsigned { unsigned } else { signed };
    let (data_type, selected) = match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_BIT if column.column_length() == 1 => {
            (DataType::Boolean, format!("({name} <> 0)"))
        }
        MYSQL_TYPE_YEAR => (DataType::Date, format!("MAKEDATE({name}, 1)")),
        MYSQL_TYPE_TIME => (DataType::Timestamp, format!("TIMESTAMP('1970-01-01', {name})")),
        MYSQL_TYPE_TINY => (either(DataType::Byte, DataType::Short), name),
        MYSQL_TYPE_SHORT => (either(DataType::Short, DataType::Int), name),
        MYSQL_TYPE_INT24 => (DataType::Int, name),
        MYSQL_TYPE_LONG => (either(DataType::Int, DataType::Long), name),
        MYSQL_TYPE_LONGLONG => (either(DataType::Long, DataType::Decimal(20, 0)), name),
        // As a double, since the server prints only six digits of a float.
        MYSQL_TYPE_FLOAT => (DataType::Float, format!("({name} + 0e0)")),
        MYSQL_TYPE_DOUBLE => (DataType::Double, name),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            let digits =
                column.column_length().saturating_sub(u32::from(!is_unsigned) + u32::from(column.decimals() > 0));
            (
                DataType::Decimal(
                    digits.clamp(1, MAX_PRECISION.into()) as u8,
                    column.decimals().min(MAX_PRECISION) as i8,
                ),
                name,
            )
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => (DataType::Date, name),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => (DataType::Timestamp, name),
        MYSQL_TYPE_JSON | MYSQL_TYPE_NULL => (DataType::String, format!("CAST({name} AS CHAR)")),
        MYSQL_TYPE_BIT => (DataType::Binary, name),
        _ if column.character_set() == BINARY_CHARACTERS => (DataType::Binary, name),
        _ => (DataType::String, name),
    };
    Described { field: Field::new(column.name_str(), data_type, true), selected, is_wall_clock: true, is_exact: true }
}

fn decode(bytes: &[u8], values: &mut Values) -> Option<()> {
    let text = || std::str::from_utf8(bytes).ok();
    match values.data_type {
        DataType::String | DataType::Binary => values.push_bytes(bytes),
        DataType::Float | DataType::Double => values.push_float(text::parse_double(text()?)?),
        DataType::Decimal(precision, scale) => values.push_decimal(text::parse_decimal(text()?, precision, scale)??),
        DataType::Date => values.push_integer(text::parse_date(text()?)?.into()),
        DataType::Timestamp | DataType::TimestampNtz => values.push_integer(text::parse_wall_clock(text()?)?),
        _ => values.push_integer(text::parse_integer(text()?)?),
    }
    Some(())
}

#[async_trait]
impl Connection for MySql {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.connection.query_drop(sql).await.map_err(|cause| failure(&self.server, cause))
    }

    async fn change(&mut self, sql: &str) -> Result<u64> {
        self.execute(sql).await.map(|()| self.connection.affected_rows())
    }

    async fn describe(&mut self, query: &str) -> Result<Vec<Described>> {
        let result = self.connection.query_iter(query).await.map_err(|cause| failure(&self.server, cause))?;
        let columns = result.columns_ref().iter().map(describe).collect();
        result.drop_result().await.map(|()| columns).map_err(|cause| failure(&self.server, cause))
    }

    async fn read(&mut self, query: &str, rows: &mut Rows) -> Result<()> {
        let failed = |cause| failure(&self.server, cause);
        // The user's first statement may have changed the mode in which the query's strings are read.
        self.connection.query_drop(SESSION).await.map_err(failed)?;
        let mut result = self.connection.query_iter(query).await.map_err(failed)?;
        while let Some(row) = result.next().await.map_err(failed)? {
            let mut length = 0;
            for column in 0..rows.columns.len() {
                let Some(Value::Bytes(bytes)) = row.as_ref(column) else {
                    rows.columns[column].push_null();
                    continue;
                };
                decode(bytes, &mut rows.columns[column]).ok_or_else(|| rows.misfit(column))?;
                length += bytes.len();
            }
            if rows.end_row(length) {
                rows.send().await?;
            }
        }
        rows.send().await
    }

    async fn load(&mut self, target: &str, mut chunks: BoxStream<'_, Result<Bytes>>) -> Result<()> {
        while let Some(chunk) = chunks.try_next().await? {
            self.execute(&format!("INSERT INTO {target} VALUES {}", String::from_utf8_lossy(&chunk))).await?;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) {
        _ = self.connection.disconnect().await;
    }
}
