//! What the planner believes about the fleet: its capacity, and any incident that contradicts it.

use std::time::Duration;

use crate::deploys::Deploys;
use crate::incident::{Incident, LASTING_AFTER};
use crate::retest::Retest;
use crate::sample::Reading;
use crate::{CapacityCurve, Evidence, Objective, queueing};

/// A miss at over this share of capacity is put down to load.
pub(crate) const NEAR_CAPACITY: f64 = 0.88;
/// A miss right after a step with this latency, at about the same load, sets no limit unless the next step misses too.
const AT_EASE: f64 = 0.8;
const SIMILAR_LOAD: f64 = 1.1;
/// The queue's estimate cannot exceed what the fleet can do, so it is raised to at least a step worth taking.
const MIN_FALLBACK_GROWTH: f64 = 1.3;
const AGE_EVERY: Duration = Duration::from_hours(6);
const REBUILD_EVERY: Duration = Duration::from_mins(5);
/// The lowest latency seen creeps up by this factor a minute, so that it follows a service that slows down.
const BASE_CREEP: f64 = 1.0002;

#[derive(Debug, Default)]
pub(crate) struct FleetModel {
    pub evidence: Evidence,
    /// The user gave the capacity, so there is nothing to learn.
    is_given: bool,
    pub curve: Option<CapacityCurve>,
    pub incident: Option<Incident>,
    /// Over the target.
    pub base_latency: Option<f64>,
    deploys: Deploys,
    /// A new extreme counts only as far as the step before bears it out.
    previous: Option<Reading>,
    missed_for: Duration,
    retest: Retest,
    since_aged: Duration,
    since_rebuilt: Duration,
}

impl FleetModel {
    pub fn new(objective: Objective) -> Self {
        match objective {
            Objective::Latency(_) => Self::default(),
            Objective::Load(load) => {
                Self { is_given: true, curve: Some(CapacityCurve::linear(load)), ..Self::default() }
            }
        }
    }

    /// Returns whether this was a miss that more replicas would have avoided, or None if that is unclear.
    /// Unless it `may_learn`, it only follows incidents.
    pub fn learn(&mut self, reading: Reading, dt: Duration, may_learn: bool) -> Option<bool> {
        if self.is_given {
            return Some(!reading.met_qos());
        }
        let capacity = self.curve.as_ref().map(|curve| curve.capacity(reading.ready));
        let previous = self.previous.replace(reading).unwrap_or(reading);
        let missed_before = self.missed_for;
        self.missed_for = if reading.met_qos() { Duration::ZERO } else { missed_before + dt };
        // A fleet that is saturated well under its capacity has lost some, however much is offered.
        let carried = reading.capacity.unwrap_or(reading.offered).min(reading.offered);
        // Chance explains a miss just under capacity, but not a run of them.
        let near = if missed_before < LASTING_AFTER { NEAR_CAPACITY } else { 1.0 };
        let is_busy =
            !reading.is_demand_assumed && capacity.is_some_and(|capacity| carried > near * capacity);
        let mut is_news = is_busy || capacity.is_none();
        if reading.met_qos() {
            if let Some(load) = self.incident.take().and_then(|incident| incident.training_sample(&reading))
                && may_learn
            {
                self.evidence.forget_above(load);
                self.retest.schedule();
                is_news = true;
            }
            if may_learn && self.deploys.has_shifted(&reading) {
                self.forget();
                self.retest.schedule();
            }
            if reading.latency > 0.0 {
                let latency = reading.latency.max(previous.latency);
                self.base_latency = Some(latency.min(self.base_latency.unwrap_or(1.0) * BASE_CREEP));
            }
        } else if let Some(incident) = &mut self.incident {
            incident.add_miss(reading, dt, capacity.is_none());
            return None;
        } else if !is_busy {
            self.incident = Some(Incident::begin(reading, missed_before.min(LASTING_AFTER)));
            return None;
        }
        let is_lone_miss = !reading.met_qos()
            && previous.met_qos()
            && previous.latency < AT_EASE
            && reading.load() < SIMILAR_LOAD * previous.load();
        if (may_learn && !is_lone_miss) || (capacity.is_none() && !reading.is_demand_assumed) {
            let borne_out = capacity
                .filter(|_| reading.met_qos())
                .map(|capacity| capacity.max(previous.load() * f64::from(reading.ready)));
            let demand = reading.offered.min(borne_out.unwrap_or(f64::INFINITY));
            self.evidence.record(reading.ready, demand, reading.met_qos(), reading.latency);
        }

        (self.since_aged, self.since_rebuilt) = (self.since_aged + dt, self.since_rebuilt + dt);
        if self.since_aged >= AGE_EVERY {
            self.evidence
                .age(std::mem::take(&mut self.since_aged).div_duration_f64(Duration::from_hours(24)));
        }
        if self.retest.is_due(dt) {
            self.evidence.forget_failures();
        }
        if is_news || self.since_rebuilt >= REBUILD_EVERY {
            self.rebuild();
        }
        Some(!reading.met_qos())
    }

    /// Takes a gate's measure of capacity as evidence, unless an incident has put it in doubt.
    pub fn learn_saturation(&mut self, reading: &Reading) {
        if let Some(throughput) = reading.capacity.filter(|_| !self.is_given && self.incident.is_none()) {
            self.evidence.record_saturation(reading.ready, throughput);
            self.rebuild();
        }
    }

    /// The curve stays until there is evidence for a new one.
    pub fn forget(&mut self) {
        (self.evidence, self.base_latency, self.previous) = (Evidence::default(), None, None);
        self.since_rebuilt = REBUILD_EVERY;
    }

    pub fn rebuild(&mut self) {
        if !self.is_given {
            self.curve = self.evidence.curve().or(self.curve.take());
            self.since_rebuilt = Duration::ZERO;
        }
    }

    /// How many times its safe demand an M/M/s queue would need to show the latency of `reading`.
    pub fn overload_explaining(&self, reading: &Reading) -> f64 {
        let base = self.base_latency.unwrap_or(0.5).min(0.9);
        let utilisation = |latency: f64| queueing::utilisation(reading.ready.min(1_000), latency / base);
        (utilisation(reading.latency.max(1.0)) / utilisation(1.0)).max(MIN_FALLBACK_GROWTH)
    }

    pub fn is_lower_bound(&self) -> bool {
        !self.is_given && self.evidence.is_lower_bound()
    }
}
