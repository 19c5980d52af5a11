//! Holds admissions to the rate that a [rate controller](crate::rate_controller) allows, with no need of completions.
//!
//! The ratio follows offered traffic from tick to tick, so a further surge does not pass. It becomes the same
//! cut-off as the limit's: by priority, then by tenant, within each tenant's bounds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use alse_control::blend;
use parking_lot::Mutex;

use super::cutoff::CutOff;
use crate::rate_control::{Allowance, Traffic};
use crate::{Reason, Request};

/// Offered traffic is averaged over this many seconds, or this many allowed requests if that is longer.
const RATE_SECONDS: f64 = 0.1;
const RATE_REQUESTS: f64 = 10.0;
/// In those spans: how long a flow's demand is remembered.
const FLOW_MEMORY: f64 = 20.0;

#[derive(Debug, Default)]
pub(crate) struct Throttle {
    /// Off, and free, until a rate controller first asks.
    is_on: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// With the time at which it lapses.
    allowance: Option<(Allowance, Duration)>,
    cutoff: CutOff,
    last_tick: Duration,
    arrivals: f64,
    offered_rate: f64,
    /// Requests that the rate has earned and that have not come. Under 0, too many have passed.
    credit: f64,
    /// Before any ceiling.
    wanted_ratio: f64,
    counts: Traffic,
}

impl Throttle {
    /// The counts since the last call.
    pub fn take_traffic(&self) -> Traffic {
        self.is_on.store(true, Relaxed);
        std::mem::take(&mut self.state.lock().counts)
    }

    pub fn allow(&self, allowance: Option<Allowance>, until: Duration) {
        self.is_on.store(true, Relaxed);
        let state = &mut *self.state.lock();
        if let (None, Some(first)) = (state.allowance, allowance) {
            state.credit = first.rate * first.burst;
        }
        state.allowance = allowance.map(|allowance| (allowance, until));
    }

    pub fn check(&self, request: &Request, cost: f64) -> Result<(), Reason> {
        if !self.is_on.load(Relaxed) {
            return Ok(());
        }
        let state = &mut *self.state.lock();
        state.arrivals += 1.0;
        state.counts.offered += 1.0;
        state.counts.unwatched += f64::from(request.is_unwatched);
        if let Some((allowance, _)) = state.allowance {
            if state.cutoff.offer(request.into(), cost, request.limits()).refusal.is_some() {
                return Err(allowance.reason);
            }
            state.credit -= 1.0;
        }
        state.counts.admitted += 1.0;
        Ok(())
    }

    /// `refused` passed here, and then found no slot. Returns the ratio that the allowance calls for.
    pub fn tick(&self, now: Duration, ceiling: f64, refused: u32) -> f64 {
        if !self.is_on.load(Relaxed) {
            return 0.0;
        }
        let state = &mut *self.state.lock();
        state.counts.admitted -= f64::from(refused);
        // The gates of a pipeline share it, and all tick at once.
        if now > state.last_tick {
            state.allowance.take_if(|(_, until)| *until <= now);
            let dt = now - std::mem::replace(&mut state.last_tick, now);
            state.follow(dt, ceiling);
        }
        state.wanted_ratio
    }
}

impl State {
    fn follow(&mut self, dt: Duration, ceiling: f64) {
        let rate = self.allowance.map_or(f64::INFINITY, |(allowance, _)| allowance.rate);
        let (seconds, span) = (dt.as_secs_f64(), (RATE_REQUESTS / rate).clamp(RATE_SECONDS, 10.0));
        let arrivals = std::mem::take(&mut self.arrivals);
        self.offered_rate +=
            blend(dt, Duration::from_secs_f64(span)) * (arrivals / seconds - self.offered_rate);
        self.wanted_ratio = self.allowance.map_or(0.0, |(allowance, _)| {
            // A debt that a ceiling ran up is not collected afterwards.
            self.credit = (self.credit + rate * seconds).clamp(-rate * span, rate * allowance.burst + 1.0);
            (1.0 - (rate + 2.0 * self.credit / span) / self.offered_rate.max(1e-9)).clamp(0.0, 1.0)
        });
        self.cutoff.tick(seconds / span / FLOW_MEMORY, self.wanted_ratio.min(ceiling), 0.0);
    }
}
