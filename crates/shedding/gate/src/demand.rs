//! The running totals behind `/demand`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use alse_control::Histogram;
use alse_wire::demand::Amount;

#[derive(Default)]
pub(crate) struct Total {
    requests: AtomicU64,
    tokens: AtomicU64,
}

impl Total {
    pub fn add(&self, tokens: u32) {
        self.requests.fetch_add(1, Relaxed);
        if tokens > 0 {
            self.tokens.fetch_add(tokens.into(), Relaxed);
        }
    }

    pub fn read(&self) -> Amount {
        Amount { requests: self.requests.load(Relaxed), tokens: self.tokens.load(Relaxed) }
    }
}

pub(crate) struct Latencies {
    /// The gate's first target, which the buckets go by, and its present one.
    target: Duration,
    present_nanos: AtomicU64,
    counts: [AtomicU64; Histogram::BUCKETS],
}

impl Latencies {
    pub fn new(target: Duration) -> Self {
        Self {
            target,
            present_nanos: AtomicU64::new(target.as_nanos() as u64),
            counts: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    pub fn set_target(&self, target: Duration) {
        self.present_nanos.store(target.as_nanos() as u64, Relaxed);
    }

    /// One with a target of its own counts as if it had used the same share of the gate's.
    pub fn add(&self, latency: Duration, own_target: Option<Duration>) {
        let scale =
            own_target.map_or(1.0, |own| self.present_nanos.load(Relaxed) as f64 / own.as_nanos() as f64);
        self.counts[Histogram::bucket_of(scale * latency.div_duration_f64(self.target))]
            .fetch_add(1, Relaxed);
    }

    pub fn read(&self) -> Vec<(f64, u64)> {
        let middle = |bucket| f64::midpoint(Histogram::lower_edge(bucket), Histogram::lower_edge(bucket + 1));
        let counts =
            self.counts.iter().map(|count| count.load(Relaxed)).enumerate().filter(|&(_, count)| count > 0);
        counts.map(|(bucket, count)| (middle(bucket) * self.target.as_secs_f64(), count)).collect()
    }
}
