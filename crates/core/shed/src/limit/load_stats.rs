//! What the service is doing now, and what it usually does. Times are in targets.

use super::observation::Observation;
use super::window::Window;

/// Latency is followed over this many answers of a steady service, and throughput over twice that.
const RECENT_ANSWERS: f64 = 8.0;
/// The usual throughput is taken over this long.
const DEFAULT_TIME: f64 = 10.0;
/// The service is stalled once this many answers are missing in a row.
const MISSING_ANSWERS: f64 = 12.0;

#[derive(Debug, Default)]
pub(crate) struct LoadStats {
    /// The newest answers, and a longer stretch for rates.
    pub(super) recent: Window,
    pub(super) rate: Window,
    /// Over the times when the service had room.
    usual: Window,
    /// The time since a slot came back, and since a request was answered rather than given up on.
    pub(super) silent_for: f64,
    pub(super) unanswered_for: f64,
    pub(super) failures: u32,
    /// Learning has been cut short, because what it would learn next is an overload.
    pub(super) is_warm: bool,
    /// For how long requests have been queued.
    pub(super) queued_for: f64,
    /// The lowest of the newest latencies.
    pub(super) fastest: f64,
    /// The mean latency in the last tick that had an answer, if that is over normal.
    newest: f64,
}

impl LoadStats {
    pub(super) fn add(&mut self, seen: &Observation, variation: f64, has_room: bool) {
        let Observation { dt, answers, .. } = *seen;
        self.silent_for = if seen.departed > 0 { 0.0 } else { self.silent_for + dt };
        self.queued_for = if seen.queued > 0 { self.queued_for + dt } else { 0.0 };
        let is_idle = seen.in_flight == 0 && seen.departed == 0 && !seen.is_bound;
        if answers.count > f64::from(seen.failures) || is_idle {
            (self.unanswered_for, self.failures) = (0.0, 0);
        } else {
            (self.unanswered_for, self.failures) = (self.unanswered_for + dt, self.failures + seen.failures);
        }
        if let Some(fastest) = seen.latencies.min_from(0.1 * self.latency()) {
            let risen = self.fastest * (answers.count / RECENT_ANSWERS).exp();
            self.fastest = if self.fastest > 0.0 { fastest.min(risen) } else { fastest };
        }

        // Each forgets by count where answers are few, and by time where they are many.
        if answers.count > 0.0 {
            self.newest = (answers.latency / answers.count).max(self.normal());
        }
        // After a backlog, its latencies must not set the pace at which they are forgotten.
        let (latency, enough) = (
            self.latency().min(2.0 * self.newest).max(dt),
            RECENT_ANSWERS * variation.powi(2).clamp(1.0, 5.0),
        );
        let by_time = 2.0 * dt / latency;
        let stale = dt / (2.0 * latency).max(1.0);
        // The last answers never fade to nothing, so that an idle service keeps its latency.
        let least = (1e-9 / self.recent.answers.count).min(1.0);
        self.recent.fade((-(answers.count / enough).min(by_time).max(stale)).exp().max(least));
        self.rate
            .fade((-(dt * self.throughput() / (2.0 * RECENT_ANSWERS)).min(by_time).max(stale / 4.0)).exp());
        self.recent.add(seen);
        self.rate.add(seen);
        if has_room {
            self.usual.fade((-dt / DEFAULT_TIME.max(10.0 * latency)).exp());
            self.usual.add(seen);
        }
    }

    /// Takes `window` for the present, if the newest latencies are mostly those of a backlog from before it.
    pub(super) fn forget_backlog(&mut self, window: &Window) {
        if self.latency() > 2.0 * window.latency().max(window.concurrency() / window.throughput()) {
            (self.recent, self.rate) = (*window, *window);
        }
    }

    /// These four are zero until there has been an answer.
    pub fn latency(&self) -> f64 {
        if self.recent.answers.count > 0.0 { self.recent.latency() } else { 0.0 }
    }

    pub fn normal(&self) -> f64 {
        if self.recent.answers.count > 0.0 { self.recent.normal() } else { 0.0 }
    }

    pub fn throughput(&self) -> f64 {
        if self.rate.elapsed > 0.0 { self.rate.throughput() } else { 0.0 }
    }

    pub fn usual_throughput(&self) -> f64 {
        if self.usual.elapsed > 0.0 { self.usual.throughput() } else { 0.0 }
    }

    /// Whether it serves much less than it usually does.
    pub fn is_below_usual(&self) -> bool {
        self.throughput() < 0.7 * self.usual_throughput()
    }

    /// Whether about as many requests are leaving as are arriving.
    pub(super) fn keeps_up(&self) -> bool {
        self.rate.arrivals < 1.2 * self.rate.departed + 3.0 * self.rate.departed.sqrt() + 3.0
    }

    /// Whether `window` has requests that were overtaken and late, though the service usually has hardly any.
    pub(super) fn shows_starvation(&self, window: &Window) -> bool {
        let usual = self.usual.starved / self.usual.departed;
        self.usual.departed >= 50.0
            && usual < 0.01
            && window.starved > (0.005 + 3.0 * usual) * window.departed
    }

    /// The slot time, for each answer, of requests that give none.
    pub(super) fn overhead(&self) -> f64 {
        self.usual.overhead()
    }

    /// Whether it has not yet seen enough of the service to know what is usual.
    pub fn is_cold(&self) -> bool {
        !self.is_warm
            && (self.usual.answers.count < 3.0 || self.usual.elapsed < (8.0 * self.normal()).clamp(1.5, 4.0))
    }

    /// Whether no answer has come for longer than any queue would explain.
    pub fn is_stalled(&self) -> bool {
        let missing = (MISSING_ANSWERS / self.usual_throughput()).max(self.normal());
        self.silent_for.min(self.unanswered_for) > missing.min((2.0 * self.normal()).max(0.5))
    }

    /// Whether no slot has come back for longer than the present latency would explain.
    pub(super) fn is_silent(&self) -> bool {
        self.silent_for > (2.0 * self.latency()).max(0.5)
    }
}
