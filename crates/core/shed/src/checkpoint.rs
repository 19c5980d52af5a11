//! What a gate needs in order to resume after a restart. It is stored, so any change is a change of format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The unit of the times below.
    pub target_seconds: f64,
    pub limit: u32,
    /// The service's typical latency with no queue, and the mean time for which a slot is held.
    pub best_latency: Option<f64>,
    pub hold: Option<f64>,
    pub is_overloaded: bool,
    /// Arrivals in a target, and the integral of the shed ratio's loop.
    pub offered: f64,
    pub integral: f64,
}
