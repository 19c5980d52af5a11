//! Models that learn from examples. Networks live in another crate, and join through this.

use std::fmt::{self, Debug};
use std::sync::Arc;

use crate::Part;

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
pub struct Plugin {
    pub part: Part,
    pub make: Arc<dyn Fn() -> Box<dyn Learner> + Send + Sync>,
}

impl Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.part.fmt(f)
    }
}
