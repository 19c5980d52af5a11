//! Finds out from the gates' heartbeats which of them have applied a change that etcd has stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::heartbeat::{Heartbeat, OwnSettings, digest};
use crate::{Baseline, Bundle, Override, PolicyStore, Rollout};

/// A gate whose watch has failed silently still reads etcd every 5 s.
const WAIT: Duration = Duration::from_secs(6);
/// Gates need a moment to report to an etcd that has just come back.
const WAIT_FOR_ANY_GATE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// A change that etcd has stored.
pub enum Change {
    Rollout {
        rollout: Rollout,
        /// The heartbeats from before it.
        before: Vec<Heartbeat>,
        /// See [`Validators::settings`](crate::api::Validators::settings).
        settings: fn(&str) -> anyhow::Result<Vec<String>>,
    },
    Baseline(Baseline),
    Imposed(Override),
    Lifted(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confirmation {
    /// How many gates the change is for, and how many of them have applied it.
    pub gates: usize,
    pub applied: usize,
    /// The names of the others. An `unknown` one is of a release whose heartbeat does not tell.
    pub pending: Vec<String>,
    pub unknown: Vec<String>,
    /// Each with its reason.
    pub rejected: BTreeMap<String, String>,
    /// Why the count ended early.
    pub error: Option<String>,
    pub replaced: Vec<Replaced>,
}

/// Settings of their own files that some gates lose to a bundle.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replaced {
    pub gates: Vec<String>,
    /// None if they do not report their settings.
    pub settings: Option<OwnSettings>,
}

enum Progress {
    Applied,
    Pending,
    Unknown,
    Rejected(String),
    Unaffected,
}

impl Confirmation {
    /// Whether a gate has rejected the change, or none has applied it although one should have.
    pub fn is_failure(&self) -> bool {
        let is_missed = self.gates > self.unknown.len() || self.error.is_some();
        !self.rejected.is_empty() || (self.applied == 0 && is_missed)
    }

    /// For a caller who may not see the gates' names.
    pub fn counts_only(self) -> Self {
        Self { gates: self.gates, applied: self.applied, error: self.error, ..Self::default() }
    }
}

/// Groups the gates that run their own files by their settings, as `kept` filters them.
pub fn own_settings<'a>(
    gates: impl IntoIterator<Item = &'a Heartbeat>,
    kept: impl Fn(&String) -> bool,
) -> Vec<Replaced> {
    let mut groups: Vec<Replaced> = Vec::new();
    for gate in gates.into_iter().filter(|gate| gate.bundle == 0) {
        let mut settings = gate.observed.as_ref().and_then(|observed| observed.own_settings.clone());
        settings.iter_mut().for_each(|settings| settings.lines.retain(&kept));
        match groups.iter_mut().find(|group| group.settings == settings) {
            Some(group) => group.gates.push(gate.name.clone()),
            None => groups.push(Replaced { gates: vec![gate.name.clone()], settings }),
        }
    }
    groups
}

impl Change {
    /// Waits until no gate is pending, or for some seconds.
    pub async fn confirm(&self, store: &PolicyStore) -> Confirmation {
        let mut count = Confirmation::default();
        let outcome = timeout(2 * WAIT, self.wait(store, &mut count)).await;
        count.error = match outcome {
            Ok(outcome) => outcome.err().map(|error| format!("{error:#}")),
            Err(_) => Some("etcd is too slow to answer".to_owned()),
        };
        count
    }

    async fn wait(&self, store: &PolicyStore, count: &mut Confirmation) -> anyhow::Result<()> {
        let mut rollout_digest = String::new();
        if let Self::Rollout { rollout, before, settings } = self {
            let bundles = store.bundles_of(rollout).await?;
            rollout_digest = digest(&(rollout, &bundles));
            for Bundle { number, text, .. } in &bundles {
                // The gates that cannot read this bundle reject it, and lose nothing.
                let Ok(lines) = settings(text).map(BTreeSet::from_iter) else { continue };
                let gates = before.iter().filter(|gate| rollout.bundle_for(&gate.name) == *number);
                count.replaced.extend(own_settings(gates, |line| !lines.contains(line)));
            }
            count.replaced.retain(|group| group.settings != Some(OwnSettings::default()));
        }
        // A gate stays counted even if a later change, or the end of an override, has overtaken this one.
        let (began, mut pause, mut applied) = (Instant::now(), FIRST_PAUSE, BTreeSet::new());
        loop {
            // An override holds even where the rollout cannot be read, and the gates report that error.
            let (gates, present) =
                (store.gates().await?, store.rollout().await.ok().map(|(present, _)| present));
            let is_lost = present.as_ref().is_some_and(|rollout| rollout.is_lost(&gates));
            *count =
                Confirmation { replaced: std::mem::take(&mut count.replaced), ..Confirmation::default() };
            for gate in &gates {
                let name = gate.name.clone();
                match self.progress(gate, &rollout_digest, is_lost) {
                    _ if applied.contains(&name) => {}
                    Progress::Applied => _ = applied.insert(name),
                    Progress::Pending => count.pending.push(name),
                    Progress::Unknown => count.unknown.push(name),
                    Progress::Rejected(why) => _ = count.rejected.insert(name, why),
                    Progress::Unaffected => {}
                }
            }
            count.applied = applied.len();
            count.gates = count.applied + count.pending.len() + count.unknown.len() + count.rejected.len();
            let is_early = gates.is_empty() && began.elapsed() < WAIT_FOR_ANY_GATE;
            if (count.pending.is_empty() && !is_early) || began.elapsed() > WAIT {
                return Ok(());
            }
            if let (Self::Rollout { rollout, .. }, Some(present), false) = (self, &present, gates.is_empty())
            {
                ensure!(present == rollout, "another change has followed it: {}", present.note);
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn progress(&self, gate: &Heartbeat, rollout_digest: &str, is_lost: bool) -> Progress {
        let applied_if = |holds| if holds { Progress::Applied } else { Progress::Pending };
        let unless_rejected = |holds| gate.rejected.clone().map_or(applied_if(holds), Progress::Rejected);
        match (self, &gate.observed) {
            (Self::Rollout { rollout, .. }, _) if rollout.canary.is_some_and(|own| !own.includes(&gate.name)) => {
                Progress::Unaffected
            }
            _ if gate.unreadable.is_some() => Progress::Unknown,
            (Self::Rollout { .. }, Some(observed)) if observed.rollout != rollout_digest => Progress::Pending,
            (Self::Rollout { rollout, .. }, Some(_)) => unless_rejected(gate.bundle == rollout.bundle_for(&gate.name)),
            // The push did not know its bundle's number, which may be that of another, lost bundle.
            (Self::Rollout { before, .. }, None) if before.iter().all(|other| other.name != gate.name) => {
                Progress::Unknown
            }
            // Its rejection may be of an earlier bundle, so it only stays pending.
            (Self::Rollout { rollout, .. }, None) => applied_if(
                (gate.bundle, gate.trial) == (rollout.bundle_for(&gate.name), rollout.canary.map(|own| own.number))
                    && gate.rejected.is_none(),
            ),
            (_, None) if is_lost && gate.bundle > 0 => Progress::Rejected(
                "etcd has lost the policy, and a gate of this release takes no change until that is pushed again".into(),
            ),
            (_, None) => Progress::Unknown,
            (Self::Baseline(_), Some(observed)) if observed.has_own_baseline => Progress::Unaffected,
            (Self::Baseline(baseline), Some(observed)) if observed.baseline == Some(digest(baseline)) => {
                unless_rejected(true)
            }
            (Self::Baseline(_), Some(_)) => Progress::Pending,
            (Self::Imposed(wanted), Some(observed)) => {
                applied_if(observed.overrides.get(&wanted.rule.id()) == Some(&digest(wanted)))
            }
            (Self::Lifted(id), Some(observed)) => applied_if(!observed.overrides.contains_key(id)),
        }
    }
}
