//! Engines that choose by value.

use alse_shed::engine::{Action, ByValue, Decider, Engine, Observation};
use alse_shed::{Priority, Reason, TenantLimits};
use alse_sim::valued::{Case, Known};
use alse_sim::{Fate, Report};

/// It keeps what is worth the least for its cost.
struct Perverse;

impl Engine for Perverse {
    fn choose(&mut self, seen: &Observation) -> Option<Vec<Action>> {
        let least = seen.offers.iter().map(|offer| offer.full.density()).fold(f64::INFINITY, f64::min);
        Some(
            seen.offers
                .iter()
                .map(|offer| if offer.full.density() > least { Action::Shed } else { Action::Serve })
                .collect(),
        )
    }

    fn needs_fallback(&self) -> bool {
        true
    }
}

fn lasting_overload(seed: u64, seconds: f64) -> Case {
    let mut case = Case::draw(seed, &Known { loads: vec![3.0], ..Known::default() });
    case.scenario.phases.truncate(2);
    case.scenario.phases[1].seconds = seconds;
    case
}

#[test]
fn the_value_rule_delivers_more_than_priorities_inside_the_target() {
    let (mut by_priority, mut by_value) = (0.0, 0.0);
    for case in (0..30).map(|seed| Case::draw(seed, &Known::default())) {
        let score = case.run(Some(&mut ByValue));
        assert!(score.report.during(0.0..200.0).tail() <= 1.0);
        (by_priority, by_value) = (by_priority + case.run(None).reward, by_value + score.reward);
    }
    assert!(by_value > 1.04 * by_priority, "{by_value} against {by_priority}");
}

#[test]
fn a_rare_class_that_is_worth_the_most_is_never_shed_for_its_value() {
    let mut case = lasting_overload(1, 600.0);
    case.worth.classes[0].value = 1_000.0;
    case.scenario.phases.iter_mut().for_each(|phase| phase.clients[0].rate = 0.02);
    let report = case.run(Some(&mut ByValue)).report;
    let fates: Vec<Fate> = report.during(0.0..610.0).of("0").attempts().map(|attempt| attempt.fate).collect();
    assert!(fates.len() > 5 && !fates.contains(&Fate::Refused(Reason::Value)), "{fates:?}");
}

#[test]
fn an_engine_that_does_worse_is_benched_for_the_pi_controller() {
    let controls = lasting_overload(1, 500.0).run(Some(&mut Perverse)).report.controls;
    assert_eq!((controls[100], controls[450]), (Decider::Engine, Decider::Outperformed));
}

#[test]
fn no_engine_refuses_a_critical_request_or_a_tenant_with_a_ceiling() {
    let by_value = |report: Report| {
        report.attempts.iter().filter(|attempt| attempt.fate == Fate::Refused(Reason::Value)).count()
    };
    let mut case = lasting_overload(1, 40.0);
    assert!(by_value(case.run(Some(&mut Perverse)).report) > 0);
    for (index, clients) in
        case.scenario.phases.iter_mut().flat_map(|phase| phase.clients.iter_mut().enumerate())
    {
        match index % 2 {
            0 => clients.priority = Priority::Critical,
            _ => clients.limits = Some(TenantLimits { max_shed: 0.9, ..TenantLimits::DEFAULT }),
        }
    }
    assert_eq!(by_value(case.run(Some(&mut Perverse)).report), 0);
}
