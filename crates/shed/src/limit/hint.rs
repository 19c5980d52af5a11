//! A guess at where the knee is, from the best typical latency seen.
//!
//! It only prompts a trial, sizes it and settles one that noise leaves open. A stale hint therefore costs
//! one trial, which replaces it, and never throttles the service.

use super::trial::Finding;
use super::window::Window;

/// The limit rests this far past the knee: workers never idle, and new capacity shows as lower latency.
pub(super) const MARGIN: f64 = 1.25;
/// Within this of the best latency nothing queues in the service, so the knee may be anywhere above.
const NO_QUEUE: f64 = 1.1;
/// Under this elasticity past the knee, the margin would cost throughput.
const THRASHING_BELOW: f64 = -0.16;
/// The weight of the belief that a service does not thrash: about that of two trials.
const PRIOR_WEIGHT: f64 = 25.0;
const KEPT_PER_TRIAL: f64 = 0.9;
const LATENCY_BLEND: f64 = 0.25;
const SIGMAS: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hint {
    best_latency: Option<f64>,
    /// Sums over trials past the knee, each weighted by its precision.
    elasticity: f64,
    weight: f64,
    last_was_elastic: bool,
}

impl Hint {
    pub fn at(best_latency: f64) -> Self {
        Self { best_latency: Some(best_latency), ..Self::default() }
    }

    pub fn best_latency(&self) -> Option<f64> {
        self.best_latency
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { best_latency: self.best_latency.map(|latency| latency * factor), ..self }
    }

    pub fn note_window(&mut self, window: &Window, variation: f64, had_room: bool) {
        let (latency, doubt) =
            (window.typical_latency(), 1.0 + SIGMAS * variation.min(1.0) / window.samples.sqrt());
        self.best_latency = match self.best_latency {
            None if !had_room => None,
            None => Some(latency),
            Some(best) if latency * doubt < best => Some(latency * doubt.sqrt()),
            Some(best) if had_room && latency < best * doubt => Some(best + LATENCY_BLEND * (latency - best)),
            known => known,
        };
    }

    /// `past_knee` is true if the lower limit won, and against a steady measurement.
    pub fn note_trial(&mut self, finding: &Finding, past_knee: bool) {
        // A hint that is too low costs goodput, so two weak signs in a row are enough to raise it.
        let is_too_low =
            std::mem::replace(&mut self.last_was_elastic, finding.is_elastic) && finding.is_elastic;
        let raised = |best: f64| {
            if is_too_low { best.max((best + finding.lower.typical_latency()) / 2.0) } else { best }
        };
        self.best_latency = if finding.is_unloaded {
            Some(finding.lower.typical_latency())
        } else {
            self.best_latency.map(raised)
        };
        if past_knee {
            self.elasticity = KEPT_PER_TRIAL * self.elasticity + finding.weight * finding.elasticity;
            self.weight = KEPT_PER_TRIAL * self.weight + finding.weight;
        }
    }

    /// The window's concurrency over that at which the limit should rest.
    pub fn excess(&self, window: &Window) -> Option<f64> {
        Some(window.typical_latency() / self.best_latency? / if self.thrashes() { 1.0 } else { MARGIN })
    }

    pub fn shows_no_queue(&self, window: &Window) -> Option<bool> {
        Some(window.typical_latency() < NO_QUEUE * self.best_latency?)
    }

    pub fn thrashes(&self) -> bool {
        self.elasticity / (self.weight + PRIOR_WEIGHT) < THRASHING_BELOW
    }
}
