//! The gate: decides which requests reach a service. Internal: no stability promise.
//!
//! It has no clock and no I/O. The host tells a [`Gate`] of each arrival and completion, calls
//! [`Gate::tick`] at a steady pace, and passes the time since any fixed origin with each call.

mod breaker;
mod contention;
mod decision;
mod gate;
mod limit;
mod meter;
mod request;
mod settings;
mod status;

pub use breaker::Breaker;
pub use decision::{Admission, Basis, Decision, Outcome, Permit, Reason, Refusal, Waiter};
pub use gate::Gate;
pub use limit::Activity;
pub use request::{Kind, Priority, Request, Tenant};
pub use settings::{Percentile, Settings, Target};
pub use status::Status;
