//! Keeps what a service has learned: loads it, saves it, and fills its gaps from Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use alse_dashboard::status::{Condition, Problem};
use alse_net::security::Keys;
use alse_scale::{Checkpoint, Objective, Planner};
use anyhow::Context;
use jiff::Timestamp;
use tracing::{info, warn};

use crate::source::Sources;
use crate::spec::Checked;
use crate::store::{State, Store};

const SAVE_EVERY_STEPS: u32 = 10;
const BACKFILL_STEPS: u32 = 28 * 24 * 60;

pub(crate) type Points = Vec<(Timestamp, f64)>;

pub(crate) struct Checkpointer {
    store: Option<Box<dyn Store>>,
    /// The name that its state is sealed under, and the keys.
    seal: (String, Keys),
    demand: String,
    target: String,
    step: Duration,
    /// Nothing is written over what has not been read and understood.
    has_read: bool,
    next_save: Timestamp,
    /// The start of a stretch that Prometheus may know of and the planner does not, and when to ask.
    missing_since: Option<Timestamp>,
    next_backfill: Timestamp,
    last_demand: Timestamp,
    /// What was known when the clock last jumped, in case that was a mistake which is put right.
    before_jump: Option<Checkpoint>,
    pub problem: Option<Problem>,
}

/// What was learned before, ready for a planner.
#[derive(Default)]
pub(crate) struct Learned {
    demand: Points,
    capacity: Option<Checkpoint>,
}

impl Learned {
    pub fn train(&self, planner: &mut Planner) {
        planner.backfill(&self.demand);
        self.capacity.iter().for_each(|memory| planner.restore_capacity(memory));
    }
}

impl Checkpointer {
    pub fn new(spec: &Checked, store: Option<Box<dyn Store>>, seal: (String, Keys), now: Timestamp) -> Self {
        let demand = match (&spec.gates, spec.queries.as_ref().and_then(|queries| queries.demand.as_ref())) {
            (Some(gates), _) => gates.unit.name().to_owned(),
            (None, Some(query)) => query.split_whitespace().collect(),
            (None, None) => "cpu".to_owned(),
        };
        let target = match spec.settings.objective {
            Objective::Latency(latency) => format!("{} s", latency.as_secs_f64()),
            Objective::Load(load) => load.to_string(),
        };
        let step = spec.settings.step;
        Self {
            store,
            seal,
            demand,
            target,
            step,
            has_read: false,
            // At random, so that services do not all save at once.
            next_save: now + step * fastrand::u32(1..=SAVE_EVERY_STEPS),
            missing_since: Some(now - step * BACKFILL_STEPS),
            next_backfill: now,
            // So that the steps around the start are backfilled too.
            last_demand: now - 2 * step,
            before_jump: None,
            problem: None,
        }
    }

    /// What is stored, with `given` history and any from `sources` wherever that is silent.
    pub async fn gather(&mut self, given: Points, sources: Option<&Sources>, now: Timestamp) -> Learned {
        let mut learned = self.load(now).await;
        if let Some(&(last, _)) = learned.demand.last() {
            self.missing_since = self.missing_since.max(Some(last));
        }
        let fetched = match sources {
            Some(sources) => self.fetch(sources, now).await,
            None => Vec::new(),
        };
        let step = self.step.as_secs() as i64;
        // The step that is under way is this run's to measure, unless the last run already has.
        let past = given.into_iter().chain(fetched).filter(|&(time, _)| time < now - self.step);
        let all = past.chain(learned.demand);
        let by_step: BTreeMap<i64, _> =
            all.map(|point| (point.0.as_second().div_euclid(step), point)).collect();
        learned.demand = by_step.into_values().collect();
        learned
    }

    /// What still holds of `memory` now that the wall clock has been set.
    pub fn follow_jump(&mut self, memory: Checkpoint, now: Timestamp) -> Learned {
        (self.next_save, self.next_backfill, self.last_demand) =
            (now + self.step * SAVE_EVERY_STEPS, now, now);
        self.missing_since = self.missing_since.map(|_| now - self.step * BACKFILL_STEPS);
        let earlier = self.before_jump.replace(memory.clone());
        let all = memory.demand().chain(earlier.iter().flat_map(Checkpoint::demand));
        let past: BTreeMap<_, _> = all.filter(|&(time, _)| time <= now).collect();
        Learned { demand: past.into_iter().collect(), capacity: Some(memory) }
    }

    /// Call it after each poll, saying whether that found the demand.
    pub async fn supervise(
        &mut self,
        planner: &mut Planner,
        sources: &Sources,
        now: Timestamp,
        has_demand: bool,
    ) {
        if has_demand {
            let last = std::mem::replace(&mut self.last_demand, now);
            if now > last + self.step {
                self.missing_since.get_or_insert(last);
                self.next_backfill = now + 2 * self.step;
            } else if now >= self.next_backfill {
                planner.backfill(&self.fetch(sources, now).await);
            }
        }
        if now >= self.next_save {
            self.next_save = now + self.step * SAVE_EVERY_STEPS;
            self.save(planner, now).await;
        }
    }

    pub async fn save(&mut self, planner: &mut Planner, now: Timestamp) {
        if !self.store.as_ref().is_some_and(|store| store.may_write()) {
            // Whoever writes meanwhile may be a newer version.
            self.has_read = false;
            return;
        }
        if !self.has_read {
            self.load(now).await.train(planner);
        }
        let Some(store) = self.store.as_ref().filter(|_| self.has_read) else { return };
        let state = State::new(self.demand.clone(), self.target.clone(), planner.checkpoint());
        let written = async { store.write(self.seal.1.seal(&self.seal.0, state.pack()?)?).await }.await;
        let failure = written.with_context(|| format!("cannot write {}", store.place())).err();
        self.problem = failure.map(|error| Condition::Saving.fails("WriteFailed", error));
    }

    async fn load(&mut self, now: Timestamp) -> Learned {
        let Some(store) = &self.store else { return Learned::default() };
        let open = |bytes| State::unpack(&self.seal.1.open(&self.seal.0, bytes)?);
        let state = store.read().await.and_then(|bytes| bytes.map(open).transpose());
        self.has_read = state.is_ok();
        self.problem = state.as_ref().err().map(|error| {
            let message = format!("cannot read {}: {error:#}. It is kept, and nothing is saved until it is readable or moved away", store.place());
            Condition::Saving.fails("StateUnreadable", message)
        });
        match state {
            Ok(Some(state)) if state.demand == self.demand => Learned {
                demand: state.memory.demand().filter(|&(time, _)| time <= now).collect(),
                capacity: (state.target == self.target).then_some(state.memory),
            },
            Ok(Some(state)) => {
                info!(
                    was = state.demand,
                    "demand is measured another way, so what was learned no longer holds"
                );
                Learned::default()
            }
            _ => Learned::default(),
        }
    }

    async fn fetch(&mut self, sources: &Sources, now: Timestamp) -> Points {
        let Some(since) = self.missing_since else { return Vec::new() };
        match sources.history(since..=now - self.step).await {
            Ok(points) => {
                self.missing_since = None;
                points
            }
            Err(error) => {
                warn!("cannot backfill history: {error:#}");
                self.next_backfill = now + self.step * SAVE_EVERY_STEPS;
                Vec::new()
            }
        }
    }
}
