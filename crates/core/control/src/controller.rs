//! Smooth, deadband, PI(D), trend, damp, clamp and rate-limit, in that order.

use std::time::Duration;

use crate::ewma::Slope;
use crate::oscillation::Detector;
use crate::{Ewma, Tuning, blend};

#[derive(Clone, Debug)]
pub struct Controller {
    tuning: Tuning,
    error: Ewma,
    derivative: Slope,
    trend: Slope,
    oscillation: Option<Detector>,
    /// In units of output, so that a change of gain does not move the output.
    integral: f64,
    output: f64,
    /// The next step sets the integral so that the output stays as it is.
    is_taking_over: bool,
}

impl Controller {
    pub fn new(tuning: Tuning) -> Self {
        Self {
            error: Ewma::new(tuning.smoothing),
            derivative: Slope::new(tuning.derivative.map(|part| part.filter).unwrap_or_default()),
            trend: Slope::new(tuning.trend.map(|part| part.over).unwrap_or_default()),
            oscillation: tuning.oscillation.map(Detector::new),
            integral: 0.0,
            output: 0f64.clamp(tuning.min, tuning.max),
            is_taking_over: false,
            tuning,
        }
    }

    /// Advances by `dt` and returns the new output. Feedback trims `feed_forward`, the output that is
    /// known to be about right. While the error is unknown the output never relaxes and nothing is learned.
    pub fn step(&mut self, dt: Duration, error: Option<f64>, feed_forward: f64) -> f64 {
        if dt.is_zero() || !feed_forward.is_finite() {
            return self.output;
        }
        let wanted = match error.filter(|error| error.is_finite()) {
            Some(error) => self.feedback(dt, error, feed_forward),
            None => {
                self.derivative.interrupt();
                self.trend.interrupt();
                self.output.max(feed_forward + self.integral)
            }
        };
        let Tuning { min, max, rate_limit, damping, .. } = self.tuning;
        let change = blend(dt, damping) * (wanted.clamp(min, max) - self.output);
        self.output += rate_limit.allow(change, dt.as_secs_f64());
        self.output
    }

    /// Reports that over the last `dt` the actuator applied `applied`, whatever the output asked for.
    pub fn track(&mut self, dt: Duration, applied: f64) {
        if let Some(tau) = self.tuning.anti_windup.tracking
            && applied.is_finite()
        {
            self.integrate(blend(dt, tau) * (applied - self.output));
        }
    }

    /// Forgets its filters and any oscillation, and goes on from the same output under `tuning`.
    pub fn restart(&mut self, tuning: Tuning) {
        *self =
            Self { output: self.output, integral: self.integral, is_taking_over: true, ..Self::new(tuning) };
    }

    pub fn integral(&self) -> f64 {
        self.integral
    }

    /// Goes on from an integral that an earlier run had reached.
    pub fn resume(&mut self, integral: f64) {
        if integral.is_finite() {
            self.integrate(integral - self.integral);
        }
    }

    pub fn output(&self) -> f64 {
        self.output
    }

    /// The share of the tuned gains in force: under 1 after an oscillation.
    pub fn gain(&self) -> f64 {
        self.oscillation.as_ref().map_or(1.0, Detector::gain)
    }

    fn feedback(&mut self, dt: Duration, error: f64, feed_forward: f64) -> f64 {
        let tuning = self.tuning;
        let smoothed = self.error.update(dt, error);
        let error = smoothed - smoothed.clamp(-tuning.deadband, tuning.deadband);

        let earlier_gain = self.gain();
        if let Some(detector) = &mut self.oscillation {
            detector.update(dt, smoothed);
        }
        let gain = self.gain();
        if gain < earlier_gain {
            // Lowering the gains must not itself take protection away.
            self.integrate((earlier_gain - gain) * tuning.kp * error.max(0.0));
        }

        let derivative = tuning.derivative.map_or(0.0, |part| part.kd * self.derivative.update(dt, smoothed));
        let trend = tuning
            .trend
            .map_or(0.0, |part| (part.gain * self.trend.update(dt, smoothed)).clamp(0.0, part.max));
        let direct = feed_forward + gain * (tuning.kp * error + derivative) + trend;

        if std::mem::take(&mut self.is_taking_over) {
            self.integrate(self.output - direct - self.integral);
        }
        let mut growth = gain * tuning.ki * error * dt.as_secs_f64();
        if tuning.anti_windup.conditional {
            let wanted = direct + self.integral;
            growth = growth.clamp((tuning.min - wanted).min(0.0), (tuning.max - wanted).max(0.0));
        }
        self.integrate(growth);
        direct + self.integral
    }

    fn integrate(&mut self, change: f64) {
        let limit = self.tuning.anti_windup.integral_limit;
        self.integral = (self.integral + change).clamp(-limit, limit);
    }
}
