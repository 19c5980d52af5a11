//! What the gate promises under overload, on services unlike any that it is measured on elsewhere.

use alse_shed::{Percentile, Priority, Reason};
use alse_sim::sweep::{Case, Service};
use alse_sim::{Clients, Fate, Model, Phase, Scenario, Work};

const MEAN: f64 = 0.025;
const TARGET: f64 = 0.15;
const WORKERS: u32 = 24;
const CAPACITY: f64 = WORKERS as f64 / MEAN;

fn at(seconds: f64, load: f64) -> Phase {
    Phase::at_load(seconds, WORKERS, &Work::around(MEAN), load)
}

fn clients(name: &'static str, load: f64) -> Clients {
    Clients::new(name, load * CAPACITY, Work::around(MEAN))
}

fn sharing(clients: impl Into<Vec<Clients>>) -> Scenario {
    Scenario::new(TARGET, [at(3.0, 0.5), Phase { seconds: 30.0, workers: WORKERS, clients: clients.into() }])
}

#[test]
fn a_spike_is_served_at_capacity_inside_the_target_and_refused_at_once() {
    for (model, least) in [(Model::Pool, 0.97), (Model::Thrashing { contention: 0.5 }, 0.88)] {
        let report =
            Scenario { model, ..Scenario::new(TARGET, [at(3.0, 0.5), at(20.0, 5.0), at(5.0, 0.6)]) }.run();
        let spike = report.during(3.0..23.0);
        assert!(spike.goodput() > least * CAPACITY, "{model:?}: {}", spike.goodput());
        assert!(spike.tail() < 1.0 && spike.time_to_refuse() < 0.01, "{model:?}");
        assert_eq!(report.during(24.0..28.0).refused_share(), 0.0, "{model:?}");
    }
}

#[test]
fn the_limit_settles_near_the_knee_even_with_a_generous_target() {
    let report = Scenario::new(40.0 * MEAN, [at(60.0, 3.0)]).run();
    let over_knee = report.during(20.0..60.0).mean_limit() / f64::from(WORKERS);
    assert!((1.0..1.8).contains(&over_knee), "{over_knee}");
}

#[test]
fn the_limit_follows_capacity_down_and_up() {
    let with = |workers| Phase { workers, ..at(15.0, 4.0) };
    let report = Scenario::new(TARGET, [with(24), with(5), with(80)]).run();
    for (start, workers) in [(15.0, 5.0), (30.0, 80.0)] {
        let span = report.during(start..start + 15.0);
        assert!(span.goodput() > 0.93 * workers / MEAN && span.tail() < 1.0, "{workers}: {}", span.goodput());
    }
}

#[test]
fn a_slower_service_with_workers_to_spare_loses_nothing() {
    let with = |mean| Phase {
        seconds: 10.0,
        workers: 500,
        clients: vec![Clients::new("all", 900.0, Work::around(mean))],
    };
    let report = Scenario::new(0.25, [with(0.025), with(0.075)]).run();
    assert!(report.during(0.0..20.0).good_share() > 0.999);
}

#[test]
fn a_service_with_no_sharp_knee_is_held_inside_the_target() {
    let report = Scenario { model: Model::Sharded, ..Scenario::new(2.0 * TARGET, [at(30.0, 3.0)]) }.run();
    let span = report.during(0.0..30.0);
    assert!(span.tail() < 1.0 && span.goodput() > 0.6 * CAPACITY, "{}", span.goodput());
}

#[test]
fn a_contended_lock_that_starves_some_requests_is_held_inside_the_target() {
    let at = |seconds, load| Phase { workers: 40, ..Phase::at_load(seconds, 1, &Work::around(0.006), load) };
    for seed in 1..=5 {
        let scenario =
            Scenario { model: Model::PolledLock, seed, ..Scenario::new(0.2, [at(8.0, 0.5), at(25.0, 3.0)]) };
        let report = scenario.run();
        let span = report.during(8.0..33.0);
        assert!(
            span.tail() < 1.0 && span.goodput() * 0.006 > 0.93,
            "{seed}: {} {}",
            span.tail(),
            span.goodput()
        );
    }
}

#[test]
fn higher_percentiles_are_held_too() {
    for percentile in [Percentile::P99, Percentile::P999] {
        let mut scenario = Scenario::new(TARGET, [at(5.0, 0.5), at(60.0, 3.0)]);
        scenario.shedder.target.percentile = percentile;
        let report = scenario.run();
        let span = report.during(5.0..65.0);
        assert!(span.tail() < 1.0 && span.goodput() > 0.95 * CAPACITY, "{percentile}: {}", span.tail());
    }
}

#[test]
fn priorities_are_cut_off_from_the_bottom() {
    let of = |priority: Priority, load| Clients { priority, ..clients(priority.name(), load) };
    let offered = [
        of(Priority::Critical, 0.3),
        of(Priority::High, 0.3),
        of(Priority::Normal, 1.0),
        of(Priority::Low, 1.0),
    ];
    let report = sharing(offered).run();
    let share = |name| report.during(4.0..33.0).of(name).good_share();
    assert!(share("critical") > 0.995 && share("high") > 0.99);
    assert!((0.35..0.45).contains(&share("normal")) && share("low") < 0.03);
    let low = report.during(4.0..33.0).of("low");
    let by_priority =
        low.attempts().filter(|attempt| attempt.fate == Fate::Refused(Reason::Priority)).count();
    assert!(by_priority > low.attempts().count() * 9 / 10);
}

#[test]
fn a_quiet_tenant_is_served_in_full_and_the_noisy_ones_split_the_rest() {
    let report = sharing([clients("quiet", 0.15), clients("noisy", 2.0), clients("noisier", 6.0)]).run();
    let span = report.during(3.0..33.0);
    assert!(span.of("quiet").good_share() > 0.99);
    assert!((span.of("noisy").goodput() / span.of("noisier").goodput() - 1.0).abs() < 0.1);
    assert!(span.goodput() > 0.97 * CAPACITY);
}

#[test]
fn fair_shares_are_of_slot_time_not_of_requests() {
    let costly = Clients::new("costly", CAPACITY, Work::around(2.0 * MEAN));
    let cheap = Clients::new("cheap", 3.0 * CAPACITY, Work::around(MEAN / 2.0));
    let report =
        Scenario { shedder: Scenario::new(2.0 * TARGET, []).shedder, ..sharing([costly, cheap]) }.run();
    let span = report.during(8.0..33.0);
    let requests = span.of("cheap").throughput() / span.of("costly").throughput();
    assert!((2.0..4.5).contains(&requests), "{requests}");
}

#[test]
fn a_million_tenant_ids_leave_the_service_at_capacity_and_a_critical_client_served() {
    let crowd = Clients { tenants: 1_000_000, ..clients("crowd", 4.0) };
    let report = sharing([crowd, Clients { priority: Priority::Critical, ..clients("critical", 0.2) }]).run();
    let span = report.during(3.0..33.0);
    assert!(span.goodput() > 0.95 * CAPACITY && span.tail() < 1.0, "{} {}", span.goodput(), span.tail());
    let (critical, time_to_refuse) = (span.of("critical").good_share(), span.time_to_refuse());
    assert!(critical > 0.99 && time_to_refuse < 0.25, "{critical}, {time_to_refuse}");
}

#[test]
fn a_retry_storm_ends_with_the_overload() {
    let careless = |clients: &mut Clients| (clients.retries, clients.timeout) = (4, 1.5 * TARGET);
    let report =
        Scenario::new(TARGET, [at(3.0, 0.8), at(10.0, 3.0), at(10.0, 0.8)].map(|phase| phase.with(careless)))
            .run();
    assert!(report.during(3.0..13.0).goodput() > 0.9 * CAPACITY);
    assert!(report.during(14.0..23.0).good_share() > 0.995);
}

#[test]
fn observing_refuses_nothing_and_marks_about_the_excess() {
    let mut scenario = Scenario::new(TARGET, [at(5.0, 0.6), at(5.0, 2.0)]);
    scenario.shedder.observe = true;
    let report = scenario.run();
    let marked = |seconds| {
        let span = report.during(seconds);
        span.attempts().filter(|attempt| attempt.would_refuse).count() as f64 / span.attempts().count() as f64
    };
    assert_eq!(report.during(0.0..10.0).refused_share(), 0.0);
    assert_eq!(marked(0.0..5.0), 0.0);
    assert!((0.4..0.6).contains(&marked(6.0..10.0)), "{}", marked(6.0..10.0));
}

#[test]
fn a_slice_of_the_sweep_keeps_its_goodput_and_its_target() {
    let is_quick = |case: &Case| {
        (4..100).contains(&case.workers) && case.service != Service::MixedCosts && case.is_tidy()
    };
    let cases = (10_000..).map(Case::from_seed).filter(|case| is_quick(case) && case.target_means > 3.0);
    let scores: Vec<_> = cases.take(60).map(|case| case.score(&case.overload())).collect();
    let goodput = scores.iter().map(|score| score.goodput).sum::<f64>() / 60.0;
    let held = scores.iter().filter(|score| score.tail <= 1.0).count();
    assert!(goodput > 0.88 && held >= 50, "{goodput}, {held}");
}
