//! Lets an engine choose, once in each target, whether each class of request is served, degraded or shed.
//!
//! It acts inside the limit: a class that is shed still gets a slot that is free, and only may not queue. Critical
//! requests, and tenants with a ceiling on shedding, are never its to refuse.

mod by_value;
mod classes;
mod fallback;

use std::time::Duration;

pub use self::by_value::ByValue;
pub(crate) use self::classes::Classes;
use self::fallback::Fallback;
use crate::{Shedder, Waiter};

pub const MAX_CLASSES: usize = 8;
/// Under this load nothing needs choosing.
const CALM: f64 = 0.7;
/// In requests, and in steps.
const COST_MEMORY: f64 = 100.0;
const RATE_MEMORY: f64 = 2.0;
/// So that a class that is rarely seen keeps its rank.
const MIN_RATE: f64 = 1e-3;
/// Until one has been seen, a degraded request is taken to cost this share of a full one.
const DEGRADED_COST: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Serve,
    Degrade,
    Shed,
}

/// What a request is worth when it is answered in time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class {
    pub value: f64,
    /// None if it has no cheaper form.
    pub degraded_value: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassValues {
    pub classes: Vec<Class>,
    /// What an answer that is late costs.
    pub penalty: f64,
}

/// A way of serving a class: its share of capacity, and of all the value on offer.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub load: f64,
    pub value: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct ClassChoices {
    pub full: Variant,
    pub degraded: Option<Variant>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub offers: Vec<ClassChoices>,
    /// Of requests in no class.
    pub other_load: f64,
    /// Of the last step: the value delivered less penalties, over that offered; and the share of answers that were late.
    pub reward: f64,
    pub late: f64,
    pub shedding_ratio: f64,
    /// The share of slots that were in use.
    pub utilisation: f64,
}

pub trait Engine: Send {
    /// An action for each offer. None hands the step back to the PI controller.
    fn choose(&mut self, seen: &Observation) -> Option<Vec<Action>>;

    /// It is then measured against the PI controller as it runs.
    fn needs_fallback(&self) -> bool {
        false
    }
}

/// Who made the last choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decider {
    Calm,
    Engine,
    /// These three are the PI controller: because the engine has seen nothing like this, for a comparison, and
    /// because the engine lost that.
    Unfamiliar,
    Comparing,
    Outperformed,
}

pub struct EngineLoop {
    worth: ClassValues,
    fallback: Fallback,
    /// For each class and then the rest: requests a second, the seconds that a full and a degraded one hold a slot,
    /// and the last action.
    estimates: Vec<(f64, [Option<f64>; 2], Action)>,
    last_step: Option<Duration>,
}

impl Variant {
    pub fn density(self) -> f64 {
        self.value / self.load.max(1e-9)
    }
}

impl Observation {
    pub fn load(&self) -> f64 {
        self.other_load + self.offers.iter().map(|offer| offer.full.load).sum::<f64>()
    }
}

impl EngineLoop {
    pub fn new(worth: ClassValues) -> Self {
        Self {
            estimates: vec![Default::default(); worth.classes.len() + 1],
            worth,
            fallback: Fallback::default(),
            last_step: None,
        }
    }

    /// Call it once in each target.
    pub fn step<W: Waiter>(
        &mut self,
        now: Duration,
        shedder: &Shedder<W>,
        engine: &mut dyn Engine,
    ) -> Decider {
        let seen = self.observe(now, shedder).filter(|seen| seen.load() > CALM);
        let (control, actions) = match &seen {
            None => (Decider::Calm, None),
            Some(seen) => match self.fallback.step(seen.reward).filter(|_| engine.needs_fallback()) {
                Some(control) => (control, None),
                None => engine
                    .choose(seen)
                    .map_or((Decider::Unfamiliar, None), |actions| (Decider::Engine, Some(actions))),
            },
        };
        if matches!(control, Decider::Calm | Decider::Unfamiliar) {
            self.fallback.interrupt();
        }
        for (index, (.., last)) in self.estimates.iter_mut().enumerate() {
            let offer = seen.as_ref().and_then(|seen| seen.offers.get(index));
            let chosen =
                actions.as_ref().and_then(|actions| actions.get(index)).zip(offer).map(|(&action, offer)| {
                    let is_denser_degraded =
                        offer.degraded.is_some_and(|degraded| degraded.density() > offer.full.density());
                    (
                        action == Action::Shed,
                        (action == Action::Degrade && offer.degraded.is_some())
                            || (action == Action::Shed && is_denser_degraded),
                    )
                });
            shedder.classes.steer(index, chosen);
            *last = actions.as_ref().and_then(|actions| actions.get(index).copied()).unwrap_or_default();
        }
        control
    }

    /// Leaves the gate to the PI controller.
    pub fn release<W: Waiter>(shedder: &Shedder<W>) {
        (0..=MAX_CLASSES).for_each(|index| shedder.classes.steer(index, None));
    }

    fn observe<W: Waiter>(&mut self, now: Duration, shedder: &Shedder<W>) -> Option<Observation> {
        let tallies: Vec<_> = (0..self.estimates.len()).map(|index| shedder.classes.drain(index)).collect();
        let seconds = now.saturating_sub(self.last_step.replace(now)?).as_secs_f64().max(1e-9);
        for ((rate, costs, _), tally) in self.estimates.iter_mut().zip(&tallies) {
            *rate = (*rate + (tally.offered / seconds - *rate) / RATE_MEMORY).max(MIN_RATE);
            let degraded_before = costs[1];
            for (cost, form) in costs.iter_mut().zip(&tally.forms).filter(|(_, form)| form.ended > 0.0) {
                let (seen, share) = (form.held / form.ended, 1.0 - (-form.ended / COST_MEMORY).exp());
                *cost = Some(cost.map_or(seen, |cost| cost + share * (seen - cost)));
            }
            // While all of a class is degraded, its full cost must not stay what it was in the incident.
            if let ([Some(full), Some(degraded)], Some(before)) =
                (&mut *costs, degraded_before.filter(|&before| before > 0.0))
                && tally.forms[0].ended == 0.0
            {
                *full *= *degraded / before;
            }
        }
        let (status, sum) = (shedder.status(), |of: &dyn Fn(usize, &Class) -> f64| {
            self.worth.classes.iter().enumerate().map(|(index, class)| of(index, class)).sum::<f64>()
        });
        let (slots, on_offer) =
            (f64::from(status.limit), sum(&|index, class| self.estimates[index].0 * class.value).max(1e-9));
        let load = |index: usize| {
            let (rate, [full, degraded], _) = self.estimates[index];
            let full = full
                .or(degraded.map(|degraded| degraded / DEGRADED_COST))
                .unwrap_or(status.target_seconds / 4.0);
            [full, degraded.unwrap_or(DEGRADED_COST * full).min(full)].map(|cost| rate * cost / slots)
        };
        let offer = |(index, class): (usize, &Class)| {
            let ((rate, _, action), [full, degraded]) = (self.estimates[index], load(index));
            let form = |load, value: f64| Variant { load, value: rate * value / on_offer };
            ClassChoices {
                full: form(full, class.value),
                degraded: class.degraded_value.map(|value| form(degraded, value)),
                action,
            }
        };
        let delivered = sum(&|index, class| {
            tallies[index].forms[0].in_time * class.value
                + tallies[index].forms[1].in_time * class.degraded_value.unwrap_or(class.value)
        });
        let forms = || tallies.iter().flat_map(|tally| &tally.forms);
        let late: f64 = forms().map(|form| form.late).sum();
        Some(Observation {
            offers: self.worth.classes.iter().enumerate().map(offer).collect(),
            other_load: load(self.worth.classes.len())[0],
            reward: (delivered - self.worth.penalty * late) / (on_offer * seconds),
            late: late / forms().map(|form| form.ended).sum::<f64>().max(1.0),
            shedding_ratio: status.shedding_ratio,
            utilisation: forms().map(|form| form.held).sum::<f64>() / seconds / slots,
        })
    }
}
