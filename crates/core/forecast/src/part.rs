//! The parts of the forecaster, by name.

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
    /// From here on they are networks, which come as [plug-ins](crate::Plugin).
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

    /// Those that earn something; see `docs/reference/measurements.md`.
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
