//! The messages of GraphFrames' Connect extension. Fields that only tune its JVM half are left out.

use bytes::Bytes;
use prost::{Message, Oneof};

#[derive(Message)]
pub(super) struct Request {
    #[prost(bytes = "bytes", tag = "1")]
    pub vertices: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub edges: Bytes,
    #[prost(
        oneof = "Method",
        tags = "3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27"
    )]
    pub method: Option<Method>,
}

#[derive(Oneof)]
pub(super) enum Method {
    #[prost(message, tag = "3")]
    AggregateMessages(AggregateMessages),
    #[prost(message, tag = "4")]
    BreadthFirst(Paths),
    #[prost(message, tag = "5")]
    Components(Components),
    #[prost(message, tag = "6")]
    DropIsolated(Nothing),
    #[prost(message, tag = "7")]
    Cycles(Nothing),
    #[prost(message, tag = "8")]
    FilterEdges(FilterEdges),
    #[prost(message, tag = "9")]
    FilterVertices(FilterVertices),
    #[prost(message, tag = "10")]
    Find(Find),
    #[prost(message, tag = "11")]
    LabelPropagation(LabelPropagation),
    #[prost(message, tag = "12")]
    PageRank(PageRank),
    #[prost(message, tag = "13")]
    PersonalPageRanks(PersonalPageRanks),
    #[prost(message, tag = "14")]
    Clustering(Clustering),
    #[prost(message, tag = "15")]
    Pregel(Box<Pregel>),
    #[prost(message, tag = "16")]
    ShortestPaths(ShortestPaths),
    #[prost(message, tag = "17")]
    StrongComponents(Nothing),
    #[prost(message, tag = "18")]
    Svd(Svd),
    #[prost(message, tag = "19")]
    Triangles(Nothing),
    #[prost(message, tag = "20")]
    Triplets(Nothing),
    #[prost(message, tag = "21")]
    Cores(Nothing),
    #[prost(message, tag = "22")]
    IndependentSet(IndependentSet),
    #[prost(message, tag = "23")]
    Embeddings(Box<Embeddings>),
    #[prost(message, tag = "24")]
    AggregateNeighbours(Box<AggregateNeighbours>),
    #[prost(message, tag = "25")]
    Overlap(Overlap),
    #[prost(message, tag = "26")]
    AllPaths(Paths),
    #[prost(message, tag = "27")]
    HyperAnf(HyperAnf),
}

#[derive(Message)]
pub(super) struct Nothing {}

#[derive(Message)]
pub(super) struct Expression {
    #[prost(bytes, optional, tag = "1")]
    pub col: Option<Vec<u8>>,
    #[prost(string, optional, tag = "2")]
    pub expr: Option<String>,
}

#[derive(Message)]
pub(super) struct Id {
    #[prost(int64, optional, tag = "1")]
    pub long_id: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub string_id: Option<String>,
}

#[derive(Message)]
pub(super) struct AggregateMessages {
    #[prost(message, repeated, tag = "1")]
    pub aggregates: Vec<Expression>,
    #[prost(message, repeated, tag = "2")]
    pub to_sources: Vec<Expression>,
    #[prost(message, repeated, tag = "3")]
    pub to_targets: Vec<Expression>,
}

#[derive(Message)]
pub(super) struct Paths {
    #[prost(message, optional, tag = "1")]
    pub from: Option<Expression>,
    #[prost(message, optional, tag = "2")]
    pub to: Option<Expression>,
    #[prost(message, optional, tag = "3")]
    pub edge_filter: Option<Expression>,
    #[prost(int32, tag = "4")]
    pub max_path_length: i32,
    #[prost(bool, tag = "5")]
    pub is_directed: bool,
}

#[derive(Message)]
pub(super) struct Components {
    #[prost(bool, tag = "4")]
    pub use_labels: bool,
}

#[derive(Message)]
pub(super) struct FilterEdges {
    #[prost(message, optional, tag = "1")]
    pub condition: Option<Expression>,
}

#[derive(Message)]
pub(super) struct FilterVertices {
    #[prost(message, optional, tag = "2")]
    pub condition: Option<Expression>,
}

#[derive(Message)]
pub(super) struct Find {
    #[prost(string, tag = "1")]
    pub pattern: String,
}

#[derive(Message)]
pub(super) struct LabelPropagation {
    #[prost(int32, tag = "2")]
    pub max_iter: i32,
}

#[derive(Message)]
pub(super) struct Overlap {
    #[prost(int32, tag = "1")]
    pub max_iter: i32,
    #[prost(bool, tag = "2")]
    pub ignore_direct_links: bool,
    #[prost(double, tag = "3")]
    pub multiplier: f64,
    #[prost(bool, tag = "7")]
    pub is_directed: bool,
    #[prost(string, optional, tag = "9")]
    pub initial_label: Option<String>,
}

#[derive(Message)]
pub(super) struct PageRank {
    #[prost(double, tag = "1")]
    pub reset: f64,
    #[prost(message, optional, tag = "2")]
    pub source: Option<Id>,
    #[prost(int32, optional, tag = "3")]
    pub max_iter: Option<i32>,
    #[prost(double, optional, tag = "4")]
    pub tolerance: Option<f64>,
}

#[derive(Message)]
pub(super) struct PersonalPageRanks {
    #[prost(double, tag = "1")]
    pub reset: f64,
    #[prost(message, repeated, tag = "2")]
    pub sources: Vec<Id>,
    #[prost(int32, tag = "3")]
    pub max_iter: i32,
}

#[derive(Message)]
pub(super) struct Clustering {
    #[prost(int32, tag = "1")]
    pub clusters: i32,
    #[prost(int32, tag = "2")]
    pub max_iter: i32,
    #[prost(string, optional, tag = "3")]
    pub weight: Option<String>,
}

#[derive(Message)]
pub(super) struct Pregel {
    #[prost(message, optional, tag = "1")]
    pub aggregate: Option<Expression>,
    #[prost(message, repeated, tag = "2")]
    pub to_targets: Vec<Expression>,
    #[prost(message, repeated, tag = "3")]
    pub to_sources: Vec<Expression>,
    #[prost(int32, tag = "5")]
    pub max_iter: i32,
    #[prost(string, tag = "6")]
    pub column: String,
    #[prost(message, optional, tag = "7")]
    pub first: Option<Expression>,
    #[prost(message, optional, tag = "8")]
    pub next: Option<Expression>,
    #[prost(bool, tag = "9")]
    pub early_stopping: bool,
    #[prost(bool, tag = "12")]
    pub stop_if_none_is_active: bool,
    #[prost(message, optional, tag = "13")]
    pub is_active_at_first: Option<Expression>,
    #[prost(message, optional, tag = "14")]
    pub is_active_next: Option<Expression>,
    #[prost(bool, tag = "15")]
    pub skip_inactive: bool,
}

#[derive(Message)]
pub(super) struct ShortestPaths {
    #[prost(message, repeated, tag = "1")]
    pub landmarks: Vec<Id>,
    #[prost(bool, optional, tag = "6")]
    pub is_directed: Option<bool>,
}

#[derive(Message)]
pub(super) struct Svd {
    #[prost(int32, tag = "1")]
    pub rank: i32,
    #[prost(int32, tag = "2")]
    pub max_iter: i32,
    #[prost(double, tag = "3")]
    pub min_value: f64,
    #[prost(double, tag = "4")]
    pub max_value: f64,
    #[prost(double, tag = "5")]
    pub gamma1: f64,
    #[prost(double, tag = "6")]
    pub gamma2: f64,
    #[prost(double, tag = "7")]
    pub gamma6: f64,
    #[prost(double, tag = "8")]
    pub gamma7: f64,
}

#[derive(Message)]
pub(super) struct IndependentSet {
    #[prost(int64, tag = "4")]
    pub seed: i64,
}

#[derive(Message)]
pub(super) struct AggregateNeighbours {
    #[prost(message, optional, tag = "1")]
    pub starts: Option<Expression>,
    #[prost(int32, tag = "2")]
    pub max_hops: i32,
    #[prost(string, repeated, tag = "3")]
    pub names: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    pub firsts: Vec<Expression>,
    #[prost(message, repeated, tag = "5")]
    pub nexts: Vec<Expression>,
    #[prost(message, optional, tag = "6")]
    pub stop: Option<Expression>,
    #[prost(message, optional, tag = "7")]
    pub target: Option<Expression>,
    #[prost(message, optional, tag = "10")]
    pub edge_filter: Option<Expression>,
    #[prost(bool, tag = "11")]
    pub remove_loops: bool,
}

#[derive(Message)]
pub(super) struct HyperAnf {
    #[prost(int32, tag = "1")]
    pub hops: i32,
    #[prost(int32, tag = "2")]
    pub bits: i32,
    #[prost(message, optional, tag = "3")]
    pub edge_filter: Option<Expression>,
}

#[derive(Message)]
pub(super) struct Embeddings {
    #[prost(bool, tag = "1")]
    pub is_directed: bool,
    #[prost(int32, tag = "3")]
    pub neighbours: i32,
    #[prost(int32, tag = "4")]
    pub walks_per_vertex: i32,
    #[prost(int32, tag = "5")]
    pub steps: i32,
    #[prost(int32, tag = "6")]
    pub batches: i32,
    #[prost(int64, tag = "7")]
    pub seed: i64,
    #[prost(double, tag = "8")]
    pub restart: f64,
    #[prost(string, tag = "10")]
    pub saved_walks: String,
    #[prost(string, tag = "11")]
    pub model: String,
    #[prost(int32, tag = "12")]
    pub context: i32,
    #[prost(int32, tag = "14")]
    pub hashed_width: i32,
    #[prost(string, tag = "15")]
    pub decay: String,
    #[prost(double, tag = "16")]
    pub deviation: f64,
    #[prost(int32, tag = "17")]
    pub place_seed: i32,
    #[prost(int32, tag = "18")]
    pub sign_seed: i32,
    #[prost(bool, tag = "19")]
    pub is_normalized: bool,
    #[prost(bool, tag = "20")]
    pub keeps_norm: bool,
    #[prost(int32, tag = "21")]
    pub rounds: i32,
    #[prost(int32, tag = "22")]
    pub learnt_width: i32,
    #[prost(int32, tag = "23")]
    pub window: i32,
    #[prost(int32, tag = "24")]
    pub partitions: i32,
    #[prost(int32, tag = "25")]
    pub least_count: i32,
    #[prost(int32, tag = "26")]
    pub longest_sentence: i32,
    #[prost(int64, tag = "27")]
    pub learning_seed: i64,
    #[prost(double, tag = "28")]
    pub step_size: f64,
    #[prost(bool, tag = "29")]
    pub adds_neighbours: bool,
    #[prost(int32, tag = "30")]
    pub added_neighbours: i32,
    #[prost(int64, tag = "31")]
    pub added_seed: i64,
}
