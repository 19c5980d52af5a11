//! Faults that users of other shedders report. Each test is one that ALSE must not have.

use alse_shed::{Kind, Outcome, Reason};
use alse_sim::{Clients, Fate, Phase, Report, Scenario, Span, Work};

const MEAN: f64 = 0.04;
const TARGET: f64 = 0.2;
const WORKERS: u32 = 16;
const CAPACITY: f64 = WORKERS as f64 / MEAN;

fn at(seconds: f64, load: f64) -> Phase {
    Phase::at_load(seconds, WORKERS, &Work::around(MEAN), load)
}

fn run(phases: impl Into<Vec<Phase>>) -> Report {
    Scenario::new(TARGET, phases).run()
}

#[track_caller]
fn assert_within_a_tenth(later: f64, earlier: f64) {
    assert!((later / earlier - 1.0).abs() < 0.1, "{earlier} became {later}");
}

#[track_caller]
fn assert_at_capacity(span: &Span) {
    assert!(
        span.goodput() > 0.95 * CAPACITY && span.tail() <= 1.0,
        "{} a second, tail {}",
        span.goodput(),
        span.tail()
    );
}

#[test]
fn half_an_hour_at_seventy_percent_is_never_throttled() {
    for workers in [16, 64] {
        let report = run([Phase::at_load(1800.0, workers, &Work::around(MEAN), 0.7)]);
        assert!(report.during(0.0..1800.0).refused_share() < 0.0001);
        for minute in (0..30).map(|minute| f64::from(minute) * 60.0) {
            assert!(report.during(minute..minute + 60.0).tail() < 0.5, "a latency spike at {minute} s");
        }
    }
}

#[test]
fn bursts_of_twenty_on_an_idle_service_are_all_served() {
    let report = run([at(600.0, 0.002).with(|clients| clients.burst = 20)]);
    assert!(report.attempts.len() > 200);
    assert_eq!(report.during(0.0..600.0).refused_share(), 0.0);
}

#[test]
fn a_cold_start_at_seventy_percent_refuses_nothing() {
    for (workers, seed) in
        [16, 100, 1000].into_iter().flat_map(|workers| (0..5).map(move |seed| (workers, seed)))
    {
        let phases = [Phase::at_load(3.0, workers, &Work::around(MEAN), 0.7)];
        let report = Scenario { seed, ..Scenario::new(TARGET, phases) }.run();
        assert_eq!(report.during(0.0..3.0).refused_share(), 0.0, "{workers} workers, seed {seed}");
    }
}

#[test]
fn an_hour_of_overload_does_not_become_the_baseline() {
    for load in [1.2, 3.0] {
        let report = run([at(3600.0, load)]);
        let (early, late) = (report.during(60.0..120.0), report.during(3540.0..3600.0));
        assert!(late.mean_limit() < 1.1 * early.mean_limit() && late.tail() < 1.1 * early.tail(), "{load}");
        assert_at_capacity(&late);
    }
}

#[test]
fn when_every_call_times_out_the_limit_falls_to_one_and_recovers_within_ten_seconds() {
    let timing_out = |clients: &mut Clients| {
        clients.work = Work { mix: vec![(1.0, 1.0)], sigma: 0.0 };
        clients.outcome = Outcome::Overload;
    };
    let report = run([at(10.0, 0.7), at(60.0, 0.7).with(timing_out), at(30.0, 0.7)]);
    assert!(report.during(50.0..70.0).mean_limit() < 1.5);
    assert!(report.during(80.0..100.0).good_share() > 0.999);
}

#[test]
fn a_shifting_share_of_very_fast_replies_does_not_move_the_limit() {
    let phases = [0.0, 0.05, 0.01, 0.2, 0.0, 0.1].map(|fast| {
        let work = Work { mix: vec![(fast, MEAN / 100.0), (1.0 - fast, MEAN)], sigma: 0.4 };
        Phase::at_load(40.0, WORKERS, &work, 2.0)
    });
    let report = run(phases);
    let plain = report.during(5.0..40.0).mean_limit();
    assert!((0.85..1.15).contains(&(report.during(40.0..240.0).mean_limit() / plain)));
    for start in [40.0, 80.0, 120.0, 160.0, 200.0] {
        assert!(report.during(start..start + 40.0).mean_limit() > WORKERS.into());
        assert_at_capacity(&report.during(start..start + 40.0));
    }
}

#[test]
fn instant_errors_and_health_checks_do_not_move_the_limit() {
    let instant = Clients::new("noise", 2.0 * CAPACITY, Work::around(0.0));
    let errors = Clients { outcome: Outcome::Error, ..instant.clone() };
    let checks = Clients { kind: Kind::HealthCheck, ..instant };
    for noise in [errors, checks] {
        let is_health_check = noise.kind == Kind::HealthCheck;
        let report = run([at(400.0, 2.0), at(400.0, 2.0).and(noise)]);
        let after = report.during(400.0..800.0);
        assert_within_a_tenth(after.mean_limit(), report.during(10.0..400.0).mean_limit());
        assert_at_capacity(&after.of("all"));
        assert!(!is_health_check || after.of("noise").refused_share() == 0.0);
    }
}

fn streams(rate: f64) -> Clients {
    Clients { kind: Kind::Stream, streams_for: 600.0, ..Clients::new("streams", rate, Work::around(MEAN)) }
}

#[test]
fn ten_minute_streams_take_no_slots_from_short_calls() {
    let report = run([at(10.0, 0.5).and(streams(11.0)), at(60.0, 3.0)]);
    let overload = report.during(10.0..70.0);
    assert!(overload.statuses().all(|status| status.streams >= 100));
    assert_at_capacity(&overload);
    assert!(overload.mean_limit() < 2.0 * f64::from(WORKERS));
}

#[test]
fn streams_past_their_budget_are_refused_and_short_calls_are_not() {
    let mut scenario = Scenario::new(TARGET, [at(30.0, 0.5).and(streams(10.0))]);
    scenario.shedder.max_streams = 100;
    let report = scenario.run();
    let late = report.during(20.0..30.0);
    assert!(late.of("streams").attempts().all(|attempt| attempt.fate == Fate::Refused(Reason::StreamBudget)));
    assert_eq!(late.of("streams").refused_share(), 1.0);
    assert_eq!(late.of("all").refused_share(), 0.0);
}

#[test]
fn a_late_cancel_counts_as_slow() {
    let abandoned =
        |clients: &mut Clients| (clients.work, clients.timeout) = (Work::around(5.0), 1.5 * TARGET);
    let report = run([at(10.0, 0.7), at(30.0, 0.7).with(abandoned)]);
    let late = report.during(30.0..40.0);
    assert!(late.mean_limit() < 2.0, "{}", late.mean_limit());
    assert!(late.statuses().filter_map(|status| status.controller_error).any(|error| error > 0.0));
}

#[test]
fn one_tenants_instant_cancels_shrink_nothing() {
    let fickle = Clients { timeout: 0.0005, ..Clients::new("fickle", 0.2 * CAPACITY, Work::around(MEAN)) };
    let report = run([at(30.0, 0.5), at(60.0, 0.5).and(fickle)]);
    let after = report.during(30.0..90.0);
    assert!(after.mean_limit() >= report.during(10.0..30.0).mean_limit());
    assert!(after.of("all").good_share() > 0.999);
}

#[test]
fn a_target_below_the_unloaded_latency_keeps_serving_and_says_so() {
    for (target, load) in
        [(MEAN / 2.0, 0.7), (MEAN / 2.0, 3.0), (MEAN / 10.0, 3.0), (MEAN, 3.0), (1.4 * MEAN, 3.0)]
    {
        let report = Scenario::new(target, [at(60.0, load)]).run();
        let settled = report.during(20.0..60.0);
        let served = settled.throughput() / (CAPACITY * f64::min(load, 1.0));
        assert!(served > 0.93, "target {target}, load {load}: {served}");
        let said_so = settled.statuses().filter(|status| status.target_unreachable).count();
        assert!(said_so > settled.statuses().count() * 9 / 10, "target {target}, load {load}: {said_so}");
    }
}
