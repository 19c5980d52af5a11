//! Offline, in the manner of Prophet: a piecewise linear trend, daily and weekly waves, and holidays.

use std::f64::consts::TAU;

use super::Member;
use crate::Settings;
use crate::calendar::HOUR;
use crate::history::History;
use crate::least_squares::LeastSquares;
use crate::ring::middle;
use crate::settings::DAYS_KEPT;

const DAILY_WAVES: u32 = 6;
const WEEKLY_WAVES: u32 = 3;
/// Days off get daily waves of their own.
const DAY_OFF_WAVES: u32 = 2;
/// The trend may bend this many days ago. None is recent, so that yesterday's accident is not extrapolated.
const BENDS: [f64; 2] = [14.0, 7.0];
const MIN_DAYS: i64 = 3;
const SWEEPS: usize = 60;
const PRIOR_ROWS: f64 = 1.0;

#[derive(Debug, Default)]
pub(super) struct TrendAndSeasons {
    /// With the slot at which it was fitted.
    fit: Option<(LeastSquares, i64)>,
}

impl Member for TrendAndSeasons {
    fn step(&mut self, history: &History) -> Option<f64> {
        if history.is_review_due() {
            self.fit = fit(history).map(|model| (model, history.slot));
        }
        self.expects(history, history.slot_ahead)
    }

    fn expects(&self, history: &History, slot: i64) -> Option<f64> {
        let (model, fitted_at) = self.fit.as_ref()?;
        Some(model.predict(&terms(&history.settings, slot, *fitted_at)).max(0.0))
    }
}

fn fit(history: &History) -> Option<LeastSquares> {
    let (settings, now) = (&history.settings, history.slot);
    let width = settings.steps(HOUR);
    let starts = (now + 1 - DAYS_KEPT * settings.day()..=now).step_by(width as usize);
    let row = |start| {
        Some((terms(settings, start + width / 2, now), history.by_wall_clock.mean(start, start + width - 1)?))
    };
    let rows: Vec<(Vec<f64>, f64)> = starts.filter_map(row).collect();
    if (rows.len() as i64) * width < MIN_DAYS * settings.day() {
        return None;
    }

    // Rows far from the last fit count for less, so that a flood or an outage bends nothing.
    let typical = middle(rows.iter().step_by(rows.len().div_ceil(31)).map(|&(_, value)| value))?;
    let mut model: Option<LeastSquares> = None;
    for _ in 0..3 {
        let mut next = LeastSquares::new(rows[0].0.len());
        for (terms, value) in &rows {
            let miss = (value - model.as_ref().map_or(typical, |model| model.predict(terms))).abs();
            next.add(terms, *value, 1.0 / miss.max(0.1 * typical).max(f64::EPSILON), 1.0);
        }
        next.improve(SWEEPS, PRIOR_ROWS, f64::MIN);
        model = Some(next);
    }
    model
}

fn terms(settings: &Settings, slot: i64, fitted_at: i64) -> Vec<f64> {
    let (day, calendar) = (settings.day(), &settings.calendar);
    let (days, date) = (slot as f64 / day as f64, slot.div_euclid(day));
    let ago = ((fitted_at - slot) as f64 / day as f64).max(-1.0);
    let (is_off, is_holiday) = (f64::from(calendar.is_day_off(date)), f64::from(calendar.is_holiday(date)));
    let waves = |count: u32, period: f64, size: f64| {
        (1..=count).flat_map(move |wave| {
            <[f64; 2]>::from((TAU * f64::from(wave) * (days / period).fract()).sin_cos())
                .map(|term| size * term)
        })
    };
    [1.0, is_off, is_holiday, ago]
        .into_iter()
        .chain(BENDS.map(|bend| (ago - bend).max(0.0)))
        .chain(waves(DAILY_WAVES, 1.0, 1.0))
        .chain(waves(DAY_OFF_WAVES, 1.0, is_off))
        .chain(waves(WEEKLY_WAVES, 7.0, 1.0 - is_holiday))
        .collect()
}
