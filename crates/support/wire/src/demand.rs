//! What a gate tells a scaler: running totals, served at `/demand`. Gates and scalers are upgraded apart, so
//! fields may be added but never changed.

use serde::{Deserialize, Serialize};

/// The values of [`Class::priority`].
pub const PRIORITIES: [&str; 4] = ["critical", "high", "normal", "low"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// Totals can be compared only within one run of a gate.
    pub run: u32,
    pub seconds: f64,
    pub quantile: f64,
    pub target_seconds: f64,
    pub classes: Vec<Class>,
    /// Latencies in seconds, queueing included, and how many requests took about each.
    pub latencies: Vec<(f64, u64)>,
    /// The time that the service has spent on requests.
    pub busy_seconds: f64,
    /// Requests served at a brownout stage.
    pub degraded: u64,
    /// These three are as of now: long streams, replicas in service, and requests held until there is one.
    pub streams: u32,
    pub replicas: u32,
    pub held: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Class {
    pub tenant: String,
    pub priority: String,
    pub is_retry: bool,
    pub served: Amount,
    /// For overload. Refusals that the user chose, as by a quota, are not demand.
    pub refused: Amount,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Amount {
    pub requests: u64,
    pub tokens: u64,
}
