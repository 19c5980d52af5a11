//! What CPU and latency have lately been at each load, so that either can vouch for a load that is reported.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::Line;

const STEPS_KEPT: usize = 60;
const MIN_STEPS: usize = 10;
/// Up to half of the usual CPU, and at least this much, may be work that does not follow demand.
const MIN_IDLE_CPU: f64 = 0.1;
pub(crate) const MIN_TELLING_CPU: f64 = 0.15;
const SATURATED_CPU: f64 = 0.95;
/// In multiples of the ninth decile of the scatter, which is about four standard deviations.
const SCATTERS_TOLERATED: f64 = 2.5;
pub(crate) const MIN_TOLERANCE: f64 = 1.12;
/// A CPU that scatters more than this does not follow demand at all.
const MAX_TOLERANCE: f64 = 3.0;
/// Latency can show a fall in load only if it has been following load this closely, and this steeply.
const MIN_CORRELATION: f64 = 0.35;
const MIN_ELASTICITY: f64 = 0.5;
/// Further from saturation, latency is flatter than where it was seen.
const MAX_ELASTICITY: f64 = 2.0;
const CLEAR_FALL: f64 = 0.7;

/// A step that met QoS and was believed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// Served by each replica.
    pub load: f64,
    pub cpu: Option<f64>,
    /// Over the target.
    pub latency: Option<f64>,
}

#[derive(Debug, Default)]
pub(crate) struct Reference(VecDeque<Step>);

impl Reference {
    pub fn push(&mut self, step: Step) {
        if self.0.len() == STEPS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(step);
    }

    /// The loads that could keep the CPUs this busy, by the utilisation law. None if CPU tells nothing of load.
    pub fn loads_at(&self, cpu: f64) -> Option<RangeInclusive<f64>> {
        let usual = self.quantile(0.5, |step| step.cpu).filter(|&usual| usual >= MIN_TELLING_CPU)?;
        let cost = self.quantile(0.5, |step| Some(step.cpu? / step.load))?;
        let scatter = self.quantile(0.9, |step| Some((step.cpu? / step.load / cost).ln().abs()))?;
        let tolerance = (SCATTERS_TOLERATED * scatter).exp().max(MIN_TOLERANCE);
        let [one, other] =
            [0.0, (usual / 2.0).max(MIN_IDLE_CPU)].map(|idle| (cpu - idle) / (usual - idle) * usual / cost);
        let most = if cpu < SATURATED_CPU { one.max(other) * tolerance } else { f64::INFINITY };
        (tolerance <= MAX_TOLERANCE).then_some(one.min(other) / tolerance..=most)
    }

    /// Whether `load` is clearly under the usual, and `latency` has not come even half of the way with it.
    pub fn is_too_slow_for(&self, load: f64, latency: f64) -> bool {
        let usual = self.quantile(0.5, |step| step.latency).zip(self.elasticity());
        let halfway = usual.map_or(1.0, |(usual, elasticity)| usual * CLEAR_FALL.powf(elasticity / 2.0));
        latency > halfway
            && self.quantile(0.5, |step| Some(step.load)).is_some_and(|usual| load < CLEAR_FALL * usual)
    }

    /// Whether `latency` is well under the best at any load that was not clearly higher.
    pub fn is_too_fast_for(&self, load: f64, latency: f64) -> bool {
        let best = self.quantile(0.0, |step| step.latency.filter(|_| step.load <= MIN_TOLERANCE * load));
        let lowest_load = self.quantile(0.0, |step| Some(step.load));
        best.zip(lowest_load)
            .is_some_and(|(best, lowest)| latency < CLEAR_FALL * best * (load / lowest).min(1.0))
    }

    /// The slope of the logarithm of latency over that of load. None unless one follows the other.
    fn elasticity(&self) -> Option<f64> {
        let logs = self.0.iter().filter_map(|step| Some((step.load.ln(), step.latency?.ln())));
        let logs: Vec<_> = logs.filter(|(_, latency)| latency.is_finite()).collect();
        let Line { slope, correlation, .. } = Line::fit(&logs);
        (correlation > MIN_CORRELATION && slope > MIN_ELASTICITY).then_some(slope.min(MAX_ELASTICITY))
    }

    fn quantile(&self, quantile: f64, of: impl Fn(&Step) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<f64> = self.0.iter().filter_map(of).collect();
        let rank = (quantile * values.len() as f64) as usize;
        (values.len() >= MIN_STEPS).then(|| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
    }
}
