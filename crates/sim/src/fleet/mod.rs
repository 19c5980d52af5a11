//! A modelled fleet under any autoscaler, a minute at a time.

mod close_up;
mod model;
mod replay;
mod rules;
mod sample;

use std::collections::VecDeque;

use alse_scale::{Planner, Sample, Settings};
use jiff::{SignedDuration, Timestamp};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::StandardNormal;

pub use self::close_up::{CloseUp, Outcome};
pub use self::model::Replica;
pub use self::replay::{Replay, Row};
pub(crate) use self::rules::Stabiliser;
pub use self::rules::{Rule, hpa_proposal};
pub use self::sample::sample_demand;

/// Requests a second in each minute from `start`. A gap is None.
#[derive(Clone, Debug)]
pub struct Demand {
    pub start: Timestamp,
    pub minutes: Vec<Option<f64>>,
}

impl Demand {
    pub fn time(&self, minute: usize) -> Timestamp {
        self.start + SignedDuration::from_mins(minute as i64)
    }
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub replica: Replica,
    /// The target, the start-up time and the bounds are the fleet's too.
    pub settings: Settings,
    /// A shedder refuses whatever would miss the target.
    pub sheds: bool,
    /// How often a refused client tries again, unmarked.
    pub retries: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Replicas paid for in each minute, ready or starting.
    pub paid: Vec<u32>,
    /// Whether each minute met QoS. None in a gap.
    pub met: Vec<Option<bool>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub qos: f64,
    pub replica_hours: f64,
    pub changes_an_hour: f64,
}

impl Run {
    /// Over the minutes from `first` on, gaps aside.
    pub fn score(&self, first: usize) -> Score {
        let (mut minutes, mut met, mut paid, mut changes) = (0.0, 0.0, 0.0, 0.0);
        for minute in first..self.met.len() {
            if let Some(was_met) = self.met[minute] {
                (minutes, met, paid) =
                    (minutes + 1.0, met + f64::from(was_met), paid + f64::from(self.paid[minute]));
                changes += f64::from(self.paid[minute] != self.paid[minute.saturating_sub(1)]);
            }
        }
        Score { qos: met / minutes, replica_hours: paid / 60.0, changes_an_hour: changes / minutes * 60.0 }
    }
}

impl Fleet {
    /// With no shedder.
    pub fn new(replica: Replica, settings: Settings) -> Self {
        Self { replica, settings, sheds: false, retries: 0 }
    }

    pub fn run_alse(&self, demand: &Demand) -> Run {
        let mut planner = Planner::new(self.settings.clone());
        self.run(demand, |_, sample| planner.decide(sample).replicas)
    }

    /// `decide` gets each minute's number and sample, and may alter the fleet's size from the next minute.
    pub fn run(&self, demand: &Demand, mut decide: impl FnMut(usize, &Sample) -> u32) -> Run {
        let Settings { min, max, startup, .. } = self.settings;
        let mut rng = SmallRng::seed_from_u64(0);
        let mut noise = |size: f64| (1.0 + size * rng.sample::<f64, _>(StandardNormal)).max(0.5);
        let first = demand.minutes.iter().flatten().next().unwrap_or(&0.0);
        let mut ready = ((1.5 * first / self.replica.capacity).ceil() as u32).clamp(min, max);
        // The minute at which each starting replica will serve.
        let mut starting: VecDeque<usize> = VecDeque::new();
        let mut run = Run::default();
        for (minute, &offered) in demand.minutes.iter().enumerate() {
            while starting.pop_front_if(|at| *at <= minute).is_some() {
                ready += 1;
            }
            let safe = f64::from(ready) * self.replica.capacity;
            let shed =
                offered.map(|offered| if self.sheds || ready == 0 { (offered - safe).max(0.0) } else { 0.0 });
            let load = offered.zip(shed).map(|(offered, shed)| (offered - shed) / f64::from(ready.max(1)));
            let latency = load.map(|load| self.replica.latency(load) * noise(Replica::LATENCY_NOISE));
            run.met.push(latency.map(|latency| latency <= 1.0 && shed == Some(0.0)));
            run.paid.push(ready + starting.len() as u32);

            let retried =
                offered.zip(shed).map_or(0.0, |(offered, shed)| retried(offered, shed, self.retries));
            let sample = Sample {
                time: demand.time(minute + 1),
                ready: Some(ready),
                starting: Some(starting.len() as u32),
                offered: offered.map(|offered| offered + retried),
                shed: shed.map(|shed| shed + retried),
                latency: latency
                    .zip(self.settings.objective.latency())
                    .map(|(latency, target)| latency * target.as_secs_f64()),
                cpu: load.map(|load| self.replica.utilisation(load).min(1.0)),
                ..Sample::default()
            };
            let wanted = decide(minute, &sample).clamp(min, max);
            ready = ready.min(wanted);
            starting.resize((wanted - ready) as usize, minute + 1 + startup.as_secs().div_ceil(60) as usize);
        }
        run
    }
}

/// The retries a second, when `shed` of `offered` requests fail their first attempt and all `retries` after it.
fn retried(offered: f64, shed: f64, retries: u32) -> f64 {
    let refused = (shed / offered.max(f64::MIN_POSITIVE)).powf(1.0 / f64::from(retries + 1));
    (1..=retries).map(|attempt| offered * refused.powf(attempt.into())).sum()
}
