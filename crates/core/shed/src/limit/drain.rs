//! Admits nothing until the service's own queue is gone, and measures its throughput meanwhile. Times are in targets.

use super::observation::Observation;
use super::profile::MIN_VARIATION;
use super::response::Response;
use super::service::Service;
use super::window::Window;

/// This many answers after a drain give a first idea of what it did.
pub(super) const FIRST_ANSWERS: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Drain {
    /// The requests in flight at the start, and the answers that they got.
    pub from: Window,
    /// Until half of them had left. The rest may be stuck, or too few to keep the service busy.
    first_half: Window,
    halved_after: f64,
    elapsed: f64,
}

impl Drain {
    pub fn new(in_flight: u32, service: &Service) -> Self {
        let mut first_half = service.stats.rate;
        // It starts from the throughput just before, given the weight of a few departures.
        first_half.fade((4.0 / first_half.departed).min(1.0));
        let from = service.stats.recent.at_concurrency(in_flight.max(1).into());
        Self { from, first_half, halved_after: 0.0, elapsed: 0.0 }
    }

    pub fn throughput(&self) -> f64 {
        self.first_half.throughput()
    }

    /// Whether `window`, which came after it, shows a service that was merely slow. A full one keeps its throughput
    /// and becomes fast.
    pub fn was_futile(&self, window: &Window, service: &Service) -> bool {
        let expected = self.throughput() * window.elapsed;
        let has_lost_throughput =
            window.is_bound() && window.departed < expected / 2.0 - 1.5 * expected.sqrt();
        let Response { step, delay, noise, .. } =
            Response::between(window, &self.from, service.profile.own_variation().max(MIN_VARIATION));
        // Behind several gates latency is seldom level: it falls as all drain, and rises while some have yet to.
        let is_level = step > 0.4 && delay.abs() + noise < 0.4 * step && delay + noise / 2.0 < 0.1 * step;
        let is_as_slow = window.answers.count >= FIRST_ANSWERS && window.slowdown() > 1.5 && is_level;
        let was_stalled = self.from.latency() > 2.0 * service.recovery;
        !was_stalled && !service.stats.is_cold() && (has_lost_throughput || is_as_slow)
    }

    /// Sets the limit at which that throughput has the latency `setpoint`. True when the drain is over.
    pub fn step(&mut self, limit: &mut f64, setpoint: f64, seen: &Observation, service: &Service) -> bool {
        let (from, in_flight) = (self.from.concurrency(), f64::from(seen.in_flight));
        self.elapsed += seen.dt;
        if 2.0 * in_flight >= from || self.halved_after == 0.0 {
            self.first_half.add(seen);
            (self.from, self.halved_after) = (service.stats.recent.at_concurrency(from), self.elapsed);
            *limit = (self.throughput() * (setpoint + service.stats.overhead())).min(from).max(1.0);
        }
        let is_rest_stuck = self.elapsed > 2.5 * self.halved_after + setpoint;
        in_flight <= limit.round()
            || is_rest_stuck
            || service.stats.is_silent()
            || self.elapsed > 4.0 * service.recovery
    }
}
