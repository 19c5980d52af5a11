//! Chooses which way to try next, how soon and how far.

use super::hint::Hint;
use super::window::Window;

/// The smallest change whose effect stands out of a window's noise, and the largest that is risked.
const LEAST_STEP: f64 = 1.25;
const MOST_STEP: f64 = 2.0;
const MOST_HINTED_STEP: f64 = 3.0;
/// A step down stops short of the hint, which overstates the excess of a service with mixed costs.
const HINT_TRUST: f64 = 0.75;
/// Each failure doubles the windows to wait, up to these. Trying lower at the knee costs goodput, so it
/// becomes rare. Trying higher is how new capacity is found, so it backs off only where it does harm.
const MOST_WAIT_LOWER: u32 = 8;
const MOST_WAIT_HIGHER: u32 = 3;
/// A lower limit is tried after this many windows even if the hint says that there is no need.
const DOUBT_HINT_AFTER: u32 = 24;
const DOUBTING_STEP: f64 = 1.5;
const CROWDED: f64 = 1.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Higher,
    Lower,
}

#[derive(Clone, Copy, Debug, Default)]
struct Backoff {
    wait: u32,
    left: u32,
}

impl Backoff {
    fn fail(&mut self, most: u32) {
        self.wait = (self.wait * 2).clamp(2, most);
        self.left = self.wait;
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Schedule {
    higher: Backoff,
    lower: Backoff,
    /// Trials kept in a row.
    streak: i32,
    last_rise_failed: bool,
    windows_since_lower: u32,
}

impl Schedule {
    /// Called at the end of each window at the held limit.
    pub fn next(&mut self, home: &Window, hint: &Hint, may_fall: bool, pressed: bool) -> Option<Direction> {
        self.last_rise_failed &= home.is_bound();
        self.higher.left = self.higher.left.saturating_sub(1);
        self.lower.left = self.lower.left.saturating_sub(1);
        self.windows_since_lower = if may_fall { self.windows_since_lower + 1 } else { 0 };
        let has_cause = pressed || is_crowded(home, hint) || self.windows_since_lower > DOUBT_HINT_AFTER;
        if may_fall && has_cause && self.lower.left == 0 {
            self.windows_since_lower = 0;
            Some(Direction::Lower)
        } else if home.is_bound() && self.higher.left == 0 {
            if pressed {
                self.higher.left = MOST_WAIT_HIGHER;
            }
            Some(Direction::Higher)
        } else {
            None
        }
    }

    pub fn may_stretch(&self) -> bool {
        !self.last_rise_failed
    }

    /// The service has changed, probably this way.
    pub fn expect(&mut self, direction: Direction) {
        match direction {
            Direction::Higher => {
                (self.higher, self.lower.left) = (Backoff::default(), self.lower.left.max(2))
            }
            Direction::Lower => self.lower = Backoff::default(),
        }
    }

    pub fn record(&mut self, direction: Direction, kept: bool, hint: &Hint) {
        self.streak = if kept { self.streak + 1 } else { 0 };
        if direction == Direction::Higher {
            self.last_rise_failed = !kept;
        }
        match (direction, kept) {
            (_, true) => (self.higher, self.lower) = Default::default(),
            (Direction::Lower, false) => self.lower.fail(MOST_WAIT_LOWER),
            (Direction::Higher, false) if hint.thrashes() => self.higher.fail(MOST_WAIT_HIGHER),
            (Direction::Higher, false) => self.higher.wait /= 2,
        }
    }

    pub fn forget_failures(&mut self) {
        (self.higher, self.lower, self.last_rise_failed) = Default::default();
    }

    /// Ends a run of growing steps.
    pub fn pause(&mut self) {
        self.streak = 0;
    }

    /// The factor by which to move. Noisy latencies need a longer step to show anything.
    pub fn step(&self, variation: f64) -> f64 {
        LEAST_STEP.max(1.0 + variation / 5.0).powi(1 + self.streak).min(MOST_STEP)
    }

    /// As far as the hint allows, or `step` if there is none.
    pub fn step_down(&self, home: &Window, hint: &Hint, step: f64) -> f64 {
        match hint.excess(home) {
            Some(excess) if excess > CROWDED => excess.powf(HINT_TRUST).clamp(LEAST_STEP, MOST_HINTED_STEP),
            // The hint itself is in doubt, and only a step to below its knee can show it wrong.
            Some(_) => DOUBTING_STEP,
            None => step.max(DOUBTING_STEP),
        }
    }

    /// The factor by which to rise though the target leaves no room to be wrong.
    pub fn step_without_room(&self) -> f64 {
        [1.1, 1.25, 1.5][self.streak.min(2) as usize]
    }
}

/// Whether a step down would probably cost no throughput.
pub(super) fn is_crowded(home: &Window, hint: &Hint) -> bool {
    hint.excess(home).is_none_or(|excess| excess > CROWDED)
}
