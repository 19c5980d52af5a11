//! The shed ratio: `1 - capacity / offered` fed forward, and a PI loop on the queue's delay to trim it.

use std::time::Duration;

use alse_control::{AntiWindup, Controller, OscillationGuard, Tuning};

/// The offered rate is averaged over this many targets, or this many served requests if that is longer.
const RATE_TARGETS: f64 = 0.5;
const RATE_REQUESTS: f64 = 20.0;
/// A flooded queue says no more than a full one, and must not swamp the loop.
const WORST_ERROR: f64 = 4.0;

#[derive(Debug)]
pub(super) struct ShedRatio {
    tuning: Tuning,
    /// Its output is the share of capacity to hold back, so that its gain is the same at any load.
    trim: Controller,
    /// Arrivals per target.
    offered: f64,
    value: f64,
}

impl ShedRatio {
    pub fn new(target: Duration) -> Self {
        let tuning = Self::tuning(target);
        Self { tuning, trim: Controller::new(tuning), offered: 0.0, value: 0.0 }
    }

    /// The ratio does not jump.
    pub fn restart(&mut self, old_target: Duration, target: Duration) {
        self.tuning = Self::tuning(target);
        self.trim.restart(self.tuning);
        self.offered *= target.div_duration_f64(old_target);
    }

    fn tuning(target: Duration) -> Tuning {
        Tuning {
            deadband: 0.1,
            kp: 0.25,
            ki: 0.1 / target.as_secs_f64(),
            min: -1.0,
            max: 0.9,
            anti_windup: AntiWindup { integral_limit: 0.5, ..AntiWindup::default() },
            oscillation: Some(OscillationGuard {
                amplitude: 0.95,
                longest_swing: target,
                quiet: 10 * target,
            }),
            ..Tuning::default()
        }
    }

    pub fn count_arrivals(&mut self, elapsed: f64, arrived: f64, capacity: f64) {
        let over = RATE_TARGETS.max(RATE_REQUESTS / capacity).max(elapsed);
        self.offered = (self.offered + (arrived - self.offered * elapsed) / over).max(0.0);
    }

    /// `error` is how far the queue is over its aimed length; `capacity` is in requests per target.
    pub fn step(&mut self, dt: Duration, error: f64, capacity: f64, ceiling: f64) {
        let held_back = self.trim.step(dt, Some(error.min(WORST_ERROR)), 0.0);
        self.value = (1.0 - capacity * (1.0 - held_back) / self.offered).max(0.0).min(ceiling);
    }

    pub fn rest(&mut self) {
        self.trim = Controller::new(self.tuning);
        self.value = 0.0;
    }

    pub fn integral(&self) -> f64 {
        self.trim.integral()
    }

    pub fn resume(&mut self, offered: f64, integral: f64) {
        self.offered = offered.max(0.0);
        self.trim.resume(integral);
    }

    pub fn value(&self) -> f64 {
        self.value
    }

    pub fn offered(&self) -> f64 {
        self.offered
    }
}
