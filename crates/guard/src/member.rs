//! A gate as one of a fleet: it follows etcd, says how it is doing there, and ends a canary that is worse.

use std::sync::Arc;
use std::time::Duration;

use alse_fleet::canary::{Comparison, Presence, WINDOW};
use alse_fleet::{Orders, Registry};
use alse_ops::health::Dependency;
use alse_store::Place;
use tokio::time::{Instant, sleep, timeout};

use crate::steward::{Standing, Steward};

/// A watch on a frozen etcd stays silent, so it is also read this often.
const READ_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const PRESENT_FOR: Duration = Duration::from_secs(30);
/// About this many of a canary's gates judge it at each window, however many there are.
const JUDGES: usize = 2;

pub(crate) struct Member {
    pub registry: Registry,
    pub etcd: Dependency,
    pub cache: Dependency,
    pub steward: Arc<Steward>,
}

impl Member {
    /// Starts from the last good orders, for as long as etcd has no others.
    pub async fn recall(&self, cache: &mut Place) -> Orders {
        let orders: Orders = self.cache.note(cache.load().await).flatten().unwrap_or_default();
        self.steward.obey(orders.clone());
        orders
    }

    pub async fn follow(&self, mut known: Orders, mut cache: Place) {
        let mut unsaved = None;
        loop {
            let Some((orders, revision)) = self.etcd.note(self.registry.orders(&known).await) else {
                sleep(RETRY_AFTER).await;
                continue;
            };
            if orders != known && self.steward.obey(orders.clone()) {
                unsaved = Some(orders.clone());
            }
            if let Some(good) = &unsaved
                && self.cache.note(cache.save(good).await).is_some()
            {
                unsaved = None;
            }
            known = orders;
            if let Ok(Err(_)) = timeout(READ_EVERY, self.registry.until_changed(revision)).await {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// A failure here shows in [`follow`](Self::follow) too, which reports it.
    pub async fn report(&self) {
        let (gate, mut lease) = (&self.steward.parts.gate, None::<(i64, Instant)>);
        let (mut presence, mut told, mut before) =
            (Presence { name: self.steward.name.clone(), ..Presence::default() }, None, gate.score());
        let mut chosen_gates = 1;
        loop {
            let (Standing { bundle, rejected, canary, yardstick: target }, score) =
                (self.steward.standing(), gate.score());
            let trial = canary.map(|(canary, _)| canary.number);
            if trial.is_some() && presence.trial == trial {
                presence.add_window([&before, &score], target.latency, target.percentile.quantile());
            } else {
                presence.windows.clear();
            }
            before = score;
            presence = Presence {
                bundle,
                rejected,
                trial,
                is_chosen: canary.is_some_and(|(_, is_chosen)| is_chosen),
                ..presence
            };

            if lease.is_none_or(|(_, since)| since.elapsed() > PRESENT_FOR / 2) {
                (lease, told) =
                    (self.registry.lease(PRESENT_FOR).await.ok().map(|id| (id, Instant::now())), None);
            }
            if let Some((id, _)) = lease.filter(|_| told.as_ref() != Some(&presence)) {
                told = self.registry.announce(&presence, id).await.ok().map(|()| presence.clone());
            }
            if let Some((canary, true)) = canary
                && fastrand::usize(..chosen_gates) < JUDGES
                && let Ok(gates) = self.registry.gates().await
            {
                let comparison = Comparison::of(canary, &gates);
                chosen_gates = comparison.gates[1].max(1);
                // A shadow harms nobody, and stays to be looked at.
                if let Some(why) = comparison.worse.filter(|_| !canary.is_shadow) {
                    let _ = self.registry.abort(canary, format!("the gate {}", presence.name), &why).await;
                }
            }
            sleep(WINDOW).await;
        }
    }
}
