//! What the planner is told, once and at each tick.

use std::time::Duration;

use alse_forecast::{Calendar, Goal, Part};
use jiff::Timestamp;

pub(crate) const MINUTE: Duration = Duration::from_mins(1);
/// Refusals up to this share of demand are chance bursts, which replicas do not cure.
const STRAY_SHEDDING: f64 = 0.0002;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The ceiling on the latency in samples, whichever percentile that is.
    pub target: Duration,
    /// The share of minutes that must meet the target and shed nothing.
    pub qos: f64,
    pub startup: Duration,
    pub min: u32,
    pub max: u32,
    pub calendar: Calendar,
    /// For ablations: the forecaster's parts, and whether to use the reactive need and its queueing fallback.
    pub parts: Vec<Part>,
    pub reactive: bool,
    pub fallback: bool,
}

impl Settings {
    pub fn new(target: Duration, startup: Duration, calendar: Calendar) -> Self {
        let parts = alse_forecast::Settings::new(MINUTE, 1, Goal::Peak, calendar.clone()).parts;
        Self {
            target,
            qos: 0.99,
            startup,
            min: 1,
            max: 1_000,
            calendar,
            parts,
            reactive: true,
            fallback: true,
        }
    }

    /// Forecasts the peak from now until a replica ordered at the next tick would serve.
    pub fn forecast(&self) -> alse_forecast::Settings {
        let horizon = self.startup.as_secs().div_ceil(60) as usize + 1;
        let usual = alse_forecast::Settings::new(MINUTE, horizon, Goal::Peak, self.calendar.clone());
        alse_forecast::Settings { parts: self.parts.clone(), ..usual }
    }
}

/// The interval that ends at `time`. A measurement that is missing, negative or NaN is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub time: Timestamp,
    pub ready: Option<u32>,
    pub starting: Option<u32>,
    /// Served and shed together, a second.
    pub offered: Option<f64>,
    pub shed: Option<f64>,
    /// In seconds.
    pub latency: Option<f64>,
    /// From 0 to 1.
    pub cpu: Option<f64>,
}

/// A sample with everything that is needed to learn from it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub time: Timestamp,
    pub ready: u32,
    pub offered: f64,
    pub shed: f64,
    /// Over the target.
    pub latency: f64,
    pub cpu: Option<f64>,
}

pub(crate) fn known(measurement: Option<f64>) -> Option<f64> {
    measurement.filter(|value| (0.0..f64::INFINITY).contains(value))
}

impl Sample {
    pub(crate) fn reading(&self, target: Duration) -> Option<Reading> {
        let offered = known(self.offered)?;
        let shed = known(self.shed).filter(|&shed| shed > STRAY_SHEDDING * offered).unwrap_or(0.0);
        // With no requests served there is no latency to report.
        let latency = known(self.latency).or((offered <= shed).then_some(0.0))? / target.as_secs_f64();
        let ready = self.ready.filter(|&ready| ready > 0)?;
        Some(Reading {
            time: self.time,
            ready,
            offered,
            shed: shed.min(offered),
            latency,
            cpu: known(self.cpu),
        })
    }
}

impl Reading {
    pub fn met_qos(&self) -> bool {
        self.latency <= 1.0 && self.shed == 0.0
    }

    pub fn load(&self) -> f64 {
        self.offered / f64::from(self.ready)
    }
}
