//! The entries of all signals, and their metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use alse_shed::rate_control::Level;
use parking_lot::Mutex;
use prometheus::{
    GaugeVec, IntCounterVec, Registry, register_gauge_vec_with_registry,
    register_int_counter_vec_with_registry,
};

use crate::Signal;
use crate::entry::{Entry, Status};
use crate::errors::{Errors, Rejected};
use crate::point::Point;
use crate::series::Reading;

/// Whatever is reported for a signal that a reload has just removed is of no use, and is dropped.
pub(crate) struct SignalCache {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// Its level, and whether it is stale.
    gauges: [GaugeVec; 2],
    errors: IntCounterVec,
}

impl SignalCache {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge =
            |name: &str, help: &str| register_gauge_vec_with_registry!(name, help, &["signal"], registry);
        let level = gauge("alse_signal_level", "A signal over its target; NaN while it has no value.")?;
        Ok(Self {
            entries: Mutex::default(),
            gauges: [level, gauge("alse_signal_stale", "1 while a signal is too old to count.")?],
            errors: register_int_counter_vec_with_registry!(
                "alse_signal_errors_total",
                "Failed reads of a signal, and values that could not be used. With no signal, refused OTLP pushes.",
                &["signal"],
                registry
            )?,
        })
    }

    pub fn errors_of(&self, name: &str) -> Errors {
        Errors::new(self.errors.with_label_values(&[name]))
    }

    pub fn set_signals(&self, signals: &[Signal], now: Duration) {
        let mut entries = self.entries.lock();
        for (name, _) in entries.extract_if(.., |_, entry| !signals.contains(&entry.signal)) {
            // It fails only if the series is gone already.
            let _ = self.errors.remove_label_values(&[&name]);
        }
        self.gauges.iter().for_each(GaugeVec::reset);
        for signal in signals {
            let new = || Entry::new(signal.clone(), now, self.errors_of(&signal.name));
            self.show(entries.entry(signal.name.clone()).or_insert_with(new));
        }
    }

    /// What is rejected, here and below, is already counted and logged.
    pub fn report(&self, now: Duration, name: &str, reading: Reading) -> Rejected {
        self.entries.lock().get_mut(name).map(|entry| entry.take_all(now, [Ok(reading)])).unwrap_or_default()
    }

    /// Of a metric, whose counters and histograms mean something only beside their last values.
    pub fn report_points(&self, now: Duration, name: &str, points: &[Point]) -> Rejected {
        self.entries.lock().get_mut(name).map(|entry| entry.take_points(now, points)).unwrap_or_default()
    }

    pub fn reject(&self, now: Duration, name: &str, rejected: &Rejected) {
        if let Some(entry) = self.entries.lock().get_mut(name) {
            entry.reject(now, rejected);
        }
    }

    pub fn fail(&self, now: Duration, name: &str, error: String) {
        if let Some(entry) = self.entries.lock().get_mut(name) {
            entry.fail(now, error);
        }
    }

    /// Those that are not stale.
    pub fn levels(&self, now: Duration) -> Vec<(Signal, f64, Level)> {
        let level = |entry: &mut Entry| {
            let level = entry.tick(now);
            self.show(entry);
            Some((entry.signal.clone(), entry.level()?, level))
        };
        self.entries.lock().values_mut().filter_map(level).collect()
    }

    pub fn status(&self, now: Duration) -> BTreeMap<String, Status> {
        self.entries.lock().iter().map(|(name, entry)| (name.clone(), entry.status(now))).collect()
    }

    fn show(&self, entry: &Entry) {
        for (gauge, value) in
            self.gauges.iter().zip([entry.level().unwrap_or(f64::NAN), entry.is_stale.into()])
        {
            gauge.with_label_values(&[&entry.signal.name]).set(value);
        }
    }
}
