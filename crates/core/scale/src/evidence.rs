//! Learns capacity from minutes that met QoS and minutes that did not.
//!
//! Minutes are grouped by fleet size and bucketed by demand per replica. Each bucket is judged by itself, so
//! that quiet minutes cannot hide failing busy ones, together with the same bucket of nearby sizes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::CapacityCurve;

/// Each bucket of load is this much wider than the last, and each group of sizes likewise.
const BUCKET_RATIO: f64 = 1.015;
const GROUP_RATIO: f64 = 1.4;
/// What a minute counts for, one group of sizes away, and how far it reaches.
const NEIGHBOUR_WEIGHT: f64 = 0.3;
const NEIGHBOURS: i32 = 2;
/// A bucket passes if this share of its minutes did.
const PASS_RATE: f64 = 0.99;
/// A bucket of less weight passes only if none of this many just below it has failed.
const SURE_WEIGHT: f64 = 3.0;
const NEARBY_BUCKETS: usize = 3;
const FORGOTTEN_BELOW: f64 = 0.02;
const HALF_LIFE_DAYS: f64 = 7.0;
/// Where no failure marks the limit, this much more is assumed for each share of the target left unused.
const PROBE: f64 = 0.3;
/// A pass says that failures at a lower load are probably out of date.
const KEPT_BELOW_A_PASS: f64 = 0.98;

/// Until a failure says otherwise, a fleet is taken to meet QoS at this share of its saturated throughput.
const SAFE_OF_SATURATED: f64 = 0.85;

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    passed: f64,
    failed: f64,
    /// The latest passing latency, over the target.
    latency: f64,
}

impl Bucket {
    fn has_failed(&self) -> bool {
        self.failed > FORGOTTEN_BELOW && self.failed > (1.0 - PASS_RATE) * (self.passed + self.failed)
    }
}

#[derive(Debug, Default)]
pub struct Evidence {
    groups: BTreeMap<i32, Group>,
}

#[derive(Debug, Default)]
struct Group {
    buckets: BTreeMap<i32, Bucket>,
    /// Whether a fleet of this size has itself been seen.
    is_visited: bool,
}

fn bucket_of(load: f64) -> i32 {
    load.log(BUCKET_RATIO).floor() as i32
}

fn group_of(replicas: f64) -> i32 {
    replicas.log(GROUP_RATIO).round() as i32
}

/// How many steps met QoS and how many did not, at about this size and this load on each replica.
/// It is stored, so any change is a change of format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Observed {
    pub replicas: f32,
    /// Only nearby sizes have been seen.
    pub is_inferred: bool,
    pub load: f32,
    pub passed: f32,
    pub failed: f32,
    pub latency: f32,
}

impl Evidence {
    /// `latency` is over the target, at any percentile.
    pub fn record(&mut self, replicas: u32, demand: f64, met_qos: bool, latency: f64) {
        if demand <= 0.0 || replicas == 0 {
            return;
        }
        let (own, index) = (group_of(replicas.into()), bucket_of(demand / f64::from(replicas)));
        for key in (own - NEIGHBOURS).max(0)..=own + NEIGHBOURS {
            let (group, weight) =
                (self.groups.entry(key).or_default(), NEIGHBOUR_WEIGHT.powi((key - own).abs()));
            group.is_visited |= key == own;
            let bucket = group.buckets.entry(index).or_default();
            if met_qos {
                (bucket.passed, bucket.latency) = (bucket.passed + weight, latency);
                let kept = 1.0 - weight * (1.0 - KEPT_BELOW_A_PASS);
                group.buckets.range_mut(index - 30..index).for_each(|(_, lower)| lower.failed *= kept);
            } else {
                bucket.failed += weight;
            }
        }
    }

    /// `throughput` is the most that the fleet can do: too much to meet QoS, but a guide to what is not.
    pub(crate) fn record_saturation(&mut self, replicas: u32, throughput: f64) {
        let safe = SAFE_OF_SATURATED * throughput;
        let limits = self.groups.get(&group_of(replicas.into())).and_then(Group::limits);
        if limits
            .and_then(|(_, failed)| failed)
            .is_none_or(|failed| failed * f64::from(replicas) > BUCKET_RATIO * safe)
        {
            self.record(replicas, safe, true, 1.0);
        }
        self.record(replicas, throughput, false, 1.0);
    }

    /// In real units, so that what is stored outlives the widths of buckets.
    pub(crate) fn export(&self) -> Vec<Observed> {
        let rows = self.groups.iter().flat_map(|(&key, group)| {
            group.buckets.iter().map(move |(&index, bucket)| Observed {
                replicas: GROUP_RATIO.powi(key) as f32,
                is_inferred: !group.is_visited,
                load: BUCKET_RATIO.powf(f64::from(index) + 0.5) as f32,
                passed: bucket.passed as f32,
                failed: bucket.failed as f32,
                latency: bucket.latency as f32,
            })
        });
        rows.collect()
    }

    /// Of two accounts of one bucket, which may be of the same steps, the fuller stays.
    pub(crate) fn import(&mut self, rows: &[Observed]) {
        for row in rows.iter().filter(|row| row.replicas >= 1.0 && row.load.is_normal() && row.load > 0.0) {
            let group = self.groups.entry(group_of(row.replicas.into())).or_default();
            group.is_visited |= !row.is_inferred;
            let bucket = group.buckets.entry(bucket_of(row.load.into())).or_default();
            if f64::from(row.passed + row.failed) > bucket.passed + bucket.failed {
                *bucket = Bucket {
                    passed: row.passed.into(),
                    failed: row.failed.into(),
                    latency: row.latency.into(),
                };
            }
        }
    }

    /// Forgets that any higher `load` per replica was ever carried, as after a deploy that made it slower.
    pub fn forget_above(&mut self, load: f64) {
        let index = bucket_of(load);
        for group in self.groups.values_mut() {
            group.buckets.retain(|&bucket, _| bucket <= index);
            group.buckets.insert(index + 1, Bucket { failed: SURE_WEIGHT, ..Bucket::default() });
        }
    }

    pub(crate) fn forget_failures(&mut self) {
        for group in self.groups.values_mut() {
            group.buckets.retain(|_, bucket| {
                bucket.failed = 0.0;
                bucket.passed > 0.0
            });
        }
    }

    pub fn age(&mut self, days: f64) {
        let kept = 0.5f64.powf(days / HALF_LIFE_DAYS);
        for group in self.groups.values_mut() {
            group.buckets.retain(|_, bucket| {
                (bucket.passed, bucket.failed) = (bucket.passed * kept, bucket.failed * kept);
                bucket.passed + bucket.failed > FORGOTTEN_BELOW
            });
        }
    }

    /// Whether no size has been seen to fail, so that the curve is only a lower bound.
    pub fn is_lower_bound(&self) -> bool {
        !self.groups.values().flat_map(|group| group.buckets.values()).any(Bucket::has_failed)
    }

    /// The lowest demand, above what is taken as safe, at which about this many replicas have failed.
    pub(crate) fn failing_demand(&self, replicas: u32) -> Option<f64> {
        let (_, failed) = self.groups.get(&group_of(replicas.max(1).into()))?.limits()?;
        Some(failed? * f64::from(replicas))
    }

    /// None until some minute has met QoS.
    pub fn curve(&self) -> Option<CapacityCurve> {
        let visited = self.groups.iter().filter(|(_, group)| group.is_visited);
        CapacityCurve::repair(visited.filter_map(|(&key, group)| {
            let ((passed, failed), replicas) = (group.limits()?, GROUP_RATIO.powi(key));
            Some((replicas, passed * replicas, failed.map(|failed| failed * replicas)))
        }))
    }
}

impl Group {
    /// The load per replica that is taken as safe, and the lowest above it that failed.
    fn limits(&self) -> Option<(f64, Option<f64>)> {
        let (&index, top) = self.buckets.iter().rev().find(|&(&index, bucket)| {
            let is_doubted = || {
                self.buckets.range(index - NEARBY_BUCKETS as i32..index).any(|(_, lower)| lower.has_failed())
            };
            bucket.passed > 0.0 && !bucket.has_failed() && (bucket.passed >= SURE_WEIGHT || !is_doubted())
        })?;
        let failure = self.buckets.range(index..).find(|(_, bucket)| bucket.has_failed());
        let (passed, failed) =
            (BUCKET_RATIO.powi(index + 1), failure.map(|(&index, _)| BUCKET_RATIO.powi(index + 1)));
        let probed = passed * (1.0 + PROBE * (1.0 - top.latency).max(0.0));
        Some((failed.map_or(probed, |failed| probed.min((passed * failed / BUCKET_RATIO).sqrt())), failed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learned(limit: f64, highest_tried: u32) -> Evidence {
        let mut evidence = Evidence::default();
        (0..10_000).for_each(|_| evidence.record(10, 100.0, true, 0.3));
        for demand in (100..highest_tried).map(f64::from) {
            evidence.record(10, demand, demand <= limit, demand / limit);
        }
        evidence
    }

    #[test]
    fn quiet_minutes_do_not_hide_failing_busy_ones() {
        let evidence = learned(500.0, 560);
        assert!((485.0..510.0).contains(&evidence.curve().unwrap().capacity(10)));
        assert!(!evidence.is_lower_bound());
    }

    #[test]
    fn a_fleet_that_never_failed_gives_a_lower_bound_and_a_small_step() {
        let evidence = learned(500.0, 200);
        assert!(
            evidence.is_lower_bound() && (200.0..250.0).contains(&evidence.curve().unwrap().capacity(10))
        );
    }

    #[test]
    fn a_stray_failure_at_low_load_costs_no_capacity() {
        let mut evidence = learned(500.0, 560);
        evidence.record(10, 200.0, false, 3.0);
        assert!(evidence.curve().unwrap().capacity(10) > 485.0);
    }
}
