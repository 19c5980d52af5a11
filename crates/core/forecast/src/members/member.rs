//! What the ensemble asks of each model.

use std::fmt::Debug;

use crate::history::History;

pub(crate) trait Member: Debug + Send + Sync {
    /// Called once for every step: learns from it, and forecasts the horizon if it can.
    fn step(&mut self, history: &History) -> Option<f64>;

    /// For an offline member, which looks a day ahead and ignores the present: its value at a wall-clock slot.
    fn expects(&self, _history: &History, _slot: i64) -> Option<f64> {
        None
    }
}
