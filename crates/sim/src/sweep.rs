//! Seeded overloads drawn from a wide range of services, loads and targets.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::{Model, Phase, Scenario, Work};

/// The overload lasts this many mean service times, or long enough to serve this many requests.
const OVERLOAD_MEANS: f64 = 200.0;
const OVERLOAD_REQUESTS: f64 = 2000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Pool,
    Thrashing,
    /// One request in ten costs ten times the others.
    MixedCosts,
    /// A pool whose clients give up at twice the target and retry three times.
    Retried,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Onset {
    /// Demand jumps from 60% of capacity.
    Spike,
    /// Overloaded from the first request.
    Cold,
    /// Demand stays while three quarters of the workers go.
    CapacityDrop,
    /// Already overloaded when the workers grow fourfold.
    CapacityRise,
}

impl Service {
    pub const ALL: [Self; 4] = [Self::Pool, Self::Thrashing, Self::MixedCosts, Self::Retried];
}

impl Onset {
    pub const ALL: [Self; 4] = [Self::Spike, Self::Cold, Self::CapacityDrop, Self::CapacityRise];
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub seed: u64,
    pub service: Service,
    pub onset: Onset,
    pub mean_seconds: f64,
    /// The workers during the overload.
    pub workers: u32,
    /// Demand over capacity during the overload.
    pub load: f64,
    /// The target over the mean service time. For mixed costs, over the mean of the costly requests.
    pub target_means: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// Requests served inside the target over capacity, during the overload.
    pub goodput: f64,
    /// The p95 of served requests, and of the time to refuse, over the target.
    pub tail: f64,
    pub time_to_refuse: f64,
    /// The share refused at 60% load after the overload.
    pub refused_after: f64,
}

impl Case {
    /// 1 ms to 10 s a call, 1 to 1,000 workers, 1.1 to 20 times capacity, and targets of 2 to 20 means.
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let service = *Service::ALL.choose(&mut rng).expect("not empty");
        let onset = *Onset::ALL.choose(&mut rng).expect("not empty");
        let mut between = |low: f64, high: f64| rng.random_range(low.ln()..high.ln()).exp();
        let (mean_seconds, workers) = (between(0.001, 10.0), between(1.0, 1000.0).round() as u32);
        let load = if onset == Onset::CapacityDrop { between(1.1, 3.0) } else { between(1.1, 20.0) };
        Self { seed, service, onset, mean_seconds, workers, load, target_means: between(2.0, 20.0) }
    }

    pub fn scenario(&self) -> Scenario {
        let mean = self.mean_seconds;
        let (work, slowest) = match self.service {
            Service::MixedCosts => {
                (Work { mix: vec![(0.9, mean / 1.9), (0.1, mean / 0.19)], sigma: 0.4 }, mean / 0.19)
            }
            _ => (Work::around(mean), mean),
        };
        let target = self.target_means * slowest;
        let seconds = mean * OVERLOAD_MEANS.max(OVERLOAD_REQUESTS / f64::from(self.workers));
        let seconds = seconds.max(10.0 * target);
        let at = |share, load| Phase::at_load(share * seconds, self.workers, &work, load);
        let before = match self.onset {
            Onset::Spike => at(0.25, 0.6),
            Onset::Cold => at(0.0, 0.6),
            Onset::CapacityDrop => Phase { workers: 4 * self.workers, ..at(0.25, self.load) },
            Onset::CapacityRise => Phase { workers: self.workers.div_ceil(4), ..at(0.25, self.load) },
        };
        let phases = [before, at(1.0, self.load), at(0.25, 0.6)].map(|phase| match self.service {
            Service::Retried => phase.with(|clients| (clients.timeout, clients.retries) = (2.0 * target, 3)),
            _ => phase,
        });
        let model = if self.service == Service::Thrashing {
            Model::Thrashing { contention: 0.3 }
        } else {
            Model::Pool
        };
        Scenario { model, seed: self.seed, ..Scenario::new(target, phases) }
    }

    pub fn run(&self) -> Score {
        let scenario = self.scenario();
        let report = scenario.run();
        let [before, during, after] = [0, 1, 2].map(|phase| scenario.phases[phase].seconds);
        let end = before + during;
        let overload = report.during(before..end);
        Score {
            goodput: overload.goodput() * self.mean_seconds / f64::from(self.workers),
            tail: overload.tail(),
            time_to_refuse: overload.time_to_refuse(),
            refused_after: report.during(end + after / 2.0..end + after).refused_share(),
        }
    }
}
