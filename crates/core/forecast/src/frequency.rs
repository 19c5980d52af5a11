//! How often demand has been above each level, over several spans of time.

use crate::calendar::{DAY, HOUR};
use crate::history::History;

pub(crate) const SPANS: usize = 4;
const SPAN_SECONDS: [i64; SPANS] = [HOUR / 6, HOUR, 8 * HOUR, 7 * DAY];
/// A value goes from counting as above to counting as below over this many levels, so that shares fall smoothly.
const BLUR: f32 = 3.0;
/// The logarithm of the ratio between one level and the next, which is 3%.
const LEVEL_STEP: f64 = 0.03;
/// Levels are kept from about 1e-6 to 1e19, which bounds the memory.
const PLACES: (f64, f64) = (-450.0, 1_450.0);
/// Shares fade to this and no further, because subnormal numbers are slow.
const MIN_SHARE: f32 = 1e-12;

#[derive(Debug, Default)]
pub(crate) struct Frequency {
    /// For each level from `first` up, the share of each span that demand spent above it.
    shares: Vec<[f32; SPANS]>,
    first: i32,
    /// The steps that each span has seen, up to its length.
    steps: [f32; SPANS],
}

fn place(level: f64) -> f32 {
    (level.ln() / LEVEL_STEP).clamp(PLACES.0, PLACES.1) as f32
}

impl Frequency {
    pub fn add(&mut self, history: &History, value: f64) {
        let (place, settings) = (place(value), &history.settings);
        if value > 0.0 {
            self.cover((place - BLUR) as i32 - 1, (place + BLUR) as i32 + 1);
        }
        let lengths = SPAN_SECONDS.map(|span| settings.steps(span) as f32);
        // A period that is not to be learned from is still followed while it lasts.
        let spans = if history.is_ignored(history.now) { SPANS / 2 } else { SPANS };
        let mut rates = [0.0; SPANS];
        for span in 0..spans {
            self.steps[span] = (self.steps[span] + 1.0).min(lengths[span]);
            rates[span] = 1.0 / self.steps[span];
        }
        let (mut above, fall) = (0.5 + (place - self.first as f32) / BLUR, 1.0 / BLUR);
        for shares in &mut self.shares {
            let target = above.clamp(MIN_SHARE, 1.0);
            *shares = std::array::from_fn(|span| shares[span] + rates[span] * (target - shares[span]));
            above -= fall;
        }
    }

    fn cover(&mut self, low: i32, high: i32) {
        if self.shares.is_empty() {
            (self.first, self.shares) = (low, vec![[MIN_SHARE; SPANS]]);
        }
        if low < self.first {
            let lowest = self.shares[0];
            self.shares.splice(..0, (low..self.first).map(|_| lowest));
            self.first = low;
        }
        let levels = self.shares.len().max((high - self.first + 1) as usize);
        self.shares.resize(levels, [MIN_SHARE; SPANS]);
    }

    /// The level that demand was above for `share` of the longest span.
    pub fn level_exceeded(&self, share: f64) -> f64 {
        let index = self.shares.partition_point(|shares| f64::from(shares[SPANS - 1]) > share);
        ((f64::from(self.first) + index as f64 - 0.5) * LEVEL_STEP).exp()
    }

    /// The share of each span that demand spent above `level`, from the shortest span to the longest.
    pub fn above(&self, level: f64) -> [f32; SPANS] {
        let place = (place(level) - self.first as f32).max(0.0);
        let at = |index: usize| self.shares.get(index).copied().unwrap_or_default();
        let (low, high, part) = (at(place as usize), at(place as usize + 1), place - (place as usize) as f32);
        std::array::from_fn(|span| low[span] + part * (high[span] - low[span]))
    }
}
