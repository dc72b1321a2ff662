//! Calls between the cluster's processes. Every connection is TLS, and both ends prove that they know the secret.

mod calls;
mod link;
mod secret;

pub use calls::connect_client;
pub(crate) use calls::{Network, Replies, UNREACHABLE, serve, with_network};
pub use link::Connection;
pub use secret::Secret;
