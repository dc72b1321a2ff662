//! Runs plans on many machines.
//!
//! The [`Driver`] cuts an optimized plan at each place where rows must move. What lies below a cut is a *stage*: a
//! plan whose partitions need nothing of each other, so that each is a *task* for an [`Executor`]. A task runs on the
//! same operators as an embedded query, and leaves its rows in buckets for the next stage to fetch. Stages run as
//! soon as they are cut, so the rest of the plan is chosen by real sizes, and whatever is small ends on the driver.
//! A stage remembers its plan, and computes again only the partitions that are lost.
//!
//! Nothing here knows of SQL, sessions or Spark Connect.

mod driver;
mod executor;
mod net;
mod node;
mod plan;
mod protocol;
mod shipping;
mod sources;
mod store;
mod torrent;

pub use driver::{Allocation, Allocator, ClientDoor, Driver, DriverOptions, Manager};
pub use executor::{Executor, ExecutorOptions, Kinds, Unpack, address_towards};
pub use net::{Connection, Secret, connect_client};
