//! Online: exponential smoothing, with whichever time constant has lately done best.

use std::collections::VecDeque;

use super::Member;
use crate::history::History;

const CANDIDATES: usize = 6;
const MEMORY_IN_HORIZONS: f64 = 50.0;

#[derive(Debug, Default)]
pub(super) struct Smoothing {
    /// Each has three times the time constant of the one before.
    levels: Option<[f64; CANDIDATES]>,
    errors: [f64; CANDIDATES],
    pending: VecDeque<Option<[f64; CANDIDATES]>>,
}

impl Member for Smoothing {
    fn step(&mut self, history: &History) -> Option<f64> {
        let is_due = self.pending.len() == history.settings.horizon;
        let due = self.pending.pop_front_if(|_| is_due).flatten();
        if let Some(outcome) = history.outcomes.get(history.now) {
            for (error, said) in self.errors.iter_mut().zip(due.into_iter().flatten()) {
                *error += ((outcome - said).abs() - *error) / (MEMORY_IN_HORIZONS * history.horizon() as f64);
            }
            for (index, level) in (0..).zip(self.levels.get_or_insert([outcome; CANDIDATES])) {
                *level += (outcome - *level) / 3f64.powi(index);
            }
        }
        self.levels = self.levels.filter(|_| history.last().is_some());
        self.pending.push_back(self.levels);
        self.levels?.into_iter().zip(self.errors).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(level, _)| level)
    }
}
