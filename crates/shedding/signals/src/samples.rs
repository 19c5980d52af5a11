//! Weighted samples, from which a quantile is taken. Those within 0.4% of each other are merged, so any number fit.

use std::collections::BTreeMap;

use crate::point::Bucket;

/// A bucket's samples are spread over it in this many parts.
const PARTS: u32 = 8;
/// The bits of a float past its first 8 significant ones.
const DROPPED_BITS: u32 = 44;
/// Samples beyond either end are merged too, which leaves 20,000 keys.
const RANGE: (f64, f64) = (1e-9, 1e15);

/// The highest of each group of samples, and the group's weight.
#[derive(Default)]
pub(crate) struct Samples(BTreeMap<u64, (f64, f64)>);

impl Samples {
    pub fn add(&mut self, value: f64, weight: f64) {
        if value.is_finite() && weight.is_finite() && weight > 0.0 {
            // A histogram may have negative bounds. Such samples are under any target.
            let value = value.max(0.0);
            let group = self.0.entry(value.clamp(RANGE.0, RANGE.1).to_bits() >> DROPPED_BITS).or_default();
            *group = (group.0.max(value), group.1 + weight);
        }
    }

    pub fn spread(&mut self, Bucket { low, high, count }: Bucket) {
        let parts = f64::from(PARTS);
        for part in 0..PARTS {
            self.add(low + (high - low) * (f64::from(part) + 0.5) / parts, count / parts);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_values().for_each(|(value, weight)| self.add(value, weight));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn weight(&self) -> f64 {
        self.0.values().map(|(_, weight)| weight).sum()
    }

    pub fn quantile(self, quantile: f64) -> Option<f64> {
        let mut left = quantile * self.weight();
        self.0.into_values().find_map(|(value, weight)| {
            left -= weight;
            (left <= 0.0).then_some(value)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_samples_count_however_many_fast_ones_came_first() {
        let mut samples = Samples::default();
        (0..90_000).for_each(|index| samples.add(0.01 + f64::from(index) * 1e-7, 1.0));
        (0..10_000).for_each(|_| samples.add(0.9, 1.0));
        assert_eq!(samples.quantile(0.95), Some(0.9));
    }
}
