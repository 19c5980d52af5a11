//! The gate on tokio, speaking HTTP and gRPC. Internal: no stability promise.

mod body;
mod classify;
pub mod demand;
mod gate;
mod gauges;
pub mod grpc;
mod metrics;
mod policy;
mod reply;
mod retries;
mod slot;
mod tenant_labels;
mod ticker;

pub use body::GatedBody;
pub use classify::{Arrival, Classifier};
pub use gate::Gate;
pub use policy::{Policy, Route};
pub use reply::{Protocol, REASON, refusal};
pub use slot::Slot;
