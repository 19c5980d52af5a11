use std::time::Duration;

use alse_shed::{Kind, Priority, Quota, Reason, TenantLimits};
use alse_sim::{Clients, Fate, Scenario, Work};

use crate::{CAPACITY, MEAN, SHARED, TARGET, assert_near, clients, on_terms, sharing};

fn with_target(seconds: f64) -> TenantLimits {
    TenantLimits { target: Some(Duration::from_secs_f64(seconds)), ..TenantLimits::DEFAULT }
}

#[test]
fn two_tiers_each_keep_their_own_target() {
    for (gold, bronze) in [(1.5, 1.5), (0.4, 2.6), (2.6, 0.4)] {
        let tiers = [on_terms("gold", gold, with_target(0.15)), on_terms("bronze", bronze, with_target(0.3))];
        let report = sharing(tiers).run();
        let [gold_span, bronze_span] = ["gold", "bronze"].map(|name| report.during(SHARED).of(name));
        let goodput = (gold_span.goodput_within(0.15) + bronze_span.goodput_within(0.3)) / CAPACITY;
        let tails = [gold_span.tail_seconds(), bronze_span.tail_seconds()];
        println!("tiers at {gold} and {bronze}: p95 {tails:.3?}, goodput {goodput:.3}");
        assert!(tails[0] <= 0.15 && tails[1] <= 0.3 && goodput > 0.95);
        assert_near(gold_span.throughput(), f64::min(gold, f64::max(0.5, 1.0 - bronze)) * CAPACITY, 0.06);
    }
}

#[test]
fn a_tenant_under_its_share_is_served_beside_one_at_ten_times_its_share() {
    for load in [0.1, 0.25, 0.4] {
        let report =
            sharing([on_terms("quiet", load, with_target(0.15)), on_terms("loud", 5.0, with_target(0.3))])
                .run();
        let quiet = report.during(SHARED).of("quiet");
        println!("a tenant at {load} of capacity beside one at 5: {:.4} served", quiet.served_share());
        assert!(quiet.served_share() >= 0.99 && quiet.tail() < 1.0);
    }
}

#[test]
fn a_tenant_whose_work_is_slow_waits_less_and_keeps_its_target() {
    let slow = |limits| {
        let slow = Clients { limits, work: Work::around(2.6 * MEAN), ..clients("slow", 0.6) };
        sharing([slow, clients("quick", 3.0)]).run().during(13.0..43.0).of("slow").tail()
    };
    let (with, without) = (slow(Some(with_target(TARGET))), slow(None));
    assert!(with <= 1.0 && without > 1.0, "{with} {without}");
}

#[test]
fn shares_follow_weights() {
    let weighing = |name, weight| on_terms(name, 1.5, TenantLimits { weight, ..TenantLimits::DEFAULT });
    let report = sharing([weighing("three", 3.0), weighing("one", 1.0)]).run();
    assert_near(report.during(SHARED).of("three").throughput(), 0.75 * CAPACITY, 0.05);
    assert_near(report.during(SHARED).of("one").throughput(), 0.25 * CAPACITY, 0.1);
}

#[test]
fn quotas_budgets_and_a_minimum_ratio_hold_with_slots_free() {
    let each_second = |amount| Some(Quota { amount, period: Duration::from_secs(1) });
    for (limits, served, reason) in [
        (TenantLimits { requests: each_second(50.0), ..TenantLimits::DEFAULT }, 50.0, Reason::RateQuota),
        (TenantLimits { tokens: each_second(8_000.0), ..TenantLimits::DEFAULT }, 80.0, Reason::TokenQuota),
        // Erlang's loss formula, for one server at a load of six.
        (
            TenantLimits { max_concurrency: Some(1), ..TenantLimits::DEFAULT },
            200.0 / 7.0,
            Reason::TenantBudget,
        ),
        (TenantLimits { min_shed: 0.2, ..TenantLimits::DEFAULT }, 160.0, Reason::MinimumShed),
    ] {
        let report =
            sharing([Clients { tokens: 100, ..on_terms("bound", 0.3, limits) }, clients("free", 0.2)]).run();
        let bound = report.during(SHARED).of("bound");
        assert_near(bound.throughput(), served, 0.05);
        assert!(
            bound.attempts().all(|attempt| [Fate::Served, Fate::Refused(reason)].contains(&attempt.fate))
        );
        assert_eq!(report.during(SHARED).of("free").lost(), 0);
    }
}

#[test]
fn a_tenants_ceiling_outranks_priority() {
    let sheltered = Clients {
        priority: Priority::Low,
        ..on_terms("sheltered", 0.5, TenantLimits { max_shed: 0.2, ..TenantLimits::DEFAULT })
    };
    let report = sharing([sheltered, clients("rest", 3.0)]).run();
    assert_near(report.during(SHARED).of("sheltered").served_share(), 0.83, 0.04);
    assert!(report.during(SHARED).tail() < 1.0);
}

#[test]
fn the_gates_ceiling_holds_and_says_when_it_costs_the_target() {
    for (load, costs_target) in [(1.08, false), (1.5, true)] {
        let mut scenario: Scenario = sharing([clients("all", load)]);
        scenario.shedder.max_shed = 0.15;
        let report = scenario.run();
        let span = report.during(10.0..43.0);
        let flagged = span.statuses().filter(|status| status.ceiling_costs_target).count() as f64
            / span.statuses().count() as f64;
        assert!(
            span.refused_share() < 0.155 && (span.tail() > 1.0) == costs_target,
            "{load}: {} {}",
            span.refused_share(),
            span.tail()
        );
        assert!(if costs_target { flagged > 0.95 } else { flagged < 0.05 }, "{load}: {flagged}");
    }
}

#[test]
fn generation_is_held_to_its_first_token_and_shared_by_tokens() {
    let generating = |name, tokens: u32| Clients {
        kind: Kind::Generation,
        tokens,
        streams_for: f64::from(tokens) / 200.0,
        ..clients(name, 1.5)
    };
    let report = sharing([generating("short", 100), generating("long", 400)]).run();
    let span = report.during(8.0..43.0);
    assert!(span.tail() < 1.0 && span.goodput() > 0.93 * CAPACITY, "{} {}", span.tail(), span.goodput());
    assert_near(100.0 * span.of("short").throughput(), 400.0 * span.of("long").throughput(), 0.2);
}
