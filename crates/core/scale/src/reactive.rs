//! The replicas that the present calls for. Growth is reckoned from ready replicas, so those already starting
//! count towards it.

use crate::model::FleetModel;
use crate::recent::Recent;
use crate::sample::{Reading, known};
use crate::{Reason, Sample, Settings};

/// Unmarked retries inflate refused demand, so it earns at most this growth in one start-up time.
pub(crate) const MAX_GROWTH: u32 = 4;
/// Enough to show whether replicas help, with less harm to a dependency if they do not.
const MAX_TRIAL_GROWTH: f64 = 2.0;
/// Counts as no bound when saying how many replicas are wanted.
pub(crate) const COUNTLESS: u32 = 1_000_000;

pub(crate) struct Present<'a> {
    pub settings: &'a Settings,
    pub model: &'a FleetModel,
    pub sample: &'a Sample,
    pub reading: Option<Reading>,
}

impl Present<'_> {
    pub fn need(&self, recent: &Recent, record_demand: f64) -> Option<(u32, Reason)> {
        let needs = [self.for_demand(), self.for_latency(), self.for_unready(recent, record_demand)];
        needs.into_iter().flatten().max_by_key(|&(replicas, _)| replicas)
    }

    /// The most that a fleet of `current` may grow to while requests are being shed.
    pub fn growth_cap(&self, current: u32) -> Option<u32> {
        self.shedding().map(|reading| current.max(reading.ready.saturating_mul(MAX_GROWTH)))
    }

    pub fn for_demand(&self) -> Option<(u32, Reason)> {
        let offered = known(self.sample.offered).filter(|_| self.settings.reactive)?;
        let by_model = self.model.curve.as_ref().map(|curve| curve.replicas_for(offered, COUNTLESS));
        // While a shedder holds latency, what it lets through is the fleet's capacity.
        let by_shedding = self.shedding().map(|reading| {
            (f64::from(reading.ready) * offered / (offered - reading.shed)).ceil().min(COUNTLESS.into())
                as u32
        });
        let reason = match self.shedding() {
            Some(reading) => Reason::Refusals { offered, shed: reading.shed },
            None => Reason::Demand { offered },
        };
        Some((by_model.or(by_shedding)?, reason))
    }

    fn for_latency(&self) -> Option<(u32, Reason)> {
        let (incident, reading) = (self.model.incident.as_ref()?, self.reading?);
        (self.settings.fallback && !incident.is_hopeless && incident.is_lasting()).then(|| {
            let by_shedding = (reading.offered / (reading.offered - reading.shed)).min(MAX_TRIAL_GROWTH);
            let overload = self.model.overload_explaining(&reading).max(by_shedding);
            ((f64::from(reading.ready) * overload).ceil() as u32, Reason::Latency)
        })
    }

    fn for_unready(&self, recent: &Recent, record_demand: f64) -> Option<(u32, Reason)> {
        let (due, ready) = (recent.due(), self.sample.ready?);
        // Replicas that were never ready are short of nodes, not overloaded.
        let have_fallen = ready == 0 || ready < due.min(recent.most_ready()) / 2;
        let has_waited = due > 0 && recent.age(self.sample.time) > self.settings.startup;
        (have_fallen && has_waited && !self.reading.is_some_and(|reading| reading.met_qos())).then(|| {
            // Replicas that never become ready must not buy ever more of the same.
            let by_record =
                self.model.curve.as_ref().map(|curve| curve.replicas_for(2.0 * record_demand, COUNTLESS));
            let most = by_record.unwrap_or(MAX_GROWTH * self.settings.min.max(1)).max(due);
            ((due + due.div_ceil(2)).min(most), Reason::Unready)
        })
    }

    fn shedding(&self) -> Option<Reading> {
        self.reading.filter(|reading| reading.shed > 0.0)
    }
}
