//! Leader election on a Lease.
//!
//! A leader acts only within 10 s of starting its last renewal, and a write takes under 4 s. Others wait 15 s,
//! by their own clocks, from when they saw the Lease change. So two never act at once.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ObjectMeta, PostParams};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::in_time;

const NAME: &str = "alse-scaler";
const LEASE: Duration = Duration::from_secs(15);
const MANDATE: Duration = Duration::from_secs(10);
const TRY_EVERY: Duration = Duration::from_secs(2);

/// When this process's mandate ends.
#[derive(Clone, Default)]
pub(crate) struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }
}

pub(crate) struct Election {
    leases: Api<Lease>,
    identity: String,
    leadership: Leadership,
    /// The last record seen, and since when.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(client: kube::Client, identity: String, leadership: Leadership) -> Self {
        Self { leases: Api::default_namespaced(client), identity, leadership, seen: None }
    }

    /// Gives the Lease up when stopped, so that the next leader need not wait.
    pub async fn run(mut self, is_leader: IntGauge, stop: CancellationToken) {
        let mut was_failing = false;
        loop {
            let started = Instant::now();
            let outcome = in_time(self.try_to_lead()).await;
            match &outcome {
                Ok(leads) => *self.leadership.0.lock() = leads.then(|| started + MANDATE),
                Err(error) if !was_failing => warn!("cannot reach the Lease {NAME}: {error:#}"),
                Err(_) => {}
            }
            was_failing = outcome.is_err();
            let leads = self.leadership.is_held();
            if is_leader.get() != i64::from(leads) {
                is_leader.set(leads.into());
                info!(identity = self.identity, "{}", if leads { "leading" } else { "no longer leading" });
            }
            let expiry =
                self.seen.as_ref().map(|&(_, since)| since + LEASE).filter(|&expiry| expiry > started);
            let next = expiry.into_iter().fold(started + TRY_EVERY, Instant::min);
            if stop.run_until_cancelled(sleep_until(next)).await.is_none() {
                break;
            }
        }
        if self.leadership.0.lock().take().is_some() {
            // If this fails, the Lease runs out by itself.
            if let Err(error) = in_time(self.release()).await {
                warn!(%error, "cannot release the Lease, so the next leader waits for it to expire");
            }
        }
    }

    async fn try_to_lead(&mut self) -> kube::Result<bool> {
        let existing = self.leases.get_opt(NAME).await?;
        let record = existing.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = record.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let is_mine = holder == Some(&self.identity);
        // A Lease that has vanished may have a holder who does not know it yet.
        let was_taken = holder.is_some() || (existing.is_none() && self.seen.is_some());
        let since = self
            .seen
            .as_ref()
            .filter(|(seen, _)| *seen == record)
            .map_or_else(Instant::now, |&(_, since)| since);
        self.seen = Some((record.clone(), since));
        if was_taken && !is_mine && since.elapsed() < LEASE {
            return Ok(false);
        }

        let now = Some(MicroTime(Timestamp::now()));
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            acquire_time: if is_mine { record.acquire_time } else { now.clone() },
            lease_transitions: Some(record.lease_transitions.map_or(0, |count| count + i32::from(!is_mine))),
            renew_time: now,
            ..LeaseSpec::default()
        });
        let written = match existing {
            Some(lease) => self.leases.replace(NAME, &PostParams::default(), &Lease { spec, ..lease }).await,
            None => {
                let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
                self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }

    async fn release(&self) -> kube::Result<()> {
        let mut lease = self.leases.get(NAME).await?;
        if lease
            .spec
            .get_or_insert_default()
            .holder_identity
            .take_if(|holder| *holder == self.identity)
            .is_some()
        {
            self.leases.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
