//! What a user tells the planner.

use std::time::Duration;

use alse_forecast::{Calendar, Goal, Part, Plugin};

use crate::Schedule;

pub(crate) const MINUTE: Duration = Duration::from_mins(1);
/// The other parts cost megabytes a service, and save no replicas.
const PARTS: [Part; 6] = [
    Part::SeasonalIndex,
    Part::Smoothing,
    Part::LogRegression,
    Part::Blend,
    Part::BurstSwitch,
    Part::LearnedSpread,
];

/// What a step must do to meet QoS, besides shedding nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objective {
    /// A ceiling on the latency in samples, whichever percentile that is. Capacity is learned.
    Latency(Duration),
    /// A ceiling on the demand for each replica, which is then its capacity.
    Load(f64),
}

impl Objective {
    pub fn latency(self) -> Option<Duration> {
        if let Self::Latency(target) = self { Some(target) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub objective: Objective,
    /// The share of steps that must meet the objective and shed nothing.
    pub qos: f64,
    pub startup: Duration,
    /// Whole seconds that divide a minute. The planner's waits and memories, written for a minute, shrink with it.
    pub step: Duration,
    /// A replica counts as starting until it has been ready for this long, and the measurements show it.
    pub settle: Duration,
    pub min: u32,
    pub max: u32,
    /// Go to zero after this long with no demand.
    pub sleep_after: Option<Duration>,
    /// When a quota is running short, take now what will be needed within this long.
    pub claim_ahead: Option<Duration>,
    pub schedules: Vec<Schedule>,
    pub calendar: Calendar,
    pub plugins: Vec<Plugin>,
    /// For ablations: the forecaster's parts, and whether to use the reactive need and its queueing fallback.
    pub parts: Vec<Part>,
    pub reactive: bool,
    pub fallback: bool,
}

impl Settings {
    pub fn new(objective: Objective, startup: Duration, calendar: Calendar) -> Self {
        Self {
            objective,
            qos: 0.99,
            startup,
            step: MINUTE,
            settle: MINUTE / 4,
            min: 1,
            max: 1_000,
            sleep_after: None,
            claim_ahead: None,
            schedules: Vec::new(),
            calendar,
            plugins: Vec::new(),
            parts: PARTS.into(),
            reactive: true,
            fallback: true,
        }
    }

    /// Forecasts the peak from now until a replica ordered at the next step would serve.
    pub(crate) fn forecast(&self) -> alse_forecast::Settings {
        let horizon = self.startup.as_secs().div_ceil(self.step.as_secs()) as usize + 1;
        let usual = alse_forecast::Settings::new(self.step, horizon, Goal::Peak, self.calendar.clone());
        alse_forecast::Settings { parts: self.parts.clone(), plugins: self.plugins.clone(), ..usual }
    }

    /// What `real` time counts for in the planner's waits and memories.
    pub(crate) fn paced(&self, real: Duration) -> Duration {
        real.mul_f64(MINUTE.div_duration_f64(self.step))
    }
}
