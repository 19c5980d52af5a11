//! Gives the PI controller a short turn now and then, and falls back to it if the engine does worse.

use std::collections::VecDeque;

use super::Decider;

/// In steps. A turn's first steps still show the last one's work.
const TURN: u32 = 8;
const UNSETTLED: u32 = 3;
const BENCHED_FOR: u32 = 3_000;
/// In turns, of which the second is the PI controller's.
const ROUND: u32 = 16;
const ROUNDS_JUDGED: usize = 3;
/// Of the value on offer.
const TOLERATED: f64 = 0.02;

#[derive(Default)]
pub(super) struct Fallback {
    step: u32,
    /// Of the turns before, of and after the PI controller's.
    rewards: [f64; 3],
    /// What the engine gained over it, in the last rounds.
    gains: VecDeque<f64>,
    benched_for: u32,
}

impl Fallback {
    /// `reward` is of the step that has just ended. None if the engine may choose the next.
    pub fn step(&mut self, reward: f64) -> Option<Decider> {
        if let Some(left) = self.benched_for.checked_sub(1) {
            self.benched_for = left;
            return Some(Decider::Outperformed);
        }
        if let Some(sum) =
            self.rewards.get_mut((self.step / TURN) as usize).filter(|_| self.step % TURN >= UNSETTLED)
        {
            *sum += reward / f64::from(TURN - UNSETTLED);
        }
        self.step = (self.step + 1) % (ROUND * TURN);
        if self.step == 3 * TURN {
            let [before, own, after] = std::mem::take(&mut self.rewards);
            self.gains.truncate(ROUNDS_JUDGED - 1);
            self.gains.push_front(before.midpoint(after) - own);
            if self.gains.iter().filter(|&&gain| gain < -TOLERATED).count() == ROUNDS_JUDGED {
                *self = Self { benched_for: BENCHED_FOR, ..Self::default() };
            }
        }
        (self.step / TURN == 1).then_some(Decider::Comparing)
    }

    /// A comparison holds only within one overload.
    pub fn interrupt(&mut self) {
        if self.step < 3 * TURN {
            (self.step, self.rewards) = Default::default();
        }
    }
}
