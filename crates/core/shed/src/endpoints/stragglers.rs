//! How old a request has to be, and by what it has to have been overtaken, to be a straggler. Times are in targets.

use alse_control::Histogram;

use crate::meter::RecentMean;

/// A request is a straggler once it is this many times older than the usual answer, and has taken this long.
const STRAGGLER_AFTER: f64 = 3.5;
const MIN_AGE: f64 = 0.25;
/// The answers, and the time, that make the usual one.
const USUAL_ANSWERS: f64 = 32.0;
const DEFAULT_TIME: f64 = 3.0;
/// An answer under this share of the usual one may have skipped the queue, so it overtakes nothing.
const INSTANT: f64 = 0.1;

#[derive(Debug)]
pub(super) struct StragglerRule {
    /// Recent latencies, each weighted by itself, so that instant answers do not hide a queue that others wait in.
    usual: f64,
    usual_at: f64,
    mean: RecentMean,
    /// When the newest request that has been answered was admitted.
    newest_answered: f64,
}

impl Default for StragglerRule {
    fn default() -> Self {
        Self { usual: 0.0, usual_at: 0.0, mean: RecentMean::over(USUAL_ANSWERS), newest_answered: 0.0 }
    }
}

impl StragglerRule {
    pub fn note_answers(&mut self, now: f64, latencies: &Histogram) {
        if latencies.is_empty() {
            return;
        }
        let ((sum, squares), since) = (latencies.moments(), now - std::mem::replace(&mut self.usual_at, now));
        self.mean.add(sum, latencies.len() as f64);
        let weight = (sum / (USUAL_ANSWERS / 2.0 * self.usual)).max(since.min(1.0) / DEFAULT_TIME).min(1.0);
        self.usual += weight * (squares / sum - self.usual);
        if let Some(fastest) = latencies.min_from(INSTANT * self.usual) {
            self.newest_answered = self.newest_answered.max(now - fastest);
        }
    }

    pub fn age(&self) -> f64 {
        // Slow answers that kept their slots lengthen the usual one, which would let ever slower ones keep theirs.
        let most = (STRAGGLER_AFTER * self.mean.value().unwrap_or(0.0)).max(1.0);
        (STRAGGLER_AFTER * self.usual).clamp(MIN_AGE, most)
    }

    /// Requests admitted before this time are `age` old and have been overtaken. In a queue or a pause nothing
    /// overtakes, so requests that merely wait their turn keep their slots.
    pub fn cutoff(&self, now: f64, age: f64) -> f64 {
        (now - age).min(self.newest_answered - age / 2.0)
    }

    /// A backlog has drained. Its latencies no longer count as usual, and what is left of it is overtaken.
    pub fn forget_backlog(&mut self, now: f64, normal: f64) {
        (self.usual, self.newest_answered) = (self.usual.min(2.0 * normal), now);
    }
}
