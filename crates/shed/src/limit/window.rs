//! Measures the service at one limit.

use super::Observation;

/// Sums over a stretch of ticks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub samples: f64,
    /// Samples past the target.
    pub late: f64,
    pub overloads: f64,
    pub elapsed: f64,
    latency_sum: f64,
    log_latency_sum: f64,
    slot_time: f64,
    /// How far the requests in flight rose, and where they last stood.
    growth: f64,
    in_flight: Option<u32>,
    limit_time: f64,
    reached_time: f64,
    refusing_time: f64,
}

impl Window {
    pub fn add(&mut self, seen: &Observation, limit: u32) {
        self.samples += seen.counts.latencies.len() as f64;
        self.late += seen.counts.latencies.count_from(1.0) as f64;
        self.overloads += f64::from(seen.counts.overloads);
        self.elapsed += seen.dt;
        self.latency_sum += seen.counts.latency_sum;
        self.log_latency_sum += seen.counts.latencies.log_sum();
        self.slot_time += f64::from(seen.in_flight) * seen.dt;
        let earlier = self.in_flight.replace(seen.in_flight).unwrap_or(seen.in_flight);
        self.growth += f64::from(seen.in_flight) - f64::from(earlier);
        self.limit_time += f64::from(limit) * seen.dt;
        self.reached_time += if seen.reached { seen.dt } else { 0.0 };
        self.refusing_time += if seen.overloaded { seen.dt } else { 0.0 };
    }

    /// This window together with `earlier`, which counts for at most `most` samples.
    pub fn pooled_with(&self, earlier: &Self, most: f64) -> Self {
        let weight = (most / earlier.samples).min(1.0);
        Self {
            samples: self.samples + weight * earlier.samples,
            late: self.late + weight * earlier.late,
            overloads: self.overloads + weight * earlier.overloads,
            elapsed: self.elapsed + weight * earlier.elapsed,
            latency_sum: self.latency_sum + weight * earlier.latency_sum,
            log_latency_sum: self.log_latency_sum + weight * earlier.log_latency_sum,
            slot_time: self.slot_time + weight * earlier.slot_time,
            growth: self.growth + weight * earlier.growth,
            in_flight: self.in_flight,
            limit_time: self.limit_time + weight * earlier.limit_time,
            reached_time: self.reached_time + weight * earlier.reached_time,
            refusing_time: self.refusing_time + weight * earlier.refusing_time,
        }
    }

    pub fn latency(&self) -> f64 {
        (self.latency_sum / self.samples).max(f64::MIN_POSITIVE)
    }

    /// The geometric mean. Rare slow requests hardly move it, and queueing does.
    pub fn typical_latency(&self) -> f64 {
        (self.log_latency_sum / self.samples).exp()
    }

    pub fn concurrency(&self) -> f64 {
        self.slot_time / self.elapsed
    }

    /// By Little's law, which is steadier over a short window than a count of answers. While
    /// concurrency grows, latency lags it, and the law alone would count arrivals as throughput.
    pub fn throughput(&self) -> f64 {
        let steady = self.concurrency() / self.latency();
        (steady - self.growth / self.elapsed).max(steady / 2.0)
    }

    /// Whether the limit, rather than demand, set the concurrency.
    pub fn is_bound(&self) -> bool {
        let is_nearly_full = self.slot_time > 0.75 * self.limit_time;
        self.reached_time > self.elapsed / 2.0 || (self.refusing_time > self.elapsed / 2.0 && is_nearly_full)
    }

    /// The standard error of the log of the ratio of two windows' latencies.
    pub fn noise_against(&self, other: &Self, variation: f64) -> f64 {
        variation * (1.0 / self.samples + 1.0 / other.samples).sqrt()
    }
}
