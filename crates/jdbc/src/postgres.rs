//! PostgreSQL. Rows come by `COPY` in its binary form, and go by `COPY` as text, which the server parses into any type.

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use firesteel_expr::calendar::MICROS_PER_DAY;
use firesteel_types::{DataType, Error, ErrorClass, Field, MAX_PRECISION, Result};
use futures::future::{BoxFuture, Either, Fuse, FusedFuture, select};
use futures::stream::BoxStream;
use futures::{FutureExt, SinkExt, TryStreamExt};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Column, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::columns::{Described, Rows, Values};
use crate::connection::{Connection, NO_TABLE};
use crate::dialect::Dialect;
use crate::server::{Security, Server};

/// From 1970 to 2000, where PostgreSQL counts from.
const EPOCH_DAYS: i64 = 10_957;
/// Those of 0001-01-01 and 9999-12-31, which stand for the infinities, as in Spark.
const FIRST_AND_LAST_DAY: (i64, i64) = (-719_162, 2_932_896);
const COPY_HEADER_BYTES: usize = 19;

pub(crate) struct Postgres {
    client: Client,
    server: Server,
    socket: Socket,
}

/// It moves bytes only while a request waits for it, and in that request's task, so rows never change threads.
struct Socket(Fuse<BoxFuture<'static, ()>>);

impl Socket {
    async fn serve<T>(&mut self, request: impl Future<Output = T>) -> T {
        match select(&mut self.0, pin!(request)).await {
            Either::Left(((), request)) => request.await,
            Either::Right((answer, _)) => answer,
        }
    }
}

fn failure(server: &Server, cause: &tokio_postgres::Error) -> Error {
    let Some(answer) = cause.as_db_error() else {
        let reason = std::error::Error::source(cause).map(|reason| format!(": {reason}")).unwrap_or_default();
        return server.failure(true, format!("{cause}{reason}"));
    };
    let failure = server.failure(["08", "57P"].iter().any(|class| answer.code().code().starts_with(class)), answer);
    if *answer.code() == SqlState::UNDEFINED_TABLE {
        Error::new(ErrorClass::Analysis, NO_TABLE, failure.message().into())
    } else {
        failure
    }
}

impl Postgres {
    pub async fn connect(server: &Server) -> Result<Self> {
        let mut config = Config::new();
        server.hosts.iter().for_each(|(host, port)| _ = config.host(host).port(*port));
        server.password.iter().for_each(|password| _ = config.password(password));
        server.server_options.iter().for_each(|options| _ = config.options(options));
        config.user(&server.user).application_name("firesteel").connect_timeout(Duration::from_secs(10));
        config.dbname(if server.database.is_empty() { &server.user } else { &server.database });
        config.ssl_mode(match server.security {
            Security::Plain => SslMode::Disable,
            Security::Preferred => SslMode::Prefer,
            _ => SslMode::Require,
        });
        let connected = config.connect(MakeRustlsConnect::new(crate::tls::config_for(server)?)).await;
        let (client, socket) = connected.map_err(|cause| failure(server, &cause))?;
        let socket = Socket(socket.map(drop).boxed().fuse());
        let mut connection = Self { client, server: server.clone(), socket };
        let timeout = Some(server.timeout_seconds).filter(|seconds| *seconds > 0).map(|seconds| format!("{seconds}s"));
        for (name, value) in [("search_path", &server.schema), ("statement_timeout", &timeout)] {
            if let Some(value) = value {
                connection
                    .execute(&format!("SELECT set_config('{name}', {}, false)", Dialect::Postgres.string(value)))
                    .await?;
            }
        }
        Ok(connection)
    }
}

/// Its Spark type, and the cast that brings it to a form that is read here.
fn type_of(stored: &Type, modifier: i32) -> (DataType, &'static str) {
    let scale = ((modifier - 4) << 21 >> 21).min(MAX_PRECISION.into());
    let data_type = match (stored.name(), stored.kind()) {
        (_, Kind::Domain(base)) => return type_of(base, modifier),
        ("bool", _) => DataType::Boolean,
        ("int2", _) => DataType::Short,
        ("int4", _) => DataType::Int,
        ("int8", _) => DataType::Long,
        ("oid", _) => return (DataType::Long, "::int8"),
        ("float4", _) => DataType::Float,
        ("float8", _) => DataType::Double,
        ("numeric", _) if modifier < 4 => DataType::Decimal(MAX_PRECISION, 18),
        ("numeric", _) => {
            let precision = (((modifier - 4) >> 16) - scale.min(0)).max(scale).min(MAX_PRECISION.into());
            DataType::Decimal(precision as u8, scale.max(0) as i8)
        }
        ("text" | "varchar" | "bpchar" | "name", _) => DataType::String,
        ("bytea", _) => DataType::Binary,
        ("date", _) => DataType::Date,
        ("timestamp" | "timestamptz", _) => DataType::Timestamp,
        _ => return (DataType::String, "::text"),
    };
    (data_type, "")
}

fn describe(column: &Column) -> Described {
    let (name, modifier) = (Dialect::Postgres.name(column.name()), column.type_modifier());
    let element = if let Kind::Array(element) = column.type_().kind() { Some(element) } else { None };
    let stored = element.unwrap_or(column.type_());
    let (data_type, selected) = match (type_of(stored, modifier), stored.name(), element) {
        ((data_type, ""), _, Some(_)) => (DataType::array(data_type, true), name),
        ((data_type, cast), _, Some(_)) => (DataType::array(data_type, true), format!("{name}{cast}[]")),
        (_, "time" | "timetz", None) => (DataType::Timestamp, format!("(DATE '1970-01-01' + {name})")),
        (_, "bit", None) if modifier == 1 => (DataType::Boolean, format!("({name} = B'1')")),
        ((data_type, cast), ..) => (data_type, format!("{name}{cast}")),
    };
    Described {
        is_wall_clock: ["timestamp", "time"].contains(&stored.name()),
        is_exact: stored.name() != "numeric" || modifier >= 4,
        field: Field::new(column.name(), data_type, true),
        selected,
    }
}

/// Base-10,000 digits, the first of which has the given weight. Rounds half up.
fn numeric(mut bytes: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let [_, weight, sign, _] = [(); 4].map(|()| bytes.try_get_i16().ok());
    let (mut exponent, mut value) = (4 * i32::from(weight?) + i32::from(scale) + 4, 0i128);
    let is_negative = [(0, false), (0x4000, true)].into_iter().find(|(known, _)| Some(*known) == sign)?.1;
    while exponent > -1
        && let Ok(digit) = bytes.try_get_i16()
    {
        let digit = i128::from(digit);
        exponent -= 4;
        value = match exponent {
            0.. => value.checked_mul(10_000)?.checked_add(digit)?,
            _ => {
                let dropped = 10i128.pow(exponent.unsigned_abs());
                value.checked_mul(10_000 / dropped)?.checked_add((digit + dropped / 2) / dropped)?
            }
        };
    }
    let value = if value == 0 { 0 } else { value.checked_mul(10i128.checked_pow(exponent.max(0) as u32)?)? };
    (value < 10i128.pow(precision.into())).then_some(if is_negative { -value } else { value })
}

/// Takes one value, with the length before it.
fn decode(row: &mut &[u8], values: &mut Values) -> Option<()> {
    let Ok(length) = usize::try_from(row.try_get_i32().ok()?) else {
        values.push_null();
        return Some(());
    };
    let mut bytes = row.split_off(..length)?;
    let (first_day, last_day) = FIRST_AND_LAST_DAY;
    match values.data_type {
        DataType::String | DataType::Binary => values.push_bytes(bytes),
        DataType::Boolean => values.push_integer(bytes.try_get_u8().ok()?.into()),
        DataType::Short => values.push_integer(bytes.try_get_i16().ok()?.into()),
        DataType::Int => values.push_integer(bytes.try_get_i32().ok()?.into()),
        DataType::Long => values.push_integer(bytes.try_get_i64().ok()?),
        DataType::Float => values.push_float(bytes.try_get_f32().ok()?.into()),
        DataType::Double => values.push_float(bytes.try_get_f64().ok()?),
        DataType::Decimal(precision, scale) => {
            values.push_decimal(numeric(std::mem::take(&mut bytes), precision, scale)?)
        }
        DataType::Date => values.push_integer(match bytes.try_get_i32().ok()? {
            i32::MIN => first_day,
            i32::MAX => last_day,
            days => i64::from(days) + EPOCH_DAYS,
        }),
        DataType::Timestamp | DataType::TimestampNtz => values.push_integer(match bytes.try_get_i64().ok()? {
            i64::MIN => first_day * MICROS_PER_DAY,
            i64::MAX => (last_day + 1) * MICROS_PER_DAY - 1000,
            micros => micros.checked_add(EPOCH_DAYS * MICROS_PER_DAY)?,
        }),
        _ => {
            let [dimensions, _, _, count, _] = [(); 5].map(|()| bytes.try_get_i32().unwrap_or(0));
            (dimensions <= 1).then_some(())?;
            (0..count).try_for_each(|_| decode(&mut bytes, values.elements.as_mut()?))?;
            values.push_integer(count.into());
        }
    }
    // Bytes would be left of a column whose type has been widened since it was described.
    (bytes.is_empty() || matches!(values.data_type, DataType::String | DataType::Binary)).then_some(())
}

async fn copy_out(client: &Client, server: &Server, query: &str, rows: &mut Rows) -> Result<()> {
    let failed = |cause| failure(server, &cause);
    let copy = client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await.map_err(failed)?;
    let (mut messages, mut skipped) = (pin!(copy), COPY_HEADER_BYTES);
    // A message is one row. The first has the header before it, and the last has -1 for its number of columns.
    while let Some(message) = messages.try_next().await.map_err(failed)? {
        let mut row = message.get(std::mem::take(&mut skipped)..).unwrap_or_default();
        if row.try_get_i16().is_ok_and(|columns| columns >= 0) {
            if let Some(column) = rows.columns.iter_mut().position(|values| decode(&mut row, values).is_none()) {
                return Err(rows.misfit(column));
            } else if rows.end_row(message.len()) {
                rows.send().await?;
            }
        }
    }
    rows.send().await
}

#[async_trait]
impl Connection for Postgres {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.socket.serve(self.client.batch_execute(sql)).await.map_err(|cause| failure(&self.server, &cause))
    }

    async fn change(&mut self, sql: &str) -> Result<u64> {
        self.socket.serve(self.client.execute(sql, &[])).await.map_err(|cause| failure(&self.server, &cause))
    }

    async fn describe(&mut self, query: &str) -> Result<Vec<Described>> {
        let statement = self.socket.serve(self.client.prepare(query)).await;
        Ok(statement.map_err(|cause| failure(&self.server, &cause))?.columns().iter().map(describe).collect())
    }

    async fn read(&mut self, query: &str, rows: &mut Rows) -> Result<()> {
        self.socket.serve(copy_out(&self.client, &self.server, query, rows)).await
    }

    async fn load(&mut self, target: &str, mut chunks: BoxStream<'_, Result<Bytes>>) -> Result<()> {
        let failed = |cause| failure(&self.server, &cause);
        let copying = async {
            let mut copy = pin!(self.client.copy_in(&format!("COPY {target} FROM STDIN")).await.map_err(failed)?);
            while let Some(chunk) = chunks.try_next().await? {
                copy.send(chunk).await.map_err(failed)?;
            }
            copy.finish().await.map(drop).map_err(failed)
        };
        self.socket.serve(copying).await
    }

    async fn close(self: Box<Self>) {
        drop(self.client);
        if !self.socket.0.is_terminated() {
            self.socket.0.await;
        }
    }
}
