//! What a planner has learned, as it is stored.
//!
//! Forecasting models are fitted again from the history, so that they can change without a change of format.
//! Any change to these types is a change of format: see `docs/state.md`.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Planner;
use crate::miss_price::MissPrice;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    start: Timestamp,
    step_seconds: u32,
    /// At each step from the start.
    demand: Vec<Option<f32>>,
    capacity: Vec<Observed>,
    /// Over the target.
    base_latency: Option<f64>,
    miss_price: f64,
}

/// How many steps met QoS and how many did not, at about this size and this load on each replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Observed {
    pub replicas: f32,
    /// Only nearby sizes have been seen.
    pub is_inferred: bool,
    pub load: f32,
    pub passed: f32,
    pub failed: f32,
    pub latency: f32,
}

impl Memory {
    pub fn demand(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        (0..).zip(&self.demand).filter_map(|(index, &value)| {
            let offset = SignedDuration::from_secs(index * i64::from(self.step_seconds));
            Some((self.start.checked_add(offset).ok()?, value?.into()))
        })
    }
}

impl Planner {
    pub fn memory(&self) -> Memory {
        let (start, demand) = self.forecaster.past();
        Memory {
            start,
            step_seconds: self.settings.step.as_secs() as u32,
            demand,
            capacity: self.model.evidence.export(),
            base_latency: self.model.base_latency,
            miss_price: self.price.level,
        }
    }

    /// Takes back all but the demand, which goes to [`recall`](Self::recall) with any from elsewhere.
    pub fn restore_capacity(&mut self, memory: &Memory) {
        self.model.evidence.import(&memory.capacity);
        self.model.base_latency = memory.base_latency;
        self.model.rebuild();
        self.price = MissPrice::new(self.settings.qos, memory.miss_price);
    }
}
