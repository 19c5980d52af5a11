//! Lock-free counts of what happened since the last tick.

use std::array;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use alse_control::Histogram;

use crate::Outcome;
use crate::endpoints::Entry;
use crate::sharded::Sharded;

/// An error is instant if it took less than this share of a usual call, and of the target.
const INSTANT_OF_USUAL: f64 = 0.25;
const INSTANT_OF_TARGET: f64 = 0.05;

/// One tick's worth. Times here, and in the loops that read it, are in multiples of the latency target.
#[derive(Debug)]
pub(crate) struct Counts {
    /// Of the requests that the service did work for. One whose route has its own target is measured by that.
    pub latencies: Histogram,
    /// Late answers to stragglers, which are no evidence of overload.
    pub straggled: Histogram,
    /// Late failures and late cancels of requests that still held a slot.
    pub failures: u32,
    /// Slots given back after real use, sampled or not.
    pub departed: u32,
    /// All slots given back, and how long they were held in all.
    pub released: u32,
    pub held: f64,
    /// The part of that which gave no sample.
    pub unsampled_time: f64,
}

/// Sums over some answers: their latencies, and the normal latencies of their endpoints.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answers {
    pub count: f64,
    pub latency: f64,
    pub normal: f64,
}

impl AddAssign for Answers {
    fn add_assign(&mut self, more: Self) {
        self.count += more.count;
        self.latency += more.latency;
        self.normal += more.normal;
    }
}

/// A request gives a latency sample or counts as one of the others.
#[derive(Debug)]
pub(crate) struct Meter {
    target_nanos: AtomicU64,
    samples: Sharded<Samples>,
    failures: AtomicU32,
    straggled: Box<Samples>,
    /// Answers that came in time, though their requests had given up their slots.
    slotless: AtomicU32,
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
    /// The time for which they held slots. It is zero only if there are none.
    nanos: AtomicU64,
}

impl Default for Samples {
    fn default() -> Self {
        Self { latencies: array::from_fn(|_| AtomicU32::new(0)), nanos: AtomicU64::new(0) }
    }
}

impl Samples {
    fn record(&self, latency: f64, slot_nanos: u64) {
        self.latencies[Histogram::bucket_of(latency)].fetch_add(1, Relaxed);
        self.nanos.fetch_add(slot_nanos.max(1), Relaxed);
    }

    /// Empties them all. Returns their latencies, and their slot time in nanoseconds.
    fn drain<'a>(all: impl IntoIterator<Item = &'a Self>) -> (Histogram, u64) {
        let (mut counts, mut nanos) = ([0; Histogram::BUCKETS], 0);
        for samples in all.into_iter().filter(|samples| samples.nanos.load(Relaxed) > 0) {
            nanos += samples.nanos.swap(0, Relaxed);
            counts.iter_mut().zip(&samples.latencies).for_each(|(sum, count)| *sum += take(count));
        }
        (Histogram::from_counts(counts), nanos)
    }
}

/// Most counts are zero, and a load is far cheaper than a swap.
fn take(count: &AtomicU32) -> u32 {
    if count.load(Relaxed) == 0 { 0 } else { count.swap(0, Relaxed) }
}

impl Meter {
    pub fn new(target: Duration) -> Self {
        Self {
            target_nanos: AtomicU64::new(target.as_nanos() as u64),
            samples: Sharded::default(),
            failures: AtomicU32::new(0),
            straggled: Box::default(),
            slotless: AtomicU32::new(0),
            unsampled: AtomicU32::new(0),
            instant: AtomicU32::new(0),
            unsampled_nanos: AtomicU64::new(0),
            usual_nanos: AtomicU64::new(0),
            hold_nanos: AtomicU64::new(0),
        }
    }

    pub fn record(
        &self,
        held: Duration,
        route_target: Option<Duration>,
        outcome: Outcome,
        endpoint: &Entry,
        had_slot: bool,
    ) {
        let nanos = held.as_nanos() as u64;
        let latency =
            nanos as f64 / route_target.map_or(self.target_nanos(), |target| target.as_nanos() as f64);
        let unsampled = match outcome {
            Outcome::Success => None,
            _ if self.is_instant(nanos) => Some(&self.instant),
            Outcome::Overload | Outcome::Cancelled if latency >= 1.0 => {
                self.failures.fetch_add(had_slot.into(), Relaxed);
                None
            }
            Outcome::Error | Outcome::Overload => None,
            Outcome::Cancelled | Outcome::Ignore => Some(&self.unsampled),
        };
        match unsampled {
            Some(count) if had_slot => {
                count.fetch_add(1, Relaxed);
                self.unsampled_nanos.fetch_add(nanos, Relaxed);
            }
            Some(_) => {}
            None if had_slot => {
                endpoint.record(latency);
                self.samples.own().record(latency, nanos);
            }
            None if latency < 1.0 => {
                endpoint.record(latency);
                self.samples.own().record(latency, 0);
                self.slotless.fetch_add(1, Relaxed);
            }
            None => self.straggled.record(latency, 0),
        }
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

    pub fn set_means(&self, latency: f64, hold: Option<f64>) {
        let nanos = |targets: Option<f64>| (targets.unwrap_or(0.0) * self.target_nanos()) as u64;
        self.usual_nanos.store(nanos(Some(latency)), Relaxed);
        self.hold_nanos.store(nanos(hold), Relaxed);
    }

    pub fn drain(&self) -> Counts {
        let (latencies, nanos) = Samples::drain(self.samples.all());
        let departed = (latencies.len() as u32).saturating_sub(take(&self.slotless)) + take(&self.unsampled);
        let unsampled_time = self.unsampled_nanos.swap(0, Relaxed) as f64 / self.target_nanos();
        Counts {
            latencies,
            straggled: Samples::drain([&*self.straggled]).0,
            failures: take(&self.failures),
            departed,
            released: departed + take(&self.instant),
            held: nanos as f64 / self.target_nanos() + unsampled_time,
            unsampled_time,
        }
    }
}

/// A mean that forgets by count rather than by time, so that it is as steady at any request rate.
#[derive(Clone, Debug)]
pub(crate) struct RecentMean {
    checkpoint: f64,
    sum: f64,
    count: f64,
}

impl RecentMean {
    pub fn over(samples: f64) -> Self {
        Self { checkpoint: samples, sum: 0.0, count: 0.0 }
    }

    pub fn add(&mut self, sum: f64, count: f64) {
        let kept = if count > 0.0 { (-count / self.checkpoint).exp() } else { 1.0 };
        self.sum = self.sum * kept + sum;
        self.count = self.count * kept + count.max(0.0);
    }

    pub fn clear(&mut self) {
        *self = Self::over(self.checkpoint);
    }

    pub fn scale(&mut self, factor: f64) {
        self.sum *= factor;
    }

    pub fn value(&self) -> Option<f64> {
        (self.sum > 0.0 && self.count > 0.0).then(|| self.sum / self.count)
    }
}
