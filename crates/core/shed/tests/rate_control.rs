//! Each of ratio mode's filters and rate limits does what its setting says, against the same loop without it.

use std::time::Duration;

use alse_shed::rate_control::{Level, RateController, Settings, Traffic};

const SECOND: Duration = Duration::from_secs(1);

/// The allowed rate after each reading of a pressure. The first reading must be over the target, which is 1.
fn rates(settings: Settings, readings: &[f64]) -> Vec<f64> {
    let mut rate_controller = RateController::new(settings, 1.0);
    let traffic = Traffic { offered: 1e6, admitted: 100.0, unwatched: 0.0 };
    let rate = |&reading| {
        rate_controller.step(SECOND, traffic, Level::Absent, Level::Fresh(reading)).unwrap().0.rate
    };
    readings.iter().map(rate).collect()
}

/// The lowest and the highest factor by which the rate changed in a second.
fn extremes(rates: &[f64]) -> (f64, f64) {
    let factors = rates.windows(2).map(|pair| pair[1] / pair[0]);
    factors.fold((f64::INFINITY, 0.0), |(low, high), factor| (low.min(factor), high.max(factor)))
}

#[test]
fn the_rate_limits_bound_the_cut_and_the_gain_in_a_second() {
    let readings = [1.01, 3.0, 3.0, 3.0, 0.3, 0.3, 0.3];
    let (cut, gain) =
        extremes(&rates(Settings { max_rise: 0.1, max_fall: 0.05, ..Settings::default() }, &readings));
    assert!((cut - 0.9).abs() < 1e-9 && (gain - 1.05).abs() < 1e-9, "{cut}, {gain}");
    let (cut, gain) = extremes(&rates(Settings::default(), &readings));
    assert!(cut < 0.7 && gain > 1.5, "{cut}, {gain}");
}

#[test]
fn smoothing_and_damping_each_soften_one_false_reading() {
    let cut = |settings| 1.0 - extremes(&rates(settings, &[1.01, 1.0, 10.0, 1.0, 1.0])).0;
    let (off, time) = (Settings::default(), 5 * SECOND);
    assert!(cut(Settings { smoothing: time, ..off }) < cut(off) / 3.0);
    assert!(cut(Settings { damping: time, ..off }) < cut(off) / 3.0);
}

#[test]
fn a_trend_sheds_more_while_a_signal_rises_and_no_more_while_it_is_level() {
    let with_trend = Settings { trend: 5 * SECOND, ..Settings::default() };
    let ratio = |readings: &[f64]| rates(with_trend, readings)[4] / rates(Settings::default(), readings)[4];
    assert!(ratio(&[1.01, 1.1, 1.2, 1.3, 1.4]) < 0.95);
    assert_eq!(ratio(&[1.2; 5]), 1.0);
}
