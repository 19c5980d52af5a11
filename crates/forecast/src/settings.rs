//! What to forecast, and with which parts.

use std::time::Duration;

use crate::calendar::DAY;
use crate::{Calendar, Guest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The value at the horizon.
    Value,
    /// The highest value from the next step to the horizon.
    Peak,
}

/// What can be left out, to measure what it earns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    SeasonalIndex,
    TrendAndSeasons,
    Smoothing,
    Regression,
    LogRegression,
    /// Without it, the regressions keep no rows and learn from each only once, in a twentieth of the memory.
    Refit,
    /// Without it, the member with the lowest error speaks alone.
    Blend,
    BurstSwitch,
    AmplitudeCalibration,
    /// Without it, the upper quantile is a margin that does not depend on the moment.
    LearnedSpread,
    /// These two correct the ensemble.
    Trees,
    /// From here on they are networks, which come as [guests](Guest).
    Perceptron,
    PatchTst,
    Tide,
    LstNet,
}

impl Part {
    pub const ALL: [Self; 11] = [
        Self::SeasonalIndex,
        Self::TrendAndSeasons,
        Self::Smoothing,
        Self::Regression,
        Self::LogRegression,
        Self::Refit,
        Self::Blend,
        Self::BurstSwitch,
        Self::AmplitudeCalibration,
        Self::LearnedSpread,
        Self::Trees,
    ];
    pub const NETWORKS: [Self; 4] = [Self::Perceptron, Self::PatchTst, Self::Tide, Self::LstNet];

    /// Those that earn something; see `docs/measurements.md`.
    pub const DEFAULT: [Self; 9] = [
        Self::SeasonalIndex,
        Self::Smoothing,
        Self::Regression,
        Self::LogRegression,
        Self::Refit,
        Self::Blend,
        Self::BurstSwitch,
        Self::LearnedSpread,
        Self::Trees,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SeasonalIndex => "seasonal index",
            Self::TrendAndSeasons => "trend and seasons",
            Self::Smoothing => "smoothing",
            Self::Regression => "regression",
            Self::LogRegression => "log regression",
            Self::Refit => "refit",
            Self::Blend => "blend",
            Self::BurstSwitch => "burst switch",
            Self::AmplitudeCalibration => "amplitude calibration",
            Self::LearnedSpread => "learned spread",
            Self::Trees => "trees",
            Self::Perceptron => "perceptron",
            Self::PatchTst => "patchtst",
            Self::Tide => "tide",
            Self::LstNet => "lstnet",
        }
    }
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
    pub guests: Vec<Guest>,
}

impl Settings {
    pub fn new(step: Duration, horizon: usize, goal: Goal, calendar: Calendar) -> Self {
        Self { step, horizon, goal, calendar, parts: Part::DEFAULT.into(), guests: Vec::new() }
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
