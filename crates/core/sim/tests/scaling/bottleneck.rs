//! A fleet behind a shedding gate and in front of a database that can serve only so much.

use alse_scale::{Decision, Reason};
use alse_sim::fleet::Fleet;
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::{DAY, HOUR, demand, fleet, run, sizes};

/// Each replica serves 50 requests a second. `serves` gives the throughput at a minute and a size.
fn decisions(max: u32, offered: impl Fn(usize) -> f64, serves: impl Fn(usize, f64) -> f64) -> Vec<Decision> {
    let (mut fleet, mut rng) = (Fleet { sheds: true, ..fleet() }, SmallRng::seed_from_u64(1));
    fleet.settings.max = max;
    let run = run(&fleet, &demand(DAY, 0.02, offered), |minute, sample| {
        let most = serves(minute, sample.ready.unwrap().into()) * rng.random_range(0.96..1.04);
        let shed = (sample.offered.unwrap() - most).max(0.0);
        (sample.shed, sample.cpu) = (Some(shed), None);
        sample.latency = sample.latency.map(|latency| if shed > 0.0 { 0.15 } else { latency });
    });
    run.1
}

fn from_calm(then: f64) -> impl Fn(usize) -> f64 {
    move |minute| if minute < HOUR { 20.0 } else { then }
}

fn share_at(sizes: &[u32], near: std::ops::RangeInclusive<u32>) -> f64 {
    sizes.iter().filter(|size| near.contains(size)).count() as f64 / sizes.len() as f64
}

#[test]
fn it_settles_near_the_knee_says_why_and_tries_again_ever_less_often() {
    for (max, offered) in [(16, 360.0), (16, 1_500.0), (1_000, 1_500.0)] {
        let decisions = decisions(max, from_calm(offered), |_, size| (50.0 * size).min(200.0));
        let settled = sizes(&decisions, 2 * HOUR..DAY);
        assert!(
            share_at(&settled, 4..=5) > 0.85 && share_at(&settled, 4..=8) == 1.0,
            "{max} {offered}: {settled:?}"
        );
        let trials = settled.array_windows().filter(|&&[before, after]| before <= 5 && after > 6).count();
        assert!((4..10).contains(&trials), "{trials}");
        let reason = decisions[DAY - 1].reason;
        assert!(matches!(reason, Reason::Bottleneck { throughput } if (185.0..215.0).contains(&throughput)));
        assert_eq!(reason.limit(), Some("LimitElsewhere"));
    }
}

#[test]
fn a_fleet_that_starts_past_the_knee_searches_down_for_it() {
    let decisions = decisions(100, |_| 600.0, |_, size| (50.0 * size).min(200.0));
    let settled = sizes(&decisions, 2 * HOUR..DAY);
    assert!(share_at(&settled, 4..=6) > 0.85, "{:?}", sizes(&decisions, 0..3 * HOUR));
}

#[test]
fn it_grows_within_minutes_once_the_bottleneck_clears() {
    let cleared = 10 * HOUR;
    let database = |minute| if minute < cleared { 200.0 } else { 9_000.0 };
    let decisions = decisions(100, from_calm(700.0), |minute, size| (50.0 * size).min(database(minute)));
    assert!(decisions[cleared - 1].replicas <= 8 && decisions[cleared + 10].replicas >= 14);
    assert!(share_at(&sizes(&decisions, cleared + 2 * HOUR..DAY), 14..=18) == 1.0);
}

#[test]
fn a_passing_bottleneck_leaves_the_fleet_ready_for_its_demand() {
    let slow = 10 * HOUR..11 * HOUR;
    let database = |minute| if slow.contains(&minute) { 200.0 } else { 9_000.0 };
    let decisions = decisions(100, |_| 1_000.0, |minute, size| (50.0 * size).min(database(minute)));
    let around = sizes(&decisions, slow.start..slow.end + 2 * HOUR);
    assert!(share_at(&around, 19..=60) == 1.0 && around[around.len() - 1] < 26, "{around:?}");
}

#[test]
fn replicas_that_help_a_little_or_only_once_warm_are_kept() {
    let poorly = decisions(200, from_calm(1_000.0), |_, size| 50.0 * size.powf(0.7));
    assert!(poorly[3 * HOUR].replicas >= 72, "{:?}", sizes(&poorly, HOUR..3 * HOUR));
    let late =
        decisions(200, from_calm(190.0), |minute, size| 50.0 * if minute < HOUR + 12 { 1.0 } else { size });
    assert!(sizes(&late, HOUR + 1..2 * HOUR).iter().all(|&size| size >= 4));
}

#[test]
fn a_fleet_that_reaches_its_maximum_in_one_go_tries_fewer_only_if_its_replicas_seem_underused() {
    let at_max = |serves: fn(f64) -> f64| {
        let decisions = decisions(
            16,
            |minute| if minute < HOUR { 190.0 } else { 1_500.0 },
            |minute, size| {
                // The gate has yet to find its limit while the fleet is small.
                serves(size) * if (HOUR..HOUR + 7).contains(&minute) { 0.3 } else { 1.0 }
            },
        );
        sizes(&decisions, HOUR + 10..DAY)
    };
    assert!(share_at(&at_max(|size| (50.0 * size).min(200.0)), 4..=6) > 0.8);
    assert!(share_at(&at_max(|size| 50.0 * size), 16..=16) == 1.0);
}

#[test]
fn a_slower_release_at_the_maximum_gets_its_replicas_back() {
    let each = |minute| if minute < HOUR { 50.0 } else { 20.0 };
    let sizes = sizes(&decisions(16, |_| 500.0, |minute, size| size * each(minute)), HOUR + 10..DAY);
    assert!(share_at(&sizes, 16..=16) > 0.98 && share_at(&sizes, 11..=16) == 1.0, "{sizes:?}");
}

#[test]
fn a_rise_too_small_to_end_the_limit_starts_a_trial() {
    let cleared = 10 * HOUR;
    for limit in [450.0, 520.0, 600.0, 700.0, 830.0] {
        let database = |minute| if minute < cleared { limit } else { 9_000.0 };
        let decisions =
            decisions(200, from_calm(2_000.0), |minute, size| (50.0 * size.powf(0.9)).min(database(minute)));
        assert!(
            decisions[cleared + 30].replicas >= 50,
            "{limit}: {:?}",
            sizes(&decisions, cleared - 5..cleared + 40)
        );
    }
}
