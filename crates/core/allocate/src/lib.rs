//! Shares a pool of replicas between regions. Internal: no stability promise.
//! `docs/concepts/regions.md` explains the method.
//!
//! A grant cannot be taken back, only left to expire. So a region is counted as holding its largest grant that may
//! still be in force, and others get only what nobody holds.

use std::collections::VecDeque;

use alse_control::{RateLimit, fair_level};

/// A grant lasts this many periods.
pub const GRANT_PERIODS: usize = 3;
/// Over the coming peak, so that a surprise need not wait for the next period.
const HEADROOM: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub size: u32,
    /// Shares: of the pool, granted only for demand that is there now; and of a grant, that is not worth a change,
    /// and by which it may fall or its headroom grow in a period.
    pub reserve: f64,
    pub deadband: f64,
    pub max_step: f64,
}

/// In replicas. All are 0 for a region that is lost.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub floor: u32,
    pub now: u32,
    pub soon: u32,
    pub max: u32,
    pub weight: f64,
}

#[derive(Debug)]
pub struct Allocator {
    pool: Pool,
    /// Each region's grants that may be in force, newest first.
    grants: Vec<VecDeque<u32>>,
    /// What the last step would have granted for present demand, had no earlier grant been in the way.
    pub due: Vec<u32>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self { size, reserve: 0.05, deadband: 0.1, max_step: 0.25 }
    }
}

impl Allocator {
    /// `held` is what each region may hold from an earlier allocator.
    pub fn new(pool: Pool, held: impl IntoIterator<Item = u32>) -> Self {
        Self { pool, due: Vec::new(), grants: held.into_iter().map(|held| VecDeque::from([held])).collect() }
    }

    pub fn held(&self) -> Vec<u32> {
        self.grants.iter().map(|grants| grants.iter().copied().fold(0, u32::max)).collect()
    }

    /// Call it no sooner than a period after the last time.
    pub fn step(&mut self, claims: &[Claim]) -> Vec<u32> {
        let Pool { size, reserve, deadband, max_step } = self.pool;
        let tier = |want: fn(&Claim) -> u32| {
            claims.iter().map(|claim| want(claim).max(claim.floor).min(claim.max)).collect::<Vec<u32>>()
        };
        let roomy = tier(|claim| (HEADROOM * f64::from(claim.soon.max(claim.now))).ceil() as u32);
        let (floors, now, soon) =
            (tier(|_| 0), tier(|claim| claim.now), tier(|claim| claim.soon.max(claim.now)));
        let weights: Vec<f64> = claims.iter().map(|claim| claim.weight).collect();
        let unreserved = size - (reserve * f64::from(size)) as u32;

        let mut targets = vec![0; claims.len()];
        for (wants, total) in [(&floors, size), (&now, size), (&soon, unreserved), (&roomy, unreserved)] {
            let room = total.saturating_sub(targets.iter().sum());
            raise(&mut targets, wants, &weights, room);
        }
        let last: Vec<u32> = self.grants.iter().map(|grants| grants[0]).collect();
        let is_tight = (0..claims.len()).any(|index| last[index] < soon[index].min(targets[index]));
        let is_oversubscribed = last.iter().sum::<u32>() > size;
        let stabilized = |index: usize| {
            let (last, target, needed) = (last[index], targets[index], soon[index].min(targets[index]));
            let step = (max_step * f64::from(last)).ceil();
            let is_close = f64::from(last.abs_diff(target)) <= deadband * f64::from(last);
            if is_close && !is_tight {
                last.min(claims[index].max)
            } else {
                RateLimit { max_rise: step, max_fall: step }.step_count(last, target).max(needed)
            }
        };
        let wanted: Vec<u32> =
            if is_oversubscribed { targets.clone() } else { (0..claims.len()).map(stabilized).collect() };
        self.due = targets.iter().zip(&now).map(|(&target, &now)| target.min(now)).collect();

        self.grants.iter_mut().for_each(|grants| grants.truncate(GRANT_PERIODS));
        let held = self.held();
        let mut free = size.saturating_sub(held.iter().sum());
        let mut grants: Vec<u32> =
            wanted.iter().zip(&held).map(|(&wanted, &held)| wanted.min(held)).collect();
        for tier in [&floors, &now, &soon, &wanted] {
            let wants: Vec<u32> = tier.iter().zip(&wanted).map(|(&tier, &wanted)| tier.min(wanted)).collect();
            free = raise(&mut grants, &wants, &weights, free);
        }
        self.grants.iter_mut().zip(&grants).for_each(|(earlier, &grant)| earlier.push_front(grant));
        grants
    }
}

/// In whole units. Returns the room that is left.
fn raise(have: &mut [u32], wants: &[u32], weights: &[f64], mut room: u32) -> u32 {
    let level = fair_level(
        (0..have.len()).map(|index| (have[index].into(), wants[index].into(), weights[index])),
        room.into(),
    );
    let mut order: Vec<usize> = (0..have.len()).collect();
    order.sort_by(|&a, &b| (level * weights[b]).fract().total_cmp(&(level * weights[a]).fract()));
    for round in [f64::floor, f64::ceil] {
        for &index in &order {
            let more = (round(level * weights[index]) as u32)
                .min(wants[index])
                .saturating_sub(have[index])
                .min(room);
            (have[index], room) = (have[index] + more, room - more);
        }
    }
    room
}

/// The share of traffic that would load each region alike, going by what it has been granted.
pub fn traffic_weights(claims: &[Claim], grants: &[u32]) -> Vec<f64> {
    let usable = || claims.iter().zip(grants).map(|(claim, &grant)| f64::from(grant.min(claim.max)));
    let total = usable().sum::<f64>().max(1.0);
    usable().map(|grant| grant / total).collect()
}

/// The region with the most room beyond its coming peak, if any has some.
pub fn roomiest(claims: &[Claim], grants: &[u32]) -> Option<usize> {
    let room = |&index: &usize| {
        grants[index].min(claims[index].max).saturating_sub(claims[index].soon.max(claims[index].now))
    };
    (0..claims.len()).filter(|index| room(index) > 0).max_by_key(room)
}
