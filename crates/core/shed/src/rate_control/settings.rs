//! What a user tells the rate controller.

use std::time::Duration;

use alse_control::{RateLimit, Trend, Tuning};

/// A signal that shedding cannot lower must not stop a service, so this share of its last good rate is kept.
pub(super) const MIN_SHARE: f64 = 0.1;

/// The signal's slope is averaged over this long, and its push on the logarithm of the rate is capped.
const TREND_OVER: Duration = Duration::from_secs(5);
const MAX_TREND_PUSH: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// How many times the highest rate that has proved safe may pass before the signal has caught up.
    pub surge: f64,
    pub derivative: bool,
    /// Time constants: of the average of a signal, and with which the rate follows what is wanted.
    pub smoothing: Duration,
    pub damping: Duration,
    /// A rising signal counts as what it will be this much later.
    pub trend: Duration,
    /// How fast shedding may rise and fall: the share of the admitted rate that may be cut, and added, in a second.
    /// 1 limits nothing.
    pub max_rise: f64,
    pub max_fall: f64,
}

/// Each filter and rate limit costs goodput on some signal, so all are off: see `docs/reference/measurements.md`.
impl Default for Settings {
    fn default() -> Self {
        let (smoothing, damping, trend) = Default::default();
        Self { surge: 2.0, derivative: false, smoothing, damping, trend, max_rise: 1.0, max_fall: 1.0 }
    }
}

impl Settings {
    /// Adds the user's filters and rate limits to a loop whose output is the logarithm of the cut in the rate.
    pub(super) fn shape(&self, tuning: Tuning) -> Tuning {
        let trend =
            Trend { gain: tuning.kp * self.trend.as_secs_f64(), over: TREND_OVER, max: MAX_TREND_PUSH };
        let max_fall = if self.max_fall < 1.0 { self.max_fall.ln_1p() } else { f64::INFINITY };
        Tuning {
            smoothing: self.smoothing,
            damping: self.damping,
            trend: (!self.trend.is_zero()).then_some(trend),
            rate_limit: RateLimit { max_rise: -(1.0 - self.max_rise).ln(), max_fall },
            ..tuning
        }
    }
}
