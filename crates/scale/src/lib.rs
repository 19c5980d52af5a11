//! Plans replicas from demand and QoS. Internal: no stability promise.
//!
//! `docs/scaling.md` explains the method.

pub mod allocation;
mod bounds;
mod capacity;
mod decision;
mod deploys;
mod evidence;
mod incident;
mod memory;
mod miss_price;
mod model;
mod needs;
mod outlook;
mod planner;
pub mod queueing;
mod reactive;
mod recent;
mod sample;
mod scaler;
mod settings;
mod steadier;

pub use bounds::{Schedule, When};
pub use capacity::CapacityCurve;
pub use decision::{Decision, Reason};
pub use evidence::Evidence;
pub use memory::Memory;
pub use planner::Planner;
pub use sample::{Sample, Traffic};
pub use scaler::Scaler;
pub use settings::{Objective, Settings};
