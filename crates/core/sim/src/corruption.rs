//! Wrong measurements, as metrics pipelines produce them, and what they cost the planner.

use std::ops::Range;

use alse_scale::{Planner, Sample};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::fleet::{Demand, Fleet, Run};

const FACTORS: [f64; 7] = [0.0, 0.1, 0.5, 1.5, 2.0, 10.0, 1_000.0];
const SHARE_OF_SAMPLES: f64 = 0.005;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    /// With the part of it that is refused.
    Demand,
    Refused,
    Latency,
    Cpu,
    Ready,
    /// Everything that is a sum over replicas, as when series are doubled or a shard is missing.
    Sums,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    Times(f64),
    Stuck,
    Missing,
}

#[derive(Clone, Debug)]
pub enum When {
    During(Range<usize>),
    /// In one sample of 200, drawn from this seed.
    NowAndThen(u64),
}

#[derive(Clone, Debug)]
pub struct Corruption {
    /// Each wrong sample has one of these.
    pub faults: Vec<(Signal, Error)>,
    pub when: When,
}

impl Corruption {
    pub const NONE: Self = Self { faults: Vec::new(), when: When::During(0..0) };

    pub fn all_faults() -> Vec<(Signal, Error)> {
        use Signal::{Cpu, Demand, Latency, Ready, Refused, Sums};
        let errors = FACTORS.map(Error::Times).into_iter().chain([Error::Stuck, Error::Missing]);
        errors
            .flat_map(|error| [Demand, Refused, Latency, Cpu, Ready, Sums].map(|signal| (signal, error)))
            .collect()
    }

    /// Without `has_cpu` the planner is never told of CPU, as behind gates.
    pub fn run(&self, fleet: &Fleet, demand: &Demand, has_cpu: bool) -> Run {
        let seed = if let When::NowAndThen(seed) = self.when { seed } else { 0 };
        let (mut planner, mut rng) = (Planner::new(fleet.settings.clone()), SmallRng::seed_from_u64(seed));
        let mut last_true = Sample::default();
        fleet.run(demand, |minute, sample| {
            let mut sample = Sample { cpu: sample.cpu.filter(|_| has_cpu), ..*sample };
            let is_wrong = match &self.when {
                When::During(minutes) => minutes.contains(&minute),
                When::NowAndThen(_) => rng.random_bool(SHARE_OF_SAMPLES),
            };
            match is_wrong.then(|| self.faults.choose(&mut rng)).flatten() {
                Some(&(signal, error)) => corrupt(&mut sample, &last_true, signal, error),
                None => last_true = sample,
            }
            planner.decide(&sample).replicas
        })
    }
}

fn corrupt(sample: &mut Sample, last_true: &Sample, signal: Signal, error: Error) {
    let wrong = |value: Option<f64>, last: Option<f64>| match error {
        Error::Times(factor) => value.map(|value| factor * value),
        Error::Stuck => last,
        Error::Missing => None,
    };
    match signal {
        Signal::Demand => {
            (sample.offered, sample.shed) =
                (wrong(sample.offered, last_true.offered), wrong(sample.shed, last_true.shed));
        }
        // It is nearly always zero, so the factor is of a hundredth of the demand.
        Signal::Refused => sample.shed = wrong(sample.offered.map(|offered| offered / 100.0), last_true.shed),
        Signal::Latency => sample.latency = wrong(sample.latency, last_true.latency),
        Signal::Cpu => sample.cpu = wrong(sample.cpu, last_true.cpu),
        Signal::Ready => {
            sample.ready =
                wrong(sample.ready.map(f64::from), last_true.ready.map(f64::from)).map(|ready| ready as u32);
        }
        Signal::Sums => {
            [Signal::Demand, Signal::Ready]
                .into_iter()
                .for_each(|signal| corrupt(sample, last_true, signal, error));
        }
    }
}
