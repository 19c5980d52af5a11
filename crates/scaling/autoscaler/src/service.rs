//! One service's loop: look, measure, decide, act, and say so.

use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use alse_dashboard::status::{Change, Condition, Problem, ServiceStatus, StatusRegistry};
use alse_forecast::Plugin;
use alse_net::security::Keys;
use alse_scale::{Decision, Sample, Scaler, Settings};
use alse_telemetry::clock::Reading;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span};

use crate::allocator_client::AllocatorClient;
use crate::checkpointer::{Checkpointer, Learned, Points};
use crate::fleet::{Fleet, Hook, HookFleet, ReplicaCounts};
use crate::publish;
use crate::source::{LocalGate, Sources};
use crate::spec::{Checked, Unit};
use crate::store::Store;

const LOOK_AHEAD: Duration = Duration::from_hours(24);
/// A planner rides out a smaller jump of the clock.
const JUMP_SECONDS: f64 = 60.0;

/// What all the services of a process share.
#[derive(Clone)]
pub struct Context {
    pub statuses: StatusRegistry,
    pub observe: bool,
    client: reqwest::Client,
    keys: Keys,
    /// Networks that all services share.
    plugins: Vec<Plugin>,
    /// Taking in weeks of history needs a core and megabytes, so only a few services do it at once.
    starts: Arc<Semaphore>,
}

impl Context {
    pub fn new(observe: bool, keys: Keys, plugins: Vec<Plugin>) -> anyhow::Result<Self> {
        let starts = Arc::new(Semaphore::new(available_parallelism()?.get()));
        Ok(Self {
            statuses: StatusRegistry::default(),
            observe,
            keys,
            plugins,
            client: alse_net::client::client()?,
            starts,
        })
    }

    pub fn hook(&self, hook: Hook, service: &str) -> Box<dyn Fleet> {
        Box::new(HookFleet::new(hook, service, self.client.clone()))
    }
}

pub struct Service {
    pub name: String,
    pub spec: Checked,
    /// With none, the wanted size is only published.
    pub fleet: Option<Box<dyn Fleet>>,
    pub local_gate: Option<LocalGate>,
    pub store: Option<Box<dyn Store>>,
    /// Reads past demand from a file. It is called when the service's turn to start has come.
    pub history: Option<Box<dyn FnOnce() -> Points + Send>>,
}

struct Running {
    scaler: Scaler,
    sources: Sources,
    fleet: Option<Box<dyn Fleet>>,
    checkpointer: Checkpointer,
    allocator: Option<AllocatorClient>,
    status: Arc<Mutex<ServiceStatus>>,
    observe: bool,
    was_hands_off: bool,
}

impl Service {
    pub fn run(self, context: Context, stop: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (name, span) = (self.name.clone(), info_span!("service", service = self.name));
            let running = async {
                if let Some(running) = stop.run_until_cancelled(self.start(&context)).await {
                    running.run(&context.starts, &stop).await;
                }
            };
            running.instrument(span).await;
            context.statuses.remove(&name);
        })
    }

    async fn start(self, context: &Context) -> Running {
        let Self { name, spec, fleet, local_gate, store, history } = self;
        let (status, sources) =
            (context.statuses.add(&name), Sources::new(&spec, local_gate, &context.client));
        let observe = spec.observe || context.observe;
        status.lock().is_observed = observe;
        status.lock().target_seconds = spec.settings.objective.latency().map(|latency| latency.as_secs_f64());
        // Asked before taking a turn, so that a Prometheus that hangs holds nobody else up.
        let has_history = sources.has_history().await;
        let _turn = context.starts.acquire().await;

        let now = Timestamp::now();
        let mut checkpointer = Checkpointer::new(&spec, store, (name, context.keys.clone()), now);
        let counts_requests = spec.gates.as_ref().is_some_and(|gates| matches!(gates.unit, Unit::Requests));
        let allocator = spec
            .allocator
            .map(|options| AllocatorClient::new(options, context.client.clone(), counts_requests));
        let given = match history {
            Some(read) => off_thread(read).await,
            None => Vec::new(),
        };
        let learned = checkpointer.gather(given, has_history.then_some(&sources), now).await;
        let scaler = trained(Settings { plugins: context.plugins.clone(), ..spec.settings }, learned).await;
        Running { scaler, sources, fleet, checkpointer, allocator, status, observe, was_hands_off: false }
    }
}

async fn trained(settings: Settings, learned: Learned) -> Scaler {
    off_thread(move || {
        let mut scaler = Scaler::new(settings);
        learned.train(&mut scaler.planner);
        scaler
    })
    .await
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

impl Running {
    async fn run(mut self, starts: &Semaphore, stop: &CancellationToken) {
        let interval = self.sources.interval().as_millis() as i64;
        // Services poll at different moments, and each at the same moment of every step.
        let phase = fastrand::i64(0..interval);
        let mut clocks = Reading::now();
        let mut time = clocks.wall;
        while stop.run_until_cancelled(Box::pin(self.poll(time))).await.is_some() {
            let now = Timestamp::now().as_millisecond();
            let due = ((now - phase) / interval + 1) * interval + phase;
            let wanted = async {
                match &self.fleet {
                    Some(fleet) => fleet.until_wanted().await,
                    None => std::future::pending().await,
                }
            };
            time = tokio::select! {
                () = stop.cancelled() => break,
                () = wanted => Timestamp::now(),
                () = tokio::time::sleep(Duration::from_millis((due - now) as u64)) => Timestamp::from_millisecond(due).unwrap_or(time),
            };
            if clocks.renew().abs() > JUMP_SECONDS {
                Box::pin(self.follow_jump(starts)).await;
                time = Timestamp::now();
            }
        }
        self.checkpointer.save(&mut self.scaler.planner, Timestamp::now()).await;
        if let Some(problem) = &self.checkpointer.problem {
            tracing::warn!("{}", problem.message);
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.stop().await;
        }
    }

    /// The planner's holds and windows are in wall time, so it starts again, as after a restart.
    async fn follow_jump(&mut self, starts: &Semaphore) {
        let _turn = starts.acquire().await;
        let learned = self.checkpointer.follow_jump(self.scaler.planner.checkpoint(), Timestamp::now());
        self.scaler = trained(self.scaler.settings().clone(), learned).await;
        info!("the planner goes on from the new time");
    }

    async fn poll(&mut self, time: Timestamp) {
        let counts = match &mut self.fleet {
            Some(fleet) => fleet.observe().await,
            None => ReplicaCounts::default(),
        };
        let mut measurement = self.sources.measure(time, counts.ready).await;
        let sample = &mut measurement.sample;
        (sample.quota, sample.grant) =
            (counts.quota, self.allocator.as_ref().and_then(AllocatorClient::replicas));
        sample.starting =
            counts.ordered.zip(sample.ready).map(|(ordered, ready)| ordered.saturating_sub(ready));
        let sample = *sample;

        let size = counts.ordered.or(sample.ready);
        let must_follow =
            std::mem::replace(&mut self.was_hands_off, counts.is_hands_off) || counts.is_hands_off;
        if let Some(size) = size.filter(|_| must_follow && !self.observe) {
            self.scaler.follow(size);
        }
        let decision = self.scaler.poll(&sample);
        let failure = match decision.zip(size).filter(|_| !counts.is_hands_off) {
            Some((decision, size)) => self.act(time, size, decision).await,
            None => None,
        };

        if let Some((allocator, decision)) = self.allocator.as_mut().zip(decision) {
            allocator.report(&self.scaler.planner, &sample, decision).await;
        }

        let problems = [
            measurement.failure.take().map(|error| Condition::Measuring.fails("SourceFailed", error)),
            failure.or(counts.problem).or_else(|| {
                self.observe.then(|| {
                    Condition::Acting.fails("Observing", "`observe` is set, so the size is not changed")
                })
            }),
            decision.and_then(|decision| {
                Some(Condition::WithinLimits.fails(decision.reason.limit()?, decision.reason))
            }),
            self.shortfall_ahead(&sample),
            self.checkpointer.problem.clone(),
            self.allocator.as_ref().and_then(|allocator| allocator.problem.clone()),
        ];
        {
            let (status, planner) = (&mut self.status.lock(), &self.scaler.planner);
            publish::measurement(status, measurement, planner.expected_peak());
            decision.into_iter().for_each(|decision| publish::decision(status, decision, planner));
            publish::problems(status, problems.into_iter().flatten().collect());
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.report(&self.status).await;
        }
        self.checkpointer
            .supervise(&mut self.scaler.planner, &self.sources, time, sample.offered.is_some())
            .await;
    }

    async fn act(&mut self, time: Timestamp, size: u32, decision: Decision) -> Option<Problem> {
        let fleet = self.fleet.as_mut().filter(|_| !self.observe);
        let from = if fleet.is_some() { size } else { self.status.lock().wanted.unwrap_or(size) };
        if decision.replicas == from {
            return None;
        }
        let change = Change { time, from, to: decision.replicas, reason: decision.reason.to_string() };
        let verb = match fleet {
            Some(fleet) => match fleet.resize(&change).await {
                Ok(true) => "scaled",
                Ok(false) => return None,
                Err(error) => return Some(Condition::Acting.fails("ResizeFailed", error)),
            },
            None => "wanted",
        };
        info!(from, to = change.to, reason = change.reason, "{verb}");
        self.status.lock().add_decision(change);
        None
    }

    fn shortfall_ahead(&self, sample: &Sample) -> Option<Problem> {
        let quota = sample.quota?;
        let (time, need) = self
            .scaler
            .planner
            .need_within(LOOK_AHEAD)
            .filter(|&(_, need)| need.min(self.scaler.settings().max) > quota)?;
        let time = time.to_zoned(self.scaler.settings().calendar.zone().clone());
        let message = format!(
            "about {need} replicas will be needed at {}, and the quota has room for {quota}",
            time.strftime("%a %H:%M %Z")
        );
        Some(Condition::ForecastFits.fails("QuotaTooSmall", message))
    }
}
