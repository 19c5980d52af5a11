//! What to forecast, and with which parts.

use std::time::Duration;

use crate::calendar::DAY;
use crate::{Calendar, Part, Plugin};

pub(crate) const DAYS_KEPT: i64 = 29;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The value at the horizon.
    Value,
    /// The highest value from the next step to the horizon.
    Peak,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whole seconds that divide a day.
    pub step: Duration,
    /// In steps, at least one.
    pub horizon: usize,
    pub goal: Goal,
    pub calendar: Calendar,
    pub parts: Vec<Part>,
    pub plugins: Vec<Plugin>,
}

impl Settings {
    pub fn new(step: Duration, horizon: usize, goal: Goal, calendar: Calendar) -> Self {
        Self { step, horizon, goal, calendar, parts: Part::DEFAULT.into(), plugins: Vec::new() }
    }

    pub(crate) fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// The steps in `seconds`, at least one.
    pub(crate) fn steps(&self, seconds: i64) -> i64 {
        (seconds / self.seconds()).max(1)
    }

    pub(crate) fn seconds(&self) -> i64 {
        self.step.as_secs() as i64
    }

    pub(crate) fn day(&self) -> i64 {
        self.steps(DAY)
    }
}
