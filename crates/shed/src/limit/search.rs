//! Follows the knee: holds a limit until it is measured, tries another, and keeps the better.

use super::backlog::Backlog;
use super::profile::FEWEST_SAMPLES;
use super::schedule::{Direction, is_crowded};
use super::trial::{Finding, Trial};
use super::window::Window;
use super::{Limiter, MAX_LIMIT, Observation, Phase, whole};

/// Demand that would bring the mean latency to no more than this is let in with no trial.
const NEGLIGIBLE_LATENCY: f64 = 0.05;
/// After this long with no refusal, the service surely has capacity to spare.
const LONG_CALM: f64 = 50.0;
const SIGMAS_OF_CHANGE: f64 = 3.0;

impl Limiter {
    pub(super) fn hold(&mut self, seen: &Observation, after_cut: bool) {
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

    pub(super) fn conclude(&mut self, seen: &Observation, trial: &Trial, finding: Finding) {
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
}
