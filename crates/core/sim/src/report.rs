//! What happened in a run, and the figures drawn from it.

use std::ops::Range;

use alse_shed::engine::Decider;
use alse_shed::{Reason, Status, Target};

use crate::autoscaling::POLL_EVERY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Pending,
    Served,
    Failed,
    Refused(Reason),
    TimedOut,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub clients: &'static str,
    pub shedder: usize,
    /// Earlier than `sent` for a retry.
    pub first_sent: f64,
    pub sent: f64,
    pub ended: f64,
    pub fate: Fate,
    pub would_refuse: bool,
    /// Of brownout.
    pub stage: u32,
}

impl Attempt {
    pub(crate) fn new(clients: &'static str, shedder: usize, first_sent: f64, sent: f64) -> Self {
        Self {
            clients,
            shedder,
            first_sent,
            sent,
            ended: sent,
            fate: Fate::Pending,
            would_refuse: false,
            stage: 0,
        }
    }

    pub(crate) fn end(&mut self, now: f64, fate: Fate) {
        (self.ended, self.fate) = (now, fate);
    }

    fn is_refused(&self) -> bool {
        matches!(self.fate, Fate::Refused(_))
    }
}

#[derive(Debug)]
pub struct Report {
    target: Target,
    pub attempts: Vec<Attempt>,
    /// The gate's status, four times in each target and at the end.
    pub statuses: Vec<(f64, Status)>,
    /// Replicas ready or starting, after each poll of an autoscaler.
    pub sizes: Vec<(f64, u32)>,
    /// Who chose at each step, where there is an engine.
    pub controls: Vec<Decider>,
}

impl Report {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, attempts: Vec::new(), statuses: Vec::new(), sizes: Vec::new(), controls: Vec::new() }
    }

    pub fn regime_shifts(&self) -> impl Iterator<Item = f64> {
        let pairs = self.statuses.windows(2);
        pairs.filter(|pair| pair[1].1.regime_shifts > pair[0].1.regime_shifts).map(|pair| pair[1].0)
    }

    /// The start of each second of `seconds` whose requests missed the target.
    pub fn seconds_over_target(&self, seconds: Range<f64>) -> Vec<f64> {
        let served = self
            .attempts
            .iter()
            .filter(|attempt| attempt.fate == Fate::Served && seconds.contains(&attempt.sent));
        let served: Vec<_> = served.collect();
        let is_over = |second: &&[&Attempt]| {
            let late = second
                .iter()
                .filter(|attempt| attempt.ended - attempt.sent > self.target.latency.as_secs_f64());
            late.count() as f64 > (1.0 - self.target.percentile.quantile()) * second.len() as f64
        };
        served
            .chunk_by(|a, b| a.sent.floor() == b.sent.floor())
            .filter(is_over)
            .map(|second| second[0].sent.floor())
            .collect()
    }

    /// The requests first sent in `seconds`.
    pub fn during(&self, seconds: Range<f64>) -> Span<'_> {
        Span { report: self, seconds, clients: None }
    }
}

#[derive(Clone)]
pub struct Span<'a> {
    report: &'a Report,
    seconds: Range<f64>,
    clients: Option<&'static str>,
}

impl Span<'_> {
    pub fn of(&self, clients: &'static str) -> Self {
        Self { clients: Some(clients), ..self.clone() }
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.report.attempts.iter().filter(|attempt| {
            self.seconds.contains(&attempt.first_sent)
                && self.clients.is_none_or(|name| name == attempt.clients)
        })
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.report.statuses.iter().filter(|(time, _)| self.seconds.contains(time)).map(|(_, status)| status)
    }

    pub fn sizes(&self) -> impl Iterator<Item = u32> {
        self.report.sizes.iter().filter(|(time, _)| self.seconds.contains(time)).map(|&(_, size)| size)
    }

    pub fn replica_hours(&self) -> f64 {
        f64::from(self.sizes().sum::<u32>()) * POLL_EVERY / 3_600.0
    }

    fn requests(&self) -> usize {
        self.attempts().filter(|attempt| attempt.sent == attempt.first_sent).count()
    }

    /// Requests that no attempt got served.
    pub fn lost(&self) -> usize {
        self.requests() - self.latencies().count()
    }

    pub fn served_share(&self) -> f64 {
        1.0 - self.lost() as f64 / self.requests().max(1) as f64
    }

    fn latencies(&self) -> impl Iterator<Item = f64> {
        self.attempts()
            .filter(|attempt| attempt.fate == Fate::Served)
            .map(|served| served.ended - served.first_sent)
    }

    fn good(&self) -> f64 {
        self.latencies().filter(|&latency| latency <= self.report.target.latency.as_secs_f64()).count() as f64
    }

    /// Requests served a second, however late.
    pub fn throughput(&self) -> f64 {
        self.latencies().count() as f64 / (self.seconds.end - self.seconds.start)
    }

    /// Requests served inside the target, a second.
    pub fn goodput(&self) -> f64 {
        self.goodput_within(self.report.target.latency.as_secs_f64())
    }

    /// The share of requests that were served inside the target.
    pub fn good_share(&self) -> f64 {
        self.good() / self.requests() as f64
    }

    /// The share of requests that were served within `seconds`.
    pub fn goodput_share_within(&self, seconds: f64) -> f64 {
        self.latencies().filter(|&latency| latency <= seconds).count() as f64 / self.requests() as f64
    }

    pub fn refused_share(&self) -> f64 {
        self.attempts().filter(|attempt| attempt.is_refused()).count() as f64 / self.attempts().count() as f64
    }

    /// The latency of served requests at the target's percentile, over the target.
    pub fn tail(&self) -> f64 {
        self.in_targets(self.latencies().collect(), self.report.target.percentile.quantile())
    }

    /// The same, in seconds.
    pub fn tail_seconds(&self) -> f64 {
        self.tail() * self.report.target.latency.as_secs_f64()
    }

    /// Requests served within `seconds`, a second.
    pub fn goodput_within(&self, seconds: f64) -> f64 {
        self.latencies().filter(|&latency| latency <= seconds).count() as f64
            / (self.seconds.end - self.seconds.start)
    }

    /// The p95 of the time that a refusal took, over the target. Zero if there was none.
    pub fn time_to_refuse(&self) -> f64 {
        let refused = self.attempts().filter(|attempt| attempt.is_refused());
        self.in_targets(refused.map(|attempt| attempt.ended - attempt.sent).collect(), 0.95)
    }

    pub fn mean_limit(&self) -> f64 {
        self.statuses().map(|status| f64::from(status.limit)).sum::<f64>() / self.statuses().count() as f64
    }

    fn in_targets(&self, mut seconds: Vec<f64>, quantile: f64) -> f64 {
        let Some(rank) = ((seconds.len() as f64 * quantile).ceil() as usize).checked_sub(1) else {
            return 0.0;
        };
        *seconds.select_nth_unstable_by(rank, f64::total_cmp).1 / self.report.target.latency.as_secs_f64()
    }
}
