//! Kafka as a source and a sink, for streams and for batch queries, through librdkafka.
//!
//! The driver asks the brokers where the partitions end, and a plan then holds fixed ranges of offsets, which any
//! process can read. No consumer group is joined and no offset is committed to Kafka: the checkpoint is the one record.

mod brokers;
mod config;
mod fetch;
mod home;
mod offsets;
mod pool;
mod ranges;
mod read;
mod sandbox;
mod write;

pub use home::KafkaHome;
pub use ranges::{KafkaRanges, fields};
pub use read::{KafkaStream, read_batch};
pub use sandbox::run_sandbox;
pub use write::KafkaWriter;

/// Fails when whoever waits for the brokers should give up.
pub type Check = Box<dyn Fn() -> firesteel_types::Result<()> + Send + Sync>;
