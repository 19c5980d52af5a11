//! Computes the concurrency limit. `docs/limit.md` explains it for operators.
//!
//! The model: throughput rises with concurrency up to a knee, and past it stays flat or falls while
//! latency grows. Nothing is assumed about where the knee is or what latency is normal. After its [start],
//! and while the limit binds, a [search] by short trials of a higher or lower one finds the knee and follows
//! it. A backlog that completions no longer clear brings a [cut] at once, and trials then correct that.
//!
//! All times are in multiples of the latency target.

mod backlog;
mod cut;
mod hint;
mod profile;
mod schedule;
mod search;
mod start;
mod trial;
mod window;

use std::time::Duration;

use serde::Serialize;

use self::backlog::Backlog;
use self::hint::{Hint, MARGIN};
use self::profile::{FEWEST_SAMPLES, Profile};
use self::schedule::Schedule;
use self::trial::Trial;
use self::window::Window;
use crate::meter::Counts;
use crate::regime::Change;
use crate::{Memory, Settings};

/// The limit of an idle gate is at least this, so that a small burst goes straight through.
const FIRST_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 100_000;
/// With no answer yet nothing is known, so the limit is generous.
const BLIND_LIMIT: u32 = 1_000;
/// The mean latency that a cut aims for.
pub(crate) const LATENCY_AFTER_CUT: f64 = 0.5;

/// One tick.
pub(crate) struct Observation {
    pub now: Duration,
    pub dt: f64,
    pub in_flight: u32,
    pub queued: u32,
    /// Some request found no free slot.
    pub reached: bool,
    /// Requests are being refused.
    pub overloaded: bool,
    /// A ceiling on shedding lets requests past the limit.
    pub is_overruled: bool,
    pub counts: Counts,
}

/// What the limit is doing, and so why it has its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    AwaitingFirstAnswer,
    Starting,
    Holding,
    TryingHigher,
    TryingLower,
    DrainingBacklog,
    Pinned,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Blind { waited: f64 },
    Starting { left: f64 },
    Holding { after_cut: bool },
    Trying(Trial),
    Draining { departed: f64, elapsed: f64, most: u32 },
}

#[derive(Debug)]
pub(crate) struct Limiter {
    observe: bool,
    pinned: Option<u32>,
    limit: u32,
    phase: Phase,
    /// The time left until answers reflect the present limit.
    settling: f64,
    window: Window,
    /// Earlier windows at the limit that is being held.
    home: Option<Window>,
    schedule: Schedule,
    hint: Hint,
    backlog: Backlog,
    /// The time since requests were last refused.
    calm_for: f64,
    /// The throughput when the limit last did not bind, and the time for which it has bound since.
    onset: Option<(f64, f64)>,
    profile: Profile,
}

impl Limiter {
    pub fn new(settings: &Settings) -> Self {
        let Settings { target, observe, .. } = *settings;
        let mut limiter = Self {
            observe,
            pinned: settings.limit,
            limit: if observe { MAX_LIMIT } else { BLIND_LIMIT },
            phase: Phase::Blind { waited: 0.0 },
            settling: 0.0,
            window: Window::default(),
            home: None,
            schedule: Schedule::default(),
            hint: Hint::default(),
            backlog: Backlog::default(),
            calm_for: f64::INFINITY,
            onset: None,
            profile: Profile::new(target),
        };
        limiter.take_hint(settings);
        limiter
    }

    /// One for `new` settings, that goes on from this one's limit.
    pub fn succeeded(&self, old: &Settings, new: &Settings, in_flight: u32) -> Self {
        let mut next = Self::new(new);
        next.hint = self.hint.scaled(old.target.latency.div_duration_f64(new.target.latency));
        if !new.observe && !matches!(self.phase, Phase::Blind { .. }) {
            let limit = if self.limit == MAX_LIMIT { (2 * in_flight).max(FIRST_LIMIT) } else { self.limit };
            (next.limit, next.phase) = (limit, Phase::Holding { after_cut: false });
            next.calm_for = self.calm_for;
        }
        next
    }

    /// The limit that it would return to, and the best latency. None until it has found one of its own.
    pub fn memory(&self) -> Option<(u32, Option<f64>)> {
        let limit = match self.phase {
            _ if self.observe => return None,
            Phase::Blind { .. } => return None,
            Phase::Trying(trial) => trial.home_limit,
            _ => self.limit,
        };
        Some((limit, self.hint.best_latency()))
    }

    pub fn resume(&mut self, memory: &Memory) {
        (self.limit, self.phase) = (whole(memory.limit.into()), Phase::Holding { after_cut: false });
        self.hint = memory.best_latency.map_or(self.hint, Hint::at);
        if memory.is_overloaded {
            self.calm_for = 0.0;
        }
    }

    pub fn take_hint(&mut self, settings: &Settings) {
        if let Some(baseline) = settings.baseline {
            self.hint = Hint::at(baseline.latency.div_duration_f64(settings.target.latency));
            if !self.observe && matches!(self.phase, Phase::Blind { .. }) {
                (self.limit, self.phase) =
                    (whole(MARGIN * baseline.concurrency), Phase::Holding { after_cut: false });
            }
        }
    }

    /// Forgets what a change has outdated. The limit stays, and only trials move it.
    pub fn forget(&mut self, change: Change) {
        self.schedule.forget_failures();
        if change == Change::Service {
            self.hint = Hint::default();
            self.profile.forget_tail();
            (self.profile.unloaded, self.profile.after_cut) = (None, None);
        }
    }

    pub fn step(&mut self, seen: &Observation) {
        self.calm_for = if seen.overloaded { 0.0 } else { self.calm_for + seen.dt };
        self.backlog.add(seen, self.profile.intolerable());
        let settled = self.settling <= 0.0 || self.observe;
        if seen.in_flight <= self.limit {
            // Until a raised limit is reached, concurrency is probably still on its way up.
            self.settling -= if seen.reached { seen.dt } else { seen.dt / 3.0 };
        }
        self.profile.add(seen, settled || seen.is_overruled);
        if settled {
            self.window.add(seen, self.limit);
        }
        let needed = self.needed_at_onset(seen);

        match self.phase {
            _ if self.pinned.is_some() => self.settling = 0.0,
            _ if self.observe => self.estimate(seen),
            Phase::Blind { waited } => self.await_first_answer(seen, waited),
            Phase::Starting { left } if !self.has_collapsed(seen) => self.start(seen, left - seen.dt),
            Phase::Draining { departed, elapsed, most } => {
                self.drain(seen, departed + f64::from(seen.counts.departed), elapsed + seen.dt, most);
            }
            _ if self.is_failing() => self.back_off(),
            _ if self.has_collapsed(seen) => {
                let (departed, elapsed) = self.backlog.throughput();
                self.drain(seen, departed, elapsed, self.limit.min(seen.in_flight));
            }
            _ if needed > self.limit => {
                self.home = None;
                self.move_to(needed, Phase::Holding { after_cut: false });
            }
            Phase::Starting { .. } => {}
            Phase::Holding { after_cut } => self.hold(seen, after_cut),
            Phase::Trying(trial) => {
                if self.profile.is_usable(&self.window)
                    && let Some(finding) = trial.judge(
                        &self.window,
                        &self.hint,
                        self.profile.variation(),
                        self.profile.is_complete(&self.window),
                    )
                {
                    self.conclude(seen, &trial, finding);
                }
            }
        }
    }

    /// With nothing refused there can be no trials. The limit is what measured throughput clears in time.
    fn estimate(&mut self, seen: &Observation) {
        self.phase = Phase::Holding { after_cut: false };
        let is_stalled = self.backlog.is_alarming(seen.in_flight, 1.0, self.profile.variation());
        if (self.window.samples >= FEWEST_SAMPLES || is_stalled) && self.window.elapsed >= 1.0 {
            let throughput = self.window.samples / self.window.elapsed;
            let is_late =
                self.profile.tail().map_or(is_stalled, |tail| tail > 1.0) || self.window.samples == 0.0;
            self.limit = if is_late { whole(throughput * LATENCY_AFTER_CUT) } else { MAX_LIMIT };
            self.window = Window::default();
        }
    }

    fn move_to(&mut self, limit: u32, phase: Phase) {
        self.settling =
            self.profile.settling_time() * (f64::from(limit) / f64::from(self.limit)).clamp(1.0, 2.0);
        (self.limit, self.phase, self.window) = (limit, phase, Window::default());
    }

    pub fn limit(&self) -> u32 {
        self.pinned.unwrap_or(self.limit)
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn is_growing(&self) -> bool {
        self.pinned.is_none()
            && (self.activity() == Activity::TryingHigher || self.home.is_none_or(|home| !home.is_bound()))
    }

    pub fn activity(&self) -> Activity {
        match self.phase {
            _ if self.pinned.is_some() => Activity::Pinned,
            Phase::Blind { .. } => Activity::AwaitingFirstAnswer,
            Phase::Starting { .. } => Activity::Starting,
            Phase::Holding { .. } => Activity::Holding,
            Phase::Trying(trial) if trial.rises() => Activity::TryingHigher,
            Phase::Trying(_) => Activity::TryingLower,
            Phase::Draining { .. } => Activity::DrainingBacklog,
        }
    }
}

fn whole(limit: f64) -> u32 {
    (limit.round() as u32).clamp(1, MAX_LIMIT)
}
