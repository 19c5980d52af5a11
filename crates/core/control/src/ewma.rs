//! Exponential smoothing over irregular steps.

use std::time::Duration;

/// The weight that a step of `dt` earns under time constant `tau`. A zero `tau` smooths nothing.
pub fn blend(dt: Duration, tau: Duration) -> f64 {
    if tau.is_zero() { 1.0 } else { 1.0 - (-dt.div_duration_f64(tau)).exp() }
}

/// An exponentially weighted moving average that starts at its first sample.
#[derive(Clone, Debug)]
pub struct Ewma {
    tau: Duration,
    value: Option<f64>,
}

impl Ewma {
    pub fn new(tau: Duration) -> Self {
        Self { tau, value: None }
    }

    pub fn starting_at(value: f64, tau: Duration) -> Self {
        Self { tau, value: Some(value) }
    }

    /// Takes a finite `sample` that stands for the last `dt`, and returns the new average.
    pub fn update(&mut self, dt: Duration, sample: f64) -> f64 {
        let value = self.value.get_or_insert(sample);
        *value += blend(dt, self.tau) * (sample - *value);
        *value
    }

    pub fn value(&self) -> Option<f64> {
        self.value
    }
}

/// The smoothed rate of change of a signal, per second.
#[derive(Clone, Debug)]
pub(crate) struct Slope {
    tau: Duration,
    last: Option<f64>,
    value: f64,
}

impl Slope {
    pub fn new(tau: Duration) -> Self {
        Self { tau, last: None, value: 0.0 }
    }

    pub fn update(&mut self, dt: Duration, sample: f64) -> f64 {
        let change = sample - self.last.replace(sample).unwrap_or(sample);
        self.value += blend(dt, self.tau) * (change / dt.as_secs_f64() - self.value);
        self.value
    }

    /// After a gap, the jump to the next sample is not a slope.
    pub fn interrupt(&mut self) {
        self.last = None;
    }
}
