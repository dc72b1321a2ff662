//! Local disk, S3, GCS, Azure and HDFS behind one kind of path.
//!
//! A [`Location`] carries the credentials of the session that named it, so it can be sent to another machine and used
//! there. Every call blocks, and may be made on any thread but those of the network runtime. Nothing here knows what
//! the bytes mean, and no credential is ever shown.

mod cache;
mod clients;
mod hadoop;
mod local;
mod location;
mod read;
mod remote;
mod write;

pub use cache::configure_cache;
pub use hadoop::HadoopSettings;
pub use local::exchange;
pub use location::{Entry, Location};
pub use read::{OpenFile, STORE_FAILED, Stream};
pub use write::NewFile;

use firesteel_types::{Result, internal};

/// Blocks until work that runs on the network runtime is done. Unlike an executor's `block_on`, it may be nested.
pub fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    firesteel_operators::io_runtime()?.spawn(async move { _ = sender.send(work.await) });
    receiver.recv().unwrap_or_else(|_| Err(internal!("A network client panicked.")))
}
