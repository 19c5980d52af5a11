//! Takes out of each sample what is in [doubt](crate::doubt), until the doubt ends or has lasted too long to be a fault.

use std::time::Duration;

use crate::doubt::{Claim, Doubt, Examination, Finding};
use crate::model::FleetModel;
use crate::reference::{MIN_TELLING_CPU, Reference};
use crate::{Objective, Sample};

/// After this long, the service or the way that it is measured is taken to have changed.
const MAX_DOUBT: Duration = Duration::from_mins(45);

#[derive(Debug, Default)]
pub(crate) struct CrossCheck {
    reference: Reference,
    believed: Option<Claim>,
    /// What the last step was doubted for, and for how long that has been so.
    doubt: Option<(Doubt, Duration)>,
    awaits_confirmation: bool,
}

/// What the planner knows apart from the sample.
#[derive(Clone, Copy)]
pub(crate) struct Knowledge<'a> {
    pub objective: Objective,
    pub model: &'a FleetModel,
    pub ordered: u32,
    pub record_demand: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Checked {
    pub sample: Sample,
    pub is_agreed: bool,
    /// Demand has come to mean something else, so the capacity and the record that were learned no longer hold.
    pub is_new_unit: bool,
}

impl CrossCheck {
    pub fn doubt(&self) -> Option<Doubt> {
        self.doubt.map(|(doubt, _)| doubt)
    }

    pub fn last_demand(&self) -> Option<f64> {
        self.believed.map(|claim| claim.offered)
    }

    /// For a sample between steps, which confirms nothing.
    pub fn peek(&self, sample: &Sample, knowledge: Knowledge) -> Checked {
        self.examine(sample, knowledge).0
    }

    pub fn step(&mut self, sample: &Sample, knowledge: Knowledge, dt: Duration) -> Checked {
        let Some(claim) = Claim::of(sample, knowledge.objective).filter(|_| !sample.is_partial) else {
            return self.peek(sample, knowledge);
        };
        let (mut checked, finding) = self.examine(sample, knowledge);
        self.awaits_confirmation = matches!(finding, Finding::Unconfirmed);
        let age = self.doubt.map_or(dt, |(_, age)| age + dt);
        self.doubt = match finding {
            Finding::Contradicted(doubt) => Some((doubt, age)),
            Finding::Unconfirmed => self.doubt().map(|doubt| (doubt, age)),
            Finding::Agreed | Finding::Slower => None,
        };
        // No unit makes the demand on a working fleet zero.
        let is_stuck_at_zero = self.doubt() == Some(Doubt::LowDemand)
            && claim.offered == 0.0
            && (claim.cpu >= Some(MIN_TELLING_CPU) || claim.is_over_refused);
        if let Some(doubt) = self.doubt().filter(|_| age > MAX_DOUBT && !is_stuck_at_zero) {
            let is_new_unit = matches!(doubt, Doubt::HighDemand | Doubt::LowDemand);
            (*self, checked) = (Self::default(), Checked { sample: *sample, is_agreed: true, is_new_unit });
        } else if matches!(finding, Finding::Slower) && knowledge.model.incident.is_some() {
            self.reference = Reference::default();
        }
        if checked.is_agreed {
            claim.as_reference().into_iter().for_each(|step| self.reference.push(step));
        }
        if !checked.sample.is_partial {
            self.believed = Some(claim);
        }
        checked
    }

    fn examine(&self, sample: &Sample, knowledge: Knowledge) -> (Checked, Finding) {
        let Knowledge { objective, model, ordered, record_demand } = knowledge;
        let mut checked = Checked { sample: *sample, is_agreed: true, is_new_unit: false };
        let Some((claim, last)) = Claim::of(sample, objective).zip(self.believed) else {
            return (checked, Finding::Agreed);
        };
        let (suspect, reference) = (self.doubt(), &self.reference);
        let examination = Examination { claim, last, suspect, reference, model, ordered, record_demand };
        let (finding, sample) = (examination.finding(), &mut checked.sample);
        match finding {
            Finding::Agreed | Finding::Slower => return (checked, finding),
            Finding::Unconfirmed
                if self.awaits_confirmation && suspect.is_none_or(|doubt| doubt == Doubt::Cpu) =>
            {
                return (checked, Finding::Agreed);
            }
            Finding::Unconfirmed | Finding::Contradicted(Doubt::HighDemand) => {
                let most = examination.most_believable().map(|most| claim.offered.min(most + claim.shed));
                sample.offered = most;
            }
            // A fleet that refuses requests serves about as many as it can.
            Finding::Contradicted(Doubt::LowDemand) if claim.is_over_refused => {
                let served =
                    model.curve.as_ref().zip(sample.ready).map(|(curve, ready)| curve.capacity(ready));
                sample.offered = served.zip(sample.shed).map(|(served, shed)| served + shed);
            }
            Finding::Contradicted(Doubt::LowDemand) => sample.offered = None,
            Finding::Contradicted(Doubt::ReadyCount) => {
                (sample.ready, sample.offered) =
                    (None, sample.offered.filter(|_| !examination.has_demand_jumped()));
            }
            Finding::Contradicted(Doubt::Latency) => sample.latency = None,
            Finding::Contradicted(Doubt::Cpu) => sample.cpu = None,
        }
        // The planner can do without CPU.
        sample.is_partial |= !matches!(finding, Finding::Contradicted(Doubt::Cpu));
        checked.is_agreed = false;
        (checked, finding)
    }
}
