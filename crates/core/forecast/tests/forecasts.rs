//! The forecaster on generated series whose right answer is known.

use std::f64::consts::TAU;
use std::time::Duration;

use alse_forecast::{Calendar, Forecaster, Goal, Part, Periodicity, Settings};
use jiff::Timestamp;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::StandardNormal;

const DAY: usize = 288;
const HORIZON: usize = 3;

fn settings() -> Settings {
    Settings::new(Duration::from_mins(5), HORIZON, Goal::Value, Calendar::utc())
}

fn only(parts: &[Part]) -> Settings {
    Settings { parts: parts.into(), ..settings() }
}

fn series(days: usize, noise: f64, shape: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut rng = SmallRng::seed_from_u64(3);
    (0..days * DAY).map(|step| shape(step) * (1.0 + noise * rng.sample::<f64, _>(StandardNormal))).collect()
}

fn wave(step: usize) -> f64 {
    100.0 + 60.0 * (TAU * step as f64 / DAY as f64).sin()
}

fn daily_burst(step: usize) -> f64 {
    if (100..106).contains(&(step % DAY)) { 400.0 } else { 100.0 }
}

/// The forecast and its 95% bound for each step, and the forecaster at the end.
fn run(settings: Settings, values: &[f64]) -> (Vec<(f64, f64)>, Forecaster) {
    let (mut said, mut forecaster) = (vec![(0.0, 0.0); settings.horizon], Forecaster::new(settings));
    for (step, &value) in (0..).zip(values) {
        let forecast = forecaster.observe(Timestamp::constant(step * 300, 0), Some(value)).unwrap();
        said.push((forecast.value, forecaster.upper(&forecast, 0.95)));
    }
    (said, forecaster)
}

/// The mean absolute error over the last two days.
fn error(settings: Settings, values: &[f64]) -> f64 {
    let pairs = values.iter().zip(run(settings, values).0).skip(values.len() - 2 * DAY);
    pairs.map(|(value, (forecast, _))| (value - forecast).abs()).sum::<f64>() / (2 * DAY) as f64
}

#[test]
fn series_are_classed_by_how_well_they_repeat() {
    let class = |values: Vec<f64>| run(settings(), &values).1.periodicity();
    assert_eq!(class(series(8, 0.05, wave)), Periodicity::Strong);
    assert_eq!(class(series(8, 0.28, wave)), Periodicity::Weak);
    assert_eq!(class(series(8, 0.05, |_| 100.0)), Periodicity::None);
    assert_eq!(class(series(8, 0.0, |_| 100.0)), Periodicity::None);
}

#[test]
fn every_member_follows_a_daily_wave_by_itself() {
    for part in
        [Part::SeasonalIndex, Part::TrendAndSeasons, Part::Smoothing, Part::Regression, Part::LogRegression]
    {
        let error = error(only(&[part]), &series(15, 0.02, wave));
        assert!(error < 4.5, "{part:?}: {error}");
    }
}

#[test]
fn a_recurring_burst_is_foreseen_where_smoothing_is_late() {
    let values = series(10, 0.03, daily_burst);
    let at_onset = |settings| run(settings, &values).0[9 * DAY + 100].0;
    assert!(at_onset(settings()) > 350.0 && at_onset(only(&[Part::Smoothing])) < 150.0);
}

#[test]
fn the_burst_switch_hands_an_expected_burst_to_the_offline_member() {
    // The level wanders, so that between bursts the online member is the better.
    let values = series(12, 0.01, |step| daily_burst(step) + 50.0 * (step as f64 / 31.0).sin());
    let at_onset = |parts: &[Part]| run(only(parts), &values).0[11 * DAY + 100].0;
    assert!(at_onset(&[Part::SeasonalIndex, Part::Smoothing, Part::BurstSwitch]) > 330.0);
    assert!(at_onset(&[Part::SeasonalIndex, Part::Smoothing]) < 170.0);
}

#[test]
fn amplitude_calibration_follows_growth_and_survives_an_outage() {
    let calibrated = || only(&[Part::SeasonalIndex, Part::AmplitudeCalibration]);
    let grown = series(12, 0.01, |step| wave(step) * if step > 10 * DAY { 1.4 } else { 1.0 });
    assert!(error(calibrated(), &grown) < error(only(&[Part::SeasonalIndex]), &grown) / 4.0);
    let outage =
        series(
            10,
            0.01,
            |step| if (9 * DAY..9 * DAY + 99).contains(&step) { 0.0 } else { daily_burst(step) },
        );
    assert!(run(calibrated(), &outage).0[9 * DAY + 100].0 > 200.0);
}

#[test]
fn the_upper_bound_is_calibrated_and_widens_with_the_noise() {
    let values = series(20, 0.1, wave);
    let said = run(settings(), &values).0;
    let covered = (10 * DAY..20 * DAY).filter(|&step| values[step] <= said[step].1).count();
    assert!((0.935..0.965).contains(&(covered as f64 / (10 * DAY) as f64)), "{covered}");
    let margin = |step: usize| said[19 * DAY + step].1 - said[19 * DAY + step].0;
    assert!(margin(DAY / 4) > 2.0 * margin(3 * DAY / 4));
}

#[test]
fn a_peak_forecast_covers_a_burst_anywhere_in_the_horizon() {
    let said =
        run(Settings { horizon: 12, goal: Goal::Peak, ..settings() }, &series(10, 0.02, daily_burst)).0;
    assert!(said[9 * DAY + 100..9 * DAY + 117].iter().all(|&(peak, _)| peak > 330.0));
    assert!(said[9 * DAY + 90].0 < 130.0);
}

#[test]
fn zeros_gaps_and_wild_values_never_give_a_forecast_that_is_not_a_number() {
    let mut rng = SmallRng::seed_from_u64(5);
    for goal in [Goal::Value, Goal::Peak] {
        let (mut forecaster, mut time) = (Forecaster::new(Settings { goal, ..settings() }), 0);
        for _ in 0..300 {
            let value = [0.0, 0.0, 1e-20, 5.0, 1e25, f64::NAN, -1.0, f64::INFINITY][rng.random_range(0..8)];
            for _ in 0..rng.random_range(1..40) {
                time += if rng.random_bool(0.002) { 100_000 } else { 300 };
                if let Some(forecast) = forecaster.observe(Timestamp::constant(time, 0), Some(value)) {
                    let upper = forecaster.upper(&forecast, 0.99);
                    assert!(
                        forecast.value >= 0.0 && upper >= forecast.value && upper.is_finite(),
                        "{forecast:?}"
                    );
                }
            }
        }
    }
}
