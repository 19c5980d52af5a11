//! Seeded services of many kinds, each run once with room to spare and once in overload.

use std::ops::Range;

use alse_shed::Settings;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::{Clients, Model, Phase, Report, Scenario, Slowdown, Work};

const ALWAYS: Range<f64> = 0.0..f64::INFINITY;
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

/// What makes a real service untidy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Up to 5% more requests wait 10 to 50 targets on a dead dependency, and take no worker.
    Hangs,
    /// The service stops for up to a tenth of the time, and for up to three targets at once.
    Pauses,
    /// Up to 50 requests arrive together, and no more than there are workers.
    Clumps,
    /// Service times are lognormal with a sigma of up to 1.2, and the target grows with their p95.
    HeavyTail,
    /// Up to as many requests again are answered at once, and take no worker.
    CacheHits,
    /// Up to 15% more requests take two to ten targets by nature. They wait, and then do ordinary work.
    SlowEndpoint,
    /// Two to eight gates, and no more than there are workers.
    SeveralGates,
}

impl Quirk {
    pub const ALL: [Self; 7] = [
        Self::Hangs,
        Self::Pauses,
        Self::Clumps,
        Self::HeavyTail,
        Self::CacheHits,
        Self::SlowEndpoint,
        Self::SeveralGates,
    ];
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
    /// How strong each of [`Quirk::ALL`] is, from 0 to 1.
    pub quirks: [Option<f64>; 7],
    /// Whether hangs, cache hits and slow requests have paths of their own.
    pub has_paths: bool,
    /// Demand over capacity in the run with room to spare.
    pub calm_load: f64,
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
        let (target_means, calm_load) = (between(2.0, 20.0), rng.random_range(0.1..0.7));
        // A quarter are tidy, half have one quirk, and the rest a mix.
        let (kind, only) = (rng.random_range(0..4), rng.random_range(0..Quirk::ALL.len()));
        let quirks = std::array::from_fn(|index| {
            let (is_mixed_in, strength) = (rng.random_bool(0.35), rng.random_range(0.1..1.0));
            (kind > 0 && index == only || kind == 3 && is_mixed_in).then_some(strength)
        });
        let has_paths = rng.random();
        Self { seed, service, onset, mean_seconds, workers, load, target_means, quirks, has_paths, calm_load }
    }

    pub fn quirk(&self, quirk: Quirk) -> Option<f64> {
        self.quirks[quirk as usize]
    }

    pub fn is_tidy(&self) -> bool {
        self.quirks.iter().all(Option::is_none)
    }

    fn work(&self) -> Work {
        let mean = self.mean_seconds;
        let mix = match self.service {
            Service::MixedCosts => vec![(0.9, mean / 1.9), (0.1, mean / 0.19)],
            _ => vec![(1.0, mean)],
        };
        Work { mix, sigma: 0.4 + 0.8 * self.quirk(Quirk::HeavyTail).unwrap_or(0.0) }
    }

    fn target(&self) -> f64 {
        let (work, p95) = (self.work(), |sigma: f64| (sigma * (1.645 - sigma / 2.0)).exp());
        self.target_means * work.mix[work.mix.len() - 1].1 * p95(work.sigma) / p95(0.4)
    }

    fn seconds(&self) -> f64 {
        let means = OVERLOAD_MEANS.max(OVERLOAD_REQUESTS / f64::from(self.workers));
        (self.mean_seconds * means).max(10.0 * self.target())
    }

    /// Room to spare throughout. A third of the way in, demand rises from a fifth of its later rate.
    pub fn calm(&self) -> Scenario {
        let at = |share, load| Phase::at_load(share * self.seconds(), self.workers, &self.work(), load);
        let first = if self.onset == Onset::Cold { self.calm_load } else { self.calm_load / 5.0 };
        self.with_quirks([at(0.5, first), at(1.0, self.calm_load)].into())
    }

    pub fn overload(&self) -> Scenario {
        let at = |share, load| Phase::at_load(share * self.seconds(), self.workers, &self.work(), load);
        let before = match self.onset {
            Onset::Spike => at(0.25, 0.6),
            Onset::Cold => at(0.0, 0.6),
            Onset::CapacityDrop => Phase { workers: 4 * self.workers, ..at(0.25, self.load) },
            Onset::CapacityRise => Phase { workers: self.workers.div_ceil(4), ..at(0.25, self.load) },
        };
        self.with_quirks([before, at(1.0, self.load), at(0.25, 0.6)].into())
    }

    fn with_quirks(&self, phases: Vec<Phase>) -> Scenario {
        let (target, workers) = (self.target(), f64::from(self.workers));
        let up_to = |quirk, most: f64| {
            self.quirk(quirk).map_or(1.0, |strength| (most * strength).max(2.0).min(workers))
        };
        let untidy = |phase: Phase| {
            let mut phase = phase.with(|clients| {
                clients.burst = up_to(Quirk::Clumps, 50.0) as u32;
                if self.service == Service::Retried {
                    (clients.timeout, clients.retries) = (2.0 * target, 3);
                }
            });
            let rate = phase.clients[0].rate;
            for quirk in Quirk::ALL {
                let Some(strength) = self.quirk(quirk) else { continue };
                let waiting = |name, share: f64, wait| {
                    Clients::waiting(name, share * strength * rate, Work::around(wait))
                };
                let clients = match quirk {
                    Quirk::Hangs => waiting("hangs", 0.05, (10.0 + 40.0 * strength) * target),
                    Quirk::CacheHits => waiting("hits", 1.0, self.mean_seconds / 50.0),
                    Quirk::SlowEndpoint => Clients {
                        work: self.work(),
                        ..waiting("slow", 0.15, (10.0 - 8.0 * strength) * target)
                    },
                    _ => continue,
                };
                phase = phase
                    .and(Clients { endpoint: if self.has_paths { quirk as u64 + 1 } else { 0 }, ..clients });
            }
            phase.with(|clients| clients.tenants = 0)
        };
        let pauses = self.quirk(Quirk::Pauses).into_iter().flat_map(|strength| {
            let (lasts, every) = (3.0 * strength.powi(2) * target, 30.0 * strength * target);
            (0..)
                .map(move |count| (f64::from(count) + 0.5) * every)
                .take_while(|&at| at < 1.5 * self.seconds())
                .map(move |at| at..at + lasts)
        });
        let model = if self.service == Service::Thrashing {
            Model::Thrashing { contention: 0.3 }
        } else {
            Model::Pool
        };
        Scenario {
            model,
            slowdowns: pauses.map(Slowdown::pause).collect(),
            gates: up_to(Quirk::SeveralGates, 8.0) as usize,
            seed: self.seed,
            ..Scenario::new(target, phases.into_iter().map(untidy).collect::<Vec<_>>())
        }
    }

    /// The share of requests that are refused in `scenario`, which is its calm one. None if the service turns out
    /// to have no room to spare: with no gate, thrashing or retries would keep over a tenth of requests from being served.
    pub fn harm(&self, scenario: &Scenario) -> Option<f64> {
        let harm = scenario.run().during(ALWAYS).refused_share();
        let has_room =
            || self.ungated().during(ALWAYS).of("all").goodput_share_within(5.0 * self.target()) > 0.9;
        (harm == 0.0 || has_room()).then_some(harm)
    }

    /// Whether it meets its target with room to spare and no gate. Pauses, for one, can make that impossible.
    pub fn can_meet_target(&self) -> bool {
        self.ungated().during(ALWAYS).of("all").tail() <= 1.0
    }

    fn ungated(&self) -> Report {
        let calm = self.calm();
        Scenario { shedder: Settings { limit: Some(u32::MAX), ..calm.shedder }, ..calm }.run()
    }

    /// Of the ordinary requests in `scenario`, which is its overload.
    pub fn score(&self, scenario: &Scenario) -> Score {
        let report = scenario.run();
        let [before, during, after] = [0, 1, 2].map(|phase| scenario.phases[phase].seconds);
        let end = before + during;
        let overload = report.during(before..end).of("all");
        Score {
            goodput: (overload.goodput() + report.during(before..end).of("slow").throughput())
                * self.mean_seconds
                / f64::from(self.workers),
            tail: overload.tail(),
            time_to_refuse: overload.time_to_refuse(),
            refused_after: report.during(end + after / 2.0..end + after).refused_share(),
        }
    }
}
