//! Starting gains for a loop from latency to a shed ratio, and their trial on a model of the calibrated service.
//!
//! The loop's error is in seconds of mean latency, which is what makes `0.6 / tau` a gain.

use std::time::Duration;

use alse_control::{Controller, Derivative, Tuning};
use alse_shed::Totals;
use alse_shed::calibration::Knee;

use crate::{Phase, Scenario, Work};

const LOAD: f64 = 1.3;
/// A larger service is modelled by a smaller one, which is only noisier.
const MAX_WORKERS: f64 = 64.0;
/// These four are in taus.
const STEP: f64 = 1.0 / 8.0;
const AIMED_QUEUE: f64 = 0.25;
const RUN: f64 = 60.0;
const JUDGED_FROM: f64 = 20.0;
/// A loop has settled if its ratio's deviation is under the first, and its mean error, in taus, under the second.
const STEADY: f64 = 0.15;
const ON_AIM: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct Gains {
    pub kp: f64,
    pub ki: f64,
    pub kd: f64,
}

impl Gains {
    pub fn for_tau(tau: f64) -> Self {
        let kp = 0.6 / tau;
        Self { kp, ki: 2.0 * kp / tau, kd: kp * tau / 8.0 }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { kp: factor * self.kp, ki: factor * self.ki, kd: factor * self.kd }
    }

    /// The largest of 1, 1/2, 1/4 and 1/8.
    pub fn share_that_settles(self, knee: &Knee) -> Option<f64> {
        [1.0, 0.5, 0.25, 0.125].into_iter().find(|&share| self.times(share).settle(knee))
    }

    /// Whether they hold a short queue steadily, in front of a worker pool that is offered too much.
    pub fn settle(self, knee: &Knee) -> bool {
        // Past this, a longer tau changes nothing but the time that the trial takes.
        let (tau, service) = (knee.tau, knee.relieved.busy.max(knee.tau / 100.0));
        let workers = (knee.rate * service).ceil().clamp(1.0, MAX_WORKERS) as u32;
        let overload = Phase::at_load(RUN * tau, workers, &Work::around(service), LOAD);
        let derivative = Some(Derivative { kd: self.kd, filter: Duration::from_secs_f64(STEP * tau) });
        let mut controller =
            Controller::new(Tuning { kp: self.kp, ki: self.ki, derivative, ..Tuning::default() });

        let (mut last, mut judged) = (Totals::default(), Vec::new());
        // The target is so long that the gate itself refuses nothing.
        Scenario::new(RUN * (tau + service), [overload]).run_probing(0.0, &mut |now| {
            if now.seconds - last.seconds >= STEP * tau && now.served > last.served {
                let error =
                    (now.latency - last.latency) / (now.served - last.served) - service - AIMED_QUEUE * tau;
                let ratio =
                    controller.step(Duration::from_secs_f64(now.seconds - last.seconds), Some(error), 0.0);
                judged.extend((now.seconds > JUDGED_FROM * tau).then_some([
                    ratio,
                    ratio * ratio,
                    error / tau,
                ]));
                last = now;
            }
            Some(controller.output())
        });
        let [ratio, square, error] =
            [0, 1, 2].map(|index| judged.iter().map(|step| step[index]).sum::<f64>() / judged.len() as f64);
        square - ratio * ratio < STEADY * STEADY && error.abs() < ON_AIM
    }
}
