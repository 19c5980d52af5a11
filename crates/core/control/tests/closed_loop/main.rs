//! Each part of the block meets a bound in a closed loop, with delay and noise, that the loop misses without it.

mod plant;

use std::time::Duration;

use alse_control::{
    AntiWindup, Controller, Derivative, Histogram, Hysteresis, OscillationGuard, RateLimit, Trend, Tuning,
    WindowedPercentile, relative_error,
};
use plant::{PLANT, Plant, Run};

const SECOND: Duration = Duration::from_secs(1);
const NO_ANTI_WINDUP: AntiWindup =
    AntiWindup { integral_limit: f64::INFINITY, conditional: false, tracking: None };

fn pi() -> Tuning {
    Tuning { kp: 1.0, ki: 0.5, ..Tuning::default() }
}

#[track_caller]
fn assert_needed(with: Run, without: Run, bound: f64, measure: impl Fn(&Run) -> f64) {
    let (with, without) = (measure(&with), measure(&without));
    assert!(with < bound && without > bound, "with {with}, without {without}, bound {bound}");
}

#[test]
fn the_integral_removes_a_standing_error() {
    assert_needed(PLANT.run(pi()), PLANT.run(Tuning { ki: 0.0, ..pi() }), 0.03, |run| {
        run.worst_error(30.0..300.0)
    });
}

#[test]
fn the_proportional_term_stops_overshoot() {
    let overshoot = |run: &Run| run.peak(0.0..60.0, |step| -step.error);
    assert_needed(PLANT.run(pi()), PLANT.run(Tuning { kp: 0.0, ..pi() }), 0.04, overshoot);
}

#[test]
fn the_derivative_calms_a_slow_plant_and_its_filter_keeps_noise_out() {
    let plant = Plant { lag: 5 * SECOND, delay: SECOND, noise: 0.005, ..PLANT };
    let tight = Tuning { kp: 7.3, ki: 1.5, min: -10.0, max: 10.0, ..pi() };
    let with = |filter| plant.run(Tuning { derivative: Some(Derivative { kd: 1.0, filter }), ..tight });
    assert_needed(with(SECOND / 4), plant.run(tight), 0.025, |run| run.worst_error(30.0..60.0));
    assert_needed(with(SECOND / 4), with(Duration::ZERO), 200.0, |run| run.travel(100.0..300.0));
}

#[test]
fn smoothing_keeps_sensor_noise_from_the_output() {
    let smoothed = PLANT.run(Tuning { smoothing: SECOND, ..pi() });
    assert!(smoothed.worst_error(60.0..300.0) < 0.03);
    assert_needed(smoothed, PLANT.run(pi()), 10.0, |run| run.travel(100.0..300.0));
}

#[test]
fn a_windowed_percentile_holds_the_tail_where_single_readings_hold_the_middle() {
    let plant = Plant { noise: 0.1, ..PLANT };
    let tuning = Tuning { kp: 0.1, ki: 0.05, ..pi() };
    let mut controller = Controller::new(tuning);
    let mut window = WindowedPercentile::new(0.95, 100, 60 * SECOND);
    let on_tail = plant.run_with(|time, reading| {
        let mut latest = Histogram::default();
        latest.record(1.0 + reading.unwrap());
        window.advance(Duration::from_secs_f64(time), &latest);
        (controller.step(plant.tick, window.value().and_then(|p95| relative_error(p95, 1.0)), 0.0), 1.0)
    });
    assert!(on_tail.worst_error(100.0..300.0) < 0.3, "the tail is held at the target, not far under it");
    assert_needed(on_tail, plant.run(tuning), -plant.noise, |run| run.peak(100.0..300.0, |step| step.error));
}

#[test]
fn the_trend_bias_meets_a_ramp_earlier() {
    let plant = Plant { load: |time| (time - 50.0).clamp(0.0, 8.0) / 10.0, ..PLANT };
    let gentle = Tuning { kp: 0.5, ki: 0.1, ..pi() };
    let biased = Tuning { trend: Some(Trend { gain: 6.0, over: 4 * SECOND, max: 0.2 }), ..gentle };
    assert_needed(plant.run(biased), plant.run(gentle), 0.34, |run| run.peak(50.0..80.0, |step| step.error));
}

#[test]
fn damping_steadies_a_plant_that_answers_at_once() {
    let plant = Plant { lag: Duration::ZERO, ..PLANT };
    let hot = Tuning { kp: 1.2, ..pi() };
    let damped = Tuning { damping: 2 * SECOND, ..hot };
    assert_needed(plant.run(damped), plant.run(hot), 0.05, |run| run.worst_error(100.0..300.0));
}

#[test]
fn the_clamp_bounds_the_output() {
    let clamped = PLANT.run(Tuning { max: 0.3, ..pi() });
    assert_needed(clamped, PLANT.run(pi()), 0.3001, |run| run.peak(0.0..300.0, |step| step.output));
}

#[test]
fn the_rate_limit_rides_out_a_false_reading() {
    let glitch = |time: f64, reading| Some(if (100.0..100.5).contains(&time) { -1.0 } else { reading });
    let plant = Plant { sensor: glitch, noise: 0.005, ..PLANT };
    let gentle = Tuning { ki: 0.1, ..pi() };
    let limited = plant.run(Tuning { rate_limit: RateLimit { max_fall: 0.1, max_rise: 0.5 }, ..gentle });
    assert!(limited.moves(0.0..300.0).all(|change| (-0.0101..0.0501).contains(&change)));
    assert_needed(limited, plant.run(gentle), 0.06, |run| run.worst_error(99.0..120.0));
}

#[test]
fn the_deadband_leaves_the_output_still_near_the_target() {
    let banded = PLANT.run(Tuning { deadband: 0.08, ..pi() });
    assert!(banded.worst_error(60.0..300.0) < 0.1);
    assert_needed(banded, PLANT.run(pi()), 2.0, |run| run.travel(100.0..300.0));
}

#[test]
fn hysteresis_stops_a_stepped_output_from_chattering() {
    let stepped = |margin| {
        let (mut controller, mut steps) = (Controller::new(pi()), Hysteresis::new(margin));
        PLANT.run_with(|_, reading| {
            (f64::from(steps.update(10.0 * controller.step(PLANT.tick, reading, 0.0))) / 10.0, 1.0)
        })
    };
    assert!(stepped(1.5).worst_error(60.0..300.0) < 0.1);
    assert_needed(stepped(1.5), stepped(0.0), 3.0, |run| run.travel(100.0..300.0));
}

/// The load is more than the actuator can cancel for 100 s; the loop must let go soon after.
#[track_caller]
fn assert_unwinds(plant: Plant, anti_windup: AntiWindup) {
    let run = |anti_windup| plant.run(Tuning { anti_windup, ..pi() });
    assert_needed(run(anti_windup), run(NO_ANTI_WINDUP), 0.05, |run| run.worst_error(112.0..150.0));
}

const SATURATED: Plant = Plant { load: |time| if time < 100.0 { 1.5 } else { 0.3 }, ..PLANT };

#[test]
fn a_clamped_integral_unwinds_after_saturation() {
    assert_unwinds(SATURATED, AntiWindup { integral_limit: 1.0, ..NO_ANTI_WINDUP });
}

#[test]
fn conditional_integration_unwinds_after_saturation() {
    assert_unwinds(SATURATED, AntiWindup { conditional: true, ..NO_ANTI_WINDUP });
}

#[test]
fn back_calculation_unwinds_after_a_cap_that_only_the_actuator_knows() {
    let capped = Plant { actuator: |_, output| output.min(0.4), ..SATURATED };
    assert_unwinds(capped, AntiWindup { tracking: Some(SECOND), ..NO_ANTI_WINDUP });
}

const GUARD: OscillationGuard = OscillationGuard {
    amplitude: 0.08,
    longest_swing: Duration::from_secs(10),
    quiet: Duration::from_secs(60),
};

/// For 100 s the plant answers six times as strongly as the loop was tuned for.
const RINGING: Plant =
    Plant { delay: SECOND, strength: |time| if time < 100.0 { 6.0 } else { 1.0 }, ..PLANT };

#[test]
fn an_oscillation_lowers_the_gains_and_quiet_restores_them() {
    let guarded = RINGING.run(Tuning { oscillation: Some(GUARD), ..pi() });
    assert!(guarded.peak(40.0..60.0, |step| step.gain) < 1.0);
    assert!(guarded.during(280.0..300.0).iter().all(|step| step.gain == 1.0));
    assert_needed(guarded, RINGING.run(pi()), 0.1, |run| run.worst_error(55.0..85.0));
}

#[test]
fn lowered_gains_return_at_once_for_a_real_overload() {
    let plant = Plant { load: |time| if time < 60.0 { 0.5 } else { 12.0 }, ..RINGING };
    let run = plant.run(Tuning { oscillation: Some(GUARD), ..pi() });
    assert!(run.peak(55.0..60.0, |step| step.gain) < 1.0);
    assert!(run.during(63.0..70.0).iter().all(|step| step.gain == 1.0 && step.output > 0.999));
}

#[test]
fn an_unknown_signal_holds_the_output_where_a_zero_would_drop_it() {
    let unknown: fn(f64, f64) -> Option<f64> = |time, reading| {
        relative_error(if (100.0..200.0).contains(&time) { f64::NAN } else { 1.0 + reading }, 1.0)
    };
    let zero: fn(f64, f64) -> Option<f64> =
        |time, reading| relative_error(if (100.0..200.0).contains(&time) { 0.0 } else { 1.0 + reading }, 1.0);
    let run = |sensor| Plant { sensor, ..PLANT }.run(pi());
    assert_needed(run(unknown), run(zero), 0.06, |run| run.worst_error(100.0..300.0));
}

#[test]
fn a_changed_tick_retunes_nothing() {
    let tuning = Tuning { smoothing: SECOND / 2, damping: SECOND / 2, ..pi() };
    let [slow, fast] = [100, 10].map(|ms| Plant { tick: Duration::from_millis(ms), ..PLANT }.run(tuning));
    for second in (1..30).map(f64::from) {
        let error = |run: &Run| run.during(second..second + 1.0)[0].error;
        assert!((error(&slow) - error(&fast)).abs() < 0.03, "at {second} s");
    }
}

#[test]
fn a_restart_with_other_gains_does_not_bump_the_output() {
    let (second, tuning) = (Duration::from_secs(1), Tuning { kp: 0.5, ki: 0.05, ..Tuning::default() });
    let mut controller = Controller::new(tuning);
    let before = (0..10).map(|_| controller.step(second, Some(0.4), 0.0)).last().unwrap();
    controller.restart(Tuning { kp: 0.1, ki: 0.0, ..tuning });
    let after = controller.step(second, Some(0.4), 0.0);
    assert!(before > 0.3 && (after - before).abs() < 1e-9, "{before} {after}");
}
