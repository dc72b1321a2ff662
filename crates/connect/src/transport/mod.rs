//! The two ways in: gRPC for any client, and a private socket for the Python program that started this process.

mod grpc;
mod socket;

pub use grpc::serve_grpc;
pub use socket::serve_socket;
