//! Keeps a gate's limit and integrals, so that it resumes from them after a restart.

use std::time::Duration;

use alse_layer::Gate;
use alse_ops::health::Dependency;
use alse_shed::Memory;
use alse_store::{Format, Place};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::info;

pub(crate) const USUAL_MAX_AGE: Duration = Duration::from_mins(2);
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Requests wait for this, so a store that is slower is not waited for.
const RECALL_WITHIN: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct State {
    time: Timestamp,
    gates: Vec<Option<Memory>>,
}

impl Format for State {
    const VERSION: u64 = 1;
}

pub(crate) struct Keeper {
    pub gate: Gate,
    pub place: Place,
    pub max_age: Duration,
}

impl Keeper {
    pub async fn recall(&mut self, store: &Dependency) {
        let Ok(loaded) = tokio::time::timeout(RECALL_WITHIN, self.place.load::<State>()).await else {
            return;
        };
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

    pub async fn keep(mut self, store: &Dependency) {
        let mut has_written = false;
        loop {
            let gates = self.gate.memory();
            // A gate that has seen no request yet must not wipe out what an earlier one learned.
            if gates.iter().any(Option::is_some) {
                has_written = true;
                store.note(self.place.save(&State { time: Timestamp::now(), gates }).await);
            } else if !has_written {
                store.note(self.place.load::<State>().await);
            }
            tokio::time::sleep(SAVE_EVERY).await;
        }
    }
}
