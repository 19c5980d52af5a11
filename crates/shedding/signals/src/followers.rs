//! The gates that take their ratio from this one. The allowed rate is shared by what each is offered.

use std::collections::HashMap;
use std::time::Duration;

use alse_net::api::Invalid;
use parking_lot::Mutex;

use crate::Signals;
use crate::proto::{Ratio, Traffic};
use crate::rate_loop::TICKS_TO_LIVE;

const MAX_FOLLOWERS: usize = 10_000;
/// Each gate counts as offered this much more of the mean, so that an idle one can serve its first requests.
const HEAD_START: f64 = 0.02;

#[derive(Default)]
pub(crate) struct Followers(Mutex<HashMap<u64, (Duration, Traffic)>>);

impl Followers {
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Of all that have reported `within`.
    pub fn traffic(&self, now: Duration, within: Duration) -> Traffic {
        let mut followers = self.0.lock();
        followers.retain(|_, (then, _)| now < *then + within);
        followers.values().fold(Traffic::default(), |sum, (_, one)| Traffic {
            offered: sum.offered + one.offered,
            admitted: sum.admitted + one.admitted,
            unwatched: sum.unwatched + one.unwatched,
        })
    }

    pub fn share(&self, own: f64, all: f64) -> f64 {
        let (gates, all) = (self.len() as f64 + 1.0, all.max(own));
        let head_start = HEAD_START * all.max(1.0) / gates;
        (own + head_start) / (all + gates * head_start)
    }
}

impl Signals {
    pub(crate) fn answer_follower(&self, follower: u64, traffic: Traffic) -> Result<Ratio, Invalid> {
        let (shared, Traffic { offered, admitted, unwatched }) = (&*self.0, traffic);
        if ![offered, admitted, unwatched].iter().all(|rate| (0.0..1e12).contains(rate)) {
            return Err(Invalid("offered, admitted and unwatched: expected rates of 0 or more".into()));
        }
        {
            let mut followers = shared.followers.0.lock();
            if followers.len() >= MAX_FOLLOWERS && !followers.contains_key(&follower) {
                return Err(Invalid(format!("{MAX_FOLLOWERS} gates follow this one already")));
            }
            followers.insert(follower, (shared.gate.now(), traffic));
        }
        let ttl_ms = (TICKS_TO_LIVE * shared.settings.load().tick).as_millis() as u32;
        let rate_loop = shared.rate_loop.lock();
        let Some((all, signal)) = rate_loop.allowance.clone() else {
            return Ok(Ratio { ttl_ms, ..Ratio::default() });
        };
        let rate = all.rate * shared.followers.share(offered, rate_loop.offered);
        Ok(Ratio {
            ratio: (1.0 - rate / offered).max(0.0),
            requests_per_second: Some(rate),
            burst_seconds: all.burst,
            ttl_ms,
            signal,
        })
    }
}
