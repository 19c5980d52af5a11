//! A percentile over recent samples.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Histogram;

const SLICES: u32 = 8;

/// A percentile of about the last `samples` values, none much older than `max_age`.
///
/// The window is counted in samples because a percentile's accuracy is: a p99.9 of 100 values means
/// nothing, however long they took to arrive.
#[derive(Clone, Debug)]
pub struct WindowedPercentile {
    quantile: f64,
    samples: u64,
    max_age: Duration,
    /// Each slice with the time of its first value, oldest first.
    slices: VecDeque<(Duration, Histogram)>,
    total: Histogram,
}

impl WindowedPercentile {
    pub fn new(quantile: f64, samples: u64, max_age: Duration) -> Self {
        Self { quantile, samples, max_age, slices: VecDeque::new(), total: Histogram::default() }
    }

    /// Adds the values seen up to `now`, which may be none, and drops those that have left the window.
    pub fn advance(&mut self, now: Duration, values: &Histogram) {
        if !values.is_empty() {
            match self.slices.back_mut() {
                Some((since, slice))
                    if slice.len() < self.samples / u64::from(SLICES)
                        && now < *since + self.max_age / SLICES =>
                {
                    slice.merge(values);
                }
                _ => self.slices.push_back((now, values.clone())),
            }
            self.total.merge(values);
        }
        while let Some((since, oldest)) = self.slices.front()
            && (now > *since + self.max_age || self.total.len() - oldest.len() >= self.samples)
        {
            self.total.remove(oldest);
            self.slices.pop_front();
        }
    }

    pub fn value(&self) -> Option<f64> {
        self.total.quantile(self.quantile)
    }

    /// Everything now in the window.
    pub fn histogram(&self) -> &Histogram {
        &self.total
    }

    pub fn clear(&mut self) {
        self.slices.clear();
        self.total = Histogram::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_signal_becomes_unknown() {
        let mut window = WindowedPercentile::new(0.95, 100, Duration::from_secs(10));
        let mut values = Histogram::default();
        values.record(1.0);
        window.advance(Duration::ZERO, &values);
        window.advance(Duration::from_secs(9), &Histogram::default());
        assert!(window.value().is_some());
        window.advance(Duration::from_secs(11), &Histogram::default());
        assert_eq!(window.value(), None);
    }
}
