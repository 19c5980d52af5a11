//! Says whether the gate may refuse. It may only when all of these hold:
//!
//! - The limit has seen that more requests in flight only delay the others.
//! - More is waiting than the service can serve in time, and more than chance or a clump would bring.
//! - Arrivals keep up with capacity, so the backlog will not clear by itself.
//!
//! Overload then lasts until the first or the last no longer holds. Times are in targets.

use serde::Serialize;

use crate::meter::RecentMean;

/// At 70% load, chance alone makes a queue this long for under one request in a thousand.
pub(crate) const CHANCE_BACKLOG: f64 = 20.0;
/// Clumps multiply that by their size, up to this. Their size is taken over this many requests.
const MAX_CLUMP: f64 = 50.0;
const CLUMP_MEMORY: f64 = 1_000.0;
/// Overload ends when arrivals have fallen this many requests, and half a target's worth, short of this share of capacity.
const SHORTFALL: f64 = 20.0;
const SHARE_OF_CAPACITY: f64 = 0.9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Healthy,
    /// Requests wait or are slower than normal, and none is refused for it.
    InDoubt,
    Overloaded,
}

/// One tick's worth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Evidence {
    pub dt: f64,
    pub is_slow: bool,
    pub is_saturated: bool,
    /// Requests that are queued, or in flight past the limit.
    pub backlog: f64,
    pub arrivals: f64,
    /// Requests that can be served in a target.
    pub capacity: f64,
}

#[derive(Debug)]
pub(crate) struct Detector {
    health: Health,
    /// A cumulative sum of how far arrivals have fallen short.
    shortfall: f64,
    /// How many requests arrive together: the variance of a tick's arrivals over their mean.
    clump: RecentMean,
    last_arrivals: f64,
}

impl Default for Detector {
    fn default() -> Self {
        Self {
            health: Health::Healthy,
            shortfall: 0.0,
            clump: RecentMean::over(CLUMP_MEMORY),
            last_arrivals: 0.0,
        }
    }
}

impl Detector {
    pub fn step(&mut self, seen: &Evidence) {
        let in_time = seen.capacity / 2.0;
        // Only falls count, so that the start of a surge is not taken for a clump.
        let change = seen.arrivals - std::mem::replace(&mut self.last_arrivals, seen.arrivals);
        if self.health != Health::Overloaded {
            self.clump.add(change.min(0.0).powi(2), seen.arrivals);
        }
        let clump = self.clump.value().map_or(1.0, |clump| clump.min(MAX_CLUMP) / 2.0).max(1.0);
        let is_backed_up = seen.backlog > in_time + CHANCE_BACKLOG * clump;
        let enough = SHORTFALL + in_time;
        self.shortfall = (self.shortfall + SHARE_OF_CAPACITY * seen.capacity * seen.dt - seen.arrivals)
            .max(0.0)
            .min(1.25 * enough);
        let is_overloaded = seen.is_saturated
            && self.shortfall < enough
            && (is_backed_up || self.health == Health::Overloaded);
        self.health = if is_overloaded {
            Health::Overloaded
        } else if seen.is_slow || seen.backlog > 0.0 {
            Health::InDoubt
        } else {
            Health::Healthy
        };
    }

    pub fn resume(&mut self, is_overloaded: bool) {
        self.health = if is_overloaded { Health::Overloaded } else { Health::Healthy };
    }

    pub fn health(&self) -> Health {
        self.health
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twice the capacity is offered, and a target's worth is waiting.
    const OVERLOAD: Evidence = Evidence {
        dt: 0.1,
        is_slow: true,
        is_saturated: true,
        backlog: 100.0,
        arrivals: 20.0,
        capacity: 100.0,
    };

    fn after(ticks: &[(usize, Evidence)]) -> Health {
        let mut detector = Detector::default();
        ticks
            .iter()
            .flat_map(|&(count, seen)| std::iter::repeat_n(seen, count))
            .for_each(|seen| detector.step(&seen));
        detector.health()
    }

    #[test]
    fn overload_takes_saturation_a_backlog_and_arrivals_that_keep_up() {
        assert_eq!(after(&[(1, OVERLOAD)]), Health::Overloaded);
        for doubtful in [
            Evidence { is_saturated: false, ..OVERLOAD },
            Evidence { backlog: 60.0, ..OVERLOAD },
            Evidence { arrivals: 3.0, ..OVERLOAD },
        ] {
            assert_eq!(after(&[(50, doubtful)]), Health::InDoubt, "{doubtful:?}");
        }
        assert_eq!(after(&[(50, Evidence { is_slow: false, backlog: 0.0, ..OVERLOAD })]), Health::Healthy);
    }

    #[test]
    fn overload_outlasts_the_backlog_that_shedding_removes_but_not_the_demand() {
        let shedding = Evidence { backlog: 0.0, is_slow: false, ..OVERLOAD };
        assert_eq!(after(&[(1, OVERLOAD), (1_000, shedding)]), Health::Overloaded);
        assert_eq!(
            after(&[(1_000, OVERLOAD), (20, Evidence { arrivals: 5.0, ..shedding })]),
            Health::Healthy
        );
    }

    #[test]
    fn a_backlog_no_larger_than_the_usual_clumps_make_is_no_overload() {
        let quiet = |arrivals| (1, Evidence { arrivals, backlog: 0.0, ..OVERLOAD });
        let clumps = [quiet(30.0), quiet(0.0)].repeat(50);
        assert_eq!(after(&[&clumps[..], &[(1, OVERLOAD)]].concat()), Health::InDoubt);
        assert_eq!(
            after(&[&clumps[..], &[(1, Evidence { backlog: 500.0, ..OVERLOAD })]].concat()),
            Health::Overloaded
        );
    }
}
