//! Offline: what demand was at this time on days like this one.

use super::Member;
use crate::history::History;

#[derive(Debug)]
pub(super) struct SeasonalIndex;

impl Member for SeasonalIndex {
    fn step(&mut self, history: &History) -> Option<f64> {
        self.expects(history, history.slot_ahead)
    }

    fn expects(&self, history: &History, slot: i64) -> Option<f64> {
        history.seasons.like_days.get(slot)
    }
}
