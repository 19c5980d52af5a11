//! Puts the gate beside a service: as a reverse proxy, and as an API. Internal: no stability promise.

pub mod auditor;
mod balancer;
pub mod calibration;
mod connections;
mod conversation;
pub mod decisions;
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
