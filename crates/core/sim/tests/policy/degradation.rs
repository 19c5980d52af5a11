use std::time::Duration;

use alse_shed::{Cap, Priority, RouteLimits};
use alse_sim::{Clients, Report, Scenario, Work};

use crate::{CAPACITY, MEAN, SHARED, TARGET, assert_near, at, clients, sharing};

/// Each of two stages saves 40% of the work.
fn browning_out(stages: u32, load: f64) -> Report {
    let phases =
        [at(10.0, 0.6), at(40.0, load), at(70.0, 0.5)].map(|phase| phase.with(|all| all.brownout = 0.6));
    let mut scenario = Scenario::new(TARGET, phases);
    scenario.shedder.brownout_stages = stages;
    scenario.run()
}

#[test]
fn brownout_comes_before_refusal_holds_steady_and_ends() {
    let (with, without) = (browning_out(2, 1.5), browning_out(0, 1.5));
    let (span, plain) = (with.during(10.0..50.0), without.during(10.0..50.0));
    let stages: Vec<u32> = span.statuses().map(|status| status.brownout_stage).collect();
    let changes = stages.windows(2).filter(|pair| pair[0] != pair[1]).count();
    println!(
        "at 1.5x, refused with brownout {:.4}, without {:.3}; {changes} changes",
        span.refused_share(),
        plain.refused_share()
    );
    assert!(span.refused_share() < 0.01 && plain.refused_share() > 0.3 && span.tail() < 1.0);
    assert!(changes < 20, "{changes}");
    for calm in [0.0..10.0, 105.0..120.0] {
        assert!(with.during(calm).attempts().all(|attempt| attempt.stage == 0));
    }
}

#[test]
fn past_the_last_stage_the_gate_refuses_and_critical_requests_are_never_degraded() {
    let critical = Clients { priority: Priority::Critical, ..clients("critical", 0.2) };
    let mut scenario = sharing([critical, Clients { brownout: 0.6, ..clients("rest", 5.0) }]);
    scenario.shedder.brownout_stages = 2;
    let report = scenario.run();
    let span = report.during(5.0..43.0);
    assert!(span.tail() < 1.0 && span.of("critical").attempts().all(|attempt| attempt.stage == 0));
    assert_near(span.of("rest").goodput(), 0.8 * CAPACITY / 0.36, 0.1);
}

#[test]
fn heavy_requests_give_way_first_and_only_under_strain() {
    let served = |cap, load| {
        let route = RouteLimits { target: Some(Duration::from_millis(1_500)), cap, cost: Some(10.0) };
        let heavy = Clients { route: Some(route), work: Work::around(10.0 * MEAN), ..clients("heavy", 0.03) };
        let report = sharing([heavy, clients("light", load)]).run();
        ["light", "heavy"].map(|name| report.during(SHARED).of(name).served_share())
    };
    let cap = Some(Cap { id: 1, most: 16 });
    assert!(served(cap, 0.3).iter().all(|&share| share > 0.999));
    let ([light, heavy], [light_with_no_cap, _]) = (served(cap, 0.85), served(None, 0.85));
    assert!(light > 0.95 && heavy < 0.6 && light_with_no_cap < 0.85, "{light} {heavy} {light_with_no_cap}");
}

#[test]
fn background_work_at_low_priority_takes_only_what_is_left() {
    let background = Clients { priority: Priority::Low, ..clients("background", 2.0) };
    let report = sharing([clients("users", 0.6), background]).run();
    assert!(report.during(SHARED).of("users").good_share() > 0.99);
    assert_near(report.during(SHARED).of("background").throughput(), 0.4 * CAPACITY, 0.08);
}
