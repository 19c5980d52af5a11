//! A first-order plant behind a late, noisy sensor: the error settles at `load - output`.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use alse_control::{Controller, Tuning, blend};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::StandardNormal;

#[derive(Clone, Copy)]
pub struct Plant {
    pub tick: Duration,
    pub lag: Duration,
    pub delay: Duration,
    pub noise: f64,
    /// The output that would cancel the error at each second.
    pub load: fn(f64) -> f64,
    /// What the actuator really applies at each second, given the output.
    pub actuator: fn(f64, f64) -> f64,
    /// How strongly the plant answers at each second.
    pub strength: fn(f64) -> f64,
    /// What the controller is told at each second, given the reading.
    pub sensor: fn(f64, f64) -> Option<f64>,
}

pub const PLANT: Plant = Plant {
    tick: Duration::from_millis(100),
    lag: Duration::from_secs(2),
    delay: Duration::from_millis(500),
    noise: 0.02,
    load: |_| 0.5,
    actuator: |_, output| output,
    strength: |_| 1.0,
    sensor: |_, reading| Some(reading),
};

pub struct Step {
    pub time: f64,
    pub error: f64,
    pub output: f64,
    pub gain: f64,
}

pub struct Run(Vec<Step>);

impl Plant {
    pub fn run(self, tuning: Tuning) -> Run {
        let mut controller = Controller::new(tuning);
        self.run_with(|time, reading| {
            let output = controller.step(self.tick, reading, 0.0);
            controller.track(self.tick, (self.actuator)(time, output));
            (output, controller.gain())
        })
    }

    /// Five minutes under `control`, which maps the time and a reading to an output and a gain.
    pub fn run_with(self, mut control: impl FnMut(f64, Option<f64>) -> (f64, f64)) -> Run {
        let mut rng = SmallRng::seed_from_u64(7);
        let mut in_transit = VecDeque::from(vec![0.0; self.delay.div_duration_f64(self.tick) as usize]);
        let mut error = 0.0;
        let times = (0..).map(|step| (self.tick * step).as_secs_f64()).take_while(|&time| time < 300.0);
        let steps = times.map(|time| {
            in_transit.push_back(error);
            let reading = in_transit.pop_front().unwrap() + self.noise * rng.sample::<f64, _>(StandardNormal);
            let (output, gain) = control(time, (self.sensor)(time, reading));
            let settles_at = (self.strength)(time) * ((self.load)(time) - (self.actuator)(time, output));
            error += blend(self.tick, self.lag) * (settles_at - error);
            Step { time, error, output, gain }
        });
        Run(steps.collect())
    }
}

impl Run {
    pub fn during(&self, seconds: Range<f64>) -> &[Step] {
        let index = |time: f64| self.0.partition_point(|step| step.time < time);
        &self.0[index(seconds.start)..index(seconds.end)]
    }

    pub fn peak(&self, seconds: Range<f64>, of: impl Fn(&Step) -> f64) -> f64 {
        self.during(seconds).iter().map(of).fold(f64::MIN, f64::max)
    }

    pub fn worst_error(&self, seconds: Range<f64>) -> f64 {
        self.peak(seconds, |step| step.error.abs())
    }

    pub fn moves(&self, seconds: Range<f64>) -> impl Iterator<Item = f64> {
        self.during(seconds).windows(2).map(|pair| pair[1].output - pair[0].output)
    }

    /// How far the output travelled in all.
    pub fn travel(&self, seconds: Range<f64>) -> f64 {
        self.moves(seconds).map(f64::abs).sum()
    }
}
