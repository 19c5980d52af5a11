//! A service's planner, as its polls, its checkpoints and its backfills share it. All of its work is done on
//! [`threads`](crate::threads).

use std::collections::BTreeMap;
use std::sync::Arc;

use alse_scale::{Checkpoint, Decision, Planner, Sample, Scaler, Settings};
use jiff::Timestamp;
use tokio::sync::{Mutex, MutexGuard};

use crate::threads::{PLANNING, TRAINING};

/// A gap of more steps than this is worth fitting the forecaster again.
const MAX_STEPS_FILLED_IN: usize = 360;

pub(crate) type Points = Vec<(Timestamp, f64)>;

pub(crate) struct Learner {
    scaler: Arc<Mutex<Scaler>>,
    /// What was known when the clock last jumped, in case that was a mistake which is put right.
    before_jump: Arc<parking_lot::Mutex<Option<Checkpoint>>>,
}

impl Learner {
    pub fn new(settings: Settings) -> Self {
        Self { scaler: Mutex::new(Scaler::new(settings)).into(), before_jump: Arc::default() }
    }

    /// For a quick look. Do not hold it across a wait, since a training thread may be waiting for it.
    pub async fn scaler(&self) -> MutexGuard<'_, Scaler> {
        self.scaler.lock().await
    }

    pub async fn poll(&self, sample: Sample) -> Option<Decision> {
        let mut scaler = Arc::clone(&self.scaler).lock_owned().await;
        PLANNING.run(move || scaler.poll(&sample)).await
    }

    /// Polls go on while `work` waits for a thread. It is given the lock, to hold for no longer than it must.
    pub async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Mutex<Scaler>) -> T + Send + 'static,
    ) -> T {
        let scaler = Arc::clone(&self.scaler);
        TRAINING.run(move || work(&scaler)).await
    }

    /// The planner's holds and windows are in wall time, so it starts again, as after a restart.
    pub async fn follow_jump(&self) {
        let before_jump = Arc::clone(&self.before_jump);
        self.in_background(move |scaler| {
            let (mut scaler, now) = (scaler.blocking_lock(), Timestamp::now());
            let memory = scaler.planner.checkpoint();
            let earlier = before_jump.lock().replace(memory.clone()).unwrap_or_default();
            *scaler = Scaler::new(scaler.settings().clone());
            learn_demand(&mut scaler, memory.demand_until(now, &earlier).into_iter());
            scaler.planner.restore_capacity(&memory);
        })
        .await;
    }
}

/// Takes in past demand wherever none is known yet, and returns for how many steps that was.
pub(crate) fn learn_demand(scaler: &mut Scaler, points: impl Iterator<Item = (Timestamp, f64)>) -> usize {
    let seconds = scaler.settings().step.as_secs() as i64;
    let by_step = |point: (Timestamp, f64)| (point.0.as_second().div_euclid(seconds), point);
    let mut known: BTreeMap<_, _> = scaler.planner.checkpoint().demand().map(by_step).collect();
    let mut new: BTreeMap<_, _> = points.map(by_step).filter(|(step, _)| !known.contains_key(step)).collect();
    let count = new.len();
    let learn = if count > known.len().min(MAX_STEPS_FILLED_IN) {
        new.append(&mut known);
        Planner::refit
    } else {
        Planner::backfill
    };
    learn(&mut scaler.planner, &new.into_values().collect::<Points>());
    count
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;
    use std::time::Duration;

    use alse_forecast::Calendar;
    use alse_scale::Objective;
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn history_that_comes_after_the_first_poll_forecasts_as_well_as_history_that_came_before() {
        let at = |minute: i64| {
            let demand = 500.0 + 400.0 * (TAU * minute as f64 / 1_440.0).sin();
            (Timestamp::from_second(1_767_571_200 + 60 * minute).unwrap(), demand)
        };
        let now = 3 * 1_440;
        let [early, late] = [now, now + 1].map(|arrival| {
            let calendar = Calendar::new(TimeZone::UTC, []);
            let mut scaler =
                Scaler::new(Settings::new(Objective::Load(100.0), Duration::from_mins(30), calendar));
            for minute in now..now + 2 {
                if minute == arrival {
                    assert_eq!(learn_demand(&mut scaler, (0..now).map(at)), now as usize);
                }
                let (time, demand) = at(minute);
                scaler.poll(&Sample { time, ready: Some(8), offered: Some(demand), ..Sample::default() });
            }
            scaler.planner.expected_peak().unwrap()
        });
        assert!(early > 1.05 * at(now).1 && (late / early - 1.0).abs() < 0.005, "{early} and {late}");
    }
}
