//! What holds for any service: properties over seeded random ones.

use std::ops::Range;

use alse_shed::{Outcome, Priority};
use alse_sim::{Clients, Phase, Scenario, Slowdown, Work};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

struct Service {
    rng: SmallRng,
    workers: u32,
    mean: f64,
    target: f64,
}

impl Service {
    fn new(seed: u64, workers: Range<f64>, target_means: Range<f64>) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut between = |range: Range<f64>| rng.random_range(range.start.ln()..range.end.ln()).exp();
        let (workers, mean) = (between(workers).round() as u32, between(0.01..0.1));
        Self { workers, mean, target: mean * between(target_means), rng }
    }

    fn clients(&self, name: &'static str, load: f64) -> Clients {
        Clients::new(name, load * f64::from(self.workers) / self.mean, Work::around(self.mean))
    }

    fn phase(&self, seconds: f64, clients: impl Into<Vec<Clients>>) -> Phase {
        Phase { seconds, workers: self.workers, clients: clients.into() }
    }
}

#[test]
fn after_any_fault_nothing_is_refused_for_longer_than_five_targets_or_two_seconds() {
    let late = (0..150).filter_map(|seed| {
        let mut service = Service::new(seed, 4.0..64.0, 4.0..15.0);
        let (load, lasts) = (service.rng.random_range(0.1..0.6), service.rng.random_range(1.0..20.0));
        let (usual, mut slowdowns) = (service.clients("all", load), Vec::new());
        let (fault, ends) = (service.phase(lasts, [usual.clone()]), 10.0 + lasts);
        let fault = match seed % 5 {
            0 => fault.with(|all| all.rate *= 12.0),
            1 => Phase { workers: (service.workers / 8).max(1), ..fault },
            2 => {
                let timeout = Work { sigma: 0.0, ..Work::around(2.0 * service.target) };
                fault.with(|all| {
                    *all = Clients {
                        outcome: Outcome::Overload,
                        ..Clients::waiting("all", all.rate, timeout.clone())
                    }
                })
            }
            kind => {
                slowdowns.push(Slowdown {
                    seconds: 10.0..ends,
                    factor: if kind == 3 { 5.0 } else { f64::INFINITY },
                });
                fault
            }
        };
        let calm = |seconds| service.phase(seconds, [usual.clone()]);
        let scenario =
            Scenario { slowdowns, seed, ..Scenario::new(service.target, [calm(10.0), fault, calm(20.0)]) };
        let refused =
            scenario.run().during(ends + scenario.shedder.recovery().as_secs_f64()..f64::INFINITY).lost();
        (refused > 0).then_some((seed, refused))
    });
    assert_eq!(late.collect::<Vec<_>>(), []);
}

#[test]
fn a_service_that_answers_nothing_still_gets_some_requests() {
    let service = Service::new(0, 16.0..17.0, 5.0..6.0);
    let phases = [service.phase(70.0, [service.clients("all", 0.5)])];
    let report =
        Scenario { slowdowns: vec![Slowdown::pause(10.0..70.0)], ..Scenario::new(service.target, phases) }
            .run();
    for start in (20..70).step_by(2).map(f64::from) {
        let span = report.during(start..start + 2.0);
        assert!((0.9..1.0).contains(&span.refused_share()), "at {start} s: {}", span.refused_share());
    }
}

#[test]
fn a_critical_request_is_never_refused_while_critical_work_fits() {
    let refused = (0..80).filter_map(|seed| {
        let mut service = Service::new(seed, 1.0..32.0, 2.5..10.0);
        let (load, flood) = (service.rng.random_range(0.05..0.75), service.rng.random_range(1.0..8.0));
        let critical = Clients { priority: Priority::Critical, ..service.clients("critical", load) };
        let phases = [
            service.phase(f64::from(seed as u32 % 2) * 5.0, [critical.clone()]),
            service.phase(30.0, [critical, service.clients("rest", flood)]),
        ];
        let report = Scenario { seed, ..Scenario::new(service.target, phases) }.run();
        assert!(report.during(10.0..30.0).of("rest").refused_share() > 0.0, "{seed}: it is an overload");
        Some((seed, report.during(0.0..40.0).of("critical").lost())).filter(|&(_, lost)| lost > 0)
    });
    assert_eq!(refused.collect::<Vec<_>>(), []);
}

#[test]
fn critical_work_past_capacity_is_shed_and_lower_work_first() {
    let service = Service::new(0, 8.0..9.0, 6.0..7.0);
    let critical = Clients { priority: Priority::Critical, ..service.clients("critical", 3.0) };
    let phases = [
        service.phase(5.0, [service.clients("rest", 0.5)]),
        service.phase(30.0, [critical, service.clients("rest", 0.5)]),
    ];
    let report = Scenario::new(service.target, phases).run();
    let span = report.during(5.0..35.0);
    assert!(span.tail() < 1.0 && span.of("rest").served_share() < 0.02, "{}", span.tail());
    assert!(span.of("critical").good_share() > 0.3, "{}", span.of("critical").good_share());
}

#[test]
fn a_tenant_under_its_share_is_almost_never_refused() {
    let refused = (0..80).map(|seed| {
        let mut service = Service::new(seed, 1.0..32.0, 2.5..10.0);
        let (load, flood) = (service.rng.random_range(0.05..0.3), service.rng.random_range(1.5..8.0));
        let quiet = service.clients("quiet", load);
        let phases = [
            service.phase(5.0, [quiet.clone()]),
            service.phase(60.0, [quiet, service.clients("noisy", flood)]),
        ];
        let report = Scenario { seed, ..Scenario::new(service.target, phases) }.run();
        report.during(5.0..65.0).of("quiet").refused_share()
    });
    let refused: Vec<f64> = refused.collect();
    assert!(
        refused.iter().all(|&share| share < 0.02) && refused.iter().sum::<f64>() / 80.0 < 0.001,
        "{refused:?}"
    );
}

#[test]
fn gates_that_share_a_service_settle_on_its_capacity_together() {
    let missed = (0..20).filter_map(|seed| {
        let mut service = Service::new(seed, 8.0..48.0, 5.0..12.0);
        let gates = service.rng.random_range(2..=8);
        let phases = [(10.0, 0.5), (90.0, 3.0)]
            .map(|(seconds, load)| service.phase(seconds, [service.clients("all", load)]));
        let report = Scenario { seed, gates, ..Scenario::new(service.target, phases) }.run();
        let span = report.during(10.0..100.0);
        let goodput = span.goodput() * service.mean / f64::from(service.workers);
        (goodput < 0.93 || span.tail() > 1.0).then_some((seed, goodput, span.tail()))
    });
    assert_eq!(missed.collect::<Vec<_>>(), []);
}

#[test]
fn more_gates_than_workers_do_not_take_each_other_s_load_for_a_slow_service() {
    for seed in 0..10 {
        let at = |seconds, load| {
            Phase::at_load(seconds, 1, &Work::around(0.005), load)
                .with(|all| all.wait = Some(Work::around(0.02)))
        };
        let report =
            Scenario { seed, gates: 6, ..Scenario::new(0.25, [at(8.0, 0.5), at(60.0, 4.0), at(8.0, 0.5)]) }
                .run();
        let overload = report.during(8.0..68.0);
        assert!(overload.goodput() > 0.95 / 0.005 && overload.tail() < 1.0, "{seed}: {}", overload.goodput());
        assert_eq!(report.during(70.0..76.0).lost(), 0, "{seed}");
    }
}

#[test]
fn observing_predicts_the_refusals_of_an_enforced_run_to_within_a_quarter() {
    let wrong = (0..40).filter_map(|seed| {
        let mut service = Service::new(seed, 2.0..48.0, 4.0..12.0);
        let load = service.rng.random_range(1.4..6.0);
        let timeout = if seed % 2 == 0 { f64::INFINITY } else { 5.0 * service.target };
        let at =
            |seconds, load| service.phase(seconds, [Clients { timeout, ..service.clients("all", load) }]);
        let mut scenario = Scenario {
            seed,
            ..Scenario::new(service.target, [at(10.0, 0.5), at(20.0, load), at(20.0, 0.5)])
        };
        let refused = scenario.run().during(0.0..50.0).lost() as f64;
        scenario.shedder.observe = true;
        let marked = scenario.run().attempts.iter().filter(|attempt| attempt.would_refuse).count() as f64;
        ((marked / refused - 1.0).abs() > 0.25).then_some((seed, marked, refused))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn under_a_ceiling_only_the_lowest_priority_is_refused() {
    let service = Service::new(0, 16.0..17.0, 5.0..6.0);
    let of = |priority: Priority, load| Clients { priority, ..service.clients(priority.name(), load) };
    let offered = [of(Priority::Critical, 0.3), of(Priority::Normal, 0.7), of(Priority::Low, 1.0)];
    let mut scenario = Scenario::new(
        service.target,
        [service.phase(5.0, [of(Priority::Normal, 0.5)]), service.phase(20.0, offered)],
    );
    scenario.shedder.max_shed = 0.15;
    let report = scenario.run();
    let refused = |name| report.during(5.0..25.0).of(name).refused_share();
    assert_eq!([refused("critical"), refused("normal")], [0.0; 2]);
    assert!((0.2..0.32).contains(&refused("low")), "{}", refused("low"));
}
