//! Graphs whose vertices are numbered from 0, and the algorithms on them.
//!
//! Edges are cut by ranges of vertices into compact blocks, which the block store keeps, here or on executors. What
//! each vertex knows stays on the driver. A superstep sends that to the blocks, which combine it along their edges
//! and send back a value for each vertex. So the loss of an executor costs only its blocks, which have their lineage.
//!
//! Nothing here knows of DataFrames, or of what the vertices were called.

mod adjacency;
mod association;
mod block;
mod communities;
mod components;
mod factorization;
mod kernel;
mod pregel;
mod ranks;
mod triangles;

pub use adjacency::{Graph, Neighbours};
pub use association::Association;
pub use factorization::{Factors, Training};
pub use kernel::{KIND, unpack};
pub use pregel::{Activity, Combiner, Message, Program};
pub use ranks::Stop;

pub type Vertex = u32;
