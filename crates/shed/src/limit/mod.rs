//! Computes the concurrency limit. `docs/limit.md` explains it for operators.
//!
//! The model: throughput rises with concurrency up to a knee, and past it stays flat or falls while
//! latency grows. Nothing is assumed about where the knee is or what latency is normal. While the limit
//! binds, short [trials](trial) of a higher or lower one find the knee and follow it. A [backlog](backlog)
//! that completions no longer clear cuts the limit at once, and trials then correct the cut.
//!
//! All times are in multiples of the latency target.

mod backlog;
mod hint;
mod profile;
mod schedule;
mod trial;
mod window;

use std::time::Duration;

use serde::Serialize;

use self::backlog::Backlog;
use self::hint::{Hint, MARGIN};
use self::profile::{FEWEST_SAMPLES, Profile};
use self::schedule::{Direction, Schedule, is_crowded};
use self::trial::{Finding, Trial};
use self::window::Window;
use crate::meter::Counts;
use crate::regime::Change;
use crate::{Memory, Settings};

/// The limit of an idle gate is at least this, so that a small burst goes straight through.
const FIRST_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 100_000;
/// With no answer yet nothing is known, so the limit is generous, but not for long.
const BLIND_LIMIT: u32 = 1_000;
const BLIND_FOR: f64 = 0.125;
/// The start lasts this many times the wait for the first answer, and each answer earns this many slots.
const START_LASTS: f64 = 6.0;
const START_GROWTH: u32 = 1;
/// The mean latency that a cut aims for.
pub(crate) const LATENCY_AFTER_CUT: f64 = 0.5;
/// Demand that would bring the mean latency to no more than this is let in with no trial.
const NEGLIGIBLE_LATENCY: f64 = 0.05;
/// After this long with no refusal, the service surely has capacity to spare.
const LONG_CALM: f64 = 50.0;
const SIGMAS_OF_CHANGE: f64 = 3.0;
/// For this long after the limit starts to bind, it makes room for this many times the earlier throughput.
const ONSET: f64 = 1.0;
const ONSET_HEADROOM: f64 = 1.5;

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

    fn await_first_answer(&mut self, seen: &Observation, waited: f64) {
        if seen.counts.departed > 0 || waited > BLIND_FOR {
            self.move_to(seen.in_flight.max(FIRST_LIMIT), Phase::Starting { left: START_LASTS * waited });
            self.settling = 0.0;
        } else if seen.in_flight > 0 {
            self.phase = Phase::Blind { waited: waited + seen.dt };
        }
    }

    /// Each answer earns more slots, as in TCP's slow start, since concurrency is still on its way up.
    fn start(&mut self, seen: &Observation, left: f64) {
        let demand = seen.in_flight + seen.queued;
        self.limit =
            demand.min(self.limit + START_GROWTH * seen.counts.departed).clamp(self.limit, MAX_LIMIT);
        self.phase = Phase::Starting { left };
        if left <= 0.0
            || seen.overloaded
            || self.profile.mean().is_some_and(|mean| mean > self.profile.aimed() / 2.0)
        {
            self.move_to(self.limit, Phase::Holding { after_cut: false });
        }
    }

    /// A service that slows down without being full needs more slots for the same traffic. No trial can
    /// show that in time, because nothing measured before the change compares.
    fn needed_at_onset(&mut self, seen: &Observation) -> u32 {
        let Some((throughput, bound_for)) = self.onset.as_mut().filter(|_| seen.reached) else { return 0 };
        *bound_for += seen.dt;
        if *bound_for > ONSET || seen.overloaded || self.backlog.is_suspect() {
            return 0;
        }
        let latency = (ONSET_HEADROOM * self.profile.mean().unwrap_or(0.0)).min(self.profile.aimed());
        whole(*throughput * latency).min(seen.in_flight + seen.queued)
    }

    fn is_failing(&self) -> bool {
        self.window.overloads >= 3.0 && self.window.overloads > self.window.samples / 2.0
    }

    fn back_off(&mut self) {
        let in_use = self.window.concurrency().min(self.limit.into());
        self.profile.unloaded = None;
        self.start_over(whole(in_use / 2.0), false);
    }

    fn has_collapsed(&self, seen: &Observation) -> bool {
        // A lone slow request also stops completions, so other signs must agree.
        let suffers = seen.reached || (self.window.late >= FEWEST_SAMPLES && self.profile.is_pressed());
        let just_cut = matches!(self.phase, Phase::Holding { after_cut: true })
            && (self.window.elapsed < 10.0 || self.limit == 1);
        let usual_share =
            self.profile.mean().map_or(1.0, |mean| (mean / self.profile.intolerable()).min(1.0));
        suffers
            && !just_cut
            && self.backlog.is_alarming(seen.in_flight, usual_share, self.profile.variation())
    }

    /// Admits nothing until the backlog is down to what the throughput seen meanwhile clears in good time.
    fn drain(&mut self, seen: &Observation, departed: f64, elapsed: f64, most: u32) {
        let latency = LATENCY_AFTER_CUT.max(self.profile.unloaded.unwrap_or(0.0));
        self.limit = whole(departed / elapsed * latency).min(most.max(1));
        self.settling = f64::INFINITY;
        if seen.in_flight <= self.limit {
            self.start_over(self.limit, true);
        } else {
            self.phase = Phase::Draining { departed, elapsed, most };
        }
    }

    /// Forgets what was measured before a cut.
    fn start_over(&mut self, limit: u32, after_cut: bool) {
        self.move_to(limit, Phase::Holding { after_cut });
        self.home = None;
        self.schedule = Schedule::default();
        self.backlog = Backlog::default();
        self.onset = None;
        self.profile.forget_tail();
    }

    fn hold(&mut self, seen: &Observation, after_cut: bool) {
        if after_cut {
            if self.profile.is_usable(&self.window) {
                self.profile.after_cut = Some(self.window.latency());
                self.phase = Phase::Holding { after_cut: false };
                self.backlog = Backlog::default();
                if self.window.is_bound() {
                    let is_crowded =
                        self.hint.excess(&self.window).is_some() && is_crowded(&self.window, &self.hint);
                    self.try_moving(
                        seen,
                        if is_crowded { Direction::Lower } else { Direction::Higher },
                        self.window,
                    );
                }
            }
            return;
        }

        let demand = seen.in_flight + seen.queued;
        if seen.queued > 0 && !seen.overloaded && !self.backlog.is_suspect() {
            let worst_latency =
                self.profile.mean().map(|mean| mean * f64::from(demand) / f64::from(self.limit));
            if self.calm_for > LONG_CALM && worst_latency.is_some_and(|latency| latency < NEGLIGIBLE_LATENCY)
            {
                self.home = None;
                return self.move_to(demand.clamp(self.limit, MAX_LIMIT), self.phase);
            }
            // A queue on a service that was not full: make room first and measure afterwards.
            let recent = self.home.map_or(self.window, |home| self.window.pooled_with(&home, FEWEST_SAMPLES));
            if recent.samples > 0.0
                && self.home.is_none_or(|home| !home.is_bound())
                && self.schedule.may_stretch()
            {
                return self.try_moving(seen, Direction::Higher, recent);
            }
        }

        if !self.profile.is_usable(&self.window) {
            return;
        }
        let change = self.home.filter(|home| home.is_bound() == self.window.is_bound()).map(|home| {
            (self.window.latency() / home.latency()).ln()
                / self.window.noise_against(&home, self.profile.variation())
        });
        let changed = change.filter(|sigmas| sigmas.abs() > SIGMAS_OF_CHANGE);
        if changed.is_none() && !self.profile.is_complete(&self.window) {
            return;
        }
        let home = match self.home {
            Some(home) if change.is_some() && changed.is_none() => {
                self.window.pooled_with(&home, 3.0 * self.window.samples)
            }
            _ => self.window,
        };
        self.home = Some(home);
        self.window = Window::default();
        self.profile.note_window(&home);
        self.hint.note_window(&home, self.profile.variation(), !home.is_bound() && self.calm_for > LONG_CALM);
        if !home.is_bound() {
            self.onset = Some((home.throughput(), 0.0));
        }
        if let Some(sigmas) = changed {
            self.schedule.expect(if sigmas < 0.0 { Direction::Higher } else { Direction::Lower });
        }

        let may_fall = self.profile.is_pressed() || (home.is_bound() && seen.overloaded);
        if let Some(direction) = self.schedule.next(&home, &self.hint, may_fall, self.profile.is_pressed()) {
            self.try_moving(seen, direction, home);
        }
    }

    fn try_moving(&mut self, seen: &Observation, direction: Direction, home: Window) {
        let from = f64::from(self.limit);
        // The concurrency at which the tail would reach its aim if throughput stayed as it is.
        let safe = home.concurrency() * self.profile.aimed() / home.latency();
        let step = self.schedule.step(self.profile.variation());
        let limit = match direction {
            Direction::Higher => {
                let wanted =
                    if seen.overloaded { from * step } else { f64::from(seen.in_flight + seen.queued) };
                let least = from * if home.is_bound() { self.schedule.step_without_room() } else { 1.25 };
                whole(wanted.max(from * step).min(safe.max(least)).min(2.0 * from)).max(self.limit + 1)
            }
            Direction::Lower => {
                let from = home.concurrency().min(from);
                let hinted = from / self.schedule.step_down(&home, &self.hint, step);
                let wanted = match (self.profile.is_pressed(), is_crowded(&home, &self.hint)) {
                    (false, _) => hinted,
                    (true, true) => hinted.min(safe.max(from / 2.0)),
                    (true, false) => safe.clamp(from / 2.0, from / 1.15),
                };
                whole(wanted).min(whole(from) - 1)
            }
        };
        if limit == 0 {
            self.profile.unloaded = Some(home.latency());
            self.phase = Phase::Holding { after_cut: false };
            self.schedule.record(direction, false, &self.hint);
        } else if limit <= MAX_LIMIT {
            let trial = Trial { home_limit: self.limit, home, limit, pressed: self.profile.is_pressed() };
            self.move_to(limit, Phase::Trying(trial));
        }
    }

    fn conclude(&mut self, seen: &Observation, trial: &Trial, finding: Finding) {
        let direction = if trial.rises() { Direction::Higher } else { Direction::Lower };
        if finding.is_unloaded {
            self.profile.unloaded = Some(finding.lower.latency());
        }
        let was_steady = trial.home.is_bound() && self.profile.is_complete(&trial.home);
        self.hint.note_trial(&finding, was_steady && finding.keep != trial.rises());
        self.hint.note_window(&self.window, self.profile.variation(), false);
        self.schedule.record(direction, finding.keep, &self.hint);
        self.phase = Phase::Holding { after_cut: false };
        if let Some(limit) = finding.compromise {
            self.home = None;
            self.schedule.pause();
            return self.move_to(limit, self.phase);
        }
        if !finding.keep {
            self.home = Some(trial.home);
            return self.move_to(trial.home_limit, self.phase);
        }
        let home = std::mem::take(&mut self.window);
        self.home = Some(home);
        let has_no_queue = self.hint.shows_no_queue(&home).filter(|_| trial.rises() || !self.hint.thrashes());
        if !home.is_bound() || trial.pressed {
            self.schedule.pause();
        } else if has_no_queue.unwrap_or(trial.rises() && finding.is_elastic) {
            if !trial.rises() {
                self.schedule.pause();
            }
            self.try_moving(seen, Direction::Higher, home);
        } else if !trial.rises() && seen.overloaded && is_crowded(&home, &self.hint) {
            self.try_moving(seen, Direction::Lower, home);
        } else {
            self.schedule.pause();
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
