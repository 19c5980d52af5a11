//! Plans replicas from demand and QoS. Internal: no stability promise.
//!
//! `docs/internals/planner.md` explains the method.

mod bottleneck;
mod bounds;
mod capacity;
mod checkpoint;
mod cross_check;
mod decision;
mod deploys;
mod doubt;
mod evidence;
mod incident;
mod line;
mod miss_price;
mod miss_risk;
mod model;
mod needs;
mod planner;
pub mod queueing;
mod reactive;
mod recent;
mod reference;
mod retest;
mod sample;
mod scaler;
mod schedule;
mod settings;
mod spikes;
mod stabilizer;

pub use capacity::CapacityCurve;
pub use checkpoint::Checkpoint;
pub use decision::{Decision, Reason};
pub use doubt::Doubt;
pub use evidence::Evidence;
pub use line::Line;
pub use planner::Planner;
pub use sample::{Sample, Traffic};
pub use scaler::Scaler;
pub use schedule::{Schedule, When};
pub use settings::{Objective, Settings};
pub use spikes::drop_spikes;
