//! The latest readings of each signal, and whether they are still worth anything.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use alse_shed::rate_control::Level;
use parking_lot::Mutex;
use prometheus::{GaugeVec, Registry, register_gauge_vec_with_registry};
use serde::Serialize;
use tracing::{info, warn};

use crate::Signal;
use crate::series::{MAX_SERIES, Point, Reading, Series};

/// A quantile is taken once there are this many samples, or they have waited for half the staleness limit.
const MIN_SAMPLES: f64 = 20.0;
const MAX_SAMPLES: usize = 50_000;

pub(crate) struct SignalCache {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// Its level, and whether it is stale.
    gauges: [GaugeVec; 2],
}

struct Entry {
    signal: Signal,
    /// Each with the time at which it came.
    values: HashMap<u64, (Duration, f64)>,
    samples: (Duration, Vec<(f64, f64)>),
    series: Series,
    heard_at: Duration,
    is_new: bool,
    is_stale: bool,
    error: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Status {
    value: Option<f64>,
    target: f64,
    age_seconds: f64,
    stale: bool,
    error: Option<String>,
}

impl SignalCache {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge =
            |name: &str, help: &str| register_gauge_vec_with_registry!(name, help, &["signal"], registry);
        let level = gauge("alse_signal_level", "A signal over its target; NaN while it has no value.")?;
        Ok(Self {
            entries: Mutex::default(),
            gauges: [level, gauge("alse_signal_stale", "1 while a signal is too old to count.")?],
        })
    }

    pub fn set_signals(&self, signals: &[Signal], now: Duration) {
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| signals.contains(&entry.signal));
        self.gauges.iter().for_each(GaugeVec::reset);
        for signal in signals {
            entries
                .entry(signal.name.clone())
                .or_insert_with(|| Entry::new(signal.clone(), now))
                .show(&self.gauges);
        }
    }

    pub fn report(&self, now: Duration, name: &str, reading: Reading) {
        if let Some(entry) = self.entries.lock().get_mut(name) {
            entry.take(now, reading);
        }
    }

    /// Of a metric, whose counters and histograms mean something only beside their last values.
    pub fn report_points(&self, now: Duration, name: &str, points: Vec<Point>) {
        if let Some(entry) = self.entries.lock().get_mut(name) {
            entry
                .series
                .read(now, &entry.signal, points)
                .into_iter()
                .for_each(|reading| entry.take(now, reading));
        }
    }

    pub fn fail(&self, name: &str, error: String) {
        if let Some(entry) =
            self.entries.lock().get_mut(name).filter(|entry| entry.error.as_ref() != Some(&error))
        {
            warn!(signal = name, error, "a signal cannot be read");
            entry.error = Some(error);
        }
    }

    /// Those that are not stale.
    pub fn levels(&self, now: Duration) -> Vec<(Signal, f64, Level)> {
        let mut entries = self.entries.lock();
        let level = |entry: &mut Entry| {
            entry.age(now);
            entry.show(&self.gauges);
            let level = entry.value()? / entry.signal.target;
            Some((
                entry.signal.clone(),
                level,
                if std::mem::take(&mut entry.is_new) { Level::Fresh(level) } else { Level::Held },
            ))
        };
        entries.values_mut().filter_map(level).collect()
    }

    pub fn status(&self, now: Duration) -> BTreeMap<String, Status> {
        let status = |entry: &Entry| Status {
            value: entry.value(),
            target: entry.signal.target,
            age_seconds: now.saturating_sub(entry.heard_at).as_secs_f64(),
            stale: entry.is_stale,
            error: entry.error.clone(),
        };
        self.entries.lock().iter().map(|(name, entry)| (name.clone(), status(entry))).collect()
    }
}

impl Entry {
    fn new(signal: Signal, now: Duration) -> Self {
        let (values, samples, series, is_new, is_stale, error) = Default::default();
        Self { signal, values, samples, series, heard_at: now, is_new, is_stale, error }
    }

    fn take(&mut self, now: Duration, reading: Reading) {
        let is_known = |value: f64| value.is_finite() && value >= 0.0;
        match reading {
            Reading::Value { series, value }
                if is_known(value)
                    && (self.values.len() < MAX_SERIES || self.values.contains_key(&series)) =>
            {
                self.values.insert(series, (now, value));
                (self.heard_at, self.is_new, self.error) = (now, true, None);
            }
            Reading::Value { .. } => {}
            Reading::Samples(new) => {
                let (since, samples) = &mut self.samples;
                *since = if samples.is_empty() { now } else { *since };
                let room = MAX_SAMPLES - samples.len();
                samples.extend(
                    new.into_iter().filter(|&(value, weight)| is_known(value) && weight > 0.0).take(room),
                );
            }
        }
    }

    fn age(&mut self, now: Duration) {
        let (since, samples) = &mut self.samples;
        let total: f64 = samples.iter().map(|(_, weight)| weight).sum();
        if total >= MIN_SAMPLES || now > *since + self.signal.stale_after / 2 {
            samples.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut left = self.signal.quantile * total;
            let found = std::mem::take(samples).into_iter().find(|(_, weight)| {
                left -= weight;
                left <= 0.0
            });
            found.into_iter().for_each(|(value, _)| self.take(now, Reading::Value { series: 0, value }));
        }
        self.values.retain(|_, (then, _)| now <= *then + self.signal.stale_after);
        let is_stale = now > self.heard_at + self.signal.stale_after;
        match (std::mem::replace(&mut self.is_stale, is_stale), is_stale) {
            (false, true) => warn!(signal = self.signal.name, "a signal is stale, and no longer counts"),
            (true, false) => info!(signal = self.signal.name, "a signal is back"),
            _ => {}
        }
    }

    fn value(&self) -> Option<f64> {
        self.values.values().map(|&(_, value)| value).reduce(f64::max)
    }

    fn show(&self, gauges: &[GaugeVec; 2]) {
        let values =
            [self.value().map_or(f64::NAN, |value| value / self.signal.target), self.is_stale.into()];
        gauges
            .iter()
            .zip(values)
            .for_each(|(gauge, value)| gauge.with_label_values(&[&self.signal.name]).set(value));
    }
}
