//! The models that the ensemble chooses between.

mod member;
pub mod neural;
mod regression;
mod seasonal_index;
mod smoothing;
mod trend_and_seasons;

pub(crate) use self::member::Member;
use self::regression::{Regression, Space};
use crate::{Part, Plugin};

pub(crate) fn plugin(Plugin { part, make }: &Plugin) -> Option<Box<dyn Member>> {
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
