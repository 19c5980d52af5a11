//! One endpoint's normal latency: its mean while the service has room. Times are in targets.

/// The mean of this many answers is a first estimate, whatever state the service is in.
const FIRST_ANSWERS: f64 = 12.0;
const STARTING_ANSWERS: f64 = 32.0;
/// It is taken over this many answers and this long, so that the start of an overload hardly moves it.
const MEMORY_ANSWERS: f64 = 200.0;
const MEMORY: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Normal {
    latency: f64,
    /// What it rests on.
    answers: f64,
    time: f64,
}

impl Normal {
    pub fn latency(&self) -> Option<f64> {
        (self.answers > 0.0).then_some(self.latency)
    }

    pub fn is_known(&self) -> bool {
        self.answers >= FIRST_ANSWERS
    }

    /// `answers` with this mean latency came in the last `dt`.
    pub fn learn(&mut self, answers: f64, latency: f64, dt: f64) {
        self.answers = (self.answers + answers).min(MEMORY_ANSWERS.max(answers));
        self.time = (self.time + dt).min(MEMORY);
        let by_count = answers / self.answers;
        let weight = if self.is_known() { by_count.min(dt / self.time) } else { by_count };
        self.latency += if self.latency == 0.0 { 1.0 } else { weight } * (latency - self.latency);
    }

    /// The same, but with a short memory.
    pub fn start(&mut self, answers: f64, latency: f64) {
        self.answers = (self.answers + answers).min(STARTING_ANSWERS.max(answers));
        self.latency += answers / self.answers * (latency - self.latency);
    }

    pub fn scale(&mut self, factor: f64) {
        self.latency *= factor;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_slow_answers_hardly_moves_it_and_a_lasting_change_does() {
        let mut normal = Normal::default();
        (0..2_000).for_each(|_| normal.learn(1_000.0, 0.1, 0.025));
        (0..20).for_each(|_| normal.learn(1_000.0, 0.4, 0.025));
        assert!(normal.latency().unwrap() < 0.11, "{normal:?}");
        (0..4_000).for_each(|_| normal.learn(1_000.0, 0.4, 0.025));
        assert!(normal.latency().unwrap() > 0.38, "{normal:?}");
    }
}
