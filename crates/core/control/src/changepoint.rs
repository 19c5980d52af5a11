//! Bayesian online changepoint detection (Adams and MacKay, 2007), for the logarithm of a positive signal.
//!
//! Each hypothesis is a run: "the present regime began at this sample". Within a run the level may drift
//! slowly, and noise has heavy tails, so that neither a daily wave nor a lone spike starts a new one.

/// The prior chance of a change at any one sample, and the usual size of one.
const HAZARD: f64 = 3e-6;
const USUAL_SHIFT: f64 = 0.7;
/// The old regime is given up when its posterior falls under this.
const DOUBT: f64 = 0.01;
/// A smaller factor is followed without being reported.
const MIN_FACTOR: f64 = 1.4;
const MIN_NOISE: f64 = 0.08;
const FIRST_NOISE: f64 = 0.2;
const DEGREES_OF_FREEDOM: f64 = 5.0;
/// In samples.
const LEVEL_MEMORY: f64 = 30.0;
const NOISE_MEMORY: f64 = 50.0;
const MAX_RUNS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Changepoints {
    /// The first is the regime in force.
    runs: Vec<Run>,
    seen: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    /// The new level over the old.
    pub factor: f64,
    /// How many samples it has lasted.
    pub samples: usize,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    probability: f64,
    samples: usize,
    level: f64,
    variance: f64,
    /// The level of the regime in force when this run began.
    before: f64,
}

impl Changepoints {
    /// A sample that is not a positive number is unknown, and changes nothing.
    pub fn observe(&mut self, sample: f64) -> Option<Shift> {
        let value = Some(sample.ln()).filter(|value| value.is_finite())?;
        self.seen += 1.0;
        let Some(&Run { level: before, variance, .. }) = self.runs.first() else {
            let variance = FIRST_NOISE.powi(2);
            self.runs.push(Run { probability: 1.0, samples: 1, level: value, variance, before: value });
            return None;
        };
        let noise_memory = (self.seen + DEGREES_OF_FREEDOM).min(NOISE_MEMORY);
        self.runs.iter_mut().for_each(|run| run.extend(value, noise_memory));
        let probability = HAZARD * density(value - before, USUAL_SHIFT.powi(2) + variance);
        self.runs.push(Run { probability, samples: 1, level: value, variance, before });

        self.runs[1..].sort_by(|a, b| b.probability.total_cmp(&a.probability));
        self.runs.truncate(MAX_RUNS);
        let total: f64 = self.runs.iter().map(|run| run.probability).sum();
        self.runs.iter_mut().for_each(|run| run.probability /= total);
        // However wild, one or two samples are a spike and not a regime.
        let successor = self.runs[1];
        if self.runs[0].probability > DOUBT || successor.samples < 3 {
            return None;
        }
        self.runs = vec![Run { probability: 1.0, ..successor }];
        let change = successor.level - successor.before;
        (change.abs() > MIN_FACTOR.ln()).then(|| Shift { factor: change.exp(), samples: successor.samples })
    }
}

impl Run {
    fn extend(&mut self, value: f64, noise_memory: f64) {
        let (weight, error) = ((self.samples as f64).min(LEVEL_MEMORY), value - self.level);
        let spread = self.variance.max(MIN_NOISE.powi(2)) * (1.0 + 1.0 / weight);
        self.probability = (self.probability * density(error, spread)).max(f64::MIN_POSITIVE);
        let believed = error.clamp(-3.0 * spread.sqrt(), 3.0 * spread.sqrt());
        self.level += believed / (weight + 1.0);
        self.variance += (believed.powi(2) - self.variance) / noise_memory;
        self.samples += 1;
    }
}

/// Student's t, without its constant factor.
fn density(error: f64, variance: f64) -> f64 {
    (1.0 + error.powi(2) / variance / DEGREES_OF_FREEDOM).powf(-(DEGREES_OF_FREEDOM + 1.0) / 2.0)
        / variance.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shifts(signal: impl Fn(usize) -> f64) -> Vec<(usize, Shift)> {
        let mut detector = Changepoints::default();
        let wobble = |at: usize| 1.0 + 0.1 * (at as f64 * 2.4).sin();
        (0..2_000).filter_map(|at| Some((at, detector.observe(signal(at) * wobble(at))?))).collect()
    }

    #[test]
    fn a_step_is_reported_once_with_its_size() {
        let [(at, shift)] = shifts(|at| if at < 500 { 8.0 } else { 4.0 })[..] else {
            panic!("not one shift")
        };
        assert!((502..505).contains(&at) && (0.45..0.55).contains(&shift.factor), "{at} {shift:?}");
    }

    #[test]
    fn drift_spikes_and_unknowns_are_no_shift() {
        assert_eq!(shifts(|at| 1.001f64.powi(at as i32)), []);
        assert_eq!(shifts(|at| if at % 100 > 97 { 1e6 } else { 1.0 }), []);
        assert_eq!(shifts(|at| [1.0, 0.0, 1.0, f64::NAN, -1.0][at / 10 % 5]), []);
    }
}
