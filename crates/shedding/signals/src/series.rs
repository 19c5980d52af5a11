//! Turns a metric's points into readings: a gauge into its value, a counter into its rate, and a histogram into
//! the samples that it has gained.
//!
//! Exports are batched, retried and reordered on their way, so the points' own times are used where they have any.

use std::collections::HashMap;
use std::time::Duration;

use crate::divisors::Divisors;
use crate::point::{Bucket, Point, Value};
use crate::samples::Samples;
use crate::{Signal, Source};

pub(crate) const MAX_SERIES: usize = 1_000;
pub(crate) const TOO_MANY_SERIES: &str = "the signal has 1,000 series or sources already";
const TOO_COARSE: &str =
    "the histogram's bucket around the target is too wide: give it bounds near the target";
/// Of the bounds of the bucket that holds the target.
const MAX_BUCKET_RATIO: f64 = 10.0;
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);
/// More points in a row than this that are older than the newest mean that the sender's clock was set back.
const MAX_LATE: u32 = 2;

pub(crate) enum Reading {
    /// Of one of several series, of which the worst counts.
    Value {
        series: u64,
        value: f64,
    },
    Ended {
        series: u64,
    },
    Samples(Samples),
}

#[derive(Default)]
pub(crate) struct Series {
    last: HashMap<u64, Last>,
    divisors: Divisors,
}

struct Last {
    arrived: Duration,
    start: Option<u64>,
    time: Option<u64>,
    value: Value,
    /// The older points that have come since.
    late: u32,
}

impl Series {
    /// An error is a point that cannot be used.
    pub fn read(
        &mut self,
        now: Duration,
        signal: &Signal,
        points: &[Point],
    ) -> Vec<Result<Reading, &'static str>> {
        let lifetime = signal.lifetime(None);
        let kept = if self.last.len() < MAX_SERIES { lifetime.max(FORGOTTEN_AFTER) } else { lifetime };
        self.last.retain(|_, last| now <= last.arrived + kept);
        self.divisors.expire(now, lifetime);
        let is_divided = matches!(&signal.source, Source::Scrape { metric, .. } | Source::Otlp(metric) if metric.over.is_some());

        let (mut readings, mut samples, mut dividends) = (Vec::new(), Samples::default(), Vec::new());
        for point in points {
            match point.value {
                Value::Divisor(value) => readings.extend(self.divisors.set(now, point, value).err().map(Err)),
                _ => dividends.push(point),
            }
        }
        for point in &dividends {
            let series = point.series();
            match self.advance(now, series, point) {
                Ok(Some(Value::Gauge(value))) => {
                    let divisor =
                        if is_divided { self.divisors.of(point, dividends.len() == 1) } else { Ok(1.0) };
                    readings.push(divisor.map(|divisor| Reading::Value { series, value: value / divisor }));
                }
                Ok(Some(Value::Histogram { buckets, .. })) if hides_target(&buckets, signal.target) => {
                    readings.push(Err(TOO_COARSE));
                }
                Ok(Some(Value::Histogram { buckets, .. })) => {
                    buckets.into_iter().for_each(|bucket| samples.spread(bucket));
                }
                Ok(Some(Value::Ended)) => readings.push(Ok(Reading::Ended { series })),
                Ok(_) => {}
                Err(reason) => readings.push(Err(reason)),
            }
        }
        readings.push(Ok(Reading::Samples(samples)));
        readings
    }

    /// What a point adds to its series: a gauge, a histogram of new samples, or the end.
    fn advance(&mut self, now: Duration, series: u64, point: &Point) -> Result<Option<Value>, &'static str> {
        match point.value {
            Value::Histogram { is_cumulative: false, .. } => return Ok(Some(point.value.clone())),
            // NaN is how a sender says that it has no value.
            Value::Gauge(value) | Value::Change(value) | Value::Counter(value) if value.is_nan() => {
                return Ok(None);
            }
            _ => {}
        }
        if self.last.get_mut(&series).is_some_and(|last| last.supersedes(point)) {
            return Ok(None);
        }
        let last = self.last.remove(&series);
        let value = match (&point.value, last.as_ref().map(|last| &last.value)) {
            (Value::Ended, _) => return Ok(Some(Value::Ended)),
            (Value::Change(change), Some(Value::Change(sum))) => Value::Change(sum + change),
            (value, _) => value.clone(),
        };
        let news = match value {
            Value::Gauge(value) | Value::Change(value) => Some(Value::Gauge(value)),
            Value::Increase(increase) => seconds(point.start, point.time)
                .or_else(|| last?.seconds_to(now, point))
                .map(|seconds| Value::Gauge(increase / seconds)),
            _ => last.and_then(|last| last.gain_to(now, point)),
        };
        if self.last.len() < MAX_SERIES {
            self.last
                .insert(series, Last { arrived: now, start: point.start, time: point.time, value, late: 0 });
        } else if news.is_none() || matches!(value, Value::Change(_)) {
            return Err(TOO_MANY_SERIES);
        }
        Ok(news)
    }
}

impl Last {
    /// Whether `point` repeats this one, or was overtaken by it.
    fn supersedes(&mut self, point: &Point) -> bool {
        let Some((then, time)) = self.time.zip(point.time) else { return false };
        if time < then && !matches!(point.value, Value::Change(_)) {
            self.late += 1;
            return self.late <= MAX_LATE;
        }
        time == then && !matches!(point.value, Value::Gauge(_) | Value::Ended)
    }

    fn seconds_to(&self, now: Duration, point: &Point) -> Option<f64> {
        match self.time.and(point.time) {
            Some(_) => seconds(self.time, point.time),
            None => (now > self.arrived).then(|| (now - self.arrived).as_secs_f64()),
        }
    }

    /// None if the sender has started to count again, unless it says that it did so after this point.
    fn gain_to(&self, now: Duration, point: &Point) -> Option<Value> {
        let has_restarted = self.start.zip(point.start).is_some_and(|(old, new)| old != new);
        if has_restarted {
            let seconds = seconds(point.start, point.time).filter(|_| point.start >= self.time)?;
            return Some(match point.value {
                Value::Counter(total) => Value::Gauge(total / seconds),
                _ => point.value.clone(),
            });
        }
        match (&self.value, &point.value) {
            (Value::Counter(old), Value::Counter(new)) if new >= old => {
                Some(Value::Gauge((new - old) / self.seconds_to(now, point)?))
            }
            (Value::Histogram { buckets: old, .. }, Value::Histogram { buckets: new, .. }) => {
                Some(Value::Histogram { buckets: gained(old, new)?, is_cumulative: false })
            }
            _ => None,
        }
    }
}

/// Whether samples far under the target cannot be told from those over it, as with seconds in an SDK's default buckets.
fn hides_target(buckets: &[Bucket], target: f64) -> bool {
    buckets.iter().any(|&Bucket { low, high, count }| {
        count > 0.0 && low < target && target < high && high > MAX_BUCKET_RATIO * low
    })
}

fn seconds(from: Option<u64>, to: Option<u64>) -> Option<f64> {
    to?.checked_sub(from?).filter(|&nanos| nanos > 0).map(|nanos| nanos as f64 / 1e9)
}

/// None if any bucket has lost samples. An exponential histogram merges its buckets as its range grows, so a new
/// bucket may cover several old ones.
fn gained(old: &[Bucket], new: &[Bucket]) -> Option<Vec<Bucket>> {
    let mut old = old.iter().peekable();
    let gained = new.iter().map(|new| {
        let covered = std::iter::from_fn(|| old.next_if(|old| old.low >= new.low && old.high <= new.high));
        let before: f64 = covered.map(|old| old.count).sum();
        (new.count >= before).then_some(Bucket { count: new.count - before, ..*new })
    });
    gained.collect::<Option<_>>().filter(|_| old.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::point::{Labels, hash};

    /// Each point has a start and a time in seconds. They arrive a millisecond apart.
    fn values(points: &[(u64, u64, Value)]) -> Vec<Option<f64>> {
        let mut series = Series::default();
        let read = |(arrived, (start, time, value)): (u64, &(u64, u64, Value))| {
            let [start, time] = [start, time].map(|seconds| Some(seconds * 1_000_000_000));
            let point = Point { start, time, value: value.clone(), ..Point::default() };
            match series.advance(Duration::from_millis(arrived), 0, &point).unwrap()? {
                Value::Gauge(value) => Some(value),
                Value::Histogram { buckets, .. } => Some(buckets.iter().map(|bucket| bucket.count).sum()),
                other => panic!("{other:?}"),
            }
        };
        (0..).zip(points).map(read).collect()
    }

    #[test]
    fn a_rate_follows_the_points_times_through_repeats_and_reordering() {
        let points = [(10, 0.0), (20, 100.0), (20, 100.0), (40, 500.0), (30, 300.0), (50, 600.0)];
        assert_eq!(
            values(&points.map(|(time, total)| (1, time, Value::Counter(total)))),
            [None, Some(10.0), None, Some(20.0), None, Some(10.0)]
        );
    }

    #[test]
    fn a_restart_counts_from_its_start_even_if_the_total_is_higher() {
        let points = [(1, 10, 50.0), (15, 20, 60.0), (15, 30, 70.0), (15, 40, 5.0)];
        assert_eq!(
            values(&points.map(|(start, time, total)| (start, time, Value::Counter(total)))),
            [None, Some(12.0), Some(1.0), None]
        );
    }

    #[test]
    fn a_point_dated_far_ahead_hides_only_the_next_two() {
        let points = [(50_000, 9.0), (10, 1.0), (20, 2.0), (30, 3.0), (40, 4.0)];
        assert_eq!(
            values(&points.map(|(time, value)| (1, time, Value::Gauge(value)))),
            [Some(9.0), None, None, Some(3.0), Some(4.0)]
        );
    }

    #[test]
    fn a_change_counts_once_in_whatever_order_it_comes() {
        let points = [(20, 5.0), (20, 5.0), (10, 2.0)];
        assert_eq!(
            values(&points.map(|(time, change)| (time - 10, time, Value::Change(change)))),
            [Some(5.0), None, Some(7.0)]
        );
    }

    #[test]
    fn a_histogram_too_coarse_for_the_target_gives_an_error_and_no_value() {
        let signal = Signal { target: 0.2, ..crate::entry::tests::signal() };
        for (bounds, is_usable) in
            [([0.0, 5.0], false), ([0.001, 5.0], false), ([0.1, 0.25], true), ([0.0, 0.2], true)]
        {
            let value = Value::histogram(bounds.into_iter().zip([0.0, 9.0]), false);
            let readings =
                Series::default().read(Duration::ZERO, &signal, &[Point { value, ..Point::default() }]);
            let has_samples =
                matches!(readings.last(), Some(Ok(Reading::Samples(samples))) if !samples.is_empty());
            assert_eq!([readings[0].is_ok(), has_samples], [is_usable; 2], "{bounds:?}");
        }
    }

    #[test]
    fn a_cumulative_histogram_gives_only_its_new_samples() {
        let histogram =
            |counts: [f64; 2]| Value::histogram([1.0, f64::INFINITY].into_iter().zip(counts), true);
        let points = [(10, [0.0, 5.0]), (20, [3.0, 6.0]), (30, [9.0, 0.0]), (40, [9.0, 2.0])];
        assert_eq!(
            values(&points.map(|(time, counts)| (1, time, histogram(counts)))),
            [None, Some(4.0), None, Some(2.0)]
        );
    }

    #[test]
    fn a_histogram_that_merges_its_buckets_has_not_restarted() {
        let (fine, coarse) = ([(1.0, 2.0), (2.0, 3.0), (4.0, 1.0)], [(1.0, 2.0), (4.0, 9.0)]);
        let points = [(1, 10, Value::histogram(fine, true)), (1, 20, Value::histogram(coarse, true))];
        assert_eq!(values(&points), [None, Some(5.0)]);
    }

    #[test]
    fn a_point_is_divided_by_the_series_that_its_labels_match() {
        let point = |labels: &[(&'static str, &str)]| Point {
            labels: Labels::new(labels.iter().map(|&(name, value)| (name, hash(value)))),
            ..Point::default()
        };
        let mut divisors = Divisors::default();
        divisors.set(Duration::ZERO, &point(&[("pool", "a")]), 10.0).unwrap();
        let used = |pool| point(&[("state", "used"), ("pool", pool)]);
        assert!(divisors.of(&used("b"), false).unwrap_err().contains("no series"));
        divisors.set(Duration::ZERO, &point(&[("pool", "b")]), 50.0).unwrap();
        assert_eq!(["a", "b"].map(|pool| divisors.of(&used(pool), false)), [Ok(10.0), Ok(50.0)]);
        assert!(divisors.of(&point(&[]), true).unwrap_err().contains("several"));
        assert!(divisors.of(&Point { origin: 1, ..used("a") }, true).is_err());
    }
}
