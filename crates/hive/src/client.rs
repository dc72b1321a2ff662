//! Calls to a metastore's Thrift service.

use std::collections::HashMap;
use std::fmt::Debug;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::LazyLock;
use std::time::Duration;

use firesteel_types::{Error, Result, error};
use hive_metastore::{
    GetTableRequest, Table, ThriftHiveMetastoreClient as Client, ThriftHiveMetastoreClientBuilder as Builder,
};
use parking_lot::Mutex;
use pilota::FastStr;
use volo_thrift::codec::default::DefaultMakeCodec;
use volo_thrift::{ClientError, MaybeException};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const UNREACHABLE: &str = "HIVE_METASTORE_UNREACHABLE";

static CLIENTS: LazyLock<Mutex<HashMap<Metastore, Client>>> = LazyLock::new(Mutex::default);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Metastore {
    /// The first that answers is used.
    hosts: Vec<String>,
    is_framed: bool,
}

type Reply<T, E> = std::result::Result<MaybeException<T, E>, ClientError>;

pub(crate) fn answer<T, E: Debug>(reply: Reply<T, E>) -> Result<T> {
    match reply {
        Ok(MaybeException::Ok(value)) => Ok(value),
        Ok(MaybeException::Exception(refusal)) => {
            Err(error!(Analysis, "HIVE_METASTORE_ERROR", "The metastore refused: {refusal:?}"))
        }
        Err(cause) => Err(unreachable(cause.to_string().split(", rpc_info").next().unwrap_or_default())),
    }
}

/// Each call has a type of its own for its exceptions, and only their names are alike.
pub(crate) fn found<T, E: Debug>(reply: Reply<T, E>) -> Result<Option<T>> {
    match answer(reply) {
        Err(cause) if cause.message().contains("(NoSuchObjectException") => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn unreachable(cause: impl std::fmt::Display) -> Error {
    error!(Execution, UNREACHABLE, "The Hive metastore does not answer: {cause}")
}

/// Hive 4 has only the newer call, and Hive 2.1 only the older.
pub(crate) async fn get_table(client: &Client, db_name: FastStr, tbl_name: FastStr) -> Result<Option<Table>> {
    let request = GetTableRequest { db_name: db_name.clone(), tbl_name: tbl_name.clone(), capabilities: None };
    match client.get_table_req(request).await {
        Err(ClientError::Application(_)) => found(client.get_table(db_name, tbl_name).await),
        reply => Ok(found(reply)?.map(|result| result.table)),
    }
}

impl Metastore {
    pub(crate) fn at(uris: &str, is_framed: bool) -> Result<Self> {
        let host = |uri: &str| Some(uri.trim().strip_prefix("thrift://")?.trim_end_matches('/').to_owned());
        let malformed =
            || error!(IllegalArgument, "INVALID_CONF_VALUE", "`hive.metastore.uris` must be like thrift://host:9083.");
        Ok(Self { hosts: uris.split(',').map(host).collect::<Option<_>>().ok_or_else(malformed)?, is_framed })
    }

    fn client(&self) -> Result<Client> {
        if let Some(known) = CLIENTS.lock().get(self) {
            return Ok(known.clone());
        }
        let mut addresses = self.hosts.iter().flat_map(|host| host.to_socket_addrs()).flatten();
        let address = addresses.find(|address| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).is_ok());
        let address = address.ok_or_else(|| unreachable(format!("nothing listens at {}.", self.hosts.join(" or "))))?;
        let _runtime = firesteel_operators::io_runtime()?.enter();
        let builder = Builder::new("metastore").address(address).rpc_timeout(Some(CALL_TIMEOUT));
        let client = match self.is_framed {
            true => builder.make_codec(DefaultMakeCodec::framed()).build(),
            false => builder.make_codec(DefaultMakeCodec::buffered()).build(),
        };
        CLIENTS.lock().insert(self.clone(), client.clone());
        Ok(client)
    }

    /// After a lost connection, the next call looks for a server again.
    pub(crate) fn ask<T: Send + 'static, F>(&self, call: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let outcome = firesteel_storage::wait(call(self.client()?));
        if outcome.as_ref().is_err_and(|cause| cause.condition() == UNREACHABLE) {
            CLIENTS.lock().remove(self);
        }
        outcome
    }
}
