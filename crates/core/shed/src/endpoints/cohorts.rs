//! Counts an endpoint's requests by when they were admitted, so that the oldest can be taken out of the limit
//! with no list of requests, lock or timer.

use std::array;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

const RING: u32 = 8;
/// A cohort spans this share of the age at which it is retired.
const SPAN: f64 = 0.25;

#[derive(Debug)]
pub(super) struct Cohorts {
    /// Each is a cohort's number in the upper half, and its open requests in the lower.
    ring: [AtomicU64; RING as usize],
    current: AtomicU32,
    /// Signed, because one may end between its cohort's retirement and this count's rise.
    stragglers: AtomicI32,
}

/// When each cohort took its last request, in targets. Only the tick uses it.
#[derive(Clone, Debug, Default)]
pub(super) struct Ages {
    closed_at: [f64; RING as usize],
    oldest: u32,
    opened_at: f64,
}

impl Default for Cohorts {
    fn default() -> Self {
        let ring = array::from_fn(|number| AtomicU64::new((number as u64) << 32));
        Self { ring, current: AtomicU32::new(0), stragglers: AtomicI32::new(0) }
    }
}

impl Cohorts {
    /// Returns the cohort that the request has joined.
    pub fn enter(&self) -> u32 {
        (self.cell(self.current.load(Relaxed)).fetch_add(1, Relaxed) >> 32) as u32
    }

    /// False if the request had become a straggler, and so holds no slot.
    pub fn leave(&self, cohort: u32) -> bool {
        let leave = |cell: u64| ((cell >> 32) as u32 == cohort).then(|| cell - 1);
        let holds_slot = self.cell(cohort).fetch_update(Relaxed, Relaxed, leave).is_ok();
        if !holds_slot {
            self.stragglers.fetch_sub(1, Relaxed);
        }
        holds_slot
    }

    pub fn in_flight(&self) -> u32 {
        self.ring.iter().map(|cell| cell.load(Relaxed) as u32).sum()
    }

    pub fn stragglers(&self) -> u32 {
        self.stragglers.load(Relaxed).max(0) as u32
    }

    /// Makes stragglers of the requests admitted before `before`, and returns how many they are.
    pub fn retire(&self, ages: &mut Ages, now: f64, straggler_age: f64, before: f64) -> u32 {
        let (current, mut retired) = (self.current.load(Relaxed), 0);
        while ages.oldest != current {
            let cell = self.cell(ages.oldest);
            if cell.load(Relaxed) as u32 > 0 && ages.closed_at[(ages.oldest % RING) as usize] > before {
                break;
            }
            retired += cell.swap(u64::from(ages.oldest.wrapping_add(RING)) << 32, Relaxed) as u32;
            ages.oldest = ages.oldest.wrapping_add(1);
        }
        if retired > 0 {
            self.stragglers.fetch_add(retired as i32, Relaxed);
        }
        if now >= ages.opened_at + SPAN * straggler_age && current.wrapping_sub(ages.oldest) < RING - 1 {
            (ages.closed_at[(current % RING) as usize], ages.opened_at) = (now, now);
            self.current.store(current.wrapping_add(1), Relaxed);
        }
        retired
    }

    fn cell(&self, cohort: u32) -> &AtomicU64 {
        &self.ring[(cohort % RING) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requests_from_before_the_horizon_become_stragglers() {
        let (cohorts, mut ages) = (Cohorts::default(), Ages::default());
        let old = [cohorts.enter(), cohorts.enter()];
        assert_eq!(cohorts.retire(&mut ages, 1.0, 1.0, 0.0), 0);
        let new = cohorts.enter();
        assert!(cohorts.leave(old[0]));
        assert_eq!([0.9, 1.0].map(|before| cohorts.retire(&mut ages, 2.0, 1.0, before)), [0, 1]);
        assert_eq!((cohorts.in_flight(), cohorts.stragglers()), (1, 1));
        assert_eq!([cohorts.leave(old[1]), cohorts.leave(new)], [false, true]);
        assert_eq!((cohorts.in_flight(), cohorts.stragglers()), (0, 0));
    }

    #[test]
    fn no_request_is_lost_when_nothing_is_retired_for_longer_than_the_ring_spans() {
        let (cohorts, mut ages) = (Cohorts::default(), Ages::default());
        let mut open = Vec::new();
        for now in 1..=100 {
            open.push(cohorts.enter());
            cohorts.retire(&mut ages, now.into(), 1.0, 0.0);
        }
        assert_eq!(cohorts.in_flight(), 100);
        assert!(open.into_iter().all(|cohort| cohorts.leave(cohort)));
    }
}
