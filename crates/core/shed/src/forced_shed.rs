//! Sheds a given ratio for a [calibration](crate::calibration), and measures what that does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Priority, Progress, Request};

/// A ratio that is not renewed ends by itself, so a calibration that dies leaves nothing behind.
const LASTS: Duration = Duration::from_secs(2);

/// Sums over the time in which a ratio has been held.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub seconds: f64,
    /// By priority. Whatever must not be shed counts as critical.
    pub offered: [f64; 4],
    pub served: f64,
    /// Seconds in the queue and the service together; in the service; and the logarithms of those.
    pub latency: f64,
    pub busy: f64,
    pub log_busy: f64,
    /// These two are as of now: requests queued or in flight, and whether the gate is refusing by itself.
    pub backlog: f64,
    pub overloaded: bool,
}

#[derive(Debug, Default)]
pub(crate) struct ForcedShed {
    is_on: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    ratio: f64,
    until: Duration,
    owed: f64,
    totals: Totals,
}

impl ForcedShed {
    pub fn hold(&self, now: Duration, ratio: f64) -> Totals {
        let state = &mut *self.state.lock();
        if !self.is_on.swap(true, Relaxed) {
            *state = State::default();
        }
        (state.ratio, state.until) = (ratio, now + LASTS);
        Totals { seconds: now.as_secs_f64(), ..state.totals }
    }

    /// Lower priorities go first.
    pub fn sheds(&self, now: Duration, request: &Request) -> bool {
        self.is_on.load(Relaxed) && {
            let State { ratio, until, owed, totals: Totals { offered, .. } } = &mut *self.state.lock();
            self.is_on.store(now < *until, Relaxed);
            let is_spared = request.progress != Progress::New || request.limits().max_shed < 1.0;
            let class = if is_spared { Priority::Critical } else { request.priority } as usize;
            offered[class] += 1.0;
            let left = *ratio * offered.iter().sum::<f64>() - offered[class + 1..].iter().sum::<f64>();
            if class != Priority::Critical as usize && now < *until {
                *owed += (left / offered[class]).clamp(0.0, 1.0);
            }
            let sheds = *owed >= 1.0;
            *owed -= f64::from(sheds);
            sheds
        }
    }

    pub fn time(&self, waited: Duration, held: Duration) {
        if self.is_on.load(Relaxed) {
            let totals = &mut self.state.lock().totals;
            totals.served += 1.0;
            totals.latency += (waited + held).as_secs_f64();
            totals.busy += held.as_secs_f64();
            totals.log_busy += held.as_secs_f64().max(1e-9).ln();
        }
    }
}
