//! Follows a run of QoS misses at a load that used to be safe.
//!
//! Either the service has become slower, and replicas help, or something it depends on has, and they do not.
//! Only trying tells which, so these minutes teach the capacity model nothing until it has been tried.

use std::time::Duration;

use jiff::Timestamp;

use crate::settings::Reading;

/// New replicas and rolling updates are slow for a while, and that is no reason to move.
const PATIENCE: Duration = Duration::from_mins(3);
/// Replicas have failed to help once they have cut the load by this factor, with the CPU idle or unknown.
const TRIED_WITH_IDLE_CPU: f64 = 1.25;
const TRIED: f64 = 2.0;
const BUSY_CPU: f64 = 0.85;
const IMPROVED: f64 = 0.8;

#[derive(Debug)]
pub(crate) struct Incident {
    since: Timestamp,
    /// The reading that later ones must improve on.
    reference: Reading,
    latest: Reading,
    /// Replicas were tried, and did not help.
    pub is_hopeless: bool,
}

impl Incident {
    pub fn begin(reading: Reading) -> Self {
        Self { since: reading.time, reference: reading, latest: reading, is_hopeless: false }
    }

    pub fn add_miss(&mut self, reading: Reading) {
        self.latest = reading;
        if !self.is_lasting() || (reading.latency < IMPROVED * self.reference.latency && !self.is_hopeless) {
            self.reference = reading;
        }
        let enough = match reading.cpu {
            Some(BUSY_CPU..) => f64::INFINITY,
            Some(_) => TRIED_WITH_IDLE_CPU,
            None => TRIED,
        };
        let sheds_less =
            reading.shed / reading.offered < IMPROVED * self.reference.shed / self.reference.offered;
        self.is_hopeless |= !sheds_less && self.reference.load() >= enough * reading.load();
    }

    pub fn is_lasting(&self) -> bool {
        self.latest.time.duration_since(self.since).unsigned_abs() >= PATIENCE
    }

    /// The load per replica that the service can now carry, if `passed` shows that less load was the cure.
    pub fn lesson(&self, passed: &Reading) -> Option<f64> {
        let was_cured = self.is_lasting() && !self.is_hopeless && passed.load() < 0.95 * self.latest.load();
        (was_cured && passed.offered > 0.0).then(|| f64::midpoint(passed.load(), self.latest.load()))
    }
}
