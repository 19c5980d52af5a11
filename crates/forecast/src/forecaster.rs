//! Joins the history, the ensemble and the spread.

use jiff::Timestamp;

use crate::ensemble::Ensemble;
use crate::history::{DAYS_KEPT, History};
use crate::spread::Spread;
use crate::{Part, Periodicity, Settings};

/// Past this, single precision would overflow in sums.
const LARGEST_VALUE: f64 = 1e30;

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    pub value: f64,
    /// The member with the most weight. None if none could speak, so that this is the last value known.
    pub leader: Option<Part>,
    pub expects_burst: bool,
    error_size: f64,
}

#[derive(Debug)]
pub struct Forecaster {
    history: History,
    ensemble: Ensemble,
    spread: Spread,
    /// The latest step, and what was forecast at it.
    latest: Option<(i64, Option<Forecast>)>,
}

impl Forecaster {
    pub fn new(settings: Settings) -> Self {
        Self {
            ensemble: Ensemble::new(&settings),
            spread: Spread::new(settings.day()),
            history: History::new(settings),
            latest: None,
        }
    }

    /// Takes the value at `time` and forecasts the horizon from there. A missing, negative or NaN value is a
    /// gap, as is any step skipped. Only the first value in a step counts. None until a value has been seen.
    pub fn observe(&mut self, time: Timestamp, value: Option<f64>) -> Option<Forecast> {
        let settings = &self.history.settings;
        let now = time.as_second().div_euclid(settings.step.as_secs() as i64);
        match self.latest {
            Some((latest, forecast)) if now <= latest => return forecast,
            Some((latest, _)) if now - latest > DAYS_KEPT * settings.day() => {
                *self = Self::new(settings.clone())
            }
            Some((latest, _)) => (latest + 1..now).for_each(|skipped| _ = self.step(skipped, None)),
            None => {}
        }
        let forecast = self.step(now, value.filter(|value| (0.0..LARGEST_VALUE).contains(value)));
        self.latest = Some((now, forecast));
        forecast
    }

    fn step(&mut self, now: i64, value: Option<f64>) -> Option<Forecast> {
        self.history.push(now, value);
        let combined = self.ensemble.step(&self.history);
        let error_size = self.spread.step(&self.history, combined.as_ref());
        let value = combined.as_ref().map(|combined| combined.value).or(self.history.last_ever())?;
        Some(Forecast {
            value,
            leader: combined.as_ref().map(|combined| combined.leader),
            expects_burst: combined.is_some_and(|combined| combined.expects_burst),
            error_size: error_size.unwrap_or(value / 10.0).max(f64::MIN_POSITIVE),
        })
    }

    /// The level that demand stays at or under with probability `quantile`.
    pub fn upper(&self, forecast: &Forecast, quantile: f64) -> f64 {
        forecast.value + forecast.error_size * self.spread.quantile(quantile).max(0.0)
    }

    pub fn chance_above(&self, forecast: &Forecast, level: f64) -> f64 {
        self.spread.chance_above((level - forecast.value) / forecast.error_size)
    }

    /// As of the last daily review.
    pub fn periodicity(&self) -> Periodicity {
        self.history.periodicity
    }
}
