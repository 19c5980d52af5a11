//! Says when to try again a limit that a slowdown has set.
//!
//! A fleet that has grown for a slowdown never reaches that limit again, so nothing would show that it has passed.

use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_hours(1);
/// A limit that comes back within this long of its retest is real, and waits this many times longer for the next.
const RECURS_WITHIN: Duration = Duration::from_hours(24);
const BACKOFF: u32 = 4;
const MAX_WAIT: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Default)]
pub(crate) struct Retest {
    /// Zero until there has been a slowdown.
    wait: Duration,
    since_slowdown: Duration,
}

impl Retest {
    pub fn schedule(&mut self) {
        self.wait = match self.since_slowdown.checked_sub(self.wait) {
            None => self.wait,
            Some(since_retest) if since_retest < RECURS_WITHIN => {
                (BACKOFF * self.wait).clamp(FIRST_WAIT, MAX_WAIT)
            }
            Some(_) => FIRST_WAIT,
        };
        self.since_slowdown = Duration::ZERO;
    }

    /// True once for each slowdown.
    pub fn is_due(&mut self, dt: Duration) -> bool {
        let was_waiting = self.since_slowdown < self.wait;
        self.since_slowdown += dt;
        was_waiting && self.since_slowdown >= self.wait
    }
}
