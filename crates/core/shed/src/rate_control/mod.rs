//! Turns signals into a rate to allow, every few seconds. The signal furthest over its target sets the rate.
//!
//! This is all the protection that a gate has where it cannot see requests finish. Latency then has a loop of its
//! own. Any other signal is pressure, which is taken to rise with the admitted rate.

mod latency;
mod queue_model;
mod settings;

use std::time::Duration;

use alse_control::{AntiWindup, Controller, Derivative, OscillationGuard, Tuning, blend};

use self::latency::LatencyLoop;
use self::settings::MIN_SHARE;
pub use self::settings::Settings;
use crate::Reason;

const FLOOR_FOLLOWS: Duration = Duration::from_mins(2);
const PRESSURE_BURST: f64 = 0.25;
/// Pressure is over once its rate is this many times what is offered.
const RELEASED_AT: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    /// Requests a second, and how many seconds of them may be saved up.
    pub rate: f64,
    pub burst: f64,
    pub reason: Reason,
}

/// Requests since the last step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub offered: f64,
    pub admitted: f64,
    /// Of those offered: the ones whose end the gate will not see.
    pub unwatched: f64,
}

/// A signal over its target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Level {
    /// There is none, or it is stale.
    #[default]
    Absent,
    /// Nothing has come since the last step.
    Held,
    Fresh(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Latency,
    Pressure,
}

#[derive(Debug)]
pub struct RateController {
    pub settings: Settings,
    /// Of the latency signal, in seconds.
    pub target: f64,
    latency: Option<LatencyLoop>,
    /// The rate at which it began, and a loop whose output is the logarithm of that over the allowed rate.
    pressure: Option<(f64, Controller)>,
}

impl RateController {
    pub fn new(settings: Settings, target: f64) -> Self {
        Self { settings, target, latency: None, pressure: None }
    }

    pub fn step(
        &mut self,
        dt: Duration,
        traffic: Traffic,
        latency: Level,
        pressure: Level,
    ) -> Option<(Allowance, Bound)> {
        let [offered, admitted] =
            [traffic.offered, traffic.admitted.max(0.0)].map(|count| count / dt.as_secs_f64());
        let by_latency = if latency == Level::Absent {
            self.latency = None;
            None
        } else {
            self.latency.get_or_insert_default().step(
                &self.settings,
                self.target,
                dt,
                offered,
                admitted,
                latency.value(),
            )
        };
        let by_pressure =
            self.follow_pressure(dt, offered, admitted, pressure).map(|rate| (rate, PRESSURE_BURST));
        let allowances = [(by_latency, Bound::Latency), (by_pressure, Bound::Pressure)].into_iter();
        allowances
            .filter_map(|(allowed, bound)| {
                allowed.map(|(rate, burst)| (Allowance { rate, burst, reason: Reason::Signal }, bound))
            })
            .min_by(|a, b| a.0.rate.total_cmp(&b.0.rate))
    }

    fn follow_pressure(&mut self, dt: Duration, offered: f64, admitted: f64, level: Level) -> Option<f64> {
        let error = level.value().map(|level| level.ln().clamp(-1.0, 1.0));
        if level == Level::Absent {
            self.pressure = None;
        } else if self.pressure.is_none() && error > Some(0.0) && admitted > 0.0 {
            self.pressure = Some((admitted, Controller::new(self.settings.shape(self.pressure_tuning()))));
        }
        let (first_rate, controller) = self.pressure.as_mut()?;
        let rate = *first_rate * (-controller.step(dt, error, 0.0)).exp();
        // What was a fair floor at night is none by day.
        if controller.output() >= -MIN_SHARE.ln() - 0.01 {
            *first_rate += blend(dt, FLOOR_FOLLOWS) * (offered - *first_rate).max(0.0);
        }
        let is_over = error.is_some_and(|error| error < 0.0)
            && (rate > RELEASED_AT * offered || controller.output() <= -3.0);
        self.pressure.take_if(|_| is_over).is_none().then_some(rate)
    }

    fn pressure_tuning(&self) -> Tuning {
        Tuning {
            kp: 0.3,
            ki: 0.12,
            derivative: self
                .settings
                .derivative
                .then_some(Derivative { kd: 0.3, filter: Duration::from_secs(2) }),
            min: -3.0,
            max: -MIN_SHARE.ln(),
            anti_windup: AntiWindup { integral_limit: 3.0, ..AntiWindup::default() },
            oscillation: Some(OscillationGuard {
                amplitude: 0.15,
                longest_swing: Duration::from_secs(30),
                quiet: Duration::from_mins(3),
            }),
            ..Tuning::default()
        }
    }
}

impl Level {
    fn value(self) -> Option<f64> {
        match self {
            Self::Fresh(level) if level >= 0.0 => Some(level),
            _ => None,
        }
    }
}
