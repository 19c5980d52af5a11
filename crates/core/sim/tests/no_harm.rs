//! A service with room to spare does as well behind the gate as without it, whatever its latencies look like.

use alse_shed::{Health, Outcome, Reason};
use alse_sim::sweep::Case;
use alse_sim::{Clients, Fate, Phase, Report, Scenario, Slowdown, Work};

const MEAN: f64 = 0.03;
const TARGET: f64 = 0.25;
const RATE: f64 = 250.0;
const ALL: std::ops::Range<f64> = 0.0..f64::INFINITY;

fn ordinary(rate: f64) -> Clients {
    Clients::new("all", rate, Work::around(MEAN))
}

fn roomy(seconds: f64, clients: impl Into<Vec<Clients>>) -> Phase {
    Phase { seconds, workers: 2_000, clients: clients.into() }
}

fn runs(scenario: Scenario) -> impl Iterator<Item = Report> {
    (1..=5).map(move |seed| Scenario { seed, ..scenario.clone() }.run())
}

/// Nothing is refused, and at least `in_time` of the ordinary requests meet the target.
#[track_caller]
fn assert_unharmed(scenario: Scenario, in_time: f64) {
    for report in runs(scenario) {
        assert_eq!(report.during(ALL).refused_share(), 0.0);
        let good = report.during(ALL).of("all").good_share();
        assert!(good >= in_time, "{good}");
    }
}

#[test]
fn requests_that_hang_cost_the_others_nothing_whether_or_not_their_path_tells() {
    for (share, seconds, endpoint) in
        [(0.01, 300.0, 0), (0.01, 300.0, 1), (0.05, 7.0, 0), (0.3, 7.0, 0), (0.5, 7.0, 1)]
    {
        let hangs = Clients {
            endpoint,
            outcome: Outcome::Overload,
            ..Clients::waiting("hangs", share * RATE, Work::around(seconds))
        };
        let phases = [roomy(5.0, [ordinary(RATE)]), roomy(40.0, [ordinary(RATE), hangs])];
        assert_unharmed(Scenario::new(TARGET, phases), 0.995);
    }
}

#[test]
fn requests_that_are_slow_by_nature_are_all_served() {
    for endpoint in [0, 1] {
        let slow = Clients { endpoint, ..Clients::new("slow", 0.15 * RATE, Work::around(2.0)) };
        assert_unharmed(Scenario::new(TARGET, [roomy(30.0, [ordinary(RATE), slow])]), 0.995);
    }
}

#[test]
fn a_long_tail_clumps_and_cache_hits_are_all_served_from_a_cold_start() {
    let tail = Clients { work: Work { sigma: 1.3, ..Work::around(2.0 * MEAN) }, ..ordinary(RATE) };
    let clumps = Clients { burst: 40, ..ordinary(RATE) };
    let cached =
        Clients { work: Work { mix: vec![(0.5, 0.001), (0.5, 3.0 * MEAN)], sigma: 0.3 }, ..ordinary(RATE) };
    for (clients, in_time) in [(tail, 0.93), (clumps, 0.99), (cached, 0.97)] {
        assert_unharmed(Scenario::new(TARGET, [roomy(30.0, [clients])]), in_time);
    }
}

#[test]
fn a_pause_of_up_to_five_seconds_refuses_nothing() {
    for seconds in [0.1, 0.4, 2.0, 5.0] {
        let slowdowns = [6.0, 16.0, 26.0].map(|at| Slowdown::pause(at..at + seconds)).into();
        let scenario = Scenario { slowdowns, ..Scenario::new(TARGET, [roomy(30.0, [ordinary(RATE)])]) };
        assert_unharmed(scenario, 0.98 - seconds / 10.0);
    }
}

#[test]
fn a_twentyfold_rise_inside_capacity_refuses_nothing() {
    assert_unharmed(
        Scenario::new(TARGET, [roomy(10.0, [ordinary(RATE / 5.0)]), roomy(10.0, [ordinary(4.0 * RATE)])]),
        0.98,
    );
}

#[test]
fn a_dependency_that_slows_every_request_refuses_nothing_however_far_past_the_target() {
    for slower in [3.0, 6.0, 12.0, 40.0] {
        let slow = Clients { work: Work::around(slower * MEAN), ..ordinary(RATE) };
        let phases = [roomy(10.0, [ordinary(RATE)]), roomy(20.0, [slow]), roomy(10.0, [ordinary(RATE)])];
        for report in runs(Scenario::new(TARGET, phases)) {
            assert_eq!(report.during(ALL).refused_share(), 0.0, "{slower}");
            assert!(
                report.during(20.0..30.0).tail_seconds() < 2.0 * slower * MEAN,
                "{slower}: it keeps requests waiting"
            );
            assert!(report.during(30.0..40.0).good_share() > 0.99, "{slower}");
        }
    }
}

#[test]
fn a_surge_that_comes_with_a_slowdown_refuses_nothing() {
    for (more, slower) in [(3.0, 3.0), (8.0, 5.0), (4.0, 12.0), (10.0, 12.0)] {
        for rate in [25.0, RATE] {
            let after = Clients { work: Work::around(slower * MEAN), ..ordinary(more * rate) };
            for report in runs(Scenario::new(TARGET, [roomy(10.0, [ordinary(rate)]), roomy(20.0, [after])])) {
                assert_eq!(report.during(ALL).refused_share(), 0.0, "{rate}, {more}, {slower}");
                assert!(
                    report.during(20.0..30.0).tail_seconds() < 2.0 * slower * MEAN,
                    "{rate}, {more}, {slower}"
                );
            }
        }
    }
}

#[test]
fn a_burst_on_an_idle_slow_service_goes_straight_through() {
    let bursts =
        Clients { burst: 150, ..Clients::new("all", 5.0, Work { sigma: 0.1, ..Work::around(0.6 * TARGET) }) };
    assert_unharmed(Scenario::new(TARGET, [roomy(300.0, [bursts])]), 0.95);
}

#[test]
fn a_change_in_the_mix_of_endpoints_is_no_slowdown() {
    let costly = |rate| Clients { endpoint: 1, ..Clients::new("costly", rate, Work::around(4.0 * MEAN)) };
    let phases = [roomy(10.0, [ordinary(RATE), costly(10.0)]), roomy(10.0, [ordinary(10.0), costly(RATE)])];
    let report = Scenario::new(TARGET, phases).run();
    assert!(report.during(10.0..20.0).statuses().all(|status| status.slowdown < Some(1.5)));
    assert!(report.during(11.0..20.0).statuses().all(|status| status.health == Health::Healthy));
}

#[test]
fn an_endpoint_whose_stuck_calls_take_the_workers_is_capped_alone_until_it_is_back() {
    for workers in [12, 32] {
        let with = |seconds, mean| {
            let reviews = Clients {
                endpoint: 1,
                ..Clients::new("reviews", 10.0, Work { sigma: 0.05, ..Work::around(mean) })
            };
            Phase { seconds, workers, clients: vec![ordinary(100.0), reviews] }
        };
        for report in runs(Scenario::new(TARGET, [with(10.0, MEAN), with(60.0, 8.0), with(20.0, MEAN)])) {
            let stuck = report.during(25.0..70.0);
            assert!(stuck.of("all").good_share() > 0.98, "{workers}: {}", stuck.of("all").good_share());
            assert!(
                stuck
                    .of("reviews")
                    .attempts()
                    .any(|attempt| attempt.fate == Fate::Refused(Reason::EndpointCap))
            );
            assert_eq!(report.during(74.0..90.0).refused_share(), 0.0, "{workers}");
        }
    }
}

#[test]
fn an_endpoint_whose_stuck_calls_take_no_workers_is_not_capped_by_an_overload() {
    let hangs = Clients { endpoint: 1, ..Clients::waiting("hangs", 10.0, Work::around(8.0)) };
    let at = |seconds, load| Phase::at_load(seconds, 8, &Work::around(MEAN), load).and(hangs.clone());
    for report in runs(Scenario::new(TARGET, [at(10.0, 0.5), at(20.0, 3.0)])) {
        let overload = report.during(10.0..30.0);
        assert!(overload.statuses().all(|status| status.capped_endpoints == 0 && status.stragglers > 20));
        assert!(overload.of("all").goodput() > 0.95 * 8.0 / MEAN && overload.of("all").tail() < 1.0);
    }
}

#[test]
fn a_slice_of_the_sweep_is_unharmed() {
    let cases = (10_000..).map(Case::from_seed).filter(|case| case.workers < 100).take(100);
    let harms: Vec<f64> = cases.filter_map(|case| case.harm(&case.calm())).collect();
    assert!(harms.len() > 90 && harms.iter().filter(|&&harm| harm > 0.005).count() <= 1, "{harms:?}");
}
