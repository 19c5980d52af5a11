//! Cuts the limit at once when the service fails, or falls behind.

use super::backlog::Backlog;
use super::profile::FEWEST_SAMPLES;
use super::schedule::Schedule;
use super::{LATENCY_AFTER_CUT, Limiter, Observation, Phase, whole};

impl Limiter {
    pub(super) fn is_failing(&self) -> bool {
        self.window.overloads >= 3.0 && self.window.overloads > self.window.samples / 2.0
    }

    pub(super) fn back_off(&mut self) {
        let in_use = self.window.concurrency().min(self.limit.into());
        self.profile.unloaded = None;
        self.start_over(whole(in_use / 2.0), false);
    }

    pub(super) fn has_collapsed(&self, seen: &Observation) -> bool {
        // A lone slow request also stops completions, so other signs must agree.
        let suffers = seen.reached || (self.window.late >= FEWEST_SAMPLES && self.profile.is_pressed());
        let just_cut = matches!(self.phase, Phase::Holding { after_cut: true })
            && (self.window.elapsed < 10.0 || self.limit == 1);
        let usual_share =
            self.profile.mean().map_or(1.0, |mean| (mean / self.profile.intolerable()).min(1.0));
        suffers
            && !just_cut
            && self.backlog.is_alarming(seen.in_flight, usual_share, self.profile.variation())
    }

    /// Admits nothing until the backlog is down to what the throughput seen meanwhile clears in good time.
    pub(super) fn drain(&mut self, seen: &Observation, departed: f64, elapsed: f64, most: u32) {
        let latency = LATENCY_AFTER_CUT.max(self.profile.unloaded.unwrap_or(0.0));
        self.limit = whole(departed / elapsed * latency).min(most.max(1));
        self.settling = f64::INFINITY;
        if seen.in_flight <= self.limit {
            self.start_over(self.limit, true);
        } else {
            self.phase = Phase::Draining { departed, elapsed, most };
        }
    }

    /// Forgets what was measured before a cut.
    fn start_over(&mut self, limit: u32, after_cut: bool) {
        self.move_to(limit, Phase::Holding { after_cut });
        self.home = None;
        self.schedule = Schedule::default();
        self.backlog = Backlog::default();
        self.onset = None;
        self.profile.forget_tail();
    }
}
