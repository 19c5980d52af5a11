//! Scores the members and combines their forecasts.

use std::collections::VecDeque;

use crate::calendar::HOUR;
use crate::history::History;
use crate::members::{Member, member, plugin};
use crate::{Part, Settings};

/// Members are scored over about this long, or this many horizons if that is longer.
const SCORE_MEMORY: i64 = 24 * HOUR;
const SCORE_HORIZONS: i64 = 20;
/// In usual changes over a horizon. One surprise that every member missed must not settle the ranking for a day.
const WORST_ERROR: f64 = 5.0;
/// Bursts are rare, so they are scored over a number of steps in them.
const BURST_HORIZONS: i64 = 30;
/// A member with 10% more error than the best gets about a third of its weight.
const SHARPNESS: i32 = 12;
/// An expected rise of this many times the usual change over a horizon is a burst.
const BURST_SLOPE: f64 = 3.0;
const AMPLITUDE_HORIZONS: f64 = 4.0;
/// An outage must not erase the next peak, nor a flood multiply it.
const AMPLITUDE_RANGE: (f64, f64) = (0.6, 1.6);

#[derive(Debug)]
pub(crate) struct Ensemble {
    candidates: Vec<Candidate>,
    /// For each forecast not yet due, whether a burst was expected.
    bursts: VecDeque<bool>,
    usual_change: Score,
}

#[derive(Debug)]
struct Candidate {
    part: Part,
    member: Box<dyn Member>,
    pending: VecDeque<Option<f64>>,
    error: Score,
    burst_error: Score,
    /// Recent sums of what happened and of what an offline member expected.
    amplitude: (f64, f64),
}

/// An exponentially weighted mean that is a plain mean until its memory is full.
#[derive(Clone, Copy, Debug, Default)]
struct Score {
    mean: f64,
    count: i64,
}

impl Score {
    fn add(&mut self, value: f64, memory: i64) {
        self.count = (self.count + 1).min(memory);
        self.mean += (value - self.mean) / self.count as f64;
    }
}

pub(crate) struct Combined {
    pub value: f64,
    pub leader: Part,
    pub expects_burst: bool,
    /// The weighted mean distance of the members from `value`.
    pub disagreement: f64,
    pub members: Vec<Option<f64>>,
}

impl Ensemble {
    pub fn new(settings: &Settings) -> Self {
        let own = settings.parts.iter().filter_map(|&part| Some((part, member(part)?)));
        let candidate = |(part, member)| {
            let (pending, error, burst_error, amplitude) = Default::default();
            Candidate { part, member, pending, error, burst_error, amplitude }
        };
        Self {
            candidates: own
                .chain(settings.plugins.iter().filter_map(|each| Some((each.part, plugin(each)?))))
                .map(candidate)
                .collect(),
            bursts: VecDeque::new(),
            usual_change: Score::default(),
        }
    }

    pub fn step(&mut self, history: &History) -> Option<Combined> {
        let (settings, horizon) = (&history.settings, history.horizon());
        let memory = settings.steps(SCORE_MEMORY).max(SCORE_HORIZONS * horizon);
        let outcome = history.outcomes.get(history.now);
        if let Some((now, before)) = outcome.zip(history.outcomes.get(history.now - horizon)) {
            self.usual_change.add((now - before).abs(), memory);
        }
        let is_due = self.bursts.len() == settings.horizon;
        let was_burst = self.bursts.pop_front_if(|_| is_due) == Some(true);
        for candidate in &mut self.candidates {
            if let Some((said, outcome)) = candidate.pending.pop_front_if(|_| is_due).flatten().zip(outcome) {
                candidate.error.add((said - outcome).abs().min(WORST_ERROR * self.usual_change.mean), memory);
                if was_burst {
                    candidate.burst_error.add((said - outcome).abs(), BURST_HORIZONS * horizon);
                }
            }
            let forecast = candidate.forecast(history, outcome);
            candidate.pending.push_back(forecast);
        }

        let profile = &history.seasons.like_days;
        let rise =
            profile.get(history.slot_ahead).zip(profile.get(history.slot)).map(|(ahead, now)| ahead - now);
        let expects_burst = rise.is_some_and(|rise| rise > BURST_SLOPE * self.usual_change.mean);
        self.bursts.push_back(expects_burst);
        self.combine(settings, expects_burst)
    }

    fn combine(&self, settings: &Settings, expects_burst: bool) -> Option<Combined> {
        let horizon = settings.horizon as i64;
        let error_of = |candidate: &Candidate| match (candidate.burst_error, candidate.error) {
            (burst, _) if expects_burst && settings.has(Part::BurstSwitch) && burst.count >= horizon => {
                burst.mean
            }
            // Until a member has a record it speaks only where no other can.
            (_, error) if error.count < 2 * horizon => f64::MAX,
            (_, error) => error.mean.max(f64::MIN_POSITIVE),
        };
        let said = || {
            self.candidates.iter().filter_map(|candidate| {
                Some((candidate.part, (*candidate.pending.back()?)?, error_of(candidate)))
            })
        };
        let (leader, _, least) = said().min_by(|a, b| a.2.total_cmp(&b.2))?;
        let weighted = |of: &dyn Fn(f64) -> f64| {
            let (sum, total) = said().fold((0.0, 0.0), |(sum, total), (part, value, error)| {
                let weight = if part == leader {
                    1.0
                } else {
                    f64::from(settings.has(Part::Blend))
                        * (least / error.max(f64::MIN_POSITIVE)).powi(SHARPNESS)
                };
                (sum + weight * of(value), total + weight)
            });
            sum / total
        };
        let value = weighted(&|value| value);
        Some(Combined {
            value,
            leader,
            expects_burst,
            members: self.candidates.iter().map(|candidate| *candidate.pending.back()?).collect(),
            disagreement: weighted(&|other| (other - value).abs()),
        })
    }
}

impl Candidate {
    fn forecast(&mut self, history: &History, outcome: Option<f64>) -> Option<f64> {
        let forecast = self.member.step(history)?;
        if let Some((outcome, expected)) = outcome.zip(self.member.expects(history, history.slot)) {
            let kept = 1.0 - 1.0 / (AMPLITUDE_HORIZONS * history.horizon() as f64);
            self.amplitude = (kept * self.amplitude.0 + outcome, kept * self.amplitude.1 + expected);
        }
        let (real, expected) = self.amplitude;
        let is_calibrated = expected > 0.0 && history.settings.has(Part::AmplitudeCalibration);
        Some(
            forecast
                * if is_calibrated {
                    (real / expected).clamp(AMPLITUDE_RANGE.0, AMPLITUDE_RANGE.1)
                } else {
                    1.0
                },
        )
    }
}
