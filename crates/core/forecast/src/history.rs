//! What has been seen, in the forms that members read.

use crate::calendar::HOUR;
use crate::periodicity::{self, Periodicity};
use crate::ring::{Cell, Coarse, Ring};
use crate::seasons::Seasons;
use crate::settings::DAYS_KEPT;
use crate::{Goal, Settings};

/// Time constants of the running levels, in horizons.
const LEVELS: [f64; 4] = [0.7, 2.5, 10.0, 50.0];
/// After a gap this long, the last value no longer says where demand is.
const STALE_AFTER: i64 = HOUR / 4;
pub(crate) const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
const MAX_GROWTH: f64 = 1.5;
/// As many steps as there are minutes in those days, so that a finer step does not swell what is stored.
pub(crate) const STEPS_RECORDED: i64 = DAYS_KEPT * 24 * 60;

/// From one level of demand to another, if both are known.
pub(crate) type Move = Option<(f64, f64)>;

#[derive(Debug)]
pub(crate) struct History {
    pub settings: Settings,
    /// The present step, counted from 1970.
    pub now: i64,
    /// The present and the horizon on the wall clock, in steps.
    pub slot: i64,
    pub slot_ahead: i64,
    pub values: Ring,
    /// The same for longer, to be stored.
    pub record: Ring<Coarse>,
    /// What a forecast for each step should have said, by step and by wall clock.
    pub outcomes: Ring,
    pub by_wall_clock: Ring<Coarse>,
    pub seasons: Seasons,
    pub periodicity: Periodicity,
    /// The steps in a cycle shorter than a day, such as a scheduled job's.
    pub cycle: Option<i64>,
    pub levels: [f64; LEVELS.len()],
    /// The second of the levels, at each step.
    pub past_levels: Ring,
    /// The mean size of a change from one step to the next, over about the last level's time.
    pub usual_change: f64,
    /// The regressions' features at this step. Empty while the last value is stale.
    pub moves: Vec<Move>,
    /// The latest value and its step.
    last: Option<(f64, i64)>,
    steps_seen: i64,
}

impl History {
    pub fn new(settings: Settings) -> Self {
        let recent = 3 * settings.day() + 2 * settings.horizon as i64 + 64;
        Self {
            now: 0,
            slot: 0,
            slot_ahead: 0,
            values: Ring::new(recent),
            record: Ring::new(STEPS_RECORDED),
            outcomes: Ring::new(recent),
            by_wall_clock: Ring::new(DAYS_KEPT * settings.day()),
            seasons: Seasons::new(&settings),
            periodicity: Periodicity::None,
            cycle: None,
            levels: [0.0; LEVELS.len()],
            past_levels: Ring::new(recent),
            usual_change: 0.0,
            moves: Vec::new(),
            last: None,
            steps_seen: 0,
            settings,
        }
    }

    /// `features` gives the new [`moves`](Self::moves), from the latest value.
    pub fn push(&mut self, now: i64, value: Option<f64>, features: impl Fn(&Self, f64) -> Vec<Move>) {
        (self.now, self.slot, self.slot_ahead) = (now, self.slot_of(now), self.slot_of(now + self.horizon()));
        self.values.set(now, value);
        self.record.set(now, value);
        let outcome = self.outcome(&self.values, now);
        self.outcomes.set(now, outcome);
        self.by_wall_clock.set(self.slot, outcome.filter(|_| !self.is_ignored(now)));

        if let Some(value) = value {
            let (is_fresh, horizon) = (self.last().is_some(), self.horizon() as f64);
            for (level, horizons) in self.levels.iter_mut().zip(LEVELS) {
                *level += if is_fresh { 1.0 / (horizons * horizon).max(1.0) } else { 1.0 } * (value - *level);
            }
            let change = self.last().map_or(self.usual_change, |last| (value - last).abs());
            self.usual_change += (change - self.usual_change) / (LEVELS[3] * horizon);
            self.last = Some((value, now));
        }
        self.past_levels.set(now, value.map(|_| self.levels[1]));
        self.seasons.extend(&self.settings, &self.by_wall_clock, self.slot_ahead);

        self.moves = self.last().map(|last| features(self, last)).unwrap_or_default();

        self.steps_seen += 1;
        if self.is_review_due() {
            self.periodicity = Periodicity::of(&self.by_wall_clock, self.slot, &self.settings);
            self.cycle = periodicity::short_cycle(&self.values, now, &self.settings);
        }
    }

    /// Puts a value into a gap in the past, where only the seasons will see it.
    pub fn fill(&mut self, step: i64, value: f64) {
        if self.record.get(step).is_none() {
            self.record.set(step, Some(value));
            if let Some(outcome) = self.outcome(&self.record, step).filter(|_| !self.is_ignored(step)) {
                self.by_wall_clock.set(self.slot_of(step), Some(outcome));
            }
        }
    }

    fn outcome(&self, values: &Ring<impl Cell>, step: i64) -> Option<f64> {
        values.get(step).map(|value| match self.settings.goal {
            Goal::Value => value,
            Goal::Peak => values.range(step + 1 - self.horizon(), step).fold(value, f64::max),
        })
    }

    pub fn slot_of(&self, step: i64) -> i64 {
        let seconds = self.settings.seconds();
        self.settings.calendar.wall_clock(step * seconds).div_euclid(seconds)
    }

    /// Whether the outcome at `step` draws on a period that is not to be learned from.
    pub fn is_ignored(&self, step: i64) -> bool {
        let reach = if self.settings.goal == Goal::Peak { self.horizon() } else { 1 };
        (step + 1 - reach..=step)
            .any(|step| self.settings.calendar.is_ignored(step * self.settings.seconds()))
    }

    /// Daily, for work that is too costly for every step.
    pub fn is_review_due(&self) -> bool {
        self.steps_seen % self.settings.day() == 0
    }

    /// True on `share` of all steps. An irrational stride favours no minute of the hour.
    pub fn is_sampled(&self, share: f64) -> bool {
        (self.now as f64 * GOLDEN_RATIO).fract() < share
    }

    /// What a learned member's forecast stays under: a little more than the highest level among the features.
    pub fn ceiling(&self, last: f64) -> f64 {
        MAX_GROWTH * self.moves.iter().flatten().fold(last, |highest, &(_, to)| highest.max(to))
    }

    pub fn horizon(&self) -> i64 {
        self.settings.horizon as i64
    }

    /// The latest value, unless it is stale.
    pub fn last(&self) -> Option<f64> {
        self.last
            .filter(|(_, step)| self.now - step <= self.settings.steps(STALE_AFTER))
            .map(|(value, _)| value)
    }

    pub fn last_ever(&self) -> Option<f64> {
        self.last.map(|(value, _)| value)
    }
}
