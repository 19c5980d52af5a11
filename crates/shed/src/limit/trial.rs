//! One experiment: hold another limit for a moment, and see whether throughput followed.
//!
//! Throughput is concurrency over mean latency. Its *elasticity* is the share of a change in concurrency
//! that became throughput: 1 below the service's knee, 0 past it, and negative where the service thrashes.

use super::hint::Hint;
use super::window::Window;

/// The elasticity that makes the higher of two limits the better, and what it is while latency is over its aim.
const WORTHWHILE: f64 = 0.3;
const WORTHWHILE_WHEN_PRESSED: f64 = 0.55;
/// A long step down may lose no more throughput than one of this size.
const FALL_JUDGED_AS: f64 = 0.4;
/// Surely above this elasticity, latency hardly depended on the limit.
const UNLOADED: f64 = 0.5;
const LEAST_STEP: f64 = 0.02;
const SIGMAS: f64 = 2.0;
/// How many standard errors the hint is worth. Below the knee costs goodput, and above it rarely does.
const LEAN_UP: f64 = 2.0;
const LEAN_DOWN: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    pub home_limit: u32,
    pub home: Window,
    pub limit: u32,
    /// Latency was over its aim at the start.
    pub pressed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Finding {
    pub keep: bool,
    /// A limit between the two that is better than either, where the hint could place the knee.
    pub compromise: Option<u32>,
    pub elasticity: f64,
    /// The inverse of the elasticity's variance.
    pub weight: f64,
    /// The measurements at the lower of the two limits.
    pub lower: Window,
    /// Whether it seems, and whether it is sure, that no lower limit would improve on its latency.
    pub is_elastic: bool,
    pub is_unloaded: bool,
}

impl Trial {
    pub fn rises(&self) -> bool {
        self.limit > self.home_limit
    }

    /// The finding, as soon as it is clear or `window` is `complete`.
    pub fn judge(&self, window: &Window, hint: &Hint, variation: f64, complete: bool) -> Option<Finding> {
        let (lower, higher) = if self.rises() { (&self.home, window) } else { (window, &self.home) };
        if !higher.is_bound() && self.rises() {
            // All demand fits. That is good unless it is only piling up inside the service.
            let is_piling_up =
                self.home.is_bound() && hint.excess(window).is_some_and(|excess| excess > 1.25);
            let is_harmless =
                window.late <= window.samples / 4.0 || window.latency() < 1.2 * self.home.latency();
            let keep = is_harmless && !is_piling_up;
            return Some(Finding { keep, ..Finding::default() });
        }
        let step = (higher.concurrency() / lower.concurrency()).ln().max(LEAST_STEP);
        // No gain is possible unless latency rose by less than concurrency did.
        let gain = (higher.throughput() / lower.throughput())
            .ln()
            .min(step - (higher.latency() / lower.latency()).ln());
        let noise = window.noise_against(&self.home, variation);
        let needed = match self.pressed {
            true => WORTHWHILE_WHEN_PRESSED * step,
            false if self.rises() => WORTHWHILE * step,
            false => WORTHWHILE * step.min(FALL_JUDGED_AS),
        };
        let is_clear = (gain - needed).abs() > SIGMAS * noise;
        if !is_clear && !complete {
            return None;
        }
        let lean = match hint.excess(lower).zip(hint.excess(higher)) {
            _ if self.pressed => 0.0,
            _ if !hint.thrashes() && hint.shows_no_queue(lower) == Some(true) => LEAN_UP,
            Some((low, high)) if low * high < 1.0 => LEAN_UP,
            Some(_) => -LEAN_DOWN,
            None if self.rises() => 0.0,
            None => LEAN_UP / 2.0,
        };
        let higher_wins = gain + lean * noise > needed;
        let counted_gain = (higher.samples / higher.elapsed / (lower.samples / lower.elapsed)).ln();
        let is_elastic = step > noise && gain.min(counted_gain) > UNLOADED * step;
        Some(Finding {
            keep: higher_wins == self.rises(),
            compromise: self
                .compromise(lower, higher, hint)
                .filter(|_| !(self.pressed || (higher_wins && is_clear))),
            elasticity: gain / step,
            weight: (step / noise).powi(2),
            lower: *lower,
            is_unloaded: is_elastic && gain - SIGMAS * noise > UNLOADED * step,
            is_elastic,
        })
    }

    fn compromise(&self, lower: &Window, higher: &Window, hint: &Hint) -> Option<u32> {
        let queueing =
            if hint.shows_no_queue(lower)? { *higher } else { lower.pooled_with(higher, f64::INFINITY) };
        let rest = (queueing.concurrency() / hint.excess(&queueing)?).round() as u32;
        (self.limit.min(self.home_limit) < rest && rest < self.limit.max(self.home_limit)).then_some(rest)
    }
}
