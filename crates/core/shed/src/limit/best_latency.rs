//! The lowest latency that the service has lately had under load, which its normal latency cannot exceed.
//!
//! A gate that drains alone sees no change while others still fill the service, just as if it were merely slow. If it
//! then let everything in, the others would conclude the same. Times are in targets.

/// A normal up to this is always believed, since even a wrong one keeps the target.
const HARMLESS: f64 = 0.35;
/// In recovery times: how long other gates get to drain, and how long a latency counts that a limit brought.
const TIME_TO_DRAIN: f64 = 0.6;
const MEMORY: f64 = 4.0;
/// A latency inside the target, or within this factor of the best, shows that the best still holds.
const NEAR: f64 = 1.5;

#[derive(Debug)]
pub(super) struct BestLatency {
    latency: f64,
    holds_for: f64,
    /// A limit was seen to help.
    is_confirmed: bool,
    recovery: f64,
}

impl BestLatency {
    pub fn new(recovery: f64) -> Self {
        Self { latency: 0.0, holds_for: 0.0, is_confirmed: false, recovery }
    }

    pub fn pass(&mut self, time: f64) {
        self.holds_for -= time;
    }

    /// Until the others have drained too, the old `normal` stands.
    pub fn note_drain(&mut self, normal: f64) {
        if self.holds_for <= 0.0 {
            (self.latency, self.holds_for, self.is_confirmed) =
                (normal, TIME_TO_DRAIN * self.recovery, false);
        }
    }

    /// A drain has ended at this `latency`. The others' backlog takes a few times as long to clear.
    pub fn note_drained(&mut self, latency: f64) {
        if self.latency > 0.0 {
            self.holds_for = self.holds_for.max((3.0 * latency).min(self.recovery));
        }
    }

    /// A limit that binds has had this `latency`, and `is_from_load` if trials or a drain show that it depends on the limit.
    pub fn note_window(&mut self, latency: f64, is_from_load: bool) {
        let highest = self.highest_normal();
        self.is_confirmed = is_from_load || (self.is_confirmed && self.holds_for > 0.0);
        if self.is_confirmed && latency < (NEAR * highest).max(1.0) {
            (self.latency, self.holds_for) = (latency.min(highest), MEMORY * self.recovery);
        }
    }

    pub fn highest_normal(&self) -> f64 {
        if self.holds_for > 0.0 { self.latency.max(HARMLESS) } else { f64::INFINITY }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_keeps_the_old_normal_only_until_the_others_have_had_time_to_drain() {
        let mut best = BestLatency::new(10.0);
        best.note_drain(0.5);
        best.pass(5.0);
        best.note_drain(0.5);
        assert_eq!(best.highest_normal(), 0.5);
        best.pass(1.0);
        assert_eq!(best.highest_normal(), f64::INFINITY);
    }

    #[test]
    fn a_long_backlog_gives_the_others_longer_but_no_more_than_a_recovery_time() {
        let mut best = BestLatency::new(10.0);
        best.note_drain(0.5);
        best.note_drained(20.0);
        best.pass(9.0);
        assert_eq!(best.highest_normal(), 0.5);
        best.pass(1.0);
        assert_eq!(best.highest_normal(), f64::INFINITY);
    }

    #[test]
    fn a_latency_holds_for_as_long_as_it_is_seen_again() {
        let mut best = BestLatency::new(10.0);
        for latency in [0.6, 0.8, 0.8] {
            best.pass(30.0);
            best.note_window(latency, latency == 0.6);
        }
        best.pass(30.0);
        best.note_window(2.0, false);
        assert_eq!(best.highest_normal(), 0.6);
        best.pass(10.0);
        assert_eq!(best.highest_normal(), f64::INFINITY);
    }

    #[test]
    fn a_normal_well_inside_the_target_is_always_believed() {
        let mut best = BestLatency::new(10.0);
        best.note_window(0.01, true);
        assert_eq!(best.highest_normal(), HARMLESS);
    }
}
