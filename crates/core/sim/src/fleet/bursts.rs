//! Generated demand that is mostly idle, with bursts at random times, as for serverless functions.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::{Exp1, StandardNormal};

use super::Demand;
use super::sample::{DAY, START};

/// Requests a second between bursts, and in a burst of the median height.
const IDLE: f64 = 20.0;
const HEIGHT: f64 = 1_000.0;
/// The mean time from a burst to one that follows it in a cluster.
const CLUSTER_MINUTES: f64 = 12.0;

#[derive(Clone, Copy, Debug)]
pub struct Bursts {
    pub name: &'static str,
    /// Clusters a day. A burst that none follows is a cluster of one.
    rate: f64,
    /// The chance that a burst is followed by another in the same cluster.
    follows: f64,
    /// The median length.
    minutes: f64,
    /// The standard deviations of the logarithms of length and height.
    length_spread: f64,
    height_spread: f64,
}

impl Bursts {
    const SHORT: Self = Self {
        name: "Short",
        rate: 24.0,
        follows: 0.0,
        minutes: 2.0,
        length_spread: 0.4,
        height_spread: 0.5,
    };

    pub const KINDS: [Self; 6] = [
        Self::SHORT,
        Self { name: "Rare", rate: 5.0, ..Self::SHORT },
        Self { name: "Frequent", rate: 120.0, minutes: 1.0, height_spread: 0.8, ..Self::SHORT },
        Self { name: "Long", rate: 4.0, minutes: 20.0, ..Self::SHORT },
        Self { name: "Clustered", rate: 4.0, follows: 0.85, ..Self::SHORT },
        Self { name: "Heavy-tailed", rate: 12.0, length_spread: 1.2, height_spread: 1.2, ..Self::SHORT },
    ];

    pub fn demand(&self, days: usize, seed: u64) -> Demand {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let factor = |rng: &mut SmallRng, spread: f64| (spread * rng.sample::<f64, _>(StandardNormal)).exp();
        let mut minutes: Vec<f64> = (0..days * DAY).map(|_| IDLE * factor(rng, 0.3)).collect();
        for cluster in 0..minutes.len() {
            let (mut start, mut chance) = (cluster, self.rate / DAY as f64);
            while rng.random_bool(chance) {
                let length = (self.minutes * factor(rng, self.length_spread)).round().max(1.0) as usize;
                let height = HEIGHT * factor(rng, self.height_spread);
                minutes
                    .iter_mut()
                    .skip(start)
                    .take(length)
                    .for_each(|rate| *rate += height * factor(rng, 0.1));
                start += length + (CLUSTER_MINUTES * rng.sample::<f64, _>(Exp1)) as usize;
                chance = self.follows;
            }
        }
        Demand { start: START, minutes: minutes.into_iter().map(Some).collect() }
    }
}
