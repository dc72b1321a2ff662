//! The Spark Connect service, built on the public API of the `firesteel` crate.
//!
//! [`Service`] answers calls as blocking functions from bytes to bytes. A transport gives each call a thread with a
//! large stack, and cancels it when the caller goes. Nothing here knows how a query runs.

mod analyze;
mod application;
mod artifacts;
mod batch_function;
mod catalog;
mod client;
mod command;
mod config;
mod convert;
mod decode;
mod execute;
mod merge;
mod operation;
mod service;
mod status;
mod stream;
mod transport;

pub use service::Service;
pub use transport::{serve_grpc, serve_socket};

use spark_connect_proto as proto;
