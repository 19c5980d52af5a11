//! The gate on tokio, speaking HTTP and gRPC. Internal: no stability promise.

mod body;
mod classify;
pub mod demand;
mod gate;
pub mod grpc;
mod metrics;
mod reply;
mod retries;
mod slot;
mod tenant_labels;
mod ticker;

pub use body::GatedBody;
pub use classify::Classifier;
pub use gate::{Arrival, Gate};
pub use reply::{Protocol, refusal};
pub use slot::Slot;
