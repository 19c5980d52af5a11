//! Keeps what a learner was asked until the outcome is known, and makes examples of the two.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::history::History;
use crate::learner::Example;

/// More examples a day than this say little that is new.
const EXAMPLES_A_DAY: f64 = 288.0;
/// An example counts by its scale, as absolute error does, up to this many times the usual.
const MAX_WEIGHT: f64 = 4.0;
const SCALE_MEMORY: f64 = 1_000.0;

/// A question whose answer is `(outcome - origin) / scale`.
#[derive(Debug)]
pub(crate) struct Query {
    pub input: Arc<[f32]>,
    pub origin: f64,
    pub scale: f64,
}

/// Keeps questions until their answers are known.
#[derive(Debug, Default)]
pub(crate) struct PendingQueries {
    pending: VecDeque<Option<Query>>,
    /// The mean logarithm of their scales, and how many it is of.
    usual: (f64, f64),
}

impl PendingQueries {
    /// Call it once a step, before [`ask`](Self::ask). Also says whether the example is one to learn from.
    pub fn answer(&mut self, history: &History) -> Option<(Example, bool)> {
        let is_due = self.pending.len() == history.settings.horizon;
        let (Query { input, origin, scale }, outcome) =
            self.pending.pop_front_if(|_| is_due).flatten().zip(history.outcomes.get(history.now))?;
        self.usual.1 = (self.usual.1 + 1.0).min(SCALE_MEMORY);
        self.usual.0 += (scale.ln() - self.usual.0) / self.usual.1;
        let example = Example {
            input,
            outcome: ((outcome - origin) / scale).clamp(-1e3, 1e3) as f32,
            weight: (scale / self.usual.0.exp()).min(MAX_WEIGHT) as f32,
        };
        let is_kept = history.is_sampled(EXAMPLES_A_DAY / history.settings.day() as f64);
        Some((example, is_kept && !history.is_ignored(history.now)))
    }

    pub fn ask(&mut self, query: Option<Query>) {
        self.pending.push_back(query);
    }
}
