//! Reads a rise in concurrency that nobody planned as a trial: more was let in, and did throughput follow?
//!
//! Times are in targets.

use super::observation::Observation;
use super::service::Service;
use super::window::Window;

/// A window has this many answers, and lasts most of their latency.
const MIN_ANSWERS: f64 = 20.0;
/// A change by this factor is real, and one by less than that is none.
const RISEN: f64 = 1.3;
const LEVEL: f64 = 1.15;

#[derive(Debug, Default)]
pub(super) struct Onset {
    /// Since the service last had room.
    whole: Window,
    earlier: Option<Window>,
    current: Window,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finding {
    /// Concurrency and latency rose, and throughput did not.
    Saturated { earlier_latency: f64 },
    /// The service is slower than it was, and keeps up with demand.
    MerelySlow { slowdown: f64 },
}

impl Onset {
    pub fn add(&mut self, seen: &Observation) -> Option<Finding> {
        self.whole.add(seen);
        self.current.add(seen);
        if self.current.answers.count < MIN_ANSWERS || self.current.elapsed < 0.75 * self.current.latency() {
            return None;
        }
        let now = std::mem::take(&mut self.current);
        let earlier = self.earlier.replace(now)?;
        let change = |of: fn(&Window) -> f64| of(&now) / of(&earlier);
        let (rise, delay) = (change(Window::concurrency), change(Window::latency));
        let (gain, behind) =
            (change(|window| window.answers.count / window.elapsed), now.arrivals / now.departed);
        let is_level = |change: f64| (1.0 / LEVEL..LEVEL).contains(&change);
        if gain > LEVEL {
            None
        } else if rise > RISEN && delay > RISEN && behind > 1.1 {
            Some(Finding::Saturated { earlier_latency: earlier.latency() })
        } else if is_level(rise) && is_level(delay) && behind < 1.05 {
            Some(Finding::MerelySlow { slowdown: now.slowdown() })
        } else {
            // A slow rise has to be measured from its start.
            self.earlier = Some(if rise > 1.0 && is_level(gain) { earlier } else { now });
            None
        }
    }

    /// Whether more has been arriving than the `usual` rate and chance explain.
    pub fn is_surge(&self, usual: f64) -> bool {
        let expected = usual * self.whole.elapsed;
        self.whole.arrivals > RISEN * expected + 3.0 * expected.sqrt() + 1.0
    }

    pub fn is_behind(&self, for_at_least: f64) -> bool {
        self.whole.elapsed >= for_at_least && self.whole.arrivals > self.whole.departed
    }

    /// Whether demand rose, and latency followed it while departures did not.
    pub fn shows_overload(&self, service: &Service) -> bool {
        !service.stats.is_cold()
            && self.is_surge(service.stats.usual_throughput())
            && self.whole.elapsed > 0.5
            && self.whole.arrivals > RISEN * self.whole.departed + MIN_ANSWERS
            && service.is_slower_than(1.5)
    }
}
