//! The gate on tokio, speaking HTTP and gRPC. Internal: no stability promise.

mod body;
mod classify;
mod contracts;
mod delivery;
pub mod demand;
mod endpoint;
mod gate;
mod gauges;
pub mod grpc;
mod leases;
mod metrics;
mod policy;
mod reply;
mod retries;
mod score;
mod shadow;
mod slot;
mod steering;
mod tenant_labels;
mod ticker;

pub use body::GatedBody;
pub use classify::{Arrival, Classifier};
pub use contracts::{Contract, Contracts};
pub use delivery::{CLIENT_CHECKS, Delivery, outcome_of};
pub use gate::{Gate, Witness};
pub use leases::Leases;
pub use policy::{Policy, Route, Ruling};
pub use reply::{BROWNOUT, Protocol, REASON, refusal};
pub use score::Score;
pub use slot::Slot;
pub use steering::{EngineSetup, Filter};
pub use tenant_labels::NO_TENANT;
