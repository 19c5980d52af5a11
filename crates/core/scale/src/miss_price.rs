//! What a missed minute is worth in replicas. The control block trims it until misses just fit the goal.

use std::time::Duration;

use alse_control::{AntiWindup, Controller, Tuning};

/// The goal is a floor, so the loop aims to use only this share of the misses that it allows.
const AIM: f64 = 0.85;
/// The logarithm of the price rises by this with each missed minute, at a goal of 0.99.
const PER_MISS: f64 = 0.04;
const MIN_LEVEL: f64 = -3.0;
const MAX_LEVEL: f64 = 4.5;
/// The starting price, as the share of the fleet that is worth paying to avoid as many misses as are allowed.
const FIRST_PRICE: f64 = 0.08;
/// A fixed fleet leaves up to this many times the allowed misses uncovered, so that one busy week does not buy a
/// fleet for bursts that usually fit the goal. Real misses raise the level, which takes that back.
const UNCOVERED: (f64, f64) = (0.9, 1.3);
const UNCOVERED_PER_LEVEL: f64 = 0.2;

#[derive(Debug)]
pub(crate) struct MissPrice {
    allowed: f64,
    trim: Controller,
    /// The logarithm of the price over the first one: as it was at the start, and now.
    start: f64,
    pub level: f64,
}

impl MissPrice {
    pub fn new(qos: f64, level: f64) -> Self {
        let tuning = Tuning {
            ki: PER_MISS * 0.01 * AIM / 60.0,
            min: MIN_LEVEL,
            max: MAX_LEVEL,
            anti_windup: AntiWindup { integral_limit: MAX_LEVEL - MIN_LEVEL, ..AntiWindup::default() },
            ..Tuning::default()
        };
        let level = level.clamp(MIN_LEVEL, MAX_LEVEL);
        Self { allowed: AIM * (1.0 - qos), trim: Controller::new(tuning), start: level, level }
    }

    pub fn record(&mut self, dt: Duration, missed: bool) {
        if !dt.is_zero() {
            self.level = self.trim.step(dt, Some(f64::from(missed) / self.allowed - 1.0), self.start);
        }
    }

    /// Whether misses have raised it above the first price.
    pub fn is_raised(&self) -> bool {
        self.level > 0.0
    }

    /// The share of the time for which a fixed fleet may be too small.
    pub fn uncovered_share(&self) -> f64 {
        self.allowed / AIM * (UNCOVERED.1 - UNCOVERED_PER_LEVEL * self.level).clamp(UNCOVERED.0, UNCOVERED.1)
    }

    pub fn in_replicas(&self, usual_fleet: f64) -> f64 {
        FIRST_PRICE * usual_fleet / self.allowed * self.level.exp()
    }
}
