//! The second loop: an autoscaler that sets the workers behind the gate.

use std::collections::VecDeque;

use alse_control::Histogram;
use alse_scale::{Scaler, Settings, Traffic};
use alse_shed::Target;
use jiff::{SignedDuration, Timestamp};

use crate::fleet::{HpaStabilizer, hpa_proposal};

pub(crate) const POLL_EVERY: f64 = 5.0;
/// The HPA decides every 15 s, and shrinks to the highest proposal of 5 minutes.
const POLLS_PER_HPA_PASS: u32 = 3;
const HPA_PASSES_REMEMBERED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Autoscaler {
    Alse,
    /// With this CPU target.
    Hpa(f64),
}

#[derive(Clone, Debug)]
pub struct Autoscaling {
    pub autoscaler: Autoscaler,
    /// The start-up time and the bounds are the fleet's too.
    pub settings: Settings,
    pub workers_each: u32,
    pub first_size: u32,
    /// When the run starts, and the demand before then.
    pub start: Timestamp,
    pub history: Vec<(Timestamp, f64)>,
}

pub(crate) struct Replicas<'a> {
    setup: &'a Autoscaling,
    target: Target,
    scaler: Scaler,
    stabiliser: HpaStabilizer,
    polls: u32,
    pub ready: u32,
    /// When each will serve.
    starting: VecDeque<f64>,
    /// Since the last poll.
    traffic: Traffic,
    latencies: Histogram,
    /// Summed over the polls of an HPA pass.
    cpu: f64,
}

impl<'a> Replicas<'a> {
    pub fn new(setup: &'a Autoscaling, target: Target) -> Self {
        let mut scaler = Scaler::new(setup.settings.clone());
        scaler.planner.backfill(&setup.history);
        let (polls, starting, traffic, latencies, cpu) = Default::default();
        let (stabiliser, ready) = (HpaStabilizer::over(HPA_PASSES_REMEMBERED), setup.first_size);
        Self { setup, target, scaler, stabiliser, polls, ready, starting, traffic, latencies, cpu }
    }

    pub fn size(&self) -> u32 {
        self.ready + self.starting.len() as u32
    }

    pub fn workers(&self) -> u32 {
        self.ready * self.setup.workers_each
    }

    pub fn count(&mut self, is_admitted: bool, is_marked_retry: bool) {
        let [served, refused] = [is_admitted, !is_admitted].map(|counts| f64::from(counts) / POLL_EVERY);
        self.traffic.add(served, refused, !is_marked_retry);
    }

    pub fn time(&mut self, seconds: f64) {
        self.latencies.record(seconds / self.target.latency.as_secs_f64());
    }

    /// `work` is the worker-seconds used since the last poll.
    pub fn poll(&mut self, now: f64, work: f64) {
        self.polls += 1;
        self.cpu += work / POLL_EVERY / f64::from(self.workers());
        while self.starting.pop_front_if(|at| *at <= now).is_some() {
            self.ready += 1;
        }
        let wanted = match self.setup.autoscaler {
            Autoscaler::Alse => self.ask_alse(now),
            Autoscaler::Hpa(target) => self.ask_hpa(target),
        };
        let Settings { min, max, startup, .. } = self.setup.settings;
        let wanted = wanted.unwrap_or(self.size()).clamp(min, max);
        self.ready = self.ready.min(wanted);
        self.starting.resize((wanted - self.ready) as usize, now + startup.as_secs_f64());
    }

    fn ask_alse(&mut self, now: f64) -> Option<u32> {
        let tail = std::mem::take(&mut self.latencies).quantile(self.target.percentile.quantile());
        let latency = tail.map(|tail| tail * self.target.latency.as_secs_f64());
        let time = self.setup.start + SignedDuration::from_secs_f64(now);
        let mut sample = std::mem::take(&mut self.traffic).sample(time, latency);
        (sample.ready, sample.starting) = (Some(self.ready), Some(self.starting.len() as u32));
        self.scaler.poll(&sample).map(|decision| decision.replicas)
    }

    fn ask_hpa(&mut self, target: f64) -> Option<u32> {
        self.polls.is_multiple_of(POLLS_PER_HPA_PASS).then(|| {
            let (size, cpu) = (self.size(), std::mem::take(&mut self.cpu) / f64::from(POLLS_PER_HPA_PASS));
            let proposal = hpa_proposal(self.ready, size - self.ready, cpu, target);
            self.stabiliser.next(size, proposal).min((2 * size).max(size + 4))
        })
    }
}
