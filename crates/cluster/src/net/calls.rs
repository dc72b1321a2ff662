//! Both ends of a call. A caller that no longer wants the answer closes the connection, which stops the work.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_operators::io_runtime;
use firesteel_types::{Error, Result, error, internal};
use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

use super::link::{Connection, Link, PATIENCE, Tag, decode, encode};
use super::secret::Secret;
use crate::protocol::Request;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The condition of a call that got no answer.
pub(crate) const UNREACHABLE: &str = "CLUSTER_PEER_UNREACHABLE";
const PULSE: Duration = Duration::from_secs(2);
/// Firewalls forget idle connections without a word.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const IDLE_PER_PEER: usize = 64;

pub(super) fn unreachable(address: SocketAddr, cause: &io::Error) -> Error {
    error!(Execution, UNREACHABLE, "{address} does not answer: {cause}.")
}

/// Lets work that any thread polls use sockets and timers.
pub(crate) async fn with_network<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (runtime, mut work) = (io_runtime()?, pin!(work));
    std::future::poll_fn(|context| {
        let _entered = runtime.enter();
        work.as_mut().poll(context)
    })
    .await
}

pub(crate) struct Network {
    secret: Secret,
    idle: Mutex<HashMap<SocketAddr, Vec<(Instant, Link)>>>,
}

impl Network {
    pub fn new(secret: Secret) -> Self {
        Self { secret, idle: Mutex::default() }
    }

    /// Closes the connections that have been idle for longer than this.
    pub fn close_idle(&self, limit: Option<Duration>) {
        self.idle.lock().retain(|_, links| {
            links.retain(|(since, _)| since.elapsed() < limit.unwrap_or(IDLE_LIMIT));
            !links.is_empty()
        });
    }

    pub async fn ask(&self, address: SocketAddr, request: &Request) -> Result<Answer<'_>> {
        with_network(async {
            let idle = self.idle.lock().get_mut(&address).and_then(Vec::pop);
            let mut link = match idle {
                Some((_, link)) => link,
                None => Link::open(address, &self.secret, VERSION).await?,
            };
            let sent = tokio::time::timeout(PATIENCE, link.send(Tag::Message, &encode(request)?)).await;
            sent.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|cause| unreachable(address, &cause))?;
            Ok(Answer { network: self, address, link: Some(link), value: Vec::new() })
        })
        .await
    }

    pub async fn call<T: DeserializeOwned>(&self, address: SocketAddr, request: &Request) -> Result<T> {
        let mut answer = self.ask(address, request).await?;
        while answer.next_part().await?.is_some() {}
        decode(&answer.value)
    }
}

pub(crate) struct Answer<'a> {
    network: &'a Network,
    address: SocketAddr,
    link: Option<Link>,
    value: Vec<u8>,
}

impl Answer<'_> {
    pub async fn next_part(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(link) = &mut self.link else { return Ok(None) };
        let (tag, body) = loop {
            match with_network(async { link.receive().await.map_err(|cause| unreachable(self.address, &cause)) })
                .await?
            {
                (Tag::Pulse, _) => {}
                (Tag::Part, part) => return Ok(Some(part)),
                end => break end,
            }
        };
        let mut idle = self.network.idle.lock();
        let links = idle.entry(self.address).or_default();
        links.extend(self.link.take().filter(|_| links.len() < IDLE_PER_PEER).map(|link| (Instant::now(), link)));
        if tag == Tag::Failure {
            return Err(decode(&body)?);
        }
        self.value = body;
        Ok(None)
    }
}

/// A connection that the driver hands to whoever serves its clients.
pub async fn connect_client(driver: SocketAddr, secret: &Secret) -> Result<Connection> {
    let mut link = Link::open(driver, secret, VERSION).await?;
    link.send(Tag::Message, &encode(&Request::Client)?).await.map_err(|cause| unreachable(driver, &cause))?;
    Ok(link.0)
}

pub(crate) enum Replies {
    Value(futures::future::BoxFuture<'static, Result<Vec<u8>>>),
    Parts(BoxStream<'static, Result<bytes::Bytes>>),
    /// The connection carries no more calls.
    Takeover(Box<dyn FnOnce(Connection) + Send>),
}

impl Replies {
    pub fn value<T: serde::Serialize>(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self::Value(Box::pin(async { encode(&work.await?) }))
    }

    pub fn refusal() -> Self {
        Self::value::<()>(async { Err(internal!("That request is for another kind of process.")) })
    }
}

type Handler = Arc<dyn Fn(Request) -> Replies + Send + Sync>;

/// Serves until it is dropped. A connection that fails has only lost its own caller.
pub(crate) async fn serve(listener: TcpListener, secret: Secret, handler: Handler) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until some connection ends.
            tokio::time::sleep(PULSE / 20).await;
            continue;
        };
        let (secret, handler) = (secret.clone(), handler.clone());
        connections.spawn(async move { converse(Link::accept(socket, &secret, VERSION).await?, handler).await });
    }
}

async fn converse(mut link: Link, handler: Handler) -> io::Result<()> {
    loop {
        link.next_tag().await?;
        let outcome = match handler(decode(&link.body().await?).map_err(io::Error::other)?) {
            Replies::Value(value) => pulsing(&mut link, value).await?,
            Replies::Parts(mut parts) => loop {
                match pulsing(&mut link, parts.next()).await?.transpose() {
                    Ok(Some(part)) => link.send(Tag::Part, &part).await?,
                    end => break end.map(|_| Vec::new()),
                }
            },
            Replies::Takeover(take) => {
                take(link.0);
                return Ok(());
            }
        };
        match outcome {
            Ok(value) => link.send(Tag::Message, &value).await?,
            Err(failure) => link.send(Tag::Failure, &encode(&failure).map_err(io::Error::other)?).await?,
        }
    }
}

/// Waits for work while the caller does, and shows the caller that this end lives.
async fn pulsing<T>(link: &mut Link, work: impl Future<Output = T>) -> io::Result<T> {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            outcome = &mut work => return Ok(outcome),
            _ = link.next_tag() => return Err(io::ErrorKind::ConnectionAborted.into()),
            () = tokio::time::sleep(PULSE) => link.send(Tag::Pulse, &[]).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_answers_only_those_of_its_secret_and_version() {
        let (ours, other) =
            (Secret::new("one secret, long enough").unwrap(), Secret::new("another secret, as long").unwrap());
        io_runtime().unwrap().block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(serve(listener, ours.clone(), Arc::new(|_| Replies::value(async { Ok(7) }))));
            assert_eq!(Network::new(ours.clone()).call::<u8>(address, &Request::Client).await.unwrap(), 7);
            let refusal = async |secret, version| Link::open(address, secret, version).await.err().unwrap();
            assert_eq!(refusal(&other, VERSION).await.condition(), "CLUSTER_SECRET_MISMATCH");
            let message = refusal(&ours, "0.0.1").await.to_string();
            assert!(
                message.contains("CLUSTER_VERSION_MISMATCH") && message.contains(VERSION) && message.contains("0.0.1")
            );
        });
    }
}
