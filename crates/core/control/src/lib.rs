//! The control block: a feedback controller, and the parts that loops also use alone. Internal: no stability
//! promise.
//!
//! Error has no unit and is positive when overloaded. Smoothing and damping are time constants, so a
//! changed tick retunes nothing. A signal that is missing or not a number is unknown, never zero.

mod changepoint;
mod controller;
mod ewma;
mod fairness;
mod histogram;
mod hysteresis;
mod oscillation;
mod rate_limit;
mod tuning;
mod window;

pub use changepoint::{Changepoints, Shift};
pub use controller::Controller;
pub use ewma::{Ewma, blend};
pub use fairness::fair_level;
pub use histogram::Histogram;
pub use hysteresis::Hysteresis;
pub use oscillation::OscillationGuard;
pub use rate_limit::RateLimit;
pub use tuning::{AntiWindup, Derivative, Trend, Tuning};
pub use window::WindowedPercentile;

/// How far `observed` is above `target`, as a share of it. A NaN, infinite or negative reading is unknown.
pub fn relative_error(observed: f64, target: f64) -> Option<f64> {
    let error = (observed - target) / target;
    (observed >= 0.0 && error.is_finite()).then_some(error)
}
