//! The gate and the scaler together, request by request, after a surprise 4x step.

use alse_sim::surge::{Retries, Surge};
use alse_sim::{Autoscaler, Report};

const AFTER: std::ops::Range<f64> = Surge::STEP_AT..Surge::END;

fn surge(autoscaler: Autoscaler, startup: f64, retries: Retries) -> Report {
    Surge { autoscaler, startup, retries, seed: 7 }.run()
}

#[test]
fn the_gate_holds_the_target_until_replicas_come_and_then_refuses_nothing() {
    for (startup, retries) in [(30.0, Retries::None), (120.0, Retries::None), (30.0, Retries::Marked)] {
        let report = surge(Autoscaler::Alse, startup, retries);
        let waiting = report.during(Surge::STEP_AT..Surge::STEP_AT + startup);
        assert!(waiting.refused_share() > 0.5 && waiting.of("critical").served_share() > 0.99);
        assert!(retries != Retries::None || waiting.tail() < 1.0, "{}", waiting.tail());
        assert!(report.during(AFTER).tail() < 1.0);
        assert!(Surge::refusals_last(&report) < 2.0 * startup, "{}", Surge::refusals_last(&report));
        assert!(Surge::overshoot(&report) < 0.25, "{}", Surge::overshoot(&report));
    }
}

#[test]
fn unmarked_retries_make_neither_loop_oscillate() {
    for startup in [30.0, 120.0] {
        let report = surge(Autoscaler::Alse, startup, Retries::Unmarked);
        let mut sizes: Vec<u32> = report.during(AFTER).sizes().collect();
        sizes.dedup();
        let turns = sizes.array_windows().filter(|[a, b, c]| (a < b) != (b < c)).count();
        assert!(turns <= 2 && Surge::overshoot(&report) < 0.25, "{sizes:?}");
        let settled = report.during(Surge::STEP_AT + 2.0 * startup..Surge::END);
        assert!(settled.refused_share() < 0.001 && settled.tail() < 1.0, "{}", settled.refused_share());
    }
}

#[test]
fn behind_the_same_gate_the_hpa_loses_more_requests_on_more_replicas() {
    let [alse, hpa] = [Autoscaler::Alse, Autoscaler::Hpa(0.7)].map(|rule| surge(rule, 30.0, Retries::None));
    let (alse, hpa) = (alse.during(AFTER), hpa.during(AFTER));
    assert!(3 * alse.lost() < 2 * hpa.lost() && alse.replica_hours() < hpa.replica_hours());
}
