//! Lock-free counts of what happened since the last tick.

use std::array;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use alse_control::Histogram;

use crate::Outcome;
use crate::lanes::Lanes;

/// An error is instant if it took less than this share of a usual call, and of the target.
const INSTANT_OF_USUAL: f64 = 0.25;
const INSTANT_OF_TARGET: f64 = 0.05;

/// One tick's worth. Times here, and in the loops that read it, are in multiples of the latency target.
#[derive(Debug)]
pub(crate) struct Counts {
    /// Of the requests that the service did work for. One whose route has its own target is measured by that.
    pub latencies: Histogram,
    pub latency_sum: f64,
    /// Late failures and late cancels.
    pub overloads: u32,
    /// Slots given back after real use, sampled or not.
    pub departed: u32,
    /// All slots given back, and how long they were held in all.
    pub released: u32,
    pub held: f64,
}

/// A request gives a latency sample or counts as one of the others.
#[derive(Debug)]
pub(crate) struct Meter {
    target_nanos: AtomicU64,
    samples: Lanes<Samples>,
    overloads: AtomicU32,
    unsampled: AtomicU32,
    instant: AtomicU32,
    unsampled_nanos: AtomicU64,
    /// The mean latency, and the mean time for which a slot is held, as of the last tick.
    usual_nanos: AtomicU64,
    hold_nanos: AtomicU64,
}

#[derive(Debug)]
struct Samples {
    latencies: [AtomicU32; Histogram::BUCKETS],
    /// Their sum. It is zero only if there are none.
    nanos: AtomicU64,
}

impl Default for Samples {
    fn default() -> Self {
        Self { latencies: array::from_fn(|_| AtomicU32::new(0)), nanos: AtomicU64::new(0) }
    }
}

impl Meter {
    pub fn new(target: Duration) -> Self {
        Self {
            target_nanos: AtomicU64::new(target.as_nanos() as u64),
            samples: Lanes::default(),
            overloads: AtomicU32::new(0),
            unsampled: AtomicU32::new(0),
            instant: AtomicU32::new(0),
            unsampled_nanos: AtomicU64::new(0),
            usual_nanos: AtomicU64::new(0),
            hold_nanos: AtomicU64::new(0),
        }
    }

    pub fn record(&self, held: Duration, route_target: Option<Duration>, outcome: Outcome) {
        let nanos = held.as_nanos() as u64;
        let latency =
            nanos as f64 / route_target.map_or(self.target_nanos(), |target| target.as_nanos() as f64);
        let unsampled = match outcome {
            Outcome::Success => None,
            _ if self.is_instant(nanos) => Some(&self.instant),
            Outcome::Overload | Outcome::Cancelled if latency >= 1.0 => {
                self.overloads.fetch_add(1, Relaxed);
                None
            }
            Outcome::Error | Outcome::Overload => None,
            Outcome::Cancelled | Outcome::Ignore => Some(&self.unsampled),
        };
        let samples = self.samples.own();
        let (count, sum) = match unsampled {
            Some(count) => (count, &self.unsampled_nanos),
            None => (&samples.latencies[Histogram::bucket_of(latency)], &samples.nanos),
        };
        count.fetch_add(1, Relaxed);
        sum.fetch_add(nanos.max(1), Relaxed);
    }

    fn is_instant(&self, nanos: u64) -> bool {
        let of_target = INSTANT_OF_TARGET * self.target_nanos();
        match self.usual_nanos.load(Relaxed) {
            0 => (nanos as f64) < of_target,
            usual => (nanos as f64) < of_target.min(INSTANT_OF_USUAL * usual as f64),
        }
    }

    /// `held` over the mean time for which a slot is held, if that is known.
    pub fn relative(&self, held: Duration) -> Option<f32> {
        let hold = self.hold_nanos.load(Relaxed);
        (hold > 0).then(|| held.as_nanos() as u64 as f32 / hold as f32)
    }

    pub fn set_target(&self, target: Duration) {
        self.target_nanos.store(target.as_nanos() as u64, Relaxed);
    }

    fn target_nanos(&self) -> f64 {
        self.target_nanos.load(Relaxed) as f64
    }

    /// The mean latency, or zero before any is known.
    pub fn usual(&self) -> Duration {
        Duration::from_nanos(self.usual_nanos.load(Relaxed))
    }

    pub fn set_means(&self, latency: Option<f64>, hold: Option<f64>) {
        let nanos = |targets: Option<f64>| (targets.unwrap_or(0.0) * self.target_nanos()) as u64;
        self.usual_nanos.store(nanos(latency), Relaxed);
        self.hold_nanos.store(nanos(hold), Relaxed);
    }

    pub fn drain(&self) -> Counts {
        // Most buckets are empty, and a load is far cheaper than a swap.
        let take = |count: &AtomicU32| if count.load(Relaxed) == 0 { 0 } else { count.swap(0, Relaxed) };
        let take_time = |nanos: &AtomicU64| nanos.swap(0, Relaxed) as f64 / self.target_nanos();
        let (mut counts, mut latency_sum) = ([0; Histogram::BUCKETS], 0.0);
        for samples in self.samples.all().filter(|samples| samples.nanos.load(Relaxed) > 0) {
            latency_sum += take_time(&samples.nanos);
            counts.iter_mut().zip(&samples.latencies).for_each(|(sum, count)| *sum += take(count));
        }
        let latencies = Histogram::from_counts(counts);
        let departed = latencies.len() as u32 + take(&self.unsampled);
        Counts {
            latencies,
            latency_sum,
            overloads: take(&self.overloads),
            departed,
            released: departed + take(&self.instant),
            held: latency_sum + take_time(&self.unsampled_nanos),
        }
    }
}

/// A mean that forgets by count rather than by time, so that it is as steady at any request rate.
#[derive(Clone, Debug)]
pub(crate) struct RecentMean {
    memory: f64,
    sum: f64,
    count: f64,
}

impl RecentMean {
    pub fn over(samples: f64) -> Self {
        Self { memory: samples, sum: 0.0, count: 0.0 }
    }

    pub fn add(&mut self, sum: f64, count: f64) {
        if count > 0.0 {
            let kept = (-count / self.memory).exp();
            self.sum = self.sum * kept + sum;
            self.count = self.count * kept + count;
        }
    }

    pub fn scale(&mut self, factor: f64) {
        self.sum *= factor;
    }

    pub fn value(&self) -> Option<f64> {
        (self.sum > 0.0).then(|| self.sum / self.count)
    }
}
