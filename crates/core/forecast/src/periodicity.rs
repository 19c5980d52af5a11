//! Finds out how a series repeats.

use std::fmt;

use crate::Settings;
use crate::calendar::HOUR;
use crate::ring::{Coarse, Ring};
use crate::settings::DAYS_KEPT;

const STRONG: f64 = 0.8;
const WEAK: f64 = 0.5;
const MAX_CYCLE: i64 = 8 * HOUR;
const MIN_CYCLE_CORRELATION: f64 = 0.15;
const MAX_LAGS: i64 = 480;

/// By the better of the day-on-day and week-on-week correlations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Periodicity {
    Strong,
    Weak,
    None,
}

impl Periodicity {
    pub(crate) fn of(past: &Ring<Coarse>, slot: i64, settings: &Settings) -> Self {
        let day = settings.day();
        let at_lag = |lag: i64| {
            let slots = (slot - DAYS_KEPT * day..=slot).step_by(settings.steps(HOUR / 6) as usize);
            correlation(slots.filter_map(|slot| past.get(slot).zip(past.get(slot - lag))))
        };
        match at_lag(day).max(at_lag(7 * day)) {
            STRONG.. => Self::Strong,
            WEAK.. => Self::Weak,
            _ => Self::None,
        }
    }
}

impl fmt::Display for Periodicity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Strong => "strong",
            Self::Weak => "weak",
            Self::None => "none",
        })
    }
}

/// Zero where there are too few pairs to tell, or either side is flat.
fn correlation(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let [n, x, y, xx, yy, xy] = pairs.fold([0.0; 6], |[n, x, y, xx, yy, xy], (a, b)| {
        [n + 1.0, x + a, y + b, xx + a * a, yy + b * b, xy + a * b]
    });
    let (x_spread, y_spread) = (n * xx - x * x, n * yy - y * y);
    let is_telling = n >= 12.0 && x_spread > 1e-9 * n * xx && y_spread > 1e-9 * n * yy;
    if is_telling { (n * xy - x * y) / (x_spread * y_spread).sqrt() } else { 0.0 }
}

/// The lag, under a day, at which the series' changes repeat best.
pub(crate) fn short_cycle(values: &Ring, now: i64, settings: &Settings) -> Option<i64> {
    let longest = settings.steps(MAX_CYCLE).min(MAX_LAGS);
    let change = |index| Some(values.get(index)? - values.get(index - 1)?);
    // Square roots keep a few spikes from deciding.
    let tamed = |change: f64| change.signum() * change.abs().sqrt();
    let changes: Vec<f64> = (now - 6 * longest..=now).map(|index| change(index).map_or(0.0, tamed)).collect();
    let product = |lag: usize| changes[lag..].iter().zip(&changes).map(|(a, b)| a * b).sum::<f64>();
    let (lag, best) =
        (3..=longest).map(|lag| (lag, product(lag as usize))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (best > MIN_CYCLE_CORRELATION * product(0)).then_some(lag)
}
