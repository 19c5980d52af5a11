//! How long recent bursts have lasted, to tell whether the present one will be over by the horizon.

use std::collections::VecDeque;

use crate::history::History;

/// Demand is in a burst while it is over this many times its running level.
const JUMP: f64 = 1.5;
const MAX_BURSTS: usize = 64;
/// A burst says nothing of one that is over this many times as high.
const COMPARABLE: f64 = 2.0;
/// A burst is brief if under this share of those like it went on for another horizon.
const LASTING: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default)]
struct Burst {
    steps: i64,
    peak: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Bursts {
    present: Burst,
    /// Newest first.
    past: VecDeque<Burst>,
}

fn is_burst(history: &History, value: f64) -> bool {
    value > JUMP * history.levels[2]
}

impl Bursts {
    pub fn step(&mut self, history: &History) {
        match history.values.get(history.now) {
            Some(value) if is_burst(history, value) => {
                self.present = Burst { steps: self.present.steps + 1, peak: self.present.peak.max(value) }
            }
            Some(_) if self.present.steps > 0 && !history.is_ignored(history.now) => {
                self.past.truncate(MAX_BURSTS - 1);
                self.past.push_front(std::mem::take(&mut self.present));
            }
            // A gap hides how long the burst lasted.
            _ => self.present = Burst::default(),
        }
    }

    /// The present burst counts as one that lasts, so a burst that is higher or longer than all but a few is never brief.
    pub fn is_brief(&self, history: &History, value: f64) -> bool {
        let lasted = |steps: i64| {
            let alike =
                self.past.iter().filter(|burst| burst.steps >= steps && COMPARABLE * burst.peak >= value);
            alike.count() as f64 + 1.0
        };
        let age = self.present.steps.max(1);
        is_burst(history, value) && lasted(age + history.horizon()) < LASTING * lasted(age)
    }
}
