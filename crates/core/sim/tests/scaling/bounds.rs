//! Quotas, a shortage of nodes, and schedules.

use std::time::Duration;

use alse_scale::{Planner, Reason, Schedule, When};
use jiff::civil::{Weekday, time};

use crate::{DAY, HOUR, demand, fleet, misses, most, run, sizes, wave};

const CAP: u32 = 15;

#[test]
fn a_quota_is_named_never_passed_and_winds_nothing_up() {
    let demand = demand(5 * DAY, 0.02, wave);
    let (free, _) = run(&fleet(), &demand, |_, _| {});
    let (capped, decisions) =
        run(&fleet(), &demand, |minute, sample| sample.quota = (minute / DAY == 3).then_some(CAP));
    assert_eq!(most(&capped, 3 * DAY + 1..4 * DAY), CAP.into());
    assert!(matches!(decisions[3 * DAY + 12 * HOUR].reason, Reason::AtQuota { wanted } if wanted > CAP));
    let cost = capped.score(4 * DAY).replica_hours / free.score(4 * DAY).replica_hours;
    assert!(cost < 1.05 && misses(&capped, 4 * DAY..5 * DAY) < 30, "{cost}");
}

#[test]
fn replicas_that_find_no_node_are_named_and_buy_no_more() {
    let (fleet, demand) = (fleet(), demand(5 * DAY, 0.02, wave));
    let (free, _) = run(&fleet, &demand, |_, _| {});
    let (short, decisions) = run(&fleet, &demand, |minute, sample| {
        if let (3, Some(size), Some(CAP..)) = (minute / DAY, sample.size(), sample.ready) {
            let load = sample.offered.unwrap() / f64::from(CAP);
            (sample.ready, sample.starting) = (Some(CAP), Some(size - CAP));
            sample.latency = Some(0.2 * fleet.replica.latency(load));
            sample.cpu = Some(fleet.replica.utilisation(load).min(1.0));
        }
    });
    let day = 3 * DAY..4 * DAY;
    assert!(most(&short, day.clone()) < 1.3 * most(&free, day.clone()), "{}", most(&short, day));
    let noon = &decisions[3 * DAY + 11 * HOUR..3 * DAY + 13 * HOUR];
    assert!(
        noon.iter().filter(|decision| decision.reason == Reason::NotArriving { ready: CAP }).count() > 100
    );
    assert!(short.score(4 * DAY).replica_hours < 1.05 * free.score(4 * DAY).replica_hours);
}

#[test]
fn the_days_peak_is_known_at_midnight() {
    let (fleet, demand) = (fleet(), demand(4 * DAY, 0.02, wave));
    let mut planner = Planner::new(fleet.settings.clone());
    let run = fleet.run(&demand, |_, sample| planner.decide(sample).replicas);
    let (when, need) = planner.need_within(Duration::from_hours(24)).unwrap();
    assert!((demand.time(4 * DAY + 10 * HOUR)..demand.time(4 * DAY + 14 * HOUR)).contains(&when), "{when}");
    assert!((0.9..1.2).contains(&(f64::from(need) / most(&run, 3 * DAY..4 * DAY))), "{need}");
}

#[test]
fn replicas_are_claimed_early_only_when_the_quota_is_running_short() {
    let at_six = |quota| {
        let mut fleet = fleet();
        fleet.settings.claim_ahead = Some(Duration::from_hours(6));
        let (_, decisions) =
            run(&fleet, &demand(4 * DAY, 0.02, wave), |_, sample| sample.quota = Some(quota));
        decisions[3 * DAY + 6 * HOUR]
    };
    let (short, ample) = (at_six(42), at_six(100));
    assert!(
        matches!(short.reason, Reason::Claimed { .. }) && short.replicas > ample.replicas + 10,
        "{short:?} {ample:?}"
    );
}

#[test]
fn a_schedule_has_its_replicas_ready_on_time_past_midnight_and_on_its_days_only() {
    let mut fleet = fleet();
    let when = When::Weekly { days: vec![Weekday::Tuesday], from: time(23, 0, 0, 0), to: time(1, 0, 0, 0) };
    fleet.settings.schedules = vec![Schedule { when, min: 30 }];
    let (start, mut ready) = (DAY + 23 * HOUR, Vec::new());
    let (_, decisions) = run(&fleet, &demand(4 * DAY, 0.02, |_| 200.0), |_, sample| ready.push(sample.ready));
    assert_eq!(ready[start..start + 2 * HOUR], [Some(30); 2 * HOUR]);
    let outside = [0..start - 10, start + 3 * HOUR..4 * DAY];
    assert!(outside.into_iter().flat_map(|minutes| sizes(&decisions, minutes)).all(|size| size < 10));
}
