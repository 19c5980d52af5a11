//! Online: a regression of the coming change on lags and seasonal [features](crate::features).
//!
//! Each row is weighted by the inverse of its error, which minimises absolute rather than squared error
//! and keeps spikes from taking over.

use std::collections::VecDeque;

use super::Member;
use crate::Part;
use crate::history::{History, Move};
use crate::least_squares::LeastSquares;

/// Rows are kept from about this many days, thinned if need be to at most this many.
const DAYS: i64 = 14;
const MAX_ROWS: usize = 4_096;
const MIN_ROWS: usize = 24;
/// The model is fitted again once this share of its rows is new, or more if they are thinned.
const REFIT_SHARE: f64 = 0.05;
const REWEIGHTINGS: usize = 2;
/// Weight falls with age as a hyperbola: quickly at first, to follow a change, but never to nothing.
const HALF_WEIGHT_AGE: f64 = 200.0;
/// For rows since the last fit.
const NEWEST_WEIGHT: f64 = 2.5;
/// With no rows kept: the steps over which rows, and the usual error, are forgotten.
const ROW_MEMORY: f64 = 7_000.0;
const ERROR_MEMORY: f64 = 1_000.0;
const PRIOR_ROWS: f64 = 30.0;
const SWEEPS: usize = 40;
/// Errors under this share of the usual one weigh the same.
const SMALL_ERROR: f64 = 0.4;
/// Added before a logarithm, as a share of the usual level, so that zero is not infinitely far away.
const LOG_OFFSET: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub(super) enum Space {
    Linear,
    /// Here moves are ratios, which suits demand whose swings grow with it.
    Log,
}

#[derive(Debug)]
pub(super) struct Regression {
    space: Space,
    model: Option<LeastSquares>,
    pending: VecDeque<Option<Pending>>,
    /// Features and the change that followed, oldest first.
    rows: VecDeque<(Box<[f32]>, f64)>,
    new_rows: usize,
    small_error: f64,
}

#[derive(Debug)]
struct Pending {
    features: Vec<f64>,
    last: f64,
    offset: f64,
}

impl Space {
    fn distance(self, from: f64, to: f64, offset: f64) -> f64 {
        match self {
            Self::Linear => to - from,
            Self::Log => ((to + offset) / (from + offset)).ln(),
        }
    }

    fn travel(self, from: f64, distance: f64, offset: f64) -> f64 {
        match self {
            Self::Linear => from + distance,
            Self::Log => (from + offset) * distance.exp() - offset,
        }
    }
}

impl Regression {
    pub fn new(space: Space) -> Self {
        Self {
            space,
            model: None,
            pending: VecDeque::new(),
            rows: VecDeque::new(),
            new_rows: 0,
            small_error: 0.0,
        }
    }

    fn learn_once(&mut self, row: &Pending, change: f64) {
        let model = self.model.get_or_insert_with(|| LeastSquares::new(row.features.len()));
        let error = (change - model.predict(&row.features)).abs();
        self.small_error += (SMALL_ERROR * error - self.small_error) / (model.rows() + 1.0).min(ERROR_MEMORY);
        model.add(&row.features, change, 1.0 / error.max(self.small_error).max(1e-6), 1.0 - 1.0 / ROW_MEMORY);
        model.improve(1, PRIOR_ROWS, f64::MIN);
    }

    fn learn_and_keep(&mut self, history: &History, row: &Pending, change: f64) {
        let kept_share = MAX_ROWS as f64 / (DAYS * history.settings.day()) as f64;
        if let Some(model) = self.model.as_mut().filter(|_| self.small_error > 0.0) {
            let error = (change - model.predict(&row.features)).abs();
            model.add(
                &row.features,
                change,
                NEWEST_WEIGHT * kept_share.min(1.0) / error.max(self.small_error),
                1.0,
            );
            model.improve(1, PRIOR_ROWS, f64::MIN);
        }
        if self.rows.len() > MAX_ROWS / 8 && !history.is_sampled(kept_share) {
            return;
        }
        let is_full = self.rows.len() == MAX_ROWS;
        self.rows.pop_front_if(|_| is_full);
        let features = row.features.iter().map(|&feature| feature as f32).collect();
        self.rows.push_back((features, change));
        self.new_rows += 1;
        if self.rows.len() >= MIN_ROWS
            && self.new_rows as f64 * kept_share.min(1.0) >= REFIT_SHARE * self.rows.len() as f64
        {
            self.new_rows = 0;
            for _ in 0..REWEIGHTINGS {
                self.refit(row.features.len());
            }
        }
    }

    /// One round of reweighting, from the last fit.
    fn refit(&mut self, features: usize) {
        let model = self.model.get_or_insert_with(|| LeastSquares::new(features));
        let widen = |row: &[f32]| -> Vec<f64> { row.iter().map(|&feature| feature.into()).collect() };
        let errors: Vec<f64> =
            self.rows.iter().map(|(row, change)| (change - model.predict(&widen(row))).abs()).collect();
        let small = SMALL_ERROR * errors.iter().sum::<f64>() / errors.len() as f64;
        self.small_error = small;
        if small > 0.0 {
            let weighted =
                self.rows.iter().zip(errors).rev().enumerate().map(|(age, ((row, change), error))| {
                    let recency = HALF_WEIGHT_AGE / (HALF_WEIGHT_AGE + age as f64);
                    (&**row, *change, recency / error.max(small))
                });
            model.replace_rows(&weighted.collect::<Vec<_>>());
            model.improve(SWEEPS, PRIOR_ROWS, f64::MIN);
        }
    }
}

impl Member for Regression {
    fn step(&mut self, history: &History) -> Option<f64> {
        let is_due = self.pending.len() == history.settings.horizon;
        if let Some((row, outcome)) =
            self.pending.pop_front_if(|_| is_due).flatten().zip(history.outcomes.get(history.now))
        {
            let change = self.space.distance(row.last, outcome, row.offset);
            if history.settings.has(Part::Refit) {
                self.learn_and_keep(history, &row, change)
            } else {
                self.learn_once(&row, change)
            }
        }
        let Some(last) = history.last() else {
            self.pending.push_back(None);
            return None;
        };

        let (moves, offset) = (&history.moves, (LOG_OFFSET * history.levels[3]).max(1e-12));
        let distance = |step: &Move| step.map_or(0.0, |(from, to)| self.space.distance(from, to, offset));
        let features: Vec<f64> = moves.iter().map(distance).collect();
        let forecast = self
            .model
            .as_ref()
            .filter(|model| model.rows() >= MIN_ROWS as f64)
            .map(|model| self.space.travel(last, model.predict(&features), offset));
        self.pending.push_back(history.values.get(history.now).map(|_| Pending { features, last, offset }));
        forecast.map(|forecast| forecast.clamp(0.0, history.ceiling(last)))
    }
}
