//! What is known of the service's latency, and what the target therefore allows.

use alse_control::WindowedPercentile;

use super::Observation;
use super::window::Window;
use crate::Target;
use crate::meter::RecentMean;

/// The service's tail latency is aimed here; the rest of the target is the queue's, and margin.
const AIM: f64 = 0.85;
/// A mean latency that would surely miss the target.
const INTOLERABLE_LATENCY: f64 = 0.75;
/// A window aims to know the mean latency this closely, and is of no use until it knows it roughly.
const PRECISION: f64 = 0.05;
const ROUGH_PRECISION: f64 = 0.18;
pub(super) const FEWEST_SAMPLES: f64 = 10.0;
const MOST_SAMPLES: f64 = 400.0;
const MOST_SAMPLES_A_SLOT: f64 = 30.0;
/// Latencies of queued requests move together, so their spread understates the noise in their mean.
const LEAST_VARIATION: f64 = 0.4;
/// The tail is taken over enough samples to have this many beyond it, but none older than this.
const TAIL_SAMPLES: f64 = 10.0;
const TAIL_AGE: u32 = 300;

#[derive(Debug)]
pub(crate) struct Profile {
    tail: WindowedPercentile,
    tail_samples: f64,
    mean: RecentMean,
    /// The mean over the same samples as the tail.
    long_mean: RecentMean,
    /// The variation when the service last had room. Queueing hides it, and it returns when the queue goes.
    own_variation: f64,
    /// A mean latency that lowering the limit was seen not to improve.
    pub(super) unloaded: Option<f64>,
    /// The mean latency just after the last cut, which another cut would not improve.
    pub(super) after_cut: Option<f64>,
}

impl Profile {
    pub(super) fn new(target: Target) -> Self {
        let quantile = target.percentile.quantile();
        let tail_samples = TAIL_SAMPLES / (1.0 - quantile);
        Self {
            tail: WindowedPercentile::new(quantile, tail_samples as u64, TAIL_AGE * target.latency),
            tail_samples,
            mean: RecentMean::over(2.0 * FEWEST_SAMPLES),
            long_mean: RecentMean::over(tail_samples / 2.0),
            own_variation: 0.0,
            unloaded: None,
            after_cut: None,
        }
    }

    /// `settled` is false while answers still come from an earlier limit.
    pub(super) fn add(&mut self, seen: &Observation, settled: bool) {
        let samples = seen.counts.latencies.len() as f64;
        self.mean.add(seen.counts.latency_sum, samples);
        if settled {
            self.tail.advance(seen.now, &seen.counts.latencies);
            self.long_mean.add(seen.counts.latency_sum, samples);
        }
    }

    pub(super) fn forget_tail(&mut self) {
        self.tail.clear();
        self.long_mean = RecentMean::over(self.tail_samples / 2.0);
    }

    /// The latency at the target's percentile.
    pub fn tail(&self) -> Option<f64> {
        self.tail.value()
    }

    pub fn mean(&self) -> Option<f64> {
        self.mean.value()
    }

    /// The standard deviation over the mean.
    pub(super) fn variation(&self) -> f64 {
        self.tail.histogram().variation().unwrap_or(0.0).max(self.own_variation).max(LEAST_VARIATION)
    }

    pub(super) fn is_usable(&self, window: &Window) -> bool {
        window.samples >= self.samples_for(ROUGH_PRECISION, window) && window.elapsed >= window.latency()
    }

    pub(super) fn is_complete(&self, window: &Window) -> bool {
        self.is_usable(window) && window.samples >= self.samples_for(PRECISION, window)
    }

    fn samples_for(&self, precision: f64, window: &Window) -> f64 {
        let affordable = MOST_SAMPLES.min(MOST_SAMPLES_A_SLOT * window.concurrency());
        (self.variation() / precision).powi(2).min(affordable).max(FEWEST_SAMPLES)
    }

    /// How long after a change of limit the answers reflect it.
    pub(super) fn settling_time(&self) -> f64 {
        // A slot is more likely to hold a slow request than a request is to be slow.
        let length_bias = 1.0 + self.tail.histogram().variation().unwrap_or(0.0).powi(2);
        (self.mean().unwrap_or(0.0) * length_bias).min(self.intolerable())
    }

    /// The tail over the mean.
    fn spread(&self) -> Option<f64> {
        Some(self.tail()? / self.long_mean.value()?)
    }

    /// The mean latency at which the tail is at its aim.
    pub(super) fn aimed(&self) -> f64 {
        match self.unloaded {
            Some(unloaded) if self.is_target_unreachable() => 2.0 * unloaded,
            unloaded => (AIM / self.spread().unwrap_or(1.0)).max(1.1 * unloaded.unwrap_or(0.0)),
        }
    }

    pub(super) fn intolerable(&self) -> f64 {
        INTOLERABLE_LATENCY.max(1.5 * self.unloaded.unwrap_or(0.0).max(self.after_cut.unwrap_or(0.0)))
    }

    pub(super) fn note_window(&mut self, window: &Window) {
        if !window.is_bound() {
            self.own_variation = self.tail.histogram().variation().unwrap_or(0.0);
        }
        let surely_under = window.latency() * (1.0 + 2.0 * self.variation() / window.samples.sqrt());
        for known in [&mut self.unloaded, &mut self.after_cut].into_iter().flatten() {
            *known = known.min(surely_under);
        }
    }

    /// Whether latency is over its aim.
    pub(super) fn is_pressed(&self) -> bool {
        self.tail.histogram().len() as f64 >= FEWEST_SAMPLES
            && self.long_mean.value().is_some_and(|mean| mean > self.aimed())
    }

    pub fn is_target_unreachable(&self) -> bool {
        self.unloaded.zip(self.spread()).is_some_and(|(unloaded, spread)| unloaded * spread > 1.0)
            && self.tail().is_some_and(|tail| tail > 1.0)
    }

    /// How long a request can wait for a slot without costing the target.
    pub fn slack(&self) -> f64 {
        if self.is_target_unreachable() { 1.0 } else { (1.0 - self.tail().unwrap_or(0.0)).max(0.1) }
    }
}
