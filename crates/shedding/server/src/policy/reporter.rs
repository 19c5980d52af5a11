//! Sends a gate's heartbeats to etcd, and ends a canary that is worse.

use std::time::Duration;

use alse_rollout::Canary;
use alse_rollout::canary::Comparison;
use alse_rollout::heartbeat::{Heartbeat, Recorder, WINDOW};
use anyhow::{Context, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::manager::PolicyStatus;
use super::watcher::PolicyWatcher;

const HEARTBEAT_TTL: Duration = Duration::from_secs(30);
/// A burst of changes costs each gate only a few writes.
const MIN_PAUSE: Duration = Duration::from_millis(50);
/// About this many of a canary's gates judge it at each window, however many there are.
const EVALUATORS: usize = 2;
/// Longer than an election in etcd.
const SUSPEND_CANARY_AFTER: Duration = Duration::from_secs(10);
const LEAVE_WITHIN: Duration = Duration::from_secs(1);

/// One gate's judging of one canary.
struct Evaluation {
    canary: Canary,
    chosen_gates: usize,
    has_failed: bool,
    /// It is kept until the rollback is stored.
    worse: Option<String>,
}

impl PolicyWatcher {
    pub async fn report(&self) {
        let (gate, mut due) = (&self.manager.parts.gate, Instant::now());
        let mut recorder = Recorder::new(due.into_std(), gate.score());
        let (mut told, mut evaluation, mut down_since) = (None, None, None);
        loop {
            let PolicyStatus { mut heartbeat, chosen_for, reference_target } = self.manager.policy_status();
            let now = Instant::now();
            recorder.record(now.into_std(), gate.score(), heartbeat.trial, reference_target);
            (heartbeat.windows, heartbeat.served_before) = (recorder.windows(), recorder.served_before());
            self.etcd.note_use("heartbeat", self.announce(heartbeat, &mut told).await);

            if now >= due {
                due = now + WINDOW;
                // A shadow harms nobody, and stays to be looked at.
                let canary = chosen_for.filter(|canary| !canary.is_shadow);
                self.etcd.note_use("canary", self.evaluate(canary, &mut evaluation).await);
            }
            down_since = self.etcd.error().map(|_| down_since.unwrap_or(now));
            self.manager
                .suspend_canary(down_since.is_some_and(|since| since.elapsed() >= SUSPEND_CANARY_AFTER));

            sleep(MIN_PAUSE).await;
            // News and the end of the window both lead to the next heartbeat.
            let _ = timeout_at(due, self.manager.changed.notified()).await;
        }
    }

    /// Takes the heartbeat away, so that commands do not wait for a gate that has stopped.
    pub async fn leave(&self) {
        let Some((lease, _)) = self.lease.lock().take() else { return };
        let revoked = timeout(LEAVE_WITHIN, self.store.revoke(lease)).await;
        self.etcd.note_use("heartbeat", revoked.unwrap_or_else(|_| Err(anyhow!("no answer in 1 s"))));
    }

    /// Writes only if there is news, or if the last heartbeat is half-way to its end.
    async fn announce(&self, heartbeat: Heartbeat, told: &mut Option<Heartbeat>) -> anyhow::Result<()> {
        let fresh = self.lease.lock().filter(|(_, since)| since.elapsed() < HEARTBEAT_TTL / 2);
        if fresh.is_some() && told.as_ref() == Some(&heartbeat) {
            return Ok(());
        }
        *told = None;
        let lease = match fresh {
            Some((lease, _)) => lease,
            None => {
                let lease = self.store.lease(HEARTBEAT_TTL).await?;
                *self.lease.lock() = Some((lease, Instant::now()));
                lease
            }
        };
        // The lease may be why it fails.
        self.store.announce(&heartbeat, lease).await.inspect_err(|_| *self.lease.lock() = None)?;
        *told = Some(heartbeat);
        Ok(())
    }

    async fn evaluate(&self, canary: Option<Canary>, last: &mut Option<Evaluation>) -> anyhow::Result<()> {
        last.take_if(|last| Some(last.canary) != canary);
        let Some(canary) = canary else { return Ok(()) };
        let own = last.get_or_insert(Evaluation { canary, chosen_gates: 1, has_failed: false, worse: None });
        if own.worse.is_none() && (own.has_failed || fastrand::usize(..own.chosen_gates) < EVALUATORS) {
            let gates = self.store.gates().await;
            own.has_failed = gates.is_err();
            let comparison = Comparison::of(canary, &gates?);
            (own.chosen_gates, own.worse) = (comparison.gates[1].max(1), comparison.worse);
        }
        let Some(why) = &own.worse else { return Ok(()) };
        let aborted = self.store.abort(canary, format!("the gate {}", self.manager.name), why).await;
        aborted.with_context(|| format!("cannot roll back the canary {}, although {why}", canary.number))
    }
}
