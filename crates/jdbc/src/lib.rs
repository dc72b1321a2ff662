//! PostgreSQL, MySQL and MariaDB by their JDBC URLs, with native drivers: [`open`] makes a source of a table or query,
//! and [`write()`] writes a plan in one transaction.
//!
//! As in Spark, `dbtable` and `query` are the user's own SQL. Every other name and value is quoted, and no password is
//! ever shown. A timestamp that has no zone in the database is a wall clock in the machine's.

mod columns;
mod connection;
mod dialect;
mod encode;
mod filters;
mod mysql;
mod postgres;
mod ranges;
mod server;
mod source;
mod tls;
mod write;

pub use encode::{ENCODE_ROWS, unpack_encode};
pub use filters::push_down;
pub use source::{DATABASE_ROWS, PREDICATE, open, unpack_source};
pub use write::{Existing, write};
