//! Models that learn from examples. Networks live in another crate, and join through this.

use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::sync::Arc;

use crate::Part;
use crate::history::History;

/// More examples a day than this say little that is new.
const EXAMPLES_A_DAY: f64 = 288.0;
/// An example counts by its scale, as absolute error does, up to this many times the usual.
const MOST_WEIGHT: f64 = 4.0;
const SCALE_MEMORY: f64 = 1_000.0;

/// Inputs and outcomes are scaled to about 1, so that any series can teach any other.
#[derive(Clone, Debug)]
pub struct Example {
    pub input: Arc<[f32]>,
    pub outcome: f32,
    pub weight: f32,
}

pub trait Learner: Debug + Send + Sync {
    fn learn(&mut self, example: Example);

    /// None until it has learned enough.
    fn predict(&self, input: &[f32]) -> Option<f32>;
}

/// Makes a series' learner for one part. It may be a handle on a model that many share.
#[derive(Clone)]
pub struct Guest {
    pub part: Part,
    pub make: Arc<dyn Fn() -> Box<dyn Learner> + Send + Sync>,
}

impl Debug for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.part.fmt(f)
    }
}

/// A question whose answer is `(outcome - origin) / scale`.
#[derive(Debug)]
pub(crate) struct Question {
    pub input: Arc<[f32]>,
    pub origin: f64,
    pub scale: f64,
}

/// Keeps questions until their answers are known.
#[derive(Debug, Default)]
pub(crate) struct Questions {
    pending: VecDeque<Option<Question>>,
    /// The mean logarithm of their scales, and how many it is of.
    usual: (f64, f64),
}

impl Questions {
    /// Call it once a step, before [`ask`](Self::ask). Also says whether the example is one to learn from.
    pub fn answer(&mut self, history: &History) -> Option<(Example, bool)> {
        let is_due = self.pending.len() == history.settings.horizon;
        let (Question { input, origin, scale }, outcome) =
            self.pending.pop_front_if(|_| is_due).flatten().zip(history.outcomes.get(history.now))?;
        self.usual.1 = (self.usual.1 + 1.0).min(SCALE_MEMORY);
        self.usual.0 += (scale.ln() - self.usual.0) / self.usual.1;
        let example = Example {
            input,
            outcome: ((outcome - origin) / scale).clamp(-1e3, 1e3) as f32,
            weight: (scale / self.usual.0.exp()).min(MOST_WEIGHT) as f32,
        };
        let is_kept = history.is_sampled(EXAMPLES_A_DAY / history.settings.day() as f64);
        Some((example, is_kept && !history.is_ignored(history.now)))
    }

    pub fn ask(&mut self, question: Option<Question>) {
        self.pending.push_back(question);
    }
}
