//! Gives the pure gate a clock, wakers and metrics.

use std::sync::Arc;
use std::time::Duration;

use alse_shed::{
    Admission, Basis, Decision, Kind, Outcome, Priority, Refusal, Request, Settings, Status, Tenant, Waiter,
};
use prometheus::Registry;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::demand::Demand;
use crate::metrics::Metrics;
use crate::{Slot, ticker};

#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival<'a> {
    pub priority: Priority,
    /// Empty if the request names no tenant.
    pub tenant_id: &'a [u8],
    pub kind: Kind,
    /// How long the client says that it will wait.
    pub timeout: Option<Duration>,
    pub request_id: &'a [u8],
    pub is_marked_retry: bool,
    pub tokens: u32,
}

/// Clones share one gate. It ticks until the last clone and the last [`Slot`] are gone.
#[derive(Clone)]
pub struct Gate(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub core: alse_shed::Gate<Wakeup>,
    pub metrics: Metrics,
    origin: Instant,
    tenant_seed: u64,
    run: u32,
}

impl Shared {
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}

impl Gate {
    /// Must be called on a tokio runtime. Fails if `registry` already has a gate's metrics.
    pub fn start(settings: Settings, registry: &Registry) -> prometheus::Result<Self> {
        let shared = Arc::new(Shared {
            metrics: Metrics::register(registry, settings.target.latency)?,
            core: alse_shed::Gate::new(settings),
            origin: Instant::now(),
            tenant_seed: fastrand::u64(..),
            run: fastrand::u32(..),
        });
        tokio::spawn(ticker::run(Arc::downgrade(&shared), shared.core.settings().tick()));
        Ok(Self(shared))
    }

    /// Waits, briefly, for a slot. Dropping the future gives up the place in the queue.
    pub async fn admit(&self, arrival: Arrival<'_>) -> Result<Slot, Refusal> {
        let Self(shared) = self;
        let Arrival { priority, kind, timeout, .. } = arrival;
        let (now, tenant) = (shared.now(), self.tenant(arrival.tenant_id));
        let mut queued = None;
        let admission = shared.core.admit(now, Request { priority, tenant, kind, timeout }, || {
            let (sender, receiver) = oneshot::channel();
            queued = Some(Queued { shared, receiver });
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
        let permit = decision.inspect_err(|&refusal| self.count_refusal(arrival, refusal))?;
        if permit.basis != Basis::HealthCheck {
            shared.metrics.count_admission(&arrival, tenant, &permit);
        }
        Ok(Slot::new(self.clone(), permit, kind))
    }

    /// Counts a refusal, which need not be the gate's own.
    pub fn count_refusal(&self, arrival: Arrival<'_>, refusal: Refusal) {
        self.0.metrics.count_refusal(&arrival, self.tenant(arrival.tenant_id), refusal);
    }

    /// Also brings the gauges up to date, so call it before a scrape.
    pub fn status(&self) -> Status {
        let status = self.0.core.status();
        self.0.metrics.show(&status);
        status
    }

    /// The host fills in what it knows of replicas.
    pub fn demand(&self) -> Demand {
        let status = self.0.core.status();
        Demand {
            run: self.0.run,
            seconds: self.now().as_secs_f64(),
            quantile: status.percentile.quantile(),
            target_seconds: status.target_seconds,
            streams: status.streams,
            ..self.0.metrics.demand()
        }
    }

    pub fn target(&self) -> Duration {
        self.0.core.settings().target.latency
    }

    /// The time since the gate started.
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    fn tenant(&self, id: &[u8]) -> Tenant {
        if id.is_empty() { Tenant::default() } else { Tenant::from_id(id, self.0.tenant_seed) }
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
    receiver: oneshot::Receiver<Decision>,
}

impl Drop for Queued<'_> {
    /// A permit may have been sent just as the request left.
    fn drop(&mut self) {
        self.receiver.close();
        if let Ok(Ok(permit)) = self.receiver.try_recv() {
            self.shared.core.complete(self.shared.now(), permit, Outcome::Ignore);
        }
    }
}
