//! The parts of ORC's Protocol Buffers messages that are used here.

use prost::Message;

/// The attribute in which Spark names a type that it stores as an integer.
pub(super) const SPARK_TYPE_KEY: &str = "spark.sql.catalyst.type";

pub(super) const HYBRID_CALENDAR: i32 = 1;
pub(super) const PROLEPTIC_CALENDAR: i32 = 2;

#[derive(Clone, Message)]
pub(super) struct PostScript {
    #[prost(uint64, required, tag = "1")]
    pub footer_length: u64,
    #[prost(uint32, required, tag = "2")]
    pub compression: u32,
    #[prost(uint64, required, tag = "3")]
    pub block_size: u64,
    #[prost(uint32, repeated, tag = "4")]
    pub version: Vec<u32>,
    #[prost(uint64, optional, tag = "5")]
    pub metadata_length: Option<u64>,
    #[prost(uint32, required, tag = "6")]
    pub writer_version: u32,
    #[prost(string, required, tag = "8000")]
    pub magic: String,
}

#[derive(Message)]
pub(super) struct Footer {
    #[prost(uint64, required, tag = "1")]
    pub header_length: u64,
    #[prost(uint64, required, tag = "2")]
    pub content_length: u64,
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<Stripe>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Node>,
    #[prost(uint64, required, tag = "6")]
    pub rows: u64,
    #[prost(uint32, required, tag = "9")]
    pub writer: u32,
    #[prost(int32, required, tag = "11")]
    pub calendar: i32,
}

#[derive(Message)]
pub(super) struct Stripe {
    #[prost(uint64, required, tag = "1")]
    pub offset: u64,
    #[prost(uint64, required, tag = "2")]
    pub index_length: u64,
    #[prost(uint64, required, tag = "3")]
    pub data_length: u64,
    #[prost(uint64, required, tag = "4")]
    pub footer_length: u64,
    #[prost(uint64, required, tag = "5")]
    pub rows: u64,
}

#[derive(Message)]
pub(super) struct Node {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, repeated, tag = "2")]
    pub children: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub names: Vec<String>,
    #[prost(uint32, optional, tag = "5")]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub scale: Option<u32>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, required, tag = "1")]
    pub key: String,
    #[prost(string, required, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub(super) struct StripeFooter {
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    pub encodings: Vec<Encoding>,
    #[prost(string, required, tag = "3")]
    pub zone: String,
}

#[derive(Message)]
pub(super) struct Stream {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, required, tag = "2")]
    pub column: u32,
    #[prost(uint64, required, tag = "3")]
    pub length: u64,
}

#[derive(Message)]
pub(super) struct Encoding {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint32, optional, tag = "2")]
    pub dictionary_size: Option<u32>,
}
