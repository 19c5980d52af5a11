//! Lineages that pass through several services in turn, spending tokens in each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use alse_shed::{
    Admission, Decision, Lineages, Outcome, Permit, Pipeline, Request, Settings, Target, Tenant,
};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::Exp1;

use crate::inbox::{Envelope, Inbox, clock};
use crate::service::{Service, soonest, time_of};
use crate::{Model, Work};

const COSTLY_TOKENS: u32 = 1_000;
/// A user waits for this many times the sum of the targets. A later answer is wasted.
const CLIENT_TIMEOUT: f64 = 1.5;
/// Each stage's target, in its mean service times.
const TARGET: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub workers: u32,
    pub seconds: f64,
    pub tokens: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shedding {
    /// Each step asks, and names its lineage.
    ByStep,
    /// Only the first step asks. Events move its lease, and this share of them is lost.
    ByEvent { lost: f64 },
    /// Each stage has a gate that knows nothing of the others.
    ValueBlind,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub stages: Vec<Stage>,
    pub shedding: Shedding,
    /// Over what the slowest stage can do.
    pub load: f64,
    pub seconds: f64,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// The share of tokens that went to lineages which did not finish in time.
    pub wasted: f64,
    /// Lineages finished in time, over those that could have been.
    pub finished: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Tick,
    Arrive,
}

#[derive(Default)]
struct Job {
    arrived: f64,
    stage: usize,
    tokens: u32,
    /// With the gate that gave it.
    permit: Option<(usize, Permit)>,
    is_finished: bool,
}

struct Simulation<'a> {
    run: &'a Run,
    rng: SmallRng,
    now: f64,
    pipeline: Pipeline<Envelope>,
    lineages: Lineages,
    services: Vec<Service>,
    inbox: Inbox,
    jobs: Vec<Job>,
}

impl Run {
    /// Token budgeting, retrieval and generation, of which the one at `slowest` can do half what the others can.
    pub fn of_three_stages(slowest: usize, shedding: Shedding, seed: u64) -> Self {
        let mut stages = [(0.02, 300), (0.15, 2_000), (0.6, 800)].map(|(seconds, tokens)| Stage {
            workers: (400.0 * seconds) as u32,
            seconds,
            tokens,
        });
        stages[slowest].workers /= 2;
        Self { stages: stages.into(), shedding, load: 3.0, seconds: 90.0, seed }
    }

    /// From a cold start, all of which counts.
    pub fn score(&self) -> Score {
        let settings =
            |stage: &Stage| Settings::new(Target::p95(Duration::from_secs_f64(TARGET * stage.seconds)));
        let service = |stage: &Stage| {
            let mut service = Service::new(Model::Pool);
            service.resize(0.0, stage.workers);
            service
        };
        let gates: Vec<_> = self.stages.last().into_iter().chain(&self.stages).map(settings).collect();
        let mut engine = Simulation {
            run: self,
            rng: SmallRng::seed_from_u64(self.seed),
            now: 0.0,
            pipeline: Pipeline::new(&gates),
            lineages: Lineages::default(),
            services: self.stages.iter().map(service).collect(),
            inbox: Inbox::default(),
            jobs: Vec::new(),
        };
        engine.run();
        let tokens = |is_finished| {
            engine
                .jobs
                .iter()
                .filter(|job| job.is_finished == is_finished)
                .map(|job| f64::from(job.tokens))
                .sum::<f64>()
        };
        let finished = engine.jobs.iter().filter(|job| job.is_finished).count() as f64;
        let possible = (self.capacity() * self.seconds).min(engine.jobs.len() as f64);
        Score { wasted: tokens(false) / (tokens(false) + tokens(true)), finished: finished / possible }
    }

    fn capacity(&self) -> f64 {
        self.stages.iter().map(|stage| f64::from(stage.workers) / stage.seconds).fold(f64::INFINITY, f64::min)
    }

    fn timeout(&self) -> f64 {
        CLIENT_TIMEOUT * TARGET * self.stages.iter().map(|stage| stage.seconds).sum::<f64>()
    }
}

impl Simulation<'_> {
    fn run(&mut self) {
        let mut events = BinaryHeap::from([(soonest(0.0), Event::Tick), (soonest(0.0), Event::Arrive)]);
        while let Some(&(key, event)) = events.peek() {
            let finishes = self
                .services
                .iter()
                .enumerate()
                .filter_map(|(stage, service)| Some((soonest(service.next_finish()?), stage)));
            if let Some((finish, stage)) =
                finishes.max().filter(|&(finish, _): &(Reverse<u64>, _)| finish > key)
            {
                self.now = time_of(finish);
                if let Some(job) = self.services[stage].finish(self.now) {
                    self.end_stage(job);
                }
            } else {
                events.pop();
                self.now = time_of(key);
                events.extend(self.handle(event).map(|delay| (soonest(self.now + delay), event)));
            }
            while let Some((job, decision)) = self.inbox.pop() {
                self.decide(job, decision);
            }
        }
    }

    /// Returns the time until the next of its kind.
    fn handle(&mut self, event: Event) -> Option<f64> {
        if event == Event::Arrive {
            self.jobs.push(Job { arrived: self.now, ..Job::default() });
            self.ask(self.jobs.len() - 1);
            let gap = self.rng.sample::<f64, _>(Exp1) / (self.run.load * self.run.capacity());
            return (self.now + gap < self.run.seconds).then_some(gap);
        }
        match self.run.shedding {
            Shedding::ValueBlind => {
                self.pipeline.shedders.iter().for_each(|shedder| shedder.tick(clock(self.now)))
            }
            _ => self.pipeline.tick(clock(self.now)),
        }
        (self.now < self.run.seconds + self.run.timeout()).then(|| self.pipeline.period().as_secs_f64())
    }

    fn ask(&mut self, job: usize) {
        let (now, stage) = (clock(self.now), self.jobs[job].stage);
        let mut request = Request { tokens: self.run.stages[stage].tokens, ..Request::default() };
        if self.run.shedding != Shedding::ValueBlind {
            request.progress = self.lineages.get(now, job as u64).progress(COSTLY_TOKENS);
        }
        if let Admission::Decided(decision) =
            self.pipeline.shedders[stage + 1].admit(now, request, || self.inbox.envelope(job))
        {
            self.decide(job, decision);
        }
    }

    fn decide(&mut self, job: usize, decision: Decision) {
        if let Ok(permit) = decision {
            let shedder = self.jobs[job].stage + 1;
            self.lineages.admit(clock(self.now), job as u64, Tenant::default(), shedder, permit.tokens);
            self.jobs[job].permit = Some((shedder, permit));
            self.start(job);
        }
    }

    fn start(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        let Stage { seconds, tokens, .. } = self.run.stages[job.stage];
        job.tokens += tokens;
        let work = Work::around(seconds).draw(&mut self.rng);
        self.services[job.stage].submit(self.now, index, work, &mut self.rng);
    }

    fn end_stage(&mut self, index: usize) {
        let (job, now, gates) = (&mut self.jobs[index], clock(self.now), &self.pipeline.shedders);
        let Some((shedder, mut permit)) = job.permit.take() else { return };
        job.stage += 1;
        let is_last = job.stage == self.run.stages.len();
        job.is_finished = is_last && self.now - job.arrived <= self.run.timeout();
        match self.run.shedding {
            Shedding::ByEvent { lost } if !is_last => {
                job.permit = Some(if self.rng.random_bool(lost) {
                    (shedder, permit)
                } else {
                    let next = gates[job.stage + 1].take_over(now, &mut permit);
                    gates[shedder].complete(now, permit, Outcome::Success);
                    (job.stage + 1, next)
                });
                self.start(index);
            }
            _ => {
                gates[shedder].complete(now, permit, Outcome::Success);
                if !is_last {
                    self.ask(index);
                }
            }
        }
    }
}
