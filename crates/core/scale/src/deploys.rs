//! Notices that the service has become faster or slower for good, as after a deploy.

use std::collections::VecDeque;

use alse_control::Changepoints;

use crate::sample::Reading;

const LOADS_KEPT: usize = 20;
const LOADS_BEFORE: usize = 5;
/// Near saturation, even this small a change in load moves latency a long way.
const EXPLAINS: f64 = 1.03;
/// But a fall in load of 1% lowers latency by no more than about this many percent.
const MAX_ELASTICITY: i32 = 20;

#[derive(Debug, Default)]
pub(crate) struct Deploys {
    latency: Changepoints,
    /// On each replica, newest last.
    loads: VecDeque<f64>,
}

impl Deploys {
    /// Whether latency has shifted in a way that load does not explain. Give it only steps that met QoS: a
    /// miss is an [incident](crate::incident), which may be a dependency's doing.
    pub fn has_shifted(&mut self, reading: &Reading) -> bool {
        if reading.latency <= 0.0 {
            return false;
        }
        if self.loads.len() == LOADS_KEPT {
            self.loads.pop_front();
        }
        self.loads.push_back(reading.load());
        let Some(shift) = self.latency.observe(reading.latency) else { return false };
        let Some(start) = self.loads.len().checked_sub(shift.samples).filter(|&start| start >= LOADS_BEFORE)
        else {
            return false;
        };
        let mean = |from: usize, to: usize| self.loads.range(from..to).sum::<f64>() / (to - from) as f64;
        let growth = mean(start, self.loads.len()) / mean(start - LOADS_BEFORE, start);
        if shift.factor > 1.0 {
            growth < EXPLAINS
        } else {
            growth > 1.0 / EXPLAINS || growth.powi(MAX_ELASTICITY) > shift.factor
        }
    }
}
