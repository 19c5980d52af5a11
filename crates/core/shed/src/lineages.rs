//! What each lineage has cost so far. Every update is a maximum or a sum of the gate's own admissions, so
//! events that are late, repeated or lost do no harm.

use std::time::Duration;

use crate::{LruMap, Progress, Tenant};

const REMEMBERED: usize = 50_000;
/// One that has been silent for twice this long is forgotten.
const AGE_EVERY: Duration = Duration::from_mins(5);
/// After this many steps it starts again as new, so that keeping one id buys no lasting place in front.
const MAX_STEPS: u32 = 64;

#[derive(Debug)]
pub struct Lineages {
    known: LruMap<Lineage>,
    aged_at: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    pub tokens: u32,
    /// The furthest that it has reached.
    pub phase: usize,
    steps: u32,
    is_over: bool,
    /// The first whose request was admitted in it.
    owner: Option<Tenant>,
}

impl Lineage {
    pub fn is_open_to(&self, tenant: Tenant) -> bool {
        self.owner.is_none_or(|owner| owner.id == tenant.id)
    }

    pub fn progress(&self, costly_tokens: u32) -> Progress {
        match self.steps {
            0 => Progress::New,
            _ if self.tokens >= costly_tokens => Progress::Costly,
            _ => Progress::Begun,
        }
    }
}

impl Default for Lineages {
    fn default() -> Self {
        Self { known: LruMap::new(REMEMBERED), aged_at: Duration::ZERO }
    }
}

impl Lineages {
    /// `id` is a hash.
    pub fn get(&mut self, now: Duration, id: u64) -> Lineage {
        self.age(now);
        self.known
            .get(id)
            .copied()
            .filter(|lineage| !lineage.is_over && lineage.steps < MAX_STEPS)
            .unwrap_or_default()
    }

    pub fn admit(&mut self, now: Duration, id: u64, tenant: Tenant, phase: usize, tokens: u32) {
        let so_far = self.get(now, id);
        *self.known.entry(id, Lineage::default) = Lineage {
            tokens: so_far.tokens.saturating_add(tokens),
            phase: so_far.phase.max(phase),
            steps: so_far.steps + 1,
            is_over: false,
            owner: Some(tenant),
        };
    }

    /// It has reached `phase`, having spent `tokens` in all.
    pub fn advance(&mut self, now: Duration, id: u64, phase: usize, tokens: u32) {
        self.age(now);
        let lineage = self.known.entry(id, Lineage::default);
        (lineage.tokens, lineage.phase) = (lineage.tokens.max(tokens), lineage.phase.max(phase));
        lineage.steps = lineage.steps.max(u32::from(tokens > 0));
    }

    /// It is remembered as over, so that a late event does not revive it.
    pub fn end(&mut self, id: u64) {
        self.known.entry(id, Lineage::default).is_over = true;
    }

    fn age(&mut self, now: Duration) {
        let periods = now.saturating_sub(self.aged_at).div_duration_f64(AGE_EVERY) as u32;
        (0..periods.min(2)).for_each(|_| self.known.age());
        self.aged_at += periods * AGE_EVERY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::ZERO;

    #[test]
    fn the_order_and_number_of_events_do_not_matter() {
        let after = |events: &[(usize, u32)]| {
            let mut lineages = Lineages::default();
            events.iter().for_each(|&(phase, tokens)| lineages.advance(NOW, 1, phase, tokens));
            lineages.get(NOW, 1)
        };
        assert_eq!(after(&[(3, 900), (2, 200), (3, 900)]), after(&[(3, 900)]));
        assert_eq!(
            [900, 901].map(|costly| after(&[(3, 900)]).progress(costly)),
            [Progress::Costly, Progress::Begun]
        );
    }

    #[test]
    fn one_that_is_over_silent_or_endless_is_new_again() {
        let mut lineages = Lineages::default();
        lineages.end(1);
        lineages.advance(NOW, 1, 2, 5_000);
        (0..MAX_STEPS).for_each(|_| lineages.admit(NOW, 2, Tenant::default(), 1, 100));
        lineages.admit(NOW, 3, Tenant::default(), 1, 100);
        let mut progress = |now, id| lineages.get(now, id).progress(1_000);
        assert_eq!([1, 2, 3].map(|id| progress(NOW, id)), [Progress::New, Progress::New, Progress::Begun]);
        assert_eq!(progress(2 * AGE_EVERY, 3), Progress::New);
    }
}
