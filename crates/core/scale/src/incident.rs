//! Follows a run of QoS misses at a load that used to be safe.
//!
//! Either the service has become slower, and replicas help, or something it depends on has, and they do not.
//! Only trying tells which, so these minutes teach the capacity model nothing until it has been tried.

use std::time::Duration;

use crate::sample::Reading;

/// New replicas and rolling updates are slow for a while, and that is no reason to move.
const LASTING_AFTER: Duration = Duration::from_mins(3);
/// Replicas have failed to help once they have cut the load by this factor: with the CPU idle, with it
/// unknown, and with capacity unknown too, when the fleet may be far too small.
const TRIED_WITH_IDLE_CPU: f64 = 1.25;
const TRIED: f64 = 2.0;
const TRIED_BLIND: f64 = 32.0;
const BUSY_CPU: f64 = 0.85;
const IMPROVED: f64 = 0.8;

#[derive(Debug)]
pub(crate) struct Incident {
    age: Duration,
    /// The reading that later ones must improve on.
    reference: Reading,
    latest: Reading,
    /// Replicas were tried, and did not help.
    pub is_hopeless: bool,
}

impl Incident {
    pub fn begin(reading: Reading) -> Self {
        Self { age: Duration::ZERO, reference: reading, latest: reading, is_hopeless: false }
    }

    /// `is_blind` says that the service has never been seen to meet QoS.
    pub fn add_miss(&mut self, reading: Reading, dt: Duration, is_blind: bool) {
        (self.latest, self.age) = (reading, self.age + dt);
        let is_busy = reading.cpu.is_some_and(|cpu| cpu >= BUSY_CPU);
        // Real overload can arrive on top of a slow dependency.
        self.is_hopeless &= !is_busy && reading.load() <= self.reference.load();
        let has_improved = reading.latency < IMPROVED * self.reference.latency;
        if !self.is_lasting() || (!self.is_hopeless && (has_improved || is_busy)) {
            self.reference = reading;
        }
        let enough = match reading.cpu {
            Some(_) => TRIED_WITH_IDLE_CPU,
            None if is_blind => TRIED_BLIND,
            None => TRIED,
        };
        let sheds_less =
            reading.shed / reading.offered < IMPROVED * self.reference.shed / self.reference.offered;
        self.is_hopeless |= !sheds_less && self.reference.load() >= enough * reading.load();
    }

    pub fn is_lasting(&self) -> bool {
        self.age >= LASTING_AFTER
    }

    /// The load per replica that the service can now carry, if `passed` shows that less load was the cure.
    pub fn training_sample(&self, passed: &Reading) -> Option<f64> {
        let was_cured = self.is_lasting() && !self.is_hopeless && passed.load() < 0.95 * self.latest.load();
        (was_cured && passed.offered > 0.0).then(|| f64::midpoint(passed.load(), self.latest.load()))
    }
}
