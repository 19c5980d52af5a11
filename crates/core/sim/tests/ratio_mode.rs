//! A gate that sees no request finish, and has only late signals.

use alse_shed::rate_control::Settings;
use alse_shed::{Priority, TenantLimits};
use alse_sim::{Clients, Measure, Phase, Report, Scenario, Signal, Work};

const MEAN: f64 = 0.04;
const TARGET: f64 = 0.2;
const WORKERS: u32 = 16;
const CAPACITY: f64 = WORKERS as f64 / MEAN;

fn at(seconds: f64, load: f64) -> Phase {
    Phase::at_load(seconds, WORKERS, &Work::around(MEAN), load)
}

fn clients(name: &'static str, load: f64) -> Clients {
    Clients::new(name, load * CAPACITY, Work::around(MEAN))
}

fn run(signal: Signal, seed: u64, phases: impl Into<Vec<Phase>>) -> Report {
    Scenario { seed, signal: Some(signal), ..Scenario::new(TARGET, phases) }.run()
}

fn utilisation(derivative: bool) -> Signal {
    let settings = Settings { derivative, ..Settings::default() };
    Signal { measure: Measure::Utilisation(0.8), settings, ..Signal::late_by(2.0) }
}

#[test]
fn a_lasting_fourfold_step_is_inside_the_target_in_twenty_seconds_and_stays_there() {
    for (delay, seed) in [0.0, 2.0, 5.0].into_iter().flat_map(|delay| (11..14).map(move |seed| (delay, seed)))
    {
        let report = run(Signal::late_by(delay), seed, [at(30.0, 0.5), at(200.0, 2.0)]);
        for from in (50..230).step_by(30).map(f64::from) {
            let span = report.during(from..from + 30.0);
            let (goodput, tail) = (span.goodput() / CAPACITY, span.tail());
            assert!(
                goodput > 0.85 && tail <= 1.0,
                "{delay} s late, seed {seed}, from {from} s: {goodput}, {tail}"
            );
        }
    }
}

#[test]
fn calm_traffic_is_all_served_before_and_after_an_overload() {
    let report = run(Signal::late_by(3.0), 1, [at(300.0, 0.7), at(60.0, 3.0), at(120.0, 0.6)]);
    assert_eq!(report.during(0.0..300.0).refused_share(), 0.0);
    assert!(report.during(365.0..480.0).refused_share() < 0.001);
}

#[test]
fn the_rate_follows_capacity_down_and_up() {
    let with = |workers, seconds| Phase { workers, ..at(seconds, 3.0) };
    let report =
        run(Signal::late_by(2.0), 1, [at(30.0, 0.7), with(16, 60.0), with(8, 90.0), with(32, 360.0)]);
    for (seconds, capacity) in [(120.0..180.0, 0.5 * CAPACITY), (480.0..540.0, 2.0 * CAPACITY)] {
        let goodput = report.during(seconds).goodput() / capacity;
        assert!(goodput > 0.8, "{goodput} of {capacity}");
    }
}

#[test]
fn the_ratio_keeps_to_priorities_and_to_each_tenants_bounds() {
    let bounded = Clients {
        limits: Some(TenantLimits { max_shed: 0.1, ..TenantLimits::DEFAULT }),
        priority: Priority::Low,
        ..clients("bounded", 0.3)
    };
    let critical = Clients { priority: Priority::Critical, ..clients("critical", 0.2) };
    let report = run(Signal::late_by(2.0), 1, [at(30.0, 0.6), at(90.0, 2.0).and(bounded).and(critical)]);
    let settled = report.during(60.0..120.0);
    assert!((0.05..0.11).contains(&settled.of("bounded").refused_share()));
    assert!(settled.of("critical").refused_share() < 0.01 && settled.tail() <= 1.0);
}

#[test]
fn pressure_is_held_at_its_target_with_or_without_a_derivative() {
    for derivative in [false, true] {
        let report = run(utilisation(derivative), 1, [at(20.0, 0.5), at(160.0, 1.5)]);
        for from in (100..180).step_by(10).map(f64::from) {
            let used = report.during(from..from + 10.0).throughput() / CAPACITY;
            assert!((0.74..0.86).contains(&used), "derivative {derivative}, from {from} s: {used}");
        }
    }
}

#[test]
fn a_pressure_that_shedding_cannot_lower_leaves_a_tenth_of_the_days_traffic() {
    let stuck = Signal { measure: Measure::Utilisation(1e-6), ..Signal::late_by(0.0) };
    let served = run(stuck, 1, [at(120.0, 0.02), at(600.0, 0.8)]).during(600.0..720.0).served_share();
    assert!((0.08..0.13).contains(&served), "{served}");
}

#[test]
fn no_ratio_outlives_its_signal_or_its_rate_controller() {
    for signal in [
        Signal { silent_from: 80.0, ..utilisation(false) },
        Signal { frozen_from: 80.0, ..utilisation(false) },
    ] {
        let report = run(signal, 1, [at(100.0, 0.95)]);
        assert!(report.during(60.0..80.0).refused_share() > 0.1);
        assert_eq!(report.during(84.0..100.0).refused_share(), 0.0);
    }
}

#[test]
fn a_target_that_an_idle_service_misses_does_not_stop_it() {
    let scenario =
        Scenario { signal: Some(Signal::late_by(2.0)), ..Scenario::new(MEAN / 2.0, [at(180.0, 0.6)]) };
    assert!(scenario.run().during(90.0..180.0).served_share() > 0.95);
}
