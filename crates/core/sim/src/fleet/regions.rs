//! Regions that each run the real planner behind a shedder, under the real allocator or under fixed shares.

use std::collections::VecDeque;
use std::ops::Range;

use alse_allocate::{Allocator, Claim, Pool, traffic_weights};
use alse_scale::{Planner, Sample};

use super::surge_replay::{MEAN_WORK, REPLICA_RATE, TARGET, WORKERS_EACH};
use super::{Demand, Fleet, Replicas, Run};
use crate::{Clients, Phase, Report, Scenario, Work};

#[derive(Clone, Copy, Debug)]
pub enum Sharing {
    /// The pool is split evenly.
    Fixed(u32),
    /// With the periods by which reports are late. A period is a minute.
    Allocated(Pool, usize),
}

/// Its traffic goes to the others, by the allocator's weights.
#[derive(Clone, Debug)]
pub struct Loss {
    pub region: usize,
    pub minutes: Range<usize>,
}

/// Each is by region, and then by minute.
pub struct Regions {
    pub runs: Vec<Run>,
    pub grants: Vec<Vec<u32>>,
    pub samples: Vec<Vec<Sample>>,
}

impl Regions {
    /// `count` regions, evenly round the globe, each with `demand` in its own time zone.
    pub fn around_the_world(
        fleet: &Fleet,
        demand: &Demand,
        count: usize,
        sharing: Sharing,
        loss: Option<&Loss>,
    ) -> Self {
        let offered = |region: usize, minute: usize| demand.minutes[minute + region * 24 * 60 / count];
        let mut fleets: Vec<_> = (0..count)
            .map(|region| {
                (
                    Replicas::new(fleet, offered(region, 0).unwrap_or(0.0)),
                    Planner::new(fleet.settings.clone()),
                )
            })
            .collect();
        let (pool, delay) = match sharing {
            Sharing::Fixed(size) => (Pool::new(size), None),
            Sharing::Allocated(pool, delay) => (pool, Some(delay)),
        };
        let (mut grants, mut weights) = (vec![pool.size / count as u32; count], vec![1.0; count]);
        let (mut allocator, mut reports) = (Allocator::new(pool, grants.clone()), VecDeque::new());
        let mut all =
            Self { runs: Vec::new(), grants: vec![Vec::new(); count], samples: vec![Vec::new(); count] };
        for minute in 0..demand.minutes.len() - 24 * 60 {
            let lost = loss.filter(|loss| loss.minutes.contains(&minute)).map(|loss| loss.region);
            let moved = lost.map_or(0.0, |lost| {
                offered(lost, minute).unwrap_or(0.0) / (weights.iter().sum::<f64>() - weights[lost])
            });
            let claims = fleets.iter_mut().enumerate().map(|(region, (replicas, planner))| {
                let is_lost = lost == Some(region);
                let own =
                    offered(region, minute).filter(|_| !is_lost).map(|own| own + moved * weights[region]);
                let sample =
                    Sample { grant: Some(grants[region]), ..replicas.serve(demand.time(minute + 1), own) };
                let decision = planner.decide(&sample);
                replicas.resize(decision.replicas);
                all.grants[region].push(grants[region]);
                all.samples[region].push(sample);
                let [now, soon] =
                    if is_lost || delay.is_none() { [0, 0] } else { planner.needs(&sample, decision) };
                Claim { floor: 0, now, soon, max: if is_lost { 0 } else { u32::MAX }, weight: 1.0 }
            });
            reports.push_back(claims.collect::<Vec<_>>());
            if delay.is_some_and(|delay| reports.len() > delay)
                && let Some(claims) = reports.pop_front()
            {
                grants = allocator.step(&claims);
                weights = traffic_weights(&claims, &grants);
            }
        }
        Self { runs: fleets.into_iter().map(|(replicas, _)| replicas.run).collect(), ..all }
    }

    pub fn qos(&self, first: usize) -> f64 {
        self.runs.iter().map(|run| run.score(first).qos).sum::<f64>() / self.runs.len() as f64
    }

    /// How often an hour a region's grant turns round by more than a tenth.
    pub fn reversals_an_hour(&self, first: usize) -> f64 {
        let count = |grants: &Vec<u32>| {
            let (mut extreme, mut direction, mut turns) = (f64::from(grants[first]), 1.0, 0.0);
            for grant in grants[first..].iter().map(|&grant| f64::from(grant)) {
                let is_turn = direction * (extreme - grant) > (0.1 * extreme).max(1.0);
                if is_turn || direction * (grant - extreme) > 0.0 {
                    (extreme, direction, turns) =
                        (grant, if is_turn { -direction } else { direction }, turns + f64::from(is_turn));
                }
            }
            60.0 * turns / (grants.len() - first) as f64
        };
        self.grants.iter().map(count).sum::<f64>() / self.grants.len() as f64
    }

    /// Some of a region's minutes again, request by request through the real gate, with the same load on each replica.
    pub fn through_the_gate(&self, fleet: &Fleet, region: usize, minutes: Range<usize>) -> Report {
        let phase = |sample: &Sample| {
            let rate = sample.offered.unwrap_or(0.0) * REPLICA_RATE / fleet.replica.capacity;
            Phase {
                seconds: 60.0,
                workers: WORKERS_EACH * sample.ready.unwrap_or(1),
                clients: vec![Clients::new("all", rate, Work::around(MEAN_WORK))],
            }
        };
        Scenario::new(TARGET, self.samples[region][minutes].iter().map(phase).collect::<Vec<_>>()).run()
    }
}
