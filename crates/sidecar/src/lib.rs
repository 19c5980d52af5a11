//! The reverse proxy that puts the gate in front of a service. Internal: no stability promise.

mod balancer;
mod connections;
mod failure;
mod forward;
mod headers;
mod response;
mod server;
mod settings;
mod upload;
mod upstream;

pub use balancer::{Balancer, ReplicaStatus};
pub use forward::Proxy;
pub use server::listen;
pub use settings::{Settings, UpstreamProtocol};
