//! The records of one group of gates in etcd. Every change of the rollout is conditional on the one that it was based on.

use std::time::Duration;

use alse_store::Format;
use alse_store::etcd::{Cluster, Entry, Etcd, Write};
use anyhow::{Context, ensure};
use jiff::Timestamp;

use crate::canary;
use crate::heartbeat::Heartbeat;
use crate::records::Epoch;
use crate::{Baseline, Bundle, Canary, MAX_OVERRIDES, Override, Rollout};

/// Gates watch this folder.
const CONTROL: &str = "control";
const ROLLOUT: &str = "control/rollout";
const BASELINE: &str = "control/baseline";
const EPOCH: &str = "control/epoch";
const OVERRIDES: &str = "control/overrides";
/// Marks the overrides that a gate has written back.
const RESTORED: &str = "restored";
const BUNDLES: &str = "bundles";
const GATES: &str = "gates";
const LISTED: usize = 50;
const REMEMBERED: usize = 100;
const CONFLICT: &str =
    "somebody else changed the policy just now, so nothing was stored: look, and try again";

pub struct PolicyStore(Etcd);

/// The records that gates act on. They are not decoded yet, so that a damaged one need not hide the others.
#[derive(Default)]
pub(crate) struct Control {
    pub rollout: Option<Entry>,
    pub baseline: Option<Entry>,
    pub epoch: Option<Entry>,
    /// Each with its id.
    pub overrides: Vec<(String, Entry)>,
    /// They are as of this.
    pub revision: i64,
}

/// A bundle before it has a number.
pub(crate) struct Push {
    pub bundle: Bundle,
    /// The share of gates, and whether it is a shadow.
    pub canary: Option<(f64, bool)>,
    /// The number of the newest bundle that its author knew of.
    pub after: Option<u32>,
}

impl PolicyStore {
    pub fn new(cluster: &Cluster) -> anyhow::Result<Self> {
        Etcd::new(cluster).map(Self)
    }

    pub(crate) async fn control(&self) -> anyhow::Result<Control> {
        let (entries, revision) = self.0.list(CONTROL, 0).await?;
        let mut control = Control { revision, ..Control::default() };
        for entry in entries {
            match entry.key.as_str() {
                ROLLOUT => control.rollout = Some(entry),
                BASELINE => control.baseline = Some(entry),
                EPOCH => control.epoch = Some(entry),
                // Any other key is of a later release.
                key => {
                    let id = name_under(OVERRIDES, key).map(str::to_owned);
                    control.overrides.extend(id.map(|id| (id, entry)));
                }
            }
        }
        Ok(control)
    }

    pub async fn until_changed(&self, revision: i64) -> anyhow::Result<()> {
        self.0.until_changed(CONTROL, revision).await
    }

    pub async fn lease(&self, time: Duration) -> anyhow::Result<i64> {
        self.0.lease(time).await
    }

    /// Removes the heartbeat that was announced with `lease`.
    pub async fn revoke(&self, lease: i64) -> anyhow::Result<()> {
        self.0.revoke(lease).await
    }

    pub async fn announce(&self, heartbeat: &Heartbeat, lease: i64) -> anyhow::Result<()> {
        self.put(format!("{GATES}/{}", heartbeat.name), heartbeat, lease).await
    }

    /// A heartbeat that cannot be read has only its name and the error, so that it stops no push or rollback.
    pub async fn gates(&self) -> anyhow::Result<Vec<Heartbeat>> {
        let decode = |entry: &Entry| {
            entry.decode().unwrap_or_else(|error| Heartbeat {
                name: name_under(GATES, &entry.key).unwrap_or_default().to_owned(),
                unreadable: Some(format!("{error:#}")),
                ..Heartbeat::default()
            })
        };
        Ok(self.0.list(GATES, 0).await?.0.iter().rev().map(decode).collect())
    }

    pub(crate) async fn bundle(&self, number: u32) -> anyhow::Result<Bundle> {
        self.0
            .get(&bundle_key(number))
            .await?
            .with_context(|| format!("there is no bundle {number}"))?
            .decode()
    }

    pub(crate) async fn bundles_of(&self, rollout: &Rollout) -> anyhow::Result<Vec<Bundle>> {
        let mut bundles = Vec::new();
        for number in rollout.numbers() {
            bundles.push(self.bundle(number).await?);
        }
        Ok(bundles)
    }

    /// The newest first, and then any older one that `rollout` names.
    pub(crate) async fn bundles(&self, rollout: &Rollout) -> anyhow::Result<Vec<Bundle>> {
        let (mut entries, _) = self.0.list(BUNDLES, LISTED).await?;
        for key in rollout.numbers().map(bundle_key) {
            if entries.iter().all(|entry| entry.key != key) {
                entries.extend(self.0.get(&key).await?);
            }
        }
        entries.iter().map(Entry::decode).collect()
    }

    /// With its revision, which is 0 if etcd has none.
    pub(crate) async fn rollout(&self) -> anyhow::Result<(Rollout, i64)> {
        let Some(entry) = self.0.get(ROLLOUT).await? else { return Ok(Default::default()) };
        Ok((entry.decode()?, entry.revision))
    }

    pub(crate) async fn push(
        &self,
        Push { mut bundle, canary, after }: Push,
        gates: &[Heartbeat],
    ) -> anyhow::Result<Rollout> {
        let (mut rollout, revision) = self.rollout().await?;
        let newest = self
            .0
            .list(BUNDLES, 1)
            .await?
            .0
            .first()
            .map(Entry::decode::<Bundle>)
            .transpose()?
            .map_or(0, |newest| newest.number);
        // After etcd has lost its data, gates run bundles that it does not have. Their numbers stay taken.
        let newest = gates.iter().map(|gate| gate.bundle.max(gate.trial.unwrap_or(0))).fold(newest, u32::max);
        let is_lost = rollout.is_lost(gates);
        ensure!(
            !is_lost || canary.is_none(),
            "etcd has lost the live bundle, so there is nothing to compare with: push that again first"
        );
        ensure!(
            after.is_none_or(|after| after == newest),
            "the newest bundle is {newest}: look at it, and push again"
        );
        ensure!(rollout.canary.is_none(), "a canary is running: promote it or roll it back first");
        bundle.number = newest.checked_add(1).context("there is no number left for a bundle")?;
        rollout.note = match canary {
            Some((share, is_shadow)) => {
                let (cut, count) = canary::cut(
                    gates.iter().map(|gate| gate.name.as_str()),
                    bundle.number,
                    share,
                    is_shadow,
                )?;
                rollout.canary = Some(Canary { number: bundle.number, cut, is_shadow });
                format!(
                    "bundle {} is a {} on {count} of {} gates",
                    bundle.number,
                    if is_shadow { "shadow" } else { "canary" },
                    gates.len()
                )
            }
            None => rollout.go_live(bundle.number),
        };
        if is_lost {
            // What was live before is gone, and it was not each gate's own file.
            rollout.earlier.clear();
        }
        let write = Write::Put(bundle_key(bundle.number), bundle.encode(), 0);
        self.change(Rollout { author: bundle.author, ..rollout }, revision, Some(write)).await
    }

    pub(crate) async fn promote(&self, author: String) -> anyhow::Result<Rollout> {
        let (mut rollout, revision) = self.rollout().await?;
        let canary = rollout.canary.context("there is no canary")?;
        rollout.note = rollout.go_live(canary.number);
        self.change(Rollout { author, ..rollout }, revision, None).await
    }

    /// With no number: ends the canary, or else goes back to the bundle that was live before.
    pub(crate) async fn roll_back(&self, to: Option<u32>, author: String) -> anyhow::Result<Rollout> {
        let (mut rollout, revision) = self.rollout().await?;
        rollout.note = match (to, rollout.canary.take()) {
            (Some(0), _) => rollout.go_live(0),
            (Some(number), _) => rollout.go_live(self.bundle(number).await?.number),
            (None, Some(canary)) => format!("the canary {} is rolled back", canary.number),
            (None, None) => {
                rollout.live = rollout.earlier.pop().context("nothing was live before")?;
                rollout.what_is_live()
            }
        };
        self.change(Rollout { author, ..rollout }, revision, None).await
    }

    /// Unless it is over already.
    pub async fn abort(&self, canary: Canary, author: String, why: &str) -> anyhow::Result<()> {
        let (rollout, revision) = self.rollout().await?;
        if rollout.canary != Some(canary) {
            return Ok(());
        }
        let note = format!("the canary {} is rolled back: {why}", canary.number);
        match self.change(Rollout { canary: None, author, note, ..rollout }, revision, None).await {
            // Several gates may reach the same verdict at once.
            Err(_) if self.rollout().await.is_ok_and(|(now, _)| now.canary != Some(canary)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub(crate) async fn set_baseline(&self, baseline: &Baseline) -> anyhow::Result<()> {
        self.put(BASELINE.to_owned(), baseline, 0).await
    }

    pub(crate) async fn overrides(&self) -> anyhow::Result<Vec<Override>> {
        self.0.list(OVERRIDES, 0).await?.0.iter().map(Entry::decode).collect()
    }

    /// For `only_of`, see [`Override::check_removable`].
    pub async fn impose(&self, wanted: &Override, only_of: Option<&str>) -> anyhow::Result<()> {
        let (key, (all, _)) = (override_key(&wanted.rule.id()), self.0.list(OVERRIDES, 0).await?);
        let present = all.iter().find(|entry| entry.key == key);
        ensure!(
            present.is_some() || all.len() < MAX_OVERRIDES,
            "the group has {MAX_OVERRIDES} overrides already"
        );
        let write = Write::Put(key.clone(), wanted.encode(), self.lease_for(wanted).await?);
        self.replace_override(&key, present, only_of, write).await
    }

    /// False if there is none.
    pub async fn lift(&self, id: &str, only_of: Option<&str>) -> anyhow::Result<bool> {
        let key = override_key(id);
        let Some(present) = self.0.get(&key).await? else { return Ok(false) };
        match only_of {
            Some(_) => {
                self.replace_override(&key, Some(&present), only_of, Write::Delete(key.clone())).await?
            }
            None => self.0.delete(&key).await?,
        }
        Ok(true)
    }

    async fn replace_override(
        &self,
        key: &str,
        present: Option<&Entry>,
        only_of: Option<&str>,
        write: Write,
    ) -> anyhow::Result<()> {
        if let (Some(present), Some(_)) = (present, only_of) {
            present.decode::<Override>()?.check_removable(only_of)?;
        }
        // The override that was checked must be the one that goes.
        let expected = only_of.map(|_| (key, present.map_or(0, |entry| entry.revision)));
        self.0.commit(expected.as_slice(), vec![write]).await?.map(drop).context(CONFLICT)
    }

    /// Unless another gate has.
    pub(crate) async fn begin_epoch(&self) -> anyhow::Result<()> {
        self.put_if_absent(EPOCH, &Epoch { began: Timestamp::now() }).await
    }

    /// Unless etcd has one.
    pub(crate) async fn restore_baseline(&self, baseline: &Baseline) -> anyhow::Result<()> {
        self.put_if_absent(BASELINE, baseline).await
    }

    /// Unless etcd has one with its id. Each is restored only once, so that a late gate cannot undo a lift.
    pub(crate) async fn restore_override(&self, lost: &Override) -> anyhow::Result<()> {
        let (id, lease) = (lost.rule.id(), self.lease_for(lost).await?);
        let keys = [override_key(&id), format!("{RESTORED}/{id}")];
        let writes = keys.iter().map(|key| Write::Put(key.clone(), lost.encode(), lease)).collect();
        self.0.commit(&keys.each_ref().map(|key| (key.as_str(), 0)), writes).await.map(drop)
    }

    async fn lease_for(&self, Override { until, .. }: &Override) -> anyhow::Result<i64> {
        self.0.lease(until.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await
    }

    async fn put_if_absent(&self, key: &str, record: &impl Format) -> anyhow::Result<()> {
        self.0.commit(&[(key, 0)], vec![Write::Put(key.to_owned(), record.encode(), 0)]).await.map(drop)
    }

    async fn put(&self, key: String, record: &impl Format, lease: i64) -> anyhow::Result<()> {
        self.0.commit(&[], vec![Write::Put(key, record.encode(), lease)]).await.map(drop)
    }

    async fn change(&self, rollout: Rollout, revision: i64, also: Option<Write>) -> anyhow::Result<Rollout> {
        let writes = also.into_iter().chain([Write::Put(ROLLOUT.to_owned(), rollout.encode(), 0)]).collect();
        let made = self.0.commit(&[(ROLLOUT, revision)], writes).await?;
        made.map(|_| rollout).context(CONFLICT)
    }
}

impl Rollout {
    /// Whether etcd has no rollout, although a gate runs a bundle.
    pub fn is_lost(&self, gates: &[Heartbeat]) -> bool {
        *self == Self::default() && gates.iter().any(|gate| gate.bundle > 0)
    }

    fn go_live(&mut self, number: u32) -> String {
        self.earlier.push(std::mem::replace(&mut self.live, number));
        self.earlier.drain(..self.earlier.len().saturating_sub(REMEMBERED));
        self.canary = None;
        self.what_is_live()
    }

    fn what_is_live(&self) -> String {
        match self.live {
            0 => "each gate's own file is live".to_owned(),
            number => format!("bundle {number} is live"),
        }
    }
}

fn bundle_key(number: u32) -> String {
    format!("{BUNDLES}/{number:010}")
}

fn override_key(id: &str) -> String {
    format!("{OVERRIDES}/{id}")
}

fn name_under<'a>(folder: &str, key: &'a str) -> Option<&'a str> {
    key.strip_prefix(folder)?.strip_prefix('/')
}
