//! Follows a run of QoS misses at a load that used to be safe.
//!
//! Either the service has become slower, and replicas help, or something it depends on has, and they do not.
//! Only trying tells which, so these minutes teach the capacity model nothing until it has been tried.

use std::time::Duration;

use crate::reference::MIN_TELLING_CPU;
use crate::sample::Reading;

/// New replicas and rolling updates are slow for a while, and that is no reason to move.
pub(crate) const LASTING_AFTER: Duration = Duration::from_mins(3);
/// Replicas have failed to help once they have cut the load by this factor: with the CPU idle, with it
/// unknown, and with capacity unknown too, when the fleet may be far too small.
const TRIED_WITH_IDLE_CPU: f64 = 1.25;
const TRIED: f64 = 2.0;
const TRIED_BLIND: f64 = 32.0;
/// If each replica works as hard as before, the new ones are being used, though latency may be stuck at a timeout.
const TRIED_WITH_STEADY_CPU: f64 = 4.0;
const STEADY: f64 = 0.92;
const IMPROVED: f64 = 0.8;
const TRY_AGAIN_AFTER: Duration = Duration::from_hours(2);
/// With no new replicas, load must have fallen this far to get the credit for a cure.
const CURING_FALL: f64 = 0.85;

#[derive(Debug)]
pub(crate) struct Incident {
    age: Duration,
    /// The reading that later ones must improve on.
    reference: Reading,
    latest: Reading,
    /// Replicas were tried, and did not help.
    pub is_hopeless: bool,
    hopeless_for: Duration,
}

impl Incident {
    /// `age` is how long the misses have gone on already.
    pub fn begin(reading: Reading, age: Duration) -> Self {
        Self { age, reference: reading, latest: reading, is_hopeless: false, hopeless_for: Duration::ZERO }
    }

    /// `is_blind` says that the service has never been seen to meet QoS.
    pub fn add_miss(&mut self, reading: Reading, dt: Duration, is_blind: bool) {
        (self.latest, self.age) = (reading, self.age + dt);
        let is_busy = reading.is_cpu_busy();
        self.hopeless_for = if self.is_hopeless { self.hopeless_for + dt } else { Duration::ZERO };
        // Real overload can arrive on top of a slow dependency.
        let is_busier = reading.load() > TRIED_WITH_IDLE_CPU * self.reference.load();
        if self.is_hopeless && (is_busy || is_busier || self.hopeless_for >= TRY_AGAIN_AFTER) {
            (self.is_hopeless, self.reference) = (false, reading);
        }
        let [shed, shed_before] = [reading, self.reference].map(|reading| reading.shed / reading.offered);
        let has_improved = reading.latency < IMPROVED * self.reference.latency
            || shed < IMPROVED * shed_before
            || IMPROVED * (1.0 - shed) > 1.0 - shed_before;
        if !self.is_lasting() || (!self.is_hopeless && (has_improved || is_busy)) {
            self.reference = reading;
        }
        let enough = match reading.cpu {
            Some(cpu) if cpu >= MIN_TELLING_CPU && Some(cpu / STEADY) >= self.reference.cpu => {
                TRIED_WITH_STEADY_CPU
            }
            Some(_) => TRIED_WITH_IDLE_CPU,
            None if is_blind => TRIED_BLIND,
            None => TRIED,
        };
        self.is_hopeless |= self.reference.load() >= enough * reading.load();
    }

    /// For a miss that is put down to a bottleneck. If that clears by itself, no growth gets the credit.
    pub fn add_excused_miss(&mut self, reading: Reading) {
        self.latest = reading;
    }

    /// The size from before the growth that did not help, or more if demand has risen since.
    pub fn size_before_trying(&self) -> u32 {
        ((self.latest.offered / self.reference.load()).ceil() as u32).max(self.reference.ready)
    }

    pub fn is_lasting(&self) -> bool {
        self.age >= LASTING_AFTER
    }

    /// The load per replica that the service can now carry, if `passed` shows that less load was the cure.
    pub fn training_sample(&self, passed: &Reading) -> Option<f64> {
        let fall = if passed.ready > self.latest.ready { 0.95 } else { CURING_FALL };
        let was_cured = self.is_lasting() && !self.is_hopeless && passed.load() < fall * self.latest.load();
        (was_cured && passed.offered > 0.0).then(|| f64::midpoint(passed.load(), self.latest.load()))
    }
}
