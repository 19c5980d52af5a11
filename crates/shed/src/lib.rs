//! The gate: decides which requests reach a service. Internal: no stability promise.
//!
//! It has no clock and no I/O. The host tells a [`Gate`] of each arrival and completion, calls
//! [`Gate::tick`] at a steady pace, and passes the time since any fixed origin with each call.

mod accounts;
mod breaker;
pub mod calibration;
mod contention;
mod costs;
mod decision;
mod detector;
mod endpoints;
pub mod engine;
mod gate;
pub mod governor;
mod lanes;
mod limit;
mod lineages;
mod loops;
mod mechanism;
mod memory;
mod meter;
mod pipeline;
mod probe;
mod recent;
mod regime;
mod request;
mod settings;
mod slots;
mod status;
mod strain;
mod terms;

pub use breaker::Breaker;
pub use decision::{Admission, Basis, Decision, Outcome, Permit, Reason, Refusal, Waiter};
pub use detector::Health;
pub use gate::Gate;
pub use limit::Activity;
pub use lineages::{Lineage, Lineages};
pub use mechanism::Mechanism;
pub use memory::Memory;
pub use pipeline::Pipeline;
pub use probe::Totals;
pub use recent::Recent;
pub use request::{Endpoint, Kind, Priority, Progress, Request, Tenant};
pub use settings::{Baseline, Percentile, Settings, Target};
pub use status::Status;
pub use terms::{Cap, Quota, RouteTerms, Terms};
