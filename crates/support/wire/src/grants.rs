//! What scalers and gates tell an allocator, and what it grants them. They are upgraded apart, so fields may be added
//! but never changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub region: String,
    /// One or the other.
    pub scaler: Option<Needs>,
    pub gate: Option<Traffic>,
}

/// In replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub now: u32,
    pub soon: u32,
    /// For each hour from now, as far as it can tell.
    pub by_hour: Vec<u32>,
    /// Requests a second that one serves.
    pub replica_rate: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub name: String,
    /// Requests a second, by [name](crate::tenant).
    pub tenants: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grant {
    /// From when the report was sent.
    pub ttl_ms: u64,
    pub report_in_ms: u64,
    pub replicas: u32,
    /// False while the region is new or just back, and waits for other grants to expire. It should not shrink a fleet.
    pub is_considered: bool,
    /// Requests a second, for those of a gate's tenants that are held back.
    pub tenants: BTreeMap<String, f64>,
}
