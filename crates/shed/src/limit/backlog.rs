//! Sees a collapse of capacity before any late answer has come back.
//!
//! By Little's law, `n` requests in flight at latency `l` finish at the rate `n / l`. This is a cumulative
//! sum of how far completions have fallen short of the rate that the worst tolerable latency implies.

use super::Observation;

const SIGMAS: f64 = 2.0;
/// A burst falls short by up to this share of itself before its first answers are due.
const LEAST_ALLOWANCE: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Backlog {
    /// Since completions last kept up.
    expected: f64,
    departed: f64,
    elapsed: f64,
}

impl Backlog {
    pub fn add(&mut self, seen: &Observation, tolerable_latency: f64) {
        self.expected += f64::from(seen.in_flight) * seen.dt / tolerable_latency;
        self.departed += f64::from(seen.counts.departed);
        self.elapsed += seen.dt;
        if self.departed >= self.expected || seen.in_flight == 0 {
            *self = Self::default();
        }
    }

    /// Whether more than chance is missing, so that the limit should not rise now.
    pub fn is_suspect(&self) -> bool {
        self.expected - self.departed > self.expected.sqrt() + 1.0
    }

    /// `usual_share` is the usual latency over the tolerable one.
    pub fn is_alarming(&self, in_flight: u32, usual_share: f64, variation: f64) -> bool {
        let burst = f64::from(in_flight) * usual_share.max(LEAST_ALLOWANCE);
        let chance = SIGMAS * variation.max(1.0) * self.expected.sqrt() + 1.0;
        self.expected - self.departed > burst.max(chance)
    }

    /// Completions and the time that they took.
    pub fn throughput(&self) -> (f64, f64) {
        (self.departed, self.elapsed)
    }
}
