//! Turns a metric's points into readings: a gauge into its value, a counter into its rate, and a histogram into
//! the samples that it has gained.

use std::collections::HashMap;
use std::time::Duration;

use crate::{Signal, Source};

pub(crate) const MAX_SERIES: usize = 1_000;

pub(crate) enum Reading {
    /// Of one of several series, of which the worst counts.
    Value { series: u64, value: f64 },
    /// Values with their weights.
    Samples(Vec<(f64, f64)>),
}

const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);
/// A bucket's samples are spread over it in this many parts.
const PARTS: usize = 8;

pub struct Point {
    /// A hash of its labels and its origin.
    pub series: u64,
    pub value: Value,
}

pub enum Value {
    Gauge(f64),
    /// That of the metric named by `over`.
    Divisor(f64),
    /// What a gauge has changed by.
    Change(f64),
    Counter(f64),
    Rate(f64),
    /// The last count has no upper bound.
    Histogram {
        bounds: Vec<f64>,
        counts: Vec<f64>,
        is_cumulative: bool,
    },
}

#[derive(Default)]
pub(crate) struct Series {
    last: HashMap<u64, (Duration, Vec<f64>)>,
}

impl Series {
    pub fn read(&mut self, now: Duration, signal: &Signal, points: Vec<Point>) -> Vec<Reading> {
        self.last.retain(|_, (then, _)| now < *then + FORGOTTEN_AFTER);
        let is_divided = matches!(&signal.source, Source::Scrape { metric, .. } | Source::Otlp(metric) if metric.over.is_some());
        let divisor = |point: &Point| {
            if let Value::Divisor(value) = point.value { Some((point.series, value)) } else { None }
        };
        let divisors: HashMap<u64, f64> = points.iter().filter_map(divisor).collect();
        let only_divisor = divisors.values().next().filter(|_| divisors.len() == 1);
        let read = |Point { series, value }| {
            let value = match value {
                Value::Gauge(value) | Value::Rate(value) => value,
                Value::Divisor(_) => return None,
                Value::Change(change) => {
                    let value = self.last.get(&series).map_or(0.0, |(_, last)| last[0]) + change;
                    self.swap(now, series, vec![value]);
                    value
                }
                Value::Counter(total) => {
                    self.gain(now, series, vec![total]).map(|(seconds, gained)| gained[0] / seconds)?
                }
                Value::Histogram { bounds, counts, is_cumulative } => {
                    let gained = if is_cumulative { self.gain(now, series, counts)?.1 } else { counts };
                    return Some(Reading::Samples(spread(&bounds, &gained)));
                }
            };
            let divisor = if is_divided { *divisors.get(&series).or(only_divisor)? } else { 1.0 };
            Some(Reading::Value { series, value: value / divisor })
        };
        points.into_iter().filter_map(read).collect()
    }

    /// None at first, and after a restart of whatever counts.
    fn gain(&mut self, now: Duration, series: u64, totals: Vec<f64>) -> Option<(f64, Vec<f64>)> {
        let (then, before) =
            self.swap(now, series, totals.clone()).filter(|(_, before)| before.len() == totals.len())?;
        let gained: Vec<f64> = totals.iter().zip(before).map(|(total, before)| total - before).collect();
        gained.iter().all(|&gained| gained >= 0.0).then(|| (now.saturating_sub(then).as_secs_f64(), gained))
    }

    fn swap(&mut self, now: Duration, series: u64, totals: Vec<f64>) -> Option<(Duration, Vec<f64>)> {
        let has_room = self.last.len() < MAX_SERIES || self.last.contains_key(&series);
        has_room.then(|| self.last.insert(series, (now, totals)))?
    }
}

/// Samples past the last bound are taken to lie up to twice it, so that a target at that bound can be missed.
fn spread(bounds: &[f64], counts: &[f64]) -> Vec<(f64, f64)> {
    let edges: Vec<f64> =
        [0.0].into_iter().chain(bounds.iter().copied()).chain(bounds.last().map(|last| 2.0 * last)).collect();
    let buckets = edges.windows(2).zip(counts).filter(|(_, count)| **count > 0.0);
    let parts = |(edges, count): (&[f64], &f64)| {
        let (low, step, weight) = (edges[0], (edges[1] - edges[0]) / PARTS as f64, count / PARTS as f64);
        (0..PARTS).map(move |part| (low + step * (part as f64 + 0.5), weight))
    };
    buckets.flat_map(parts).collect()
}
