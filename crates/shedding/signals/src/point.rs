//! One point of a metric, whether it was scraped or pushed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// In one page or push, of the metrics that signals use.
pub(crate) const MAX_POINTS: usize = 10_000;
/// Labels and buckets, of all those points together.
pub(crate) const MAX_ITEMS: usize = 500_000;
/// Of one point.
pub(crate) const MAX_BUCKETS: usize = 1_024;
pub(crate) const MAX_LABELS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Point {
    /// Hashes of the process and of the library that it comes from.
    pub origin: u64,
    pub scope: u64,
    pub labels: Labels,
    /// When counting began and when the point was taken, in nanoseconds on the sender's clock.
    pub start: Option<u64>,
    pub time: Option<u64>,
    pub value: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    /// The sender says that the series has no value any more.
    #[default]
    Ended,
    Gauge(f64),
    /// That of the metric named by `over`. NaN ends it.
    Divisor(f64),
    /// What a gauge has changed by.
    Change(f64),
    Counter(f64),
    /// What a counter has gained since `start`.
    Increase(f64),
    Histogram {
        buckets: Vec<Bucket>,
        is_cumulative: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    pub low: f64,
    pub high: f64,
    pub count: f64,
}

/// Hashes of names and values, sorted so that the sender's order does not matter.
#[derive(Clone, Debug, Default, Hash)]
pub struct Labels(Vec<(u64, u64)>);

pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Point {
    pub(crate) fn series(&self) -> u64 {
        hash((self.origin, self.scope, &self.labels))
    }

    pub(crate) fn items(&self) -> usize {
        let buckets = if let Value::Histogram { buckets, .. } = &self.value { buckets.len() } else { 0 };
        self.labels.0.len() + buckets
    }
}

impl Value {
    /// From each bucket's upper bound and count, in rising order. Empty buckets are left out. Samples past the
    /// last finite bound are taken to lie up to twice it, so that a target at that bound can be missed.
    pub(crate) fn histogram(counts: impl IntoIterator<Item = (f64, f64)>, is_cumulative: bool) -> Self {
        let buckets = counts.into_iter().scan(0.0, |below, (bound, count)| {
            let high = if bound.is_finite() { bound } else { 2.0 * *below };
            Some(Bucket { low: std::mem::replace(below, high), high, count })
        });
        Self::Histogram { buckets: buckets.filter(|bucket| bucket.count > 0.0).collect(), is_cumulative }
    }
}

impl Labels {
    /// From names, each with the [`hash`] of its value.
    pub(crate) fn new<'a>(pairs: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let mut pairs: Vec<_> = pairs.map(|(name, value)| (hash(name), value)).collect();
        pairs.sort_unstable();
        Self(pairs)
    }

    pub(crate) fn has(&self, name: &str, value: &str) -> bool {
        self.0.binary_search(&(hash(name), hash(value))).is_ok()
    }

    /// How many labels both have. None if they differ in any of those.
    pub(crate) fn shared_with(&self, other: &Self) -> Option<usize> {
        self.0.iter().try_fold(0, |shared, (name, value)| {
            match other.0.binary_search_by_key(name, |&(name, _)| name) {
                Ok(index) => (other.0[index].1 == *value).then_some(shared + 1),
                Err(_) => Some(shared),
            }
        })
    }
}
