//! What the tick remembers of one endpoint. Times are in targets.

use std::sync::atomic::Ordering::Relaxed;

use super::Entry;
use super::cap::{Cap, Progress};
use super::cohorts::Ages;
use super::normal::Normal;
use super::stragglers::StragglerRule;
use crate::meter::Answers;

/// What the limit tells the tracker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrackingMode {
    /// The service has room, so its latencies are normal ones.
    pub learns: bool,
    /// Little is known yet, and the first answers are the fastest.
    pub is_cold: bool,
    pub retires: bool,
    pub recovery: f64,
}

/// After this many stragglers with no answer between them, an endpoint has stopped answering.
const STUCK_AFTER: u32 = 5;
/// An endpoint with nothing open is forgotten after this many recovery times, or one if it was hardly used.
const FORGOTTEN_AFTER: f64 = 300.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub normal: Normal,
    pub cap: Option<Cap>,
    ages: Ages,
    since_answer: f64,
    /// In recovery times.
    idle_for: f64,
    open: u32,
    stragglers_in_a_row: u32,
}

impl Record {
    /// Takes the answers since the last tick. `slowdown` is that of the other endpoints.
    pub fn learn(&mut self, entry: &Entry, dt: f64, slowdown: f64, mode: TrackingMode) -> Answers {
        let (count, sum) = entry.drain();
        self.since_answer += dt;
        if count == 0.0 {
            return Answers::default();
        }
        let (latency, since) = (sum / count, std::mem::take(&mut self.since_answer));
        if mode.learns && mode.is_cold {
            self.normal.start(count, latency);
        } else if mode.learns {
            self.normal.learn(count, latency, since);
        } else if !self.normal.is_known() {
            self.normal.learn(count, latency / slowdown.max(1.0), since);
        }
        self.stragglers_in_a_row = 0;
        Answers { count, latency: sum, normal: self.normal.latency().unwrap_or(latency) * count }
    }

    /// Takes its stragglers out of the limit. Returns how many they are, and for how long each held its slot.
    pub fn retire(&mut self, entry: &Entry, now: f64, rule: &StragglerRule, retires: bool) -> (u32, f64) {
        let age = if self.never_answers() { 0.0 } else { rule.age() * entry.relative_target() };
        let before = match retires {
            true if self.never_answers() => now,
            true => rule.cutoff(now, age),
            false => f64::NEG_INFINITY,
        };
        let retired = entry.cohorts.retire(&mut self.ages, now, age, before);
        self.stragglers_in_a_row = self.stragglers_in_a_row.saturating_add(retired);
        (retired, age)
    }

    /// Its requests are then stragglers from the start.
    pub fn never_answers(&self) -> bool {
        self.stragglers_in_a_row >= STUCK_AFTER && !self.normal.is_known()
    }

    /// Whether it used to answer, and none of its last `stuck` requests has been.
    pub fn has_stopped(&self, stuck: u32) -> bool {
        self.normal.is_known() && self.stragglers_in_a_row >= stuck.min(STUCK_AFTER)
    }

    /// Moves its cap, if it has one. `dt` is in recovery times.
    pub fn follow(&mut self, entry: &Entry, dt: f64, answers: Answers, new_stragglers: u32) {
        let open = entry.open();
        let admitted = f64::from(open) + answers.count > f64::from(std::mem::replace(&mut self.open, open));
        self.idle_for = if open > 0 || answers.count > 0.0 { 0.0 } else { self.idle_for + dt };
        if let Some(cap) = &mut self.cap {
            let prompt_answers = if answers.latency < answers.count { answers.count } else { 0.0 };
            let most = cap.step(dt, Progress { open, admitted, prompt_answers, new_stragglers });
            entry.cap.store(most.unwrap_or(0), Relaxed);
            self.cap.take_if(|_| most.is_none());
        }
    }

    /// Clears it for another endpoint if it has long been idle.
    pub fn expire(&mut self) -> bool {
        let kept_for = if self.normal.is_known() { FORGOTTEN_AFTER } else { 1.0 };
        let is_expired = self.idle_for > kept_for && self.cap.is_none();
        if is_expired {
            *self = Self { ages: self.ages.clone(), ..Self::default() };
        }
        is_expired
    }
}
