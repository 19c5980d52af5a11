//! Grows the limit with no trial, where there is nothing yet to compare one with.

use super::{FIRST_LIMIT, Limiter, MAX_LIMIT, Observation, Phase, whole};

/// The longest wait for a first answer.
const BLIND_FOR: f64 = 0.125;
/// The start lasts this many times the wait for the first answer, and each answer earns this many slots.
const START_LASTS: f64 = 6.0;
const START_GROWTH: u32 = 1;
/// For this long after the limit starts to bind, it makes room for this many times the earlier throughput.
const ONSET: f64 = 1.0;
const ONSET_HEADROOM: f64 = 1.5;

impl Limiter {
    pub(super) fn await_first_answer(&mut self, seen: &Observation, waited: f64) {
        if seen.counts.departed > 0 || waited > BLIND_FOR {
            self.move_to(seen.in_flight.max(FIRST_LIMIT), Phase::Starting { left: START_LASTS * waited });
            self.settling = 0.0;
        } else if seen.in_flight > 0 {
            self.phase = Phase::Blind { waited: waited + seen.dt };
        }
    }

    /// Each answer earns more slots, as in TCP's slow start, since concurrency is still on its way up.
    pub(super) fn start(&mut self, seen: &Observation, left: f64) {
        let demand = seen.in_flight + seen.queued;
        self.limit =
            demand.min(self.limit + START_GROWTH * seen.counts.departed).clamp(self.limit, MAX_LIMIT);
        self.phase = Phase::Starting { left };
        if left <= 0.0
            || seen.overloaded
            || self.profile.mean().is_some_and(|mean| mean > self.profile.aimed() / 2.0)
        {
            self.move_to(self.limit, Phase::Holding { after_cut: false });
        }
    }

    /// A service that slows down without being full needs more slots for the same traffic. No trial can
    /// show that in time, because nothing measured before the change compares.
    pub(super) fn needed_at_onset(&mut self, seen: &Observation) -> u32 {
        let Some((throughput, bound_for)) = self.onset.as_mut().filter(|_| seen.reached) else { return 0 };
        *bound_for += seen.dt;
        if *bound_for > ONSET || seen.overloaded || self.backlog.is_suspect() {
            return 0;
        }
        let latency = (ONSET_HEADROOM * self.profile.mean().unwrap_or(0.0)).min(self.profile.aimed());
        whole(*throughput * latency).min(seen.in_flight + seen.queued)
    }
}
