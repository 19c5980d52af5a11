//! The models that the ensemble chooses between.

pub mod neural;
mod regression;
mod seasonal_index;
mod smoothing;
mod trend_and_seasons;

use std::fmt::Debug;

use self::regression::{Regression, Space};
use crate::history::History;
use crate::{Guest, Part};

pub(crate) trait Member: Debug + Send + Sync {
    /// Called once for every step: learns from it, and forecasts the horizon if it can.
    fn step(&mut self, history: &History) -> Option<f64>;

    /// For an offline member, which looks a day ahead and ignores the present: its value at a wall-clock slot.
    fn expects(&self, _history: &History, _slot: i64) -> Option<f64> {
        None
    }
}

pub(crate) fn guest(Guest { part, make }: &Guest) -> Option<Box<dyn Member>> {
    (*part != Part::Perceptron).then(|| Box::new(neural::Neural::new(make())) as _)
}

pub(crate) fn member(part: Part) -> Option<Box<dyn Member>> {
    Some(match part {
        Part::SeasonalIndex => Box::new(seasonal_index::SeasonalIndex),
        Part::TrendAndSeasons => Box::new(trend_and_seasons::TrendAndSeasons::default()),
        Part::Smoothing => Box::new(smoothing::Smoothing::default()),
        Part::Regression => Box::new(Regression::new(Space::Linear)),
        Part::LogRegression => Box::new(Regression::new(Space::Log)),
        _ => return None,
    })
}
