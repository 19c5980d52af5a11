//! The planner against a modelled fleet, a minute at a time.

mod bad_data;
mod bottleneck;
mod bounds;
mod faults;
mod memory;

use std::f64::consts::TAU;
use std::ops::Range;
use std::time::Duration;

use alse_forecast::Calendar;
use alse_scale::{Decision, Objective, Planner, Sample, Settings};
use alse_sim::fleet::{Demand, Fleet, Replica, Run};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::StandardNormal;

const HOUR: usize = 60;
const DAY: usize = 24 * HOUR;

fn fleet() -> Fleet {
    let settings = Settings::new(
        Objective::Latency(Duration::from_millis(200)),
        Duration::from_mins(5),
        Calendar::utc(),
    );
    Fleet::new(Replica::assumed(50.0, 0.95), settings)
}

/// From Monday 17 March 2025, at midnight UTC.
fn demand(minutes: usize, noise: f64, shape: impl Fn(usize) -> f64) -> Demand {
    let mut rng = SmallRng::seed_from_u64(2);
    let value = |minute| Some(shape(minute) * (1.0 + noise * rng.sample::<f64, _>(StandardNormal)));
    Demand { start: "2025-03-17T00:00Z".parse().unwrap(), minutes: (0..minutes).map(value).collect() }
}

/// Lowest at midnight and highest at noon.
fn wave(minute: usize) -> f64 {
    1_000.0 - 700.0 * (TAU * minute as f64 / DAY as f64).cos()
}

/// Runs a planner whose samples pass through `alter`.
fn run(fleet: &Fleet, demand: &Demand, mut alter: impl FnMut(usize, &mut Sample)) -> (Run, Vec<Decision>) {
    let (mut planner, mut decisions) = (Planner::new(fleet.settings.clone()), Vec::new());
    let run = fleet.run(demand, |minute, &sample| {
        let mut sample = sample;
        alter(minute, &mut sample);
        decisions.push(planner.decide(&sample));
        decisions[minute].replicas
    });
    (run, decisions)
}

fn sizes(decisions: &[Decision], minutes: Range<usize>) -> Vec<u32> {
    decisions[minutes].iter().map(|decision| decision.replicas).collect()
}

fn misses(run: &Run, minutes: Range<usize>) -> usize {
    run.met[minutes].iter().filter(|&&met| met == Some(false)).count()
}

fn most(run: &Run, minutes: Range<usize>) -> f64 {
    run.paid[minutes].iter().copied().max().unwrap().into()
}
