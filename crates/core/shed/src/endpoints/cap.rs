//! Bounds the open requests of one endpoint whose stuck calls have used up the service's workers.
//!
//! The number that were stuck when the others suffered is taken for the number of workers that it can have. The cap
//! is half of that. It ends when the endpoint answers in time again, and is tested upwards after a while.
//! Times are in targets.

/// In recovery times: how long the cap stays as it is, and how long it then takes to double.
const HOLDS_FOR: f64 = 30.0;
const DOUBLES_IN: f64 = 30.0;
/// It ends once it has not been reached for this many recovery times.
const UNUSED_FOR: f64 = 5.0;
/// This many answers in time, with none stuck between them, show that the endpoint is back.
const PROMPT_ANSWERS: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Cap {
    most: f64,
    age: f64,
    since_reached: f64,
    /// How long the cap has let nothing in.
    closed_for: f64,
    prompt_answers: f64,
}

/// What the endpoint did in one tick.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub open: u32,
    pub admitted: bool,
    pub prompt_answers: f64,
    pub new_stragglers: u32,
}

impl Cap {
    pub fn new(stuck: u32) -> Self {
        let most = (f64::from(stuck) / 2.0).max(1.0);
        Self { most, age: 0.0, since_reached: 0.0, closed_for: 0.0, prompt_answers: 0.0 }
    }

    /// Whether the endpoint has come down to the cap, which is then too high if the others still suffer.
    pub fn is_within(&self, stuck: u32) -> bool {
        self.age > 1.0 && f64::from(stuck) <= self.most + 1.0
    }

    /// How many requests may be open, or None when the cap has ended. `dt` is in recovery times.
    pub fn step(&mut self, dt: f64, progress: Progress) -> Option<u32> {
        self.age += dt;
        if self.age > HOLDS_FOR {
            self.most *= (dt / DOUBLES_IN).exp2();
        }
        let most = self.most as u32;
        self.since_reached = if progress.open >= most { 0.0 } else { self.since_reached + dt };
        self.closed_for = if progress.admitted { 0.0 } else { self.closed_for + dt };
        self.prompt_answers =
            if progress.new_stragglers > 0 { 0.0 } else { self.prompt_answers + progress.prompt_answers };
        if self.prompt_answers >= PROMPT_ANSWERS.max(self.most.sqrt()) || self.since_reached > UNUSED_FOR {
            return None;
        }
        // A probe may take a worker for good, so each that is still open doubles the wait for the next.
        let probes = progress.open.saturating_sub(most).min(4);
        let is_probe_due = self.closed_for > f64::from(1 << probes) / 4.0
            || (self.prompt_answers > 0.0 && progress.prompt_answers > 0.0);
        if is_probe_due {
            self.closed_for = f64::INFINITY;
        }
        Some(if is_probe_due { most.max(progress.open + 1) } else { most })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full(open: u32) -> Progress {
        Progress { open, ..Progress::default() }
    }

    #[test]
    fn a_full_cap_lets_a_probe_through_and_waits_longer_for_each_that_hangs() {
        let mut cap = Cap::new(20);
        let mut ticks_until_probe = |open| {
            cap.step(0.01, Progress { admitted: true, ..full(open) });
            (1..).find(|_| cap.step(0.01, full(open)) > Some(open)).unwrap()
        };
        let waits = [10, 11, 12].map(&mut ticks_until_probe);
        assert!(
            waits.iter().zip([25, 50, 100]).all(|(wait, about): (&i32, _)| (wait - about).abs() <= 1),
            "{waits:?}"
        );
    }

    #[test]
    fn it_ends_when_the_endpoint_answers_in_time_or_is_not_used() {
        let prompt = Progress { prompt_answers: 1.0, admitted: true, ..full(4) };
        let mut cap = Cap::new(8);
        assert_eq!([(); 3].map(|()| cap.step(0.01, prompt)), [Some(5), Some(5), None]);
        let mut cap = Cap::new(8);
        assert_eq!([(); 2].map(|()| cap.step(3.0, full(0))), [Some(4), None]);
    }
}
