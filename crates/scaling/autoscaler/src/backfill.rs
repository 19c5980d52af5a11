//! Fetches the past demand that a planner has not seen: weeks of it at the start, and then any gap. It runs beside the
//! polls, so a slow source holds up no decision.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use alse_dashboard::status::{Condition, Problem};
use alse_net::promql::{Answer, Prometheus, only};
use alse_scale::Sample;
use anyhow::bail;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tracing::info;

use crate::learner::{Learner, Points, learn_demand};

const MAX_STEPS: u32 = 28 * 24 * 60;
/// The wait after a failure, which doubles with each.
const MIN_RETRY_STEPS: u32 = 10;
const MAX_RETRY_STEPS: u32 = 160;
const OVERDUE_STEPS: u32 = 10;
/// Where both have demand, Prometheus's is kept, unless it takes longer than this.
const HEAD_START: Duration = Duration::from_secs(10);
/// From one source at once. Weeks of history take megabytes here, and much more in Prometheus.
const MAX_READS: usize = 4;

pub(crate) type ReadHistory = Box<dyn FnOnce() -> Points + Send>;

/// By source, so that one that hangs holds up only the services that use it.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Weak<Semaphore>>>);

pub(crate) struct Backfill {
    query: Option<(Prometheus, String)>,
    turns: Arc<Turns>,
    step: Duration,
    gap: Mutex<Gap>,
    polled: Notify,
    problem: Mutex<Option<Problem>>,
}

struct Gap {
    /// The start of a stretch that Prometheus may know of and the planner does not, and when to ask.
    since: Option<Timestamp>,
    due: Timestamp,
    last_demand: Timestamp,
}

impl Turns {
    fn of(&self, source: &str) -> Arc<Semaphore> {
        let mut sources = self.0.lock();
        sources.retain(|_, turns| turns.strong_count() > 0);
        let turns =
            sources.get(source).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(MAX_READS).into());
        sources.insert(source.to_owned(), Arc::downgrade(&turns));
        turns
    }
}

impl Backfill {
    pub fn new(query: Option<(Prometheus, String)>, turns: Arc<Turns>, step: Duration) -> Self {
        let now = Timestamp::now();
        // So that the steps around the start are backfilled too.
        let gap = Gap { since: None, due: now, last_demand: now - 2 * step }.into();
        Self { query, turns, step, gap, polled: Notify::new(), problem: Mutex::default() }
    }

    pub fn problem(&self) -> Option<Problem> {
        self.problem.lock().clone()
    }

    /// Call it with each poll's sample. While those have no demand, history is not asked for either.
    pub fn note(&self, sample: &Sample) {
        if sample.offered.is_none() {
            return;
        }
        let (mut gap, now) = (self.gap.lock(), sample.time);
        if !sample.is_partial {
            let last = std::mem::replace(&mut gap.last_demand, now);
            if now > last + self.step {
                gap.since.get_or_insert(last);
                gap.due = now + 2 * self.step;
            }
        }
        self.polled.notify_one();
    }

    pub fn follow_jump(&self, now: Timestamp) {
        let mut gap = self.gap.lock();
        *gap = Gap { since: gap.since.map(|_| Timestamp::MIN), due: now, last_demand: now };
    }

    /// `stored` is the time of the last demand in the checkpoint. It never returns.
    pub async fn run(&self, learner: &Learner, stored: Option<Timestamp>, file: Option<ReadHistory>) {
        let mut retry_steps = MIN_RETRY_STEPS;
        {
            let mut first = pin!(self.fill(learner, stored.unwrap_or(Timestamp::MIN), &mut retry_steps));
            if timeout(HEAD_START, &mut first).await.is_ok() {
                self.read_file(learner, file).await;
            } else {
                tokio::join!(first, self.read_file(learner, file));
            }
        }
        loop {
            self.polled.notified().await;
            let since = {
                let Gap { since, due, .. } = &mut *self.gap.lock();
                since.take_if(|_| Timestamp::now() >= *due)
            };
            if let Some(since) = since {
                self.fill(learner, since, &mut retry_steps).await;
            }
        }
    }

    async fn fill(&self, learner: &Learner, since: Timestamp, retry_steps: &mut u32) {
        let fails =
            |why| Condition::Measuring.fails("BackfillFailed", format!("cannot backfill history: {why}"));
        let mut fetching = Box::pin(self.fetch(learner, since));
        let outcome = match timeout(self.step * OVERDUE_STEPS, &mut fetching).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.problem
                    .lock()
                    .get_or_insert_with(|| fails(format!("it has not come in {OVERDUE_STEPS} steps")));
                fetching.await
            }
        };
        *self.problem.lock() = outcome.as_ref().err().map(|error| fails(format!("{error:#}")));
        if outcome.is_ok() {
            *retry_steps = MIN_RETRY_STEPS;
            return;
        }
        let mut gap = self.gap.lock();
        (gap.since, gap.due) = (Some(since), Timestamp::now() + self.step * *retry_steps);
        *retry_steps = (2 * *retry_steps).min(MAX_RETRY_STEPS);
    }

    async fn fetch(&self, learner: &Learner, since: Timestamp) -> anyhow::Result<()> {
        let Some((prometheus, query)) = &self.query else { return Ok(()) };
        let _turn = self.turns.of(prometheus.url().as_str()).acquire_owned().await?;
        let now = Timestamp::now();
        let span = since.max(now - self.step * MAX_STEPS)..=now - self.step;
        let Answer { value, partial } = prometheus.range(query, span, self.step.as_secs() as i64).await?;
        if let Some(series) = only(value)? {
            self.learn(learner, "Prometheus", move || series.points()).await?;
        }
        match partial {
            Some(why) => bail!("an answer is partial, so it is not learned: {why}"),
            None => Ok(()),
        }
    }

    async fn read_file(&self, learner: &Learner, file: Option<ReadHistory>) {
        let Some(read) = file else { return };
        let _turn = self.turns.of("files").acquire_owned().await;
        // Not on a training thread, since a disk may hang. The reader logs its own errors, and learning has none.
        let points = alse_telemetry::tasks::blocking(read).await.unwrap_or_default();
        let _ = self.learn(learner, "history.file", move || Ok(points)).await;
    }

    async fn learn(
        &self,
        learner: &Learner,
        source: &'static str,
        points: impl FnOnce() -> anyhow::Result<Points> + Send + 'static,
    ) -> anyhow::Result<()> {
        let step = self.step;
        let learning = learner.in_background(move |scaler| {
            // The step that is under way is the polls' to measure.
            let (mut points, end) = (points()?, Timestamp::now() - step);
            alse_scale::drop_spikes(&mut points);
            anyhow::Ok(learn_demand(
                &mut scaler.blocking_lock(),
                points.into_iter().filter(|&(time, _)| time < end),
            ))
        });
        if let steps @ 1.. = learning.await? {
            info!(source, steps, "history was backfilled");
        }
        Ok(())
    }
}
