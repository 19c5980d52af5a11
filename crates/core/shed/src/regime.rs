//! Notices that the service, or what is asked of it, has changed for good.
//!
//! The signal is the spread of latency, over the square of the share of requests that are served. A slower
//! service stretches the spread, while a passing queue adds the same to every answer and leaves it alone.
//! The limit cannot hide a loss of capacity: what it takes off latency comes back as refusals.

use std::time::Duration;

use alse_control::{Changepoints, Histogram};

/// As a share of the p95, for a service whose answers all take the same time.
const MIN_SPREAD: f64 = 0.1;
const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// A queue near saturation wanders for this many answers and more.
const MIN_ANSWERS: u64 = 100;
/// And by almost this factor.
const MIN_FACTOR: f64 = 1.7;

#[derive(Debug, Default)]
pub(crate) struct Regime {
    detector: Changepoints,
    sample: Sample,
}

#[derive(Debug, Default)]
struct Sample {
    elapsed: Duration,
    latencies: Histogram,
    refusals: f64,
}

impl Regime {
    pub fn has_shifted(&mut self, dt: Duration, latencies: &Histogram, refusals: u32) -> bool {
        self.sample.elapsed += dt;
        self.sample.latencies.merge(latencies);
        self.sample.refusals += f64::from(refusals);
        if self.sample.elapsed < SAMPLE_EVERY || self.sample.latencies.len() < MIN_ANSWERS {
            return false;
        }
        let Sample { latencies, refusals, .. } = std::mem::take(&mut self.sample);
        let Some((fast, slow)) = latencies.quantile(0.05).zip(latencies.quantile(0.95)) else { return false };
        let spread = (slow - fast).max(MIN_SPREAD * slow);
        let shift = self.detector.observe(spread * (1.0 + refusals / latencies.len() as f64).powi(2));
        shift.is_some_and(|shift| shift.factor.ln().abs() > MIN_FACTOR.ln())
    }
}
