//! Joins the history, the ensemble and the spread.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use crate::bursts::Bursts;
use crate::correction::Correction;
use crate::ensemble::Ensemble;
use crate::exceedance::Exceedance;
use crate::history::History;
use crate::seasons::on_like_days;
use crate::settings::DAYS_KEPT;
use crate::spread::Spread;
use crate::{Goal, Part, Periodicity, Settings, features};

/// Past this, single precision would overflow in sums.
const MAX_VALUE: f64 = 1e30;
/// Of recalled history, the online members learn from only this many last steps, so that a start is quick.
const STEPS_REPLAYED: i64 = 3 * 24 * 60;

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    pub value: f64,
    /// The member with the most weight. None if none could speak, so that this is the last value known.
    pub leader: Option<Part>,
    pub expects_burst: bool,
    pub(crate) error_size: f64,
}

#[derive(Debug)]
pub struct Forecaster {
    history: History,
    ensemble: Ensemble,
    correction: Option<Correction>,
    spread: Spread,
    exceedance: Exceedance,
    bursts: Bursts,
    /// The latest step, and what was forecast at it.
    latest: Option<(i64, Option<Forecast>)>,
}

impl Forecaster {
    pub fn new(settings: Settings) -> Self {
        Self {
            ensemble: Ensemble::new(&settings),
            correction: Correction::new(&settings),
            spread: Spread::new(settings.day()),
            exceedance: Exceedance::new(),
            bursts: Bursts::default(),
            history: History::new(settings),
            latest: None,
        }
    }

    /// Takes the value at `time` and forecasts the horizon from there. A missing, negative or NaN value is a
    /// gap, as is any step skipped. Only the first value in a step counts. None until a value has been seen.
    pub fn observe(&mut self, time: Timestamp, value: Option<f64>) -> Option<Forecast> {
        let settings = &self.history.settings;
        let now = time.as_second().div_euclid(settings.seconds());
        match self.latest {
            Some((latest, forecast)) if now <= latest => return forecast,
            Some((latest, _)) if now - latest > DAYS_KEPT * settings.day() => {
                *self = Self::new(settings.clone())
            }
            Some((latest, _)) => (latest + 1..now).for_each(|skipped| _ = self.step(skipped, None)),
            None => {}
        }
        let forecast = self.step(now, value.filter(|value| (0.0..MAX_VALUE).contains(value)));
        self.latest = Some((now, forecast));
        forecast
    }

    /// Takes in past values, in order of time. Where a value is already known, that one stays.
    pub fn backfill(&mut self, points: &[(Timestamp, f64)]) {
        let seconds = self.history.settings.seconds();
        let step_of = |time: Timestamp| time.as_second().div_euclid(seconds);
        let Some(last) = points.last().map(|&(time, _)| step_of(time)) else { return };
        for &(time, value) in points.iter().filter(|(_, value)| (0.0..MAX_VALUE).contains(value)) {
            let step = step_of(time);
            if step <= self.latest.map_or(last - STEPS_REPLAYED, |(latest, _)| latest) {
                self.history.fill(step, value);
            } else {
                self.observe(time, Some(value));
            }
        }
    }

    /// The time of the first step that is remembered, and the value or gap at each step from there.
    pub fn past(&self) -> (Timestamp, Vec<Option<f32>>) {
        let (first, values) = self.history.record.all();
        (self.time_of(first), values.map(|value| Some(value? as f32)).collect())
    }

    /// The highest that demand usually gets in the coming `span`, of a day at most, and when it first does.
    pub fn usual_peak_within(&self, span: Range<Duration>) -> Option<(Timestamp, f64)> {
        let History { now, settings, by_wall_clock, .. } = &self.history;
        let steps = now + 1 + span.start.as_secs() as i64 / settings.seconds()
            ..=now + settings.steps(span.end.as_secs() as i64).min(settings.day());
        let usual = |step| Some((step, on_like_days(settings, by_wall_clock, self.history.slot_of(step))?));
        let levels = steps.step_by(settings.horizon.max(settings.steps(60) as usize)).filter_map(usual);
        let (step, peak) = levels.reduce(|highest, next| if next.1 > highest.1 { next } else { highest })?;
        Some((self.time_of(step), peak))
    }

    fn time_of(&self, step: i64) -> Timestamp {
        Timestamp::from_second(step * self.history.settings.seconds()).unwrap_or_default()
    }

    fn step(&mut self, now: i64, value: Option<f64>) -> Option<Forecast> {
        self.history.push(now, value, features::moves);
        let mut combined = self.ensemble.step(&self.history);
        let error_size = self.spread.step(&self.history, combined.as_ref());
        if let Some(correction) = &mut self.correction {
            correction.step(&self.history, combined.as_mut(), error_size.filter(|&size| size > 0.0));
            combined.iter().for_each(|combined| self.spread.amend(combined.value));
        }
        let value = combined.as_ref().map(|combined| combined.value).or(self.history.last_ever())?;
        let forecast = Forecast {
            value,
            leader: combined.as_ref().map(|combined| combined.leader),
            expects_burst: combined.is_some_and(|combined| combined.expects_burst),
            error_size: error_size.unwrap_or(value / 10.0).max(f64::MIN_POSITIVE),
        };
        if self.history.settings.goal == Goal::Peak {
            self.exceedance.step(&self.history, &self.spread, &forecast);
            self.bursts.step(&self.history);
        }
        Some(forecast)
    }

    /// The level that demand stays at or under with probability `quantile`.
    pub fn upper(&self, forecast: &Forecast, quantile: f64) -> f64 {
        forecast.value + forecast.error_size * self.spread.quantile(quantile).max(0.0)
    }

    /// The share of the steps up to the horizon that demand is expected to spend above `level`. This and the next
    /// two are for [`Goal::Peak`].
    pub fn share_above(&self, level: f64) -> f64 {
        self.exceedance.share_above(&self.spread, level)
    }

    /// The level that demand is above for `share` of the time. None unless demand is mostly idle, and its bursts
    /// have lately been forecast no better than by how often they come.
    pub fn fixed_level(&self, share: f64) -> Option<f64> {
        self.exceedance.fixed_level(share)
    }

    /// Whether demand of `value` now is a burst that, to judge by earlier ones, will be over by the horizon.
    pub fn is_brief_burst(&self, value: f64) -> bool {
        self.bursts.is_brief(&self.history, value)
    }

    /// As of the last daily review.
    pub fn periodicity(&self) -> Periodicity {
        self.history.periodicity
    }
}
