//! The latest readings of one signal, and whether they are still worth anything.

use std::collections::HashMap;
use std::time::Duration;

use alse_shed::rate_control::Level;
use serde::Serialize;
use tracing::{info, warn};

use crate::Signal;
use crate::errors::{Errors, Rejected, shorten};
use crate::point::Point;
use crate::samples::Samples;
use crate::series::{MAX_SERIES, Reading, Series, TOO_MANY_SERIES};
use crate::settings::USUAL_INTERVAL;

/// A quantile is taken once there are this many samples, or they have waited for half of `stale_after`.
const MIN_SAMPLES: f64 = 20.0;
/// A series' interval shrinks to no less than this share at each value, so one early export does not make it stale.
const INTERVAL_DECAY: f64 = 0.75;
/// The controller learns only from fresh values. If one a minute were fresh for one tick, it would take half an
/// hour to settle. So a value that comes after a long gap is fresh for as long as it takes to correct half its error.
const LONG_GAP: Duration = Duration::from_secs(15);
const FRESH_AFTER_LONG_GAP: Duration = Duration::from_secs(4);

pub(crate) struct Entry {
    pub signal: Signal,
    pub is_stale: bool,
    values: HashMap<u64, Latest>,
    /// With the time at which the first came.
    samples: (Duration, Samples),
    series: Series,
    heard_at: Duration,
    stale_at: Duration,
    is_new: bool,
    fresh_until: Duration,
    /// Why the last read failed.
    error: Option<String>,
    /// It stays in the status for a while, since the values of other series would wipe it out at once.
    rejection: Option<(Duration, String)>,
    errors: Errors,
}

struct Latest {
    value: f64,
    arrived: Duration,
    interval: Duration,
}

#[derive(Serialize)]
pub(crate) struct Status {
    value: Option<f64>,
    target: f64,
    age_seconds: f64,
    stale: bool,
    error: Option<String>,
}

impl Entry {
    pub fn new(signal: Signal, now: Duration, errors: Errors) -> Self {
        Self {
            stale_at: now + signal.lifetime(None),
            signal,
            is_stale: false,
            values: HashMap::new(),
            samples: Default::default(),
            series: Series::default(),
            heard_at: now,
            is_new: false,
            fresh_until: Duration::ZERO,
            error: None,
            rejection: None,
            errors,
        }
    }

    pub fn take_points(&mut self, now: Duration, points: &[Point]) -> Rejected {
        let readings = self.series.read(now, &self.signal, points);
        self.take_all(now, readings)
    }

    pub fn take_all(
        &mut self,
        now: Duration,
        readings: impl IntoIterator<Item = Result<Reading, &'static str>>,
    ) -> Rejected {
        let mut rejected = Rejected::default();
        for reading in readings {
            if let Err(reason) = reading.and_then(|reading| self.take(now, reading)) {
                rejected.add(1, || reason.to_owned());
            }
        }
        self.reject(now, &rejected);
        rejected
    }

    fn take(&mut self, now: Duration, reading: Reading) -> Result<(), &'static str> {
        match reading {
            // An empty pool is 0 of 0, which is no value and no fault.
            Reading::Value { value, .. } if value.is_nan() => {}
            Reading::Value { value, .. } if value < 0.0 || value.is_infinite() => {
                return Err("a value is negative or infinite");
            }
            Reading::Value { series, value } => {
                self.make_room(series, value)?;
                self.set(now, series, value);
            }
            Reading::Ended { series } => drop(self.values.remove(&series)),
            Reading::Samples(new) => {
                let (since, samples) = &mut self.samples;
                *since = if samples.is_empty() { now } else { *since };
                samples.merge(new);
            }
        }
        Ok(())
    }

    /// Only the highest value counts, so a higher one takes the place of the lowest.
    fn make_room(&mut self, series: u64, value: f64) -> Result<(), &'static str> {
        if self.values.len() >= MAX_SERIES && !self.values.contains_key(&series) {
            let lowest = self.values.iter().min_by(|a, b| a.1.value.total_cmp(&b.1.value));
            let (&lowest, _) = lowest.filter(|(_, lowest)| lowest.value < value).ok_or(TOO_MANY_SERIES)?;
            self.values.remove(&lowest);
        }
        Ok(())
    }

    fn set(&mut self, now: Duration, series: u64, value: f64) {
        let interval = match self.values.get(&series) {
            Some(last) if now <= last.arrived => last.interval,
            Some(last) => (now - last.arrived).max(last.interval.mul_f64(INTERVAL_DECAY)),
            None => USUAL_INTERVAL,
        };
        if now >= self.heard_at + LONG_GAP && !self.values.is_empty() && !self.signal.is_latency {
            self.fresh_until = now + FRESH_AFTER_LONG_GAP;
        }
        self.values.insert(series, Latest { value, arrived: now, interval });
        (self.heard_at, self.stale_at) = (now, now + self.signal.lifetime(Some(interval)));
        (self.is_new, self.error) = (true, None);
    }

    pub fn reject(&mut self, now: Duration, &Rejected { count, ref reason }: &Rejected) {
        if count > 0 {
            if self.errors.count(now, count, reason) {
                warn!(signal = self.signal.name, count, reason, "some of a signal's values cannot be used");
            }
            self.rejection = Some((now, reason.clone()));
        }
    }

    pub fn fail(&mut self, now: Duration, error: String) {
        let error = shorten(error);
        if self.errors.count(now, 1, &error) {
            warn!(signal = self.signal.name, error, "a signal cannot be read");
        }
        self.error = Some(error);
    }

    pub fn tick(&mut self, now: Duration) -> Level {
        let (since, samples) = &mut self.samples;
        if (samples.weight() >= MIN_SAMPLES || now > *since + self.signal.stale_after / 2)
            && let Some(value) = std::mem::take(samples).quantile(self.signal.quantile)
        {
            self.set(now, 0, value);
        }
        self.values.retain(|_, last| now <= last.arrived + self.signal.lifetime(Some(last.interval)));
        self.rejection.take_if(|(then, _)| now > *then + self.signal.lifetime(None));
        let is_stale = self.values.is_empty() && now > self.stale_at;
        match (std::mem::replace(&mut self.is_stale, is_stale), is_stale) {
            (false, true) => warn!(signal = self.signal.name, "a signal is stale, and no longer counts"),
            (true, false) => info!(signal = self.signal.name, "a signal is back"),
            _ => {}
        }
        let is_fresh = std::mem::take(&mut self.is_new) || now < self.fresh_until;
        self.level().map_or(Level::Absent, |level| if is_fresh { Level::Fresh(level) } else { Level::Held })
    }

    fn value(&self) -> Option<f64> {
        self.values.values().map(|last| last.value).reduce(f64::max)
    }

    pub fn level(&self) -> Option<f64> {
        Some(self.value()? / self.signal.target)
    }

    pub fn status(&self, now: Duration) -> Status {
        Status {
            value: self.value(),
            target: self.signal.target,
            age_seconds: now.saturating_sub(self.heard_at).as_secs_f64(),
            stale: self.is_stale,
            error: self.error.clone().or_else(|| Some(self.rejection.clone()?.1)),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use alse_shed::rate_control::{RateController, Settings, Traffic};
    use prometheus::IntCounter;

    use super::*;
    use crate::Source;

    const SECOND: Duration = Duration::from_secs(1);

    pub fn signal() -> Signal {
        Signal {
            name: "jobs".into(),
            source: Source::Pushed,
            target: 100.0,
            quantile: 0.95,
            stale_after: 15 * SECOND,
            follows_interval: false,
            is_latency: false,
        }
    }

    fn entry(follows_interval: bool) -> Entry {
        let signal = Signal { follows_interval, ..signal() };
        Entry::new(signal, Duration::ZERO, Errors::new(IntCounter::new("errors", "Errors.").unwrap()))
    }

    /// How long after the last of 20 values the signal is first stale.
    fn stale_after(mut entry: Entry, interval: u32) -> i64 {
        let last = 20 * interval;
        let stale_at = (1..).find(|&second| {
            if second % interval == 0 && second <= last {
                entry.set(second * SECOND, 0, 1.0);
            }
            entry.tick(second * SECOND);
            entry.is_stale
        });
        i64::from(stale_at.unwrap()) - i64::from(last)
    }

    #[test]
    fn a_signal_is_stale_once_its_sender_has_missed_two_exports() {
        assert_eq!([60, 10, 1].map(|interval| stale_after(entry(true), interval)), [151, 26, 16]);
    }

    #[test]
    fn a_stale_after_that_was_given_holds_whatever_the_interval() {
        assert_eq!(stale_after(entry(false), 10), 16);
    }

    #[test]
    fn a_signal_that_comes_once_a_minute_is_brought_to_its_target_and_released() {
        let (mut entry, mut controller) = (entry(true), RateController::new(Settings::default(), 1.0));
        let mut allowed = f64::INFINITY;
        let mut run = |minutes: std::ops::Range<u32>, offered: f64| {
            for second in minutes.start * 60..minutes.end * 60 {
                let admitted = offered.min(allowed);
                if second % 60 == 0 {
                    entry.set(second * SECOND, 0, admitted);
                }
                let (traffic, level) =
                    (Traffic { offered, admitted, unwatched: 0.0 }, entry.tick(second * SECOND));
                let allowance = controller.step(SECOND, traffic, Level::Absent, level);
                allowed = allowance.map_or(f64::INFINITY, |(allowance, _)| allowance.rate);
            }
            allowed
        };
        let settled = run(0..8, 200.0);
        assert!((95.0..110.0).contains(&settled), "{settled}");
        assert_eq!(run(8..10, 50.0), f64::INFINITY);
    }

    #[test]
    fn a_source_past_the_limit_displaces_a_lower_one_or_is_rejected() {
        let mut entry = entry(false);
        let mut push = |series, value| entry.take_all(SECOND, [Ok(Reading::Value { series, value })]).count;
        assert!((0..1_000).all(|series| push(series, 5.0) == 0));
        assert_eq!([push(1_000, 500.0), push(1_001, 5.0), push(1_000, 400.0)], [0, 1, 0]);
        let status = entry.status(SECOND);
        assert_eq!((status.value, status.error.as_deref()), (Some(400.0), Some(TOO_MANY_SERIES)));
    }
}
