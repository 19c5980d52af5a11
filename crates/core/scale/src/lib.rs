//! Plans replicas from demand and QoS. Internal: no stability promise.
//!
//! `docs/internals/planner.md` explains the method.

mod bounds;
mod capacity;
mod checkpoint;
mod decision;
mod deploys;
mod evidence;
mod incident;
mod miss_price;
mod miss_risk;
mod model;
mod needs;
mod planner;
pub mod queueing;
mod reactive;
mod recent;
mod sample;
mod scaler;
mod schedule;
mod settings;
mod stabilizer;

pub use capacity::CapacityCurve;
pub use checkpoint::Checkpoint;
pub use decision::{Decision, Reason};
pub use evidence::Evidence;
pub use planner::Planner;
pub use sample::{Sample, Traffic};
pub use scaler::Scaler;
pub use schedule::{Schedule, When};
pub use settings::{Objective, Settings};
