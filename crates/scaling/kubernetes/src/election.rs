//! Leader election on a Lease.
//!
//! A leader acts only within 10 s of starting its last renewal, and a write takes under 4 s. Others wait 15 s,
//! by their own clocks, from when they saw the Lease change. So two never act at once.
//!
//! A process that only observes never holds the Lease. While nobody does, observers choose one of themselves to write
//! statuses and state, by an annotation. To a process that acts the Lease is then free, and it takes it at once.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::health::Health;
use crate::{Cluster, in_time};

const NAME: &str = "alse-scaler";
/// How its health is known.
pub(crate) const LEASES: &str = "leases";
const OBSERVER: &str = "alse.dev/observer";
const LEASE: Duration = Duration::from_secs(15);
const MANDATE: Duration = Duration::from_secs(10);
const TRY_EVERY: Duration = Duration::from_secs(2);
/// Longer than the Lease, so that a process that acts comes first.
const OBSERVER_WAIT: Duration = Duration::from_secs(20);

/// From when this process began to lead until its mandate ends.
#[derive(Clone, Default)]
pub(crate) struct Leadership(Arc<Mutex<Option<Range<Instant>>>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|term| Instant::now() < term.end)
    }

    /// Whether an observer that this process displaced may still be writing.
    pub fn is_new(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|term| term.start.elapsed() < LEASE)
    }

    fn set(&self, end: Option<Instant>) {
        let (mut term, now) = (self.0.lock(), Instant::now());
        let start = term.as_ref().filter(|term| now < term.end).map_or(now, |term| term.start);
        *term = end.map(|end| start..end);
    }
}

pub(crate) struct Election {
    leases: Api<Lease>,
    identity: String,
    observes: bool,
    leadership: Leadership,
    health: Arc<Health>,
    /// The last record seen, and since when.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(cluster: &Cluster) -> Self {
        let Cluster { client, identity, observes, leadership, health, .. } = cluster.clone();
        Self { leases: Api::default_namespaced(client), identity, observes, leadership, health, seen: None }
    }

    /// Gives the Lease up when stopped, so that the next leader need not wait.
    pub async fn run(mut self, is_leader: IntGauge, stop: CancellationToken) {
        loop {
            let started = Instant::now();
            let outcome =
                in_time(self.try_to_lead()).await.with_context(|| format!("cannot use the Lease {NAME}"));
            if let Some(leads) = self.health.note(LEASES, outcome) {
                self.leadership.set(leads.then(|| started + MANDATE));
            }
            let leads = self.leadership.is_held() && !self.observes;
            if is_leader.get() != i64::from(leads) {
                is_leader.set(leads.into());
                info!(identity = self.identity, "{}", if leads { "leading" } else { "no longer leading" });
            }
            let expiry =
                self.seen.as_ref().map(|&(_, since)| since + LEASE).filter(|&expiry| expiry > started);
            // With jitter, so that two processes whose writes collide do not collide again.
            let retry = started + TRY_EVERY.mul_f64(1.0 - fastrand::f64() / 10.0);
            if stop
                .run_until_cancelled(sleep_until(expiry.into_iter().fold(retry, Instant::min)))
                .await
                .is_none()
            {
                break;
            }
        }
        if self.leadership.0.lock().take().is_some() && !self.observes {
            // If this fails, the Lease runs out by itself.
            if let Err(error) = in_time(self.release()).await {
                warn!(%error, "cannot release the Lease, so the next leader waits for it to expire");
            }
        }
    }

    async fn try_to_lead(&mut self) -> kube::Result<bool> {
        let existing = self.leases.get_opt(NAME).await?;
        let (exists, mut lease) = (existing.is_some(), existing.unwrap_or_default());
        let (record, observer) =
            (lease.spec.take().unwrap_or_default(), lease.annotations_mut().remove(OBSERVER));
        let holder = record.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let is_mine = holder.or(observer.as_deref()) == Some(&self.identity);
        // A Lease that has vanished may have a holder who does not know it yet.
        let was_taken = if exists { holder.is_some() || self.observes } else { self.seen.is_some() };
        let since = self
            .seen
            .as_ref()
            .filter(|(seen, _)| *seen == record)
            .map_or_else(Instant::now, |&(_, since)| since);
        self.seen = Some((record.clone(), since));
        if was_taken && !is_mine && since.elapsed() < if self.observes { OBSERVER_WAIT } else { LEASE } {
            return Ok(false);
        }

        let now = Some(MicroTime(Timestamp::now()));
        lease.spec = Some(if self.observes {
            lease.annotations_mut().insert(OBSERVER.to_owned(), self.identity.clone());
            LeaseSpec { holder_identity: None, renew_time: now, ..record }
        } else {
            LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(LEASE.as_secs() as i32),
                acquire_time: if is_mine { record.acquire_time } else { now.clone() },
                lease_transitions: Some(
                    record.lease_transitions.map_or(0, |count| count + i32::from(!is_mine)),
                ),
                renew_time: now,
                ..LeaseSpec::default()
            }
        });
        lease.metadata.name = Some(NAME.to_owned());
        let written = if exists {
            self.leases.replace(NAME, &PostParams::default(), &lease).await
        } else {
            self.leases.create(&PostParams::default(), &lease).await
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
