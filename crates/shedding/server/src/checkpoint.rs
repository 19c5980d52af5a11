//! Keeps a gate's limit and integrals, so that it resumes from them after a restart.

use std::time::Duration;

use alse_gate::Gate;
use alse_shed::Checkpoint;
use alse_store::{Format, StateStore};
use alse_telemetry::dependency::Dependency;
use anyhow::anyhow;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::info;

pub(crate) const DEFAULT_MAX_AGE: Duration = Duration::from_mins(2);
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Requests wait for this, so a store that is slower is not waited for.
const RESTORE_WITHIN: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct State {
    time: Timestamp,
    gates: Vec<Option<Checkpoint>>,
}

impl Format for State {
    const VERSION: u64 = 1;
}

pub(crate) struct Checkpointer {
    pub gate: Gate,
    pub state_store: StateStore,
    pub max_age: Duration,
}

impl Checkpointer {
    pub async fn restore(&mut self, store: &Dependency) {
        let loaded = tokio::time::timeout(RESTORE_WITHIN, self.state_store.load::<State>()).await;
        let loaded = loaded.unwrap_or_else(|_| {
            Err(anyhow!("no answer from {} in 250 ms, so the gate starts afresh", self.state_store))
        });
        let Some(state) = store.note(loaded).flatten() else { return };
        let age = Timestamp::now().duration_since(state.time).unsigned_abs();
        if age <= self.max_age && self.gate.resume(&state.gates) {
            info!(limit = self.gate.status().limit, age_seconds = age.as_secs(), "resumed");
        } else {
            info!(
                age_seconds = age.as_secs(),
                "the stored state is stale or for other settings, and is ignored"
            );
        }
    }

    pub async fn save_periodically(mut self, store: &Dependency) {
        let mut has_written = false;
        loop {
            let gates = self.gate.checkpoint();
            // A gate that has seen no request yet must not wipe out what an earlier one learned.
            if gates.iter().any(Option::is_some) {
                has_written = true;
                store.note(self.state_store.save(&State { time: Timestamp::now(), gates }).await);
            } else if !has_written {
                store.note(self.state_store.load::<State>().await);
            }
            tokio::time::sleep(SAVE_EVERY).await;
        }
    }
}
