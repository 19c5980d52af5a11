//! How hard the service is pressed, from 0 to 1. It rises while the queue is still filling, so that brownout
//! and tighter caps come before refusals, and it falls slowly.

use std::time::Duration;

use alse_control::{Controller, Hysteresis, Tuning};

/// Strain rises while the queue is over this share of what can be served in time.
const EASY_QUEUE: f64 = 0.35;
/// In targets: the time to rise all the way with a full queue, and to fall all the way with none.
const RISE: f64 = 1.0;
const FALL: f64 = 50.0;
/// At this shed ratio there is nothing left to hold back for.
const FULL_AT_RATIO: f64 = 0.1;
const STAGE_MARGIN: f64 = 0.5;
/// A stage that is needed again within this many targets of being left is left more slowly the next time.
const RELAPSE_WITHIN: f64 = 30.0;
const SLOWER_BY: f64 = 4.0;
const SLOWEST: f64 = 16.0;

#[derive(Debug)]
pub(crate) struct Strain {
    controller: Controller,
    hysteresis: Hysteresis,
    target: Duration,
    stage: u32,
    /// The stage that was last left, and the targets since then.
    left: Option<(u32, f64)>,
    /// The stage that was left too soon, and how many times slower strain now falls through it.
    sticky: (u32, f64),
}

impl Strain {
    pub fn new(target: Duration) -> Self {
        let (controller, hysteresis) = (Controller::new(tuning(target)), Hysteresis::new(STAGE_MARGIN));
        Self { controller, hysteresis, target, stage: 0, left: None, sticky: (0, 1.0) }
    }

    /// `fullness` is the queue over what can be served in time. Returns the brownout stage.
    pub fn step(&mut self, dt: Duration, fullness: f64, shed_ratio: f64, stages: u32) -> u32 {
        let excess = fullness.max(shed_ratio / FULL_AT_RATIO).min(2.0) - EASY_QUEUE;
        let fall = FALL * self.slowness(self.stage);
        let error =
            if excess > 0.0 { excess / (1.0 - EASY_QUEUE) / RISE } else { excess / EASY_QUEUE / fall };
        let strain = self.controller.step(dt, Some(error), 0.0);
        let stage = self.hysteresis.update(strain * f64::from(stages + 1) - 1.0).min(stages);
        self.follow(stage, dt);
        stage
    }

    fn slowness(&self, stage: u32) -> f64 {
        if stage == self.sticky.0 { self.sticky.1 } else { 1.0 }
    }

    fn follow(&mut self, stage: u32, dt: Duration) {
        let before = std::mem::replace(&mut self.stage, stage);
        match &mut self.left {
            _ if stage < before => self.left = Some((before, 0.0)),
            &mut Some((left, _)) if stage > before => {
                self.left = None;
                // One above the sticky stage is only the overshoot of its relapse.
                if self.sticky.1 == 1.0 || left <= self.sticky.0 {
                    self.sticky = (left, (SLOWER_BY * self.slowness(left)).min(SLOWEST));
                }
            }
            Some((_, since)) if *since < RELAPSE_WITHIN => *since += dt.div_duration_f64(self.target),
            &mut Some((left, _)) if left <= self.sticky.0 => (self.left, self.sticky) = (None, (0, 1.0)),
            _ => self.left = None,
        }
    }

    pub fn restart(&mut self, target: Duration) {
        self.target = target;
        self.controller.restart(tuning(target));
    }

    pub fn value(&self) -> f64 {
        self.controller.output()
    }
}

fn tuning(target: Duration) -> Tuning {
    Tuning { kp: 0.25, ki: 1.0 / target.as_secs_f64(), ..Tuning::default() }
}
