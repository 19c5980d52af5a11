//! Notices a loop that rings, and lowers its gains until it has been quiet for a while.

use std::time::Duration;

/// Swings from one side of the target to the other that make an oscillation: two full cycles.
const SWINGS: u32 = 4;
const MIN_GAIN: f64 = 1.0 / 16.0;
/// An error this many times the oscillation's own peak is a real overload.
const OVERLOAD_OVER_PEAK: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct OscillationGuard {
    /// The error, either side of zero, that counts as a swing.
    pub amplitude: f64,
    /// Swings further apart than this are separate disturbances.
    pub longest_swing: Duration,
    /// Each stretch of this length with no swing doubles the gains again.
    pub quiet: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Detector {
    guard: OscillationGuard,
    above: Option<bool>,
    swings: u32,
    since_swing: Duration,
    peak: f64,
    /// The peak of the oscillation that last lowered the gains.
    ringing_peak: f64,
    gain: f64,
}

impl Detector {
    pub fn new(guard: OscillationGuard) -> Self {
        Self {
            guard,
            above: None,
            swings: 0,
            since_swing: Duration::ZERO,
            peak: 0.0,
            ringing_peak: 0.0,
            gain: 1.0,
        }
    }

    pub fn gain(&self) -> f64 {
        self.gain
    }

    pub fn update(&mut self, dt: Duration, error: f64) {
        self.since_swing += dt;
        if self.since_swing > self.guard.longest_swing {
            (self.swings, self.peak) = (0, 0.0);
        }
        self.peak = self.peak.max(error.abs());
        if error.abs() > self.guard.amplitude && self.above.replace(error > 0.0) == Some(error < 0.0) {
            self.swings += 1;
            self.since_swing = Duration::ZERO;
        }

        if self.swings >= SWINGS {
            self.gain = (self.gain / 2.0).max(MIN_GAIN);
            (self.swings, self.ringing_peak, self.peak) = (0, self.peak, 0.0);
        } else if error > OVERLOAD_OVER_PEAK * self.ringing_peak {
            self.gain = 1.0;
        } else if self.since_swing >= self.guard.quiet {
            self.gain = (self.gain * 2.0).min(1.0);
            self.since_swing = Duration::ZERO;
        }
    }
}
