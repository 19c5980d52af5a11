//! Estimates the capacity of a service that the gate only observes, and so cannot run trials on.
//!
//! An overload that nothing sheds is its own trial, and the throughput in it is the capacity. Times are in targets.

use super::observation::Observation;
use super::onset::{Finding, Onset};
use super::service::Service;
use super::window::Window;

/// Throughput is followed over this long.
const MEMORY: f64 = 10.0;

#[derive(Debug, Default)]
pub(super) struct Observer {
    onset: Onset,
    /// From before latency passed the target. A gate would have kept the service from doing worse than that.
    early: Window,
    /// Until clients give up, which hides the work that is still done for them.
    recent: Window,
}

impl Observer {
    pub fn step(&mut self, seen: &Observation, service: &mut Service) {
        service.has_room = !service.is_saturated && service.seems_unloaded(0);
        let is_unresponsive = service.is_unresponsive(seen.awaited);
        if !service.is_slow() && !service.stats.is_cold() && !is_unresponsive {
            (*self, service.is_saturated) = (Self::default(), false);
            return;
        }
        if service.is_slow() && service.stats.latency() < 1.0 {
            self.early.fade((-seen.dt / MEMORY).exp());
            self.early.add(seen);
        }
        if !service.has_room && !service.stats.rate.has_failures() {
            self.recent.fade((-seen.dt / MEMORY).exp());
            self.recent.add(seen);
        }
        let is_saturated = matches!(self.onset.add(seen), Some(Finding::Saturated { .. }));
        service.is_saturated |= is_unresponsive
            || ((is_saturated || self.onset.shows_overload(service))
                && service.stats.latency() > service.aim());
    }

    /// Requests that can be served in a target.
    pub fn capacity(&self) -> f64 {
        let measured = [self.early, self.recent].into_iter().filter(|window| window.departed >= 10.0);
        measured.map(|window| window.throughput()).fold(f64::MIN_POSITIVE, f64::max)
    }
}
