//! Gives the pure gates a clock, wakers, a policy and metrics.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use alse_shed::governor::{Allowance, Traffic};
use alse_shed::{
    Admission, Decision, Lineage, Lineages, Memory, Outcome, Pipeline, Reason, Refusal, Request, Status,
    Tenant, Terms, Totals, Waiter,
};
use arc_swap::{ArcSwap, ArcSwapOption};
use http::Method;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::warn;

use crate::demand::Demand;
use crate::endpoint::endpoint_of;
use crate::gauges::Gauges;
use crate::metrics::Metrics;
use crate::shadow::Shadow;
use crate::steering::Helm;
use crate::{Arrival, Contracts, Policy, Score, Slot, reply, ticker};

/// In seconds.
const CAP_LOGGED_EVERY: u64 = 10;

/// Clones share one gate. It ticks until the last clone and the last [`Slot`] are gone.
#[derive(Clone)]
pub struct Gate(pub(crate) Arc<Shared>);

pub(crate) type Core = alse_shed::Gate<Wakeup>;

/// Is told of each decision, and how long that took.
pub type Witness = Box<dyn Fn(&Arrival, Result<&Slot, &Refusal>, Duration) + Send + Sync>;

pub(crate) struct Shared {
    pub pipeline: Pipeline<Wakeup>,
    pub metrics: Metrics,
    pub policy: ArcSwap<Policy>,
    contracts: Contracts,
    witness: OnceLock<Witness>,
    shadow: ArcSwapOption<Shadow>,
    gauges: Gauges,
    lineages: Mutex<Lineages>,
    origin: Instant,
    hasher: RandomState,
    tenant_seed: u64,
    run: u32,
    cap_logged_in: AtomicU64,
}

impl Shared {
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    /// The core knows an endpoint only by its hash, so one of its refused requests has to name it.
    fn log_capped(&self, now: Duration, arrival: &Arrival) {
        let period = now.as_secs() / CAP_LOGGED_EVERY + 1;
        if self.cap_logged_in.swap(period, Relaxed) != period {
            let method = arrival.method.map(Method::as_str);
            warn!(
                method,
                path = arrival.path,
                "the endpoint of this request is capped: its stuck calls held up the others"
            );
        }
    }
}

impl Gate {
    /// Must be called on a tokio runtime. Fails if `registry` already has a gate's metrics.
    pub fn start(policy: Policy, registry: &Registry) -> prometheus::Result<Self> {
        let shared = Arc::new(Shared {
            pipeline: Pipeline::new(&policy.gates()),
            metrics: Metrics::register(registry, policy.settings.target.latency)?,
            policy: ArcSwap::from_pointee(policy),
            gauges: Gauges::register(registry)?,
            contracts: Contracts::default(),
            witness: OnceLock::new(),
            shadow: ArcSwapOption::empty(),
            lineages: Mutex::default(),
            origin: Instant::now(),
            hasher: RandomState::new(),
            tenant_seed: fastrand::u64(..),
            run: fastrand::u32(..),
            cap_logged_in: AtomicU64::new(0),
        });
        tokio::spawn(ticker::run(Arc::downgrade(&shared), Helm::new(registry)?));
        Ok(Self(shared))
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.0.policy.load_full()
    }

    /// Requests that are open go on undisturbed. `policy` must have the same number of phases.
    pub fn set_policy(&self, policy: Policy) {
        assert_eq!(policy.gates().len(), self.0.pipeline.gates.len(), "phases cannot come or go");
        self.0
            .pipeline
            .gates
            .iter()
            .zip(policy.gates())
            .for_each(|(core, settings)| core.reconfigure(settings));
        self.0.metrics.latencies.set_target(policy.settings.target.latency);
        self.0.policy.store(policy.into());
    }

    /// Waits, briefly, for a slot. Dropping the future gives up the place in the queue.
    pub async fn admit(&self, arrival: &Arrival<'_>) -> Result<Slot, Refusal> {
        let now = self.now();
        let mut decision = self.decide(now, arrival).await;
        if let Some(shadow) = self.0.shadow.load_full().filter(|_| !arrival.kind.bypasses()) {
            Box::pin(shadow.follow(arrival, &mut decision)).await;
        }
        if let Some(witness) = self.0.witness.get().filter(|_| !arrival.kind.bypasses()) {
            witness(arrival, decision.as_ref(), self.now() - now);
        }
        decision
    }

    pub fn set_shadow(&self, policy: Option<Policy>) {
        self.0.shadow.store(policy.map(|policy| Shadow::new(policy).into()));
    }

    pub fn score(&self) -> Score {
        Score {
            shadow_refused: self.0.shadow.load().as_deref().map(Shadow::refused),
            ..self.0.metrics.score()
        }
    }

    /// Requests so far that each tenant would have been served, given the capacity.
    pub fn wanted_by_tenant(&self) -> BTreeMap<String, u64> {
        self.0.metrics.wanted_by_tenant()
    }

    /// Of the gate for requests that are in no phase, and then of each phase.
    pub fn memory(&self) -> Vec<Option<Memory>> {
        self.0.pipeline.gates.iter().map(Core::memory).collect()
    }

    /// Whether any of it holds under the present policy.
    pub fn resume(&self, memory: &[Option<Memory>]) -> bool {
        let gates =
            self.0.pipeline.gates.iter().zip(memory).filter(|_| memory.len() == self.0.pipeline.gates.len());
        gates.filter(|(core, memory)| memory.is_some_and(|memory| core.resume(&memory))).count() > 0
    }

    pub fn is_lineage_open_to(&self, lineage_id: &[u8], tenant_id: &[u8]) -> bool {
        self.lineage(lineage_id).is_open_to(self.tenant(&Arrival { tenant_id, ..Arrival::default() }))
    }

    /// Only the first counts.
    pub fn set_witness(&self, witness: Witness) {
        let _ = self.0.witness.set(witness);
    }

    pub(crate) async fn decide(&self, now: Duration, arrival: &Arrival<'_>) -> Result<Slot, Refusal> {
        let (shared, tenant) = (&self.0, self.tenant(arrival));
        if arrival.is_blocked {
            return Err(self.refuse_as(arrival, tenant, Reason::Blocked.into()));
        }
        let Arrival { priority, kind, timeout, tokens, is_unwatched, class, .. } = *arrival;
        let contracted = shared.contracts.tighten(now, arrival.tenant_id, arrival.terms);
        let terms = contracted.as_ref().or(arrival.terms);
        let route = arrival.route.map(|route| &route.terms);
        let mut request = Request {
            class,
            priority,
            tenant,
            endpoint: endpoint_of(arrival.method, arrival.path, arrival.is_grpc),
            kind,
            may_stay_quiet: arrival.may_stay_quiet(),
            timeout,
            tokens,
            is_unwatched,
            terms,
            route,
            ..Request::default()
        };
        let (mut phase, mut lineage) = (arrival.phase.unwrap_or(0), None);
        if let Some(key) = self.key(arrival.lineage_id) {
            let so_far =
                Some(shared.lineages.lock().get(now, key)).filter(|so_far| so_far.is_open_to(tenant));
            lineage = so_far.map(|_| key);
            let so_far = so_far.unwrap_or_default();
            request.progress = so_far.progress(shared.policy.load().costly_tokens);
            phase = arrival.phase.unwrap_or(so_far.phase.max(1).min(shared.pipeline.gates.len() - 1));
        }
        // A tenant's target is for a whole request, and a phase has its own.
        let in_phase = terms.filter(|_| phase > 0).map(|terms| Terms { target: None, ..*terms });
        request.terms = in_phase.as_ref().or(terms);

        let (core, mut queued) = (&shared.pipeline.gates[phase], None);
        let admission = core.admit(now, request, || {
            let (sender, receiver) = oneshot::channel();
            queued = Some(Queued { shared, core, receiver });
            Wakeup(sender)
        });
        shared.metrics.decision_latency.observe((shared.now() - now).as_secs_f64());
        let decision = match (admission, &mut queued) {
            (Admission::Decided(decision), _) => decision,
            (Admission::Queued, Some(queued)) => {
                (&mut queued.receiver).await.expect("the gate answers every waiter")
            }
            (Admission::Queued, None) => unreachable!("the gate queues only a waiter"),
        };
        if decision.as_ref().is_err_and(|refusal| refusal.reason == Reason::EndpointCap) {
            shared.log_capped(now, arrival);
        }
        let mut permit = decision.map_err(|refusal| self.refuse_as(arrival, tenant, refusal))?;

        let stage = if kind.bypasses() { 0 } else { core.stage(priority, &mut permit) };
        if !kind.bypasses() {
            shared.metrics.count_admission(arrival, tenant, &permit, stage);
            lineage.inspect(|&key| shared.lineages.lock().admit(now, key, tenant, phase, tokens));
        }
        Ok(Slot::new(self.clone(), permit, kind, phase, stage, lineage))
    }

    /// Counts a refusal that is not the gate's own, and returns it as the client should see it.
    pub fn refuse(&self, arrival: &Arrival, refusal: Refusal) -> Refusal {
        self.refuse_as(arrival, self.tenant(arrival), refusal)
    }

    /// A secret hash of an id, unless that is empty.
    pub fn key(&self, id: &[u8]) -> Option<u64> {
        (!id.is_empty()).then(|| self.0.hasher.hash_one(id))
    }

    pub fn lineage(&self, id: &[u8]) -> Lineage {
        self.key(id).map(|key| self.0.lineages.lock().get(self.now(), key)).unwrap_or_default()
    }

    /// It has reached `phase`, or 0 if that is unknown, having spent `tokens` in all.
    pub fn advance_lineage(&self, key: u64, phase: usize, tokens: u32) {
        self.0.lineages.lock().advance(self.now(), key, phase, tokens);
    }

    pub fn end_lineage(&self, key: u64) {
        self.0.lineages.lock().end(key);
    }

    /// Of the gate for requests that are in no phase, and then of each phase by name. It also brings the
    /// gauges up to date, so call it before a scrape.
    pub fn statuses(&self) -> (Status, Vec<(String, Status)>) {
        let (policy, gates) = (self.policy(), &self.0.pipeline.gates);
        let phases =
            policy.phases.iter().zip(&gates[1..]).map(|((name, _), core)| (name.clone(), core.status()));
        let (status, phases) = (gates[0].status(), phases.collect::<Vec<_>>());
        self.0.gauges.show(&status, &phases);
        (status, phases)
    }

    pub fn status(&self) -> Status {
        self.0.pipeline.gates[0].status()
    }

    /// Sheds `ratio` for the next two seconds, for a calibration.
    pub fn probe(&self, ratio: f64) -> Totals {
        self.0.pipeline.gates[0].probe(self.now(), ratio)
    }

    pub fn take_traffic(&self) -> Traffic {
        self.0.pipeline.gates[0].take_traffic()
    }

    /// It lapses unless it is renewed `within`.
    pub fn allow(&self, allowance: Option<Allowance>, within: Duration) {
        self.0.pipeline.gates[0].allow(allowance, self.now() + within);
    }

    pub fn contracts(&self) -> &Contracts {
        &self.0.contracts
    }

    /// The host fills in what it knows of replicas.
    pub fn demand(&self) -> Demand {
        let status = self.status();
        Demand {
            run: self.0.run,
            seconds: self.now().as_secs_f64(),
            quantile: status.percentile.quantile(),
            target_seconds: status.target_seconds,
            streams: status.streams,
            ..self.0.metrics.demand()
        }
    }

    /// The time since the gate started.
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    fn refuse_as(&self, arrival: &Arrival, tenant: Tenant, refusal: Refusal) -> Refusal {
        self.0.metrics.count_refusal(arrival, tenant, refusal);
        reply::jittered(refusal)
    }

    fn tenant(&self, arrival: &Arrival) -> Tenant {
        match arrival.tenant_id {
            [] => Tenant::default(),
            id if arrival.is_named => Tenant::from_id(id, self.0.tenant_seed).with_own_share(),
            id => Tenant::from_id(id, self.0.tenant_seed),
        }
    }
}

pub(crate) struct Wakeup(oneshot::Sender<Decision>);

impl Waiter for Wakeup {
    fn wake(self, decision: Decision) -> Result<(), Decision> {
        self.0.send(decision)
    }
}

struct Queued<'a> {
    shared: &'a Shared,
    core: &'a Core,
    receiver: oneshot::Receiver<Decision>,
}

impl Drop for Queued<'_> {
    /// A permit may have been sent just as the request left.
    fn drop(&mut self) {
        if self.receiver.is_terminated() {
            return;
        }
        self.shared.metrics.abandoned.inc();
        self.receiver.close();
        if let Ok(Ok(permit)) = self.receiver.try_recv() {
            self.core.complete(self.shared.now(), permit, Outcome::Ignore);
        }
    }
}
