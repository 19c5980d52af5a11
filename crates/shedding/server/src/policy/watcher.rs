//! Follows the policy in etcd, and keeps a copy for a start without it.

use std::sync::Arc;
use std::time::Duration;

use alse_rollout::{DesiredState, Follower, PolicyStore, Reading};
use alse_store::StateStore;
use alse_telemetry::dependency::Dependency;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::manager::PolicyManager;

/// A watch on a frozen etcd stays silent, so it is also read this often.
const READ_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct PolicyWatcher {
    pub store: PolicyStore,
    pub etcd: Dependency,
    pub cache: Dependency,
    pub manager: Arc<PolicyManager>,
    /// That of the gate's heartbeat, and when it was granted.
    pub lease: Mutex<Option<(i64, Instant)>>,
}

impl PolicyWatcher {
    /// Starts from the last good desired state, for as long as etcd has no other.
    pub async fn restore(&self, cache: &mut StateStore) -> DesiredState {
        let desired: DesiredState = self.cache.note(cache.load().await).flatten().unwrap_or_default();
        self.manager.set_desired(desired.clone());
        desired
    }

    pub async fn follow(&self, mut known: DesiredState, mut cache: StateStore) {
        let (mut follower, mut good) = (Follower::new(known.clone()), known.clone());
        let (mut is_saved, mut was_away) = (true, false);
        loop {
            let reading = self.etcd.note_use("read", follower.read(&self.store).await);
            let Some(Reading { desired, revision, found_loss, problem }) = reading else {
                was_away = true;
                sleep(RETRY_AFTER).await;
                continue;
            };
            if found_loss {
                warn!(
                    "etcd has lost data, so the gate writes back the overrides and the baseline that it has"
                );
            }
            self.etcd.note_use("records", problem.map_or(Ok(()), Err));
            if desired != known {
                (known, is_saved) = (desired.clone(), false);
                good = match self.manager.set_desired(desired.clone()) {
                    true => desired,
                    false => DesiredState { overrides: desired.overrides, epoch: desired.epoch, ..good },
                };
            }
            // The heartbeat may be gone, and commands count gates by it.
            if std::mem::take(&mut was_away) || found_loss {
                *self.lease.lock() = None;
                self.manager.changed.notify_one();
            }
            is_saved = is_saved || self.cache.note(cache.save(&good).await).is_some();
            // A failed watch is not reported, since the read that follows at once does its work or reports why not.
            if let Ok(Err(_)) = timeout(READ_EVERY, self.store.until_changed(revision)).await {
                sleep(RETRY_AFTER).await;
            }
        }
    }
}
