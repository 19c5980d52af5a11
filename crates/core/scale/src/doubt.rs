//! Finds the measurement in a sample that the others do not bear out.

use std::fmt;

use crate::model::{FleetModel, NEAR_CAPACITY};
use crate::reactive::MAX_GROWTH;
use crate::reference::{MIN_TOLERANCE, Reference, Step};
use crate::sample::known;
use crate::{Objective, Sample};

/// A change by this factor in one step is a jump.
const JUMP: f64 = 1.25;
/// The most that a fleet serves, over its capacity: while it meets QoS, and while it misses without being swamped.
const MAX_SERVED_IN_TIME: f64 = 1.25;
const MAX_SERVED_LATE: f64 = 2.0;
/// A latency, over the target.
const SWAMPED: f64 = 2.0;
/// One sample may earn [`MAX_GROWTH`], or this many times the highest demand of late.
const MAX_OVER_RECORD: f64 = 2.0;

/// A measurement that is not believed. Shown as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    HighDemand,
    LowDemand,
    ReadyCount,
    Latency,
    Cpu,
}

impl Doubt {
    /// As one word.
    pub fn cause(self) -> &'static str {
        match self {
            Self::HighDemand | Self::LowDemand => "DemandDistrusted",
            Self::ReadyCount => "ReadyCountDistrusted",
            Self::Latency => "LatencyDistrusted",
            Self::Cpu => "CpuDistrusted",
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HighDemand => {
                "Demand is reported far higher than the other measurements show, so it is not believed."
            }
            Self::LowDemand => {
                "Demand is reported far lower than the other measurements show, so it is not believed."
            }
            Self::ReadyCount => {
                "The ready count has jumped with no order and no effect, so it is not believed."
            }
            Self::Latency => {
                "Latency is reported far lower than at such a load before, so it is not believed."
            }
            Self::Cpu => "CPU has moved apart from demand and latency, so it is not believed.",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Finding {
    Agreed,
    /// Demand is far higher than before, and nothing shows yet whether that is true.
    Unconfirmed,
    /// The service misses QoS and spends more CPU on each request: both say that it has become slower.
    Slower,
    Contradicted(Doubt),
}

/// What a sample says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub offered: f64,
    pub shed: f64,
    /// More is refused than is offered.
    pub is_over_refused: bool,
    ready: u32,
    /// With those that serve while they settle.
    serving: u32,
    size: u32,
    /// Then what was served is a measure of capacity, and no claim to hold against it.
    is_from_saturated_gate: bool,
    pub cpu: Option<f64>,
    /// Over the target. None with a target on load, which says nothing that demand does not.
    latency: Option<f64>,
}

impl Claim {
    pub fn of(sample: &Sample, objective: Objective) -> Option<Self> {
        let (offered, ready, size) = (known(sample.offered)?, sample.ready?, sample.size()?);
        let latency = known(sample.latency).zip(objective.latency());
        Some(Self {
            offered,
            shed: known(sample.shed).unwrap_or(0.0).min(offered),
            is_over_refused: known(sample.shed) > Some(JUMP * offered),
            ready,
            serving: sample.serving()?,
            size,
            is_from_saturated_gate: sample.capacity.is_some(),
            cpu: known(sample.cpu),
            latency: latency.map(|(latency, target)| latency / target.as_secs_f64()),
        })
    }

    /// None unless it shows how a healthy fleet behaves.
    pub fn as_reference(&self) -> Option<Step> {
        (self.served() > 0.0 && self.ready > 0 && self.serving == self.ready && !self.is_strained())
            .then(|| Step { load: self.load(), cpu: self.cpu, latency: self.latency })
    }

    fn served(&self) -> f64 {
        self.offered - self.shed
    }

    fn load(&self) -> f64 {
        self.served() / f64::from(self.ready)
    }

    fn is_strained(&self) -> bool {
        self.latency > Some(1.0) || self.shed > 0.0
    }
}

/// What a claim is held against.
pub(crate) struct Examination<'a> {
    pub claim: Claim,
    /// The last that was believed.
    pub last: Claim,
    /// A disagreement that goes on is still the same measurement's fault.
    pub suspect: Option<Doubt>,
    pub reference: &'a Reference,
    pub model: &'a FleetModel,
    pub ordered: u32,
    pub record_demand: f64,
}

impl Examination<'_> {
    pub fn finding(&self) -> Finding {
        let Self { claim, reference, .. } = self;
        if self.is_count_wrong() {
            return Finding::Contradicted(Doubt::ReadyCount);
        } else if self.is_demand_plainly_low() {
            return Finding::Contradicted(Doubt::LowDemand);
        } else if claim.ready == 0 || claim.is_from_saturated_gate {
            return Finding::Agreed;
        }
        let by_cpu = self.by_cpu();
        let by_latency = || self.by_latency().map(Finding::Contradicted);
        let finding = match by_cpu {
            Some(Finding::Agreed) => None,
            None | Some(Finding::Contradicted(Doubt::Cpu)) => by_latency().or(by_cpu),
            _ => by_cpu,
        };
        let is_new = match self.most_believable() {
            Some(most) => claim.served() > most,
            None => by_cpu.is_none() && self.over_capacity() > Some(MAX_SERVED_IN_TIME),
        };
        match finding {
            Some(Finding::Contradicted(Doubt::HighDemand | Doubt::LowDemand)) if self.has_count_jumped() => {
                Finding::Contradicted(Doubt::ReadyCount)
            }
            Some(finding @ Finding::Contradicted(Doubt::HighDemand | Doubt::LowDemand)) => finding,
            _ if is_new => Finding::Unconfirmed,
            _ if claim.latency.is_some_and(|latency| reference.is_too_fast_for(claim.load(), latency)) => {
                Finding::Contradicted(Doubt::Latency)
            }
            _ => finding.unwrap_or(Finding::Agreed),
        }
    }

    /// The most that can be taken as served until the next step bears it out. None if the fleet is coping, and so
    /// can wait for that.
    pub fn most_believable(&self) -> Option<f64> {
        let capacity = self.model.curve.as_ref()?.capacity(self.claim.serving);
        match self.claim.latency {
            Some(_) if !self.claim.is_strained() => None,
            Some(..SWAMPED) if self.is_capacity_telling() => Some(MAX_SERVED_LATE * capacity),
            _ => self.most_with_precedent(),
        }
    }

    /// Whether demand has moved by as much as it can with no other measurement showing it.
    pub fn has_demand_jumped(&self) -> bool {
        !(1.0 / JUMP..JUMP).contains(&(self.claim.offered / self.last.offered))
    }

    fn most_with_precedent(&self) -> Option<f64> {
        let capacity = self.model.curve.as_ref()?.capacity(self.claim.serving);
        Some((f64::from(MAX_GROWTH) * capacity).max(MAX_OVER_RECORD * self.record_demand))
    }

    fn has_demand_fallen(&self) -> bool {
        JUMP * self.claim.offered < self.last.offered
    }

    fn is_demand_plainly_low(&self) -> bool {
        let Self { claim, last, .. } = self;
        // Replicas that were added meanwhile lower latency and CPU, whatever demand is.
        let has_grown = self.suspect == Some(Doubt::LowDemand) && claim.ready > last.ready;
        (self.has_demand_fallen() && (has_grown || claim.is_over_refused))
            || (claim.offered == 0.0 && claim.is_over_refused)
    }

    fn has_count_jumped(&self) -> bool {
        let is_far_over =
            |high: u32, low: u32| f64::from(high) > (JUMP * f64::from(low)).max(f64::from(low) + 1.0);
        is_far_over(self.claim.ready, self.last.size.max(self.ordered))
            || is_far_over(self.last.ready.min(self.ordered), self.claim.ready)
    }

    fn is_count_wrong(&self) -> bool {
        let Self { claim, last, .. } = self;
        if claim.ready == 0 {
            return last.ready.min(self.ordered) > 0 && claim.latency > Some(0.0) && !claim.is_strained();
        }
        // A series that is doubled or half lost takes the count and the demand with it, and leaves the load alone.
        let count = (f64::from(claim.ready) / f64::from(last.ready)).ln();
        let is_with_demand = ((claim.offered / last.offered).ln() - count).abs() < count.abs() / 2.0;
        let has_no_effect = || count > 0.0 && !matches!(self.by_cpu(), Some(Finding::Agreed));
        self.has_count_jumped() && (is_with_demand || has_no_effect())
    }

    /// Behind a shedder, a fleet may serve far more than it can without a refusal. So may one that has failed only at
    /// other sizes, or only far above the most that it has served.
    fn is_capacity_telling(&self) -> bool {
        let capacity = self.model.curve.as_ref().map(|curve| curve.capacity(self.claim.serving));
        let limits = self.model.evidence.failing_demand(self.claim.serving).zip(capacity);
        self.claim.shed == 0.0
            && limits.is_some_and(|(failing, capacity)| failing < MAX_SERVED_IN_TIME * capacity)
    }

    fn over_capacity(&self) -> Option<f64> {
        Some(self.claim.served() / self.model.curve.as_ref()?.capacity(self.claim.serving))
    }

    /// None if CPU cannot tell.
    fn by_cpu(&self) -> Option<Finding> {
        let Self { claim, last, .. } = self;
        let loads = self.reference.loads_at(claim.cpu?)?;
        let blame = |demand: Doubt, has_demand_moved: bool| match self.suspect {
            Some(Doubt::Cpu) => Doubt::Cpu,
            suspect if has_demand_moved || suspect == Some(demand) || self.has_count_jumped() => demand,
            _ => Doubt::Cpu,
        };
        if claim.served() / f64::from(claim.serving) > *loads.end() {
            // A service can be full with CPU to spare, and only latency could say so.
            let is_full = claim.latency.is_none()
                || (claim.is_strained() && self.over_capacity() > Some(NEAR_CAPACITY));
            let has_risen = claim.served() > MIN_TOLERANCE * last.served();
            match blame(Doubt::HighDemand, has_risen) {
                _ if is_full => None,
                // Replicas that wait for a slow dependency do little work.
                Doubt::Cpu if claim.is_strained() => None,
                doubt => Some(Finding::Contradicted(doubt)),
            }
        } else if claim.load() < *loads.start() {
            Some(match blame(Doubt::LowDemand, MIN_TOLERANCE * claim.offered < last.offered) {
                Doubt::Cpu if claim.is_strained() => Finding::Slower,
                doubt => Finding::Contradicted(doubt),
            })
        } else {
            Some(Finding::Agreed)
        }
    }

    fn by_latency(&self) -> Option<Doubt> {
        let (claim, latency) = (self.claim, self.claim.latency?);
        let most = if claim.is_strained() { MAX_SERVED_LATE } else { MAX_SERVED_IN_TIME };
        let is_past_capacity =
            latency < SWAMPED && self.is_capacity_telling() && self.over_capacity() > Some(most);
        // A fleet that has ever been near its limit could not meet QoS at so much more.
        let is_past_precedent = !claim.is_strained()
            && !self.model.is_lower_bound()
            && self.most_with_precedent().is_some_and(|most| claim.served() > most);
        if is_past_capacity || is_past_precedent {
            return Some(Doubt::HighDemand);
        }
        (self.has_demand_fallen() && self.reference.is_too_slow_for(claim.load(), latency))
            .then_some(Doubt::LowDemand)
    }
}
