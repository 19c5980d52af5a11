use std::time::Duration;

use alse_shed::calibration::{Calibration, Knee, Next, Stop};
use alse_shed::{Baseline, Priority, Reason};
use alse_sim::gains::Gains;
use alse_sim::{Clients, Fate, Model, Phase, Report, Scenario, Work};

use crate::{CAPACITY, TARGET, WORKERS, at, clients};

const FROM: f64 = 10.0;

fn calibrate(scenario: &Scenario) -> (Result<Knee, Stop>, Report) {
    let (mut calibration, mut outcome) = (Calibration::new(Duration::from_secs(15), 0.5), None);
    let report = scenario.run_probing(FROM, &mut |totals| match calibration.step(totals) {
        Next::Shed(ratio) => Some(ratio),
        Next::Done(done) => {
            outcome = Some(done);
            None
        }
    });
    (outcome.unwrap(), report)
}

#[test]
fn the_knee_of_a_pool_is_found_at_its_capacity_and_the_gains_settle() {
    // Where the gate keeps the queue to a few requests, tau is mostly noise.
    let mut unsettled = 0;
    for (workers, mean, load) in
        [(20, 0.03, 1.0), (20, 0.03, 1.2), (64, 0.1, 1.1), (8, 0.01, 1.05), (200, 0.2, 1.1)]
    {
        let scenario = Scenario::new(8.0 * mean, [Phase::at_load(400.0, workers, &Work::around(mean), load)]);
        let (knee, capacity) = (calibrate(&scenario).0.unwrap(), f64::from(workers) / mean);
        let gains = Gains::for_tau(knee.tau);
        println!(
            "{workers} workers at {load}: knee at {:.3} of capacity and {:.3} of workers, tau {:.2}, settles at {:?}",
            knee.rate / capacity,
            knee.concurrency / f64::from(workers),
            knee.tau,
            gains.share_that_settles(&knee)
        );
        assert!((0.8..1.1).contains(&(knee.rate / capacity)), "{}", knee.rate);
        assert!(!gains.times(30.0).settle(&knee));
        unsettled += u32::from(gains.share_that_settles(&knee).is_none());
    }
    assert!(unsettled <= 1, "{unsettled}");
}

#[test]
fn an_idle_service_has_no_knee_and_a_swamped_one_none_in_reach() {
    let stop = |load| calibrate(&Scenario::new(TARGET, [at(400.0, load)])).0.unwrap_err();
    assert_eq!(
        [stop(0.4), stop(2.5), stop(0.002)],
        [Stop::Flat, Stop::StillFalling { ratio: 0.5 }, Stop::TooLittleTraffic]
    );
}

#[test]
fn it_stops_within_a_second_when_traffic_rises() {
    let (outcome, report) = calibrate(&Scenario::new(TARGET, [at(50.0, 1.0), at(50.0, 1.8)]));
    assert_eq!(outcome, Err(Stop::TrafficRose));
    assert!(report.attempts.last().unwrap().sent < 51.0);
}

#[test]
fn it_stops_before_it_would_hit_a_critical_request() {
    let critical = Clients { priority: Priority::Critical, ..clients("critical", 0.88) };
    let (outcome, report) = calibrate(&Scenario::new(TARGET, [at(400.0, 0.17).and(critical)]));
    assert!(matches!(outcome, Err(Stop::WouldHitCritical { .. })), "{outcome:?}");
    let is_probed = |name| {
        report
            .during(FROM..400.0)
            .of(name)
            .attempts()
            .any(|attempt| attempt.fate == Fate::Refused(Reason::Calibration))
    };
    assert!(is_probed("all") && !is_probed("critical"));
}

#[test]
fn a_baseline_saves_a_gate_that_starts_in_overload_the_search() {
    let goodput = |baseline| {
        let mut scenario =
            Scenario { model: Model::Thrashing { contention: 1.0 }, ..Scenario::new(TARGET, [at(1.0, 4.0)]) };
        scenario.shedder.baseline = baseline;
        scenario.run().during(0.0..1.0).goodput() / CAPACITY
    };
    let (with, without) = (
        goodput(Some(Baseline {
            concurrency: 0.93 * f64::from(WORKERS),
            latency: Duration::from_millis(28),
        })),
        goodput(None),
    );
    assert!(with > 0.7 && with > without + 0.2, "{with} {without}");
}
