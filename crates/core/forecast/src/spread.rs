//! How far above the forecast demand may turn out.
//!
//! A regression predicts the size of the coming error, and a histogram of past errors in units of their
//! predicted size gives it a shape. Both keep learning, so quantiles stay calibrated with no assumed law.

use std::collections::VecDeque;

use crate::Part;
use crate::calendar::HOUR;
use crate::ensemble::Combined;
use crate::history::History;
use crate::least_squares::LeastSquares;
use crate::ring::{Coarse, Ring, middle};

const FEATURES: usize = 14;
/// Time constants of the running errors and changes, in horizons.
const RUNNING: [f64; 3] = [1.0, 5.0, 100.0];
/// Errors below the forecast tell less of the upper tail than those above.
const WEIGHT_BELOW: f64 = 0.3;
const SIZE_MEMORY_DAYS: f64 = 10.0;
const SHAPE_MEMORY_DAYS: f64 = 7.0;
const MIN_MEMORY: f64 = 500.0;
/// The size of error assumed before any is known, and the least ever, as shares of demand.
const FIRST_SIZE: f64 = 0.05;
const MIN_SIZE: f64 = 0.001;
/// Edges are evenly spaced in `asinh`: fine near zero, and reaching errors of 200 sizes.
const EDGES: usize = 161;
const FIRST_EDGE: f64 = -4.0;
const EDGE_STEP: f64 = 1.0 / 16.0;
const PRIOR_WEIGHT: f64 = 20.0;

#[derive(Debug)]
pub(crate) struct Spread {
    model: LeastSquares,
    pending: VecDeque<Option<Row>>,
    errors: [f64; RUNNING.len()],
    changes: [f64; RUNNING.len()],
    /// By wall clock, for times of day that are always hard to forecast.
    past_errors: Ring<Coarse>,
    /// The weight of errors over each edge, and of all.
    above: [f64; EDGES],
    total: f64,
}

#[derive(Debug)]
struct Row {
    features: [f64; FEATURES],
    forecast: f64,
    size: f64,
}

fn edge(index: f64) -> f64 {
    (FIRST_EDGE + index * EDGE_STEP).sinh()
}

impl Spread {
    pub fn new(day: i64) -> Self {
        Self {
            model: LeastSquares::new(FEATURES),
            pending: VecDeque::new(),
            errors: [0.0; RUNNING.len()],
            changes: [0.0; RUNNING.len()],
            past_errors: Ring::new(8 * day),
            above: std::array::from_fn(|index| PRIOR_WEIGHT / (1.0 + edge(index as f64).exp())),
            total: PRIOR_WEIGHT,
        }
    }

    /// Learns from this step, and returns the size of error to expect of `forecast`.
    pub fn step(&mut self, history: &History, forecast: Option<&Combined>) -> Option<f64> {
        let is_due = self.pending.len() == history.settings.horizon;
        if let Some((row, outcome)) =
            self.pending.pop_front_if(|_| is_due).flatten().zip(history.outcomes.get(history.now))
        {
            self.learn(history, &row, outcome);
        }
        if let Some((now, before)) = history.values.get(history.now).zip(history.values.get(history.now - 1))
        {
            run(&mut self.changes, (now - before).abs(), history.horizon() as f64);
        }

        let row = forecast.map(|forecast| {
            let (features, usual) = (self.features(history, forecast), self.errors[2]);
            let size = match self.model.rows() < 5.0 * history.horizon() as f64 + 20.0 {
                true => self.errors[1].max(FIRST_SIZE * forecast.value),
                false if history.settings.has(Part::LearnedSpread) => self.model.predict(&features),
                false => usual,
            };
            Row {
                features,
                forecast: forecast.value,
                size: size.max(MIN_SIZE * history.levels[3]).max(1e-12),
            }
        });
        let size = row.as_ref().map(|row| row.size);
        self.pending.push_back(row.filter(|_| history.last().is_some()));
        size
    }

    /// The forecast that was really given at this step.
    pub fn amend(&mut self, forecast: f64) {
        self.pending.back_mut().into_iter().flatten().for_each(|row| row.forecast = forecast);
    }

    fn learn(&mut self, history: &History, row: &Row, outcome: f64) {
        let kept = |days: f64| 1.0 - 1.0 / (days * history.settings.day() as f64).max(MIN_MEMORY);
        let error = outcome - row.forecast;
        let size = error.max(-WEIGHT_BELOW * error);
        run(&mut self.errors, size, history.horizon() as f64);
        self.past_errors.set(history.slot, Some(size));
        // One wild error must not set the size for days.
        self.model.add(
            &row.features,
            size.min(20.0 * row.size),
            1.0 / row.size.max(0.1 * self.errors[2]),
            kept(SIZE_MEMORY_DAYS),
        );
        self.model.improve(2, 1.0, 0.0);

        let (kept, place) = (kept(SHAPE_MEMORY_DAYS), place(error / row.size));
        for (index, above) in (0..).zip(&mut self.above) {
            *above = kept * *above + (place - f64::from(index) + 0.5).clamp(0.0, 1.0);
        }
        self.total = kept * self.total + 1.0;
    }

    fn features(&self, history: &History, forecast: &Combined) -> [f64; FEATURES] {
        let (settings, value) = (&history.settings, forecast.value);
        let last = history.last().unwrap_or(value);
        let over = |level: Option<f64>| level.map_or(0.0, |level| (level - value).max(0.0));
        let usual_error = |reach: i64| {
            let slots = (1..=7).map(|ago| history.slot_ahead - ago * settings.day());
            middle(slots.filter_map(|slot| self.past_errors.mean(slot - reach, slot + reach)))
                .unwrap_or(self.errors[2])
        };
        let hour = settings.steps(HOUR);
        let hourly_error =
            middle((1..=8).filter_map(|ago| self.past_errors.get(history.slot_ahead - ago * hour)));
        [
            self.errors[0],
            self.errors[1],
            self.errors[2],
            self.changes[0],
            self.changes[1],
            value,
            (value - history.levels[1]).max(0.0),
            (last - value).abs(),
            forecast.disagreement,
            usual_error(1),
            usual_error(history.seasons.reach),
            hourly_error.unwrap_or(self.errors[2]),
            over(history.seasons.high.get(history.slot_ahead)),
            over(history.values.range(history.now - hour.min(60), history.now).reduce(f64::max)),
        ]
    }

    /// The chance of an error over this many sizes.
    pub fn chance_above(&self, sizes: f64) -> f64 {
        let place = place(sizes).clamp(0.0, EDGES as f64 - 1.001);
        let (low, high) = (self.above[place as usize], self.above[place as usize + 1]);
        (low + place.fract() * (high - low)) / self.total
    }

    /// The error, in sizes, that the share `quantile` of errors stay under.
    pub fn quantile(&self, quantile: f64) -> f64 {
        let wanted = (1.0 - quantile) * self.total;
        let index = self.above.partition_point(|&above| above > wanted).clamp(1, EDGES - 1);
        let (low, high) = (self.above[index - 1], self.above[index]);
        edge(index as f64 - 1.0 + ((low - wanted) / (low - high).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0))
    }
}

fn place(sizes: f64) -> f64 {
    (sizes.asinh() - FIRST_EDGE) / EDGE_STEP
}

fn run(means: &mut [f64; RUNNING.len()], value: f64, horizon: f64) {
    means
        .iter_mut()
        .zip(RUNNING)
        .for_each(|(mean, horizons)| *mean += (value - *mean) / (horizons * horizon));
}
