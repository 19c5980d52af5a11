//! Weighs replicas against the chance of a miss. One price for every minute spends margin where it buys the
//! most QoS, which costs less than one quantile for every minute.

use alse_forecast::{Forecast, Forecaster};

use crate::reactive::COUNTLESS;
use crate::{CapacityCurve, Reason};

/// However low the price, no size is chosen that is likelier to miss than not.
const MAX_CHANCE: f64 = 0.5;

pub(crate) struct MissRisk<'a> {
    pub forecaster: &'a Forecaster,
    pub forecast: Forecast,
    pub curve: &'a CapacityCurve,
    /// Of a missed minute, in replicas.
    pub price: f64,
    /// The most demand that is planned for.
    pub ceiling: f64,
    /// The demand that a fixed fleet would be sized for, while the forecast does not foresee bursts.
    pub fixed: Option<f64>,
    /// Demand is in a burst that should be over before a new replica would serve.
    pub is_brief_burst: bool,
}

impl MissRisk<'_> {
    pub fn cost(&self, replicas: u32) -> f64 {
        match self.fixed {
            Some(level) => self.curve.replicas_for(level, COUNTLESS).abs_diff(replicas).into(),
            None => {
                f64::from(replicas) + self.price * self.forecaster.share_above(self.curve.capacity(replicas))
            }
        }
    }

    pub fn best(&self, current: u32, max: u32) -> u32 {
        let most = self.curve.replicas_for(self.fixed.unwrap_or(self.ceiling), max.saturating_add(1));
        if self.fixed.is_some() {
            return most;
        }
        let least = self.curve.replicas_for(self.forecast.value, most);
        let least = if self.is_brief_burst { least.min(current) } else { least };
        let (mut best, mut lowest) = (most, f64::INFINITY);
        let next = |&size: &u32| (size < most).then(|| most.min(size.saturating_add(1 + size / 50)));
        for replicas in std::iter::successors(Some(least), next) {
            if f64::from(replicas) >= lowest {
                break;
            }
            let chance = self.forecaster.share_above(self.curve.capacity(replicas));
            let cost = f64::from(replicas) + self.price * chance;
            if cost < lowest && chance <= MAX_CHANCE {
                (best, lowest) = (replicas, cost);
            }
        }
        best
    }

    /// Whether `replicas` serve what is expected to be there when more could.
    pub fn is_covered_by(&self, replicas: u32) -> bool {
        self.is_brief_burst || self.curve.capacity(replicas) >= self.fixed.unwrap_or(self.forecast.value)
    }

    pub fn reason(&self, replicas: u32) -> Reason {
        let (Forecast { value: peak, expects_burst, .. }, capacity) =
            (self.forecast, self.curve.capacity(replicas));
        match self.fixed {
            Some(_) => Reason::Unpredictable { capacity },
            None => Reason::Forecast { peak, capacity, expects_burst },
        }
    }
}
