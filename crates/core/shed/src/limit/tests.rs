//! The state machine in front of a pool with regular arrivals and equal service times. Times are in targets.

use std::collections::VecDeque;
use std::time::Duration;

use alse_control::Histogram;

use super::*;
use crate::meter::Answers;
use crate::{Baseline, Target};

const TICK: f64 = 0.025;
const SERVICE_TIME: f64 = 0.2;
const WORKERS: usize = 20;
const CAPACITY: f64 = WORKERS as f64 / SERVICE_TIME;
/// With a target of a second.
const RECOVERY: f64 = 5.0;
/// The gate is taken to refuse past this.
const MAX_QUEUED: f64 = 50.0;

struct Pool {
    limiter: Limiter,
    workers: usize,
    service_time: f64,
    normal: f64,
    ticks: u32,
    queued: f64,
    /// When each request in flight was admitted, and the work that it has had.
    in_flight: VecDeque<(f64, f64)>,
    /// Each state that it has entered, once for each visit.
    states: Vec<&'static str>,
}

fn settings() -> Settings {
    Settings::new(Target::p95(Duration::from_secs(1)))
}

fn name(state: &State) -> &'static str {
    match state {
        State::Awaiting => "awaiting",
        State::Following => "following",
        State::Draining(_) => "draining",
        State::Holding => "holding",
        State::Trying(_) => "trying",
        State::Probing => "probing",
        State::Pinned => "pinned",
        State::Observing => "observing",
    }
}

impl Pool {
    fn new(settings: Settings) -> Self {
        let limiter = Limiter::new(&settings);
        let (states, (ticks, queued, in_flight)) = (vec![name(&limiter.state)], Default::default());
        Self {
            limiter,
            workers: WORKERS,
            service_time: SERVICE_TIME,
            normal: SERVICE_TIME,
            ticks,
            queued,
            in_flight,
            states,
        }
    }

    fn calm() -> Self {
        let mut pool = Self::new(settings());
        pool.run(20.0, 0.5);
        pool
    }

    fn run(&mut self, time: f64, load: f64) {
        (0..(time / TICK) as u32).for_each(|_| self.tick(load * CAPACITY * TICK));
    }

    fn tick(&mut self, arrivals: f64) {
        self.ticks += 1;
        let (now, mut latencies, mut answers) =
            (f64::from(self.ticks) * TICK, Histogram::default(), Answers::default());
        self.in_flight.iter_mut().take(self.workers).for_each(|(_, work)| *work += TICK);
        while let Some((admitted, _)) =
            self.in_flight.pop_front_if(|(_, work)| *work > self.service_time - TICK / 2.0)
        {
            latencies.record(now - admitted);
            answers += Answers { count: 1.0, latency: now - admitted, normal: self.normal };
        }
        self.queued = (self.queued + arrivals).min(MAX_QUEUED);
        while self.queued >= 1.0 && self.in_flight.len() < self.limiter.limit() as usize {
            self.queued -= 1.0;
            self.in_flight.push_back((now, 0.0));
        }
        let (in_flight, queued) = (self.in_flight.len() as u32, self.queued as u32);
        self.limiter.step(&Observation {
            now: Duration::from_secs_f64(now),
            dt: TICK,
            in_flight,
            queued,
            awaited: in_flight,
            is_bound: queued > 0,
            sets_pace: false,
            arrivals,
            departed: answers.count as u32,
            failures: 0,
            starved: 0,
            answers,
            latencies: &latencies,
            unanswered_time: 0.0,
        });
        self.normal *= self.limiter.service.take_correction();
        self.states.push(name(&self.limiter.state));
        self.states.dedup();
    }

    fn state(&self) -> (&'static str, bool) {
        (name(&self.limiter.state), self.limiter.service.is_saturated)
    }

    fn limit_over_workers(&self) -> f64 {
        f64::from(self.limiter.checkpoint().unwrap()) / self.workers as f64
    }
}

#[test]
fn with_room_it_only_follows_and_nothing_waits() {
    let mut pool = Pool::calm();
    pool.run(20.0, 0.9);
    assert_eq!((pool.states, pool.queued as u32), (vec!["awaiting", "following"], 0));
    assert!(!pool.limiter.service.is_saturated);
}

#[test]
fn an_idle_gate_keeps_awaiting_and_has_nothing_to_store() {
    let mut pool = Pool::new(settings());
    pool.run(20.0, 0.0);
    assert_eq!((pool.limiter.activity(), pool.limiter.checkpoint()), (Activity::AwaitingFirstAnswer, None));
}

#[test]
fn a_surge_is_drained_and_then_held_just_past_the_knee_with_trials() {
    let mut pool = Pool::calm();
    pool.run(60.0, 3.0);
    assert_eq!(pool.states[..5], ["awaiting", "following", "draining", "holding", "trying"]);
    assert!(pool.states[5..].iter().all(|state| ["holding", "trying"].contains(state)), "{:?}", pool.states);
    assert!(pool.limiter.service.is_saturated);
    assert!((1.0..1.5).contains(&pool.limit_over_workers()), "{}", pool.limit_over_workers());
}

#[test]
fn a_limit_that_no_longer_binds_goes_back_to_following() {
    let mut pool = Pool::calm();
    pool.run(30.0, 3.0);
    pool.run(1.5 * RECOVERY, 0.3);
    assert_eq!(pool.state(), ("following", false));
}

#[test]
fn a_held_limit_follows_the_workers_down_and_up() {
    let mut pool = Pool::calm();
    pool.run(30.0, 5.0);
    for workers in [WORKERS / 4, 2 * WORKERS] {
        pool.workers = workers;
        pool.run(30.0, 5.0);
        assert!((1.0..1.6).contains(&pool.limit_over_workers()), "{workers}: {}", pool.limit_over_workers());
    }
}

#[test]
fn a_slower_service_with_workers_to_spare_is_never_saturated() {
    for slower in [2.0, 4.0, 10.0] {
        let mut pool = Pool::calm();
        (pool.workers, pool.service_time) = (1_000, slower * SERVICE_TIME);
        for _ in 0..60 {
            pool.run(0.5, 0.5);
            assert!(!pool.limiter.service.is_saturated, "{slower}: {:?}", pool.states);
        }
        assert_eq!((pool.state().0, pool.queued as u32), ("following", 0), "{slower}");
    }
}

#[test]
fn a_silent_service_is_probed_and_its_first_answer_ends_that() {
    let mut pool = Pool::calm();
    pool.workers = 0;
    pool.run(2.0 * RECOVERY, 0.5);
    assert_eq!(pool.state(), ("following", false), "it may be a pause");
    pool.run(2.0 * RECOVERY, 0.5);
    assert_eq!((pool.limiter.activity(), pool.limiter.settled_limit()), (Activity::Probing, 1));
    let stuck = pool.in_flight.len();
    pool.run(2.0 * RECOVERY, 0.5);
    assert!((5..=10).contains(&(pool.in_flight.len() - stuck)), "{} probes", pool.in_flight.len() - stuck);
    pool.workers = 1_000;
    pool.run(2.0 * SERVICE_TIME, 0.5);
    assert_eq!(pool.state(), ("following", false));
}

#[test]
fn a_drain_that_nothing_answers_ends() {
    let mut pool = Pool::calm();
    while pool.state().0 != "draining" {
        pool.run(TICK, 3.0);
    }
    pool.workers = 0;
    pool.run(RECOVERY / 2.0, 3.0);
    assert_ne!(pool.state().0, "draining");
}

#[test]
fn a_pinned_limit_never_moves() {
    let mut pool = Pool::new(Settings { limit: Some(7), ..settings() });
    pool.limiter.resume(30, true);
    pool.run(30.0, 3.0);
    assert_eq!((pool.states, pool.limiter.limit()), (vec!["pinned"], 7));
}

#[test]
fn a_baseline_or_a_stored_overload_starts_at_its_limit_with_no_drain() {
    let baseline = Baseline { concurrency: WORKERS as f64, latency: Duration::from_secs_f64(SERVICE_TIME) };
    let (calibrated, mut resumed) =
        (Pool::new(Settings { baseline: Some(baseline), ..settings() }), Pool::new(settings()));
    resumed.limiter.resume(25, true);
    for mut pool in [calibrated, resumed] {
        assert_eq!((pool.state().0, pool.limiter.limit()), ("holding", 25));
        pool.run(20.0, 3.0);
        assert!(pool.limiter.service.is_saturated && !pool.states.contains(&"draining"), "{:?}", pool.states);
    }
}
