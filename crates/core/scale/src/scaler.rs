//! Runs the planner live, from polls that come more often than its steps.
//!
//! Any poll may grow the fleet, so that a surge is answered in seconds. The planner learns, forecasts and
//! shrinks once a step, from the polls since the fleet last changed.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::bounds::scheduled;
use crate::sample::{known, since};
use crate::{Decision, Doubt, Planner, Reason, Sample, Settings};

#[derive(Debug)]
pub struct Scaler {
    pub planner: Planner,
    /// Ready counts over the settling time, and one from before it.
    ready: VecDeque<(Timestamp, u32)>,
    polls: Vec<Sample>,
    step: Option<i64>,
    decision: Option<Decision>,
    idle_since: Option<Timestamp>,
}

impl Scaler {
    pub fn new(settings: Settings) -> Self {
        let (ready, polls, step, decision, idle_since) = Default::default();
        Self { planner: Planner::new(settings), ready, polls, step, decision, idle_since }
    }

    pub fn settings(&self) -> &Settings {
        &self.planner.settings
    }

    /// None until the fleet's size is known, since any number could be an order to shrink it.
    pub fn poll(&mut self, sample: &Sample) -> Option<Decision> {
        let is_asleep = self.follow_idleness(sample);
        let mut sample = self.settled(*sample);
        if is_asleep {
            // Zero demand is worth remembering, but says nothing with no replica to have seen it.
            (sample.ready, sample.starting) = (Some(self.settings().min), Some(0));
        }
        let fleet = |poll: &Sample| (poll.ready, poll.is_warming);
        if self.polls.last().is_some_and(|last| fleet(last) != fleet(&sample)) {
            self.polls.clear();
        }
        self.polls.push(sample);

        let step = sample.time.as_second().div_euclid(self.settings().step.as_secs() as i64);
        let mut decision = self.planner.react(&sample);
        if self.step.replace(step) != Some(step) || (self.decision.is_none() && sample.ready.is_some()) {
            let planned = self.planner.decide(&mean(&std::mem::take(&mut self.polls)));
            decision = decision.filter(|reaction| reaction.replicas == planned.replicas).or(Some(planned));
        }
        if self.decision.is_some() || sample.ready.is_some() {
            self.decision = decision.or(self.decision);
        }
        if is_asleep { Some(Decision { replicas: 0, reason: Reason::Asleep }) } else { self.decision }
    }

    /// Plans on from `size`, because somebody else set it or the last decision could not be carried out.
    pub fn follow(&mut self, size: u32) {
        self.planner.follow(size);
        if let Some(decision) = &mut self.decision {
            decision.replicas = size;
        }
    }

    /// Whether the fleet should be at zero.
    fn follow_idleness(&mut self, sample: &Sample) -> bool {
        let Some(sleep_after) = self.settings().sleep_after else { return false };
        let is_over =
            |idle: Option<Timestamp>| idle.is_some_and(|idle| since(sample.time, idle) >= sleep_after);
        let is_idle = sample.offered == Some(0.0)
            && !sample.has_streams
            && !sample.is_partial
            && self.planner.doubt() != Some(Doubt::LowDemand)
            && scheduled(self.settings(), sample.time).is_none();
        if !is_idle && is_over(self.idle_since) {
            self.planner.restart();
            self.decision = None;
        }
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(sample.time));
        is_over(self.idle_since) && sample.ready.is_some()
    }

    /// Counts replicas as starting until they have been ready for the settling time.
    fn settled(&mut self, sample: Sample) -> Sample {
        let Some(ready) = sample.ready else { return sample };
        self.ready.push_back((sample.time, ready));
        while self.ready.get(1).is_some_and(|&(time, _)| since(sample.time, time) >= self.settings().settle) {
            self.ready.pop_front();
        }
        let counts = self.ready.iter().map(|&(_, ready)| ready);
        let settled = counts.filter(|&count| count > 0).fold(ready, u32::min);
        let starting = sample.size().map(|size| size - settled);
        Sample { ready: Some(settled), starting, is_warming: settled < ready, ..sample }
    }
}

/// The last poll's time and fleet, with the mean of each measurement.
fn mean(polls: &[Sample]) -> Sample {
    let of = |measurement: fn(&Sample) -> Option<f64>| {
        let values = || polls.iter().filter_map(|poll| known(measurement(poll)));
        values().next().map(|_| values().sum::<f64>() / values().count() as f64)
    };
    Sample {
        offered: of(|poll| poll.offered),
        shed: of(|poll| poll.shed),
        capacity: of(|poll| poll.capacity),
        latency: of(|poll| poll.latency),
        cpu: of(|poll| poll.cpu),
        is_partial: polls.iter().any(|poll| poll.is_partial),
        is_degraded: polls.iter().any(|poll| poll.is_degraded),
        ..polls[polls.len() - 1]
    }
}
