//! Gives each step's checked sample to the capacity model, the miss price and the forecaster.

use std::time::Duration;

use super::{Planner, RECORD_KEPT_A_STEP, SIZE_TOLERANCE};
use crate::bounds::Bounds;
use crate::cross_check::Checked;
use crate::reactive::{COUNTLESS, MAX_GROWTH};
use crate::sample::{Reading, known};
use crate::settings::MINUTE;

impl Planner {
    pub(super) fn may_learn(&self, Checked { sample, is_agreed, .. }: &Checked) -> bool {
        *is_agreed
            && !sample.is_warming
            && !sample.is_partial
            && !self.settings.calendar.is_ignored(sample.time.as_second())
    }

    pub(super) fn learn_capacity(
        &mut self,
        checked: &Checked,
        reading: Option<Reading>,
        dt: Duration,
        current: u32,
        bounds: &Bounds,
    ) {
        let sample = &checked.sample;
        let whole = reading.filter(|reading| !reading.is_demand_assumed && !sample.is_partial);
        if whole.is_none() {
            self.last_gap = Some(sample.time);
        }
        let is_held_up = whole.filter(|_| !sample.is_warming).is_some_and(|reading| {
            let need = self.capacity().map_or(0, |curve| curve.replicas_for(reading.offered, COUNTLESS));
            self.bottleneck.observe(&reading, need, dt, &self.settings);
            self.bottleneck.is_suspected(&reading)
        });
        // The misses that led up to a bottleneck were put down to the replicas.
        if checked.is_new_unit || self.bottleneck.is_just_found() {
            self.model.forget();
        }
        if let Some((incident, reading)) = self.model.incident.as_mut().zip(whole).filter(|_| is_held_up) {
            incident.add_excused_miss(reading);
        }
        let may_learn = self.may_learn(checked) && whole.is_some();
        let is_obeyed = sample
            .starting
            .and(sample.size())
            .is_none_or(|size| f64::from(size.abs_diff(current)) <= SIZE_TOLERANCE * f64::from(current));
        // Bounds and shortages are not the price's doing, so time spent against one must not wind it up.
        if let Some(missed) = reading
            .filter(|_| !sample.is_warming && !is_held_up)
            .and_then(|reading| self.model.learn(reading, dt, may_learn))
            && may_learn
            && is_obeyed
            && if missed {
                current < bounds.ceiling && !self.recent.is_supply_short(sample)
            } else {
                current > bounds.floor || self.price.is_raised()
            }
        {
            self.price.record(dt, missed);
        }
        self.usual_fleet.update(dt, current.into());
    }

    pub(super) fn learn_demand(&mut self, checked: &Checked, reading: Option<Reading>, dt: Duration) {
        let sample = &checked.sample;
        // What retries may have added to refused demand must not come back as a forecast.
        let believable =
            reading.filter(|reading| reading.shed > 0.0).zip(self.capacity()).map(|(reading, curve)| {
                curve.capacity(reading.ready.saturating_mul(MAX_GROWTH)).max(reading.offered - reading.shed)
            });
        let demand = known(sample.offered).filter(|_| sample.ready != Some(0));
        let demand = demand.map(|demand| demand.min(believable.unwrap_or(demand)));
        let kept =
            if checked.is_new_unit { 0.0 } else { RECORD_KEPT_A_STEP.powf(dt.div_duration_f64(MINUTE)) };
        self.record_demand = demand.unwrap_or(0.0).max(self.record_demand * kept);
        // Part of the demand can show that it has risen, but not that it has fallen.
        let is_telling = |&demand: &f64| !sample.is_partial || Some(demand) >= self.cross_check.last_demand();
        self.forecast = self.forecaster.observe(sample.time, demand.filter(is_telling));
    }
}
