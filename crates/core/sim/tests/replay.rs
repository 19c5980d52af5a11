//! The baselines and the comparison with them.

use std::time::Duration;

use alse_forecast::Calendar;
use alse_scale::{Objective, Settings};
use alse_sim::fleet::{Fleet, Replay, Replica, Rule, hpa_proposal, sample_demand};

#[test]
fn the_hpa_rule_follows_the_kubernetes_algorithm() {
    assert_eq!(hpa_proposal(3, 0, 0.5, 0.3), 5);
    assert_eq!(hpa_proposal(2, 1, 0.6, 0.3), 4);
    assert_eq!(hpa_proposal(5, 0, 0.28, 0.5), 3);
    assert_eq!(hpa_proposal(10, 0, 0.54, 0.5), 10, "inside the tolerance");
    assert_eq!(hpa_proposal(2, 8, 0.9, 0.5), 10, "starting pods would flip the direction");
}

#[test]
fn every_rule_is_tuned_to_the_same_qos_and_alse_undercuts_the_reactive_ones() {
    let settings = Settings::new(
        Objective::Latency(Duration::from_millis(200)),
        Duration::from_mins(5),
        Calendar::utc(),
    );
    let fleet = Fleet::new(Replica::assumed(50.0, 0.99), settings);
    let replay = Replay::of(&fleet, &sample_demand(21), &Rule::ALL);
    let alse = replay.alse.score(replay.first_scored);
    assert!(alse.qos > 0.985 && alse.changes_an_hour < 6.0, "{alse:?}");
    for row in &replay.rows {
        assert!((replay.qos..replay.qos + 0.005).contains(&row.score.qos), "{:?}: {:?}", row.rule, row.score);
        // That rule shares ALSE's forecast, and has its margin chosen in hindsight.
        let allowance = if row.rule == Rule::ForecastAndQueue { 1.05 } else { 1.0 };
        assert!(
            alse.replica_hours < allowance * row.score.replica_hours,
            "{:?}: {:?} {alse:?}",
            row.rule,
            row.score
        );
    }
}

#[test]
fn a_replica_is_recovered_from_its_loads_and_latencies() {
    let truth = Replica { capacity: 80.0, idle_latency: 0.25 };
    let points: Vec<_> = (1..60).map(f64::from).map(|load| (load, truth.latency(load))).collect();
    let fitted = Replica::fit(&points).unwrap();
    assert!((fitted.capacity - 80.0).abs() < 0.01 && (fitted.idle_latency - 0.25).abs() < 0.001);
    assert!(Replica::fit(&points.iter().map(|&(load, _)| (load, 0.5)).collect::<Vec<_>>()).is_none());
}
