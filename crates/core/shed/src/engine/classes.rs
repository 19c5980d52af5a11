//! Each class's counts and present action. They are atomics, since every request of a class touches them.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::MAX_CLASSES;

const STEERED: u8 = 1;
const SHED: u8 = 2;
const DEGRADED: u8 = 4;

/// The last is for requests in no class.
#[derive(Debug, Default)]
pub(crate) struct Classes([Counters; MAX_CLASSES + 1]);

#[derive(Debug, Default)]
struct Counters {
    action: AtomicU8,
    offered: AtomicU64,
    /// Of full and of degraded requests: how many ended, their nanoseconds, and how many were in time and late.
    forms: [[AtomicU64; 4]; 2],
}

pub(super) struct Tally {
    pub offered: f64,
    pub forms: [FormTally; 2],
}

pub(super) struct FormTally {
    pub ended: f64,
    pub held: f64,
    pub in_time: f64,
    pub late: f64,
}

impl Classes {
    pub fn offer(&self, class: u8) {
        self.of(class).offered.fetch_add(1, Relaxed);
    }

    pub fn is_shed(&self, class: u8) -> bool {
        self.of(class).action.load(Relaxed) & SHED != 0
    }

    /// None while no engine steers it.
    pub fn is_degraded(&self, class: u8) -> Option<bool> {
        let action = self.of(class).action.load(Relaxed);
        (action & STEERED != 0).then_some(action & DEGRADED != 0)
    }

    pub fn end(&self, class: u8, is_degraded: bool, held: Duration, succeeded: bool, is_late: bool) {
        let gains = [1, held.as_nanos() as u64, (succeeded && !is_late).into(), is_late.into()];
        for (counter, gain) in self.of(class).forms[usize::from(is_degraded)].iter().zip(gains) {
            counter.fetch_add(gain, Relaxed);
        }
    }

    /// Whether it is shed, and whether what is served of it is degraded.
    pub(super) fn steer(&self, index: usize, action: Option<(bool, bool)>) {
        let action = action.map_or(0, |(is_shed, is_degraded)| {
            STEERED | (u8::from(is_shed) * SHED) | (u8::from(is_degraded) * DEGRADED)
        });
        self.0[index].action.store(action, Relaxed);
    }

    pub(super) fn drain(&self, index: usize) -> Tally {
        let take = |counter: &AtomicU64| counter.swap(0, Relaxed) as f64;
        let form = |counters: &[AtomicU64; 4]| {
            let [ended, nanos, in_time, late] = counters.each_ref().map(take);
            FormTally { ended, held: nanos / 1e9, in_time, late }
        };
        Tally { offered: take(&self.0[index].offered), forms: self.0[index].forms.each_ref().map(form) }
    }

    fn of(&self, class: u8) -> &Counters {
        &self.0[usize::from(class).min(MAX_CLASSES)]
    }
}
