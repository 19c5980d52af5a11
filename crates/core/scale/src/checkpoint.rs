//! What a planner has learned, as it is stored.
//!
//! Forecasting models are fitted again from the history, so that they can change without a change of format.
//! Any change to these types is a change of format: see `docs/reference/stored-state.md`.

use std::collections::BTreeMap;

use alse_forecast::Forecaster;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Planner;
use crate::evidence::Observed;
use crate::miss_price::MissPrice;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    start: Timestamp,
    step_seconds: u32,
    /// At each step from the start.
    demand: Vec<Option<f32>>,
    capacity: Vec<Observed>,
    /// Over the target.
    base_latency: Option<f64>,
    miss_price: f64,
}

impl Checkpoint {
    pub fn demand(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        (0..).zip(&self.demand).filter_map(|(index, &value)| {
            let offset = SignedDuration::from_secs(index * i64::from(self.step_seconds));
            Some((self.start.checked_add(offset).ok()?, value?.into()))
        })
    }

    /// The demand that still holds once the clock has been set to `now`. `earlier` is from before the jump before
    /// this one, which this one may be putting right.
    pub fn demand_until(&self, now: Timestamp, earlier: &Self) -> Vec<(Timestamp, f64)> {
        let past: BTreeMap<_, _> =
            self.demand().chain(earlier.demand()).filter(|&(time, _)| time <= now).collect();
        past.into_iter().collect()
    }
}

impl Planner {
    pub fn checkpoint(&self) -> Checkpoint {
        let (start, demand) = self.forecaster.past();
        Checkpoint {
            start,
            step_seconds: self.settings.step.as_secs() as u32,
            demand,
            capacity: self.model.evidence.export(),
            base_latency: self.model.base_latency,
            miss_price: self.price.level,
        }
    }

    /// Fits the forecaster afresh to `points`, which are all the demand that is known. A [`backfill`](Self::backfill)
    /// of steps that have already passed is remembered, but trains no model.
    pub fn refit(&mut self, points: &[(Timestamp, f64)]) {
        self.forecaster = Forecaster::new(self.settings.forecast());
        self.backfill(points);
    }

    /// Takes back all but the demand, which goes to [`backfill`](Self::backfill) with any from elsewhere.
    pub fn restore_capacity(&mut self, checkpoint: &Checkpoint) {
        self.model.evidence.import(&checkpoint.capacity);
        self.model.base_latency = checkpoint.base_latency;
        self.model.rebuild();
        self.price = MissPrice::new(self.settings.qos, checkpoint.miss_price);
    }
}
