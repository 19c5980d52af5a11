//! Weighs replicas against the chance of a miss. One price for every minute spends margin where it buys the
//! most QoS, which costs less than one quantile for every minute.

use alse_forecast::{Forecast, Forecaster};

use crate::{CapacityCurve, Reason};

pub(crate) struct MissRisk<'a> {
    pub forecaster: &'a Forecaster,
    pub forecast: Forecast,
    pub curve: &'a CapacityCurve,
    /// Of a missed minute, in replicas.
    pub price: f64,
    /// The most demand that is planned for.
    pub ceiling: f64,
}

impl MissRisk<'_> {
    pub fn cost(&self, replicas: u32) -> f64 {
        f64::from(replicas)
            + self.price * self.forecaster.chance_above(&self.forecast, self.curve.capacity(replicas))
    }

    pub fn best(&self, max: u32) -> u32 {
        let most = self.curve.replicas_for(self.ceiling, max.saturating_add(1));
        let mut replicas = self.curve.replicas_for(self.forecast.value, most);
        let mut best = (replicas, self.cost(replicas));
        while replicas < most && f64::from(replicas) < best.1 {
            replicas = most.min(replicas + 1 + replicas / 100);
            let cost = self.cost(replicas);
            if cost < best.1 {
                best = (replicas, cost);
            }
        }
        best.0
    }

    pub fn reason(&self, replicas: u32) -> Reason {
        let Forecast { value: peak, expects_burst, .. } = self.forecast;
        Reason::Forecast { peak, capacity: self.curve.capacity(replicas), expects_burst }
    }
}
