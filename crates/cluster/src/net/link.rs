//! One connection, and the frames on it: a tag byte, a little-endian 64-bit length, and that many bytes.
//!
//! The first frame each way is the version. After that a connection carries one call at a time.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use firesteel_types::{Result, bail, error, internal};
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::calls::unreachable;
use super::secret::{HOST_NAME, Secret};

/// How long a peer may be silent, or take nothing, before it is given up.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);
/// A frame up to this size is copied, to go out in one packet with its head.
const SMALL_FRAME_BYTES: usize = 16 << 10;

pub type Connection = tokio_rustls::TlsStream<TcpStream>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Tag {
    /// A request, or the value that ends its answer.
    Message,
    /// A part of an answer.
    Part,
    /// Says only that the answer is still being worked on.
    Pulse,
    /// An error that ends an answer.
    Failure,
}

pub(crate) fn encode<T: Serialize>(message: &T) -> Result<Vec<u8>> {
    rmp_serde::to_vec(message).map_err(|cause| internal!("A message cannot be encoded: {cause}."))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| internal!("A message cannot be decoded: {cause}."))
}

pub(super) struct Link(pub Connection);

impl Link {
    pub async fn open(address: SocketAddr, secret: &Secret, version: &str) -> Result<Self> {
        let greet = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let name = ServerName::try_from(HOST_NAME).map_err(io::Error::other)?;
            let mut link = Self(secret.connector.connect(name, socket).await?.into());
            link.send(Tag::Message, version.as_bytes()).await?;
            io::Result::Ok((link.receive().await?.1, link))
        };
        let (theirs, link) = match timeout(PATIENCE, greet).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Err(cause) if cause.kind() == ErrorKind::InvalidData => bail!(
                IllegalArgument,
                "CLUSTER_SECRET_MISMATCH",
                "{address} does not have this process's cluster secret, or is not Firesteel's cluster port."
            ),
            greeted => greeted.map_err(|cause| unreachable(address, &cause))?,
        };
        if theirs != version.as_bytes() {
            let theirs = String::from_utf8_lossy(&theirs);
            return Err(error!(
                IllegalArgument,
                "CLUSTER_VERSION_MISMATCH",
                "This is Firesteel {version}, and {address} is Firesteel {theirs}. A cluster runs one version."
            ));
        }
        Ok(link)
    }

    pub async fn accept(socket: TcpStream, secret: &Secret, version: &str) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let mut link = Self(timeout(PATIENCE, secret.acceptor.accept(socket)).await??.into());
        let theirs = link.receive().await?.1;
        link.send(Tag::Message, version.as_bytes()).await?;
        if theirs == version.as_bytes() { Ok(link) } else { Err(ErrorKind::InvalidData.into()) }
    }

    pub async fn send(&mut self, tag: Tag, body: &[u8]) -> io::Result<()> {
        let (joined, apart) = body.split_at(body.len().min(SMALL_FRAME_BYTES));
        self.0.write_all(&[&[tag as u8][..], &(body.len() as u64).to_le_bytes(), joined].concat()).await?;
        self.0.write_all(apart).await?;
        self.0.flush().await
    }

    /// Waits for a frame for as long as it takes. Nothing is lost if this is dropped.
    pub async fn next_tag(&mut self) -> io::Result<Tag> {
        let tags = [Tag::Message, Tag::Part, Tag::Pulse, Tag::Failure];
        tags.get(usize::from(self.0.read_u8().await?)).copied().ok_or_else(|| ErrorKind::InvalidData.into())
    }

    /// A slow link may take any time, as long as bytes keep coming.
    pub async fn body(&mut self) -> io::Result<Vec<u8>> {
        let (length, mut body) = (timeout(PATIENCE, self.0.read_u64_le()).await??, Vec::new());
        body.try_reserve_exact(usize::try_from(length).map_err(io::Error::other)?)?;
        let mut rest = (&mut self.0).take(length);
        while rest.limit() > 0 {
            if timeout(PATIENCE, rest.read_buf(&mut body)).await?? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(body)
    }

    pub async fn receive(&mut self) -> io::Result<(Tag, Vec<u8>)> {
        Ok((timeout(PATIENCE, self.next_tag()).await??, self.body().await?))
    }
}
