//! Follows the policy in etcd, sends heartbeats there, and ends a canary that is worse.

use std::sync::Arc;
use std::time::Duration;

use alse_rollout::canary::{Comparison, Heartbeat, WINDOW};
use alse_rollout::{DesiredState, PolicyStore};
use alse_store::StateStore;
use alse_telemetry::dependency::Dependency;
use tokio::time::{Instant, sleep, timeout};

use super::manager::{PolicyManager, PolicyStatus};

/// A watch on a frozen etcd stays silent, so it is also read this often.
const READ_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const HEARTBEAT_TTL: Duration = Duration::from_secs(30);
/// About this many of a canary's gates judge it at each window, however many there are.
const EVALUATORS: usize = 2;

pub(crate) struct PolicyWatcher {
    pub store: PolicyStore,
    pub etcd: Dependency,
    pub cache: Dependency,
    pub manager: Arc<PolicyManager>,
}

impl PolicyWatcher {
    /// Starts from the last good desired state, for as long as etcd has no other.
    pub async fn restore(&self, cache: &mut StateStore) -> DesiredState {
        let desired: DesiredState = self.cache.note(cache.load().await).flatten().unwrap_or_default();
        self.manager.set_desired(desired.clone());
        desired
    }

    pub async fn follow(&self, mut known: DesiredState, mut cache: StateStore) {
        let mut unsaved = None;
        loop {
            let Some((desired, revision)) = self.etcd.note(self.store.desired_state(&known).await) else {
                sleep(RETRY_AFTER).await;
                continue;
            };
            if desired != known && self.manager.set_desired(desired.clone()) {
                unsaved = Some(desired.clone());
            }
            if let Some(good) = &unsaved
                && self.cache.note(cache.save(good).await).is_some()
            {
                unsaved = None;
            }
            known = desired;
            if let Ok(Err(_)) = timeout(READ_EVERY, self.store.until_changed(revision)).await {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// A failure here shows in [`follow`](Self::follow) too, which reports it.
    pub async fn report(&self) {
        let (gate, mut lease) = (&self.manager.parts.gate, None::<(i64, Instant)>);
        let (mut heartbeat, mut told, mut before) =
            (Heartbeat { name: self.manager.name.clone(), ..Heartbeat::default() }, None, gate.score());
        let mut chosen_gates = 1;
        loop {
            let (PolicyStatus { bundle, rejected, canary, reference_target: target }, score) =
                (self.manager.policy_status(), gate.score());
            let trial = canary.map(|(canary, _)| canary.number);
            if trial.is_some() && heartbeat.trial == trial {
                heartbeat.add_window([&before, &score], target.latency, target.percentile.quantile());
            } else {
                heartbeat.windows.clear();
            }
            before = score;
            heartbeat = Heartbeat {
                bundle,
                rejected,
                trial,
                is_chosen: canary.is_some_and(|(_, is_chosen)| is_chosen),
                ..heartbeat
            };

            if lease.is_none_or(|(_, since)| since.elapsed() > HEARTBEAT_TTL / 2) {
                (lease, told) =
                    (self.store.lease(HEARTBEAT_TTL).await.ok().map(|id| (id, Instant::now())), None);
            }
            if let Some((id, _)) = lease.filter(|_| told.as_ref() != Some(&heartbeat)) {
                told = self.store.announce(&heartbeat, id).await.ok().map(|()| heartbeat.clone());
            }
            if let Some((canary, true)) = canary
                && fastrand::usize(..chosen_gates) < EVALUATORS
                && let Ok(gates) = self.store.gates().await
            {
                let comparison = Comparison::of(canary, &gates);
                chosen_gates = comparison.gates[1].max(1);
                // A shadow harms nobody, and stays to be looked at.
                if let Some(why) = comparison.worse.filter(|_| !canary.is_shadow) {
                    let _ = self.store.abort(canary, format!("the gate {}", heartbeat.name), &why).await;
                }
            }
            sleep(WINDOW).await;
        }
    }
}
