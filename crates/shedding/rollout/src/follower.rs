//! Reads a group's desired state for one gate, and keeps what etcd has lost or cannot give.
//!
//! Overrides and the baseline are written back, since commands and new gates must find them. The live bundle is not,
//! since the first gate to notice may have an old one. It stays in force on each gate until the next push.

use anyhow::{Context, anyhow};
use jiff::Timestamp;

use crate::store::Control;
use crate::{DesiredState, PolicyStore, Rollout};

pub struct Follower {
    known: DesiredState,
    /// Of etcd and of its rollout, at the last read.
    revision: i64,
    rollout_revision: i64,
    /// Whether etcd has lost data that is not written back yet.
    needs_repair: bool,
}

pub struct Reading {
    pub desired: DesiredState,
    /// To watch from.
    pub revision: i64,
    /// Whether this read is the first to find that etcd has lost data.
    pub found_loss: bool,
    /// Why a part of `desired` is the gate's last copy, and not etcd's.
    pub problem: Option<anyhow::Error>,
}

impl Follower {
    pub fn new(known: DesiredState) -> Self {
        Self { known, revision: 0, rollout_revision: 0, needs_repair: false }
    }

    pub async fn read(&mut self, store: &PolicyStore) -> anyhow::Result<Reading> {
        let (mut control, mut problem) = (store.control().await?, None);
        let found_loss = !self.needs_repair && self.shows_loss(&control);
        if found_loss {
            (self.needs_repair, self.rollout_revision) = (true, 0);
        }
        if self.needs_repair || control.epoch.is_none() {
            problem = self.repair(store, &control).await.err();
            if problem.is_none() {
                control = store.control().await?;
                self.needs_repair = false;
            }
        }

        let mut desired = self.known.clone();
        let rollout = self.read_rollout(store, &control, &mut desired).await;
        let others = self.read_others(&control, &mut desired);
        (self.known, self.revision) = (desired.clone(), control.revision);
        let problem = problem.or(rollout.and(others).err());
        Ok(Reading { desired, revision: control.revision, found_loss, problem })
    }

    fn shows_loss(&self, control: &Control) -> bool {
        // Reads are linearizable, so only a backup or an empty cluster has an earlier revision.
        control.revision < self.revision
            || match (self.known.epoch, &control.epoch) {
                // One that cannot be read is reported with the other records.
                (Some(known), Some(entry)) => entry.decode().is_ok_and(|epoch| known != epoch),
                (Some(_), None) => true,
                // The cache of an earlier release has no epoch.
                (None, _) => self.revision == 0 && self.known.rollout.live > 0 && control.rollout.is_none(),
            }
    }

    async fn repair(&self, store: &PolicyStore, control: &Control) -> anyhow::Result<()> {
        if self.needs_repair {
            let failed = "cannot write back what etcd has lost";
            for lost in self.known.overrides.iter().filter(|each| each.until > Timestamp::now()) {
                store.restore_override(lost).await.context(failed)?;
            }
            if let Some(baseline) = &self.known.baseline {
                store.restore_baseline(baseline).await.context(failed)?;
            }
        }
        if control.epoch.is_none() { store.begin_epoch().await } else { Ok(()) }
    }

    /// On an error `desired` keeps its live bundle.
    async fn read_rollout(
        &mut self,
        store: &PolicyStore,
        control: &Control,
        desired: &mut DesiredState,
    ) -> anyhow::Result<()> {
        let Some(entry) = &control.rollout else {
            let live = desired.rollout.live;
            // A canary that etcd does not know of could never be rolled back.
            desired.rollout.canary = None;
            desired.bundles.retain(|bundle| bundle.number == live);
            if live > 0 {
                return Err(anyhow!("etcd has lost the group's policy: push it again"));
            }
            desired.rollout = Rollout::default();
            return Ok(());
        };
        let rollout: Rollout = entry.decode()?;
        // After a loss, the same numbers may stand for other bundles.
        if (entry.revision, &rollout) != (self.rollout_revision, &desired.rollout) {
            desired.bundles = store.bundles_of(&rollout).await?;
            (desired.rollout, self.rollout_revision) = (rollout, entry.revision);
        }
        Ok(())
    }

    /// A record that cannot be read keeps its last value, and the first such error is returned.
    fn read_others(&self, control: &Control, desired: &mut DesiredState) -> anyhow::Result<()> {
        let (known, mut outcome) = (&self.known, Ok(()));
        let mut note = |error| {
            if outcome.is_ok() {
                outcome = Err(error);
            }
        };
        desired.overrides.clear();
        for (id, entry) in &control.overrides {
            let last = || known.overrides.iter().find(|each| each.rule.id() == *id).cloned();
            desired.overrides.extend(entry.decode().map_err(&mut note).ok().or_else(last));
        }
        desired.baseline = control
            .baseline
            .as_ref()
            .and_then(|entry| entry.decode().map_err(&mut note).ok().or_else(|| known.baseline.clone()));
        if self.needs_repair {
            // The old epoch stays too, so that the gate tries again even after a restart.
            let is_lost = |id: String| control.overrides.iter().all(|(present, _)| *present != id);
            let lost = known
                .overrides
                .iter()
                .filter(|each| each.until > Timestamp::now() && is_lost(each.rule.id()));
            desired.overrides.extend(lost.cloned());
            desired.baseline = desired.baseline.take().or_else(|| known.baseline.clone());
        } else {
            desired.epoch = control
                .epoch
                .as_ref()
                .and_then(|entry| entry.decode().map_err(&mut note).ok().or(known.epoch));
        }
        outcome
    }
}
