//! The settings of a [`Controller`](crate::Controller). Each optional part is off by default.

use std::time::Duration;

use crate::{OscillationGuard, RateLimit};

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Time constant of the average that the error passes through first.
    pub smoothing: Duration,
    /// Error up to this size, either way, counts as none.
    pub deadband: f64,
    /// Output per unit of error.
    pub kp: f64,
    /// Output per second per unit of error.
    pub ki: f64,
    pub derivative: Option<Derivative>,
    pub trend: Option<Trend>,
    /// Time constant with which the output follows what is wanted.
    pub damping: Duration,
    pub min: f64,
    pub max: f64,
    /// For each second.
    pub rate_limit: RateLimit,
    pub anti_windup: AntiWindup,
    pub oscillation: Option<OscillationGuard>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            smoothing: Duration::ZERO,
            deadband: 0.0,
            kp: 0.0,
            ki: 0.0,
            derivative: None,
            trend: None,
            damping: Duration::ZERO,
            min: 0.0,
            max: 1.0,
            rate_limit: RateLimit::default(),
            anti_windup: AntiWindup::default(),
            oscillation: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Derivative {
    /// Output per unit of error per second.
    pub kd: f64,
    pub filter: Duration,
}

/// A small push while the error keeps rising. Unlike the derivative it is slow, capped, and never relaxes.
#[derive(Clone, Copy, Debug)]
pub struct Trend {
    /// Output per unit of error per second.
    pub gain: f64,
    pub over: Duration,
    pub max: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct AntiWindup {
    /// The integral stays within this, either way.
    pub integral_limit: f64,
    /// Stop integrating while the output is pinned at a bound and the error pushes further.
    pub conditional: bool,
    /// Time constant with which the integral gives up output that the actuator did not apply.
    pub tracking: Option<Duration>,
}

impl Default for AntiWindup {
    fn default() -> Self {
        Self { integral_limit: 1.0, conditional: true, tracking: Some(Duration::ZERO) }
    }
}
