//! Plans replicas from demand and QoS. Internal: no stability promise.
//!
//! `docs/scaling.md` explains the method.

mod capacity;
mod decision;
mod evidence;
mod incident;
mod miss_price;
mod model;
mod outlook;
mod planner;
pub mod queueing;
mod settings;
mod steadier;

pub use capacity::CapacityCurve;
pub use decision::{Decision, Reason};
pub use evidence::Evidence;
pub use planner::Planner;
pub use settings::{Sample, Settings};
