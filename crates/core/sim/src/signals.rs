//! A gate that sees no request finish, and has only a late signal of the service.

use std::collections::VecDeque;
use std::time::Duration;

use alse_shed::rate_control::{Allowance, Level, RateController, Settings, Traffic};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::StandardNormal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// The p95 of the requests that ended in the window.
    Latency,
    /// The share of the workers that were busy, against this target.
    Utilisation(f64),
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub measure: Measure,
    pub tick: f64,
    pub delay: f64,
    pub window: f64,
    /// Each reading is multiplied by log-normal noise with this spread.
    pub noise: f64,
    /// The share of readings that are ten times too low or too high.
    pub outliers: f64,
    pub settings: Settings,
    /// The signal, or the whole rate controller, dies at this time.
    pub silent_from: f64,
    pub frozen_from: f64,
}

impl Signal {
    pub fn late_by(delay: f64) -> Self {
        let (silent_from, frozen_from) = (f64::INFINITY, f64::INFINITY);
        Self {
            measure: Measure::Latency,
            tick: 1.0,
            delay,
            window: 1.0,
            noise: 0.0,
            outliers: 0.0,
            settings: Settings::default(),
            silent_from,
            frozen_from,
        }
    }
}

pub(crate) struct RatioMode {
    pub signal: Signal,
    rate_controller: RateController,
    rng: SmallRng,
    /// Each with its time.
    latencies: VecDeque<(f64, f64)>,
    utilisations: VecDeque<(f64, f64)>,
}

impl RatioMode {
    pub fn new(signal: Signal, target: f64, seed: u64) -> Self {
        let (rate_controller, rng) =
            (RateController::new(signal.settings, target), SmallRng::seed_from_u64(!seed));
        Self { signal, rate_controller, rng, latencies: VecDeque::new(), utilisations: VecDeque::new() }
    }

    pub fn time(&mut self, now: f64, latency: f64) {
        self.latencies.push_back((now, latency));
    }

    pub fn step(&mut self, now: f64, traffic: Traffic, utilisation: f64) -> Option<Allowance> {
        self.utilisations.push_back((now, utilisation));
        let Signal { measure, tick, delay, window, noise, outliers, silent_from, .. } = self.signal;
        let outlier =
            if self.rng.random_bool(outliers) { [0.1, 10.0][self.rng.random_range(0..2)] } else { 1.0 };
        let error = outlier * (noise * self.rng.sample::<f64, _>(StandardNormal)).exp();
        let level = |samples: &mut VecDeque<(f64, f64)>, quantile: f64, target: f64| {
            samples.retain(|&(time, _)| time > now - delay - window);
            let mut seen: Vec<f64> =
                samples.iter().filter(|&&(time, _)| time <= now - delay).map(|&(_, value)| value).collect();
            seen.sort_by(f64::total_cmp);
            let value = seen.get((quantile * seen.len() as f64) as usize);
            if now < silent_from {
                value.map_or(Level::Held, |value| Level::Fresh(error * value / target))
            } else {
                Level::Absent
            }
        };
        let (latency, pressure) = match measure {
            Measure::Latency => {
                (level(&mut self.latencies, 0.95, self.rate_controller.target), Level::Absent)
            }
            Measure::Utilisation(target) => (Level::Absent, level(&mut self.utilisations, 0.5, target)),
        };
        self.rate_controller
            .step(Duration::from_secs_f64(tick), traffic, latency, pressure)
            .map(|(allowance, _)| allowance)
    }
}
