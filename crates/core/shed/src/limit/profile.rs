//! What is known of the spread of the service's latency, and what the target therefore allows. Times are in targets.

use alse_control::WindowedPercentile;

use super::observation::Observation;
use super::window::Window;
use crate::Target;
use crate::meter::RecentMean;

/// The service's tail latency is kept under this; the rest of the target is the queue's, and margin.
const AIM: f64 = 0.8;
/// A window aims to know the mean latency this closely.
const PRECISION: f64 = 0.04;
const MIN_ANSWERS: f64 = 10.0;
const MAX_ANSWERS: f64 = 300.0;
const MAX_ANSWERS_A_SLOT: f64 = 20.0;
/// Latencies of queued requests move together, so their spread understates the noise in their mean.
pub(super) const MIN_VARIATION: f64 = 0.25;

#[derive(Debug)]
pub(crate) struct Profile {
    tail: WindowedPercentile,
    /// The mean over the same samples as the tail.
    mean: RecentMean,
    /// The standard deviation over the mean. A queue hides some of it, so the last with no queue is kept too.
    variation: f64,
    own_variation: f64,
    /// The tail over the mean.
    spread: Option<f64>,
}

impl Profile {
    pub(super) fn new(target: Target) -> Self {
        Self {
            tail: target.window(),
            mean: RecentMean::over(target.samples() / 2.0),
            variation: 0.0,
            own_variation: 0.0,
            spread: None,
        }
    }

    pub(super) fn add(&mut self, seen: &Observation, has_room: bool) {
        self.tail.advance(seen.now, seen.latencies);
        self.mean.add(seen.answers.latency, seen.answers.count);
        let histogram = self.tail.histogram();
        if !seen.latencies.is_empty() && histogram.len() as f64 >= MIN_ANSWERS {
            self.variation = histogram.variation().unwrap_or(0.0);
            self.spread = self.tail().zip(self.mean.value()).map(|(tail, mean)| (tail / mean).max(1.0));
            if has_room {
                self.own_variation = self.variation;
            }
        }
    }

    /// After a cut, answers from before it say nothing of the present.
    pub(super) fn forget_tail(&mut self) {
        self.tail.clear();
        self.mean.clear();
    }

    /// The latency at the target's percentile.
    pub fn tail(&self) -> Option<f64> {
        self.tail.value()
    }

    pub(super) fn variation(&self) -> f64 {
        self.variation.max(self.own_variation).max(MIN_VARIATION)
    }

    pub(super) fn own_variation(&self) -> f64 {
        self.own_variation
    }

    pub(super) fn is_complete(&self, window: &Window) -> bool {
        let affordable = MAX_ANSWERS.min(MAX_ANSWERS_A_SLOT * window.concurrency());
        is_usable(window) && window.answers.count >= (self.variation() / PRECISION).powi(2).min(affordable)
    }

    /// How long after a change of limit the answers reflect it.
    pub(super) fn settling_time(&self, latency: f64) -> f64 {
        // A slot is more likely to hold a slow request than a request is to be slow.
        (latency * (1.0 + self.variation().powi(2))).min(latency.max(1.0))
    }

    /// The mean latency at which the tail is at its aim.
    pub(super) fn aim(&self) -> f64 {
        AIM / self.spread.unwrap_or(2.0)
    }

    /// Whether the service would miss the target even at its `normal` latency.
    pub(super) fn misses_at(&self, normal: f64) -> bool {
        self.spread.is_some_and(|spread| normal * spread > 1.0) && self.tail().is_some_and(|tail| tail > 1.0)
    }
}

pub(super) fn is_usable(window: &Window) -> bool {
    window.answers.count >= MIN_ANSWERS && window.elapsed >= 0.6 * window.latency()
}
