//! Measures the service over a stretch of ticks. Times are in targets.

use super::observation::Observation;
use crate::meter::Answers;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub answers: Answers,
    pub elapsed: f64,
    pub arrivals: f64,
    pub departed: f64,
    pub starved: f64,
    failures: f64,
    unanswered_time: f64,
    /// Of the answers' latencies, and of their squares.
    moments: (f64, f64),
    slot_time: f64,
    bound_time: f64,
    /// The sum of the squares of the answers' weights, which fading makes unequal.
    squares: f64,
}

impl Window {
    /// One in which Little's law holds exactly.
    #[cfg(test)]
    pub fn steady(concurrency: f64, answers: Answers) -> Self {
        let (elapsed, slot_time) = (answers.latency / concurrency, answers.latency);
        Self {
            answers,
            elapsed,
            slot_time,
            departed: answers.count,
            squares: answers.count,
            ..Self::default()
        }
    }

    pub fn add(&mut self, seen: &Observation) {
        self.answers += seen.answers;
        self.squares += seen.answers.count;
        self.elapsed += seen.dt;
        self.starved += f64::from(seen.starved);
        self.failures += f64::from(seen.failures);
        let (sum, squares) = seen.latencies.moments();
        self.moments = (self.moments.0 + sum, self.moments.1 + squares);
        self.unanswered_time += seen.unanswered_time;
        self.arrivals += seen.arrivals;
        self.departed += f64::from(seen.departed.saturating_sub(seen.failures));
        self.slot_time += f64::from(seen.in_flight) * seen.dt;
        self.bound_time += if seen.is_bound { seen.dt } else { 0.0 };
    }

    /// Makes what it holds count for `kept` of what it did.
    pub fn fade(&mut self, kept: f64) {
        let Self {
            answers: Answers { count, latency, normal },
            elapsed,
            arrivals,
            departed,
            starved,
            failures,
            unanswered_time,
            moments,
            slot_time,
            bound_time,
            squares,
        } = self;
        *squares *= kept * kept;
        for sum in [
            count,
            latency,
            normal,
            elapsed,
            arrivals,
            departed,
            starved,
            failures,
            unanswered_time,
            slot_time,
            bound_time,
            &mut moments.0,
            &mut moments.1,
        ] {
            *sum *= kept;
        }
    }

    pub fn latency(&self) -> f64 {
        self.answers.latency / self.answers.count
    }

    /// The latency that the same requests have when the service has room.
    pub fn normal(&self) -> f64 {
        self.answers.normal / self.answers.count
    }

    pub fn slowdown(&self) -> f64 {
        self.answers.latency / self.answers.normal
    }

    pub fn concurrency(&self) -> f64 {
        self.slot_time / self.elapsed
    }

    /// The share of its answers that count, if their `variation` is normal: all, unless instant ones crowd in.
    pub fn evenness(&self, variation: f64) -> f64 {
        let (sum, squares) = self.moments;
        (1.5 * (1.0 + variation.powi(2)) * sum * sum / (squares * self.answers.count)).min(1.0)
    }

    /// The slot time, for each departure, of requests that give no answer.
    pub fn overhead(&self) -> f64 {
        self.unanswered_time / self.departed.max(1.0)
    }

    pub fn at_concurrency(self, concurrency: f64) -> Self {
        Self { slot_time: concurrency * self.elapsed, ..self }
    }

    pub fn has_failures(&self) -> bool {
        self.failures > self.answers.count / 20.0
    }

    /// Whether most requests time out, so that their latency says only how long clients wait.
    pub fn is_failing(&self) -> bool {
        self.failures > (self.answers.count / 2.0).max(4.0)
    }

    pub fn throughput(&self) -> f64 {
        self.departed / self.elapsed
    }

    /// Whether the limit, rather than demand, set the concurrency.
    pub fn is_bound(&self) -> bool {
        self.bound_time > self.elapsed / 2.0
    }

    /// The standard error of the logarithm of its latency, given the `variation` of one answer.
    pub fn noise(&self, variation: f64) -> f64 {
        variation * self.squares.sqrt() / self.answers.count
    }
}
