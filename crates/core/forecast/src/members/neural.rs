//! Online: a network that reads a window of the series and of its season.
//!
//! The window is spaced by the horizon and scaled by the usual change, so one network serves any series and step.

use std::f64::consts::TAU;

use super::Member;
use crate::Goal;
use crate::history::History;
use crate::learner::Learner;
use crate::pending::{PendingQueries, Query};
use crate::ring::mean;

/// An input is a window of values, the same of the season, and then what is [`FIXED`].
pub const WINDOW: usize = 40;
/// The window's present, which is followed by its future, and the place of the horizon in that.
pub const PRESENT: usize = 31;
pub const HORIZON: usize = PRESENT + 4;
/// The time of day as a sine and a cosine, the horizon in strides, and whether the goal is a peak.
pub const FIXED: usize = 4;

#[derive(Debug)]
pub(super) struct Neural {
    learner: Box<dyn Learner>,
    queries: PendingQueries,
}

impl Neural {
    pub fn new(learner: Box<dyn Learner>) -> Self {
        Self { learner, queries: PendingQueries::default() }
    }
}

impl Member for Neural {
    fn step(&mut self, history: &History) -> Option<f64> {
        if let Some((example, true)) = self.queries.answer(history) {
            self.learner.learn(example);
        }
        let query = window(history);
        let forecast = query.as_ref().and_then(|Query { input, origin, scale }| {
            Some(origin + scale * f64::from(self.learner.predict(input)?))
        });
        self.queries.ask(query);
        let ceiling = history.ceiling(history.last()?);
        forecast.filter(|forecast| forecast.is_finite()).map(|forecast| forecast.clamp(0.0, ceiling))
    }
}

fn window(history: &History) -> Option<Query> {
    let &History { now, slot, slot_ahead, ref values, ref seasons, ref settings, .. } = history;
    let (last, stride) = (values.get(now)?, (history.horizon() + 3) / 4);
    let change =
        |ago: i64| Some((values.get(now - ago * stride)? - values.get(now - (ago + 1) * stride)?).abs());
    let scale =
        (mean((0..PRESENT as i64).filter_map(change))? + history.usual_change + 1e-3 * last).max(1e-30);
    let scaled = |change: Option<f64>| change.map_or(0.0, |change| (change / scale).asinh() as f32);
    let ahead = |index: usize| (index as i64 - PRESENT as i64) * stride;
    let past = (0..WINDOW).map(|index| {
        scaled(values.get(now + ahead(index)).filter(|_| index <= PRESENT).map(|value| value - last))
    });
    let usual = |index: usize| {
        seasons.lately.get(if index <= PRESENT {
            slot + ahead(index)
        } else {
            slot_ahead + ahead(index) - ahead(HORIZON)
        })
    };
    let season =
        (0..WINDOW).map(|index| scaled(usual(index).zip(usual(PRESENT)).map(|(then, now)| then - now)));
    let angle = TAU * slot_ahead as f64 / settings.day() as f64;
    let fixed = [
        angle.sin(),
        angle.cos(),
        history.horizon() as f64 / stride as f64 - 3.0,
        f64::from(settings.goal == Goal::Peak),
    ];
    Some(Query {
        input: past.chain(season).chain(fixed.map(|value| value as f32)).collect(),
        origin: last,
        scale,
    })
}
