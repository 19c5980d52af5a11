//! The reverse proxy that puts a gate in front of a service. Internal: no stability promise.

mod balancer;
mod client_connection;
mod connections;
mod failure;
mod forward;
mod headers;
mod response;
mod server;
mod settings;
mod snapshots;
mod supervision;
mod upload;
mod upstream;

pub use balancer::{Balancer, ReplicaStatus};
pub use forward::Proxy;
pub use settings::{Settings, UpstreamProtocol};
