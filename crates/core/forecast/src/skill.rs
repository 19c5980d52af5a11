//! Whether the forecast has lately foreseen high demand any better than its plain frequency has.

const MEMORY_DAYS: f64 = 3.5;
/// A level that demand is above more often than this is not a high one.
const HIGH: f64 = 0.2;
/// One surprise costs no more than if it had been given this chance.
const MIN_CHANCE: f64 = 1e-3;
/// The frequency's loss over a few bursts. Until then there is nothing to judge by.
const MIN_LOSS: f64 = 30.0;
/// The forecast's loss over the frequency's: above the first it lacks skill, until it is under the second.
const LACKING_ABOVE: f64 = 0.98;
const REGAINED_BELOW: f64 = 0.96;

#[derive(Debug, Default)]
pub(crate) struct Skill {
    /// Fading sums of the log loss of the forecast, and of the frequency.
    losses: [f64; 2],
    is_lacking: bool,
}

impl Skill {
    /// `forecast` and `usual` are the chances that each gave of demand being above a level.
    pub fn record(&mut self, forecast: f64, usual: f64, was_above: bool, records_a_day: i64) {
        let kept = 1.0 - 1.0 / (MEMORY_DAYS * records_a_day as f64);
        for (sum, chance) in self.losses.iter_mut().zip([forecast, usual]) {
            let loss = -(if was_above { chance } else { 1.0 - chance }).max(MIN_CHANCE).ln();
            *sum = kept * *sum + if usual < HIGH { loss } else { 0.0 };
        }
        let ([forecast, usual], ratio) =
            (self.losses, if self.is_lacking { REGAINED_BELOW } else { LACKING_ABOVE });
        self.is_lacking = usual > MIN_LOSS && forecast > ratio * usual;
    }

    pub fn is_lacking(&self) -> bool {
        self.is_lacking
    }
}
