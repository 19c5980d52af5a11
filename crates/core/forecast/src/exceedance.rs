//! How likely demand is to be above a level, soon.
//!
//! The spread assumes that errors grow in proportion to a predicted size. Bursts do not: they are as high after
//! a quiet hour as after another burst. Logistic regressions therefore weigh the spread's answer against how
//! often demand has really been above the level, and are fitted to what then happened.

use std::collections::VecDeque;

use crate::Forecast;
use crate::calendar::HOUR;
use crate::frequency::{Frequency, SPANS};
use crate::history::{GOLDEN_RATIO, History};
use crate::logistic::Logistic;
use crate::ring::mean;
use crate::skill::Skill;
use crate::spread::Spread;

const FEATURES: usize = 13;
/// The feature that is the spread's own answer, which is all that counts until something is learned.
const SPREAD: usize = 1;
/// The variance of a coefficient at the start, and the share of that by which it may drift in a day.
const PRIOR: f64 = 1.0;
const DRIFT: f64 = 0.01;
/// Fleets are sized for small chances, so a level with this chance counts half, and a likelier one less.
const TAIL: f64 = 0.1;
/// For each span of the frequency, the share that is hard to tell from never.
const RARE: [f32; SPANS] = [0.02, 0.003, 0.0005, 0.0001];
/// How many earlier days and hours are looked at.
const CYCLES: usize = 8;
const PROBES: usize = 4;
const RECORD_DAYS: f64 = 14.0;
/// Demand is mostly idle if its median is under this share of its record.
const IDLE: f64 = 0.15;

/// Two levels near the forecast, and two between there and the record.
type Probes = [Probe; PROBES];
type Features = [f64; FEATURES];

/// A level that the regressions learn from, once it is known whether demand went above it.
#[derive(Debug)]
struct Probe {
    level: f64,
    features: Features,
    /// The share of the last week that demand had spent above it.
    usual: f64,
}

#[derive(Debug)]
pub(crate) struct Exceedance {
    frequency: Frequency,
    until_horizon: Logistic<FEATURES>,
    /// Only skill at the horizon is of use, because nothing that is ordered now serves sooner.
    at_horizon: Logistic<FEATURES>,
    skill: Skill,
    pending: VecDeque<Option<Probes>>,
    forecast: f64,
    error_size: f64,
    last: f64,
    /// The highest demand, fading.
    record: f64,
    /// The peaks at this time on earlier days, and in earlier hours.
    peaks: [[f32; CYCLES]; 2],
}

impl Exceedance {
    pub fn new() -> Self {
        let model = Logistic::new(std::array::from_fn(|feature| f64::from(feature == SPREAD)), PRIOR);
        Self {
            frequency: Frequency::default(),
            until_horizon: model.clone(),
            at_horizon: model,
            skill: Skill::default(),
            pending: VecDeque::new(),
            forecast: 0.0,
            error_size: 1.0,
            last: 0.0,
            record: 0.0,
            peaks: Default::default(),
        }
    }

    pub fn step(&mut self, history: &History, spread: &Spread, forecast: &Forecast) {
        let (value, is_due) =
            (history.values.get(history.now), self.pending.len() == history.settings.horizon);
        if let Some((probes, value)) = self.pending.pop_front_if(|_| is_due).flatten().zip(value)
            && !history.is_ignored(history.now)
        {
            self.learn(history, &probes, value);
        }
        if let Some(value) = value {
            self.frequency.add(history, value);
            self.record =
                value.max(self.record * (1.0 - 1.0 / (RECORD_DAYS * history.settings.day() as f64)));
        }
        (self.forecast, self.error_size) = (forecast.value, forecast.error_size);
        (self.last, self.peaks) = (history.last().unwrap_or(forecast.value), earlier_peaks(history));
        self.pending.push_back(value.map(|_| self.probes(history, spread)));
    }

    /// The share of the steps up to the horizon that demand is expected to spend above `level`.
    pub fn share_above(&self, spread: &Spread, level: f64) -> f64 {
        self.until_horizon.chance(&self.features(spread, level))
    }

    /// The level that demand is above for `share` of the time, if it is mostly idle and its bursts come unforeseen.
    pub fn fixed_level(&self, share: f64) -> Option<f64> {
        (self.skill.is_lacking() && self.frequency.level_exceeded(0.5) < IDLE * self.record)
            .then(|| self.frequency.level_exceeded(share))
    }

    fn learn(&mut self, history: &History, probes: &Probes, value: f64) {
        let (now, horizon, day) = (history.now, history.horizon(), history.settings.day());
        for Probe { level, features, usual } in probes {
            self.skill.record(self.at_horizon.chance(features), *usual, value > *level, PROBES as i64 * day);
            let is_above = |value: f64| f64::from(value > *level);
            let share = mean(history.values.range(now + 1 - horizon, now).map(is_above)).unwrap_or(0.0);
            for (model, outcome) in
                [(&mut self.until_horizon, share), (&mut self.at_horizon, is_above(value))]
            {
                // Steps within a horizon of each other see the same events, and together count as one.
                model.learn(features, outcome, TAIL / (TAIL + model.chance(features)) / horizon as f64);
            }
        }
        self.until_horizon.forget(DRIFT / day as f64);
        self.at_horizon.forget(DRIFT / day as f64);
    }

    /// The levels move at each step, so that in time they cover their ranges evenly.
    fn probes(&self, history: &History, spread: &Spread) -> Probes {
        let phase = (history.now as f64 * GOLDEN_RATIO).rem_euclid(1.0);
        let places = [phase / 2.0, (phase + 1.0) / 2.0];
        let near = places.map(|place| self.forecast + self.error_size * (4.0 * place - 0.5).sinh());
        let (low, high) = (0.5 * self.forecast, 1.2 * self.record);
        let far = places.map(|place| low + (high - low) * place * place);
        let probe = |level: f64| Probe {
            level,
            features: self.features(spread, level),
            usual: self.frequency.above(level)[SPANS - 1].into(),
        };
        [near[0], near[1], far[0], far[1]].map(|level| probe(level.max(0.0)))
    }

    /// Each varies by a few units, so that one prior suits them all.
    fn features(&self, spread: &Spread, level: f64) -> Features {
        let sizes = (level - self.forecast) / self.error_size;
        let chance = spread.chance_above(sizes).clamp(1e-5, 0.999) as f32;
        let odds = (chance / (1.0 - chance)).ln();
        let offset = 0.02 * self.record + 1e-30;
        let over = |other: f64| (((level + offset) / (other + offset)).clamp(1e-3, 1e3) as f32).ln();
        let (over_last, shares) = (over(self.last), self.frequency.above(level));
        let often = |span: usize| 0.5 * (1.0 + shares[span] / RARE[span]).ln();
        let reached = |cycle: usize| {
            // A count of the peaks above the level, in which one that is close counts in part.
            let odds = self.peaks[cycle].map(|peak| (peak / (level as f32 + 1e-30)).min(4.0).powi(16));
            0.5 * (1.0 + 4.0 * odds.iter().map(|odds| odds / (1.0 + odds)).sum::<f32>()).ln()
        };
        [
            2.0,
            odds,
            (odds + 3.0).max(0.0),
            (1.0 + sizes.clamp(0.0, 1e4) as f32).ln(),
            2.0 * over(self.forecast),
            2.0 * over_last,
            (5.0 * over_last).clamp(-1.0, 1.0),
            often(0),
            often(1),
            often(2),
            often(3),
            reached(0),
            reached(1),
        ]
        .map(f64::from)
    }
}

fn earlier_peaks(history: &History) -> [[f32; CYCLES]; 2] {
    [history.settings.day(), history.settings.steps(HOUR)].map(|cycle| {
        let peak = |ago: usize| history.by_wall_clock.get(history.slot_ahead - (ago as i64 + 1) * cycle);
        std::array::from_fn(|ago| peak(ago).unwrap_or(0.0) as f32)
    })
}
