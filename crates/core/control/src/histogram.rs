//! A fixed-size histogram of ratios, such as latency over its target.
//!
//! It is its own type, not an HDR histogram, because the gate counts into the same buckets with plain
//! atomics and merges them hundreds of times a second.

const PER_OCTAVE: usize = 8;
const MIN_RATIO: f64 = 1.0 / 1024.0;
const FIRST_INDEX: u64 = raw_index(MIN_RATIO);
const INDEX_SHIFT: u32 = f64::MANTISSA_DIGITS - 1 - PER_OCTAVE.ilog2();

/// A positive float's exponent and leading mantissa bits are a log-linear bucket number.
const fn raw_index(value: f64) -> u64 {
    value.to_bits() >> INDEX_SHIFT
}

/// Counts of values from 1/1024 to 256, in buckets at most 12.5% wide. Others count at the nearer end.
#[derive(Clone, Debug)]
pub struct Histogram {
    counts: [u32; Self::BUCKETS],
    len: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; Self::BUCKETS], len: 0 }
    }
}

impl Histogram {
    pub const BUCKETS: usize = 18 * PER_OCTAVE;

    #[inline]
    pub fn bucket_of(value: f64) -> usize {
        ((raw_index(value.max(MIN_RATIO)) - FIRST_INDEX) as usize).min(Self::BUCKETS - 1)
    }

    pub fn lower_edge(bucket: usize) -> f64 {
        f64::from_bits((bucket as u64 + FIRST_INDEX) << INDEX_SHIFT)
    }

    pub fn from_counts(counts: [u32; Self::BUCKETS]) -> Self {
        Self { counts, len: counts.iter().map(|&count| u64::from(count)).sum() }
    }

    pub fn record(&mut self, value: f64) {
        self.counts[Self::bucket_of(value)] += 1;
        self.len += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.len += other.len;
    }

    pub(crate) fn remove(&mut self, merged: &Self) {
        self.counts.iter_mut().zip(merged.counts).for_each(|(count, less)| *count -= less);
        self.len -= merged.len;
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many values fell in the bucket of `value` or a higher one.
    pub fn count_from(&self, value: f64) -> u64 {
        self.counts[Self::bucket_of(value)..].iter().map(|&count| u64::from(count)).sum()
    }

    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let mut above = (1.0 - quantile) * self.len as f64;
        for (bucket, count) in self.occupied().rev() {
            if above < count {
                let (low, high) = (Self::lower_edge(bucket), Self::lower_edge(bucket + 1));
                return Some(high - (high - low) * above / count);
            }
            above -= count;
        }
        None
    }

    /// The upper edge of the lowest bucket that has a value, from that of `least` up.
    pub fn min_from(&self, least: f64) -> Option<f64> {
        let lowest = (Self::bucket_of(least)..Self::BUCKETS).find(|&bucket| self.counts[bucket] > 0);
        lowest.map(|bucket| Self::lower_edge(bucket + 1))
    }

    /// The sum of the values, and of their squares.
    pub fn moments(&self) -> (f64, f64) {
        self.occupied().fold((0.0, 0.0), |(sum, squares), (bucket, count)| {
            let value = Self::lower_edge(bucket);
            (sum + count * value, squares + count * value * value)
        })
    }

    /// The standard deviation over the mean.
    pub fn variation(&self) -> Option<f64> {
        let (sum, squares) = self.moments();
        (self.len > 1).then(|| (squares * self.len as f64 / (sum * sum) - 1.0).max(0.0).sqrt())
    }

    fn occupied(&self) -> impl DoubleEndedIterator<Item = (usize, f64)> {
        let counts = self.counts.iter().enumerate();
        counts.filter(|&(_, &count)| count > 0).map(|(bucket, &count)| (bucket, f64::from(count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_and_variation_of_a_uniform_spread_are_within_two_percent() {
        let mut histogram = Histogram::default();
        (1..=10_000).for_each(|i| histogram.record(f64::from(i) / 5_000.0));
        for quantile in [0.5, 0.95, 0.999] {
            assert!((histogram.quantile(quantile).unwrap() / (2.0 * quantile) - 1.0).abs() < 0.02);
        }
        assert!((histogram.variation().unwrap() * 3f64.sqrt() - 1.0).abs() < 0.02);
        assert_eq!(histogram.count_from(1.0), 5_001);
    }

    #[test]
    fn values_out_of_range_count_at_the_ends() {
        assert_eq!([0.0, -1.0, f64::NAN].map(Histogram::bucket_of), [0; 3]);
        assert_eq!(Histogram::bucket_of(f64::INFINITY), Histogram::BUCKETS - 1);
        assert_eq!(Histogram::default().quantile(0.95), None);
    }
}
