//! Decides when a smaller fleet is worth the change.
//!
//! The saving forgone is integrated, so a brief dip changes nothing and a lasting one, however small, gets
//! through. Growth does not pass through here: it is never damped.

use std::time::Duration;

use alse_control::{Controller, RateLimit, Tuning};

use crate::settings::MINUTE;

/// Shrink once this many minutes' worth of the whole fleet has been wasted, and at least this many replica-minutes.
const WASTED_FLEET_MINUTES: f64 = 0.5;
const WASTED_REPLICA_MINUTES: f64 = 5.0;
/// The share of the usual fleet that may go in a minute.
const MAX_SHRINK: f64 = 0.5;
/// Of the surplus, one in this many stays, or a shrink would land on a dip in the forecast and be undone.
const SURPLUS_KEPT_ONE_IN: u32 = 4;
/// A dip must outlast this before anything goes.
const MIN_DIP: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub(crate) struct Stabilizer {
    /// Its output reaches 1 when the waste calls for a change.
    waste: Controller,
    dip: Duration,
}

impl Stabilizer {
    pub fn new() -> Self {
        Self {
            waste: Controller::new(Tuning { ki: 1.0 / MINUTE.as_secs_f64(), ..Tuning::default() }),
            dip: Duration::ZERO,
        }
    }

    /// `saving` is what `wanted` would save over `current`, in replicas and net of the added risk.
    pub fn shrink(&mut self, dt: Duration, current: u32, wanted: u32, saving: f64) -> u32 {
        let enough = (WASTED_FLEET_MINUTES * f64::from(current)).max(WASTED_REPLICA_MINUTES);
        self.dip += dt;
        if self.waste.step(dt, Some(saving / enough), 0.0) < 0.999 || self.dip < MIN_DIP {
            return current;
        }
        *self = Self::new();
        let limit = RateLimit { max_fall: MAX_SHRINK * f64::from(current), ..RateLimit::default() };
        limit.step_count(current, wanted + (current - wanted) / SURPLUS_KEPT_ONE_IN)
    }
}
