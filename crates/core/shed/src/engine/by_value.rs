//! The greedy rule: capacity goes to whatever brings the most value for the time that it holds a slot.

use super::{Action, ClassChoices, Engine, Observation, Variant};

pub struct ByValue;

impl ClassChoices {
    /// The steps from shed to served in full, each with what it adds. A degraded form that is no denser is skipped.
    pub fn steps(&self) -> impl Iterator<Item = (Action, Variant)> {
        let first = self.degraded.filter(|degraded| degraded.density() > self.full.density());
        let rest = first.map_or(self.full, |first| Variant {
            load: self.full.load - first.load,
            value: self.full.value - first.value,
        });
        first.map(|first| (Action::Degrade, first)).into_iter().chain([(Action::Serve, rest)])
    }
}

impl Engine for ByValue {
    fn choose(&mut self, seen: &Observation) -> Option<Vec<Action>> {
        let mut steps: Vec<_> = seen
            .offers
            .iter()
            .enumerate()
            .flat_map(|(class, offer)| offer.steps().map(move |(action, form)| (class, action, form)))
            .collect();
        steps.sort_by(|a, b| b.2.density().total_cmp(&a.2.density()));
        let (mut actions, mut room) = (vec![Action::Shed; seen.offers.len()], 1.0 - seen.other_load);
        for (rank, (class, action, form)) in steps.into_iter().enumerate() {
            // The gate itself trims a step that mostly fits, and free slots go to one that mostly does not.
            if room < form.load / 2.0 && rank > 0 {
                break;
            }
            (actions[class], room) = (action, room - form.load);
        }
        Some(actions)
    }
}
